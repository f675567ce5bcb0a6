"""Chooses among a job's draws, and writes them as text a piece at a time."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Iterator, Mapping

import numpy as np
from pydantic_core import to_json

from bayesd.draws import Axis, Draws, element_names
from bayesd.errors import InputError
from service.validation import unknown_name

# For each chosen variable, its chosen elements: their names, by their place in row-major order.
Selection = dict[str, dict[int, str]]

_NUMBERS_A_PIECE = 50_000
_LIST_ITEM = re.compile(r"(?:[^,\[]|\[[^\[\]]*\]|\[)+")  # a comma inside brackets belongs to the name
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def select(axes: Mapping[str, tuple[Axis, ...]], wanted: list[str]) -> Selection:
    """Each of `wanted` is a variable, an element, or a list of those with commas between. None means all."""
    everything = {name: dict(enumerate(element_names(name, axes[name]))) for name in axes}
    if not any(wanted):
        return everything
    known = {element for elements in everything.values() for element in elements.values()} | set(axes)
    names = set()
    for entry in wanted:
        for name in [entry] if entry in known else map(str.strip, _LIST_ITEM.findall(entry)):
            if name not in known:
                raise InputError(unknown_name("variable", name, list(axes)), pointer="/query/variables")
            names.add(name)
    chosen = {
        name: {place: element for place, element in elements.items() if name in names or element in names}
        for name, elements in everything.items()
    }
    if not any(chosen.values()):
        raise InputError("`variables` selects nothing. Leave it out to get every variable.", pointer="/query/variables")
    return {name: elements for name, elements in chosen.items() if elements}


def as_json(draws: Draws, selection: Selection) -> Iterator[bytes]:
    piece = bytearray(b'{"draws":{')
    separator = b""
    for name, elements in selection.items():
        values = _flattened(draws, name)
        for place, element in elements.items():
            piece += b"%s%s:%s" % (separator, to_json(element), _numbers(values[:, :, place].tolist()))
            separator = b","
            if len(piece) > 20 * _NUMBERS_A_PIECE:
                yield bytes(piece)
                piece.clear()
    yield bytes(piece + b"}}")


def as_csv(draws: Draws, selection: Selection) -> Iterator[bytes]:
    """One row for each draw. A number that is not finite is an empty cell."""
    names = [element for elements in selection.values() for element in elements.values()]
    yield _csv_header(names)
    blocks = [(_flattened(draws, name), list(elements)) for name, elements in selection.items()]
    chains, length = blocks[0][0].shape[:2]
    step = max(1, _NUMBERS_A_PIECE // len(names))
    for chain in range(chains):
        for start in range(0, length, step):
            table = np.hstack([values[chain, start : start + step][:, places] for values, places in blocks])
            rows = [[chain, draw, *row] for draw, row in enumerate(table.tolist(), start)]
            yield _numbers(rows)[2:-2].replace(b"],[", b"\r\n").replace(b"null", b"") + b"\r\n"


def _csv_header(names: list[str]) -> bytes:
    counters = ["chain", "draw"]
    while not set(counters).isdisjoint(names):
        counters = [f"{counter}_" for counter in counters]
    # The apostrophe keeps a spreadsheet from running a name as a formula.
    cells = [f"'{name}" if name.startswith(_FORMULA_STARTS) else name for name in names]
    line = io.StringIO()
    csv.writer(line).writerow(counters + cells)
    return line.getvalue().encode()


def _flattened(draws: Draws, name: str) -> np.ndarray:
    values = draws.variables[name].values
    return values.reshape(*values.shape[:2], -1)


def _numbers(rows: list[list[float]]) -> bytes:
    return to_json(rows, inf_nan_mode="null")
