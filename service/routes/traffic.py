"""Gives every request an id, and counts the answers."""

import logging
import re
import secrets
from collections import Counter

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from jobs.logs import request_id
from service.endpoints.catalogue import ENDPOINTS

log = logging.getLogger(__name__)
_USABLE_ID = re.compile(rb"[\w.-]{1,64}")

# By method, route and status.
RequestCounts = Counter[tuple[str, str, int]]


class Traffic:
    def __init__(self, app: ASGIApp, counts: RequestCounts) -> None:
        self._app = app
        self._counts = counts

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        given = dict(scope["headers"]).get(b"x-request-id")
        this_id = given.decode() if given and _USABLE_ID.fullmatch(given) else secrets.token_hex(8)
        # Never reset: a request has a task of its own, in which the server logs an exception after this returns.
        request_id.set(this_id)

        async def send_with_id(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message.get("headers", ()), (b"x-request-id", this_id.encode())]
                self._note(scope["method"], _route(scope), message["status"])
            await send(message)

        await self._app(scope, receive, send_with_id)

    def _note(self, method: str, route: str, status: int) -> None:
        self._counts[method, route, status] += 1
        if status >= 500 and route != "/readyz":
            log.warning("%s %s was answered with %d.", method, route, status)


def _route(scope: Scope) -> str:
    """A template and never a client's own text, of which there is no end."""
    path: str = scope["path"]
    return path if path in ENDPOINTS else getattr(scope.get("route"), "path", "other")
