"""Authentication and rate limits. This runs before every request, so it touches neither Redis nor the body."""

import hashlib
import hmac
import logging
import math
import time
from collections.abc import Callable
from contextlib import suppress

from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Receive, Scope, Send

from jobs.settings import Grant, Settings
from service.http.errors import answer_to, response_from

# The owner of every job while the service has no API keys.
DEFAULT_OWNER = "default"
GUARDED_PREFIXES = ("/v1", "/metrics")
# An orchestrator calls these by whatever address it gave the machine.
_PROBES = ("/healthz", "/readyz")
_LOOPBACK_NAMES = ("localhost", "127.0.0.1", "::1")

_REFUSALS_LOGGED_PER_SECOND = 10

Headers = dict[bytes, bytes]

log = logging.getLogger(__name__)


class Gate:
    """Refuses a request, or passes it on with its `owner` in the scope."""

    def __init__(self, app: ASGIApp, settings: Settings, only_reads: Callable[[str, str], bool]) -> None:
        """`only_reads` takes a method and a path."""
        self._app, self._only_reads = app, only_reads
        self._logged = RateLimit(_REFUSALS_LOGGED_PER_SECOND)
        self._owners = [(_digest(key.encode()), grant) for key, grant in settings.grants_by_key.items()]
        self._rate = RateLimit(settings.max_requests_per_second)
        named = (settings.allowed_hosts or "").split(",")
        self._hosts = {name.strip(" []").lower().encode() for name in (*_LOOPBACK_NAMES, settings.host, *named)} - {b""}
        self._any_host = b"*" in self._hosts or bool(self._owners and not settings.allowed_hosts)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            try:
                self._admit(scope)
            except HTTPException as refusal:
                return await response_from(answer_to(refusal), refusal.headers)(scope, receive, send)
        await self._app(scope, receive, send)

    def _admit(self, scope: Scope) -> None:
        headers: Headers = dict(scope["headers"])
        guarded = scope["path"].startswith(GUARDED_PREFIXES)
        # A hostile site can point its own name at this machine, and its pages then count as same-origin.
        if not (self._any_host or _host_name(headers) in self._hosts or scope["path"] in _PROBES):
            raise HTTPException(
                403, "The `Host` header is not a name of this service. Add the name to BAYESD_ALLOWED_HOSTS."
            )
        if not guarded:
            return
        if not self._owners and _is_cross_site(headers):
            raise HTTPException(
                403, "A service without API keys takes no requests from other sites' pages. Call it directly."
            )
        scope["owner"], allowed = self._grant(scope, headers) if self._owners else Grant(DEFAULT_OWNER, "metrics")
        scope["sees_all_metrics"] = allowed == "metrics"
        self._rate.charge(scope["owner"], time.monotonic())

    def _log_refusal(self, owner: str | None, why: str, scope: Scope) -> None:
        with suppress(HTTPException):
            self._logged.charge(owner or "", time.monotonic())
            log.warning("A key from %s was refused, as %s", (scope["client"] or "?")[0], why, extra={"owner": owner})

    def _grant(self, scope: Scope, headers: Headers) -> Grant:
        scheme, _, key = headers.get(b"authorization", b"").partition(b" ")
        # Digests all have the same length and all are compared, so the time taken reveals nothing about any key.
        given = _digest(key.strip())
        matches = [grant for digest, grant in self._owners if hmac.compare_digest(digest, given)]
        if not matches or scheme.lower() != b"bearer":
            self._log_refusal(None, "it is missing or unknown", scope)
            raise HTTPException(
                401,
                "The API key is missing or unknown. Send the header `Authorization: Bearer KEY`.",
                {"WWW-Authenticate": "Bearer"},
            )
        (owner, allowed), path = matches[0], scope["path"]
        needed = "metrics" if path == "/metrics" else "read" if self._only_reads(scope["method"], path) else None
        if allowed not in (None, needed):
            self._log_refusal(owner, f"its scope is {allowed}", scope)
            raise HTTPException(403, f"This key has the scope `{allowed}`, which does not allow that. Use another key.")
        return matches[0]


class RateLimit:
    """A token bucket for each owner, which holds one second's requests."""

    def __init__(self, per_second: float) -> None:
        self._per_second = per_second
        self._capacity = max(per_second, 1)
        self._buckets: dict[str, tuple[float, float]] = {}

    def charge(self, owner: str, now: float) -> None:
        tokens, then = self._buckets.get(owner, (self._capacity, now))
        tokens = min(self._capacity, tokens + (now - then) * self._per_second)
        if tokens < 1:
            raise HTTPException(
                429,
                f"More than {self._per_second:g} requests a second (the limit max_requests_per_second). "
                "Wait for `Retry-After` seconds, or send many in one with POST /v1/batch.",
                {"Retry-After": str(math.ceil((1 - tokens) / self._per_second))},
            )
        self._buckets[owner] = (tokens - 1, now)


def _digest(key: bytes) -> bytes:
    return hashlib.sha256(key).digest()


def _host_name(headers: Headers) -> bytes:
    host = headers.get(b"host", b"").lower()
    return host[1:].partition(b"]")[0] if host.startswith(b"[") else host.partition(b":")[0]


def _is_cross_site(headers: Headers) -> bool:
    """Another port of this machine is another site too. Programs other than browsers send neither header."""
    site = headers.get(b"sec-fetch-site")
    if site not in (None, b"same-origin", b"none"):
        return True
    origin = headers.get(b"origin")
    # `Sec-Fetch-Site` takes precedence, as it is still right behind a proxy that rewrites `Host`.
    return site != b"same-origin" and origin is not None and origin.partition(b"://")[2] != headers.get(b"host")
