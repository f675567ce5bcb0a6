"""Levenberg-Marquardt ascent inside a box."""

from dataclasses import dataclass
from typing import Literal, Protocol

import numpy as np
from scipy.linalg import lapack

from bayesd.execution.deadline import Deadline
from bayesd.inference.fitting.objective import Linearisation

# What a damped step is measured against: the steepest that each coordinate has been, or its own size.
Scaling = Literal["history", "relative"]

_TO_BOUND = 0.9  # the share of the way to a bound that one step may go
_CLOSE_ENOUGH = 1e-7  # of promised gain, at which Newton's method takes over
_MAX_PRESSES = 40  # steps towards one bound, after which a density that still rises has no maximum
_UNDAMPED = 1e-22


class BoundedObjective(Protocol):
    lower: np.ndarray
    upper: np.ndarray

    def trial(self, point: np.ndarray) -> tuple[float, np.ndarray]: ...

    def linearise(self, point: np.ndarray) -> Linearisation: ...


@dataclass
class Ascent:
    point: np.ndarray
    local: Linearisation
    pressed: np.ndarray  # -1 or 1 for a coordinate that presses against its lower or upper bound
    is_unbounded: bool = False  # it rose without end towards a bound


class _Steps:
    """Damped steps from one point. A coordinate that would cross a bound stops short of it; the others make up."""

    def __init__(self, local: Linearisation, scale: np.ndarray, room: np.ndarray, movable: np.ndarray) -> None:
        size = len(scale)
        rows = local.jacobian / scale
        self._root = (
            np.triu(lapack.dgeqrf(rows)[0][:size]) if len(rows) >= size else np.vstack([rows, np.zeros((size, size))])
        )
        self._scale, self._room, self._movable = scale, room * scale, movable
        self._factors: dict[bytes, tuple[np.ndarray, np.ndarray]] = {}

    def _solved(self, slope: np.ndarray, free: np.ndarray, damping: float) -> np.ndarray:
        key = free.tobytes()
        if key not in self._factors:
            self._factors[key] = np.linalg.svd(self._root[:, free], full_matrices=False)[1:]
        singular, axes = self._factors[key]
        return (axes @ slope[free] / (singular * singular + damping)) @ axes

    def take(self, gradient: np.ndarray, damping: float) -> tuple[np.ndarray, float, np.ndarray]:
        """The step, the gain that it promises, and the side on which each coordinate was stopped."""
        slope, free = gradient / self._scale, self._movable.copy()
        step, pressed = np.zeros(len(slope)), np.zeros(len(slope))
        remaining = slope
        while free.any():
            step[free] = self._solved(remaining, free, damping)
            allowed = step.clip(*self._room)
            crosses = free & (allowed != step)
            if not crosses.any():
                break
            pressed[crosses] = np.sign(step[crosses])
            free &= ~crosses
            step = np.where(free, 0, allowed)
            remaining = slope - (self._root @ step) @ self._root
        moved = self._root @ step
        return step / self._scale, float(slope @ step - moved @ moved / 2), pressed


def _scale_of(scaling: Scaling, steepest: np.ndarray, steepness: np.ndarray, point: np.ndarray) -> np.ndarray:
    sizes = np.where(point == 0, 1, np.abs(point))
    scale = steepest if scaling == "history" else (steepness * sizes).max() / sizes
    return np.where(scale > 1e-150, scale, 1)


def levenberg_marquardt(
    surface: BoundedObjective,
    point: np.ndarray,
    deadline: Deadline,
    *,
    movable: np.ndarray | None = None,
    scaling: Scaling = "history",
    max_steps: int = 300,
) -> Ascent:
    """Ends near a maximum, or where no step gains."""
    size = len(point)
    movable = np.ones(size, bool) if movable is None else movable
    damping, steepest, presses = 1e-3 if scaling == "history" else 1.0, np.zeros(size), np.zeros(size)
    local, pressed = surface.linearise(point), np.zeros(size)
    for _ in range(max_steps):
        steepness = np.sqrt(np.einsum("ij,ij->j", local.jacobian, local.jacobian))
        if not np.isfinite(steepness + local.gradient).all() or deadline.is_over():
            break
        steepest = np.maximum(steepest, steepness)
        room = _TO_BOUND * np.array([surface.lower - point, surface.upper - point])
        steps = _Steps(local, _scale_of(scaling, steepest, steepness, point), room, movable)
        _, promise, pressed = steps.take(local.gradient, _UNDAMPED)
        if 0 <= promise < _CLOSE_ENOUGH:
            break
        moved, damping, stopped = _one_step(surface, point, local, steps, damping, room)
        if moved is None:
            break
        point, local = moved, surface.linearise(moved)
        deadline.reached(point)
        presses = np.where(stopped != 0, presses + 1, 0)
        if presses.max() >= _MAX_PRESSES and promise > 0.1:
            return Ascent(point, local, np.where(presses >= _MAX_PRESSES, stopped, 0), is_unbounded=True)
    distance = np.abs(np.where(pressed < 0, surface.lower, surface.upper) - point)
    # A bound counts only if what is left to gain on the way to it is nothing, or the way itself is.
    is_near = (np.abs(local.gradient * distance) < 1e-3) | (distance <= 1e-12 * np.abs(point))
    return Ascent(point, local, np.where(is_near, pressed, 0))


def _one_step(
    surface: BoundedObjective, point: np.ndarray, local: Linearisation, steps: _Steps, damping: float, room: np.ndarray
) -> tuple[np.ndarray | None, float, np.ndarray]:
    growth = 2.0
    while True:
        step, promise, stopped = steps.take(local.gradient, damping)
        if promise > 0:
            value, offsets = surface.trial(point + step)
            if value - local.value < 0.5 * promise and np.isfinite(value):
                # A curved valley: take back what the residuals did beyond their linear forecast.
                rows = local.jacobian[: len(offsets)]
                defect = (offsets - local.offsets) * local.weights - rows @ step
                bent = (step + steps.take(-defect @ rows, damping)[0]).clip(*room)
                if (bent_value := surface.trial(point + bent)[0]) > value:
                    step, value = bent, bent_value
            quality = (value - local.value) / promise
            if quality > 0:
                change = 0.1 if quality > 0.9 else 1 / 3 if quality > 0.6 else 1 if quality > 0.2 else 2
                return point + step, max(damping * change, _UNDAMPED), stopped
        if not damping < 1e30 or 0 <= promise < 2e-16 * abs(local.value):
            return None, damping, stopped
        damping, growth = damping * growth, 2 * growth
