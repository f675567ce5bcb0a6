"""Three models with simulated data, and any number of new rows for each."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

STORES, SERIES, DAYS, HORIZON = 200, 7_143, 20, 28
_FIRST_DAY = np.datetime64("2025-01-01")


class Problem(NamedTuple):
    request: dict
    new_rows: Callable[[int], dict[str, np.ndarray]]


def _labels(numbers: np.ndarray) -> np.ndarray:
    return np.char.add("s", np.char.zfill(numbers.astype(str), 5)).astype(object)


def _as_lists(columns: dict[str, np.ndarray]) -> dict[str, list]:
    return {name: cells.tolist() for name, cells in columns.items()}


def logistic() -> Problem:
    rng = np.random.default_rng(1)

    def rows(count: int) -> dict[str, np.ndarray]:
        numbers = {name: rng.uniform(-2, 2, count) for name in ("x1", "x2", "x3")}
        plans = rng.choice(["a", "b", "c"], count).astype(object)
        return numbers | {"plan": plans, "store": _labels(rng.integers(STORES, size=count))}

    data = rows(10_000)
    effects = rng.normal(0, 0.7, STORES)[np.unique(data["store"], return_inverse=True)[1]]
    eta = 0.8 * data["x1"] - 0.4 * data["x2"] + 0.2 * data["x3"] + 0.5 * (data["plan"] == "b") + effects
    data["y"] = (rng.logistic(size=len(eta)) < eta).astype(int)
    formula = "y ~ x1 + x2 + x3 + plan + (1 | store)"
    return Problem({"formula": formula, "family": "bernoulli", "data": _as_lists(data)}, rows)


def spline() -> Problem:
    rng = np.random.default_rng(2)
    x = np.linspace(0, 10, 1000)
    data = {"x": x, "y": np.sin(x) + rng.normal(0, 0.3, len(x))}
    return Problem({"formula": "y ~ s(x)", "data": _as_lists(data)}, lambda count: {"x": rng.uniform(0, 10, count)})


def forecast() -> Problem:
    """Each of many stores has a series. One row is the next day of any store; many are four weeks of each."""
    rng = np.random.default_rng(3)
    levels, sales = rng.normal(1, 0.5, SERIES), np.zeros((SERIES, DAYS))
    for day in range(DAYS):
        sales[:, day] = levels + 0.6 * sales[:, day - 1] + rng.normal(size=SERIES)

    def rows(stores: np.ndarray, days: np.ndarray) -> dict[str, np.ndarray]:
        return {"store": _labels(stores), "day": (_FIRST_DAY + days).astype(str).astype(object)}

    def new_rows(count: int) -> dict[str, np.ndarray]:
        stores, days = np.divmod(np.arange(count), HORIZON)
        return rows((stores + rng.integers(SERIES)) % SERIES, DAYS + days)

    model = [
        "mu ~ normal(0, 5); tau ~ half_normal(1); a[store] ~ normal(mu, tau)",
        "phi ~ uniform(-1, 1); sigma ~ half_normal(3)",
        "y ~ normal(a[store] + phi * prev(y, by=store), sigma)",
    ]
    data = rows(*np.divmod(np.arange(sales.size), DAYS)) | {"y": sales.ravel()}
    return Problem({"model": model, "data": _as_lists(data), "max_seconds": 900}, new_rows)


PROBLEMS = {"logistic": logistic, "spline": spline, "forecast": forecast}
