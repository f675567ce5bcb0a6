"""Cuts a long table into blocks that can be predicted apart, and finds the row that a block was refused for."""

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from bayesd.analysis.by_part import check_labels
from bayesd.analysis.prediction import PredictRequest
from bayesd.analysis.table_prediction import Block
from bayesd.compiler.language.data import is_null
from bayesd.core.errors import InputError
from bayesd.core.limits import LIMITS
from bayesd.datasets.rows import label_text
from bayesd.fitted.coupling import Coupling
from bayesd.fitted.fits import Fits
from bayesd.fitted.inputs import example_row
from bayesd.fitted.model import FittedModel
from bayesd.fitted.sent import SentColumns

Columns = Mapping[str, np.ndarray]
_VALUES_IN_BLOCK = 4096  # of one draw
_MIN_ROWS_BESIDE_FITTED = 100


def label_of(fits: Fits, columns: Columns) -> str:
    """Give the part that predicts a block, all of whose rows have one label."""
    if fits.each is None:
        return ""
    if fits.each not in columns or is_null(cell := columns[fits.each][:1]).any():
        raise InputError(f"Each row needs a label in the column `{fits.each}`.", pointer="/data")
    check_labels(fits, [label := label_text(cell.tolist()[0])])
    return label


def block_of(model: FittedModel, request: PredictRequest, columns: Columns, rows: int, **options: bool) -> Block:
    """The request's own `data` are constants."""
    assert isinstance(request.data, dict)
    asked = request.model_copy(update={"data": request.data | dict(columns), "steps": rows})
    return Block(model, asked, rows, **options)


class Cutting(NamedTuple):
    coupling: Coupling | None
    rows_in_block: int
    most_rows_together: int
    columns: list[str]  # of the results, as far as the first rows show


def _trial(fits: Fits, request: PredictRequest, first_rows: Columns, rows: int) -> tuple[Block, list[str]]:
    """A fault that a row of fitted values has too is the request's. Any other is left for the job to find."""
    model = fits.first().model
    if fits.each and fits.each not in first_rows:
        raise InputError(
            f"The rows need the column `{fits.each}`, which says whose model predicts each.", pointer="/data"
        )
    known = {name: np.array(cells, object) for name, cells in example_row(model).items() if name in first_rows}
    others = {name: cells[:1] for name, cells in first_rows.items() if name not in model.spec.columns}

    def tried(columns: Columns, count: int) -> tuple[Block, list[str]]:
        block = block_of(model, request, columns, count)
        return block, list(block.predicted(0, 0).columns)

    try:
        return tried(first_rows, rows)
    except InputError:
        with suppress(InputError):
            return tried(known | others, 1)
        raise


def cutting_of(fits: Fits, request: PredictRequest, first_rows: Columns, rows: int) -> Cutting:
    """Try the first few rows, which shows how the rows depend on each other, and how much work each is."""
    block, columns = _trial(fits, request, first_rows, rows)
    if fits.each and block.has_quantities_of_one_model:
        message = (
            "Each part of this fit has its own value of such a quantity. Ask for totals, as `sum(y)`, or use `predict`."
        )
        raise InputError(message, pointer="/quantities")
    size = max(int(_VALUES_IN_BLOCK / block.values_in_row), 1)
    for dimension in (it for it in fits.first().model.spec.dimensions.values() if it.keeps_rows):
        size = min(size, max(dimension.size, _MIN_ROWS_BESIDE_FITTED), max(LIMITS.max_gp_rows - dimension.size, 1))
    return Cutting(block.coupling, size, int(LIMITS.max_predicted_values / 2 / max(block.values_in_row, 1)), columns)


def _codes(cells: np.ndarray) -> np.ndarray:
    places: dict[Any, int] = {}
    return np.array([places.setdefault(cell, len(places)) for cell in cells.astype(str).tolist()], np.int64)


def blocks_of(
    fits: Fits, request: PredictRequest, cutting: Cutting, rows: int, read: Callable[[list[str]], Columns]
) -> list[range] | list[np.ndarray]:
    """Give the numbers of each block's rows. `read` gives those of some whole columns that the table has."""
    coupling, size = cutting.coupling, cutting.rows_in_block
    if not (coupling or fits.each):
        return [range(start, min(start + size, rows)) for start in range(0, rows, size)]
    parts = _codes(read([fits.each])[fits.each]) if fits.each else np.zeros(rows, np.int64)
    series = np.zeros(rows, np.int64) if coupling else np.arange(rows)
    if coupling and coupling.by:
        model = fits.first().model
        assert isinstance(request.data, dict)
        sent = SentColumns(model, request.data | dict(read(model.written.reached_from(coupling.by))) | request.set)
        series += by.coded[1] if (by := sent.evaluate(coupling.by)) else 0
    order = np.lexsort([series, parts])
    is_new_part = np.diff(parts[order], prepend=-1) != 0
    starts = np.flatnonzero(is_new_part | (np.diff(series[order], prepend=-1) != 0))
    if coupling and (longest := np.diff(starts, append=rows).max()) > cutting.most_rows_together:
        raise InputError(
            f"{longest:,} rows must be predicted together, as {coupling.cause}, and the limit max_predicted_values "
            f"allows {cutting.most_rows_together:,}. Send fewer of them.",
            pointer="/data",
        )
    starts_block = is_new_part[starts] | (np.diff(starts // size, prepend=-1) != 0)
    return np.split(order, starts[starts_block][1:])


def with_row_number(error: InputError, attempt: Callable[[int], object], numbers: np.ndarray) -> InputError:
    """Find the shortest start of a block that is refused in the same words. `attempt` takes a number of rows."""
    sound, refused = 0, len(numbers)
    while refused - sound > 1:
        middle = (sound + refused) // 2
        try:
            attempt(middle)
            sound = middle
        except InputError as other:
            sound, refused = (sound, middle) if other.message == error.message else (middle, refused)
    if named := re.match(r"Row (\d+) \(counting from 0\)", error.message):  # a column of one null reads as absent
        refused = min(int(named[1]) + 1, refused)
    number = numbers[refused - 1]
    message = re.sub(rf"\b([Rr]ow|element) {refused - 1}\b", rf"\1 {number}", error.message)
    has_number = message.startswith(f"Row {number} ")
    return InputError(message if has_number else f"Row {number} (counting from 0) cannot be predicted. {message}")
