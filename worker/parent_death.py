"""Ties a forked process to its parent's life, on Linux and macOS alike."""

import os
import signal
import threading
import time


def end_with_parent(parent_pid: int, by: signal.Signals) -> None:
    """Send this process the signal `by` once its parent has exited, for whatever reason."""

    def watch() -> None:
        while os.getppid() == parent_pid:
            time.sleep(0.25)
        os.kill(os.getpid(), by)

    threading.Thread(target=watch, name="parent death", daemon=True).start()
