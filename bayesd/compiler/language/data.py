"""A request's data as arrays. A column is read only when the model names it."""

from __future__ import annotations

from collections.abc import Collection, Generator, Mapping, Sequence
from typing import Any, NoReturn

import numpy as np

from bayesd.core.draws import Label
from bayesd.core.errors import InputError, pointer_to

LONG_INTEGER = 2**53  # from here on, floats skip whole numbers
_FILL_OR_DROP = (
    'Fill it in, or send "missing": "drop" to drop the rows of observations that have a null, or "impute" to keep them.'
)
YES_AND_NO = (("yes", "no"), ("y", "n"))
_TRUTH_VALUES = {word: float(word == pair[0]) for pair in (*YES_AND_NO, ("true", "false")) for word in pair}
_BOOLEAN = {bool, type(None)}
_NUMERIC = {int, float, bool, type(None)}
_TEXTUAL = {str, type(None)}


class Table:
    """Numbers are float arrays with NaN for null; text is an object array with None.

    Floats cannot tell that a column was boolean, nor hold a long integer, so the table keeps those facts beside them.
    """

    def __init__(self, data: Mapping[str, Any] | list[dict[str, Any]], fix_for_nulls: str = _FILL_OR_DROP) -> None:
        self._data, self._fix_for_nulls = data, fix_for_nulls
        self.names = dict.fromkeys(name for row in data for name in row) if isinstance(data, list) else data.keys()
        self._read: dict[str, np.ndarray] = {}
        self._booleans: set[str] = set()
        self._long_integers: dict[str, np.ndarray] = {}
        self._moves: list[tuple[np.ndarray, int, Collection[str]]] = []
        self.moved: set[str] = set()  # the columns that have been read in another order than they were sent in
        self.kept_rows: dict[str, np.ndarray] = {}
        self.imputed: set[str] = set()
        self.levels: Mapping[str, Sequence[Label]] = {}  # the order of some columns' labels, if not alphabetical

    def complete(self, name: str) -> np.ndarray:
        """The column without its dropped rows, and with any one value in imputed ones. Another null is an error."""
        column = self.with_nulls(name)
        nulls = is_null(column)
        kept = self.kept_rows.get(name)
        if kept is not None:
            return column[kept]
        if name in self.imputed:
            return np.where(nulls, column[~nulls][:1], column)
        if nulls.any():
            position = tuple(np.argwhere(nulls)[0]) if column.ndim else ()
            self._refuse(name, position, "is null", self._fix_for_nulls)
        return column

    def exact(self, name: str) -> np.ndarray:
        """The complete column; if it has long integers, as an object array of Python's numbers."""
        column = self.complete(name)
        if name in self.imputed or not self.has_long_integers(name):
            return column
        return self._long_integers[name][self.kept_rows.get(name, ...)]

    def first_cell(self, name: str) -> Any:
        """Look at a column's first value without reading the rest."""
        raw = (row.get(name) for row in self._data) if isinstance(self._data, list) else self._data[name]
        cells = raw.flat if isinstance(raw, np.ndarray) else raw if isinstance(raw, list | Generator) else [raw]
        return next((cell for cell in cells if cell is not None), None)

    def rearranged(self, rows: np.ndarray, length: int, unchanged: Collection[str]) -> Table:
        """Give the table with these rows of each column of this length."""
        table = Table(self._data, self._fix_for_nulls)
        table.levels, table.kept_rows, table._moves = (
            self.levels,
            self.kept_rows,
            [*self._moves, (rows, length, unchanged)],
        )
        return table

    def fill(self, name: str, rows: np.ndarray, cells: Any) -> None:
        """Overwrite some rows of a rearranged column."""
        self.with_nulls(name)[rows] = cells

    def has_long_integers(self, name: str) -> bool:
        self.with_nulls(name)
        return name in self._long_integers

    def is_boolean(self, name: str) -> bool:
        self.with_nulls(name)
        return name in self._booleans

    def with_nulls(self, name: str) -> np.ndarray:
        if name not in self._read:
            raw = [row.get(name) for row in self._data] if isinstance(self._data, list) else self._data[name]
            self._read[name] = self._array(name, raw)
            shape = self._read[name].shape
            for rows, length, unchanged in self._moves:
                if shape[:1] == (length,) and name not in unchanged:
                    self.moved.add(name)
                    self._read[name] = self._read[name][rows]
                    self._long_integers |= (
                        {name: self._long_integers[name][rows]} if name in self._long_integers else {}
                    )
        return self._read[name]

    def _refuse(self, name: str, position: tuple[int, ...], fault: str, fix: str) -> NoReturn:
        is_rows = isinstance(self._data, list)
        keys: tuple[Any, ...] = (*position[:1], name, *position[1:]) if is_rows else (name, *position)
        where = ", column ".join(map(str, position))
        subject = f"Row {where} (counting from 0) of `{name}`" if position else f"`{name}`"
        raise InputError(f"{subject} in the data {fault}. {fix}", pointer=pointer_to("data", *keys))

    def _array(self, name: str, raw: Any) -> np.ndarray:
        if isinstance(raw, np.ndarray):
            if raw.dtype.kind == "f" or is_text(raw):
                return raw.astype(float if raw.dtype.kind == "f" else object, copy=False)
            raw = raw.tolist()
        shape, cells = self._cells(name, raw)

        def refuse(at: int, fault: str, fix: str) -> NoReturn:
            self._refuse(name, tuple(map(int, np.unravel_index(at, shape))), fault, fix)

        kinds = set(map(type, cells))
        if not kinds <= _NUMERIC:
            if kinds <= _TEXTUAL:
                return np.array(cells, dtype=object).reshape(shape)
            if not kinds <= _NUMERIC | _TEXTUAL:
                at = next(at for at, cell in enumerate(cells) if type(cell) not in _NUMERIC | _TEXTUAL)
                refuse(at, "is nested too deeply", "Send numbers, text, lists of them, or lists of lists of numbers.")
            at = next(at for at, cell in enumerate(cells) if isinstance(cell, str))
            fix = "Make the column all numbers or all text, with null for a missing value."
            refuse(at, f"is the text {cells[at][:40]!r}, among numbers", fix)
        try:
            array = np.array(cells, dtype=float)
        except OverflowError:
            refuse(max(range(len(cells)), key=lambda at: abs(cells[at] or 0)), "is too large", "Rescale the column.")
        for at in np.flatnonzero(~np.isfinite(array)).tolist():
            if cells[at] is not None:
                refuse(at, f"is {cells[at]}, which is not a finite number", "Use null for a missing value.")
        if bool in kinds and kinds <= _BOOLEAN:
            self._booleans.add(name)
        if int in kinds and any(type(cells[at]) is int for at in np.flatnonzero(abs(array) >= LONG_INTEGER)):
            self._long_integers[name] = with_integers(np.array(cells, dtype=object).reshape(shape))
        return array.reshape(shape)

    def _cells(self, name: str, raw: Any) -> tuple[tuple[int, ...], list[Any]]:
        if not isinstance(raw, list):
            return (), [raw]
        if not raw:
            self._refuse(name, (), "is empty", "Send at least one value.")
        width = next((len(row) for row in raw if isinstance(row, list)), None) if list in set(map(type, raw)) else None
        if width is None:
            return (len(raw),), raw
        for number, row in enumerate(raw):
            if not isinstance(row, list) or len(row) != width or not row:
                self._refuse(name, (number,), "breaks the matrix", "Give every row the same number of values.")
        return (len(raw), width), [cell for row in raw for cell in row]


def is_text(column: np.ndarray) -> bool:
    return column.dtype.kind in "OU" and isinstance(next((cell for cell in column.flat if cell is not None), ""), str)


def truths_of(labels: np.ndarray) -> np.ndarray | None:
    """Give 1 and 0 for labels that all say yes or no, or true or false, in any letter case; else None."""
    if str(labels.flat[0]).casefold() not in _TRUTH_VALUES:
        return None
    truths = {label: _TRUTH_VALUES.get(str(label).casefold()) for label in set(labels.flat)}
    if None in truths.values():
        return None
    return np.array([truths[label] for label in labels.flat]).reshape(labels.shape)


def with_integers(numbers: np.ndarray) -> np.ndarray:
    """Whole numbers become Python's integers, which add and compare exactly."""
    cells = [int(n) if isinstance(n, float | bool) and n % 1 == 0 else n for n in numbers.ravel().tolist()]
    return np.array(cells, dtype=object).reshape(numbers.shape)


def is_null(column: np.ndarray) -> np.ndarray:
    return np.asarray(np.equal(column, None) if column.dtype == object else np.isnan(column))  # type: ignore[call-overload]
