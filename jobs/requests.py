"""A job's request as it was accepted. The child jobs of `each` share one stored copy of their lookup tables."""

from contextlib import suppress
from typing import Any

from pydantic import BaseModel
from pydantic_core import from_json, to_json

from jobs.records import Record
from jobs.store import Store


class SharedTables(BaseModel):
    tables: dict[str, Any]


def shared_tables(store: Store, record: Record) -> dict[str, Any]:
    if record.whole and record.kind in ("mcmc", "fit"):
        with suppress(FileNotFoundError):  # there are none
            return SharedTables.model_validate_json(store.read_inputs(record.whole)).tables
    return {}


def whole_request(store: Store, record: Record) -> bytes:
    request = store.read_request(record.id)
    if not (tables := shared_tables(store, record)):
        return request
    fields = from_json(request)
    return to_json(fields | {"data": fields["data"] | tables})
