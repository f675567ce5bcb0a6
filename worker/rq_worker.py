"""RQ's forking worker, made to answer to our own records. RQ calls the forked process the work horse."""

from __future__ import annotations

import logging
import os
import signal
from contextlib import suppress
from types import FrameType
from typing import Any

from redis import RedisError
from rq import Queue, Worker
from rq.exceptions import StopRequested
from rq.executions import Execution
from rq.job import Job
from rq.serializers import JSONSerializer

from jobs.backend import Backend
from jobs.records import Attempt, Status
from worker.lifeline import end_with_parent

# A job stops itself at `max_seconds`. RQ's timeout is for one that hangs, and leaves time to summarise and store.
_OVERTIME_SECONDS = 600
log = logging.getLogger(__name__)


class JobWorker(Worker):
    def __init__(self, backend: Backend) -> None:
        super().__init__(
            backend.tickets.queue, connection=backend.redis, serializer=JSONSerializer, job_monitoring_interval=1
        )
        self._backend = backend
        self._pid = os.getpid()
        self._attempt: Attempt | None = None
        self._busy = False
        self._cause_of_crash = ""

    def execute_job(self, job: Job, queue: Queue) -> None:
        self._busy = True
        # Claimed before the fork, while the ticket is still in transit: a lease or a ticket covers every moment.
        record = self._backend.records.claim(job.args[0])
        if record is None:
            queue.intermediate_queue.remove(job.id)
            job.delete(remove_from_queue=False)
        else:
            self._attempt = record.latest_attempt
            self._cause_of_crash = "its outcome could not be recorded"
            job.args = (*self._attempt, record.kind)
            job.timeout = int(record.max_seconds) + _OVERTIME_SECONDS
            super().execute_job(job, queue)
            self._settle(self._attempt)
        self._busy = False

    def _settle(self, attempt: Attempt) -> None:
        """With the horse gone, leave neither a running job nor files that nothing refers to."""
        records, store = self._backend.records, self._backend.store
        record = records.get(attempt.job_id)
        if record is None:
            store.delete_job(attempt.job_id)
            return
        latest = record.latest_attempt == attempt
        if not (latest and record.status is Status.SUCCEEDED):
            store.delete_attempt(attempt)
        if not latest or record.status is not Status.RUNNING:
            log.info("Job %s: %s", record.id, record.status)
        elif self._stop_requested:
            log.info("Job %s: handed back to the queue", record.id)
            records.hand_back(attempt)
        else:
            log.warning("Job %s: %s", record.id, self._cause_of_crash)
            records.crash(attempt, self._cause_of_crash)

    def main_work_horse(self, job: Job, queue: Queue) -> None:
        end_with_parent(self._pid, by=signal.SIGKILL)
        super().main_work_horse(job, queue)

    def maintain_heartbeats(self, job: Job, execution: Execution) -> None:
        """Once a second: keep the lease, or stop a horse that has lost its job, whatever it is doing."""
        assert self._attempt is not None
        with suppress(RedisError):  # The lease outlasts a short outage, and the fence covers a long one.
            if self._stop_requested or not self._backend.records.renew(self._attempt):
                self.kill_horse()
            super().maintain_heartbeats(job, execution)

    def handle_work_horse_killed(self, job: Job, retpid: int, ret_val: int, rusage: Any) -> None:
        if ret_val is None:  # RQ has reaped the horse itself
            self._cause_of_crash = "its process hung"
        elif os.WIFSIGNALED(ret_val):
            self._cause_of_crash = f"its process was ended by signal {os.WTERMSIG(ret_val)}"
        else:
            self._cause_of_crash = f"its process exited with status {os.WEXITSTATUS(ret_val)}"

    def kill_horse(self, sig: signal.Signals = signal.SIGKILL) -> None:
        # RQ signals the horse's process group, which just after the fork is still our own.
        if self.horse_pid:
            with suppress(ProcessLookupError):
                os.kill(self.horse_pid, sig)

    def request_stop(self, signum: int, frame: FrameType | None) -> None:
        """Stop now and hand the job back, where RQ would wait for it: it may have hours to run."""
        if self._stop_requested:
            return
        self._stop_requested = True
        if not self._busy:
            raise StopRequested
        self.kill_horse()

    def subscribe(self) -> None:
        """Take no RQ commands: jobs are stopped through their records."""
