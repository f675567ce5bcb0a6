"""A file on its way to a compute process: one line of JSON with its options, and then its bytes."""

from hashlib import sha256
from typing import TypeVar

from pydantic import Field
from pydantic_core import from_json, to_json

from jobs.records import Idempotency
from service.http.query_parameters import QueryParameters


class FileOptions(QueryParameters):
    keep_seconds: float | None = Field(None, gt=0, allow_inf_nan=False, description="In place of the retention period.")


_Options = TypeVar("_Options", bound=FileOptions)


def file_task(options: FileOptions, idempotency_key: str | None, content: bytes) -> bytes:
    return b"\n".join((to_json([options.model_dump_json(), idempotency_key]), content))


def read_file_task(task: bytes, kind: type[_Options]) -> tuple[_Options, Idempotency | None, bytes]:
    line, _, content = task.partition(b"\n")
    written, key = from_json(line)
    options = kind.model_validate_json(written)
    if not key:
        return options, None, content
    # Defaults are left out, so that a release that adds an option does not change the fingerprint.
    fingerprint = sha256(options.model_dump_json(exclude_defaults=True).encode())
    fingerprint.update(content)
    return options, Idempotency(sha256(key.encode()).hexdigest(), fingerprint.hexdigest()), content
