"""One attempt at a job, in the process forked for it."""

from __future__ import annotations

import logging
import time
from functools import cache

from redis import RedisError
from rq.timeouts import JobTimeoutException

from bayesd.errors import InputError
from bayesd.runtime import Phase, Runtime
from jobs.backend import Backend
from jobs.finished import NoSuchJob
from jobs.netcdf import to_netcdf
from jobs.records import Attempt, ErrorCode, JobError
from jobs.settings import Settings
from worker.tasks import TASKS

_REPORT_SECONDS = 0.1
log = logging.getLogger(__name__)


@cache
def shared_backend() -> Backend:
    """Made once by the supervisor and inherited through each fork, since RQ hands a task only JSON."""
    return Backend(Settings())


class _Superseded(BaseException):
    """The job was cancelled, deleted or given to another worker. No `except Exception` may swallow that."""


class _Reporter:
    def __init__(self, attempt: Attempt) -> None:
        self._attempt = attempt
        self._reported_at = time.monotonic()

    def __call__(self, phase: Phase, fraction: float) -> None:
        if time.monotonic() - self._reported_at < _REPORT_SECONDS:
            return
        try:
            held = shared_backend().records.report(self._attempt, phase, fraction)
        except RedisError:
            held = True  # A missed report is no reason to throw the work away.
        if not held:
            raise _Superseded
        self._reported_at = time.monotonic()


def run_attempt(job_id: str, number: int, kind: str) -> None:
    """The function that every ticket names. If it leaves the job running, the worker counts a crash."""
    attempt = Attempt(job_id, number)
    records = shared_backend().records
    try:
        _run_and_store(attempt, kind)
    except _Superseded:
        pass
    except (InputError, NoSuchJob) as error:
        records.fail(attempt, JobError(code=ErrorCode.INVALID_REQUEST, message=str(error)))
    except JobTimeoutException:
        message = "The job ran far beyond `max_seconds` without reaching a point at which to stop. Simplify the model."
        records.fail(attempt, JobError(code=ErrorCode.TIMED_OUT, message=message))
    except Exception:
        log.exception("Job %s failed", job_id)
        message = "The worker met an unexpected error. Its log has the details, under this job's id."
        records.fail(attempt, JobError(code=ErrorCode.INTERNAL, message=message))
    else:
        records.succeed(attempt)


def _run_and_store(attempt: Attempt, kind: str) -> None:
    settings, store = shared_backend().settings, shared_backend().store
    spec = shared_backend().read_spec(attempt.job_id, kind)
    report = _Reporter(attempt)
    runtime = Runtime(engine=settings.engine, threads=settings.threads, report=report)
    result, draws = TASKS[kind](spec, runtime, shared_backend(), attempt.job_id)
    report(Phase.STORE, 0.99)
    started = time.perf_counter()
    if draws is not None:
        with to_netcdf(draws) as file:
            store.write_draws(attempt, file)
    result.timings.store += time.perf_counter() - started
    store.write_result(attempt, result.model_dump_json().encode())
