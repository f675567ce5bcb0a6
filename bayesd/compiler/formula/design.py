"""The columns of a design matrix, each with its name and its expression in the language."""

from __future__ import annotations

import math
from itertools import combinations, product
from typing import NamedTuple

import numpy as np
from scipy.optimize import linprog

from bayesd.compiler.formula.frame import Frame, literal
from bayesd.compiler.formula.notation import Factor, Product, refuse
from bayesd.compiler.graph.budget import charge
from bayesd.compiler.language.dates import moments_of
from bayesd.core.errors import listed
from bayesd.core.schema import ResultWarning, WarningCode

INTERCEPT = "Intercept"
MAX_COLUMNS = 300
_ROWS_TRIED_FIRST = 1000


class Predictor(NamedTuple):
    name: str
    code: str  # empty for the intercept
    values: np.ndarray
    factors: Product

    def times(self, coefficient: str) -> str:
        return f"{coefficient} * {self.code}" if self.code else coefficient

    @property
    def spread(self) -> float:
        """Give a typical change. For an indicator that is 1, however rare it is."""
        return 0.5 if np.isin(self.values, (0, 1)).all() else float(self.values.std() or abs(self.values[0]) or 1)


def _is_categorical(frame: Frame, factor: Factor) -> bool:
    return factor.function == "factor" or frame[factor].is_text


def _columns_of(frame: Frame, factor: Factor, *, is_full: bool) -> list[Predictor]:
    own = frame[factor]
    if not _is_categorical(frame, factor):
        return [Predictor(factor.label, own.operand, own.values.astype(float), (factor,))]
    labels, name = frame.labels(factor), factor.label if factor.function != "factor" else own.code.replace("`", "")
    if len(labels) < 2:
        refuse(f"`{name}` is {labels[0]!r} in every row, so it explains nothing. Remove it.", factor.column)
    if own.is_text and factor.function != "factor" and moments_of(np.array(labels, object)) is not None:
        refuse(f"`{name}` holds dates. Write `days({own.code})` for a trend, or `factor({own.code})`.", factor.column)
    if len(labels) > MAX_COLUMNS or len(labels) == len(own.values) > 2:
        message = f"`{name}` has {len(labels):,} labels, too many for a coefficient each."
        refuse(
            f"{message} If it names groups, write `(1 | {own.code})`; if it holds numbers, send them as such.",
            factor.column,
        )
    return [
        Predictor(f"{name}_{label}", f"({own.operand} == {literal(label)})", 1.0 * (own.values == label), (factor,))
        for label in labels[not is_full :]
    ]


def _codings(categorical: list[Factor], spanned: set[frozenset[Factor]]) -> list[dict[Factor, bool]]:
    """Give the blocks that span what a term adds to the earlier ones. A factor that is True has all its labels."""
    subsets = [own for size in range(len(categorical) + 1) for own in combinations(categorical, size)]
    blocks = [dict.fromkeys(own, False) for own in subsets if frozenset(own) not in spanned]
    spanned.update(map(frozenset, subsets))
    while pair := next(
        ((a, b) for a, b in combinations(blocks, 2) if len(b) == len(a) + 1 and a.items() <= b.items()), None
    ):
        pair[1][(pair[1].keys() - pair[0].keys()).pop()] = True
        blocks.remove(pair[0])
    return blocks


def design(frame: Frame, products: list[Product]) -> list[Predictor]:
    """Labels are contrasted with the first in sorted order, wherever the other terms span that one."""
    found: list[Predictor] = []
    spanned: dict[frozenset[Factor], set[frozenset[Factor]]] = {}  # by the numeric factors
    for factors in products:
        for factor in (own for own in factors if own.function in ("s", "offset")):
            refuse(f"`{factor.label}` can only be added on its own, outside brackets for groups.", factor.column)
        categorical = [own for own in factors if _is_categorical(frame, own)]
        if len(categorical) > 6:
            refuse("An interaction can cross at most 6 columns of labels.", factors[0].column)
        for coding in _codings(categorical, spanned.setdefault(frozenset(factors).difference(categorical), set())):
            parts = [
                _columns_of(frame, own, is_full=coding.get(own, False))
                for own in factors
                if own in coding or own not in categorical
            ]
            if len(found) + math.prod(map(len, parts)) > MAX_COLUMNS:
                refuse(f"The formula has over {MAX_COLUMNS} coefficients. Make a column of labels a group: `(1 | g)`.")
            charge((len(frame.rows), math.prod(map(len, parts))))
            for chosen in (own[::-1] for own in product(*parts[::-1])):
                name, code = ":".join(own.name for own in chosen) or INTERCEPT, " * ".join(own.code for own in chosen)
                found.append(
                    Predictor(
                        name, code, math.prod((own.values for own in chosen), start=np.ones(len(frame.rows))), factors
                    )
                )
    return found


def _standardised(columns: list[Predictor]) -> np.ndarray:
    matrix = np.column_stack([each.values for each in columns])
    if not columns[0].code:
        matrix[:, 1:] -= matrix[:, 1:].mean(axis=0)
        matrix[:, 1:] *= np.ptp(matrix[:, 1:], axis=0) > 0
    return np.asarray(matrix / np.maximum(np.abs(matrix).max(axis=0), 1e-300))


def check_rank(columns: list[Predictor]) -> list[ResultWarning]:
    """Refuse a term that repeats others. In an interaction of labels, that only means a combination has no rows."""
    if not columns or len(columns) > len(columns[0].values):
        return []
    triangle, kept, unseen = np.array(np.linalg.qr(_standardised(columns), mode="r")), list[int](), []
    basis = np.empty((len(triangle), 0))
    for at, (column, own) in enumerate(zip(columns, triangle.T, strict=True)):
        rest = own - basis @ (basis.T @ own)
        rest -= basis @ (basis.T @ rest)
        if np.linalg.norm(rest) > 1e-7 * np.linalg.norm(own):
            kept.append(at)
            basis = np.column_stack([basis, rest / np.linalg.norm(rest)])
        elif len(column.factors) > 1 and "==" in column.code:
            unseen.append(column.name)
        else:
            weights = np.linalg.lstsq(triangle[:, kept], own)[0]
            others = [columns[each].name for each, weight in zip(kept, weights, strict=True) if abs(weight) > 1e-6]
            fault = (
                f"repeats {listed(others)}, so the data cannot tell their effects apart"
                if others
                else "is the same in every row"
            )
            refuse(
                f"`{column.name}` {fault}. Remove `{':'.join(own.label for own in column.factors)}`.",
                column.factors[0].column,
            )
    message = (
        f"Some combinations of labels have no rows, so the data cannot tell {listed(unseen)} from other terms, and the "
        "priors decide. Remove the interaction, or merge labels."
    )
    return [ResultWarning(code=WarningCode.SINGULAR, message=message)] if unseen else []


def separating(columns: list[Predictor], has_yes: np.ndarray, has_no: np.ndarray) -> list[str]:
    """Name predictors of which some sum is never lower at a yes than at a no (Konis 2007)."""
    matrix = _standardised(columns)
    signed = np.unique(np.vstack([matrix[has_yes], -matrix[has_no]]), axis=0)
    for rows in (signed[:: -(-len(signed) // _ROWS_TRIED_FIRST)], signed):
        best = linprog(-rows.sum(axis=0), A_ub=-rows, b_ub=np.zeros(len(rows)), bounds=(-1, 1))
        is_decisive = len(rows) == len(signed) or np.linalg.matrix_rank(rows) == rows.shape[1]
        if not best.success or (-best.fun < 1e-6 and is_decisive):
            return []
    return [each.name for each, weight in zip(columns, best.x, strict=True) if each.code and abs(weight) > 1e-6] or [
        INTERCEPT
    ]
