"""A bayesd service for the length of a benchmark."""

import argparse
import os
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import httpx

DEFAULT_COMMAND = Path(__file__).resolve().parent.parent / ".venv" / "bin" / "bayesd"
START_SECONDS = 600  # a first start compiles the samplers
STOP_SECONDS = 30


def add_server_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--bayesd", default=DEFAULT_COMMAND, help="the bayesd command (default: the checkout's)")
    parser.add_argument("--url", help="use this running service, as it is configured, instead of starting one")


@contextmanager
def running_server(
    command: str | Path = DEFAULT_COMMAND,
    *,
    url: str | None = None,
    workers: int = 1,
    env: Mapping[str, str] | None = None,
    cores: Collection[int] | None = None,
) -> Iterator[str]:
    """Yield the address of a ready service: `url` if given, else a new one with an empty data folder."""
    if url:
        yield url.rstrip("/")
        return
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    # The caller's own settings could point the service at a real queue or store.
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("BAYESD_")}
    with tempfile.TemporaryDirectory(prefix="bayesd-") as folder, Path(folder, "log").open("w") as log:
        process = subprocess.Popen(
            [command, "serve", "--port", str(port), "--data-dir", f"{folder}/data", "--workers", str(workers)],
            env={**inherited, **(env or {})},
            stdout=log,
            stderr=subprocess.STDOUT,
            start_new_session=True,
            preexec_fn=partial(os.sched_setaffinity, 0, cores) if cores else None,
        )
        try:
            if not _becomes_ready(url, process):
                raise RuntimeError(f"bayesd did not become ready:\n{Path(log.name).read_text()[-4000:]}")
            yield url
        finally:
            _stop(process)


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def _becomes_ready(url: str, process: subprocess.Popen[bytes]) -> bool:
    deadline = time.monotonic() + START_SECONDS
    with httpx.Client(trust_env=False) as client:
        while process.poll() is None and time.monotonic() < deadline:
            try:
                if client.get(f"{url}/readyz").is_success:
                    client.post(
                        f"{url}/v1/batch", json={"requests": []}, timeout=60
                    )  # the compute processes start later
                    return True
            except httpx.TransportError:
                pass  # not listening yet
            time.sleep(0.2)
    return False


def _stop(process: subprocess.Popen[bytes]) -> None:
    process.terminate()
    try:
        process.wait(STOP_SECONDS)
    except subprocess.TimeoutExpired:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()
