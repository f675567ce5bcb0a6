"""The routes that answer at once. Quick work is done on the event loop, and the rest in a compute process."""

from collections.abc import Awaitable, Callable

from fastapi import APIRouter, Request, Response

from service.compute import deadlines
from service.compute.batch import BATCH_PATH, BatchRequest, BatchResult
from service.endpoints.catalogue import ENDPOINTS
from service.endpoints.endpoint import Endpoint
from service.http.bodies import json_response, read_body
from service.http.errors import problem_responses, response_from
from service.http.openapi import request_body
from service.routes.dependencies import compute

router = APIRouter(responses=problem_responses(413, 422, 503))


def _add_route(endpoint: Endpoint) -> Callable[[Request], Awaitable[Response]]:
    async def respond(request: Request) -> Response:
        body = await read_body(request)
        if content := endpoint.answer_if_quick(body):
            return json_response(content)
        deadline = deadlines.for_operation(endpoint.path, len(body))
        if endpoint.is_question:
            deadline = deadlines.for_question(request.app.state.backend.settings, len(body))
        return response_from(await compute(request, endpoint.path, body, deadline))

    refusals = (404, 409) if endpoint.opens_jobs else (404,) if "dataset" in endpoint.request.model_fields else ()
    router.add_api_route(
        endpoint.path,
        respond,
        methods=["POST"],
        name=endpoint.path.removeprefix("/v1/").replace("/", "_").replace("-", "_"),
        tags=[endpoint.tag],
        summary=endpoint.summary,
        description=endpoint.description,
        response_model=endpoint.result,
        responses=problem_responses(*refusals),
        openapi_extra=request_body([endpoint.request], {"example": endpoint.example}),
    )
    return respond


HANDLERS = {path: _add_route(endpoint) for path, endpoint in ENDPOINTS.items()}
_BATCH_EXAMPLE = {
    "requests": [{"path": endpoint.path, "body": endpoint.example} for endpoint in list(ENDPOINTS.values())[:2]]
}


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
    return response_from(await compute(request, BATCH_PATH, body, deadline))
