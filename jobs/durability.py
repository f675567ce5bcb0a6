"""Syncs Redis's changes to disk before a client is told of them."""

import fcntl
import logging
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from redis import Redis, RedisError

from jobs.folder import sync_folder

log = logging.getLogger(__name__)


def append_only_files(folder: Path) -> list[Path]:
    """The files that Redis appends to. Version 6 has one, and later versions have one more during each rewrite."""
    return [*folder.glob("appendonly.aof"), *folder.glob("appendonlydir/*.incr.aof")]


class AppendOnlyLog:
    """The private Redis writes each change to its log before it answers, and we sync the log when that matters.

    With `appendfsync always`, Redis would also wait for the disk at every progress report and heartbeat, and it would
    exit on a full disk, from which jobs could then not be deleted. A shared Redis has no `folder`, and syncs by itself.
    """

    def __init__(self, folder: Path | None = None) -> None:
        self._folder = folder

    def sync(self) -> None:
        for path in append_only_files(self._folder) if self._folder else ():
            # A file that has gone was replaced by a rewrite, which Redis synced first.
            with suppress(FileNotFoundError), path.open("rb") as file:
                if path.parent == self._folder:  # Redis 6 renames a rewritten log without syncing its folder
                    sync_folder(path.parent)
                _flush_to_disk(file.fileno())


def _flush_to_disk(descriptor: int) -> None:
    os.fsync(descriptor)
    if hasattr(fcntl, "F_FULLFSYNC"):  # on macOS, `fsync` leaves data in the drive's own cache
        with suppress(OSError):  # not every file system has it
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)


def warn_unless_durable(redis: Redis) -> None:
    """Warn if a power cut could lose accepted jobs. A hosted Redis may refuse to show its settings."""
    with suppress(RedisError):
        found: Any = redis.config_get("append*")
        if (found.get("appendonly"), found.get("appendfsync")) != ("yes", "always"):
            log.warning(
                "A power cut at the Redis server could lose accepted jobs. "
                "Give it `appendonly yes` and `appendfsync always`."
            )
