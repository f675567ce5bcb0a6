"""Indexing by position, slice and label."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from bayesd.draws import Axis
from bayesd.errors import InputError, suggestion
from bayesd.graph.budget import charge
from bayesd.graph.layout import broadcast_shapes, select
from bayesd.language.values import Value, distinct, merged_axes, plain

Item = Value | slice | None  # None adds an axis


def indexed(base: Value, items: Sequence[Item]) -> Value:
    given = sum(item is not None for item in items)
    if given > len(base.shape):
        raise InputError(
            f"This has shape {base.shape}, so it cannot take {given} {'index' if given == 1 else 'indices'}. "
            "An array parameter is declared with its size or column, as in `b[3] ~ ...` or `a[group] ~ ...`."
        )
    remaining = iter(base.axes)
    key: list[Any] = []
    axes: list[Axis] = []
    lookups: list[Value] = []
    lookups_at = 0
    for item in [*items, *[slice(None)] * (len(base.shape) - given)]:
        if isinstance(item, Value):
            lookups_at = lookups_at if lookups else len(axes)
            lookups.append(item)
            key.append(positions_in(next(remaining), item))
        else:
            key.append(item)
            axes.append(Axis(1) if item is None else _sliced(next(remaining), item))
    looked_up = broadcast_shapes(*(lookup.shape for lookup in lookups))
    axes[lookups_at:lookups_at] = merged_axes(looked_up, (lookup.axes for lookup in lookups))
    shape = tuple(axis.size for axis in axes)
    charge(shape)
    content = base.content
    result = plain(
        np.asarray(content[*key], object) if isinstance(content, np.ndarray) else select(content, tuple(key))
    )
    return Value(result.content, tuple(axes)) if result.shape == shape else result


def _sliced(axis: Axis, part: slice) -> Axis:
    if part == slice(None):
        return axis
    if axis.labels is not None:
        raise InputError(
            f"An array labelled by `{axis.name}` is indexed by label, so it cannot be sliced. List the labels."
        )
    for bound in (part.start, part.stop):
        if bound is not None and abs(bound) > axis.size:
            raise _out_of_range(f"The slice bound {bound:.15g}", axis)
    size = len(range(axis.size)[part]) if part.step != 0 else 0
    if not size:
        raise InputError(f"This slice of {axis.size} elements is empty. Counting starts at 0, and the end is left out.")
    return Axis(size)


def _out_of_range(subject: str, axis: Axis, mend: str = "") -> InputError:
    return InputError(
        f"{subject} is out of range for {axis.size} elements: counting starts at 0, so the last is "
        f"{axis.size - 1}.{mend}"
    )


def positions_in(axis: Axis, lookup: Value) -> np.ndarray:
    wanted = lookup.known("An index")
    if axis.labels is not None:
        return _positions_of_labels(axis, wanted)
    by_label = f" For one element for each of its values, declare the array as `a[{lookup.column or 'group'}] ~ ...`."
    if lookup.is_text:
        raise InputError(f"This array has no labels, so it cannot be indexed by text.{by_label}")
    # Only a single index may count from the end: in a column, a negative number is more likely a code for "missing".
    lowest = 0 if wanted.shape else -axis.size
    is_wrong = (wanted != np.floor(wanted)) | (wanted < lowest) | (wanted >= axis.size)
    if is_wrong.any():
        at = int(np.argmax(is_wrong))
        value = float(wanted.flat[at])
        subject = f"The index {value:.15g}" + (
            f" (row {at} of `{lookup.column}`)" if lookup.column and wanted.shape else ""
        )
        if math.isfinite(value) and not value.is_integer():
            raise InputError(f"{subject} is not a whole number.{by_label}")
        raise _out_of_range(subject, axis, f" Subtract 1 if it counts from 1.{by_label}" if wanted.shape else "")
    return wanted.astype(np.int64)


def _positions_of_labels(axis: Axis, wanted: np.ndarray) -> np.ndarray:
    position = {label: at for at, label in enumerate(axis.keys)}
    labels, codes = distinct(wanted)
    for label in labels:
        if label not in position:
            known = ", ".join(map(repr, axis.keys[:8])) + (", ..." if axis.size > 8 else "")
            hint = suggestion(label, map(str, axis.keys[:1000])) if isinstance(label, str) else ""
            raise InputError(
                f"{label!r} is not a label of this array, which is indexed by the values of `{axis.name}`, "
                f"not by position: {known}.{hint}"
            )
    return np.array([position[label] for label in labels])[codes]
