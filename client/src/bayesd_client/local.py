"""A private service that lives as long as this process."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
import weakref
from pathlib import Path

import httpx

from bayesd_client.errors import Unreachable

_START_SECONDS = 600  # a first start compiles the samplers
# The pipe also closes when this process is killed, as a notebook's kernel often is.
_UNTIL_INPUT_ENDS = 'exec 3<&0; (read -r _ <&3; kill $$) & exec "$@"'


def _stop(process: subprocess.Popen[bytes], folder: str) -> None:
    process.communicate()
    shutil.rmtree(folder, ignore_errors=True)


class LocalService:
    def __init__(self, data_dir: str | os.PathLike[str] | None) -> None:
        program = shutil.which("bayesd") or shutil.which("bayesd", path=Path(sys.executable).parent)
        if program is None:
            raise Unreachable("No `bayesd` is on the PATH. Install the service, or give a Client the URL of one.")
        folder = tempfile.mkdtemp(prefix="bayesd-local-")
        command = [program, "serve", "--port", "0", "--data-dir", os.path.abspath(data_dir or f"{folder}/data")]
        # The user's settings may name a shared queue, store or key.
        settings = {name: value for name, value in os.environ.items() if not re.match("BAYESD_(?!MAX_|WORKERS$)", name)}
        self._log = Path(folder, "log")
        with self._log.open("w") as log:
            self._process = subprocess.Popen(
                ["sh", "-c", _UNTIL_INPUT_ENDS, "sh", *command],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                cwd=folder,
                env=settings,
                start_new_session=True,  # interrupting a cell must not stop it
            )
        self.stop = weakref.finalize(self, _stop, self._process, folder)
        self.url = self._ready_url()

    def _ready_url(self) -> str:
        deadline = time.monotonic() + _START_SECONDS
        while self._process.poll() is None and time.monotonic() < deadline:
            found = re.search(r"Listening on (\S+)", self._log.read_text())
            if found and httpx.get(f"{found[1]}/readyz", trust_env=False, timeout=60).is_success:
                return found[1]
            time.sleep(0.1)
        log_tail = self._log.read_text()[-2000:]
        self.stop()
        raise Unreachable(f"The private bayesd did not start:\n{log_tail}")
