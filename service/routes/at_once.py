"""The HTTP side of the routes that answer at once: quick work is done here, and the rest in a calculator."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import Any

from fastapi import APIRouter, Request, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from service.batch import BATCH_PATH, BatchRequest, BatchResult
from service.bodies import json_response, read_body
from service.calculators import deadlines
from service.catalogue import OPERATIONS
from service.dependencies import calculate
from service.errors import answer_to, problem_responses, response_from
from service.openapi import request_body
from service.operations import Operation

router = APIRouter(responses=problem_responses(413, 422, 503))


def _dataset_responses(operation: Operation[Any]) -> dict[int | str, Any] | None:
    return problem_responses(404) if "dataset" in operation.request.model_fields else None


def _add_route(operation: Operation[Any]) -> Callable[[Request], Awaitable[Response]]:
    async def respond(request: Request) -> Response:
        body = await read_body(request)
        if content := operation.answer_if_quick(body):
            return json_response(content)
        deadline = deadlines.for_operation(operation.path, len(body))
        return response_from(await calculate(request, operation.path, body, deadline))

    router.add_api_route(
        operation.path,
        respond,
        methods=["POST"],
        name=operation.path.removeprefix("/v1/").replace("/", "_").replace("-", "_"),
        tags=[operation.tag],
        summary=operation.summary,
        description=operation.description,
        response_model=operation.result,
        responses=problem_responses(404, 409) if operation.opens_jobs else _dataset_responses(operation),
        openapi_extra=request_body([operation.request], {"example": operation.example}),
    )
    return respond


_ENDPOINTS = {path: _add_route(operation) for path, operation in OPERATIONS.items()}
_BATCH_EXAMPLE = {"requests": [{"path": one.path, "body": one.example} for one in list(OPERATIONS.values())[:2]]}


@router.post(
    BATCH_PATH,
    tags=["batch"],
    summary="Send many requests in one",
    response_model=BatchResult,
    openapi_extra=request_body([BatchRequest], {"example": _BATCH_EXAMPLE}),
)
async def batch(request: Request) -> Response:
    """Takes any routes that answer at once. Each request gets its own status, so one that fails spoils no other."""
    body = await read_body(request)
    deadline = deadlines.for_batch(request.app.state.backend.settings, len(body))
    return response_from(await calculate(request, BATCH_PATH, body, deadline))


class Shortcut:
    """Finds an operation by one look-up. FastAPI's way to the same endpoint takes longer than a conjugate update."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        endpoint = _ENDPOINTS.get(scope["path"]) if scope.get("method") == "POST" else None
        if endpoint is None:
            return await self._app(scope, receive, send)
        try:
            response = await endpoint(Request(scope, receive))
        except Exception as error:
            response = response_from(answer_to(error))
        await response(scope, receive, send)
