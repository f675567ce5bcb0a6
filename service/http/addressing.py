"""Normalises a request for the access checks and the routes: no prefix, no trailing slash, and no HEAD."""

from contextlib import suppress

from starlette.responses import RedirectResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send


class _HeadersSent(BaseException):
    """Stops producing the body of a HEAD request, which may be an endless stream."""


class Canonical:
    """A proxy may or may not strip `root_path`. Only it knows the public scheme and host, so no response names them."""

    def __init__(self, app: ASGIApp, root_path: str) -> None:
        self._app, self._root_path = app, root_path

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        path: str = scope["path"]
        scope["root_path"] = self._root_path
        if path == self._root_path:  # the page's links are relative, so it needs the slash
            return await RedirectResponse(f"{path}/")(scope, receive, send)
        if self._root_path and path.startswith(f"{self._root_path}/"):
            path = path.removeprefix(self._root_path)
        scope["path"] = path.rstrip("/") or "/"
        if scope["method"] != "HEAD":
            return await self._app(scope, receive, send)

        async def send_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                return await send(message)
            await send({"type": "http.response.body"})
            if message.get("more_body"):
                raise _HeadersSent

        with suppress(_HeadersSent):
            await self._app(scope | {"method": "GET"}, receive, send_headers)  # type: ignore[operator]


class WithRootPath:
    """The router and the documentation's page expect the prefix back in the path."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            scope["path"] = scope["root_path"] + scope["path"]
        await self._app(scope, receive, send)
