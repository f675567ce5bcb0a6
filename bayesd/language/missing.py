"""Which rows to drop for `missing: "drop"`. Columns that the model uses side by side lose the same rows."""

from __future__ import annotations

import numpy as np

from bayesd.distributions import FAMILIES
from bayesd.errors import InputError, Place, pointer_to
from bayesd.language import syntax
from bayesd.language.data import Table, is_null
from bayesd.language.functions import FUNCTIONS
from bayesd.language.outline import Outline

Columns = frozenset[str]
_NONE: Columns = frozenset()
_BY_POSITION = "picks rows by position"
_JOINTLY = "describes the rows jointly"


def drop_incomplete_rows(outline: Outline, table: Table) -> int:
    """Tell the table which rows to keep; gives how many are dropped."""
    alignment = _Alignment(outline, table)
    dropped = 0
    for group in {alignment.beside[name] for name in alignment.observed}:
        nulls = {name: is_null(table.with_nulls(name)) for name in sorted(group)}
        is_incomplete = np.any([cells.reshape(len(cells), -1).any(axis=1) for cells in nulls.values()], axis=0)
        if not is_incomplete.any():
            continue
        culprit = max(nulls, key=lambda name: nulls[name].sum())
        for name in sorted(group & alignment.ordered.keys()):
            place, reason = alignment.ordered[name]
            raise InputError(
                f"`{culprit}` has a null, but its row cannot be dropped: the rows are not independent, since the model "
                f"{reason} here. Fill in the value, or remove the row yourself from all that depends on it.",
                pointer="/model",
                place=place,
            )
        if is_incomplete.all():
            message = f"Every row has a null, most often in `{culprit}`, so none would be left. Fill it in or omit it."
            raise InputError(message, pointer=pointer_to("data", culprit))
        table.kept_rows.update(dict.fromkeys(group, ~is_incomplete))
        dropped += int(is_incomplete.sum())
    return dropped


class _Alignment:
    def __init__(self, outline: Outline, table: Table) -> None:
        self._table = table
        self._conditions: set[str] = set()
        self._rows_of: dict[str, Columns] = {}
        self.beside: dict[str, Columns] = {}
        self.ordered: dict[str, tuple[Place, str]] = {}
        self.observed: set[str] = set()
        for statement in outline.in_order():
            columns = self._rows(statement.right)
            if outline.defines(statement):
                declared = statement.left.items if isinstance(statement.left, syntax.Index) else []
                self._rows_of[statement.name] = _NONE if declared else columns
                if statement.operator == "=" and self._is_condition(statement.right):
                    self._conditions.add(statement.name)
            elif statement.operator == "~":
                observed = self._rows(statement.left) or self._rows(syntax.Name(statement.place, statement.name))
                columns |= observed
                self.observed |= observed
                self._note_joint(statement.right, observed)
            elif statement.name == "target":
                self.observed |= columns
            self._align(columns)

    def _lengths(self, columns: Columns) -> set[int]:
        return {len(self._table.with_nulls(name)) for name in columns}

    def _is_condition(self, expression: syntax.Expression) -> bool:
        match expression:
            case syntax.Name(name=name):
                return self._table.is_boolean(name) if name in self._table.names else name in self._conditions
            case syntax.Index(base=base):
                return self._is_condition(base)
        return syntax.is_condition(expression)

    def _align(self, columns: Columns) -> Columns:
        for length in self._lengths(columns):
            alike = [name for name in columns if len(self._table.with_nulls(name)) == length]
            group = _NONE.union(alike, *(self.beside.get(name, _NONE) for name in alike))
            self.beside.update(dict.fromkeys(group, group))
        return columns

    def _note_order(self, columns: Columns, place: Place, reason: str) -> None:
        self.ordered.update(dict.fromkeys(columns, (place, reason)))

    def _note_joint(self, distribution: syntax.Expression, observed: Columns) -> None:
        rank = max((self._table.with_nulls(name).ndim for name in observed), default=0)
        for part in distribution.walk():
            family = FAMILIES.get(part.function) if isinstance(part, syntax.Call) else None
            if family and family.event_rank >= rank:
                self._note_order(observed, part.place, _JOINTLY)

    def _rows(self, expression: syntax.Expression) -> Columns:
        """The columns whose rows are the rows of this expression."""
        match expression:
            case syntax.Name(name=name) if name in self._table.names:
                return frozenset([name]) if self._table.with_nulls(name).ndim else _NONE
            case syntax.Name(name=name):
                return self._rows_of.get(name, _NONE)
            case syntax.Index(base=base, items=items):
                columns = self._align(self._rows(base))
                looked_up = _NONE.union(*map(self._rows, items))
                if isinstance(items[0], syntax.Slice) and not items[0].children():
                    return columns | looked_up
                if self._is_condition(items[0]) and self._lengths(columns) & self._lengths(looked_up) - {2}:
                    return self._align(columns | looked_up)  # each row is picked, or not, by its own values
                self._note_order(columns, expression.place, _BY_POSITION)
                return looked_up
            case syntax.Chain(operands=operands, operators=operators):
                parts = [self._align(self._rows(operand)) for operand in operands]
                return parts[0].union(*(p for p, (sign, _) in zip(parts[1:], operators, strict=True) if sign != "@"))
            case syntax.Call():
                return self._rows_of_call(expression)
        return _NONE.union(*map(self._rows, expression.children()))

    def _rows_of_call(self, call: syntax.Call) -> Columns:
        parts = [self._align(self._rows(child)) for child in call.children()]
        columns = self._align(_NONE.union(*parts)) if call.function != "interp" else _NONE.union(*parts[:1])
        if call.function in ("cumsum", "solve", "cholesky", "diag"):
            self._note_order(columns, call.place, _JOINTLY)
        if call.function == "log_density" and len(parts) == 2:
            self._note_joint(call.children()[0], parts[1])
        if call.function in ("sum", "logsumexp") and any(map(self._is_term, call.children())):
            self.observed |= columns
        is_reduction = call.function in FUNCTIONS and "axis=" in FUNCTIONS[call.function].parameters
        keeps_rows = call.function in ("softmax", "cumsum") or _is_across_columns(call.named.get("axis"))
        return _NONE if call.function == "per" or (is_reduction and not keeps_rows) else columns

    @staticmethod
    def _is_term(expression: syntax.Expression) -> bool:
        return any(getattr(part, "function", "") in ("log_density", "log_cdf", "log_sf") for part in expression.walk())


def _is_across_columns(axis: syntax.Expression | None) -> bool:
    return axis is not None and not (isinstance(axis, syntax.Number) and axis.value == 0)
