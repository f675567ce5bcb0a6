"""Finds what an Arrow IPC file or stream would unpack to, without unpacking it.

pyarrow does not tell these sizes, so they are read from the messages' FlatBuffers. The numbers of the fields are those
of Message.fbs and File.fbs in Arrow's format specification.
"""

import struct
from collections.abc import Iterator
from typing import NamedTuple

import pyarrow as pa

from bayesd.datasets.formats import ARROW_FILE

_END_OF_STREAM = b"\xff\xff\xff\xff\0\0\0\0"
_MESSAGE_HEADER, _DICTIONARY_DATA = 2, 1
_BATCH_LENGTH, _BATCH_BUFFERS, _BATCH_COMPRESSION = 0, 2, 3
_FOOTER_DICTIONARIES, _FOOTER_BATCHES = 2, 3


class Extent(NamedTuple):
    rows: int
    unpacked_bytes: int


def extent_of(content: bytes) -> Extent:
    rows = size = 0
    for message in _messages_of_file(content) if content.startswith(ARROW_FILE) else _messages_of_stream(content):
        if message.type == "schema":
            continue
        batch = _FlatTable(message.metadata.to_pybytes(), 0).child(_MESSAGE_HEADER)
        if message.type == "dictionary":
            batch = batch.child(_DICTIONARY_DATA)
        else:
            rows += max(batch.integer(_BATCH_LENGTH), 0)
        for offset, length in batch.structs(_BATCH_BUFFERS, "<QQ"):
            # A compressed buffer begins with its unpacked length, or with -1 if it was left as it is.
            is_compressed = length and batch.has(_BATCH_COMPRESSION)
            size += max(length, *struct.unpack_from("<q", message.body, offset)) if is_compressed else length
    return Extent(rows, size)


def _messages_of_stream(content: bytes) -> Iterator[pa.Message]:
    """A stream that is cut between two batches, or followed by another, would silently give too few rows."""
    source, position = pa.BufferReader(content), 0
    for message in pa.MessageReader.open_stream(source):
        position = source.tell()
        yield message
    if content[position : position + len(_END_OF_STREAM) + 1] != _END_OF_STREAM:
        raise ValueError("the stream does not end with its end-of-stream marker")


def _messages_of_file(content: bytes) -> Iterator[pa.Message]:
    """Follow the footer, as the reader does. It may list one message many times."""
    end = len(content) - len(b"size" + b"ARROW1")
    footer = _FlatTable(content[end - struct.unpack_from("<I", content, end)[0] : end], 0)
    for field in (_FOOTER_DICTIONARIES, _FOOTER_BATCHES):
        for offset, _, _ in footer.structs(field, "<QQQ"):
            yield pa.ipc.read_message(pa.py_buffer(content)[offset:])


class _FlatTable:
    """The FlatBuffers table that the offset at `pointer` leads to."""

    def __init__(self, buffer: bytes, pointer: int) -> None:
        self._buffer = buffer
        self._start = pointer + self._read("<I", pointer)
        self._vtable = self._start - self._read("<i", self._start)

    def _read(self, layout: str, position: int) -> int:
        return int(struct.unpack_from(layout, self._buffer, position)[0])

    def _offset(self, field: int) -> int:
        entry = 4 + 2 * field
        return self._read("<H", self._vtable + entry) if entry < self._read("<H", self._vtable) else 0

    def has(self, field: int) -> bool:
        return self._offset(field) > 0

    def integer(self, field: int) -> int:
        return self._read("<q", self._start + self._offset(field)) if self.has(field) else 0

    def child(self, field: int) -> "_FlatTable":
        return _FlatTable(self._buffer, self._start + self._offset(field))

    def structs(self, field: int, layout: str) -> Iterator[tuple[int, ...]]:
        if not self.has(field):
            return iter(())
        pointer = self._start + self._offset(field)
        vector = pointer + self._read("<I", pointer)
        end = vector + 4 + self._read("<I", vector) * struct.calcsize(layout)
        return struct.iter_unpack(layout, self._buffer[vector + 4 : end])
