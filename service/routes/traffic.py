"""Gives every request an id, and counts and times the answers."""

import logging
import math
import re
import secrets
import time
from bisect import bisect_left
from collections import Counter, defaultdict

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from jobs.logs import request_id
from service.endpoints.catalogue import ENDPOINTS

log = logging.getLogger(__name__)
_USABLE_ID = re.compile(rb"[\w.-]{1,64}")

# By method, route and status.
RequestCounts = Counter[tuple[str, str, int]]


class Latencies:
    """Each route's row counts its answers by the first of `BOUNDS` that they met, and ends with their seconds."""

    BOUNDS = (0.001, 0.005, 0.025, 0.1, 0.5, 2.0, 10.0, 60.0, math.inf)

    def __init__(self) -> None:
        self.rows: defaultdict[tuple[str, str], list[float]] = defaultdict(lambda: [0.0] * (len(self.BOUNDS) + 1))

    def note(self, method: str, route: str, seconds: float) -> None:
        row = self.rows[method, route]
        row[bisect_left(self.BOUNDS, seconds)] += 1
        row[-1] += seconds


class Traffic:
    def __init__(self, app: ASGIApp, counts: RequestCounts, latencies: Latencies) -> None:
        self._app = app
        self._counts, self._latencies = counts, latencies

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        given = dict(scope["headers"]).get(b"x-request-id")
        this_id = given.decode() if given and _USABLE_ID.fullmatch(given) else secrets.token_hex(8)
        # Never reset: a request has a task of its own, in which the server logs an exception after this returns.
        request_id.set(this_id)
        started = time.perf_counter()

        async def send_with_id(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message.get("headers", ()), (b"x-request-id", this_id.encode())]
                self._note(scope["method"], route := _route(scope), message["status"])
                self._latencies.note(scope["method"], route, time.perf_counter() - started)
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
