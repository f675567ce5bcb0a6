"""Routes that are answered at once. Each is a library function from a request model to a result model."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from anyio import CapacityLimiter, to_thread
from fastapi import APIRouter, Request, Response
from pydantic import BaseModel

from service.bodies import Model, json_response, parse, read_body, serialise
from service.errors import problem_responses
from service.openapi import request_body

Outcome = TypeVar("Outcome")

_INLINE_BYTES = 16_384
# Apart from the default threads, so that heavy requests cannot hold up those that only read a job.
_COMPUTING_THREADS = CapacityLimiter(max(4, os.cpu_count() or 1))


async def compute(function: Callable[..., Outcome], *arguments: Any) -> Outcome:
    """Do CPU work off the event loop."""
    return await to_thread.run_sync(function, *arguments, limiter=_COMPUTING_THREADS)


@dataclass(frozen=True)
class Operation(Generic[Model]):
    path: str
    function: Callable[[Model], BaseModel]
    request: type[Model]
    result: type[BaseModel]
    tag: str
    summary: str
    description: str
    example: dict[str, Any]
    # So quick that a small body is answered on the event loop. A predicate is given the parsed request.
    inline: bool | Callable[[Model], bool] = False

    def answer(self, body: bytes) -> bytes:
        """JSON to JSON, with no HTTP. `service.errors.problem_from` explains whatever it raises."""
        return serialise(self.function(parse(self.request, body)))

    async def respond(self, request: Request) -> Response:
        body = await read_body(request)
        if self.inline and len(body) <= _INLINE_BYTES:
            parsed = parse(self.request, body)
            if self.inline is True or self.inline(parsed):
                return json_response(serialise(self.function(parsed)))
        return json_response(await compute(self.answer, body))


def router_for(operations: Iterable[Operation[Any]]) -> APIRouter:
    router = APIRouter(responses=problem_responses(413, 422))
    for operation in operations:
        router.add_api_route(
            operation.path,
            operation.respond,
            methods=["POST"],
            name=operation.path.removeprefix("/v1/").replace("/", "_").replace("-", "_"),
            tags=[operation.tag],
            summary=operation.summary,
            description=operation.description,
            response_model=operation.result,
            openapi_extra=request_body([operation.request], {"example": operation.example}),
        )
    return router
