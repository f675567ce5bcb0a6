"""An owner's uploaded tables. They live in the store alone, in a folder for each owner."""

import re
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime

import numpy as np
from pydantic import Field
from pydantic_core import from_json, to_json

from bayesd.core.schema import Result, ResultWarning
from bayesd.datasets.schema import Assumed, ColumnFacts, Reading
from jobs import FORMAT_VERSION
from jobs.store import Store

_ID = re.compile(r"[0-9a-f]{28}")


class Dataset(Result):
    id: str = Field(description="Give it as `dataset` in a request.")
    rows: int
    columns: list[ColumnFacts]
    assumed: Assumed
    warnings: list[ResultWarning]
    created_at: datetime


class NoSuchDataset(Exception):
    """Or it is another owner's, which a client must not be able to tell."""

    def __init__(self, dataset_id: str) -> None:
        super().__init__(
            f"There is no dataset `{dataset_id[:100]}`: it may have been deleted. GET /v1/datasets lists the datasets."
        )


@dataclass
class Datasets:
    store: Store
    owner: str

    def add(self, reading: Reading) -> Dataset:
        dataset = Dataset(
            id=f"{time.time_ns() // 1000:014x}{secrets.token_hex(7)}",  # so that ids sort by age
            rows=len(next(iter(reading.columns.values()))),
            columns=reading.facts,
            assumed=reading.assumed,
            warnings=reading.warnings,
            created_at=datetime.now(UTC),
        )
        # Text, booleans and long integers go as JSON: NumPy would pickle them, or pad every label to the longest.
        texts = {name: values.tolist() if values.dtype == object else None for name, values in reading.columns.items()}
        head = to_json({"format": FORMAT_VERSION, "texts": texts})
        numbers = {f"arr_{at}": values for at, values in enumerate(reading.columns.values()) if values.dtype != object}
        try:
            with self.store.writing_columns(self.owner, dataset.id) as file:
                np.savez(file, allow_pickle=False, head=np.frombuffer(head, np.uint8), **numbers)
            self.store.write_dataset(self.owner, dataset.id, dataset.model_dump_json().encode())  # now it exists
        except OSError:
            with suppress(OSError):
                self.store.delete_dataset(self.owner, dataset.id)
            raise
        return dataset

    def read(self, dataset_id: str) -> Dataset:
        with _if_it_exists(dataset_id):
            return Dataset.model_validate_json(self.store.read_dataset(self.owner, dataset_id))

    def open(self, dataset_id: str) -> dict[str, np.ndarray]:
        """An `OpenDataset`."""
        with (
            _if_it_exists(dataset_id),
            self.store.open_columns(self.owner, dataset_id) as file,
            np.load(file) as stored,
        ):
            head = from_json(stored["head"].tobytes())
            if head["format"] != FORMAT_VERSION:
                raise ValueError(f"the dataset is not in storage format {FORMAT_VERSION}")
            return {
                name: stored[f"arr_{at}"] if text is None else np.array(text, dtype=object)
                for at, (name, text) in enumerate(head["texts"].items())
            }

    def newest(self, before: str | None) -> Iterator[Dataset]:
        for dataset_id in sorted(self.store.dataset_ids(self.owner), reverse=True):
            if before is None or dataset_id < before:
                with suppress(NoSuchDataset):  # being written, or being deleted
                    yield self.read(dataset_id)

    def delete(self, dataset_id: str) -> None:
        self.store.delete_dataset(self.owner, self.read(dataset_id).id)


@contextmanager
def _if_it_exists(dataset_id: str) -> Iterator[None]:
    """The id is a client's text, and becomes part of a path."""
    if not _ID.fullmatch(dataset_id):
        raise NoSuchDataset(dataset_id)
    try:
        yield
    except FileNotFoundError:
        raise NoSuchDataset(dataset_id) from None
