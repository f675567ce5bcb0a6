"""Reads another sampler's chains and stores them as a finished job. This runs in a compute process."""

from bayesd.chains.imported import imported_result
from bayesd.chains.read import ChainOptions, read_chains
from jobs.backend import Backend
from jobs.importing import ImportedSpec
from jobs.records import Idempotency, Record
from service.jobs.file_task import FileOptions, read_file_task
from service.jobs.submission import accepted

IMPORT_PATH = "import"  # the path of the compute process's task


class ImportOptions(FileOptions, ChainOptions):
    pass


def import_chains(task: bytes, owner: str, backend: Backend) -> bytes:
    """Return the job's Record as JSON."""
    options, once, content = read_file_task(task, ImportOptions)

    def store(owner: str, idempotency: Idempotency | None) -> Record:
        how = options.model_dump(exclude={"level", "keep_seconds"}, exclude_none=True)
        spec = ImportedSpec(
            kind="imported", options=how, level=options.level, keep_seconds=options.keep_seconds, seed=0
        )
        return backend.add_finished(spec, *imported_result(read_chains(content, options), options), owner, idempotency)

    return accepted(store, owner, once, backend)
