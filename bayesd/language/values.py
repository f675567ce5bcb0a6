"""What an expression evaluates to: numbers or text, with the labels of its axes."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from bayesd.draws import Axis, Label
from bayesd.errors import InputError
from bayesd.graph.node import Node, Shape, constant

Axes = tuple[Axis, ...]


@dataclass(frozen=True, eq=False)
class Value:
    content: Node | np.ndarray  # the array holds text
    axes: Axes
    column: str | None = None  # its name, if it comes straight from the data

    @property
    def shape(self) -> Shape:
        return self.content.shape

    @property
    def is_text(self) -> bool:
        return isinstance(self.content, np.ndarray)

    @property
    def node(self) -> Node:
        if isinstance(self.content, np.ndarray):
            raise InputError(
                f"{f'`{self.column}`' if self.column else 'This'} is text, such as {str(self.content.flat[0])[:40]!r}, "
                "where numbers are needed. Send numbers without quotes; text can only label an array, as in "
                '`a[group]`, or be compared, as in `group == "control"`.'
            )
        return self.content

    def known(self, role: str) -> np.ndarray:
        """The value, which in this role must follow from data alone."""
        if isinstance(self.content, np.ndarray):
            return self.content
        if not self.content.is_constant:
            raise InputError(f"{role} cannot depend on parameters. Use a number or a name from the data.")
        return self.content.value

    def whole_number(self, role: str) -> int:
        value = self.known(role)
        if self.is_text or value.shape or not float(value).is_integer():
            raise InputError(f"{role} must be one whole number.")
        return int(value)


def plain(content: Node | np.ndarray, column: str | None = None) -> Value:
    """A value without labels."""
    if isinstance(content, np.ndarray) and content.dtype != object:
        content = constant(content)
    if len(content.shape) > 2:
        raise InputError(f"This array would have shape {content.shape}, but arrays have at most two dimensions.")
    return Value(content, tuple(map(Axis, content.shape)), column)


def merged_axes(shape: Shape, all_axes: Iterable[Axes]) -> Axes:
    """The labels of a broadcast result."""
    merged = list(map(Axis, shape))
    for axes in all_axes:
        for at, axis in enumerate(axes, len(shape) - len(axes)):
            if axis.labels is None or at < 0 or axis.size != shape[at]:
                continue
            if merged[at].labels not in (None, axis.labels):
                raise InputError(
                    f"An array labelled by `{merged[at].name}` meets one labelled by `{axis.name}`, and their labels "
                    f"differ. Index each by its column, as in `a[{merged[at].name}] + b[{axis.name}]`."
                )
            merged[at] = merged[at] if merged[at].labels else axis
    return tuple(merged)


def distinct(column: np.ndarray) -> tuple[tuple[Label, ...], np.ndarray]:
    """The labels in sorted order, and the position of each element among them."""
    if column.dtype == object:
        labels = sorted(set(column.flat))
        position = {label: at for at, label in enumerate(labels)}
        codes = np.fromiter(map(position.__getitem__, column.flat), np.int64, column.size)
        return tuple(labels), codes.reshape(column.shape)
    numbers, codes = np.unique(column, return_inverse=True)
    return tuple(int(n) if n.is_integer() and abs(n) < 2**63 else n for n in numbers.tolist()), codes
