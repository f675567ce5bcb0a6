"""Climbs from one start after another, until there is reason to trust the highest summit."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from bayesd.fitting.ascent import Scaling
from bayesd.fitting.objective import Objective
from bayesd.fitting.summit import Summit, find_summit
from bayesd.graph.node import in_order
from bayesd.model.starts import finite_starts, prior_points, pulled_in, with_start
from bayesd.modes.search import Modes, periodic_axes, search_further
from bayesd.pace import Pace

_SHARE_OF_TIME = 0.3
_SHARE_OF_TIME_WITH_SCANS = 0.5
_CANDIDATES = 24
_RUGGED = 6  # modes: with more, scans find the highest sooner than further starts do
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
        order = np.argsort(-values, kind="stable")[:count]
        return points[order[np.isfinite(values[order])]]

    def log_densities(free: np.ndarray) -> np.ndarray:
        return objective.values(chart.from_free(free))

    # Not all alike, so that a symmetry of the model does not hold the climb on a saddle.
    plain = with_start(model, np.vstack([1 + 0.1 * np.cos(np.arange(size)), rng.uniform(-2, 2, (7, size))]), start)
    plain, values = pulled_in(model, start, plain, log_densities)
    first = chart.from_free(
        plain[values.argmax()] if len(plain) else finite_starts(model, start, rng, 16, log_densities, 1)[0]
    )
    yield first, "history"
    if start:
        yield from ((first, scaling) for scaling in _SCALINGS[1:])
    numbers, scalings = _numbers_in(objective, rng), itertools.cycle(_SCALINGS[:2])
    is_open = np.zeros(size, bool)
    for parameter, part in model.slices.items():
        is_open[part] = not parameter.distribution.is_proper
    for attempt in range(400):
        from_priors = chart.from_free(prior_points(model, rng, _CANDIDATES))
        shape = from_priors.shape
        guessed = rng.choice(numbers, shape) * rng.lognormal(0, 0.5, shape) * rng.choice([1, 1, 1, -1], shape)
        guessed = np.where(is_open & (chart.lower < guessed) & (guessed < chart.upper), guessed, from_priors)
        around = first * rng.lognormal(0, 1.5, shape) if start else chart.from_free(rng.uniform(-2, 2, shape))
        picked = [best_of(around, 1), best_of(guessed, 2), best_of(from_priors[:1], 1), best_of(-first[None], 1)]
        yield from zip(np.vstack(picked[: 3 if attempt else 4]), scalings, strict=False)


class _Surface:
    """A search goes on from `kept`: the ends of the climbs so far, and the point that the latest has reached."""

    def __init__(self, objective: Objective, pace: Pace, kept: dict[str, Any]) -> None:
        self.objective, self.pace, self.kept = objective, pace, kept
        self.ends: list[Summit] = []
        self.values = objective.values

    def climb(self, point: np.ndarray, scaling: Scaling = "history") -> Summit | None:
        climbed: list[Summit] = self.kept.setdefault("summits", [])
        if len(self.ends) == len(climbed):
            climbed.append(find_summit(self.objective, self.kept.setdefault("point", point), self.pace, scaling))
            del self.kept["point"]
        self.ends.append(climbed[len(self.ends)])
        return self.ends[-1] if self.ends[-1].is_valid else None

    def prior_draws(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return self.objective.chart.from_free(prior_points(self.objective.chart.model, rng, count))

    def affordable_points(self) -> float:
        seconds = 0 if self.pace.is_over() else _SHARE_OF_TIME_WITH_SCANS * self.pace.seconds - self.objective.seconds
        return seconds / self.objective.seconds_a_value


class Found(NamedTuple):
    best: Summit  # the highest, which may not be valid
    modes: Modes[Summit]  # the valid ones


def _highest(ends: list[Summit]) -> list[Summit]:
    """Those that tie for the top, the valid ones first."""
    bounded = [summit for summit in ends if not summit.is_unbounded]
    top = max((summit.log_density for summit in bounded), default=np.inf)
    return sorted((summit for summit in bounded if summit.log_density > top - 1e-3), key=lambda each: not each.is_valid)


def search(
    objective: Objective,
    start: Mapping[str, Any],
    pace: Pace,
    *,
    least_starts: int = 1,
    fits_well: Callable[[Summit], bool | None] = lambda summit: None,
    kept: dict[str, Any] | None = None,
) -> Found:
    """`fits_well` gives None where it cannot tell. With a `start` and no wish for more, the maximum near it will do."""
    pace.expect(5 * objective.seconds_an_iteration)
    surface = _Surface(objective, pace, {} if kept is None else kept)
    ends, modes = surface.ends, Modes[Summit]()
    for point, scaling in itertools.islice(_starts(objective, start), max(least_starts, 60)):
        # Towards a bound at which the density is infinite, the other scalings creep for hundreds of steps.
        if summit := surface.climb(point, "history" if any(end.is_unbounded for end in ends) else scaling):
            modes.add(summit)
        highest = _highest(ends)
        best = (highest or ends)[0]
        verdict = fits_well(best) if best.is_valid else False
        needed = 1 if verdict or (verdict is None and start) else 3 if verdict is None else 6 if best.is_valid else 10
        is_settled = len(ends) >= least_starts and (len(highest) >= needed or (not highest and len(ends) >= 6))
        share = _SHARE_OF_TIME * (1 if best.is_valid else 1.5)
        if len(modes.found) > _RUGGED and not start:
            break
        if is_settled or objective.seconds * (1 + 1 / len(ends)) > share * pace.seconds or pace.is_over():
            break
    if not start or least_starts > 1:
        search_further(surface, modes, periodic_axes(objective.chart.model))
    best = (_highest(ends) or ends)[0]
    if not best.is_converged:
        best = next((summit for summit in ends if summit.is_unbounded), best)
    return Found(best, modes)
