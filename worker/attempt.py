"""One attempt at a job, in the process that its worker forked."""

import io
import logging
import math
import os
import shutil
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import TypeVar
from zipfile import ZipFile

from redis import RedisError
from rq.timeouts import JobTimeoutException

from bayesd.core.draws import Draws
from bayesd.core.errors import InputError
from bayesd.core.schema import ResultWarning, WarningCode
from bayesd.execution.runtime import Phase, Runtime
from bayesd.fitted.building import FittedDraws
from bayesd.fitted.fits import Fit, Fits
from bayesd.fitted.storage import save
from jobs.backend import Backend
from jobs.checkpoints import Interrupted, StoredCheckpoints
from jobs.damage import Damaged
from jobs.finished import NoSuchJob
from jobs.netcdf import write_netcdf
from jobs.records import Attempt, ErrorCode, Idempotency, JobError
from jobs.requests import shared_tables
from jobs.settings import Settings
from worker import compile_limit
from worker.memory import memory_error
from worker.tasks import TASKS, Outcome

_REPORT_SECONDS = 0.1
_REPORT_SECONDS_IN_OUTAGE = 2.0
_RETRY_SECONDS = 0.5
_Value = TypeVar("_Value")
log = logging.getLogger(__name__)


@cache
def shared_backend() -> Backend:
    """The backend that the supervisor creates and every fork inherits. RQ can pass a task nothing but JSON."""
    return Backend(Settings())


class _Superseded(BaseException):
    """The job was cancelled, deleted or given to another worker. No `except Exception` may swallow that."""


def run_attempt(job_id: str, number: int, kind: str) -> None:
    """Run one attempt. If this returns while the job is still running, the worker puts the job back in the queue."""
    _Run(shared_backend(), Attempt(job_id, number), kind).to_its_end()


class _Run:
    def __init__(self, backend: Backend, attempt: Attempt, kind: str) -> None:
        self._backend = backend
        self._attempt = attempt
        self._kind = kind
        self._checkpoints = StoredCheckpoints(backend.store, attempt, backend.settings.checkpoint_seconds)
        self._next_report_at = time.monotonic() + _REPORT_SECONDS
        self._out_of_time_at = math.inf
        self._log = logging.LoggerAdapter(log, {"job_id": attempt.job_id})

    def to_its_end(self) -> None:
        signal.signal(signal.SIGTERM, lambda *_: self._checkpoints.stop_at_next())
        records, attempt = self._backend.records, self._attempt
        with suppress(_Superseded, Interrupted):
            end = self._work()
            self._patiently(
                lambda: records.fail(attempt, end) if isinstance(end, JobError) else records.succeed(attempt, *end)
            )

    def _work(self) -> JobError | tuple[bool, int | None]:
        """Run the job. Return its error, or else whether its result has converged, and the version that it became."""
        try:
            outcome = self._patiently(self._compute)
            self._patiently(lambda: self._store(outcome))
            version = self._patiently(lambda: self._publish(outcome))
        except (InputError, NoSuchJob) as error:
            return JobError(code=ErrorCode.INVALID_REQUEST, message=str(error))
        except Damaged as error:
            return JobError(code=ErrorCode.STORAGE_FAILED, message=str(error))
        except JobTimeoutException:
            message = "The job ran far beyond `max_seconds` without reaching a point at which to stop."
            return JobError(code=ErrorCode.TIMED_OUT, message=f"{message} Simplify the model.")
        except MemoryError:
            return memory_error(self._backend.settings.max_worker_memory_mb)
        except OSError as error:
            self._log.error("Gave up on the store: %s", error)
            # The error's own text would show the client our paths.
            cause = os.strerror(error.errno) if error.errno else "it is unavailable"
            message = f"The job's files could not be read or written: {cause}. Submit it again once the store works."
            return JobError(code=ErrorCode.STORAGE_FAILED, message=message)
        except Exception:
            self._log.exception("The job failed")
            message = "The worker met an unexpected error. Its log has the details, under this job's id."
            return JobError(code=ErrorCode.INTERNAL, message=message)
        if isinstance(table := outcome[1], io.IOBase):
            table.close()
        return outcome[0].converged, version

    def _compute(self) -> Outcome:
        backend, job_id = self._backend, self._attempt.job_id
        runtime = Runtime(backend.settings.engine, backend.settings.threads, self._report, self._checkpoints)
        spec = backend.read_spec(job_id, self._kind)
        self._out_of_time_at = time.monotonic() + spec.max_seconds
        try:
            return TASKS[self._kind](spec, runtime, backend, job_id)
        finally:
            compile_limit.lift()

    def _store(self, outcome: Outcome) -> None:
        result, draws = outcome
        self._report(Phase.STORE, 0.99)
        started = time.perf_counter()
        if isinstance(draws, Draws):
            with self._backend.store.writing_draws(self._attempt) as file:
                write_netcdf(draws, file)
        elif draws is not None:
            draws.seek(0)
            with self._backend.store.writing_table(self._attempt) as file:
                shutil.copyfileobj(draws, file)
        if isinstance(draws, FittedDraws):
            self._store_model(draws)
        result.timings.store += time.perf_counter() - started
        self._backend.store.write_result(self._attempt, result.model_dump_json().encode())

    def _store_model(self, draws: FittedDraws) -> None:
        """Without this file, each question builds the fitted model from the request, and says if it cannot."""
        record, content = self._backend.records.get(self._attempt.job_id), io.BytesIO()
        if record is None or shared_tables(self._backend.store, record):  # each model would hold a copy of them
            return
        with suppress(InputError):
            with ZipFile(content, "w") as archive:
                save(draws.fitted_model(), archive)
            self._backend.store.write_model(self._attempt, content.getvalue())

    def _publish(self, outcome: Outcome) -> int | None:
        """This comes last, so that a job that has published lacks nothing but the record of its success."""
        result, draws = outcome
        backend, record = self._backend, self._backend.records.get(self._attempt.job_id)
        if record is None or record.publish is None:
            return None
        models, once = backend.published_models(record.owner), Idempotency(record.id, "")
        if earlier := models.repeated(record.publish, once):  # by an attempt that died afterwards
            return earlier[1].number
        try:
            if not result.converged:
                raise InputError("It did not converge.")
            if isinstance(draws, FittedDraws):
                fits = Fits.of_one(cache(lambda: Fit(draws.fitted_model(), [])))
            elif record.each:
                fits = backend.finished_jobs(record.owner).fits_of_parts(record)
            else:
                raise InputError("Its model has no unknowns.")
            if not backend.records.begin_publishing(self._attempt):
                raise _Superseded
            return models.add(record.publish, fits, record.id, once)[1].number
        except InputError as error:
            message = f"The job was not published, so `{record.publish}` is unchanged. {error.message}"
            result.warnings.append(ResultWarning(code=WarningCode.NOT_PUBLISHED, message=message))
            backend.store.write_result(self._attempt, result.model_dump_json().encode())
            return None

    def _report(self, phase: Phase, fraction: float) -> None:
        if phase is Phase.COMPILE:
            compile_limit.impose(self._out_of_time_at - time.monotonic())
        else:
            compile_limit.lift()
        # Redis may be stopping too, and waiting for it would use up the time for the last checkpoint.
        if time.monotonic() < self._next_report_at or self._checkpoints.is_stopping:
            return
        try:
            if not self._backend.records.report(self._attempt, phase, fraction):
                raise _Superseded
            if phase in (Phase.WARMUP, Phase.SAMPLING) and self._backend.records.must_give_way(self._attempt):
                self._checkpoints.stop_at_next()
            self._next_report_at = time.monotonic() + _REPORT_SECONDS
        except RedisError:  # A missed report is no reason to throw the work away.
            self._next_report_at = time.monotonic() + _REPORT_SECONDS_IN_OUTAGE

    def _patiently(self, step: Callable[[], _Value]) -> _Value:
        """Retry a step until Redis or the store is back. The store gets at most `max_store_wait_seconds`."""
        failing_since = None
        while True:
            try:
                return step()
            except FileNotFoundError:  # the store answered
                raise
            except RedisError as error:
                self._log.warning("Waiting for Redis: %s", error)
            except OSError as error:
                if failing_since is None:
                    failing_since = time.monotonic()
                    self._log.warning("Waiting for the store: %s", error)
                if time.monotonic() - failing_since >= self._backend.settings.max_store_wait_seconds:
                    raise
            if self._checkpoints.is_stopping:
                raise Interrupted
            time.sleep(_RETRY_SECONDS)
