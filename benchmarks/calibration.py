"""Simulation-based calibration of the samplers: `python -m benchmarks.calibration --replicates 150`.

Draw parameters from the prior, simulate data, fit, and rank the truth among the draws. Whatever the model, a right
sampler gives uniform ranks (Talts et al. 2018).
"""

import argparse
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any
from unittest.mock import patch

import numpy as np
from scipy import stats

from bayesd.compiler.distributions.base import JointDraws
from bayesd.compiler.graph.node import constant
from bayesd.compiler.language.lowering import build_model
from bayesd.compiler.model.model import Model
from bayesd.core.problem import Problem
from bayesd.entry_points.mcmc import run_mcmc
from bayesd.execution.runtime import Runtime
from bayesd.inference.sampling.schema import McmcRequest, Method

DRAWS = 99
THIN: dict[Method, int] = {"nuts": 5, "metropolis": 100}  # ranks need draws that are nearly independent
PAIRS = [[0.0, 0.0]] * 3

# The data only give shapes. They are few, so that the prior and the Jacobian matter.
MODELS: dict[str, tuple[str, dict[str, Any]]] = {
    "positive, bounded": (
        "s ~ gamma(2, 2); p ~ beta(2, 3); y ~ normal(0, s); k ~ binomial(4, p)",
        {"y": [0], "k": 0},
    ),
    "dependent bounds": ("top ~ gamma(4, 2); x ~ uniform(-1, top); y ~ normal(x, 1)", {"y": [0, 0]}),
    "truncated": (
        "m ~ normal(0, 1); x ~ truncated(normal(m, 1), lower=0.5); y ~ truncated(normal(x, 1), upper=3)",
        {"y": [0, 0]},
    ),
    "simplex": ("p ~ dirichlet([2, 3, 2, 1.5]); y ~ categorical(p)", {"y": [0, 0, 0]}),
    "ordered": ("m[3] ~ ordered(normal(0, 1)); y ~ normal(m, 1)", {"y": [0, 0, 0]}),
    "centred groups": (
        "t ~ gamma(2, 2); m ~ normal(0, 1); a[3] ~ normal(m, t); y ~ normal(a, [0.1, 1, 5])",
        {"y": [0, 0, 0]},
    ),
    "non-centred groups": (
        "t ~ gamma(2, 2); z[3] ~ normal(0, 1); k ~ binomial([2, 10, 50], logit=t * z)",
        {"k": [0, 0, 0]},
    ),
    "covariance matrix": ("S ~ inv_wishart(5, [[2, 0.5], [0.5, 1]]); y ~ multi_normal(0, S)", {"y": PAIRS}),
    "correlation matrix": ("R ~ lkj_corr(3, 1); y ~ multi_normal(0, R)", {"y": [[0.0, 0.0, 0.0]] * 2}),
}


@contextmanager
def without_jacobian() -> Iterator[None]:
    """Plant the bug that calibration is meant to find."""

    constrained = Model.constrained
    with patch.object(Model, "constrained", lambda model, frees: (constrained(model, frees)[0], constant(0))):
        yield


def ranks(name: str, method: Method, replicates: int, seed: int = 0, *, has_jacobian: bool = True) -> np.ndarray:
    """(replicate, element), spread within their bins so that they should be uniform on [0, 1]."""
    text, data = MODELS[name]
    model = build_model(Problem(model=text, data=data))
    rng = np.random.default_rng([seed, list(MODELS).index(name), list(THIN).index(method)])
    joint_draws = JointDraws(rng, replicates)
    model.draw_prior(joint_draws)
    simulated = {
        term.name: term.distribution.draw(joint_draws, term.value.shape)
        for term in model.likelihoods
        if term.distribution and term.value
    }
    truths = np.hstack([joint_draws.known[parameter.node].reshape(replicates, -1) for parameter in model.parameters])
    below = np.empty_like(truths)
    for at in range(replicates):
        request = McmcRequest(
            model=text,
            data={column: values[at].tolist() for column, values in simulated.items()},
            method=method,
            chains=1,
            draws=DRAWS,
            thin=THIN[method],
            seed=int(rng.integers(2**53)),
            # An improper posterior would never settle.
            warmup=None if has_jacobian else 40 * THIN[method],
        )
        with nullcontext() if has_jacobian else without_jacobian():
            variables = run_mcmc(request, Runtime())[1].variables
        draws = np.hstack([variables[parameter.name].values.reshape(DRAWS, -1) for parameter in model.parameters])
        below[at] = (draws < truths[at]).sum(axis=0)
    # Constants and the mirror halves of matrices would be counted for nothing.
    _, distinct = np.unique(truths.round(9), axis=1, return_index=True)
    below = below[:, [column for column in sorted(distinct) if truths[:, column].std() > 1e-9]]
    return (below + rng.random(below.shape)) / (DRAWS + 1)


def uniformity(found: np.ndarray) -> float:
    """A p-value over all columns (Bonferroni), from tests of the shape, the location and the spread of the ranks."""
    count = len(found)
    scores = stats.norm.ppf(found)
    squares = np.square(scores).sum(axis=0)
    p_values = np.concatenate(
        [
            stats.kstest(found, "uniform", axis=0).pvalue,
            2 * stats.norm.sf(np.abs(scores.sum(axis=0)) / np.sqrt(count)),
            2 * np.minimum(stats.chi2.cdf(squares, count), stats.chi2.sf(squares, count)),
        ]
    )
    return min(float(p_values.min()) * len(p_values), 1.0)


def main() -> None:
    parser = argparse.ArgumentParser(description="Simulation-based calibration of the samplers.")
    parser.add_argument("--replicates", type=int, default=150, help="fits of each model by each sampler")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    print("| parameters | NUTS | Metropolis | NUTS, no Jacobian | Metropolis, no Jacobian |")
    print("| --- | --- | --- | --- | --- |")
    for name in MODELS:
        cells = [
            f"{uniformity(ranks(name, method, options.replicates, options.seed, has_jacobian=has_jacobian)):.2g}"
            for has_jacobian in (True, False)
            for method in THIN
        ]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
