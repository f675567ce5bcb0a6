"""Keeps the workers running, and returns to the queue the jobs of any worker that died, on any machine."""

from __future__ import annotations

import gc
import logging
import multiprocessing
import os
import signal
import sys
import time
from multiprocessing.process import BaseProcess

import numpy as np
from redis import RedisError

from bayesd.draws import Draws, Variable
from bayesd.warm import warm_up
from jobs.backend import Backend
from jobs.netcdf import to_netcdf
from worker.attempt import shared_backend
from worker.lifeline import end_with_parent
from worker.rq_worker import JobWorker

_ROUND_SECONDS = 1.0
_STOP_SECONDS = 5.0
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
log = logging.getLogger(__name__)


def supervise() -> None:
    """Run until SIGINT or SIGTERM."""
    backend = shared_backend()
    _prepare_to_fork()
    for number in _STOP_SIGNALS:
        signal.signal(number, lambda *_: sys.exit())
    workers: list[BaseProcess] = []
    in_transit: set[str] | None = None
    try:
        while True:
            try:
                in_transit = _recover(backend, in_transit)
                workers = [worker for worker in workers if worker.is_alive()]
                while len(workers) < backend.settings.workers:
                    workers.append(_start_worker())
                backend.tickets.announce_workers()
            except RedisError as error:
                log.warning("Waiting for Redis: %s", error)
            time.sleep(_ROUND_SECONDS)
    finally:
        _stop(workers)


def _prepare_to_fork() -> None:
    """Whatever is loaded here is loaded once, for every worker and every job."""
    log.info("Loading the samplers. The first start compiles them, which takes about a minute; jobs queue meanwhile.")
    warm_up()
    to_netcdf(Draws({"x": Variable((), np.zeros((1, 1)))})).close()
    # A collection in a child would touch, and so copy, every page of inherited objects.
    gc.collect()
    gc.freeze()
    log.info("Ready to run jobs.")


def _recover(backend: Backend, in_transit_before: set[str] | None) -> set[str]:
    """Requeue what dead workers held. Returns the tickets now in transit, to be given back in the next round."""
    for attempt in backend.records.abandoned():
        log.warning("Job %s: its worker is gone", attempt.job_id)
        backend.records.crash(attempt, "its worker was lost")
    in_transit = backend.tickets.in_transit()
    for ticket_id in in_transit if in_transit_before is None else in_transit & in_transit_before:
        backend.tickets.reissue(ticket_id)
    return in_transit


def _start_worker() -> BaseProcess:
    worker = multiprocessing.get_context("fork").Process(target=_work, args=(os.getpid(),), name="worker")
    worker.start()
    return worker


def _work(supervisor_pid: int) -> None:
    end_with_parent(supervisor_pid, by=signal.SIGTERM)
    JobWorker(shared_backend()).work(logging_level="ERROR")


def _stop(workers: list[BaseProcess]) -> None:
    for number in _STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    for worker in workers:
        worker.terminate()
    deadline = time.monotonic() + _STOP_SECONDS
    for worker in workers:
        worker.join(max(0.0, deadline - time.monotonic()))
        worker.kill()
