"""Sends requests, with retries. Every POST and PUT has an idempotency key, so repeating it is safe."""

import ipaddress
import itertools
import random
import socket
import time
import uuid
from collections.abc import Mapping
from typing import Any

import httpx

from bayesd_client.errors import ServiceError, Unreachable

TEMPORARY_STATUSES = (429, 502, 503, 504)
LONGEST_PAUSE = 120


class Connection:
    def __init__(self, url: str, api_key: str | None, timeout: float, retries: int) -> None:
        if not url.startswith(("http://", "https://")):
            raise ValueError(f"The service's URL must start with http:// or https://, and {url!r} does not.")
        headers = {"Authorization": f"Bearer {api_key.strip()}"} if api_key else {}
        # Given a transport, httpx ignores the environment's proxies, but still reads its certificate authorities.
        transport = httpx.HTTPTransport() if _is_this_machine(httpx.URL(url).host) else None
        self._http = httpx.Client(
            base_url=url, headers=headers, timeout=httpx.Timeout(timeout, connect=10), transport=transport
        )
        self._retries = retries
        self.owned: object = None  # a private service, which must live as long as any job that uses it

    def close(self) -> None:
        self._http.close()

    def send(
        self,
        method: str,
        path: str,
        content: bytes | None = None,
        query: Mapping[str, Any] | None = None,
        *,
        content_type: str = "application/json",
        idempotency_key: str | None = None,
    ) -> httpx.Response:
        headers = {} if content is None else {"Content-Type": content_type}
        if method in ("POST", "PUT"):
            headers["Idempotency-Key"] = idempotency_key or uuid.uuid4().hex
        request = self._http.build_request(method, path, content=content, headers=headers)
        request.url = request.url.copy_merge_params({k: v for k, v in (query or {}).items() if v is not None})
        for attempt in itertools.count():
            last = attempt >= self._retries
            pause = min(0.25 * 2**attempt, 8) * random.uniform(0.5, 1)
            try:
                response = self._http.send(request)
            except httpx.TransportError as error:
                if last:
                    raise Unreachable(
                        f"No answer from {request.url.scheme}://{request.url.netloc.decode()} ({error}). "
                        "Check that bayesd is running there, or give its URL in BAYESD_URL."
                    ) from error
            else:
                status = response.status_code
                if response.is_success or (method == "DELETE" and status == 404 and attempt):
                    break  # such a 404 means that an earlier attempt deleted it
                if (asked := response.headers.get("Retry-After", "")).isdecimal():
                    pause += int(asked)
                if last or status not in TEMPORARY_STATUSES or pause > LONGEST_PAUSE:
                    raise _refusal(response)
            time.sleep(pause)
        return response


def _is_this_machine(host: str) -> bool:
    """Whether the host is local, without looking up any name.

    Such requests must bypass a proxy, which would see the API key and would connect to its own machine.
    """
    host = host.removesuffix(".")
    if host.rpartition(".")[2] == "localhost":
        return True
    try:
        # This also reads short forms such as 127.1.
        address = ipaddress.ip_address(socket.getaddrinfo(host, None, flags=socket.AI_NUMERICHOST)[0][4][0])
    except (OSError, ValueError):
        return False
    address = getattr(address, "ipv4_mapped", None) or address
    return address.is_loopback or address.is_unspecified


def _refusal(response: httpx.Response) -> ServiceError:
    if response.headers.get("Content-Type", "").startswith("application/problem+json"):
        problem = response.json()
        return ServiceError(response.status_code, problem["detail"], problem.get("errors") or [])
    detail = f"{response.url.path} answered {response.status_code} {response.reason_phrase}. {response.text[:200]}"
    return ServiceError(response.status_code, detail.strip(), [])
