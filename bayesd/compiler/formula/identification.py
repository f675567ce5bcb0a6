"""What the data cannot determine in a design: collinear columns, and perfect separation."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np
from scipy.optimize import linprog

from bayesd.compiler.formula.design import INTERCEPT, Column
from bayesd.compiler.formula.notation import label_of, refuse
from bayesd.core.errors import listed
from bayesd.core.matrices import triangular_factor
from bayesd.core.schema import ResultWarning, WarningCode

# What is left of a column beside the others, as a share of its length.
_TOO_LITTLE_TO_FIT, _ROUNDING = 1e-9, 1e-13
_ROWS_TRIED_FIRST = 1000


class Geometry:
    """The lengths of some columns and the angles between them, as a small matrix that has the same."""

    def __init__(self, columns: Sequence[Column], *, centred: bool) -> None:
        self.columns, rows = columns, len(columns[0].values) if columns else 1
        blocks = [
            (column.values - column.values.mean()) * (np.ptp(column.values) > 0) if centred else column.values
            for column in columns
        ]
        self.root = (
            triangular_factor([block[:, None] for block in blocks], rows) / np.sqrt(rows) if columns else np.eye(0)
        )
        self.lengths = np.linalg.norm(self.root, axis=0)  # root mean squares

    def independent(self, among: Iterable[int], tolerance: float = _TOO_LITTLE_TO_FIT) -> list[int]:
        """Give those that are no combination of the ones before them."""
        kept, basis = list[int](), np.empty((len(self.root), 0))
        for at in among:
            rest = self.root[:, at] - basis @ (basis.T @ self.root[:, at])
            rest -= basis @ (basis.T @ rest)
            if np.linalg.norm(rest) > tolerance * self.lengths[at]:
                kept.append(at)
                basis = np.column_stack([basis, rest / np.linalg.norm(rest)])
        return kept

    def unexplained(self) -> np.ndarray:
        """Give the root mean square of what is left of each column after regressing it on the others."""
        kept, left = self.independent(range(len(self.columns))), self.lengths.copy()
        if kept:
            inverse = np.linalg.inv(np.linalg.qr(self.root[:, kept] / self.lengths[kept], mode="r"))
            left[kept] /= np.linalg.norm(inverse, axis=1)
        return left


def check_collinearity(geometry: Geometry, rows: int, *, has_hidden_rows: bool) -> list[ResultWarning]:
    """Refuse a term that repeats others. In an interaction of factors, that only means a combination has no rows."""
    columns, kept = geometry.columns, geometry.independent(range(len(geometry.columns)))
    if len(columns) >= rows:
        return []
    empty, distinct = [], geometry.independent(range(len(columns)), _ROUNDING)
    for at, column in ((at, column) for at, column in enumerate(columns) if at not in kept):
        is_aliased = column.has_indicator and at not in distinct
        if is_aliased and (len(column.term) > 1 or (has_hidden_rows and not column.values.any())):
            empty.append(column.name)
            continue
        fault = "is the same in every row"
        if geometry.lengths[at]:
            scaled = geometry.root / np.where(geometry.lengths > 0, geometry.lengths, 1)
            weights = np.linalg.lstsq(scaled[:, kept], scaled[:, at])[0]
            others = [columns[other].name for other, weight in zip(kept, weights, strict=True) if abs(weight) > 1e-6]
            fault = f"repeats {listed(others)}, so the data cannot tell their effects apart"
        advice = (
            " If it is a power or a product, subtract the means first."
            if column.term[0].function or column.term[1:]
            else ""
        )
        refuse(f"`{column.name}` {fault}. Remove `{label_of(column.term)}`.{advice}", column.term[0].column)
    message = (
        f"Some combinations of labels have no rows, so the data cannot tell {listed(empty)} from other terms, and the "
        "priors decide. Remove the interaction, or merge labels."
    )
    return [ResultWarning(code=WarningCode.SINGULAR, message=message)] if empty else []


def separating(columns: list[Column], has_yes: np.ndarray, has_no: np.ndarray) -> list[str]:
    """Name predictors of which some sum is never lower at a yes than at a no (Konis 2007)."""
    matrix = np.column_stack([column.values for column in columns])
    if columns[0].is_intercept:
        matrix[:, 1:] -= matrix[:, 1:].mean(axis=0)
        matrix[:, 1:] *= np.ptp(matrix[:, 1:], axis=0) > 0
    matrix /= np.maximum(np.abs(matrix).max(axis=0), 1e-300)
    signed = np.vstack([matrix[has_yes], -matrix[has_no]])
    for step in (-(-len(signed) // _ROWS_TRIED_FIRST), 1):
        rows = np.unique(signed[::step], axis=0)
        best = linprog(-rows.sum(axis=0), A_ub=-rows, b_ub=np.zeros(len(rows)), bounds=(-1, 1))
        is_decisive = step == 1 or np.linalg.matrix_rank(rows) == rows.shape[1]
        if not best.success or (-best.fun < 1e-6 and is_decisive):
            return []
    weighted = zip(columns, best.x, strict=True)
    return [column.name for column, weight in weighted if column.parts and abs(weight) > 1e-6] or [INTERCEPT]
