"""Reads another sampler's chains and stores them as a finished job. This runs in a compute process."""

from hashlib import sha256

from pydantic import BaseModel, Field

from bayesd.chains.imported import imported_result
from bayesd.chains.read import ChainOptions, read_chains
from jobs.backend import Backend
from jobs.importing import ImportedSpec
from jobs.records import Idempotency, Record
from service.http.query_parameters import QueryParameters
from service.jobs.submission import accepted

IMPORT_PATH = "import"  # the path of the compute process's task


class ImportOptions(QueryParameters, ChainOptions):
    keep_seconds: float | None = Field(None, gt=0, allow_inf_nan=False, description="In place of the retention period.")


class _ImportHead(BaseModel):
    options: ImportOptions
    idempotency_key: str | None


def import_task(options: ImportOptions, idempotency_key: str | None, content: bytes) -> bytes:
    """The task for a compute process: one line of JSON, and then the file."""
    return b"\n".join(
        (_ImportHead(options=options, idempotency_key=idempotency_key).model_dump_json().encode(), content)
    )


def import_chains(task: bytes, owner: str, backend: Backend) -> bytes:
    """Return the job's Record as JSON."""
    line, _, content = task.partition(b"\n")
    head = _ImportHead.model_validate_json(line)
    options, key = head.options, head.idempotency_key

    def store(owner: str, idempotency: Idempotency | None) -> Record:
        how = options.model_dump(exclude={"level", "keep_seconds"}, exclude_none=True)
        spec = ImportedSpec(
            kind="imported", options=how, level=options.level, keep_seconds=options.keep_seconds, seed=0
        )
        return backend.add_finished(spec, *imported_result(read_chains(content, options), options), owner, idempotency)

    return accepted(
        store, owner, Idempotency(sha256(key.encode()).hexdigest(), sha256(task).hexdigest()) if key else None, backend
    )
