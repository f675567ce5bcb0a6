"""RQ's forking worker, adapted to follow our job records. RQ calls the forked process the work horse."""

import logging
import os
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from types import FrameType
from typing import Any

from redis import RedisError
from rq import Queue
from rq.exceptions import StopRequested
from rq.executions import Execution
from rq.job import Job
from rq.serializers import JSONSerializer

from jobs.backend import Backend
from jobs.records import Attempt, Record, Status
from worker import compile_limit, memory
from worker.attempt import run_attempt
from worker.cleanup import expect_leftovers, tidy
from worker.parent_death import end_with_parent
from worker.reuse import ReusingWorker

# A job stops itself at `max_seconds`. RQ's timeout is for one that hangs, and leaves time to summarise and store.
_OVERTIME_SECONDS = 600
GRACE_SECONDS = 4.0  # for the last checkpoint
# RQ blocks on the queue for 15 s less than this, and treats a connection as dead after 5 s less.
_WORKER_TTL_SECONDS = 18
_MAX_GROWTH_MB = 256
log = logging.getLogger(__name__)


def _log_end(attempt: Attempt, record: Record | None) -> None:
    fields: dict[str, Any] = {"job_id": attempt.job_id}
    fields |= {name: getattr(record, name) for name in ("owner", "status", "converged")} if record else {}
    if record and record.converged is False:
        log.warning("Attempt %d is over: succeeded, but did not converge", attempt.number, extra=fields)
    else:
        log.info("Attempt %d is over: %s", attempt.number, record.status if record else "deleted", extra=fields)


class _Ticket(Job):
    """Runs an attempt whatever function name it was queued with, so that no name in the code has to stay fixed."""

    @property
    def func(self) -> Callable[..., None]:
        return run_attempt


class JobWorker(ReusingWorker):
    job_class = _Ticket
    max_connection_wait_time = 1.0  # RQ would wait up to a minute between tries

    def __init__(self, backend: Backend, announce: Callable[[Attempt], None]) -> None:
        super().__init__(
            backend.tickets.queue,
            connection=backend.redis,
            serializer=JSONSerializer,
            job_monitoring_interval=1,
            worker_ttl=_WORKER_TTL_SECONDS,
        )
        self._backend = backend
        self._announce = announce
        self._pid = os.getpid()
        self._attempt: Attempt | None = None
        self._busy = False
        self._horse_status = 0  # as `wait` gives it
        self._grace_ends_at = 0.0
        self._megabytes_at_fork = 0.0

    def execute_job(self, job: Job, queue: Queue) -> None:
        self._wait_for_store()
        self._busy = True
        # The job is claimed before the fork, while the ticket is in transit, so it always has a lease or a ticket.
        record = self._backend.records.claim()
        if record is None:
            queue.intermediate_queue.remove(job.id)
            job.delete(remove_from_queue=False)
        else:
            attempt = self._attempt = record.latest_attempt
            self._announce(attempt)
            log.info("Attempt %d begins in worker %d", attempt.number, self._pid, extra={"job_id": record.id})
            self._horse_status = 0
            _ = job.func_name  # RQ decodes a ticket on first use, which would undo the next line if it came later
            job.args = (*attempt, record.kind)
            job.timeout = int(record.max_seconds) + _OVERTIME_SECONDS
            with suppress(RedisError):  # RQ's bookkeeping, before the fork or after the horse has gone
                expect_leftovers(self._backend, record.id)
                super().execute_job(job, queue)
            self._settle_once_redis_answers(attempt)
        self._busy = False

    def _wait_for_store(self) -> None:
        """Wait until the store is usable.

        Meanwhile a supervisor reissues the ticket for a worker that can run the job.
        """
        while True:
            with suppress(OSError):  # the supervisor logs it
                return self._backend.store.check_in_use()
            time.sleep(0.5)

    def _settle_once_redis_answers(self, attempt: Attempt) -> None:
        while True:
            with suppress(RedisError):
                return self._settle(attempt)
            if self._stop_requested:  # The lease will run out.
                return
            time.sleep(self.max_connection_wait_time)

    def _settle(self, attempt: Attempt) -> None:
        """Once the horse has finished, make sure that the job is not left running, and remove its unused files."""
        records, about = self._backend.records, {"job_id": attempt.job_id}
        record = records.get(attempt.job_id)
        code = os.waitstatus_to_exitcode(self._horse_status)
        if record is None or record.latest_attempt != attempt or record.status is not Status.RUNNING:
            _log_end(attempt, record)
        elif code == memory.EXIT_STATUS:
            log.warning("The job exceeded the memory limit", extra=about)
            records.fail(attempt, memory.memory_error(self._backend.settings.max_worker_memory_mb))
        elif code == -compile_limit.SIGNAL:
            log.warning("The job ran out of time while compiling", extra=about)
            records.fail(attempt, compile_limit.error(record.max_seconds))
        elif self._stop_requested or code == 0:
            log.info("The job is handed back to the queue", extra=about)
            records.hand_back(attempt)
        else:
            cause = f"its process was ended by signal {-code}" if code < 0 else f"its process exited with status {code}"
            log.warning("The job crashed: %s", cause, extra=about)
            records.crash(attempt, cause)
        tidy(self._backend, attempt.job_id)

    def wait_for_horse(self) -> Any:
        pid, status, usage = super().wait_for_horse()
        self._horse_status = status or self._horse_status
        return pid, status, usage

    def perform_job(self, job: Job, queue: Queue, execution: Execution) -> bool:
        with suppress(RedisError):  # a failure of RQ's bookkeeping is not a crash of the job
            return super().perform_job(job, queue, execution)
        return False

    def main_work_horse(self, job: Job, queue: Queue) -> None:
        end_with_parent(self._pid, by=signal.SIGKILL)
        memory.exit_beyond(self._backend.settings.max_worker_memory_mb)
        self._megabytes_at_fork = memory.peak_megabytes()
        super().main_work_horse(job, queue)

    def maintain_heartbeats(self, job: Job, execution: Execution) -> None:
        """Called once a second. Renew the lease, or kill a horse that has lost its job."""
        assert self._attempt is not None
        if self._stop_requested:
            self.kill_horse(signal.SIGTERM if time.monotonic() < self._grace_ends_at else signal.SIGKILL)
            return
        # The lease outlasts a short outage. After a long one, the attempt number fences off our writes.
        with suppress(RedisError):
            if not self._backend.records.renew(self._attempt):
                self.kill_horse()
            elif self._backend.records.must_give_way(self._attempt):
                self.kill_horse(signal.SIGTERM)
            super().maintain_heartbeats(job, execution)

    def may_go_on(self, job: Job) -> bool:
        """Reuse a horse only after a success, and not if it has grown: that memory would count against the next job."""
        record = self._backend.records.get(job.args[0])
        has_succeeded = record is not None and record.status is Status.SUCCEEDED
        allowed = min(_MAX_GROWTH_MB, self._backend.settings.max_worker_memory_mb / 16)
        return has_succeeded and memory.peak_megabytes() < self._megabytes_at_fork + allowed

    def request_stop(self, signum: int, frame: FrameType | None) -> None:
        """Make the job checkpoint and requeue it. RQ would wait for it to finish, which may take hours."""
        if self._stop_requested:
            return
        self._stop_requested = True
        if not self._busy:
            raise StopRequested
        self._grace_ends_at = time.monotonic() + GRACE_SECONDS
        self.kill_horse(signal.SIGTERM)

    def subscribe(self) -> None:
        """Ignore RQ's commands, as jobs are stopped through their records."""
