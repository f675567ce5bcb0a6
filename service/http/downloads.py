"""Responses that are streamed from files."""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import BinaryIO

from fastapi.responses import StreamingResponse


def download(
    pieces: Iterator[bytes], opened: AbstractContextManager[object], media_type: str, file_name: str | None
) -> StreamingResponse:
    """`opened` is closed after the last piece. The name must be safe in a header."""

    def then_close() -> Iterator[bytes]:
        with opened:
            yield from pieces

    headers = {"Content-Disposition": f'attachment; filename="{file_name}"'} if file_name else {}
    return StreamingResponse(then_close(), media_type=media_type, headers=headers)


def pieces_of(file: BinaryIO) -> Iterator[bytes]:
    file.seek(0)
    while piece := file.read(2**20):
        yield piece
