"""Indexing by position, slice, label and condition."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from bayesd.compiler.graph import elementwise as ew
from bayesd.compiler.graph.budget import charge
from bayesd.compiler.graph.layout import broadcast_shapes, gather, positions_of
from bayesd.compiler.graph.lookup import take
from bayesd.compiler.graph.node import Node, constant, is_discrete
from bayesd.compiler.language.values import Axes, Value, distinct, merged_axes, places_of, plain
from bayesd.core.draws import Axis
from bayesd.core.errors import InputError, suggestion


@dataclass(frozen=True)
class Mask:
    """A condition that picks the elements where it holds."""

    condition: Value


class EmptySelection(InputError):
    """A mask holds nowhere, and no array can be empty."""


Item = Value | Mask | slice | None  # None adds an axis


def is_pair(axis: Axis) -> bool:
    """Whether a condition can pick one of its elements for each row."""
    return axis.size == 2 if axis.labels is None else bool((places_of((0, 1), axis) >= 0).sum() == axis.size)


def indexed(base: Value, items: Sequence[Item]) -> Value:
    given = sum(item is not None for item in items)
    if given > len(base.shape):
        raise InputError(
            f"This has shape {base.shape}, so it cannot take {given} {'index' if given == 1 else 'indices'}. "
            "An array parameter is declared with its size or column, as in `b[3] ~ ...` or `a[group] ~ ...`."
        )
    match items:
        case [Mask(condition)] if len(condition.shape) == 2:
            picked = base.taken(_holds(condition, base.axes))
            return replace(picked, axes=(picked.axes[0].beside(base.axes[0]).beside(condition.axes[0]),))
        case [Value(is_condition=True) as condition] if base.shape == (2,) and condition.is_unknown:
            if is_pair(base.axes[0]):
                yes, no = (base.taken(at).node for at in places_of((1, 0), base.axes[0]))
                return Value(ew.where(condition.node, yes, no), condition.axes)
    base, items = _without_masks(base, items)
    remaining = iter(base.axes)
    key: list[Any] = []
    axes: list[Axis] = []
    lookups: list[Value] = []
    lookups_at = 0
    unknown: dict[int, Node] = {}  # by their places in the key
    for item in [*items, *[slice(None)] * (len(base.shape) - given)]:
        if isinstance(item, Value):
            lookups_at = lookups_at if lookups else len(axes)
            lookups.append(item)
            axis = next(remaining)
            if item.is_unknown:
                unknown[len(key)] = unknown_positions(axis, item)
            key.append(np.zeros(item.shape, np.int64) if item.is_unknown else positions_in(axis, item))
        else:
            key.append(item)
            axes.append(_sliced(next(remaining), item) if isinstance(item, slice) else Axis(1))
    looked_up = broadcast_shapes(*(lookup.shape for lookup in lookups))
    holds_unknowns = base.is_unknown or bool(unknown)
    found = merged_axes(looked_up, (lookup.axes for lookup in lookups))
    axes[lookups_at:lookups_at] = [replace(axis, holds_unknowns=holds_unknowns) for axis in found]
    shape = tuple(axis.size for axis in axes)
    charge(shape)
    result = _taken(base, key, unknown) if unknown else base.taken(tuple(key))
    return replace(result, axes=tuple(axes)) if result.shape == shape else result


def _taken(base: Value, key: list[Any], unknown: dict[int, Node]) -> Value:
    """Index with 0 in place of each unknown position, and move on from there by that position."""
    if base.is_text:
        levels, codes = distinct(base.known(""))
        base = replace(base, content=constant(codes), levels=levels)
    places = constant(positions_of(base.shape)[tuple(key)])
    for at, positions in unknown.items():
        # The same key on the position's own elements lays them out as in the result.
        ones = [np.zeros_like(index) if isinstance(index, np.ndarray) else index for index in key]
        ones[at], axis = positions_of(positions.shape), sum(index is not None for index in key[:at])
        sizes = (*base.shape[:axis], positions.size, *base.shape[axis + 1 :])
        elements = np.broadcast_to(np.indices(sizes, sparse=True)[axis], sizes)[tuple(ones)]
        places = places + gather(positions, elements) * math.prod(base.shape[axis + 1 :])
    assert isinstance(base.content, Node)
    return replace(plain(take(base.content, places)), is_condition=base.is_condition, levels=base.levels)


def unknown_positions(axis: Axis, lookup: Value) -> Node:
    """Give the positions that discrete unknowns pick in the axis, and NaN for none."""
    index = cast("Node", lookup.content)
    if not is_discrete(index):
        raise InputError(
            "An index cannot depend on continuous parameters. Use a number, a name from the data, or a discrete "
            "unknown such as `k ~ discrete_uniform(0, 5)`."
        )
    if axis.labels is None:
        return ew.where((lookup.node >= 0) & (lookup.node < axis.size), lookup.node, math.nan)
    if lookup.levels:
        places = places_of(lookup.levels, axis)
        return take(constant(np.where(places < 0, np.nan, places)), index)
    positions = constant(math.nan)
    for at, label in enumerate(axis.keys if axis.numbers is not None else (0, 1)):
        if (place := at if axis.numbers is not None else places_of([label], axis)[0]) < 0:
            raise InputError(f"This array is labelled by the text of `{axis.name}`, which a number cannot index.")
        positions = ew.where(ew.equal(index, float(label)), place, positions)
    return positions


def _holds(condition: Value, axes: Axes) -> np.ndarray:
    shape = tuple(axis.size for axis in axes)
    if condition.shape != shape:
        raise InputError(
            f"A condition as an index picks the rows where it holds, so it needs the array's shape {shape}, not "
            f"{condition.shape}. Only on an array of two elements does it pick one for each row, as in `b[x > 2]`."
        )
    merged_axes(shape, [axes, condition.axes])
    if not condition.node.is_constant:
        raise InputError("A condition that picks rows cannot depend on parameters. Write `where(condition, a, b)`.")
    holds = condition.node.value != 0
    if not holds.any():
        raise EmptySelection("This condition holds in no row, so it picks nothing. Check it against the data.")
    return holds


def _without_masks(base: Value, items: Sequence[Item]) -> tuple[Value, Sequence[Item]]:
    """Each mask thins its own axis, so that two of them give a block of a matrix."""
    for at, item in enumerate(item for item in items if item is not None):
        if not isinstance(item, Mask):
            continue
        if any(isinstance(other, Value) and other.shape for other in items):
            raise InputError(
                "A condition beside an array of indices could mean a block or pairs. Index in two steps, as in "
                "`X[condition][:, columns]`."
            )
        axis = base.axes[at]
        kept = np.flatnonzero(_holds(item.condition, (axis,)))
        thinned = Axis(len(kept), axis.name, axis.labels and tuple(axis.labels[position] for position in kept))
        axes = (*base.axes[:at], thinned.beside(axis).beside(item.condition.axes[0]), *base.axes[at + 1 :])
        base = replace(base.taken((*[slice(None)] * at, kept)), axes=axes)
    return base, [slice(None) if isinstance(item, Mask) else item for item in items]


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
    return replace(axis, size=size)


def _out_of_range(subject: str, axis: Axis, advice: str = "") -> InputError:
    last = f"counting starts at 0, so the last is {axis.size - 1}"
    return InputError(f"{subject} is out of range for {axis.size} elements: {last}.{advice}")


def positions_in(axis: Axis, lookup: Value) -> np.ndarray:
    if axis.labels is not None:
        return _positions_of_labels(axis, lookup.labels("An index"))
    wanted = lookup.truths.value if lookup.truths else lookup.known("An index")
    by_label = f" For one element for each of its values, declare the array as `a[{lookup.column or 'group'}] ~ ...`."
    if lookup.is_text and not lookup.truths:
        raise InputError(f"This array has no labels, so it cannot be indexed by text.{by_label}")
    # Only a single index may count from the end: in a column, a negative number is more likely a code for "missing".
    lowest = 0 if wanted.shape else -axis.size
    is_wrong = (wanted != np.floor(wanted)) | (wanted < lowest) | (wanted >= axis.size)
    if is_wrong.any():
        at = int(np.argmax(is_wrong))
        value = float(wanted.flat[at])
        where = f" (row {at} of `{lookup.column}`)" if lookup.column and wanted.shape else ""
        subject = f"The index {value:.15g}{where}"
        if math.isfinite(value) and not value.is_integer():
            raise InputError(f"{subject} is not a whole number.{by_label}")
        raise _out_of_range(subject, axis, f" Subtract 1 if it counts from 1.{by_label}" if wanted.shape else "")
    return wanted.astype(np.int64)


def _positions_of_labels(axis: Axis, wanted: np.ndarray) -> np.ndarray:
    labels, codes = distinct(wanted)
    places = places_of(labels, axis)
    if (places < 0).any():
        label = labels[np.argmin(places)]
        known = ", ".join(map(repr, axis.keys[:8])) + (", ..." if axis.size > 8 else "")
        hint = suggestion(label, map(str, axis.keys[:1000])) if isinstance(label, str) else ""
        raise InputError(
            f"{label!r} is not a label of this array, which is indexed by the values of `{axis.name}`, "
            f"not by position: {known}.{hint}"
        )
    return places[codes]
