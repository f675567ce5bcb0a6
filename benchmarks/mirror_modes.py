"""How often a latent factor model ends in its sign-flipped mode: `python -m benchmarks.mirror_modes --seeds 200`."""

import argparse
import time
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from bayesd.entry_points.mcmc import run_mcmc
from bayesd.execution.runtime import Runtime
from bayesd.inference.sampling.schema import McmcRequest


class Case(NamedTuple):
    model: str
    data: dict[str, np.ndarray]
    signs: dict[str, float]  # the true values of some loadings, whose signs a fit must recover


def _loadings(rng: np.random.Generator, items: int) -> np.ndarray:
    """The first is positive. About a third of the others are negative, as reverse-keyed items are."""
    return rng.uniform(0.8, 1.6, items) * np.append(1, rng.choice([1, 1, -1], items - 1))


def _answers(rng: np.random.Generator, logits: np.ndarray) -> np.ndarray:
    return 1.0 * (rng.random(logits.shape) < expit(logits))


def _long(table: np.ndarray) -> dict[str, np.ndarray]:
    person, item = np.indices(table.shape).reshape(2, -1)
    return {"person": person, "item": item, "y": table.ravel()}


def one_factor(rng: np.random.Generator, people: int = 300) -> Case:
    loadings = _loadings(rng, 6)
    return Case(
        "first ~ half_normal(1); a[5] ~ normal(0, 1); b[6] ~ normal(0, 5); s[6] ~ half_normal(2)\n"
        "f[len(Y)] ~ normal(0, 1); Y ~ normal(b + f[:, None] * [first, a[0], a[1], a[2], a[3], a[4]], s)",
        {"Y": rng.normal(2 + np.outer(rng.normal(size=people), loadings), 0.9)},
        {"a[0]": loadings[1]},
    )


def few_people(rng: np.random.Generator) -> Case:
    return one_factor(rng, people=60)


def two_pl(rng: np.random.Generator) -> Case:
    """The first discrimination is positive."""
    slopes = _loadings(rng, 10)
    return Case(
        "first ~ half_normal(2); a[10] ~ normal(0, 2); b[10] ~ normal(0, 2); theta[len(Y)] ~ normal(0, 1)\n"
        "Y ~ bernoulli(logit=where(is_first, first, a) * theta[:, None] - b)",
        {"Y": _answers(rng, np.outer(rng.normal(size=300), slopes) - rng.normal(size=10)), "is_first": np.eye(10)[0]},
        {"a[1]": slopes[1]},
    )


def two_pl_by_prior(rng: np.random.Generator) -> Case:
    """Only the prior says that discriminations tend to be positive."""
    slopes = rng.uniform(0.8, 1.8, 12)
    return Case(
        "a[item] ~ normal(1, 1); b[item] ~ normal(0, 2); theta[person] ~ normal(0, 1)\n"
        "y ~ bernoulli(logit=a[item] * (theta[person] - b[item]))",
        _long(_answers(rng, slopes * (rng.normal(size=(250, 1)) - rng.normal(0, 0.8, 12)))),
        {"a[1]": slopes[1]},
    )


def hierarchical_two_pl(rng: np.random.Generator) -> Case:
    """The discriminations are random effects too, with a positive mean."""
    return two_pl_by_prior(rng)._replace(
        model="m ~ half_normal(2); s ~ half_normal(1); t ~ half_normal(2); a[item] ~ normal(m, s)\n"
        "b[item] ~ normal(0, t); theta[person] ~ normal(0, 1); y ~ bernoulli(logit=a[item] * (theta[person] - b[item]))"
    )


def ideal_points(rng: np.random.Generator) -> Case:
    """There are more votes than legislators, so the loadings outnumber the scores."""
    positions = np.append([1.5, -1.2], rng.normal(size=28))
    return Case(
        "first ~ half_normal(1); x[30] ~ normal(0, 1); a[100] ~ normal(0, 2); b[100] ~ normal(0, 2)\n"
        "Y ~ bernoulli(logit=where(is_first, first, x)[:, None] * a - b)",
        {
            "Y": _answers(rng, np.outer(positions, rng.normal(0, 1.5, 100)) - rng.normal(size=100)),
            "is_first": np.eye(30)[0],
        },
        {"x[1]": positions[1]},
    )


def many_items(rng: np.random.Generator) -> Case:
    slopes = rng.uniform(0.8, 1.8, 90)
    return Case(
        "a[90] ~ normal(0.5, 1); b[90] ~ normal(0.1, 2); theta[len(Y)] ~ normal(0, 1)\n"
        "Y ~ bernoulli(logit=a * theta[:, None] - b)",
        {"Y": _answers(rng, np.outer(rng.normal(size=80), slopes) - rng.normal(size=90))},
        {"a[1]": slopes[1]},
    )


def marker_item(rng: np.random.Generator) -> Case:
    """The first loading is 1, and the factor has a scale."""
    loadings = _loadings(rng, 5)
    return Case(
        "tau ~ half_normal(2); a[4] ~ normal(0, 3); b[5] ~ normal(0, 5); s[5] ~ half_normal(2)\n"
        "f[len(Y)] ~ normal(0, tau); Y ~ normal(b + f[:, None] * [1, a[0], a[1], a[2], a[3]], s)",
        {"Y": rng.normal(np.outer(rng.normal(size=200), loadings), 0.9)},
        {"a[0]": loadings[1]},
    )


def three_factors(rng: np.random.Generator) -> Case:
    """A matrix of scores, each of whose columns can flip alone."""
    loadings, factor = np.concatenate([_loadings(rng, 4) for _ in range(3)]), np.arange(12) // 4
    return Case(
        "first[3] ~ half_normal(1); a[12] ~ normal(0, 1); s[12] ~ half_normal(2); F[len(Y), 3] ~ normal(0, 1)\n"
        "Y ~ normal(F @ (pattern * where(is_first, first[:, None], a)), s)",
        {
            "Y": rng.normal(rng.normal(size=(200, 3))[:, factor] * loadings, 0.8),
            "pattern": np.eye(3)[:, factor],
            "is_first": np.tile(np.arange(12) % 4 == 0, (3, 1)) * 1.0,
        },
        {f"a[{item}]": loadings[item] for item in (1, 5, 9)},
    )


def latent_regression(rng: np.random.Generator) -> Case:
    """One factor predicts another, and each indicator is a statement of its own."""
    cause = rng.normal(size=200)
    effect = 0.7 * cause + rng.normal(size=200)
    lines = ["f[len(x0)] ~ normal(0, 1); slope ~ normal(0, 1); g[len(x0)] ~ normal(slope * f, 1)"]
    data = {}
    for name, scores, true_scores in (("x", "f", cause), ("y", "g", effect)):
        for item, loading in enumerate([1.0, 1.2, -0.9, 0.8]):
            column, prior = f"{name}{item}", "normal(0, 1)" if item else "half_normal(1)"
            lines.append(f"l_{column} ~ {prior}; s_{column} ~ half_normal(2)")
            lines.append(f"{column} ~ normal(l_{column} * {scores}, s_{column})")
            data[column] = rng.normal(loading * true_scores, 0.8)
    return Case("\n".join(lines), data, {"l_x1": 1.2, "l_y1": 1.2, "slope": 0.7})


def scores_around_100(rng: np.random.Generator) -> Case:
    """Scores with a fixed prior away from zero, which are sampled as written."""
    loadings = _loadings(rng, 5)
    return Case(
        "first ~ half_normal(1); a[4] ~ normal(0.1, 1); s[5] ~ half_normal(2); iq[len(Y)] ~ normal(100, 15)\n"
        "Y ~ normal((iq[:, None] - 100) / 15 * [first, a[0], a[1], a[2], a[3]], s)",
        {"Y": rng.normal(np.outer(rng.normal(size=200), loadings), 0.9)},
        {"a[0]": loadings[1]},
    )


def counts(rng: np.random.Generator) -> Case:
    loadings = 0.6 * _loadings(rng, 6)
    return Case(
        "first ~ half_normal(1); a[5] ~ normal(0, 1); b[6] ~ normal(0, 2); f[len(Y)] ~ normal(0, 1)\n"
        "Y ~ poisson(exp(b + f[:, None] * [first, a[0], a[1], a[2], a[3], a[4]]))",
        {"Y": rng.poisson(np.exp(1 + np.outer(rng.normal(size=200), loadings)))},
        {"a[0]": loadings[1]},
    )


def dynamic_factor(rng: np.random.Generator) -> Case:
    loadings, trend = _loadings(rng, 4), np.zeros(200)
    for time_step in range(1, 200):
        trend[time_step] = 0.8 * trend[time_step - 1] + rng.normal()
    return Case(
        "first ~ half_normal(1); a[3] ~ normal(0, 1); s[4] ~ half_normal(2); phi ~ uniform(-1, 1)\n"
        "f[len(Y)] ~ normal(phi * prev(f), 1); Y ~ normal(f[:, None] * [first, a[0], a[1], a[2]], s)",
        {"Y": rng.normal(np.outer(trend, loadings), 1.2)},
        {"a[0]": loadings[1]},
    )


CASES: dict[str, Callable[[np.random.Generator], Case]] = {
    case.__name__: case
    for case in (
        *(one_factor, few_people, two_pl, two_pl_by_prior, hierarchical_two_pl, ideal_points, many_items),
        *(marker_item, three_factors, latent_regression, scores_around_100, counts, dynamic_factor),
    )
}


def outcome(case: Case, seed: int, **options: object) -> str:
    data = {name: values.tolist() for name, values in case.data.items()}
    result, _ = run_mcmc(McmcRequest(model=case.model, data=data, seed=seed, **options), Runtime())
    if not result.converged:
        return "not converged"
    is_right = all(result.parameters[name].mean * truth > 0 for name, truth in case.signs.items())
    return "right" if is_right else "flipped"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--seeds", type=int, default=20, help="each seed also simulates new data")
    options = parser.parse_args()
    print("| model | right | flipped | not converged | CPU seconds a run |\n| --- | ---: | ---: | ---: | ---: |")
    for name in options.models:
        started = time.process_time()
        found = Counter(outcome(CASES[name](np.random.default_rng(seed)), seed) for seed in range(options.seeds))
        seconds = (time.process_time() - started) / options.seeds
        print(
            f"| {name} | {found['right']} | {found['flipped']} | {found['not converged']} | {seconds:.2f} |", flush=True
        )


if __name__ == "__main__":
    main()
