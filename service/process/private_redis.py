"""The Redis that `bayesd serve` starts when it is given none."""

import fcntl
import logging
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from redis import Redis, RedisError

from jobs.durability import append_only_files
from jobs.folder import PRIVATE_UMASK, make_folder, make_private, sync_folder
from service.process.child import Child

# With the default, `everysec`, Redis answers before it has written a change if the disk is busy, and a kill loses it.
# With `no` it writes first, and `AppendOnlyLog` does the syncing.
PERSISTENCE = ("--appendonly", "yes", "--appendfsync", "no", "--save", "")
_LOCK_SECONDS = 3.0


@contextmanager
def private_redis(folder: Path) -> Iterator[tuple[str, Child]]:
    """Run a Redis that keeps its data in `folder`, and yield its URL and its process."""
    program = _find_program()
    make_folder(folder)
    make_private(folder)
    log_path = folder / "redis.log"
    log_path.touch(0o666 & ~PRIVATE_UMASK)
    # A socket's path may have about 100 characters, which the data folder or macOS's TMPDIR can use up.
    with log_path.open("ab") as log, tempfile.TemporaryDirectory(prefix="bayesd-", dir="/tmp") as socket_folder:
        # Redis inherits the log file and with it the lock, which therefore lasts until Redis has written its last byte.
        _lock(log, folder)
        _cut_zeros(folder)
        socket = f"{socket_folder}/redis.sock"
        options = ["--port", "0", "--unixsocket", socket, "--dir", str(folder), *PERSISTENCE]
        process = Child("Redis", [program, *options], output=log, umask=PRIVATE_UMASK)
        try:
            url = f"unix://{socket}"
            while not _answers(url):
                if not process.running:
                    log_tail = "\n".join(log_path.read_text(errors="replace").splitlines()[-3:])
                    hint = "It must be the program that wrote the folder, or a later version of it."
                    raise SystemExit(f"Redis did not start. {hint} {log_path} ends:\n{log_tail}")
                time.sleep(0.02)
            sync_folder(folder)  # so that the name of the new append-only file survives a power cut
            yield url, process
        finally:
            process.stop()


def _cut_zeros(folder: Path) -> None:
    """Truncate the zeros that a power cut can leave at the end of the log.

    Redis refuses them, but accepts a short file.
    """
    for path in append_only_files(folder):
        with path.open("r+b") as file:
            size = end = file.seek(0, os.SEEK_END)
            while end:
                start = file.seek(max(end - 2**16, 0))
                end = start + len(file.read(end - start).rstrip(b"\0"))
                if end > start:
                    break
            # Redis 6 may end the file with a snapshot's checksum, whose last bytes can legitimately be zero.
            if size > end and (path.name != "appendonly.aof" or size - end > 8):
                logging.getLogger(__name__).warning("Redis's last changes were lost, as in a power cut: %s", path)
                file.truncate(end)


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
