"""A CRC-32 at the start of each stored file, checked whenever the file is read.

Being inside the file, it is written atomically with the content, in a folder and on S3. Being at the start, no damage
can make a file look like one that was stored without a checksum: those are recognised by their own first bytes.
"""

import io
import os
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, BinaryIO, cast

from pydantic import BaseModel

from jobs import FORMAT_VERSION
from jobs.damage import Damaged, decoding

# HDF5 and zip programs both skip a header of this size, so stored files still open in them.
_HEADER_BYTES = 512
_HDF5_AND_ZIP_SIGNATURES = (b"\x89HDF\r\n\x1a\n", b"PK\x03\x04")
# JSON is wrapped and unwrapped as bytes, so that a large document never becomes objects just to be passed on.
_ENVELOPE = b'{"format":%d,"crc32":"%%08x","content":' % FORMAT_VERSION
_ENVELOPE_WITHOUT_CHECKSUM = b'{"format":1,"content":'


class _AnyObject(BaseModel):
    """Accepts any JSON object, and so rejects a truncated one."""


def wrap_json(content: bytes) -> bytes:
    return b"".join((_ENVELOPE % zlib.crc32(content), content, b"}"))


def unwrap_json(stored: bytes, what: str) -> bytes:
    if stored.startswith(_ENVELOPE_WITHOUT_CHECKSUM):
        with decoding(what):
            _AnyObject.model_validate_json(stored)
        return stored[len(_ENVELOPE_WITHOUT_CHECKSUM) : -1]
    content = stored[len(_ENVELOPE % 0) : -1]
    if not (stored.startswith(_ENVELOPE % zlib.crc32(content)) and stored.endswith(b"}")):
        raise Damaged(what)
    return content


@contextmanager
def adding_checksum(file: BinaryIO) -> Iterator[BinaryIO]:
    """Yield a file to write the content to, and write the header once the content is complete."""
    file.write(bytes(_HEADER_BYTES))
    yield cast(BinaryIO, _Content(file, owns_file=False))
    header = _header_for(file)
    file.seek(0)
    file.write(header)
    file.seek(0)


def verified(file: BinaryIO, what: str) -> BinaryIO:
    """The file's content, open at its start. The whole file is checked now, before a download of it can begin."""
    with ExitStack() as on_failure:
        on_failure.enter_context(file)
        header = file.read(_HEADER_BYTES)
        if header.startswith(_HDF5_AND_ZIP_SIGNATURES):
            content = file
        elif header == _header_for(file):
            content = cast(BinaryIO, _Content(file, owns_file=True))
        else:
            raise Damaged(what)
        content.seek(0)
        on_failure.pop_all()
    return content


def _header_for(file: BinaryIO) -> bytes:
    file.seek(_HEADER_BYTES)
    checksum = size = 0
    while piece := file.read(2**18):
        checksum, size = zlib.crc32(piece, checksum), size + len(piece)
    return (b"bayesd crc32=%08x bytes=%d\n" % (checksum, size)).ljust(_HEADER_BYTES, b"\0")


class _Content(io.BufferedIOBase):
    """What follows the header, as a file of its own."""

    def __init__(self, file: Any, *, owns_file: bool) -> None:
        self._file, self._owns_file = file, owns_file

    def readable(self) -> bool:
        return True

    def writable(self) -> bool:
        return bool(self._file.writable())

    def seekable(self) -> bool:
        return True

    def read(self, size: int | None = -1) -> bytes:
        return self._file.read(size)

    def readinto(self, buffer: Any) -> int:
        return self._file.readinto(buffer)

    def write(self, buffer: Any) -> int:
        return self._file.write(buffer)

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        return self._file.seek(offset + _HEADER_BYTES * (whence == os.SEEK_SET), whence) - _HEADER_BYTES

    def truncate(self, size: int | None = None) -> int:
        return self._file.truncate(None if size is None else size + _HEADER_BYTES) - _HEADER_BYTES

    def close(self) -> None:
        if self._owns_file:
            self._file.close()
        super().close()
