"""Climbs from one start after another, until there is reason to trust the highest summit."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from bayesd.distributions.base import Drawing
from bayesd.fitting.ascent import Scaling
from bayesd.fitting.objective import Objective
from bayesd.fitting.summit import Summit, find_summit
from bayesd.graph.node import in_order
from bayesd.model.starts import draw_trial_values, finite_starts, with_start
from bayesd.pace import Pace

_SHARE_OF_TIME = 0.3
_CANDIDATES = 24
_SCALINGS: tuple[Scaling, ...] = ("history", "relative", "present")


def _numbers_in(objective: Objective, rng: np.random.Generator) -> np.ndarray:
    """Some of the model's data and their inverses: a parameter usually has the units of one or the other."""
    terms = objective.chart.model.likelihoods
    arrays = [node.value.flat for node in in_order(term.pointwise for term in terms) if node.is_constant]
    numbers = np.concatenate([[1.0], *(array[rng.integers(len(array), size=min(len(array), 16))] for array in arrays)])
    numbers = numbers[np.isfinite(numbers) & (np.abs(numbers) > 1e-100)]
    return np.concatenate([numbers, numbers, 1 / numbers, np.ones(len(numbers))])


def _starts(objective: Objective, start: Mapping[str, Any]) -> Iterator[tuple[np.ndarray, Scaling]]:
    chart, model, rng = objective.chart, objective.chart.model, np.random.default_rng(0)
    size = model.dimension

    def best_of(points: np.ndarray, count: int) -> np.ndarray:
        values = objective.values(points)
        values[~((chart.lower < points) & (points < chart.upper)).all(axis=1)] = -np.inf
        order = np.argsort(-values, kind="stable")[:count]
        return points[order[np.isfinite(values[order])]]

    def is_usable(free: np.ndarray) -> bool:
        return bool(np.isfinite(objective.values(chart.from_free(free))[0]))

    # Not all alike, so that a symmetry of the model does not hold the climb on a saddle.
    plain = with_start(model, np.vstack([1 + 0.1 * np.cos(np.arange(size)), rng.uniform(-2, 2, (7, size))]), start)
    first = next(iter(best_of(chart.from_free(plain), 1)), None)
    if first is None:
        first = chart.from_free(finite_starts(model, start, rng, 16, is_usable, enough=1)[0])
    yield first, "history"
    if start:
        yield from ((first, scaling) for scaling in _SCALINGS[1:])
    numbers, scalings = _numbers_in(objective, rng), itertools.cycle(_SCALINGS[:2])
    nodes = [parameter.node for parameter in model.parameters]
    is_open = np.zeros(size, bool)
    for parameter, part in model.slices.items():
        is_open[part] = not parameter.distribution.is_proper
    for attempt in range(400):
        drawing = Drawing(rng, _CANDIDATES)
        draw_trial_values(model.parameters, drawing)
        from_priors = chart.from_free(model.to_free([drawing.known[node] for node in nodes]))
        shape = from_priors.shape
        guessed = rng.choice(numbers, shape) * rng.lognormal(0, 0.5, shape) * rng.choice([1, 1, 1, -1], shape)
        guessed = np.where(is_open & (chart.lower < guessed) & (guessed < chart.upper), guessed, from_priors)
        around = first * rng.lognormal(0, 1.5, shape) if start else chart.from_free(rng.uniform(-2, 2, shape))
        picked = [best_of(around, 1), best_of(guessed, 2), best_of(from_priors[:1], 1), best_of(-first[None], 1)]
        yield from zip(np.vstack(picked[: 3 if attempt else 4]), scalings, strict=False)


def search(
    objective: Objective,
    start: Mapping[str, Any],
    pace: Pace,
    *,
    least_starts: int = 1,
    fits_well: Callable[[Summit], bool | None] = lambda summit: None,
    kept: dict[str, Any] | None = None,
) -> list[Summit]:
    """The highest summit, then the other valid ones by height. `fits_well` gives None where it cannot tell.

    `kept` holds the summits so far, and the point that the latest climb has reached. The search goes on from those.
    """
    pace.expect(5 * objective.seconds_an_iteration)
    found: list[Summit] = []
    kept = {} if kept is None else kept
    climbed: list[Summit] = kept.setdefault("summits", [])
    for point, scaling in itertools.islice(_starts(objective, start), max(least_starts, 60)):
        if len(found) == len(climbed):
            climbed.append(find_summit(objective, kept.setdefault("point", point), pace, scaling))
            del kept["point"]
        found.append(climbed[len(found)])
        top = max((summit.value for summit in found if not summit.is_unbounded), default=np.inf)
        highest = [summit for summit in found if summit.value > top - 1e-3 and not summit.is_unbounded]
        best = next((summit for summit in highest if summit.is_valid), highest[0] if highest else found[0])
        verdict = fits_well(best) if best.is_valid else False
        needed = 1 if verdict or (verdict is None and start) else 3 if verdict is None else 6 if best.is_valid else 10
        is_settled = len(found) >= least_starts and (len(highest) >= needed or (not highest and len(found) >= 6))
        share = _SHARE_OF_TIME * (1 if best.is_valid else 1.5)
        if is_settled or objective.seconds * (1 + 1 / len(found)) > share * pace.seconds or pace.is_over():
            break
    if not best.is_converged:
        best = next((summit for summit in found if summit.is_unbounded), best)
    distinct = [best]
    for summit in sorted(found, key=lambda summit: -summit.value):
        if summit.is_valid and not any(known.is_valid and known.is_at(summit.point) for known in distinct):
            distinct.append(summit)
    return distinct
