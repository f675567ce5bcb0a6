"""Many requests in one, each with its own status. This runs in a compute process's main thread."""

import multiprocessing
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache, partial
from typing import Annotated, Any

from fastapi import HTTPException
from pydantic import Field, StrictInt, ValidationError
from pydantic_core import to_json

from bayesd.analysis.finished import OpenJob, no_jobs
from bayesd.core.errors import InputError
from bayesd.core.schema import Request, Result
from bayesd.datasets.attach import OpenDataset, no_datasets
from jobs.settings import Settings
from service.compute import deadlines
from service.endpoints.catalogue import ENDPOINTS
from service.http.bodies import parse
from service.http.errors import Answer, answer_to
from service.http.validation import unknown_name

BATCH_PATH = "/v1/batch"
_WORTH_HALVING = 1000


class BatchEntry(Request):
    path: str = Field(description="A route that answers at once, such as `/v1/conjugate/binomial`.")
    body: Any = Field(description="What that route takes.")
    id: Annotated[str, Field(max_length=1000)] | StrictInt | None = Field(None, description="Your own name for it.")


class BatchRequest(Request):
    """Requests that do not depend on one another."""

    requests: list[BatchEntry]


class BatchAnswer(Result):
    id: str | int | None = Field(
        None, description="The `id` of its request, if that had one.", exclude_if=lambda value: value is None
    )
    status: int = Field(description="The HTTP status that the request would get alone.")
    body: dict[str, Any] = Field(description="The route's result, or problem details that point into the entry's body.")


class BatchResult(Result):
    responses: list[BatchAnswer] = Field(description="In the order of `requests`.")


class _Overdue(BaseException):
    """An entry has run out of time. This is not an Exception, so that the library cannot catch it."""


def answer_batch(
    body: bytes, settings: Settings, open_job: OpenJob = no_jobs, open_dataset: OpenDataset = no_datasets
) -> bytes:
    entries = parse(BatchRequest, body).requests
    if len(entries) > settings.max_batch_requests:
        raise InputError(
            f"A batch holds at most {settings.max_batch_requests} requests (the limit max_batch_requests), not "
            f"{len(entries)}. Send them in several batches.",
            pointer="/requests",
        )
    result_of = partial(_result, open_job=open_job, open_dataset=lru_cache(1)(open_dataset))
    seconds_per_entry = deadlines.for_operation("", len(body)).seconds

    def joined(subset: list[BatchEntry]) -> bytes:
        answers = _answers(subset, settings, seconds_per_entry, result_of, len(subset) / max(len(entries), 1))
        ids = (b"" if entry.id is None else b'"id":%s,' % to_json(entry.id) for entry in subset)
        return b",".join(
            b'{%s"status":%d,"body":%s}' % (id_field, *answer) for id_field, answer in zip(ids, answers, strict=True)
        )

    is_light = all(entry.path in ENDPOINTS and ENDPOINTS[entry.path].inline for entry in entries)
    if len(entries) < _WORTH_HALVING or settings.threads < 2 or not is_light:
        return b'{"responses":[%s]}' % joined(entries)
    half, context = len(entries) // 2, multiprocessing.get_context("fork")
    reader, writer = context.Pipe(duplex=False)

    def second_half() -> None:
        reader.close()  # or the helper would block for ever if this compute process were killed
        writer.send_bytes(joined(entries[half:]))

    with writer:
        (helper := context.Process(target=second_half)).start()
    try:
        return b'{"responses":[%s,%s]}' % (joined(entries[:half]), reader.recv_bytes())
    finally:
        reader.close()
        helper.join()


def _answers(
    entries: list[BatchEntry],
    settings: Settings,
    seconds_per_entry: float,
    result_of: Callable[[BatchEntry], bytes],
    share: float,
) -> Iterator[Answer]:
    until = time.monotonic() + settings.max_batch_seconds
    size = 0
    signal.signal(signal.SIGALRM, _interrupt)
    for done, entry in enumerate(entries):
        if size > share * settings.max_body_bytes:
            cause = f"its answers are over {settings.max_body_bytes} bytes (the limit max_body_bytes)"
        elif time.monotonic() > until:
            cause = f"it has taken {settings.max_batch_seconds:g} s (the limit max_batch_seconds)"
        else:
            answer = _answer(entry, seconds_per_entry, result_of)
            size += len(answer.body)
            yield answer
            continue
        refusal = InputError(f"The batch stopped before this request, because {cause}. Send it in another batch.")
        yield from [answer_to(refusal)] * (len(entries) - done)
        return


def _answer(entry: BatchEntry, seconds: float, result_of: Callable[[BatchEntry], bytes]) -> Answer:
    try:
        with _interrupted_after(seconds):
            return Answer(200, result_of(entry))
    except _Overdue:
        return answer_to(deadlines.for_operation(entry.path, 0).refusal())
    except Exception as error:
        return answer_to(error)


def _result(entry: BatchEntry, open_job: OpenJob, open_dataset: OpenDataset) -> bytes:
    if entry.path == BATCH_PATH:
        raise InputError("A batch cannot hold another batch. List all the requests in one.")
    endpoint = ENDPOINTS.get(entry.path)
    if endpoint is None:
        is_job = entry.path.startswith("/v1/jobs")
        unknown = "Post each job by itself." if is_job else unknown_name("route", entry.path, list(ENDPOINTS))
        raise HTTPException(404, f"A batch takes only the routes that answer at once. {unknown}")
    try:
        request = endpoint.request.model_validate(entry.body)
    except ValidationError:
        # Pydantic's messages about Python objects differ from those about JSON, which a single request would get.
        request = parse(endpoint.request, to_json(entry.body))
    return endpoint.answer_parsed(request, open_job, open_dataset)


def _interrupt(*_: object) -> None:
    raise _Overdue


@contextmanager
def _interrupted_after(seconds: float) -> Iterator[None]:
    """Killing the process for one slow entry would lose the answers to all the others."""
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
