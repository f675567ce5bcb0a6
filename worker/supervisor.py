"""Keeps the workers running, and returns to the queue the jobs of any worker that died, on any machine."""

import errno
import logging
import multiprocessing
import os
import secrets
import signal
import sys
import time

import numpy as np
from redis import RedisError

from bayesd.core.draws import Draws, Variable
from bayesd.entry_points.warm import warm_up
from bayesd.execution.checkpoint import code_digest
from jobs.backend import Backend
from jobs.netcdf import to_netcdf
from jobs.records import Attempt
from jobs.sweep import sweep
from worker.attempt import shared_backend
from worker.cleanup import tidy_all
from worker.parent_death import end_with_parent
from worker.rq_worker import GRACE_SECONDS, JobWorker

_ROUND_SECONDS = 1.0
_STORE_CHECK_SECONDS = 5.0
_API_START_SECONDS = 10.0  # an API that starts together with the workers may mark a new store after they first look
_STOP_SECONDS = GRACE_SECONDS + 3
# No lease can be renewed during a Redis outage, so live workers get this long afterwards to renew theirs.
_RENEWAL_SECONDS = 3.0
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
log = logging.getLogger(__name__)


class _Worker:
    """A worker process. Its latest attempt is in shared memory, so its job is requeued at once if it dies."""

    def __init__(self) -> None:
        context = multiprocessing.get_context("fork")
        self._latest = context.Array("c", 64, lock=False)
        self.process = context.Process(target=self._work, args=(os.getpid(),), name="worker")
        self.process.start()

    @property
    def latest_attempt(self) -> Attempt | None:
        job_id, _, number = self._latest.value.decode().partition(":")
        return Attempt(job_id, int(number)) if number else None

    def _announce(self, attempt: Attempt) -> None:
        self._latest.value = f"{attempt.job_id}:{attempt.number}".encode()

    def _work(self, supervisor_pid: int) -> None:
        end_with_parent(supervisor_pid, by=signal.SIGTERM)
        try:
            JobWorker(shared_backend(), self._announce).work(logging_level="ERROR")
        except RedisError as error:
            log.warning("A worker stops without Redis: %s", error)


class _StoreCheck:
    def __init__(self, backend: Backend) -> None:
        self._store = backend.store
        self._good_until, self._fault = 0.0, ""
        self._quiet_until = time.monotonic() + _API_START_SECONDS

    def is_usable(self) -> bool:
        if time.monotonic() < self._good_until:
            return True
        try:
            self._store.check_in_use()
            self._store.probe()
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT):  # jobs wait for space, which the sweep may free
                return True
            if str(error) != self._fault and time.monotonic() >= self._quiet_until:
                log.warning("No job is taken, as the store cannot be used: %s", error)
                self._fault = str(error)
            return False
        self._good_until, self._fault = time.monotonic() + _STORE_CHECK_SECONDS, ""
        return True


def supervise() -> None:
    """Run until SIGINT or SIGTERM."""
    backend = shared_backend()
    for number in _STOP_SIGNALS:
        signal.signal(number, lambda *_: sys.exit())
    workers: list[_Worker] = []
    leases_count_from, store = 0.0, _StoreCheck(backend)
    in_transit: set[str] | None = None
    name = secrets.token_hex(8)
    try:
        while True:
            try:
                if time.monotonic() >= leases_count_from:
                    for attempt in backend.records.abandoned():
                        _give_up(backend, attempt)
                in_transit = _reissue_lost_tickets(backend, in_transit)
                _remove_dead(backend, workers)
                if store.is_usable():  # checked first, so that no file is taken to be deleted from an unusable store
                    workers += [_Worker() for _ in range(backend.settings.workers - len(workers))]
                    tidy_all(backend)
                    sweep(backend)  # before the next step, which a full Redis refuses
                    backend.tickets.announce_workers(name, len(workers))
            except RedisError as error:
                log.warning("Waiting for Redis: %s", error)
                leases_count_from = time.monotonic() + _RENEWAL_SECONDS
            time.sleep(_ROUND_SECONDS)
    finally:
        _stop(workers)


def prepare_to_fork() -> None:
    """Load the samplers once, for every worker and every job to inherit."""
    log.info("Loading the samplers. The first start compiles them, which takes about a minute; jobs queue meanwhile.")
    code_digest()  # of the code that is loaded, which an upgrade may replace on disk before we stop
    warm_up()
    to_netcdf(Draws({"x": Variable((), np.zeros((1, 1)))})).close()
    log.info("Ready to run jobs.")


def _remove_dead(backend: Backend, workers: list[_Worker]) -> None:
    for dead in [worker for worker in workers if not worker.process.is_alive()]:
        if attempt := dead.latest_attempt:
            _give_up(backend, attempt)
        workers.remove(dead)


def _give_up(backend: Backend, attempt: Attempt) -> None:
    """Requeue or fail the job of a lost worker. This changes nothing if the attempt had already ended."""
    log.warning("The worker of attempt %d is gone", attempt.number, extra={"job_id": attempt.job_id})
    backend.records.crash(attempt, "its worker was lost")


def _reissue_lost_tickets(backend: Backend, in_transit_before: set[str] | None) -> set[str]:
    """Reissue the tickets that have been in transit for a round. Return those in transit now, for the next round."""
    in_transit = backend.tickets.in_transit()
    for ticket_id in in_transit if in_transit_before is None else in_transit & in_transit_before:
        backend.tickets.reissue(ticket_id)
    return in_transit


def _stop(workers: list[_Worker]) -> None:
    for number in _STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    for worker in workers:
        worker.process.terminate()
    deadline = time.monotonic() + _STOP_SECONDS
    for worker in workers:
        worker.process.join(max(0.0, deadline - time.monotonic()))
        worker.process.kill()
