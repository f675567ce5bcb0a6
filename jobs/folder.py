"""Files in a folder. Each appears whole or not at all, and is on the disk when its write returns."""

import errno
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO


class Folder:
    def __init__(self, root: str) -> None:
        self._root = Path(root).expanduser().absolute()

    @contextmanager
    def writing(self, path: str) -> Iterator[BinaryIO]:
        target = self._root / path
        partial = target.with_name(f"{target.name}.{secrets.token_hex(4)}.partial")
        _make_folder(target.parent)
        try:
            with partial.open("w+b") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            partial.replace(target)
        except BaseException:
            partial.unlink(missing_ok=True)
            raise
        _sync_folder(target.parent)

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

    def delete(self, folder: str) -> None:
        shutil.rmtree(self._root / folder, onerror=_unless_raced)


def _make_folder(folder: Path) -> None:
    if not folder.is_dir():
        _make_folder(folder.parent)
        folder.mkdir(exist_ok=True)
        _sync_folder(folder.parent)


def _sync_folder(folder: Path) -> None:
    """A name survives a power cut only once the folder that holds it is synced."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _unless_raced(_function: Any, _path: str, failure: Any) -> None:
    """Another process may be deleting too, or still writing; a worker removes what it wrote too late."""
    if failure[1].errno not in (errno.ENOENT, errno.ENOTEMPTY):
        raise failure[1]
