"""An owner's uploaded tables. They exist only in the store, in one folder for each owner.

An id is the time of the upload followed by a suffix, which is random or else comes from the Idempotency-Key. A repeated
upload is found by that suffix, so a key needs no record of its own and is free again once its dataset is deleted.

pyarrow is imported only where it is used, because the API process needs this module but never opens a table.
"""

import io
import logging
import math
import re
import secrets
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import BinaryIO

import numpy as np
from pydantic import Field
from pydantic_core import from_json

from bayesd.core.errors import InputError
from bayesd.core.schema import Result, ResultWarning
from bayesd.datasets.categories import DatasetColumns
from bayesd.datasets.schema import Assumed, ColumnFacts, Reading
from jobs import FORMAT_VERSION, READABLE_FORMATS
from jobs.damage import Damaged, decoding
from jobs.records import Idempotency
from jobs.store import Store

_ID = re.compile(r"[0-9a-f]{28}")
_SUFFIX_CHARACTERS = 14
_FORMAT_KEY = b"bayesd:format"  # in the metadata of the Arrow schema

log = logging.getLogger(__name__)


class Dataset(Result):
    id: str = Field(description="Give it as `dataset` in a request.")
    rows: int
    columns: list[ColumnFacts]
    assumed: Assumed
    warnings: list[ResultWarning]
    created_at: datetime
    keep_seconds: float | None = None
    expires_at: datetime | None = Field(None, description="When it will be deleted, if ever.")
    row_ranges: list[tuple[int, int]] | None = Field(
        None, description="The file's rows that hold the values, counted from 1; null if there are over 1,000 ranges."
    )


class _StoredDataset(Dataset):
    fingerprint: str | None = None  # of the upload, if it had an idempotency key


class NoSuchDataset(Exception):
    """The dataset does not exist, or belongs to another owner. A client must not be able to tell which."""

    def __init__(self, dataset_id: str) -> None:
        super().__init__(
            f"There is no dataset `{dataset_id[:100]}`: it may have been deleted. GET /v1/datasets lists the datasets."
        )


@dataclass
class Datasets:
    store: Store
    owner: str
    max_count: float = math.inf
    max_bytes: float = math.inf
    lock: Callable[[str], AbstractContextManager[object]] = nullcontext  # takes a name, and excludes other processes

    def add(
        self, reading: Reading, keep_seconds: float | None = None, idempotency: Idempotency | None = None
    ) -> Dataset:
        """Store a table and return its dataset, or the dataset of a repeat of this upload that finished first."""
        suffix = (idempotency.key if idempotency else secrets.token_hex())[:_SUFFIX_CHARACTERS]
        dataset = Dataset(
            id=f"{time.time_ns() // 1000:014x}{suffix}",  # so that ids sort by age
            rows=len(reading.row_numbers),
            columns=reading.facts,
            assumed=reading.assumed,
            warnings=reading.warnings,
            created_at=datetime.now(UTC),
            keep_seconds=keep_seconds,
            row_ranges=_ranges(reading.row_numbers),
        )
        stored = _StoredDataset(**dict(dataset), fingerprint=idempotency.fingerprint if idempotency else None)
        is_stored = False
        try:
            self._write_columns(dataset.id, reading)
            with self.lock(f"{self.owner}:{suffix}") if idempotency else nullcontext():
                if idempotency and (earlier := self.find(idempotency)):
                    return earlier
                self._check_quota()  # This table counts already, so simultaneous uploads cannot exceed it together.
                self.store.write_dataset(self.owner, dataset.id, stored.model_dump_json().encode())  # now it exists
                is_stored = True
        finally:
            if not is_stored:
                with suppress(OSError):
                    self.store.delete_dataset(self.owner, dataset.id)
        return dataset

    def find(self, idempotency: Idempotency) -> Dataset | None:
        """The dataset that was uploaded with this key, if any. Raises if that was a different upload."""
        suffix = idempotency.key[:_SUFFIX_CHARACTERS]
        for dataset_id in (found for found in self.store.dataset_ids(self.owner) if found.endswith(suffix)):
            with suppress(NoSuchDataset), _if_it_exists(dataset_id):  # being written, or being deleted
                description = self.store.read_dataset(self.owner, dataset_id)
                if _StoredDataset.model_validate_json(description).fingerprint != idempotency.fingerprint:
                    raise InputError(
                        f"This Idempotency-Key was used with another file or other options, for the dataset "
                        f"`{dataset_id}`. Send that request again, or give a new key.",
                        pointer="/header/Idempotency-Key",
                    )
                return Dataset.model_validate_json(description)
        return None

    def _write_columns(self, dataset_id: str, reading: Reading) -> None:
        from bayesd.datasets.arrow import to_arrow, write_arrow

        table = to_arrow(reading.columns) if reading.table is None else reading.table
        metadata = (table.schema.metadata or {}) | {_FORMAT_KEY: b"%d" % FORMAT_VERSION}
        with self.store.writing_columns(self.owner, dataset_id) as file:
            write_arrow(table.replace_schema_metadata(metadata), file)

    def _check_quota(self) -> None:
        for used, limit, name in (
            (len(self.store.dataset_ids(self.owner)), self.max_count, "max_datasets"),
            (self.store.dataset_bytes(self.owner), self.max_bytes, "max_dataset_bytes"),
        ):
            if used > limit:
                raise InputError(
                    f"With this table your datasets would exceed their quota: the limit {name} is {limit:,}. "
                    "GET /v1/datasets lists them; DELETE those that you no longer need."
                )

    def read(self, dataset_id: str) -> Dataset:
        with _if_it_exists(dataset_id):
            return Dataset.model_validate_json(self.store.read_dataset(self.owner, dataset_id))

    def open(self, dataset_id: str) -> DatasetColumns:
        """The dataset's columns. This is an `OpenDataset`."""
        import pyarrow as pa

        from bayesd.datasets.arrow import dataset_columns

        with _if_it_exists(dataset_id):
            if (file := self._stored_arrow(dataset_id)) is None:
                return self._format_1_columns(dataset_id)
            with file, decoding("dataset"):
                table = pa.ipc.open_file(file.read(), options=pa.ipc.IpcReadOptions(use_threads=False)).read_all()
        return dataset_columns(table)

    def open_arrow(self, dataset_id: str) -> BinaryIO:
        """The dataset as an Arrow IPC file, open at its start. The caller closes it."""
        from bayesd.datasets.arrow import to_arrow, write_arrow

        with _if_it_exists(dataset_id):
            if (file := self._stored_arrow(dataset_id)) is None:
                write_arrow(to_arrow(self._format_1_columns(dataset_id)), file := io.BytesIO())
                file.seek(0)
        return file

    def _stored_arrow(self, dataset_id: str) -> BinaryIO | None:
        import pyarrow as pa

        with suppress(FileNotFoundError), ExitStack() as on_failure:
            file = on_failure.enter_context(self.store.open_columns(self.owner, dataset_id))
            with decoding("dataset"):
                _check_format(int((pa.ipc.open_file(file).schema.metadata or {})[_FORMAT_KEY]))
            file.seek(0)
            on_failure.pop_all()
            return file
        return None

    def _format_1_columns(self, dataset_id: str) -> DatasetColumns:
        """Numbers are arrays in an npz file. Text, booleans and long integers are JSON, in the array `head`."""
        with (
            self.store.open_format_1_columns(self.owner, dataset_id) as file,
            decoding("dataset"),
            np.load(file) as stored,
        ):
            head = from_json(stored["head"].tobytes())
            _check_format(head["format"])
            return DatasetColumns(
                {
                    name: stored[f"arr_{at}"] if text is None else np.array(text, dtype=object)
                    for at, (name, text) in enumerate(head["texts"].items())
                }
            )

    def newest(self, before: str | None) -> Iterator[Dataset | str]:
        """The datasets that are older than the id `before`, newest first. A damaged one is given as its id."""
        for dataset_id in sorted(self.store.dataset_ids(self.owner), reverse=True):
            if before is None or dataset_id < before:
                try:
                    yield self.read(dataset_id)
                except NoSuchDataset:  # being written, or being deleted
                    continue
                except Damaged:
                    yield dataset_id

    def delete(self, dataset_id: str, why: str = "on request") -> None:
        with suppress(Damaged):
            self.read(dataset_id)
        self.store.delete_dataset(self.owner, dataset_id)
        log.info("A dataset was deleted %s", why, extra={"dataset_id": dataset_id, "owner": self.owner})


def _check_format(number: int) -> None:
    if number not in READABLE_FORMATS:
        raise ValueError(f"the dataset is not in a storage format up to {FORMAT_VERSION}")


def _ranges(rows: Sequence[int]) -> list[tuple[int, int]] | None:
    if rows[-1] - rows[0] < len(rows):
        return [(rows[0], rows[-1])]
    numbers = np.array(rows)
    breaks = np.flatnonzero(np.diff(numbers) > 1)
    return [(int(run[0]), int(run[-1])) for run in np.split(numbers, breaks + 1)] if len(breaks) < 1000 else None


@contextmanager
def _if_it_exists(dataset_id: str) -> Iterator[None]:
    """Report a missing file as a missing dataset.

    The id is checked first, as it is a client's text and enters a path.
    """
    if not _ID.fullmatch(dataset_id):
        raise NoSuchDataset(dataset_id)
    try:
        yield
    except FileNotFoundError:
        raise NoSuchDataset(dataset_id) from None
