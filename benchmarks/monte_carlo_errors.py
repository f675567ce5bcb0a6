"""Whether `mcse` is honest on hard posteriors: `python -m benchmarks.monte_carlo_errors --seeds 200`.

Each run has default options. A score is (mean - truth) / mcse, and should have an rms of 1.
"""

import argparse
import math
import time
from typing import NamedTuple

import numpy as np

from bayesd.entry_points.mcmc import run_mcmc
from bayesd.execution.runtime import Runtime
from bayesd.inference.sampling.schema import McmcRequest


class Case(NamedTuple):
    model: str
    means: dict[str, float]
    y: tuple[float, ...] = ()


def _ridge(curve: str, prior: str, width: float, mean_of_y: float) -> Case:
    """x is a standard normal, and y lies in a narrow band about a curve."""
    model = f"x ~ normal(0, 1); y ~ {prior}; target += log_density(normal({curve}, {width}), y); square = x^2"
    return Case(model, {"x": 0, "square": 1, "y": mean_of_y})


def _groups(y: list[float], prior_scale: float) -> Case:
    """The scale of a few random effects, whose mean is found by quadrature."""
    tau = np.geomspace(1e-5, 1e8, 20_000)
    variance = 1 + tau**2
    weights = tau / (prior_scale**2 + tau**2) * variance ** ((1 - len(y)) / 2)
    weights *= np.exp(-len(y) * np.var(y) / (2 * variance))
    model = f"mu ~ flat(); tau ~ half_cauchy({prior_scale}); a[{len(y)}] ~ normal(mu, tau)"
    return Case(f"{model}; y ~ normal(a, 1)", {"tau": weights @ tau / weights.sum()}, tuple(y))


CASES = {
    "normal": Case("x[3] ~ normal(0, 1); square = x[0]^2", {"x[0]": 0, "square": 1}),
    "parabola": _ridge("x^2", "uniform(-5, 45)", 0.1, 1),
    "cubic": _ridge("x^3 / 3", "uniform(-60, 60)", 0.15, 0),
    "banana": _ridge("x^2", "uniform(-10, 50)", 0.5, 1),
    "unbounded_cubic": _ridge("x^3 / 3", "normal(0, 10000)", 0.5, 0),
    # No polynomial follows these three to their ends.
    "exponential": _ridge("exp(x)", "normal(0, 10000)", 0.1, math.exp(0.5)),
    "wave": _ridge("sin(1.5 * x)", "uniform(-3, 3)", 0.05, 0),
    "arch": _ridge("sqrt(1 + x^2)", "normal(0, 10000)", 0.03, 1.35453),
    "funnel": Case("v ~ normal(0, 1.5); x[2] ~ flat(); target += -0.5 * x^2 * exp(-v) - v / 2", {"v": 0}),
    "lognormal": Case("s ~ lognormal(0, 1.2)", {"s": math.exp(0.72)}),
    "inverse_gamma": Case("s ~ inv_gamma(3, 2)", {"s": 1}),
    # The sd of four normal values whose squares about their mean add up to 5, and the mean itself.
    "scale": Case(
        "mu ~ flat(); s ~ log_flat(); y ~ normal(mu, s)",
        {"s": math.sqrt(2.5) / math.gamma(1.5), "mu": 0},
        (-1.5, -0.5, 0.5, 1.5),
    ),
    "three_groups": _groups([-2.0, 0.5, 3.0], 5),
    "five_groups": _groups([-2.0, 0.5, 3.0, 1.0, -0.5], 25),
    "student_t": Case("x ~ student_t(3, 0, 1); size = abs(x)", {"x": 0, "size": 2 * math.sqrt(3) / math.pi}),
}


def measure(case: Case, method: str, seeds: range) -> list[str]:
    started = time.process_time()
    problem = {"model": case.model, "data": {"y": list(case.y)} if case.y else {}, "method": method}
    results = [run_mcmc(McmcRequest(**problem, seed=seed), Runtime())[0] for seed in seeds]
    seconds = (time.process_time() - started) / len(seeds)
    converged = [result.parameters for result in results if result.converged]
    cells = []
    for name, truth in case.means.items() if converged else ():
        scores = np.array([(found[name].mean - truth) / found[name].mcse for found in converged])
        cells.append(f"`{name}` {np.sqrt(np.mean(scores**2)):.2f} ({scores[np.abs(scores).argmax()]:+.1f})")
    return [f"{len(converged)} of {len(seeds)}", ", ".join(cells), f"{seconds:.2f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--methods", nargs="+", default=["nuts", "metropolis"])
    parser.add_argument("--seeds", type=int, default=200)
    parser.add_argument("--first-seed", type=int, default=0)
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + options.seeds)
    print("| posterior | method | converged | rms score (largest) | CPU seconds a run |\n|" + " --- |" * 5)
    for name in options.models:
        for method in options.methods:
            print("|", " | ".join([name, method, *measure(CASES[name], method, seeds)]), "|", flush=True)


if __name__ == "__main__":
    main()
