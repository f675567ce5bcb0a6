"""The integral of a density over one or two unconstrained dimensions, by cells that split where they disagree."""

import itertools
from collections.abc import Callable, Sequence

import numpy as np
from scipy.special import roots_legendre

from bayesd.execution.deadline import Deadline
from bayesd.inference.modes.mode import Mode

_ROOTS, _WEIGHTS = roots_legendre(6)
_AIM = {1: 1e-9, 2: 1e-6}
# In a variable whose sinh counts errors from the highest maximum, so that heavy tails are near.
_BREAKS = np.array([1.2, 2.4, 4, 7, 12, 25])


class _Cells:
    def __init__(self, log_density: Callable[[np.ndarray], np.ndarray], centre: np.ndarray, basis: np.ndarray) -> None:
        self._log_density, self._centre, self._basis = log_density, centre, basis
        size = len(centre)
        self._shares = np.array(list(itertools.product((_ROOTS + 1) / 2, repeat=size)))
        self._log_weights = np.log(list(itertools.product(_WEIGHTS / 2, repeat=size))).sum(axis=1)
        self._halves = np.array(list(itertools.product([0, 0.5], repeat=size)))
        self.evaluations = 0

    def place(self, points: np.ndarray) -> np.ndarray:
        return np.arcsinh(np.linalg.solve(self._basis, (points - self._centre).T).T)

    def log_masses(self, corners: np.ndarray, widths: np.ndarray) -> np.ndarray:
        t = corners[:, None] + widths[:, None] * self._shares
        self.evaluations += t.size // t.shape[2]
        logs = self._log_density(self._centre + np.sinh(t).reshape(-1, t.shape[2]) @ self._basis.T).reshape(t.shape[:2])
        logs = logs + np.log(np.cosh(t)).sum(axis=2) + self._log_weights
        return np.logaddexp.reduce(logs, axis=1) + np.log(widths).sum(axis=1) + np.linalg.slogdet(self._basis)[1]

    def split(self, corners: np.ndarray, widths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        children = (corners[:, None] + widths[:, None] * self._halves).reshape(-1, corners.shape[1])
        return children, np.repeat(widths / 2, len(self._halves), axis=0)


def _spill(corners: np.ndarray, widths: np.ndarray, heavy: np.ndarray, log_masses: np.ndarray) -> np.ndarray:
    """Give each cell the mass of its heaviest much smaller neighbour: a ridge may run on between its points unseen."""
    volumes = widths.prod(axis=1)
    touches = volumes > 1.5 * 2 ** corners.shape[1] * volumes[heavy, None]
    for low, high in zip(corners.T, (corners + widths).T, strict=True):
        touches &= (low <= high[heavy, None] + 1e-13) & (low[heavy, None] <= high + 1e-13)
    return np.where(touches, log_masses[:, None], -np.inf).max(axis=0, initial=-np.inf)


def integrate(
    log_density: Callable[[np.ndarray], np.ndarray],
    maxima: Sequence[Mode],
    landmarks: np.ndarray,
    most_evaluations: float,
    deadline: Deadline,
) -> tuple[float, float]:
    """The log integral and its error. Cells start with edges around every maximum and at the `landmarks`."""
    size = landmarks.shape[1]
    cells = _Cells(log_density, maxima[0].point, maxima[0].basis)
    around = [maximum.point + reach * maximum.basis.T for maximum in maxima[1:] for reach in (-5, 5)]
    marks = cells.place(np.vstack([landmarks, *around]))
    edges = [np.unique(np.round(np.r_[0, _BREAKS, -_BREAKS, axis[np.abs(axis) < 25]], 9)) for axis in marks.T]
    corners = np.array(list(itertools.product(*(axis[:-1] for axis in edges))))
    widths = np.array(list(itertools.product(*map(np.diff, edges))))
    log_errors = log_masses = cells.log_masses(corners, widths)
    while True:
        log_total = np.logaddexp.reduce(log_masses)
        errors = np.exp(log_errors - log_total)
        if not errors.sum() > _AIM[size] or cells.evaluations > most_evaluations or deadline.is_over():
            return float(log_total), float(errors.sum())
        chosen = errors >= max(errors.max() / 100, np.sort(errors)[-200:][0])
        new_corners, new_widths = cells.split(corners[chosen], widths[chosen])
        new_masses = cells.log_masses(new_corners, new_widths)
        together = np.logaddexp.reduce(new_masses.reshape(-1, 2**size), axis=1)
        top = np.maximum(np.maximum(together, log_masses[chosen]), log_total - 700)
        with np.errstate(divide="ignore"):
            gaps = top + np.log(np.abs(np.exp(together - top) - np.exp(log_masses[chosen] - top)) / 2**size)
        corners, widths = np.vstack([corners[~chosen], new_corners]), np.vstack([widths[~chosen], new_widths])
        log_masses = np.append(log_masses[~chosen], new_masses)
        log_errors = np.append(log_errors[~chosen], np.repeat(gaps, 2**size))
        heavy = np.flatnonzero(new_masses > log_total + np.log(_AIM[size])) - len(new_masses)
        log_errors = np.maximum(log_errors, _spill(corners, widths, heavy, log_masses[heavy]))
