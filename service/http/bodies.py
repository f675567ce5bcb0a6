"""Reads and writes bodies.

JSON goes through Pydantic's compiled code, as FastAPI's is six times slower on large ones.
"""

import gzip
import io
import zlib
from collections.abc import Mapping
from typing import TypeVar

from fastapi import HTTPException, Request, Response
from fastapi.concurrency import run_in_threadpool
from pydantic import BaseModel, ValidationError

from service.http.json_depth import check_depth
from service.http.validation import InvalidRequest, body_faults

Model = TypeVar("Model", bound=BaseModel)


async def read_body(request: Request) -> bytes:
    """The body, unpacked if it is compressed. Starlette's own size limit would not answer with problem details."""
    limit = request.app.state.backend.settings.max_body_bytes
    encoding = ",".join(request.headers.getlist("content-encoding")).lower()
    if encoding in ("", "identity"):
        body = await _receive(request, limit)
    elif encoding in ("gzip", "x-gzip"):
        # gzip makes incompressible data slightly larger, and adds a header.
        packed = await _receive(request, limit + limit // 1000 + 1024)
        body = None if packed is None else await run_in_threadpool(_unpack, packed, limit)
    else:
        message = f"The Content-Encoding `{encoding[:100]}` is not supported. Use gzip, or send the body uncompressed."
        raise HTTPException(415, message)
    if body is None:
        raise HTTPException(
            413, f"The body is over {limit} bytes uncompressed (the limit max_body_bytes). Send less data."
        )
    return body


async def _receive(request: Request, limit: int) -> bytes | None:
    """The bytes as they were sent, or None if there are more than `limit`."""
    if int(request.headers.get("content-length", 0)) > limit:
        return None
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > limit:
            return None
    return bytes(body)


def _unpack(packed: bytes, limit: int) -> bytes | None:
    """None if the content is over `limit`. No more than that is ever unpacked."""
    try:
        with gzip.GzipFile(fileobj=io.BytesIO(packed)) as file:
            body = file.read(limit + 1)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        message = f"The body is not valid gzip: {error}. Compress it again, or leave out `Content-Encoding`."
        raise HTTPException(400, message) from None
    return body if len(body) <= limit else None


def parse(model: type[Model], body: bytes) -> Model:
    check_depth(body)
    try:
        return model.model_validate_json(body)
    except ValidationError as failure:
        raise InvalidRequest(body_faults(model, failure)) from None


def serialise(result: BaseModel) -> bytes:
    return result.__pydantic_serializer__.to_json(result, by_alias=True)


def json_response(content: bytes, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(content, status, headers, media_type="application/json")
