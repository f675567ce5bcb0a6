"""Runs a `prediction` job: a child job predicts its blocks, and the parent puts their rows in order."""

from __future__ import annotations

import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from typing import IO, Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import BaseModel, ConfigDict

from bayesd.analysis.table_blocks import block_of, label_of, with_row_number
from bayesd.analysis.table_prediction import BlockPrediction
from bayesd.analysis.table_quantities import TableQuantities, Total, Totals, added
from bayesd.core.draws import Variable
from bayesd.core.errors import InputError
from bayesd.core.long_run import StopReason, Timings, of_all_parts, seed_of_part
from bayesd.core.schema import ResultWarning, WarningCode
from bayesd.datasets.arrow import BATCH_ROWS, from_arrow
from bayesd.execution.runtime import Phase, Runtime
from bayesd.fitted.archive import read_archive
from bayesd.fitted.fits import Fits
from bayesd.posterior.summary import summaries_by_element
from jobs.backend import Backend
from jobs.prediction_spec import (
    BLOCKS_FILE,
    COPIED_FILE,
    MODEL_FILE,
    ROW_NUMBER,
    PredictionInputs,
    PredictionResult,
    PredictionSpec,
)
from jobs.records import Record

_MAX_WARNINGS = 50
_ROWS_MERGED_AT_ONCE = 4096
_PROGRESS = b"bayesd:progress"  # a key of the schema's metadata
_SERIAL = pa.ipc.IpcReadOptions(use_threads=False)


class _Progress(BaseModel):
    """What a child job has found so far, besides its rows."""

    model_config = ConfigDict(ser_json_inf_nan="constants")

    blocks: int = 0
    seconds: float = 0.0
    totals: dict[str, tuple[str, list[float], int]] = {}
    warnings: list[ResultWarning] = []

    def add(self, totals: Totals, warnings: list[ResultWarning]) -> None:
        self.totals = {
            key: (it.function, it.draws.tolist(), it.size) for key, it in added(self.as_totals(), totals).items()
        }
        # Blocks warn of the same thing in other words, as of each one's first value beyond the fitted range.
        first = {(it.code, *it.message.split("`")[1:2]): it for it in reversed(self.warnings + warnings)}
        self.warnings = list(reversed(first.values()))[:_MAX_WARNINGS]

    def as_totals(self) -> Totals:
        return {key: Total(function, np.array(draws), size) for key, (function, draws, size) in self.totals.items()}


@dataclass
class _Results:
    """One file of this form is a child job's checkpoint, and another its outcome."""

    progress: _Progress = field(default_factory=_Progress)
    tables: list[pa.Table] = field(default_factory=list)

    @classmethod
    def read(cls, file: IO[bytes] | None) -> _Results:
        if file is None:
            return cls()
        with file:
            table = pa.ipc.open_file(file, options=_SERIAL).read_all()
        return cls(_Progress.model_validate_json(table.schema.metadata[_PROGRESS]), [table.replace_schema_metadata()])

    def write(self, file: IO[bytes]) -> None:
        table = pa.concat_tables(self.tables, promote_options="permissive").combine_chunks()
        if (np.diff(numbers := table[ROW_NUMBER].to_numpy()) < 0).any():
            table = table.take(np.argsort(numbers))
        table = table.replace_schema_metadata({_PROGRESS: self.progress.model_dump_json()})
        with pa.ipc.new_file(file, table.schema) as writer:
            writer.write_table(table, max_chunksize=_ROWS_MERGED_AT_ONCE)


def _predicted(fits: Fits, spec: PredictionSpec, inputs: PredictionInputs, batch: pa.RecordBatch) -> BlockPrediction:
    numbers, columns = batch[ROW_NUMBER].to_numpy(), from_arrow(batch.drop_columns([ROW_NUMBER]))
    request = spec.model_copy(update={"data": inputs.constants, "set": {}})

    def attempt(rows: int) -> BlockPrediction:
        fit, first = (
            fits.fitted[label := label_of(fits, columns)](),
            {name: cells[:rows] for name, cells in columns.items()},
        )
        block = block_of(fit.model, request, first, rows, is_whole=inputs.is_whole, has_parts=bool(fits.each))
        found = block.predicted(seed_of_part(spec.seed or 0, label), int(numbers[0]))
        found.warnings[:0] = fit.warnings
        return found

    try:
        return attempt(len(numbers))
    except InputError as error:
        raise with_row_number(error, attempt, numbers) from None


def _predict_blocks(
    fits: Fits, spec: PredictionSpec, inputs: PredictionInputs, blocks: BinaryIO, runtime: Runtime
) -> tuple[PredictionResult, BinaryIO]:
    reader, results = pa.ipc.open_file(blocks, options=_SERIAL), _Results.read(runtime.checkpoints.open())
    progress, count = results.progress, reader.num_record_batches
    started, stop_reason = time.perf_counter() - progress.seconds, StopReason.CONVERGED
    for at in range(progress.blocks, count):
        runtime.report(Phase.SAMPLING, at / count)
        batch, found = reader.get_batch(at), BlockPrediction()
        if progress.seconds < spec.max_seconds:
            found = _predicted(fits, spec, inputs, batch)
        else:
            message = f"Time ran out after {spec.max_seconds:g} s, so some rows have no results. Raise `max_seconds`."
            found.warnings.append(ResultWarning(code=WarningCode.OUT_OF_TIME, message=message))
            stop_reason = StopReason.MAX_SECONDS
        columns = {name: pa.array(values, from_pandas=True) for name, values in found.columns.items()}
        results.tables.append(pa.table(columns | {ROW_NUMBER: batch[ROW_NUMBER]}))
        progress.add(found.totals, found.warnings)
        progress.blocks, progress.seconds = at + 1, time.perf_counter() - started
        if at + 1 < count and runtime.checkpoints.is_due():
            runtime.checkpoints.save(results.write)
    results.write(file := tempfile.TemporaryFile())  # noqa: SIM115
    return PredictionResult(
        rows=sum(table.num_rows for table in results.tables),
        columns=list(dict.fromkeys(name for it in results.tables for name in it.schema.names if name != ROW_NUMBER)),
        quantities={},
        version=inputs.version,
        converged=not any(it.code in (WarningCode.OUT_OF_TIME, WarningCode.NOT_CONVERGED) for it in progress.warnings),
        warnings=progress.warnings,
        stop_reason=stop_reason,
        seed=spec.seed,
        timings=Timings(sampling=progress.seconds),
    ), file


class _Part:
    """A child job's results, which are read in the order of their rows."""

    def __init__(self, file: BinaryIO) -> None:
        self.file, reader = file, pa.ipc.open_file(file, options=_SERIAL)
        self.progress = _Progress.model_validate_json(reader.schema.metadata[_PROGRESS])
        self._batches = (reader.get_batch(at) for at in range(reader.num_record_batches))
        self._next: pa.RecordBatch | None = next(self._batches)

    def rows_before(self, end: int) -> Iterator[pa.Table]:
        while self._next is not None and (count := np.searchsorted(self._next[ROW_NUMBER].to_numpy(), end)):
            yield pa.table(self._next[:count]).replace_schema_metadata()
            self._next = self._next[count:] if count < len(self._next) else next(self._batches, None)
        if self._next is None:
            self.file.close()


def _in_order(
    openers: Sequence[Callable[[], BinaryIO]], rows: int, found: _Progress, opened: ExitStack
) -> Iterator[pa.Table]:
    """Yield the results `BATCH_ROWS` at a time. A part is opened only when rows are still missing without it."""
    waiting, parts = iter(openers), list[_Part]()
    for start in range(0, rows, BATCH_ROWS):
        end = min(start + BATCH_ROWS, rows)
        pieces = [piece for part in parts for piece in part.rows_before(end)]
        while sum(map(len, pieces)) < end - start:
            parts.append(part := _Part(opened.enter_context(next(waiting)())))
            found.add(part.progress.as_totals(), part.progress.warnings)
            pieces += part.rows_before(end)
        table = pa.concat_tables(pieces, promote_options="permissive")
        numbers = table[ROW_NUMBER].to_numpy()
        yield table.take(np.argsort(numbers)) if (np.diff(numbers) < 0).any() else table


def _write_table(tables: Iterator[pa.Table], names: list[str], copied: BinaryIO | None, file: BinaryIO) -> None:
    reader, writer = copied and pa.ipc.open_file(copied, options=_SERIAL), None
    for at, results in enumerate(tables):
        columns: dict[str, Any] = (
            dict(zip(reader.schema.names, reader.get_batch(at).columns, strict=True)) if reader else {}
        )
        columns |= {
            name: results[name] if name in results.schema.names else pa.nulls(len(results), pa.float64())
            for name in names
        }
        table = pa.table(columns or {"row": results[ROW_NUMBER]})
        text = [it.name for it in table.schema if not pa.types.is_floating(it.type)]
        writer = writer or pq.ParquetWriter(file, table.schema, use_dictionary=text)
        writer.write_table(table.cast(writer.schema))
    assert writer
    writer.close()


def run_prediction(
    spec: PredictionSpec, runtime: Runtime, backend: Backend, record: Record
) -> tuple[PredictionResult, BinaryIO]:
    store, parent_id = backend.store, record.whole or record.id
    inputs = PredictionInputs.model_validate_json(store.read_inputs(parent_id))
    with ExitStack() as opened:
        fits = read_archive(opened.enter_context(store.open_working_file(parent_id, MODEL_FILE)), keeps_parts=False)
        if record.parts:
            attempts = [child.latest_attempt for child in backend.records.get_many(record.parts.values())]
            results = [PredictionResult.model_validate_json(store.read_result(attempt)) for attempt in attempts]
            openers = [partial(store.open_table, attempt) for attempt in attempts]
        else:
            blocks = opened.enter_context(store.open_working_file(record.id, BLOCKS_FILE))
            result, own = _predict_blocks(fits, spec, inputs, blocks, runtime)
            if record.whole:
                return result, own
            results, openers = [result], [lambda: own]  # type: ignore[list-item]
        names, found = list(dict.fromkeys(name for result in results for name in result.columns)), _Progress()
        for name in set(names).intersection(spec.copied):
            raise InputError(f"The results would have two columns `{name}`. Rename it in the table, or leave it out.")
        copied = opened.enter_context(store.open_working_file(record.id, COPIED_FILE)) if spec.copied else None
        _write_table(_in_order(openers, inputs.rows, found, opened), names, copied, file := tempfile.TemporaryFile())  # noqa: SIM115
        verdict = of_all_parts(results)
        quantities = TableQuantities(fits.first().model, spec.quantities, is_whole=inputs.is_whole and not fits.each)
        draws = quantities.combined({} if verdict["stop_reason"] is StopReason.MAX_SECONDS else found.as_totals())
    summaries = summaries_by_element({name: Variable((), it[None]) for name, it in draws.items()}, spec.level)
    return PredictionResult(
        rows=inputs.rows,
        columns=spec.copied + names,
        quantities=summaries,
        version=inputs.version,
        warnings=found.warnings,
        seed=spec.seed,
        **verdict,
    ), file
