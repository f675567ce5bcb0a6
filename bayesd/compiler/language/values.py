"""What an expression evaluates to: numbers or text, with the labels of its axes."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from bayesd.compiler.distributions import Distribution
from bayesd.compiler.graph.layout import select
from bayesd.compiler.graph.lookup import take
from bayesd.compiler.graph.node import Node, Shape, constant
from bayesd.compiler.graph.rows import rows_of
from bayesd.compiler.language.data import LONG_INTEGER, Table, is_text, truths_of
from bayesd.core.draws import Axis, Label, label_key
from bayesd.core.errors import InputError, suggestion

Axes = tuple[Axis, ...]


class NotSent(InputError):
    """A statement needs a column that the new rows lack."""


@dataclass(frozen=True, eq=False)
class Value:
    content: Node | np.ndarray  # the array holds text
    axes: Axes
    column: str | None = None  # its name, if it comes straight from the data
    is_condition: bool = False  # a comparison, `and`, `or`, `not` or a boolean column
    exact: np.ndarray | None = None  # Python's numbers, where the floats of `content` have rounded long integers
    counted: Axis | None = None  # the axis whose length this is
    levels: tuple[Label, ...] | None = None  # where it is text that is not known: `content` has positions among these

    @property
    def shape(self) -> Shape:
        return self.content.shape

    @property
    def is_text(self) -> bool:
        return isinstance(self.content, np.ndarray)

    @cached_property
    def truths(self) -> Node | None:
        """Text that says yes or no is also a condition."""
        if isinstance(self.content, Node):
            found = truths_of(np.array(self.levels, object)) if self.levels else None
            return None if found is None else take(constant(found), self.content)
        found = truths_of(self.content)
        return None if found is None else constant(found)

    @cached_property
    def coded(self) -> tuple[tuple[Label, ...], np.ndarray]:
        """The distinct labels of a known value in sorted order, and the position of each element among them."""
        return distinct(self.labels("A column of labels"))

    @property
    def node(self) -> Node:
        if isinstance(self.content, np.ndarray) or self.levels:
            if self.truths:
                return self.truths
            words = self.content.flat if isinstance(self.content, np.ndarray) else np.array(self.levels, object)
            word = next((word for word in words if truths_of(np.array([word])) is None), words[0])
            raise InputError(
                f"{f'`{self.column}`' if self.column else 'This'} is text, such as {str(word)[:40]!r}, "
                "where numbers are needed. Send numbers without quotes; text can only label an array, as in "
                '`a[group]`, or be compared, as in `group == "control"`.'
            )
        return self.content

    @property
    def is_unknown(self) -> bool:
        return isinstance(self.content, Node) and not self.content.is_constant

    def known(self, role: str) -> np.ndarray:
        """The value, which in this role must follow from data alone."""
        if isinstance(self.content, np.ndarray):
            return self.content
        if self.levels and self.content.is_constant:
            return np.asarray(np.array(self.levels, object)[self.content.value.astype(np.int64)], object)
        if not self.content.is_constant:
            raise InputError(f"{role} cannot depend on parameters. Use a number or a name from the data.")
        return self.content.value

    def labels(self, role: str) -> np.ndarray:
        """The known value with all its digits."""
        return self.known(role) if self.exact is None else self.exact

    def taken(self, key: Any) -> Value:
        """NumPy's `value[key]`, without labels."""
        content = self.content
        part = plain(np.asarray(content[key], object) if isinstance(content, np.ndarray) else select(content, key))
        exact = None if self.exact is None else np.asarray(self.exact[key], object)
        return replace(part, is_condition=self.is_condition, exact=exact, levels=self.levels)

    def rows(self, rows: np.ndarray, axis: Axis | None = None) -> Value:
        """Give some rows, over this axis, without computing the others."""
        part = (
            replace(self, content=rows_of(self.content, rows))
            if isinstance(self.content, Node) and self.exact is None
            else self.taken(rows)
        )
        return replace(part, axes=(axis or Axis(len(rows)), *self.axes[1:]), column=self.column)

    def whole_number(self, role: str) -> int:
        value = self.known(role)
        if self.is_text or value.shape or not float(value).is_integer():
            raise InputError(f"{role} must be one whole number.")
        return int(value)


def plain(content: Node | np.ndarray, column: str | None = None) -> Value:
    """A value without labels."""
    exact = None
    if isinstance(content, np.ndarray) and not is_text(content):
        numbers = constant(content)
        exact = content if content.dtype == object and (abs(numbers.value) >= LONG_INTEGER).any() else None
        content = numbers
    if len(content.shape) > 2:
        raise InputError(f"This array would have shape {content.shape}, but arrays have at most two dimensions.")
    return Value(content, tuple(map(Axis, content.shape)), column, exact=exact)


def column_value(table: Table, name: str) -> Value:
    column = plain(table.exact(name), name)
    axes = (*(Axis(size, sources=frozenset([name])) for size in column.shape[:1]), *column.axes[1:])
    return replace(column, axes=axes, is_condition=table.is_boolean(name) or column.truths is not None)


def merged_axes(shape: Shape, all_axes: Iterable[Axes]) -> Axes:
    """The axes of a broadcast result."""
    merged = list(map(Axis, shape))
    for axes in all_axes:
        for at, axis in enumerate(axes, len(shape) - len(axes)):
            if at < 0 or axis.size != shape[at]:
                continue
            if axis.labels and merged[at].labels not in (None, axis.labels):
                raise InputError(
                    f"An array labelled by `{merged[at].name}` meets one labelled by `{axis.name}`, and their labels "
                    f"differ. Index each by its column, as in `a[{merged[at].name}] + b[{axis.name}]`."
                )
            merged[at] = merged[at].beside(axis) if merged[at].labels else axis.beside(merged[at])
    return tuple(merged)


def places_of(labels: Iterable[Label], axis: Axis) -> np.ndarray:
    """The position of each label in the axis, or -1. A truth value is found in any of its spellings."""
    truths = truths_of(np.array(axis.keys, object)) if axis.size <= 2 else None
    if truths is None or len(set(truths)) < axis.size:
        return np.array([axis.places.get(label_key(label), -1) for label in labels], np.int64)
    place = {label_key(truth): at for at, truth in enumerate(truths.tolist())}
    spelt = ((label, truths_of(np.array([label], object))) for label in labels)
    return np.array([place.get(label_key(label if truth is None else truth.item()), -1) for label, truth in spelt])


def alphabetical(label: Label) -> Any:
    """The key that sorts labels. Letter case only breaks ties."""
    return (label.casefold(), label) if isinstance(label, str) else label


def distinct(column: np.ndarray) -> tuple[tuple[Label, ...], np.ndarray]:
    """The labels in sorted order, and the position of each element among them."""
    if column.dtype == object:
        labels = sorted(set(column.flat), key=alphabetical)
        position = {label: at for at, label in enumerate(labels)}
        codes = np.fromiter(map(position.__getitem__, column.flat), np.int64, column.size)
        return tuple(labels), codes.reshape(column.shape)
    numbers, codes = np.unique(column, return_inverse=True)
    return tuple(int(n) if n.is_integer() and abs(n) < 2**63 else n for n in numbers.tolist()), codes


def positions_in_levels(labels: Sequence[Label], levels: Sequence[Label], column: str) -> np.ndarray:
    """Find each of a column's labels in the `levels` that the request gives for it."""
    pointer = "/levels"
    if len(set(map(label_key, levels))) < len(levels):
        raise InputError(f"`levels` must list each label of `{column}` once.", pointer=pointer)
    places = places_of(labels, Axis(len(levels), labels=tuple(levels)))
    if (places < 0).any():
        label = labels[int(np.argmin(places))]
        hint = suggestion(str(label), map(str, levels[:1000])) or " Add it."
        raise InputError(f"`{column}` has the label {label!r}, which `levels` lacks.{hint}", pointer=pointer)
    return places


def unknown_value(node: Node, axes: Axes, distribution: Distribution) -> Value:
    """Under categories that text labels, it is that text."""
    labels = distribution.labels
    return Value(node, axes, levels=labels if labels and isinstance(labels[0], str) else None)
