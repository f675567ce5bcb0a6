"""Every error as RFC 9457 problem details."""

import logging
from collections.abc import Mapping
from enum import StrEnum
from http import HTTPStatus
from typing import Any, NamedTuple

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.routing import iter_route_contexts
from pydantic import BaseModel, Field
from redis import RedisError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from bayesd.core.errors import InputError
from jobs.damage import Damaged
from jobs.datasets import NoSuchDataset
from jobs.finished import NoSuchJob, NotSucceeded
from jobs.published import Conflict, NoSuchModel
from service.http.openapi import schema_of
from service.http.validation import InvalidRequest, query_faults

MEDIA_TYPE = "application/problem+json"
log = logging.getLogger(__name__)


class ProblemType(StrEnum):
    BAD_REQUEST = "urn:bayesd:bad-request"
    UNAUTHORIZED = "urn:bayesd:unauthorized"
    FORBIDDEN = "urn:bayesd:forbidden"
    NOT_FOUND = "urn:bayesd:not-found"
    METHOD_NOT_ALLOWED = "urn:bayesd:method-not-allowed"
    CONFLICT = "urn:bayesd:conflict"
    DAMAGED = "urn:bayesd:damaged"
    TOO_LARGE = "urn:bayesd:too-large"
    UNSUPPORTED_ENCODING = "urn:bayesd:unsupported-encoding"
    INVALID_REQUEST = "urn:bayesd:invalid-request"
    TOO_MANY_REQUESTS = "urn:bayesd:too-many-requests"
    INTERNAL = "urn:bayesd:internal"
    UNAVAILABLE = "urn:bayesd:unavailable"


_TYPES = {
    400: (ProblemType.BAD_REQUEST, "Bad request"),
    401: (ProblemType.UNAUTHORIZED, "An API key is needed"),
    403: (ProblemType.FORBIDDEN, "Not allowed"),
    404: (ProblemType.NOT_FOUND, "Not found"),
    405: (ProblemType.METHOD_NOT_ALLOWED, "Method not allowed"),
    409: (ProblemType.CONFLICT, "Not possible in the present state"),
    410: (ProblemType.DAMAGED, "What was stored is damaged"),
    413: (ProblemType.TOO_LARGE, "The body is too large"),
    415: (ProblemType.UNSUPPORTED_ENCODING, "The body's encoding is not supported"),
    422: (ProblemType.INVALID_REQUEST, "The request is not valid"),
    429: (ProblemType.TOO_MANY_REQUESTS, "Too many requests"),
    500: (ProblemType.INTERNAL, "Internal error"),
    503: (ProblemType.UNAVAILABLE, "Not available at the moment"),
}


class Fault(BaseModel):
    pointer: str = Field(description="A JSON pointer into the body; for a query parameter, `/query/` and its name.")
    message: str
    line: int | None = Field(None, description="The place in the model's text, counted from 1.")
    column: int | None = None


class ProblemDetails(BaseModel):
    type: ProblemType
    title: str
    status: int
    detail: str = Field(description="The cause, and how to fix it.")
    errors: list[Fault] | None = Field(None, description="Given with status 422.")


class Answer(NamedTuple):
    """A response: a result's JSON with the status 200, or problem details with another status."""

    status: int
    body: bytes


def problem_responses(*statuses: int) -> dict[int | str, dict[str, Any]]:
    """The `responses` of a route that can fail with these statuses.

    Whatever can be missing can also be damaged, and a body that can be too large can also be wrongly encoded.
    """
    return {
        status: {"description": _TYPES[status][1], "content": {MEDIA_TYPE: {"schema": schema_of(ProblemDetails)}}}
        for status in (*statuses, *[410] * (404 in statuses), *[400, 415] * (413 in statuses))
    }


def problem_from(error: Exception) -> ProblemDetails:
    """The problem details for any exception. Nothing about an unexpected one leaves the service."""
    match error:
        case InputError():
            return _invalid([error])
        case InvalidRequest():
            return _invalid(error.faults)
        case RequestValidationError():
            return _invalid(query_faults(error.errors()))
        case NoSuchJob() | NoSuchDataset() | NoSuchModel():
            return _problem(404, str(error))
        case NotSucceeded() | Conflict():
            return _problem(409, str(error))
        case Damaged():
            log.warning("A stored file is damaged: %r", error.__cause__)
            return _problem(410, str(error))
        case HTTPException():
            return _problem(error.status_code, error.detail)
        case ClientDisconnect():
            return _problem(400, "The connection closed before the whole body had arrived.")
        case RedisError() | OSError():
            component = "Redis" if isinstance(error, RedisError) else "The store"
            log.warning("%s failed: %s", component, error)
            return _problem(503, f"{component} is not available. Try again shortly; the service's log has the cause.")
    return _problem(500, "The service met an unexpected error. Its log has the details.")


def answer_to(error: Exception) -> Answer:
    """The response for an exception that is not raised further.

    An unexpected one is logged here, as the server will not see it.
    """
    problem = problem_from(error)
    if problem.status == 500 and not isinstance(error, HTTPException):
        log.error("A request met an unexpected error.", exc_info=error)
    return _as_answer(problem)


def response_from(answer: Answer, headers: Mapping[str, str] | None = None, kind: str = "application/json") -> Response:
    if answer.status in (429, 503):
        headers = {"Retry-After": "5", **(headers or {})}
    elif answer.status == 415:
        headers = {"Accept-Encoding": "gzip"}
    return Response(answer.body, answer.status, headers, kind if answer.status == 200 else MEDIA_TYPE)


def install_error_handlers(app: FastAPI) -> None:
    expected = (InputError, InvalidRequest, RequestValidationError, ClientDisconnect, RedisError, OSError)
    for kind in (*expected, NoSuchJob, NoSuchDataset, NoSuchModel, NotSucceeded, Conflict, Damaged, Exception):
        app.add_exception_handler(kind, _handle)
    app.exception_handler(HTTPException)(_handle_http)


async def _handle(request: Request, error: Exception) -> Response:
    return response_from(_as_answer(problem_from(error)))


async def _handle_http(request: Request, error: HTTPException) -> Response:
    problem = problem_from(error)
    if error.detail == HTTPStatus(error.status_code).phrase:  # raised by the router, with no explanation
        problem.detail = f"There is no route {request.method} {request.scope['path'][:200]}. /docs lists the routes."
    return response_from(_as_answer(problem), {"Allow": _allowed(request)} if problem.status == 405 else error.headers)


def _allowed(request: Request) -> str:
    """The router names only the methods of the first route with this path."""
    path = request.scope["path"].removeprefix(request.scope["root_path"])
    routes = [route for route in iter_route_contexts(request.app.routes) if route.methods]
    methods = {method for route in routes if route.path_regex.match(path) for method in route.methods or ()} or {"GET"}
    return ", ".join(sorted(methods | ({"HEAD"} if "GET" in methods else set())))


def _as_answer(problem: ProblemDetails) -> Answer:
    return Answer(problem.status, problem.model_dump_json(exclude_none=True).encode())


def _problem(status: int, detail: str, errors: list[Fault] | None = None) -> ProblemDetails:
    problem_type, title = _TYPES.get(status, _TYPES[400])
    return ProblemDetails(type=problem_type, title=title, status=status, detail=detail, errors=errors)


def _invalid(errors: list[InputError]) -> ProblemDetails:
    faults = [
        Fault(pointer=error.pointer, message=error.message, **(error.place._asdict() if error.place else {}))
        for error in errors
    ]
    return _problem(422, str(errors[0]) + (" `errors` lists more." if errors[1:] else ""), faults)
