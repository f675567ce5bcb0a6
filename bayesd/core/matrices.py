"""Checks on a covariance or a precision that a request gives, which do not depend on its units."""

import numpy as np

ROUNDING = 3e-15  # of the largest eigenvalue
WRITTEN_ROUNDING = 1e-6  # what writing a matrix out with few digits may do to it


def diagonal_scales(matrix: np.ndarray) -> np.ndarray:
    scales = np.sqrt(np.abs(matrix.diagonal()))
    return np.where(scales > 0, scales, 1)


@np.errstate(over="ignore")
def with_unit_diagonal(matrix: np.ndarray) -> np.ndarray:
    scales = diagonal_scales(matrix)
    return np.asarray(matrix / scales / scales[:, None]).clip(-2, 2)


def is_symmetric(matrix: np.ndarray) -> bool:
    unit = with_unit_diagonal(matrix)
    return bool(np.abs(unit - unit.T).max() <= WRITTEN_ROUNDING)


def is_definite(matrix: np.ndarray) -> bool:
    """Tell whether a symmetric matrix is positive definite by more than rounding."""
    values = np.linalg.eigvalsh(with_unit_diagonal(matrix))
    return bool(values[0] > ROUNDING * abs(values[-1]))
