"""The three models' predictions written by hand in NumPy, in slices of rows that fit the processor's cache."""

from pathlib import Path

import numpy as np
from scipy.interpolate import BSpline

from benchmarks.serving.problems import HORIZON

ROWS_AT_ONCE = 4 * HORIZON


def _bspline(x: np.ndarray) -> np.ndarray:
    knots = np.arange(-3, 21) * 10 / 17
    return BSpline.design_matrix(x, knots, 3, extrapolate=True).toarray()


def save_posterior(file: Path, draws: dict[str, np.ndarray], data: dict[str, list]) -> None:
    """Keep what the peers need of a job's draws, each with one leading axis."""
    draws = {name: values.reshape(-1, *values.shape[2:]) for name, values in draws.items()}
    found = {name: draws[name] for name in ("a", "phi", "sigma") if name in draws}
    if file.stem == "logistic":
        names = ["Intercept", "x1", "x2", "x3", "plan_b", "plan_c"]
        found = {"b": np.column_stack([draws[f"b_{name}"] for name in names]), "a": draws["r_store_Intercept"]}
    elif file.stem == "spline":
        centre = draws["s_x"] @ _bspline(np.array(data["x"])).mean(axis=0)
        found["b"] = np.column_stack([draws["b_Intercept"] - centre, draws["s_x"]])
    stores = np.unique(data.get("store", []))
    last = dict(zip(data.get("store", []), data["y"], strict=False))
    np.savez(file, stores=stores, last=[last[store] for store in stores], **found)


class Posterior:
    def __init__(self, file: Path) -> None:
        self.name, self.draws = file.stem, dict(np.load(file))
        self._last = self.draws.pop("last")
        self._places = {store: at for at, store in enumerate(self.draws.pop("stores").tolist())}

    def inputs(self, rows: dict[str, np.ndarray]) -> tuple[np.ndarray, ...]:
        if self.name == "spline":
            return (np.column_stack([np.ones(len(rows["x"])), _bspline(rows["x"])]),)
        stores = np.array([self._places[store] for store in rows["store"].tolist()])
        if self.name == "forecast":
            return self._last[stores], stores
        columns = [np.ones(len(stores)), rows["x1"], rows["x2"], rows["x3"], rows["plan"] == "b", rows["plan"] == "c"]
        return np.column_stack(columns), stores

    def table(self, rows: dict[str, np.ndarray], step: int, *, by_quantile: bool = False) -> np.ndarray:
        """Give the five columns of a `prediction` job's table, from every `step`-th draw."""
        draws = {name: np.ascontiguousarray(values[::step].T) for name, values in self.draws.items()}
        inputs, rng, pieces = self.inputs(rows), np.random.default_rng(0), []
        interval = (lambda draws: np.quantile(draws, [0.025, 0.975], axis=1)) if by_quantile else _by_sorting
        for start in range(0, len(inputs[0]), ROWS_AT_ONCE):
            expected, simulated = getattr(self, f"_{self.name}")(
                draws, rng, *(it[start : start + ROWS_AT_ONCE] for it in inputs)
            )
            pieces.append([expected.mean(axis=1), *interval(expected), *interval(simulated)])
        return np.concatenate(pieces, axis=1)

    def _logistic(self, draws, rng, design, stores):
        p = 1 / (1 + np.exp(-(design @ draws["b"] + draws["a"][stores])))
        return p, (rng.random(p.shape) < p).astype(float)

    def _spline(self, draws, rng, design):
        mean = design @ draws["b"]
        return mean, mean + draws["sigma"] * rng.standard_normal(mean.shape)

    def _forecast(self, draws, rng, last, stores):
        a, y = draws["a"][stores[::HORIZON]], last[::HORIZON, None]
        means, simulated = np.empty((2, len(a), HORIZON, a.shape[1]))
        for day, noise in enumerate(draws["sigma"] * rng.standard_normal((HORIZON, *a.shape))):
            means[:, day] = a + draws["phi"] * y
            y = simulated[:, day] = means[:, day] + noise
        return means.reshape(-1, a.shape[1])[: len(last)], simulated.reshape(-1, a.shape[1])[: len(last)]


def _by_sorting(draws: np.ndarray) -> np.ndarray:
    draws.sort()
    rank = round(0.025 * (draws.shape[1] - 1))
    return draws[:, [rank, -1 - rank]].T
