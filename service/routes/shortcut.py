"""Finds the handlers of the quickest routes directly. FastAPI's way to them takes longer than a conjugate update."""

import re

from fastapi import Request, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from service.endpoints.catalogue import MODEL_QUESTIONS
from service.http.errors import answer_to, response_from
from service.routes import at_once, model_questions

_MODEL_QUESTION = re.compile(f"/v1/models/([^/]+)/({'|'.join(MODEL_QUESTIONS)})")
_VERSION = re.compile(rb"(?:version=([1-9][0-9]{0,8}))?")  # any other query is for FastAPI to judge


async def _response(request: Request) -> Response | None:
    scope = request.scope
    if handler := at_once.HANDLERS.get(scope["path"]):
        return await handler(request)
    if (route := _MODEL_QUESTION.fullmatch(scope["path"])) and (query := _VERSION.fullmatch(scope["query_string"])):
        scope["template"] = f"/v1/models/{{name}}/{route[2]}"
        return await model_questions.ask(request, route[1], route[2], int(query[1]) if query[1] else None)
    return None


class Shortcut:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            response = await _response(Request(scope, receive)) if scope.get("method") == "POST" else None
        except Exception as error:
            response = response_from(answer_to(error))
        await (response or self._app)(scope, receive, send)
