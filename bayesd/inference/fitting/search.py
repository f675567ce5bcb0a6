"""Optimises from one start after another, until there is reason to trust the highest maximum."""

import itertools
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from bayesd.compiler.graph.node import toposort
from bayesd.compiler.model.starts import finite_starts, prior_points, pulled_in, with_start
from bayesd.execution.deadline import Deadline
from bayesd.inference.fitting.levenberg_marquardt import Scaling
from bayesd.inference.fitting.maximum import Maximum, find_maximum
from bayesd.inference.fitting.objective import Objective
from bayesd.inference.modes.search import Modes, periodic_axes, search_further

_SHARE_OF_TIME = 0.3  # the errors, the evidence and the profiles need the rest
_SHARE_OF_TIME_WITH_SCANS = 0.5
_CANDIDATES = 24
_RUGGED = 6  # modes: with more, scans find the highest sooner than further starts do


def _numbers_in(objective: Objective, rng: np.random.Generator) -> np.ndarray:
    """Some of the model's data and their inverses: a parameter usually has the units of one or the other."""
    terms = objective.parameterization.model.likelihoods
    arrays = [node.value.flat for node in toposort(term.pointwise for term in terms) if node.is_constant]
    numbers = np.concatenate([[1.0], *(array[rng.integers(len(array), size=min(len(array), 16))] for array in arrays)])
    numbers = numbers[np.isfinite(numbers) & (np.abs(numbers) > 1e-100)]
    return np.concatenate([numbers, numbers, 1 / numbers, np.ones(len(numbers))])


def _starts(objective: Objective, start: Mapping[str, Any]) -> Iterator[tuple[np.ndarray, Scaling]]:
    parameterization, rng = objective.parameterization, np.random.default_rng(0)
    model, size = parameterization.model, parameterization.model.dimension

    def best_of(points: np.ndarray, count: int) -> np.ndarray:
        values = objective.values(points)
        order = np.argsort(-values, kind="stable")[:count]
        return points[order[np.isfinite(values[order])]]

    def log_densities(free: np.ndarray) -> np.ndarray:
        return objective.values(parameterization.from_unconstrained(free))

    plain = with_start(model, np.vstack([np.ones(size), rng.uniform(-2, 2, (7, size))]), start)
    plain, values = pulled_in(model, start, plain, log_densities)
    first = parameterization.from_unconstrained(
        plain[values.argmax()] if len(plain) else finite_starts(model, start, rng, 16, log_densities, 1)[0]
    )
    yield first, "history"
    if start:
        yield first, "relative"
    numbers = _numbers_in(objective, rng)
    is_open = np.zeros(size, bool)
    for parameter, part in model.slices.items():
        is_open[part] = not parameter.distribution.is_proper
    for attempt in range(400):
        from_priors = parameterization.from_unconstrained(prior_points(model, rng, _CANDIDATES))
        shape = from_priors.shape
        guessed = rng.choice(numbers, shape) * rng.lognormal(0, 0.5, shape) * rng.choice([1, 1, 1, -1], shape)
        is_usable = is_open & (parameterization.lower < guessed) & (guessed < parameterization.upper)
        guessed = np.where(is_usable, guessed, from_priors)
        around = parameterization.from_unconstrained(rng.uniform(-2, 2, shape))
        picked = [best_of(around, 1), best_of(guessed, 2), best_of(from_priors[:1], 1), best_of(-first[None], 1)]
        yield from ((point, "history") for point in np.vstack(picked[: 3 if attempt else 4]))


class _Surface:
    """A search goes on from `kept`: the ends of the optimisations so far, and the point that the latest has reached."""

    def __init__(self, objective: Objective, deadline: Deadline, kept: dict[str, Any]) -> None:
        self.objective, self.deadline, self.kept = objective, deadline, kept
        self.ends: list[Maximum] = []
        self.values = objective.values

    def maximize(self, point: np.ndarray, scaling: Scaling = "history") -> Maximum | None:
        maxima: list[Maximum] = self.kept.setdefault("maxima", [])
        if len(self.ends) == len(maxima):
            maxima.append(find_maximum(self.objective, self.kept.setdefault("point", point), self.deadline, scaling))
            del self.kept["point"]
        self.ends.append(maxima[len(self.ends)])
        return self.ends[-1] if self.ends[-1].is_valid else None

    def prior_draws(self, count: int, rng: np.random.Generator) -> np.ndarray:
        parameterization = self.objective.parameterization
        return parameterization.from_unconstrained(prior_points(parameterization.model, rng, count))

    def affordable_points(self) -> float:
        seconds = _SHARE_OF_TIME_WITH_SCANS * self.deadline.max_seconds - self.objective.seconds
        return 0 if self.deadline.is_over() else seconds / self.objective.seconds_a_value


class Found(NamedTuple):
    best: Maximum  # the highest, which may not be valid
    modes: Modes[Maximum]  # the valid ones


def _highest(ends: list[Maximum]) -> list[Maximum]:
    """Those that tie for the top, the valid ones first."""
    bounded = [maximum for maximum in ends if not maximum.is_unbounded]
    top = max((maximum.log_density for maximum in bounded), default=np.inf)
    return sorted(
        (maximum for maximum in bounded if maximum.log_density > top - 1e-3), key=lambda each: not each.is_valid
    )


def search(
    objective: Objective,
    start: Mapping[str, Any],
    deadline: Deadline,
    *,
    least_starts: int = 1,
    fits_well: Callable[[Maximum], bool | None] = lambda maximum: None,
    kept: dict[str, Any] | None = None,
) -> Found:
    """`fits_well` gives None where it cannot tell. With a `start` and no wish for more, the maximum near it will do."""
    deadline.expect(5 * objective.seconds_an_iteration)
    surface = _Surface(objective, deadline, {} if kept is None else kept)
    ends, modes = surface.ends, Modes[Maximum]()
    for point, scaling in itertools.islice(_starts(objective, start), max(least_starts, 60)):
        if maximum := surface.maximize(point, scaling):
            modes.add(maximum)
        highest = _highest(ends)
        best = (highest or ends)[0]
        verdict = fits_well(best) if best.is_valid else False
        needed = 1 if verdict or (verdict is None and start) else 3 if verdict is None else 6 if best.is_valid else 10
        is_settled = len(ends) >= least_starts and (len(highest) >= needed or (not highest and len(ends) >= 6))
        share = _SHARE_OF_TIME * (1 if best.is_valid else 1.5)
        if len(modes.found) > _RUGGED and not start:
            break
        if is_settled or objective.seconds * (1 + 1 / len(ends)) > share * deadline.max_seconds or deadline.is_over():
            break
    if not start or least_starts > 1:
        search_further(surface, modes, periodic_axes(objective.parameterization.model))
    best = (_highest(ends) or ends)[0]
    if not best.is_converged:
        best = next((maximum for maximum in ends if maximum.is_unbounded), best)
    return Found(best, modes)
