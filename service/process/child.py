"""A child process that runs for as long as `bayesd serve` does, and no longer."""

import logging
import subprocess
import time
from collections.abc import Sequence
from typing import IO

# The shell becomes the program, leaving behind a watcher of the pipe on its standard input. When the pipe closes,
# as it does even if we are killed, the watcher sends SIGTERM to the program's own process group.
_ON_A_LIFELINE = ["/bin/sh", "-c", 'exec 3<&0; (read -r _ <&3; kill 0) & exec "$@"', "sh"]
_RESTART_SECONDS = 3.0
_STOP_SECONDS = 15.0
log = logging.getLogger(__name__)


class Child:
    def __init__(
        self,
        name: str,
        command: list[str],
        output: IO[bytes] | None = None,
        descriptors: Sequence[int] = (),
        umask: int = -1,
    ) -> None:
        self._name = name
        self._command = command
        self._output = output
        self._descriptors = descriptors
        self._umask = umask
        self._start()

    @property
    def running(self) -> bool:
        return self._process.poll() is None

    def keep_running(self) -> None:
        if not self.running and time.monotonic() - self._started_at > _RESTART_SECONDS:
            log.warning("%s ended with status %s: starting it again.", self._name, self._process.returncode)
            self.stop()
            self._start()

    def stop(self) -> None:
        assert self._process.stdin is not None
        self._process.stdin.close()
        try:
            self._process.wait(_STOP_SECONDS)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()

    def _start(self) -> None:
        self._started_at = time.monotonic()
        # A separate session shields it from Ctrl-C, so that workers can requeue their jobs before Redis stops.
        self._process = subprocess.Popen(
            [*_ON_A_LIFELINE, *self._command],
            stdin=subprocess.PIPE,
            stdout=self._output,
            stderr=self._output,
            pass_fds=self._descriptors,
            umask=self._umask,
            start_new_session=True,
        )
