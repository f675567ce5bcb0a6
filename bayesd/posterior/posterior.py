"""A model's reported quantities over a set of draws."""

from functools import cached_property

import numpy as np

from bayesd.compiler.graph.program import Program
from bayesd.compiler.model.model import Model
from bayesd.core.draws import Draws, Variable
from bayesd.core.schema import ChainSummary
from bayesd.posterior.diagnostics import Mixing
from bayesd.posterior.summary import Measures

MAX_IN_COVARIANCE = 100
_VALUES_AT_ONCE = 1 << 18
_SECONDS_A_VALUE = 6e-7  # chains that mix badly take the longest, as their ESS needs many lags


def values_per_draw(model: Model) -> int:
    return sum(quantity.node.size for quantity in model.reported)


def seconds_to_summarise(model: Model) -> float:
    """A cautious estimate for each draw, from evaluating it to storing it."""
    return _SECONDS_A_VALUE * (values_per_draw(model) + 4)


class Posterior:
    """`values` is (element, chain, draw), from unconstrained `points` that are (chain, draw, dimension).

    Summaries at `level` come with the diagnostics; those at another level take a second pass.
    """

    def __init__(self, model: Model, points: np.ndarray, level: float = 0.95, threads: int = 1) -> None:
        self._level, self._threads = level, threads
        self.model = model
        self.points = points
        self.names = [name for quantity in model.reported for name in quantity.element_names]
        self.is_parameter = np.concatenate([quantity.is_parameter for quantity in model.reported])
        self.values = np.empty((len(self.names), *points.shape[:2]))
        program = Program([model.unconstrained], model.on_unconstrained([quantity.node for quantity in model.reported]))
        step = max(16, _VALUES_AT_ONCE // max(len(self.names), 1))
        for chain, chain_points in enumerate(points):
            for start in range(0, len(chain_points), step):
                parts = [part.reshape(len(part), -1).T for part in program.batch(chain_points[start : start + step])]
                np.concatenate(parts, out=self.values[:, chain, start : start + step])

    @cached_property
    def measures(self) -> Measures:
        return Measures(self.values, self._level, self._threads)

    @property
    def mixing(self) -> Mixing:
        return self.measures.mixing

    def summaries(self, level: float) -> dict[str, ChainSummary]:
        measures = self.measures if level == self._level else Measures(self.values, level, self._threads)
        return dict(zip(self.names, measures.summaries(), strict=True))

    def covariance(self) -> tuple[list[str] | None, list[list[float | None]] | None]:
        """Give the parameters' names and their covariance, or None if they are too many."""
        rows = np.flatnonzero(self.is_parameter)
        if len(rows) > MAX_IN_COVARIANCE:
            return None, None
        values = self.values[rows].reshape(len(rows), -1)
        with np.errstate(all="ignore"):
            values -= values.mean(axis=1, keepdims=True)
            return [self.names[row] for row in rows], (values @ values.T / np.float64(values.shape[1] - 1)).tolist()

    def draws(self, statistics: dict[str, np.ndarray]) -> Draws:
        variables, start = {}, 0
        for quantity in self.model.reported:
            values = np.moveaxis(self.values[start : start + quantity.node.size], 0, -1)
            variables[quantity.name] = Variable(quantity.axes, values.reshape(values.shape[:2] + quantity.node.shape))
            start += quantity.node.size
        return Draws(variables, statistics)
