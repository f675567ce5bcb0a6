"""How far the evidence moves when a prior is made wider or narrower, by reweighting the posterior's draws."""

import math
from typing import Any

import numpy as np
from pydantic import Field

from bayesd.compiler.graph import elementwise as ew
from bayesd.compiler.graph.node import Node
from bayesd.compiler.graph.program import Program
from bayesd.compiler.graph.reductions import total
from bayesd.compiler.model.model import Model, Parameter
from bayesd.core.schema import Real, Result
from bayesd.execution.deadline import estimated_seconds
from bayesd.posterior.pareto import smoothed

_MIN_DRAWS = 100
_MAX_DRAWS = 4000
_SECONDS = 0.2
_MIN_EFFECTIVE = 30
_FINITE_VARIANCE_K = 0.5
_HARMLESS_WEIGHT = 4.0  # times the mean: weights that stay below it say nothing by the shape of their tail
_BATCHES = 20

Change = tuple[float | None, float | None]
_UNKNOWN: Change = (None, None)


class PriorSensitivity(Result):
    """Changes of `log_evidence`. Each is null where the posterior's draws cannot tell it."""

    widened: Real = Field(description="The change if this prior were twice as wide.")
    widened_error: Real
    narrowed: Real = Field(description="The change if this prior were half as wide.")
    narrowed_error: Real


def _log_ratio(parameter: Parameter, factor: float) -> Node | None:
    """Give the log of the stretched prior over the prior."""
    prior: Any = parameter.distribution
    x = parameter.node
    if prior.is_location_family and prior.event_rank:
        moved = prior.mu + (x - prior.mu) / factor
        return total(prior.log_density(moved) - prior.log_density(x)) - x.size * math.log(factor)
    if (stretched := prior.stretched(factor)) is None:
        return None
    ratio = stretched.log_density(x) - prior.log_density(x)
    return total(ratio if parameter.fixed is None else ew.where(parameter.is_free, ratio, 0))


def _change(logs: np.ndarray, copies: np.ndarray) -> Change:
    """The log of the mean weight, and its error. `copies` gives equal draws one label."""
    highest = logs.max()
    if not math.isfinite(highest):
        return _UNKNOWN
    weights = np.exp(logs - highest)
    mean = weights.mean()
    deviations = weights / mean - 1
    # Draws depend on each other by being neighbours in a chain, or by being resampled from one point.
    batches = np.arange(len(logs)) * _BATCHES // len(logs)
    by_batch = np.square(np.bincount(batches, deviations)).sum() * _BATCHES / (_BATCHES - 1)
    error = math.sqrt(max(by_batch, np.square(np.bincount(copies, deviations)).sum())) / len(logs)
    is_heavy = mean * _HARMLESS_WEIGHT < 1 and smoothed(logs[None])[1][0] > _FINITE_VARIANCE_K
    if is_heavy or error**2 * _MIN_EFFECTIVE > 1:
        return _UNKNOWN
    return float(highest + math.log(mean)), error


def _changes_of_range(places: np.ndarray, copies: np.ndarray) -> list[Change]:
    """A wider range only dilutes the prior, if the posterior has died away before the bounds."""
    count, elements = places.shape
    ordered, tail = np.sort(places, axis=0), max(20, count // 50)
    is_clear = (ordered[0] > ordered[tail] - ordered[0]) & (1 - ordered[-1] > ordered[-1] - ordered[-1 - tail])
    dilution = elements * math.log(2)
    is_inside = (np.abs(places - 0.5) <= 0.25).all(axis=1)
    return [(-dilution, 0.0) if is_clear.all() else _UNKNOWN, _change(np.where(is_inside, dilution, -np.inf), copies)]


@np.errstate(all="ignore")
def prior_sensitivity(model: Model, points: np.ndarray) -> dict[str, PriorSensitivity]:
    """`points` are equal-weight posterior draws, unconstrained. All elements of a parameter change together."""
    if not model.dimension:
        return {}
    points = points.reshape(-1, model.dimension)
    nodes = {
        parameter: [place]
        for parameter in model.parameters
        if (place := parameter.distribution.place_in_range(parameter.node))
    }
    for parameter in model.parameters:
        if parameter not in nodes and (wider := _log_ratio(parameter, 2)) and (narrower := _log_ratio(parameter, 0.5)):
            nodes[parameter] = [wider, narrower]

    changes: dict[Parameter, list[Change]] = {}
    if nodes and len(points) >= _MIN_DRAWS:
        program = Program(
            [model.unconstrained], model.on_unconstrained([node for own in nodes.values() for node in own])
        )
        affordable = _SECONDS / estimated_seconds(0, program.operations + 1)
        points = points[:: math.ceil(len(points) / np.clip(affordable, 2 * _MIN_DRAWS, _MAX_DRAWS))]
        copies = np.unique(points.sum(axis=1), return_inverse=True)[1]
        values = (np.broadcast_to(value, (len(points), *value.shape[1:])) for value in program.batch(points))
        for each, own in nodes.items():
            if len(own) == 1:
                changes[each] = _changes_of_range(
                    next(values).reshape(len(points), -1)[:, each.is_free.ravel()], copies
                )
            else:
                changes[each] = [_change(next(values), copies) for _ in own]

    found = {}
    for parameter in model.parameters:
        wide, narrow = changes.get(parameter, [_UNKNOWN, _UNKNOWN])
        found[parameter.name] = PriorSensitivity(
            widened=wide[0], widened_error=wide[1], narrowed=narrow[0], narrowed_error=narrow[1]
        )
    return found
