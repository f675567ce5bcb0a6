"""Ends a job that is still compiling at `max_seconds`. LLVM cannot be interrupted, so the system ends the process."""

import signal

from jobs.records import ErrorCode, JobError

SIGNAL = signal.SIGPROF
# The timer counts processor time, so a small model always gets to its result, even on a busy machine.
_GRACE_SECONDS = 2.0


def impose(seconds_left: float) -> None:
    signal.setitimer(signal.ITIMER_PROF, max(seconds_left, 0) + _GRACE_SECONDS)


def lift() -> None:
    signal.setitimer(signal.ITIMER_PROF, 0)


def error(max_seconds: float) -> JobError:
    message = (
        f"The model was still being compiled after {max_seconds:g} s. Raise `max_seconds`, or write repeated terms as "
        "one on an array, as `prev(x, lags=n) @ w` does for lags."
    )
    return JobError(code=ErrorCode.TIMED_OUT, message=message)
