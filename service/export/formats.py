"""Selects from a job's draws, and writes them as text a piece at a time."""

import csv
import io
import re
from collections.abc import Iterator, Mapping

import numpy as np
from pydantic_core import to_json

from bayesd.core.draws import Axis, element_names
from bayesd.core.errors import InputError
from jobs.netcdf import Series
from service.http.validation import unknown_name

# For each chosen variable, its chosen elements: their names, by their place in row-major order.
Selection = dict[str, dict[int, str]]

_NUMBERS_PER_PIECE = 50_000
_VALUES_HELD = 1 << 21
_LIST_ITEM = re.compile(r"(?:[^,\[]|\[[^\[\]]*\]|\[)+")  # a comma inside brackets belongs to the name
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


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


def as_json(draws: Mapping[str, Series], selection: Selection) -> Iterator[bytes]:
    piece = bytearray()
    for text in _json_texts(draws, selection):
        piece += text
        if len(piece) > 20 * _NUMBERS_PER_PIECE:
            yield bytes(piece)
            piece.clear()
    yield bytes(piece)


def _json_texts(draws: Mapping[str, Series], selection: Selection) -> Iterator[bytes]:
    yield b'{"draws":{'
    separator = b""
    for name, elements in selection.items():
        for element, runs in zip(elements.values(), _by_element(draws[name], list(elements)), strict=True):
            yield b"%s%s:" % (separator, to_json(element))
            separator = b","
            for chain, start, run in runs:
                yield b"," if start else b"],[" if chain else b"[["
                yield to_json(run.tolist(), inf_nan_mode="null")[1:-1]
            yield b"]]"
    yield b"}}"


def _by_element(series: Series, places: list[int]) -> Iterator[Iterator[tuple[int, int, np.ndarray]]]:
    """For each element, its runs of draws, with their chain and first draw.

    The file is in the order of the draws, so each pass over it collects as many elements as may be held.
    """
    chains, length = series.shape[:2]
    if chains * length > _VALUES_HELD:
        for place in places:
            yield ((chain, start, _flat(slab)[:, place]) for chain, start, slab in series.slabs())
        return
    step = _VALUES_HELD // (chains * length)
    held = np.empty((min(step, len(places)), chains, length), series.dtype)
    for first in range(0, len(places), step):
        group = places[first : first + step]
        for chain, start, slab in series.slabs():
            held[: len(group), chain, start : start + len(slab)] = _flat(slab)[:, group].T
        for values in held[: len(group)]:
            yield ((chain, 0, run) for chain, run in enumerate(values))


def as_csv(draws: Mapping[str, Series], selection: Selection) -> Iterator[bytes]:
    """One row for each draw. A number that is not finite is an empty cell."""
    names = [element for elements in selection.values() for element in elements.values()]
    yield _csv_header(names)
    blocks = [(draws[name], list(elements)) for name, elements in selection.items()]
    for chain in range(blocks[0][0].shape[0]):
        for start, table in tables(blocks, chain):
            rows = enumerate(table.tolist(), start)
            text = to_json([[chain, draw, *row] for draw, row in rows], inf_nan_mode="null")
            yield text[2:-2].replace(b"],[", b"\r\n").replace(b"null", b"") + b"\r\n"


def tables(blocks: list[tuple[Series, list[int]]], chain: int) -> Iterator[tuple[int, np.ndarray]]:
    """A chain in pieces, each with its first draw: a row for each draw, and a column for each place of each series."""
    # A read has a fixed cost, so a model of many variables reads more draws at once than it writes.
    step = max(1, _VALUES_HELD // sum(series.span for series, _ in blocks))
    lines = max(1, _NUMBERS_PER_PIECE // sum(len(places) for _, places in blocks))
    for start in range(0, blocks[0][0].shape[1], step):
        table = np.hstack([_flat(series.slab(chain, start, step))[:, places] for series, places in blocks])
        for first in range(0, len(table), lines):
            yield start + first, table[first : first + lines]


def _csv_header(names: list[str]) -> bytes:
    counters = ["chain", "draw"]
    while not set(counters).isdisjoint(names):
        counters = [f"{counter}_" for counter in counters]
    return csv_line(counters + names)


def csv_line(texts: list[str]) -> bytes:
    """The apostrophe keeps a spreadsheet from running a name as a formula."""
    line = io.StringIO()
    csv.writer(line).writerow([f"'{text}" if text.startswith(FORMULA_STARTS) else text for text in texts])
    return line.getvalue().encode()


def _flat(slab: np.ndarray) -> np.ndarray:
    return slab.reshape(len(slab), -1)
