"""Collects the modes that optimisations end in, and looks harder wherever there is a sign of several."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Generic, Protocol, TypeVar

import numpy as np

from bayesd.compiler.graph import elementwise as ew
from bayesd.compiler.graph.node import inputs_of, toposort
from bayesd.compiler.model.model import Model
from bayesd.execution.checkpoint import savable
from bayesd.inference.modes.mode import Mode
from bayesd.inference.modes.scan import scan

NEGLIGIBLE = 12.0  # in log mass
_FAIR_SHARE = 5.0  # in log mass
_DISTANT = 6.0  # in errors
MAX_MODES = 32  # that matter: beyond this, the search gives up on finding all
_MAX_SCANNED_AXES = 3
_MAX_PERIODS = 8  # in one parameter: a longer array holds effects, such as a phase for each group
_FIRST_GRID = 1024
_MAX_GRID = 2**20
_CLIMBS_A_ROUND = 8
_QUIET_ROUNDS = 2
# One more mode, as easy to reach as the n known ones, escapes 8 (n - 1) optimisations one time in twenty-five or fewer.
_CONFIRMATIONS_A_MODE = 8
_MAX_ROUNDS = 40

_Mode = TypeVar("_Mode", bound=Mode)
_Found = TypeVar("_Found", bound=Mode, covariant=True)


class Surface(Protocol[_Found]):
    """A log density, in the coordinates of the optimiser. Its effort is counted, not timed, so that it repeats."""

    def values(self, points: np.ndarray) -> np.ndarray:
        """Minus infinity where the density is not finite."""

    def maximize(self, point: np.ndarray) -> _Found | None:
        """Give the maximum that an ascent ends at, or None if it has no curvature."""

    def prior_draws(self, count: int, rng: np.random.Generator) -> np.ndarray: ...

    def affordable_points(self) -> float:
        """At how many more points the density may be evaluated."""


@savable
@dataclass
class Modes(Generic[_Mode]):
    """What a search found."""

    found: list[_Mode] = field(default_factory=list)  # all, heaviest first
    unresolved_axes: list[int] = field(default_factory=list)  # along these, peaks were too many to try each
    is_complete: bool = True  # whether further optimisations had stopped finding modes that matter

    @property
    def important(self) -> list[_Mode]:
        """Those whose mass or height is not negligible."""
        return [mode for mode in self.found if self.matters(mode)]

    @property
    def rivals(self) -> list[_Mode]:
        """The heaviest, and those with a fair share of its mass."""
        return [mode for mode in self.found if mode.log_mass > self.found[0].log_mass - _FAIR_SHARE]

    @property
    def has_distant_rival(self) -> bool:
        """Whether one lies further from the heaviest than a chain would stray."""
        best, *others = self.rivals
        return any(min(m.squared_distance(best.point), best.squared_distance(m.point)) > _DISTANT**2 for m in others)

    def matters(self, mode: Mode) -> bool:
        best = self.found[0]
        return max(mode.log_mass - best.log_mass, mode.log_density - best.log_density) > -NEGLIGIBLE

    def at(self, point: np.ndarray, errors: float = 1) -> _Mode | None:
        return next((mode for mode in self.found if mode.squared_distance(point) < errors**2), None)

    def add(self, mode: _Mode) -> _Mode:
        """The known mode at the same place, or else this one."""
        if known := mode if mode in self.found else self.at(mode.point):
            return known
        self.found = sorted([*self.found, mode], key=lambda each: -each.log_mass)
        return mode

    def separations(self) -> np.ndarray:
        """How far apart the modes lie in each coordinate, in errors."""
        points, errors = np.array([mode.point for mode in self.found]), np.array([mode.errors for mode in self.found])
        return np.asarray(np.ptp(points, axis=0) / errors.min(axis=0))

    def separating_axes(self) -> np.ndarray:
        """The coordinates in which the modes lie furthest apart, the furthest first."""
        apart = self.separations()
        return np.argsort(-apart, kind="stable")[: np.count_nonzero(apart > apart.max() / 4)]


def periodic_axes(model: Model) -> list[int]:
    """The coordinates that a periodic function of the data takes. They have many modes, even if none was found."""
    terms = toposort(term.pointwise for term in model.priors + model.likelihoods)
    inputs = inputs_of(*(node for node in terms if node.op in (ew.sin, ew.cos, ew.tan) and node.size > 1))
    parts = [
        part
        for parameter, part in model.slices.items()
        if parameter.node in inputs and parameter.free_size <= _MAX_PERIODS
    ]
    return [axis for part in parts for axis in range(part.start, part.stop)]


def search_further(surface: Surface[_Mode], modes: Modes[_Mode], periodic_axes: list[int]) -> None:
    """Scan and ascend in rounds, until they have stopped finding modes that matter."""
    if len(modes.found) > 1 or (modes.found and periodic_axes):
        _Search(surface, modes, periodic_axes).run()
    elif not modes.found:
        modes.unresolved_axes = periodic_axes


class _Search(Generic[_Mode]):
    def __init__(self, surface: Surface[_Mode], modes: Modes[_Mode], periodic_axes: list[int]) -> None:
        self.surface, self.modes, self.rng = surface, modes, np.random.default_rng(0)
        self.axes = periodic_axes or modes.separating_axes()[:_MAX_SCANNED_AXES].tolist()
        self.is_periodic = bool(periodic_axes)
        self.from_prior = set(modes.found)  # those that an optimisation from a dispersed start has reached
        self.scans_through: Counter[_Mode] = Counter()
        self.quiet_rounds = self.confirmations = 0

    def _maximize(self, point: np.ndarray, *, is_dispersed: bool) -> None:
        if not self.surface.affordable_points() > 0 or not (reached := self.surface.maximize(point)):
            return
        is_known = self.modes.at(reached.point) is not None
        mode = self.modes.add(reached)
        if is_dispersed:
            self.from_prior.add(mode)
        if self.modes.matters(mode):
            self.confirmations = self.confirmations + 1 if is_known else 0
            self.quiet_rounds *= is_known

    def _scan(self, through: np.ndarray, axis: int, draws: np.ndarray) -> bool:
        """Optimise from the highest peaks along one axis; gives whether the scan resolved them all."""

        def moved(coordinates: np.ndarray) -> np.ndarray:
            points = np.tile(through, (len(coordinates), 1))
            points[:, axis] = coordinates
            return points

        def log_density(coordinates: np.ndarray) -> np.ndarray:
            parts = np.array_split(coordinates, 1 + len(coordinates) * len(through) // 2**20)
            return np.concatenate([self.surface.values(moved(part)) for part in parts])

        allowed = min(self.surface.affordable_points() / 2, _MAX_GRID)
        grid = draws[np.isfinite(draws)][: max(int(allowed / 2), 0)]
        found = scan(log_density, np.unique(np.append(grid, through[axis])), allowed, self.rng)
        for start in moved(found.peaks[:_CLIMBS_A_ROUND]):
            self._maximize(start, is_dispersed=False)
        return found.is_resolved if len(grid) > _FIRST_GRID / 8 else not self.is_periodic

    def run(self) -> None:
        modes, is_resolved = self.modes, dict.fromkeys(self.axes, False)
        modes.is_complete = False
        for _ in range(_MAX_ROUNDS):
            self.quiet_rounds += 1
            draws = self.surface.prior_draws(_FIRST_GRID, self.rng)
            if self.quiet_rounds <= _QUIET_ROUNDS:
                # Through another mode each time: its other coordinates, such as a phase, may suit a hidden peak better.
                through = min(modes.found, key=self.scans_through.__getitem__)
                self.scans_through[through] += 1
                for axis in self.axes:
                    is_resolved[axis] |= self._scan(through.point, axis, draws[:, axis])
            needed = _CONFIRMATIONS_A_MODE * (len(self.from_prior.intersection(modes.rivals)) - 1)
            starts = draws[: _CLIMBS_A_ROUND * (self.confirmations < needed)]
            for start in starts[np.isfinite(self.surface.values(starts))] if len(starts) else ():
                self._maximize(start, is_dispersed=True)
            if len(modes.important) > MAX_MODES or not self.surface.affordable_points() > 0:
                break
            if self.quiet_rounds >= _QUIET_ROUNDS and self.confirmations >= needed:
                modes.is_complete = True
                break
        modes.unresolved_axes = [axis for axis in self.axes if not is_resolved[axis]]
