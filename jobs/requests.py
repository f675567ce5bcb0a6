"""A job's request as it was accepted. The child jobs of `each` share one stored copy of their lookup tables."""

from contextlib import suppress
from typing import Any

from pydantic import BaseModel
from pydantic_core import from_json, to_json

from bayesd.compiler.language.data import Table
from jobs.damage import Damaged, decoding
from jobs.packed import unpack
from jobs.records import Record
from jobs.store import Store


class SharedTables(BaseModel):
    tables: dict[str, Any]


def shared_tables(store: Store, record: Record) -> dict[str, Any]:
    if record.whole and record.kind in ("mcmc", "fit"):
        with suppress(FileNotFoundError):  # there are none
            return SharedTables.model_validate_json(store.read_inputs(record.whole)).tables
    return {}


def packed_fields(store: Store, job_id: str) -> dict[str, Any] | None:
    """Only large requests have a packed copy."""
    with suppress(FileNotFoundError, Damaged), store.open_packed_request(job_id) as file, decoding("request"):
        return unpack(file)
    return None


def request_fields(store: Store, record: Record) -> dict[str, Any]:
    """Numeric columns may be arrays."""
    fields: dict[str, Any] = packed_fields(store, record.id) or from_json(store.read_request(record.id))
    return fields | {"data": fields["data"] | tables} if (tables := shared_tables(store, record)) else fields


def request_without_rows(store: Store, record: Record) -> bytes:
    fields = request_fields(store, record)
    return to_json(
        fields | {"data": {name: [] for name in Table(data).names}} if (data := fields.get("data")) else fields
    )


def whole_request(store: Store, record: Record) -> bytes:
    request = store.read_request(record.id)
    if not (tables := shared_tables(store, record)):
        return request
    fields = from_json(request)
    return to_json(fields | {"data": fields["data"] | tables})
