"""Reuses RQ's work horse (the forked process) for the next job.

A fork and its page faults would take a third of a small job's time.
"""

import json
import os
import signal
import socket
from abc import ABC, abstractmethod
from contextlib import suppress
from typing import Any

from rq import Queue, Worker
from rq.executions import Execution
from rq.job import Job


class ReusingWorker(Worker, ABC):
    """Replaces the horse once it has been sent a signal or `may_go_on` is false, so that no job inherits a fault."""

    _channel: socket.socket | None = None  # to the horse
    _kept_pid = 0
    _was_signalled = False

    @abstractmethod
    def may_go_on(self, job: Job) -> bool:
        """Whether the horse may run another job. It is called in the horse, after each job."""

    def fork_work_horse(self, job: Job, queue: Queue) -> None:
        if self._channel and not self._was_signalled and self._handed_over(self._channel, job):
            self._horse_pid = self._kept_pid
            return
        self._end_kept_horse()
        self._channel, self._horse_end = socket.socketpair()
        super().fork_work_horse(job, queue)
        self._horse_end.close()
        self._kept_pid, self._was_signalled = self._horse_pid, False

    def _handed_over(self, channel: socket.socket, job: Job) -> bool:
        assert self.execution
        with suppress(OSError):  # the horse has died meanwhile
            channel.recv(1)
            channel.sendall(json.dumps([job.id, job.args, job.timeout, self.execution.id]).encode() + b"\n")
            return True
        return False

    def _end_kept_horse(self) -> None:
        if self._channel:
            self._channel.close()
            self._channel = None
            os.kill(self._kept_pid, signal.SIGKILL)
            os.waitpid(self._kept_pid, 0)

    def wait_for_horse(self) -> Any:
        """RQ interrupts this every second, so the horse's "done" byte is left unread until the next job."""
        with suppress(ConnectionResetError):
            if self._channel and self._channel.recv(1, socket.MSG_PEEK):
                return self._horse_pid, os.EX_OK, None
        self._channel = None
        return super().wait_for_horse()

    def kill_horse(self, sig: signal.Signals = signal.SIGKILL) -> None:
        # RQ signals the horse's process group, which just after the fork is still our own.
        if self.horse_pid:
            self._was_signalled = True
            with suppress(ProcessLookupError):
                os.kill(self.horse_pid, sig)

    def perform_job(self, job: Job, queue: Queue, execution: Execution) -> bool:
        """In the horse: run this job, and then each further job that the worker sends."""
        assert self._channel
        self._channel.close()
        tickets = self._horse_end.makefile("rb")
        while super().perform_job(job, queue, execution) and self.may_go_on(job):
            self.setup_work_horse_signals()
            self._horse_end.sendall(b".")
            if not (ticket := tickets.readline()):  # the worker has gone
                break
            job_id, args, timeout, execution_id = json.loads(ticket)
            job = self.job_class.fetch(job_id, self.connection, self.serializer)
            _ = job.func_name  # RQ decodes a job on first use, which would undo the next line if it came later
            job.args, job.timeout = tuple(args), timeout
            self.executions.clear()
            self.execution = execution = Execution.fetch(execution_id, job_id, self.connection)
        return True
