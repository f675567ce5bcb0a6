"""A job's progress as server-sent events."""

from collections.abc import AsyncIterator
from contextlib import aclosing, suppress

from fastapi.concurrency import run_in_threadpool

from jobs.backend import Backend
from jobs.damage import Damaged
from jobs.finished import NoSuchJob
from jobs.records import Record
from service.http.bodies import serialise
from service.jobs.view import job_json, overview
from service.jobs.watcher import JobWatcher

MEDIA_TYPE = "text/event-stream"
SCHEMA = {  # of each event
    "type": "object",
    "properties": {
        "event": {"type": "string", "enum": ["progress", "end", "deleted"]},
        "data": {"type": "string", "contentMediaType": "application/json"},
    },
}
_KEEP_ALIVE_SECONDS = 15


async def events(record: Record, watcher: JobWatcher, backend: Backend) -> AsyncIterator[bytes]:
    """If the service stops or the store fails, the stream closes without a final event, and the client reconnects."""
    if not record.status.ended:
        yield _event(b"progress", serialise(overview(record, backend)))
        async with aclosing(watcher.follow(record, _KEEP_ALIVE_SECONDS)) as states:
            async for state in states:
                if state is None:
                    yield _event(b"deleted", b'{"id":"%s"}' % record.id.encode())
                    return
                before, record = record, state
                if record.status.ended:
                    break
                progress = _event(b"progress", serialise(overview(record, backend)))
                yield b": waiting\n\n" if record == before else progress
    if record.status.ended:
        with suppress(OSError, Damaged, NoSuchJob):
            yield _event(b"end", await run_in_threadpool(job_json, record, backend))


def _event(name: bytes, one_line: bytes) -> bytes:
    return b"event: %s\ndata: %s\n\n" % (name, one_line)
