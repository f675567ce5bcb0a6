"""A request's Gaussian, checked and factorised on a unit diagonal so that its units do not matter."""

from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np
from scipy import linalg

from bayesd.core.errors import InputError, listed, suggestion
from bayesd.core.limits import LIMITS
from bayesd.core.matrices import ROUNDING, WRITTEN_ROUNDING, diagonal_scales, is_symmetric, with_unit_diagonal
from bayesd.inference.gaussian.schema import Gaussian


def check_size(count: int, pointer: str) -> None:
    if count > LIMITS.max_fit_parameters:
        raise InputError(
            f"There are {count:,} parameters; the limit max_fit_parameters is {LIMITS.max_fit_parameters:,}. "
            "Leave out or fix those that are not needed.",
            pointer=pointer,
        )


def check_distinct(names: Iterable[str], pointer: str) -> None:
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"Give each name once: there is more than one {listed(twice)}.", pointer=pointer)


def column_lengths(matrix: np.ndarray) -> np.ndarray:
    """With 1 for an empty column, so that they can be divided by."""
    lengths: np.ndarray = np.hypot.reduce(matrix, axis=0, initial=0)
    return np.where(lengths > 0, lengths, 1)


def moved_by(directions: np.ndarray, names: Sequence[str]) -> list[str]:
    """The names that take part in these columns, whose rows are in comparable units."""
    shares = np.abs(directions / column_lengths(directions)).max(axis=1)
    return [name for name, share in zip(names, shares, strict=True) if share > 1e-5]


class Factorised:
    """`root.T @ root` is the precision. If that is singular, `root` has fewer rows than columns."""

    def __init__(self, gaussian: Gaussian, pointer: str, *, may_be_singular: bool = False) -> None:
        self.names, self.mean = gaussian.names, np.array(gaussian.mean)
        self._positions = {name: at for at, name in enumerate(self.names)}
        self._kind = kind = "precision" if gaussian.covariance is None else "covariance"
        self._matrix = _checked_matrix(gaussian, kind, pointer)
        scales = diagonal_scales(self._matrix)
        unit = with_unit_diagonal(self._matrix)
        pointer = f"{pointer}/{kind}"
        if not is_symmetric(unit):
            message = f"The {kind} is not symmetric, so not positive definite. Make each [i][j] equal to its [j][i]."
            raise InputError(message, pointer=pointer)
        unit = (unit + unit.T) / 2
        values, axes = np.linalg.eigh(unit)
        is_firm = values > ROUNDING * values[-1]
        self.is_singular = not is_firm.all()
        if not self.is_singular:
            factor = np.linalg.cholesky(unit)
            log_root = float(np.log(factor.diagonal() * scales).sum())
            self.log_determinant = log_root if kind == "precision" else -log_root  # of `root`
            self.root = factor.T * scales if kind == "precision" else _inverse(factor, lower=True) / scales
            return
        # A zero on the diagonal has no scale by which its row could be called small.
        is_flat = kind == "precision" and values[0] > -WRITTEN_ROUNDING and not unit[unit.diagonal() == 0].any()
        if not (is_flat and may_be_singular):
            advice = (
                "Combine it with a prior or another result by /v1/gaussian/product first."
                if is_flat
                else "Check for a variance of zero or less, and for correlations that reach 1 or contradict each other."
            )
            culprits = listed(moved_by(axes[:, ~is_firm], self.names))
            raise InputError(f"The {kind} is not positive definite in {culprits}. {advice}", pointer=pointer)
        self.log_determinant = np.nan
        self.root = np.sqrt(values[is_firm])[:, None] * axes.T[is_firm] * np.sqrt(self._matrix.diagonal())

    def position(self, name: str, pointer: str) -> int:
        if name not in self._positions:
            hint = suggestion(name, self.names) or f" It has {listed(self.names)}."
            raise InputError(f"The Gaussian has no `{name}`.{hint}", pointer=pointer)
        return self._positions[name]

    def covariance(self) -> np.ndarray:
        if self._kind == "covariance":
            return self._matrix / 2 + self._matrix.T / 2
        spread = _inverse(self.root, lower=False)
        return np.asarray(spread @ spread.T)


def _inverse(triangle: np.ndarray, *, lower: bool) -> np.ndarray:
    return np.asarray(linalg.solve_triangular(triangle, np.eye(len(triangle)), lower=lower))


def _checked_matrix(gaussian: Gaussian, kind: str, pointer: str) -> np.ndarray:
    size = len(gaussian.names)
    check_size(size, f"{pointer}/names")
    check_distinct(gaussian.names, f"{pointer}/names")
    if (gaussian.covariance is None) == (gaussian.precision is None):
        raise InputError("Give a Gaussian either `covariance` or `precision`, and not both.", pointer=pointer)
    if len(gaussian.mean) != size:
        message = f"`mean` has {len(gaussian.mean)} numbers for {size} names. Give one for each."
        raise InputError(message, pointer=f"{pointer}/mean")
    rows = getattr(gaussian, kind)
    if {len(rows), *map(len, rows)} != {size}:
        message = f"`{kind}` must be {size} lists of {size} numbers: a row and a column for each name."
        raise InputError(message, pointer=f"{pointer}/{kind}")
    return np.array(rows)
