"""Gives every request an id, and counts and times the responses."""

import logging
import re
import secrets
import time
from collections.abc import Sequence

from fastapi.routing import iter_route_contexts
from prometheus_client import CollectorRegistry, Counter, Histogram, disable_created_metrics
from starlette.routing import BaseRoute
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from jobs.logs import request_id
from service.endpoints.catalogue import ENDPOINTS

log = logging.getLogger(__name__)
_USABLE_ID = re.compile(rb"[\w.-]{1,64}")

LATENCY_BUCKETS = (0.001, 0.005, 0.025, 0.1, 0.5, 2.0, 10.0, 60.0)

disable_created_metrics()  # or every series would get a second one with its creation time


class Traffic:
    def __init__(self, app: ASGIApp, registry: CollectorRegistry, routes: Sequence[BaseRoute]) -> None:
        self._app = app
        self._requests = Counter(
            "bayesd_http_requests", "Responses sent", ["method", "route", "status"], registry=registry
        )
        self._latency = Histogram(
            "bayesd_http_request_seconds",
            "Time until the response begins",
            ["method", "route"],
            buckets=LATENCY_BUCKETS,
            registry=registry,
        )
        # A rate misses the first event of a series that did not exist before it.
        for route in iter_route_contexts(routes):
            for method in route.methods if (route.path or "").startswith("/v1") and route.methods else ():
                for status in (route.status_code or 200, 500, 503):
                    self._requests.labels(method, route.path, status)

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
                self._observe(scope["method"], _route(scope), message["status"], time.perf_counter() - started)
            await send(message)

        await self._app(scope, receive, send_with_id)

    def _observe(self, method: str, route: str, status: int, seconds: float) -> None:
        self._requests.labels(method, route, status).inc()
        self._latency.labels(method, route).observe(seconds)
        if status >= 500 and route != "/readyz":
            log.warning("%s %s was answered with %d.", method, route, status)


def _route(scope: Scope) -> str:
    """The route's template. A client's own path is never a label, as the number of series would have no bound."""
    template: str = scope.get("template") or getattr(scope.get("route"), "path", "other")
    return scope["path"] if scope["path"] in ENDPOINTS else template
