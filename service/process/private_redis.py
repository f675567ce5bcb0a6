"""The Redis that `bayesd serve` starts when it is given none."""

import fcntl
import shutil
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from redis import Redis, RedisError

from service.process.child import Child

# With the default, `everysec`, Redis answers before it has written a change if the disk is busy, and a kill loses it.
PERSISTENCE = ("--appendonly", "yes", "--appendfsync", "no", "--save", "")
_LOCK_SECONDS = 3.0


@contextmanager
def private_redis(folder: Path) -> Iterator[tuple[str, Child]]:
    """Run a Redis that keeps its data in `folder`; gives its URL and its process."""
    program = _find_program()
    folder.mkdir(parents=True, exist_ok=True)
    log_path = folder / "redis.log"
    # A socket's path may have about 100 characters, which the data folder or macOS's TMPDIR can use up.
    with log_path.open("ab") as log, tempfile.TemporaryDirectory(prefix="bayesd-", dir="/tmp") as socket_folder:
        # Redis inherits the log and with it the lock, which so lasts until Redis has written its last byte.
        _lock(log, folder)
        socket = f"{socket_folder}/redis.sock"
        options = ["--port", "0", "--unixsocket", socket, "--dir", str(folder), *PERSISTENCE]
        process = Child("Redis", [program, *options], output=log)
        try:
            url = f"unix://{socket}"
            while not _answers(url):
                if not process.running:
                    raise SystemExit(f"Redis did not start. The reason is at the end of {log_path}.")
                time.sleep(0.02)
            yield url, process
        finally:
            process.stop()


def _find_program() -> str:
    program = shutil.which("redis-server") or shutil.which("valkey-server")
    if program is None:
        install = "brew install redis" if sys.platform == "darwin" else "sudo apt-get install redis-server"
        raise SystemExit(f"There is no redis-server or valkey-server on PATH. Run `{install}`, or give --redis-url.")
    return program


def _lock(file: IO[bytes], folder: Path) -> None:
    """Waits a little, because the Redis of a server that was just killed needs a moment to stop."""
    deadline = time.monotonic() + _LOCK_SECONDS
    while time.monotonic() < deadline:
        with suppress(BlockingIOError):
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return
        time.sleep(0.1)
    raise SystemExit(f"Another `bayesd serve` is using {folder.parent}. Stop it, or give another --data-dir.")


def _answers(url: str) -> bool:
    try:
        with Redis.from_url(url) as redis:
            return bool(redis.ping())
    except RedisError:
        return False
