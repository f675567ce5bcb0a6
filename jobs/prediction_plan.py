"""Checks a `prediction` job, and shares its rows out among child jobs."""

import io
import shutil
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa

from bayesd.analysis.table_blocks import blocks_of, cutting_of
from bayesd.core.errors import InputError, pointer_to, suggestion
from bayesd.core.limits import LIMITS
from bayesd.datasets.arrow import BATCH_ROWS, from_arrow, to_arrow, write_arrow
from bayesd.datasets.rows import by_column
from bayesd.fitted.archive import read_archive, write_archive
from bayesd.fitted.fits import Fits
from jobs.prediction_spec import BLOCKS_FILE, COPIED_FILE, MODEL_FILE, ROW_NUMBER, PredictionInputs, PredictionSpec
from jobs.spec import Plan, Sources

_TRIAL_ROWS = 8
_RESULTS_IN_PART = 1_000_000  # a child job holds its results in memory


class _Table:
    """Rows that follow each other are read a record batch at a time."""

    def __init__(self, file: BinaryIO) -> None:
        self._reader = reader = pa.ipc.open_file(file, options=pa.ipc.IpcReadOptions(use_threads=False))
        self.schema, last = reader.schema, reader.num_record_batches - 1
        self.rows: int = last * BATCH_ROWS + reader.get_batch(last).num_rows

    @cached_property
    def whole(self) -> pa.Table:
        return self._reader.read_all().combine_chunks()

    def batches(self, names: list[str]) -> Iterator[pa.RecordBatch]:
        return (self._reader.get_batch(at).select(names) for at in range(self._reader.num_record_batches))

    def columns(self, names: list[str]) -> dict[str, np.ndarray]:
        return from_arrow(self.whole.select([name for name in names if name in self.schema.names]))

    def taken(self, rows: range | np.ndarray, names: list[str]) -> pa.Table:
        if not isinstance(rows, range):
            return self.whole.select(names).take(rows)
        first, last = rows[0] // BATCH_ROWS, rows[-1] // BATCH_ROWS
        batches = [self._reader.get_batch(at).select(names) for at in range(first, last + 1)]
        return pa.Table.from_batches(batches).slice(rows[0] - first * BATCH_ROWS, len(rows))


def _model_of(spec: PredictionSpec, sources: Sources) -> tuple[BinaryIO, int | None]:
    """Give the archive that the job gets a copy of, and its version."""
    if spec.published is None:
        write_archive(sources.fits_of_job(spec.job or ""), file := io.BytesIO())
        return file, None
    version = sources.models.index(spec.published).version(spec.version)
    return sources.opened.enter_context(
        sources.models.open(spec.published, version.number, version.folder)
    ), version.number


def _table_of(spec: PredictionSpec, fits: Fits, sources: Sources) -> tuple[_Table, dict[str, Any]]:
    """Give the columns, and the constants."""
    data, lookup_tables = by_column(spec.data), fits.first().model.tables
    stored = _Table(sources.opened.enter_context(sources.open_arrow(spec.dataset))) if spec.dataset else None
    for name in data.keys() & set(stored.schema.names if stored else ()):
        message = f"`{name}` is both in `data` and a column of the dataset. Rename or remove the one in `data`."
        raise InputError(message, pointer=pointer_to("data", name))
    given = data | spec.set
    columns = {name: cells for name, cells in given.items() if isinstance(cells, list) and name not in lookup_tables}
    constants = {name: cells for name, cells in given.items() if name not in columns}
    if not (stored or columns):
        if not (spec.steps or data):
            raise InputError(
                "Send the rows to predict as `data` or `dataset`, or a number of `steps`.", pointer="/data"
            )
        labels = [label for label in fits.fitted for _ in range(spec.steps or 1)]
        columns = (
            {fits.each: labels} if fits.each and fits.each not in constants else {ROW_NUMBER: [0] * (spec.steps or 1)}
        )
    elif spec.steps:
        raise InputError("The table says how many rows there are. Leave `steps` out.", pointer="/steps")
    rows = stored.rows if stored else len(next(iter(columns.values())))
    columns |= {name: [constants.pop(name)] * rows for name in {fits.each, *spec.copied} & constants.keys() if name}
    if stored and not columns:
        return stored, constants
    table = to_arrow(columns)
    if table.num_rows != rows:
        raise InputError(f"A column in `data` or `set` needs a value for each of the {rows:,} rows.", pointer="/data")
    for field, column in zip(stored.schema, stored.whole.columns, strict=True) if stored else ():
        table = table if field.name in columns else table.append_column(field, column)
    write_arrow(table, file := io.BytesIO())
    return _Table(file), constants


def _check_copied(spec: PredictionSpec, table: _Table, results: list[str]) -> None:
    for at, name in enumerate(spec.copied):
        if name not in table.schema.names:
            fault = f"The table has no column `{name[:100]}`.{suggestion(name, table.schema.names)}"
        elif name in results or name in spec.copied[:at]:
            fault = f"The results would have two columns `{name[:100]}`. Rename it in the table, or leave it out."
        elif pa.types.is_nested(table.schema.field(name).type):
            fault = f"`{name[:100]}` is a matrix, and only a plain column can be copied."
        else:
            continue
        raise InputError(fault, pointer=pointer_to("copy", at))
    if (cells := table.rows * (len(results) + len(spec.copied))) > LIMITS.max_result_cells:
        raise InputError(
            f"The results would have {cells:,} cells; the limit max_result_cells is {LIMITS.max_result_cells:,}. Ask "
            "for fewer `draws`, or split the table."
        )


def _write_blocks(table: _Table, names: list[str], blocks: Sequence[range | np.ndarray], file: BinaryIO) -> None:
    """Each block is a record batch, with the numbers of its rows."""
    first, last = blocks[0], blocks[-1]
    rows = range(first[0], last[-1] + 1) if isinstance(first, range) else np.concatenate(blocks)
    numbers = pa.array(np.arange(rows.start, rows.stop) if isinstance(rows, range) else rows)
    taken = table.taken(rows, names).append_column(ROW_NUMBER, numbers) if names else pa.table({ROW_NUMBER: numbers})
    (batch,), start = taken.combine_chunks().to_batches(), 0
    with pa.ipc.new_file(file, taken.schema) as writer:
        for block in blocks:
            writer.write_batch(batch.slice(start, len(block)))
            start += len(block)


def _write_copied(table: _Table, names: list[str], file: BinaryIO) -> None:
    with pa.ipc.new_file(file, pa.schema(map(table.schema.field, names))) as writer:
        for batch in table.batches(names):
            writer.write_batch(batch)


def _copy(source: BinaryIO, file: BinaryIO) -> None:
    source.seek(0)
    shutil.copyfileobj(source, file)


def plan_prediction(spec: PredictionSpec, sources: Sources) -> Plan:
    archive, version = _model_of(spec, sources)
    fits = read_archive(archive, keeps_parts=False)
    model = fits.first().model
    for name in spec.set.keys() - model.spec.columns.keys():
        message = f"The model uses no column `{name[:100]}`.{suggestion(name, model.spec.columns)}"
        raise InputError(message, pointer=pointer_to("set", name))
    table, constants = _table_of(spec, fits, sources)
    request = spec.model_copy(update={"data": constants, "dataset": None, "set": {}, "steps": None, "copied": []})
    sent = [name for name in table.schema.names if name not in (ROW_NUMBER, *constants)]
    first_rows = range(min(table.rows, _TRIAL_ROWS))
    cutting = cutting_of(fits, request, from_arrow(table.taken(first_rows, sent)), len(first_rows))
    _check_copied(spec, table, cutting.columns)
    blocks = blocks_of(fits, request, cutting, table.rows, lambda names: table.columns([*set(names) & set(sent)]))
    needed = [
        name
        for name in sent
        if name in model.spec.columns or name == fits.each or any(name in text for text in spec.quantities.values())
    ]
    shares: dict[int, list[Any]] = {}
    rows_in_part, start = min(_RESULTS_IN_PART // max(len(cutting.columns), 1), BATCH_ROWS), 0
    for block in blocks:
        shares.setdefault(start // rows_in_part, []).append(block)
        start += len(block)
    writers: list[Callable[[BinaryIO], None]] = [partial(_write_blocks, table, needed, it) for it in shares.values()]
    files: dict[str, Callable[[BinaryIO], None]] = {MODEL_FILE: partial(_copy, archive)}
    if spec.copied:
        files[COPIED_FILE] = partial(_write_copied, table, spec.copied)
    is_whole = bool(cutting.coupling and not cutting.coupling.by)
    inputs = PredictionInputs(rows=table.rows, constants=constants, is_whole=is_whole, version=version)
    if len(writers) == 1:
        return Plan(spec, inputs, files=files | {BLOCKS_FILE: writers[0]})
    parts = {
        str(at): Plan(request.model_copy(update={"data": {}, "metadata": {"part": at}}), files={BLOCKS_FILE: write})
        for at, write in enumerate(writers)
    }
    return Plan(spec, inputs, files=files, parts=parts)
