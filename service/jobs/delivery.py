"""Sends callbacks for jobs that have ended, as Standard Webhooks specifies. No worker waits for this."""

import asyncio
import logging
import random
import ssl
import time
from collections import Counter
from contextlib import aclosing, suppress
from datetime import UTC, datetime
from email.utils import mktime_tz, parsedate_tz
from typing import NamedTuple

import httpx
from fastapi.concurrency import run_in_threadpool
from pydantic import Field
from redis import RedisError
from standardwebhooks import Webhook

from bayesd import __version__
from bayesd.core.errors import InputError
from bayesd.core.schema import Result
from jobs.backend import Backend
from jobs.callbacks import allowed_url, secret_of
from jobs.records import CallbackState, Record
from service.http.bodies import serialise
from service.jobs.view import JobOverview, overview

_AT_ONCE = 256  # divided among the owners who have callbacks pending
_PATIENCE_SECONDS = 10
_LEASE_SECONDS = _PATIENCE_SECONDS + 5
_LOOK_SECONDS = 0.25
_LONGEST_PAUSE, _RETRIED_SECONDS = 3600, 86_400

log = logging.getLogger(__name__)


class JobEnded(Result):
    type: str = Field(description="`job.` and its status.")
    timestamp: datetime | None
    data: JobOverview


class _Outcome(NamedTuple):
    status: int | str  # or the kind of failure; never the address, as it may hold a token
    retry_after_seconds: float = 0


def _signed_request(record: Record, backend: Backend) -> httpx.Request:
    url = allowed_url(record.callback_url or "", backend.settings)
    body = serialise(
        JobEnded(type=f"job.{record.status}", timestamp=record.finished_at, data=overview(record, backend))
    )
    webhook = Webhook(secret_of(record.owner, backend.redis, backend.settings))
    message_id, now = f"end_{record.id}", datetime.now(UTC)
    headers = {
        "content-type": "application/json",
        "user-agent": f"bayesd/{__version__}",
        "webhook-id": message_id,
        "webhook-timestamp": str(int(now.timestamp())),
        "webhook-signature": webhook.sign(message_id, now, body),
    }
    return httpx.Request("POST", url, content=body, headers=headers)


def _retry_after_seconds(header: str) -> float:
    """The header holds seconds or a date. Anything else asks for no pause."""
    if header.isdecimal():
        return float(header)
    with suppress(ValueError, OverflowError):
        if date := parsedate_tz(header):
            return mktime_tz(date) - time.time()
    return 0


async def _post(transport: httpx.AsyncHTTPTransport, record: Record, backend: Backend) -> _Outcome:
    try:
        request = await run_in_threadpool(_signed_request, record, backend)
        async with (
            asyncio.timeout(_PATIENCE_SECONDS),
            aclosing(await transport.handle_async_request(request)) as answer,
        ):
            return _Outcome(answer.status_code, _retry_after_seconds(answer.headers.get("retry-after", "")))
    except InputError:
        return _Outcome("its host is no longer allowed")
    except RedisError:
        raise
    except Exception as error:  # any failure counts as a try, so that retries back off and eventually end
        if "CERTIFICATE_VERIFY_FAILED" in str(error):
            return _Outcome("its certificate is not valid, or its authority is not in SSL_CERT_FILE")
        return _Outcome(type(error).__name__)


async def _deliver(transport: httpx.AsyncHTTPTransport, record: Record, backend: Backend) -> None:
    with suppress(RedisError):  # the lease runs out, and it is sent again
        outcome, state = await _post(transport, record, backend), CallbackState.DELIVERED
        seconds_left = (record.finished_at or record.created_at).timestamp() + _RETRIED_SECONDS - time.time()
        if outcome.status not in range(200, 300):
            state = CallbackState.FAILED if seconds_left < 0 or outcome.status == 410 else CallbackState.PENDING
            about = {"job_id": record.id, "owner": record.owner}
            log.warning("A callback failed (%s), and is %s", outcome.status, state, extra=about)
        back_off = min(2**record.callback_tries, _LONGEST_PAUSE) * random.uniform(0.8, 1.2)
        pause = max(back_off, min(outcome.retry_after_seconds, seconds_left))
        await run_in_threadpool(backend.records.settle_callback, record, state, pause)


def _trusted_authorities() -> ssl.SSLContext:
    """The certificate authorities that httpx ships, plus the system's and those in SSL_CERT_FILE and SSL_CERT_DIR."""
    context = httpx.create_ssl_context(trust_env=False)
    context.load_default_certs()
    # From Python 3.13 this flag refuses an authority without `keyUsage`, which is how `openssl req -x509` makes one.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context


async def deliver_callbacks(backend: Backend) -> None:
    """Run until cancelled."""
    owners_by_task: dict[asyncio.Task[None], str] = {}
    limits = httpx.Limits(max_connections=None, max_keepalive_connections=0)
    # A bare transport, unlike a client, uses no proxy, keeps no cookies and does not even parse a redirect.
    async with httpx.AsyncHTTPTransport(verify=_trusted_authorities(), limits=limits) as transport:
        try:
            while True:
                await asyncio.sleep(_LOOK_SECONDS)
                with suppress(RedisError):
                    in_flight = Counter(owners_by_task.values())
                    due = await run_in_threadpool(backend.records.take_callbacks, _AT_ONCE, in_flight, _LEASE_SECONDS)
                    for record in due:
                        task = asyncio.create_task(_deliver(transport, record, backend))
                        owners_by_task[task] = record.owner
                        task.add_done_callback(owners_by_task.pop)
        finally:
            for task in owners_by_task:
                task.cancel()
