"""Draws from the posterior predictive distribution, with the expected values and quantities of the same draws."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from bayesd.compiler.distributions.base import JointDraws
from bayesd.compiler.graph.node import Node
from bayesd.compiler.model.approximations import DRAWS_TO_CHECK, approximation_warnings
from bayesd.core.errors import InputError
from bayesd.core.limits import LIMITS
from bayesd.core.schema import ResultWarning
from bayesd.fitted.answer_scope import AnswerScope
from bayesd.fitted.observations import Observation
from bayesd.fitted.predictor import Predictor
from bayesd.fitted.simulation import PARTICLES, Simulation, by_draw, valid_arguments

_MIN_DRAWS = 1000
_VALUES_AT_ONCE = 20_000_000
_FEWEST_GROUPS, _MOST_GROUPS = 32, 128  # for each draw, under "average"
_FILTERS, _PARTICLES_KEPT = 1000, 4


@dataclass
class Prediction:
    """Each array is (chain, draw, ...)."""

    quantities: list[np.ndarray]
    expected: list[np.ndarray | None]
    observations: list[np.ndarray]
    warnings: list[ResultWarning] = field(default_factory=list)


def _expected(observations: Sequence[Observation], draws: JointDraws) -> list[np.ndarray]:
    """An observation without a known mean gets an empty array."""
    means = []
    for observation in observations:
        with valid_arguments(observation.name, observation.distribution):
            mean = observation.expected(draws)
        means.append(np.empty((1, 0)) if mean is None else mean)
    return means


def _values(nodes: Sequence[Node], draws: JointDraws) -> list[np.ndarray]:
    return draws.evaluate(nodes) if nodes else []


def _group_means(
    simulation: Simulation, posterior: JointDraws, nodes: Sequence[Node], observations: Sequence[Observation], size: int
) -> list[np.ndarray]:
    """Average these nodes, and then the observations' expected values, over new groups for each draw."""
    pairs = int(np.clip(_VALUES_AT_ONCE // (size * posterior.count), _FEWEST_GROUPS // 2, _MOST_GROUPS // 2))
    groups = PARTICLES if simulation.filters else 2 * pairs

    def averaged(draws: JointDraws) -> list[np.ndarray]:
        found = [*_values(nodes, draws), *_expected(observations, draws)]
        return [by_draw(values, draws, groups).mean(axis=1) for values in found]

    return simulation.repeated(posterior, groups, averaged, size, with_final=False, varies_groups=True)


@np.errstate(all="ignore")
def predicted(
    predictor: Predictor,
    observations: Sequence[Observation],
    rng: np.random.Generator,
    quantities: Sequence[Node] = (),
    requested: Sequence[Node] = (),
    scope: AnswerScope | None = None,
    most_draws: int | None = None,
    given: Mapping[Node, np.ndarray] = {},
) -> Prediction:
    """`quantities` are the model's, and `requested` were evaluated in `scope`. The answer has both, in that order.

    `given` has the values of the columns that are placeholders, with a leading axis of one.
    """
    simulation, groups = predictor.simulation, predictor.rows.request.groups
    simulated = [observation.simulated for observation in observations]
    size = sum(node.size for node in (*quantities, *requested, *simulated, *simulated))
    if size > LIMITS.max_predicted_values:
        raise InputError(
            f"This would predict {size:,} numbers; the limit max_predicted_values is {LIMITS.max_predicted_values:,}. "
            "Send fewer rows in `data`, in several requests if need be.",
            pointer="/data",
        )
    averages: Mapping[Node, Node] = scope.averages if scope else {}
    repeats, kept = (PARTICLES, _PARTICLES_KEPT) if simulation.filters else (1, 1)
    most = _FILTERS if simulation.filters else most_draws or max(_VALUES_AT_ONCE // max(size, 1), _MIN_DRAWS)
    arguments = [node for observation in observations for node in observation.distribution.nodes]
    posterior = simulation.posterior([*quantities, *requested, *averages.values(), *arguments], most, rng)
    posterior.known |= given
    means, warnings = list[np.ndarray](), list[ResultWarning]()
    if groups == "average":
        means = _group_means(simulation, posterior, [*averages.values(), *quantities], observations, max(size, 1))
        posterior.known |= dict(zip(averages, means, strict=False))
    simulation.draw_groups(posterior)
    approximations = [*predictor.scope.trace.approximations, *(scope.trace.approximations if scope else ())]

    def outputs(draws: JointDraws) -> list[np.ndarray]:
        if approximations and not warnings:
            few = {node: values[:DRAWS_TO_CHECK] for node, values in draws.known.items()}
            warnings.extend(
                approximation_warnings(approximations, JointDraws(rng, min(draws.count, DRAWS_TO_CHECK), few))
            )
        found = _values([*requested, *simulated], draws)
        found += [] if means else [*_values(quantities, draws), *_expected(observations, draws)]
        return [by_draw(values, draws, repeats)[:, :: repeats // kept] for values in found]

    found = simulation.repeated(posterior, repeats, outputs, size, is_typical=groups == "typical")
    found += [np.repeat(values[:, None], kept, axis=1) for values in means[len(averages) :]]
    chains = predictor.model.shape[0]
    arrays = iter(values.reshape(chains, posterior.count * kept // chains, *values.shape[2:]) for values in found)
    answers, draws, derived, expected = (
        [next(arrays) for _ in part] for part in (requested, simulated, quantities, simulated)
    )
    return Prediction(derived + answers, [mean if mean.size else None for mean in expected], draws, warnings)
