"""Checks and factorisations of matrices that do not depend on their units."""

from collections.abc import Sequence

import numpy as np
from scipy import linalg

ROUNDING = 3e-15  # of the largest eigenvalue
WRITTEN_ROUNDING = 1e-6  # what writing a matrix out with few digits may do to it
_ELEMENTS_AT_ONCE = 1 << 20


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


def triangular_factor(blocks: Sequence[np.ndarray], rows: int) -> np.ndarray:
    """R of the QR factorisation of the blocks side by side. A Gram matrix would lose half of the digits."""
    width = sum(block.shape[1] for block in blocks)
    triangle, step = np.zeros((0, width)), max(_ELEMENTS_AT_ONCE // width, 4 * width)
    for start in range(0, rows, step):
        part = np.hstack([np.broadcast_to(block, (rows, block.shape[1]))[start : start + step] for block in blocks])
        triangle = linalg.qr(np.vstack([triangle, part]), mode="raw", check_finite=False)[1]
    return triangle
