"""A model's reported quantities over a set of draws."""

from collections.abc import Mapping
from functools import cached_property

import numpy as np

from bayesd.compiler.distributions.base import JointDraws
from bayesd.compiler.graph.node import Node
from bayesd.compiler.graph.program import Program
from bayesd.compiler.model.model import Model
from bayesd.core.draws import Draws, Variable
from bayesd.core.schema import ChainSummary
from bayesd.execution.deadline import estimated_seconds
from bayesd.posterior.diagnostics import Mixing
from bayesd.posterior.summary import Measures

MAX_IN_COVARIANCE = 100
_MAX_LISTED, _NEGLIGIBLE = 200, 1e-9
_VALUES_AT_ONCE = 1 << 18
_SECONDS_A_VALUE = 6e-7  # chains that mix badly take the longest, as their ESS needs many lags


def values_per_draw(model: Model) -> int:
    return sum(quantity.node.size for quantity in model.reported)


def seconds_to_summarise(model: Model) -> float:
    """A cautious estimate for each draw, from evaluating it to storing it."""
    joint_draws = estimated_seconds(0, sum(unknown.operations for unknown in model.drawn_afterwards))
    return _SECONDS_A_VALUE * (values_per_draw(model) + 4) + joint_draws


def probabilities_by_element(model: Model, masses: Mapping[Node, np.ndarray]) -> dict[str, dict[str, float]]:
    """`masses` have a row for each element of a discrete unknown. Of very many values, the negligible are left out."""
    found = {}
    for each in (unknown for unknown in model.unknowns if unknown.node in masses):
        names, shares = each.value_names, masses[each.node] / masses[each.node].sum(axis=1, keepdims=True)
        least = _NEGLIGIBLE if len(names) > _MAX_LISTED else 0
        for element, own in zip(each.element_names, shares.tolist(), strict=True):
            found[element] = {name: share for name, share in zip(names, own, strict=True) if share >= least}
    return found


class Posterior:
    """`values` is (element, chain, draw), from unconstrained `points` that are (chain, draw, dimension).

    Unknowns that were not sampled are drawn with the `seed`, except in the first draws if `earlier` has those.
    Summaries at `level` come with the diagnostics; those at another level take a second pass.
    """

    def __init__(
        self,
        model: Model,
        points: np.ndarray,
        level: float = 0.95,
        threads: int = 1,
        seed: int = 0,
        earlier: Draws | None = None,
    ) -> None:
        self._level, self._threads = level, threads
        self.model = model
        self.points = points
        self.names = [name for quantity in model.reported for name in quantity.element_names]
        self.is_parameter = np.concatenate([quantity.is_parameter for quantity in model.reported])
        self.values = np.empty((len(self.names), *points.shape[:2]))
        self._masses: dict[Node, np.ndarray] = {}
        sampled = [parameter.node for parameter in model.parameters]
        reported = [quantity.node for quantity in model.reported]
        program = Program(
            [model.unconstrained], model.on_unconstrained(sampled if model.drawn_afterwards else reported)
        )
        step = max(16, _VALUES_AT_ONCE // max(len(self.names), 1))
        for chain, chain_points in enumerate(points):
            rng = np.random.default_rng([seed, 1, chain])
            for start in range(0, len(chain_points), step):
                own = chain_points[start : start + step]
                parts = program.batch(own) if model.dimension or not model.drawn_afterwards else []
                if model.drawn_afterwards:
                    parts = self._completed(JointDraws(rng, len(own), dict(zip(sampled, parts, strict=True))), reported)
                rows = [np.broadcast_to(part.reshape(len(part), -1).T, (part[0].size, len(own))) for part in parts]
                np.concatenate(rows, out=self.values[:, chain, start : start + step])
        if earlier and points.shape[1] >= earlier.shape[1]:
            for name, variable in self.draws({}).variables.items():
                variable.values[:, : earlier.shape[1]] = earlier.variables[name].values

    def _completed(self, joint_draws: JointDraws, reported: list[Node]) -> list[np.ndarray]:
        for node, masses in self.model.complete(joint_draws).items():
            self._masses[node] = self._masses.get(node, 0) + masses
        return joint_draws.evaluate(reported)

    @property
    def probabilities(self) -> dict[str, dict[str, float]]:
        return probabilities_by_element(self.model, self._masses)

    @cached_property
    def measures(self) -> Measures:
        return Measures(self.values, self._level, self._threads)

    @property
    def mixing(self) -> Mixing:
        return self.measures.mixing

    def summaries(self, level: float) -> dict[str, ChainSummary]:
        measures = self.measures if level == self._level else Measures(self.values, level, self._threads)
        summaries = dict(zip(self.names, measures.summaries(), strict=True))
        for name, probabilities in self.probabilities.items():
            summaries[name].probabilities = probabilities
        return summaries

    def covariance(self) -> tuple[list[str] | None, list[list[float | None]] | None]:
        """Give the parameters' names and their covariance, or None if they are too many."""
        rows = np.flatnonzero(self.is_parameter)
        if not 0 < len(rows) <= MAX_IN_COVARIANCE:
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
