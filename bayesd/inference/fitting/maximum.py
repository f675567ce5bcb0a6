"""The last steps to a maximum, by Newton's method in a whitened basis, and the verdict on what was reached."""

from dataclasses import dataclass

import numpy as np

from bayesd.execution.checkpoint import savable
from bayesd.execution.deadline import Deadline
from bayesd.inference.fitting.levenberg_marquardt import Ascent, Scaling, levenberg_marquardt
from bayesd.inference.fitting.objective import Objective
from bayesd.inference.modes.mode import Mode

_MAX_STRETCH = 1e11  # an error this many times the conditional errors means no constraint at all
_FLAT = 0.01
_VAST = 1e5  # as the error of a logarithm
_NUDGE = 1e-5  # in errors: a true curvature does not notice it


@savable
@dataclass(eq=False)
class Maximum(Mode):
    """`basis @ basis.T` is the covariance of the coordinates that are not on a bound."""

    on_bound: np.ndarray
    is_undetermined: np.ndarray  # the coordinates that share in a direction without curvature
    is_converged: bool
    is_unbounded: bool = False
    flat_directions: int = 0

    @property
    def is_valid(self) -> bool:
        return self.is_converged and not self.on_bound.any() and not self.is_undetermined.any()


def find_maximum(objective: Objective, point: np.ndarray, deadline: Deadline, scaling: Scaling = "history") -> Maximum:
    with np.errstate(all="ignore"):
        if objective.has_unknown_scales:
            # A scale that is far off distorts every other step, so those settle first.
            is_scale = np.count_nonzero(objective.linearise(point).jacobian[: objective.mean_rows], axis=0) == 0
            if is_scale.any():
                point = levenberg_marquardt(objective, point, deadline, movable=is_scale, max_steps=4).point
        return _Polish(objective, levenberg_marquardt(objective, point, deadline, scaling=scaling)).run(deadline)


class _Polish:
    def __init__(self, objective: Objective, ascent: Ascent) -> None:
        self.objective = objective
        self.ascent = ascent
        self.on_bound = ascent.pressed != 0
        self.point = ascent.point
        jacobian = ascent.local.jacobian[:, ~self.on_bound]
        steepness = np.linalg.norm(jacobian, axis=0)
        self.scale = np.where(steepness > 1e-150, steepness, 1 / np.maximum(np.abs(self.point[~self.on_bound]), 1))
        self.basis = np.zeros((len(self.point), len(steepness)))
        self.is_finite = bool(np.isfinite(steepness).all())
        if self.is_finite and len(steepness):
            rows = np.vstack([jacobian / self.scale, np.eye(len(steepness)) / _MAX_STRETCH])
            _, singular, axes = np.linalg.svd(rows, full_matrices=False)
            self.basis[~self.on_bound] = axes.T / singular / self.scale[:, None]

    def _whiten(self) -> tuple[float, np.ndarray, np.ndarray] | None:
        """Fit `basis` to the Hessian; gives the value, and along its columns the slopes and the curvatures."""
        for attempt in range(4):
            value, slope, curvature = self.objective.curvature(self.point, self.basis)
            if not np.isfinite(curvature.sum() + slope.sum() + value):
                return None
            stiffness, axes = np.linalg.eigh(curvature)
            size = np.abs(stiffness)
            if attempt == 3 or (size.min() > _FLAT and size.max() < 1 / _FLAT):
                break
            stretched = (self.basis @ (axes / np.sqrt(np.maximum(size, 1e-14 * max(size.max(), 1)))))[~self.on_bound]
            directions, lengths, _ = np.linalg.svd(stretched * self.scale[:, None])
            self.basis[~self.on_bound] = directions * np.minimum(lengths, _MAX_STRETCH) / self.scale[:, None]
        rescale = axes / np.sqrt(np.where(size > _FLAT, size, 1))
        self.basis = self.basis @ rescale
        return value, slope @ rescale, np.where(size > _FLAT, np.sign(stiffness), 0)

    def _towards(self, step: np.ndarray, least: float) -> np.ndarray | None:
        for _ in range(12):
            moved = self.point + step
            is_inside = ((self.objective.lower < moved) & (moved < self.objective.upper)) | self.on_bound
            if is_inside.all() and self.objective.trial(moved)[0] >= least:
                return moved
            step = step / 3
        return None

    def _maximum(self, value: float, flat_directions: np.ndarray, is_converged: bool) -> Maximum:
        shares = np.abs(flat_directions[~self.on_bound] * self.scale[:, None])
        is_undetermined = np.zeros(len(self.point), bool)
        is_undetermined[~self.on_bound] = (shares > 0.01 * shares.max(axis=0, initial=0)).any(axis=1)
        bounds = np.where(self.ascent.pressed < 0, self.objective.lower, self.objective.upper)
        point = np.where(self.on_bound, bounds, self.point)
        if self.on_bound.any() and not np.isfinite(self.objective.trial(point)[0]):
            point = self.point
        is_unbounded, flat = self.ascent.is_unbounded, min(flat_directions.shape[1], int(is_undetermined.sum()))
        return Maximum(point, value, self.basis, self.on_bound, is_undetermined, is_converged, is_unbounded, flat)

    def run(self, deadline: Deadline) -> Maximum:
        none = self.basis[:, :0]
        if not self.is_finite or self.on_bound.all() or self.ascent.is_unbounded:
            return self._maximum(self.ascent.local.value, none, self.is_finite)
        previous = np.inf
        for _ in range(30):
            if (whitened := self._whiten()) is None:
                return self._maximum(self.ascent.local.value, none, is_converged=False)
            value, slope, signs = whitened
            step = slope * np.abs(signs)
            remaining = step @ step
            if remaining < 1e-15 or previous / 2 < remaining < 1e-6 or deadline.is_over():
                break
            # So close, rounding in the value can hide a gain that the gradient still shows.
            moved = self._towards(self.basis @ step, value - 1e-13 * abs(value) - (1e-5 if remaining < 1e-4 else 0))
            if moved is None:
                break
            self.point, previous = moved, remaining
        is_vast = (np.abs(self.basis[self.objective.parameterization.is_unitless]) > _VAST).any(axis=0)
        flat = np.hstack([self.basis[:, (signs == 0) | is_vast], self._spurious(signs, step)])
        is_converged = bool(remaining < 1e-3 and (np.abs(slope[signs == 0]) < 1).all())
        is_saddle = signs.min() < 0 and not flat.size
        return self._maximum(value, flat, is_converged and not is_saddle)

    def _spurious(self, signs: np.ndarray, newton_step: np.ndarray) -> np.ndarray:
        """Directions whose curvature is an accident of where we stopped, as along a bent ridge or towards infinity."""
        basis = self.basis[:, signs != 0]
        if not basis.size:
            return basis
        # On the way to an asymptote, the curvature changes by more than half over each remaining Newton step.
        nudge = _NUDGE * basis @ np.cos(np.arange(basis.shape[1])) + self.basis @ newton_step
        room = np.minimum(self.point - self.objective.lower, self.objective.upper - self.point) / 2
        curvature = self.objective.curvature(self.point + nudge.clip(-room, room), basis)[2]
        changes, axes = np.linalg.eigh(np.nan_to_num(curvature - np.diag(signs[signs != 0]), nan=1).clip(-1e100, 1e100))
        return basis @ axes[:, np.abs(changes) > 0.5]
