"""Files in a local folder. Writes are atomic and are synced to disk, and only this user can read the files."""

import errno
import logging
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

PRIVATE_UMASK = 0o077
log = logging.getLogger(__name__)


class Folder:
    def __init__(self, root: str) -> None:
        self._root = Path(root).expanduser().absolute()

    @contextmanager
    def writing(self, path: str) -> Iterator[BinaryIO]:
        target = self._root / path
        partial = target.with_name(f"{target.name}.{secrets.token_hex(4)}.partial")
        make_folder(target.parent)
        try:
            with open(partial, "w+b", opener=_open_private) as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            partial.replace(target)
        except BaseException:
            partial.unlink(missing_ok=True)
            raise
        sync_folder(target.parent)

    def write(self, path: str, content: bytes) -> None:
        with self.writing(path) as file:
            file.write(content)

    def save(self, path: str, source: BinaryIO) -> None:
        with self.writing(path) as file:
            shutil.copyfileobj(source, file, 2**20)

    def copy(self, source: str, target: str) -> None:
        with self.open(source) as file:
            self.save(target, file)

    def read(self, path: str) -> bytes:
        return (self._root / path).read_bytes()

    def open(self, path: str) -> BinaryIO:
        return (self._root / path).open("rb")

    def names(self, folder: str) -> list[str]:
        with suppress(FileNotFoundError):
            return os.listdir(self._root / folder)
        return []

    def size(self, folder: str) -> int:
        total = 0
        for parent, _, names in os.walk(self._root / folder):
            with suppress(FileNotFoundError):  # being deleted
                total += sum(os.stat(f"{parent}/{name}").st_size for name in names)
        return total

    def make_private(self, folder: str) -> None:
        make_private(self._root / folder)

    def delete(self, folder: str) -> None:
        shutil.rmtree(self._root / folder, onerror=_unless_raced)

    def delete_if_empty(self, folder: str) -> None:
        with suppress(OSError):
            (self._root / folder).rmdir()


def _open_private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o666 & ~PRIVATE_UMASK)


def make_private(folder: Path) -> None:
    """Remove other users' access to an existing folder, and so to everything in it."""
    try:
        if folder.is_dir() and (mode := folder.stat().st_mode) & PRIVATE_UMASK:
            folder.chmod(mode & ~PRIVATE_UMASK)
    except OSError as error:
        log.warning("Other users of this machine may be able to read %s: %s", folder, error)


def make_folder(folder: Path) -> None:
    if not folder.is_dir():
        make_folder(folder.parent)
        folder.mkdir(0o777 & ~PRIVATE_UMASK, exist_ok=True)
        sync_folder(folder.parent)


def sync_folder(folder: Path) -> None:
    """Sync a folder. A new file name survives a power cut only after that."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _unless_raced(_function: Any, _path: str, failure: Any) -> None:
    """Ignore errors from another process that is deleting or still writing. A worker removes its own late files."""
    if failure[1].errno not in (errno.ENOENT, errno.ENOTEMPTY):
        raise failure[1]
