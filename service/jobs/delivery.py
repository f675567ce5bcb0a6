"""POSTs the ends of jobs to their callbacks, as Standard Webhooks specifies. No worker waits for this."""

import asyncio
import base64
import hmac
import logging
import random
import time
from contextlib import suppress
from datetime import datetime

import httpx
from fastapi.concurrency import run_in_threadpool
from pydantic import Field
from redis import RedisError

from bayesd.core.errors import InputError
from bayesd.core.schema import Result
from jobs.backend import Backend
from jobs.callbacks import SECRET_PREFIX, allowed_url, secret_of
from jobs.records import CallbackState, Record
from service.http.bodies import serialise
from service.jobs.view import JobOverview, overview

_AT_ONCE = 256
_PATIENCE_SECONDS = 10
_LEASE_SECONDS = _PATIENCE_SECONDS + 5
_LOOK_SECONDS = 0.25
_LONGEST_PAUSE, _RETRIED_SECONDS = 3600, 86_400

log = logging.getLogger(__name__)


class JobEnded(Result):
    type: str = Field(description="`job.` and its status.")
    timestamp: datetime | None
    data: JobOverview


def _signed(record: Record, backend: Backend) -> tuple[bytes, dict[str, str]]:
    body = serialise(
        JobEnded(type=f"job.{record.status}", timestamp=record.finished_at, data=overview(record, backend))
    )
    key = base64.b64decode(secret_of(record.owner, backend.redis, backend.settings).removeprefix(SECRET_PREFIX))
    name, now = f"end_{record.id}", str(int(time.time()))
    signature = base64.b64encode(hmac.digest(key, f"{name}.{now}.".encode() + body, "sha256")).decode()
    headers = {"webhook-id": name, "webhook-timestamp": now, "webhook-signature": f"v1,{signature}"}
    return body, headers | {"content-type": "application/json"}


async def _post(client: httpx.AsyncClient, record: Record, backend: Backend) -> int | str:
    """Give the status, or else the kind of failure. The address is not repeated, as it may hold a token."""
    body, headers = await run_in_threadpool(_signed, record, backend)
    try:
        url = allowed_url(record.callback_url or "", backend.settings)
        async with (
            asyncio.timeout(_PATIENCE_SECONDS),
            client.stream("POST", url, content=body, headers=headers) as answer,
        ):
            return answer.status_code
    except InputError:
        return "its host is no longer allowed"
    except (httpx.HTTPError, OSError) as error:
        return type(error).__name__
    finally:
        client.cookies.clear()


async def _deliver(client: httpx.AsyncClient, record: Record, backend: Backend) -> None:
    with suppress(RedisError):  # the lease runs out, and it is sent again
        outcome, state = await _post(client, record, backend), CallbackState.DELIVERED
        if outcome not in range(200, 300):
            is_late = time.time() - (record.finished_at or record.created_at).timestamp() > _RETRIED_SECONDS
            state = CallbackState.FAILED if is_late or outcome == 410 else CallbackState.PENDING
            log.warning(
                "A callback failed (%s), and is %s", outcome, state, extra={"job_id": record.id, "owner": record.owner}
            )
        pause = min(2**record.callback_tries, _LONGEST_PAUSE) * random.uniform(0.8, 1.2)
        await run_in_threadpool(backend.records.settle_callback, record, state, pause)


async def deliver_callbacks(backend: Backend) -> None:
    """Run until cancelled."""
    sending: set[asyncio.Task[None]] = set()
    limits = httpx.Limits(max_connections=_AT_ONCE, max_keepalive_connections=0)
    async with httpx.AsyncClient(follow_redirects=False, trust_env=False, timeout=None, limits=limits) as client:
        try:
            while True:
                await asyncio.sleep(_LOOK_SECONDS)
                with suppress(RedisError):
                    room = _AT_ONCE - len(sending)
                    for record in await run_in_threadpool(backend.records.take_callbacks, room, _LEASE_SECONDS):
                        sending.add(task := asyncio.create_task(_deliver(client, record, backend)))
                        task.add_done_callback(sending.discard)
        finally:
            for task in sending:
                task.cancel()
