"""What pandas notes in a Parquet or Arrow file beside its columns: the index, and which columns are categorical."""

from contextlib import suppress
from functools import cached_property
from typing import Any

import pyarrow as pa
from pydantic import BaseModel, Field, ValidationError

_Bound = Field(gt=-(2**61), lt=2**61)


class RangeIndex(BaseModel):
    """An index of evenly spaced integers, such as years, has no column in the file."""

    name: Any = None
    start: int = _Bound
    stop: int = _Bound
    step: int = _Bound


class PandasColumn(BaseModel):
    field_name: str | None = None
    pandas_type: str = ""
    metadata: dict[str, Any] | None = None

    @property
    def is_ordered(self) -> bool:
        return (self.metadata or {}).get("ordered") is True


class PandasMetadata(BaseModel):
    index_columns: list[str | RangeIndex] = Field([], fail_fast=True)
    columns: list[PandasColumn] = Field([], fail_fast=True)
    creator: dict[str, Any] = {}

    @cached_property
    def categoricals(self) -> dict[str | None, PandasColumn]:
        return {column.field_name: column for column in self.columns if column.pandas_type == "categorical"}

    @property
    def is_by_fastparquet(self) -> bool:
        return self.creator.get("library") == "fastparquet"

    @classmethod
    def of(cls, schema: pa.Schema) -> "PandasMetadata":
        with suppress(ValidationError):  # the columns can be read without it
            return cls.model_validate_json((schema.metadata or {}).get(b"pandas", b"{}"))
        return cls()

    def named_range(self, rows: int) -> tuple[str, range] | None:
        """A program that filters the rows may leave the metadata as it was, so the length must be checked."""
        for index in self.index_columns:
            if isinstance(index, RangeIndex) and index.name is not None and index.step:
                numbers = range(index.start, index.stop, index.step)
                return (str(index.name), numbers) if len(numbers) == rows else None
        return None
