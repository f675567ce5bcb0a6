"""Ends a job's process once it holds too much memory.

A limit on address space would count what threads and the compiler only reserve, and macOS ignores it.
"""

import os
import resource
import sys
import threading
import time

from jobs.records import ErrorCode, JobError

EXIT_STATUS = 86
_LOOK_SECONDS = 0.05
_RUSAGE_UNITS_IN_MB = 2**20 if sys.platform == "darwin" else 2**10


def peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / _RUSAGE_UNITS_IN_MB


def exit_beyond(megabytes: int) -> None:
    def watch() -> None:
        while peak_megabytes() <= megabytes:
            time.sleep(_LOOK_SECONDS)
        os._exit(EXIT_STATUS)

    threading.Thread(target=watch, name="memory", daemon=True).start()


def memory_error(megabytes: int) -> JobError:
    message = (
        f"The job needed more memory than its worker allows (`max_worker_memory_mb` is {megabytes}). "
        "Send less data, or ask for fewer draws or chains."
    )
    return JobError(code=ErrorCode.OUT_OF_MEMORY, message=message)
