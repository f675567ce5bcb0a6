"""Describes the columns that a model was fitted to, so that new rows can be checked without them."""

from typing import Any

import numpy as np

from bayesd.compiler.language.data import is_null, is_text
from bayesd.compiler.language.dates import DATE
from bayesd.compiler.language.dimensions import series_by_length
from bayesd.compiler.language.lowering import Lowering
from bayesd.compiler.language.values import distinct
from bayesd.fitted.spec import ColumnSpec

_MAX_LABELS, _MAX_CODES = 1000, 300


def _values_described(lowering: Lowering, name: str, cells: np.ndarray) -> dict[str, Any]:
    scope = lowering.scope
    is_group = name in scope.trace.label_sources and name not in scope.alignment.steps
    if is_text(cells):
        labels = set(cells.flat)
        found = {"new_label": f"{max(labels, key=len)}+"} if is_group else {}
        if DATE.fullmatch(low := min(labels)) and DATE.fullmatch(high := max(labels)):
            return found | {"kind": "date", "range": (low, high)}
        return found | {"kind": "text", "labels": distinct(cells)[0] if len(labels) <= _MAX_LABELS else None}
    codes = distinct(cells)[0] if name in scope.trace.compared or is_group else None
    return {
        "kind": "boolean" if scope.table.is_boolean(name) else "number",
        "range": (cells.min(), cells.max()),
        "labels": codes if codes and len(codes) <= _MAX_CODES else None,
        "new_label": int(cells.max()) + 1 if is_group else None,
    }


def column_spec(lowering: Lowering, name: str, true_value: str | None) -> ColumnSpec:
    table, dimension = lowering.scope.table, lowering.dimensions.of_column(name)
    cells = table.with_nulls(name) if name in table.imputed else table.exact(name)
    found = _values_described(lowering, name, cells[~is_null(cells)] if name in table.imputed else cells)
    if dimension and dimension.order:
        codes = series_by_length(lowering.scope)[dimension.size][0].groups.codes
        found["is_constant_in_series"] = bool((cells == cells[np.unique(codes, return_index=True)[1][codes]]).all())
    return ColumnSpec(
        dimension=dimension.name if dimension else None,
        shape=cells.shape[bool(dimension) :],
        is_compared=name in lowering.scope.trace.compared,
        true_value=true_value,
        **found,
    )
