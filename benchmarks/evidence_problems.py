"""Problems of known evidence, and the likelihoods that dynesty is given for three of them."""

import json
from collections.abc import Callable
from pathlib import Path

import numpy as np
from scipy import special, stats

METHODS = ["auto", "nested", "thermodynamic", "bridge"]
# The log likelihood, the map from the unit cube to the prior, and the dimension.
Target = tuple[Callable[[np.ndarray], float], Callable[[np.ndarray], np.ndarray], int]


def read_cases(path: Path) -> dict[str, dict]:
    """By name: `body`, `log_evidence`, `methods`, and perhaps a `data_file` in the folder `data` beside the cases'."""
    path = (path / "evidence.json" if path.is_dir() else path).resolve()
    cases = json.loads(path.read_text())
    for case in cases.values():
        if "data_file" in case:
            stored = json.loads((path.parent.parent / "data" / case["data_file"]).read_text())
            case["body"]["data"] = stored | case["body"].get("data", {})
    return cases


def _case(model: list[str], truth: float, methods: list[str] = METHODS, **data: np.ndarray | float) -> dict:
    listed = {name: np.asarray(value).tolist() for name, value in data.items()}
    return {"body": {"kind": "evidence", "model": model, "data": listed}, "log_evidence": truth, "methods": methods}


def built_in_cases() -> dict[str, dict]:
    """The data are generated. Each truth is a closed form, but the eggbox's, which is a midpoint rule."""
    rng = np.random.default_rng(0)
    waves = np.cos((np.arange(1000) + 0.5) * np.pi / 200)
    widths = np.geomspace(0.2, 1.2, 10)
    density = rng.normal(28, 4.5, 42)
    design = np.column_stack([np.ones(42), density - density.mean()])
    line = design @ [3000, 185]
    strength = rng.normal(line, 330)
    scatter = 60_000 * (np.eye(42) + design / [0.06, 6] @ design.T)
    alpha, counts = np.array([0.5, 1, 2, 3]), np.array([3, 0, 17, 26])
    wide_mean, wide_widths = np.random.default_rng(1).uniform(-1, 1, 30), np.geomspace(0.2, 1.2, 30)
    return {
        "eggbox": _case(
            ["x ~ uniform(0, 10 * pi)", "y ~ uniform(0, 10 * pi)", "target += (2 + cos(x / 2) * cos(y / 2))^5"],
            special.logsumexp((2 + np.outer(waves, waves)) ** 5) - 2 * np.log(1000),
            METHODS[:2],
        ),
        "gaussian-10d": _case(
            ["x[10] ~ uniform(-10, 10)", "m ~ multi_normal(x, C)"],
            -10 * np.log(20),
            m=rng.uniform(-2, 2, 10),
            C=np.outer(widths, widths) * 0.9 ** np.abs(np.subtract.outer(range(10), range(10))),
        ),
        "gaussian-30d": _case(
            ["x[30] ~ uniform(-7, 7)", "m ~ multi_normal(x, C)"],
            -30 * np.log(14),
            m=wide_mean,
            C=np.outer(wide_widths, wide_widths) * 0.9 ** np.abs(np.subtract.outer(range(30), range(30))),
        ),
        "regression-1": _case(
            [
                "tau ~ gamma(3, rate=180000)",
                "alpha ~ normal(3000, 1 / sqrt(0.06 * tau))",
                "beta ~ normal(185, 1 / sqrt(6 * tau))",
                "strength ~ normal(alpha + beta * (density - mean(density)), 1 / sqrt(tau))",
            ],
            stats.multivariate_t(line, scatter, 6).logpdf(strength),
            strength=strength,
            density=density,
        ),
        "wide-prior": _case(
            ["mu ~ normal(0, 100)", "y ~ normal(mu, 1)"], stats.norm.logpdf(2.5, 0, 10_001**0.5), y=2.5
        ),
        "dirichlet-multinomial": _case(
            ["p ~ dirichlet(alpha)", "counts ~ multinomial(p)"],
            stats.dirichlet_multinomial.logpmf(counts, alpha, counts.sum()),
            alpha=alpha,
            counts=counts,
        ),
    }


def _eggbox(_: dict) -> Target:
    return lambda x: (2 + np.cos(x[0] / 2) * np.cos(x[1] / 2)) ** 5, lambda u: 10 * np.pi * u, 2


def _gaussian(data: dict) -> Target:
    centre, precision = np.array(data["m"]), np.linalg.inv(data["C"])
    height = np.linalg.slogdet(precision / (2 * np.pi))[1] / 2

    def log_likelihood(x: np.ndarray) -> float:
        offset = x - centre
        return height - offset @ precision @ offset / 2

    return log_likelihood, lambda u: 20 * u - 10, len(centre)


def _regression(data: dict) -> Target:
    y, x = np.array(data["strength"], dtype=float), np.array(data["density"]) - np.mean(data["density"])

    def log_likelihood(point: np.ndarray) -> float:
        tau, alpha, beta = point
        residuals = y - alpha - beta * x
        return (len(y) * np.log(tau / (2 * np.pi)) - tau * (residuals @ residuals)) / 2

    def from_cube(u: np.ndarray) -> np.ndarray:
        tau = special.gammaincinv(3, u[0]) / 180_000
        alpha, beta = special.ndtri(u[1:])
        return np.array([tau, 3000 + alpha / (0.06 * tau) ** 0.5, 185 + beta / (6 * tau) ** 0.5])

    return log_likelihood, from_cube, 3


TARGETS = {"eggbox": _eggbox, "gaussian-10d": _gaussian, "regression-1": _regression}
