"""When callbacks are sent, and sent again."""

import asyncio
import time
from collections import Counter
from email.utils import formatdate

import pytest

from jobs.backend import Backend
from jobs.records import CallbackState, NewJob
from jobs.redis_migration import migrate_redis
from jobs.settings import Settings
from service.jobs import delivery
from service.process.private_redis import private_redis
from tests.callback_receiver import receiver
from tests.running_service import eventually


@pytest.fixture
def target():
    with receiver() as running:
        yield running


@pytest.fixture
def backend(tmp_path, target, monkeypatch):
    monkeypatch.setattr(delivery, "_LOOK_SECONDS", 0.01)
    with private_redis(tmp_path / "redis") as (url, _):
        yield Backend(Settings(redis_url=url, data_dir=tmp_path, callback_hosts=target.host))


def end_job(backend, job_id, owner, path="/"):
    url = f"http://{backend.settings.callback_hosts}{path}"
    backend.records.create(NewJob(job_id, "mcmc", {}, 1, callback_url=url), owner, {})
    backend.records.cancel(job_id)


def while_delivering(backend, steps):
    async def run():
        delivering = asyncio.create_task(delivery.deliver_callbacks(backend))
        await asyncio.to_thread(steps)
        delivering.cancel()

    asyncio.run(run())


def first_pause(backend):
    """The shortest and the longest that it can have been."""
    began = time.time()
    end_job(backend, "job", "ann")
    while_delivering(backend, lambda: eventually(lambda: backend.redis.hget("bayesd:callback:job", "callback_tries")))
    due = backend.redis.zscore("bayesd:callbacks-of:ann", "job")
    return due - time.time(), due - began


@pytest.mark.parametrize(
    ("status", "headers", "seconds"),
    [
        (429, {"Retry-After": "600"}, 600),
        (503, {"Retry-After": "a date"}, 600),
        (503, {"Retry-After": "9" * 5000}, 86_400),
        (503, {"Retry-After": "0"}, 1),
        (503, {"Retry-After": "Mon, 01 Jan 99999999999999999999 00:00:00 GMT"}, 1),
        (302, {"Location": "mailto:x"}, 1),
        (302, {"Location": "http://["}, 1),
    ],
    ids=lambda value: str(value)[:40],
)
def test_the_next_try_waits_as_the_receiver_asks_or_else_backs_off(
    backend, target, monkeypatch, status, headers, seconds
):
    monkeypatch.setattr(delivery.random, "uniform", lambda *_: 1)
    if headers.get("Retry-After") == "a date":
        headers = {"Retry-After": formatdate(time.time() + seconds + 0.5, usegmt=True)}
    target.status, target.headers = status, headers
    shortest, longest = first_pause(backend)
    assert shortest - 1 < seconds < longest + 1


def test_an_unexpected_error_counts_as_a_failed_try(backend, monkeypatch, caplog):
    monkeypatch.setattr(delivery, "Webhook", lambda _: 1 / 0)
    assert first_pause(backend)[0] < 1.2
    assert "ZeroDivisionError" in caplog.text


def test_a_silent_receiver_holds_up_no_other_owner(backend, target, monkeypatch):
    monkeypatch.setattr(delivery, "_AT_ONCE", 4)
    monkeypatch.setattr(delivery, "_PATIENCE_SECONDS", 3600)
    monkeypatch.setattr(delivery, "_LEASE_SECONDS", 3600)
    for number in range(20):
        end_job(backend, f"ann{number}", "ann", "/slow")

    def steps():
        eventually(lambda: len(target.calls) == 4)
        end_job(backend, "ben0", "ben")
        eventually(lambda: backend.records.get("ben0").callback is CallbackState.DELIVERED)
        assert Counter(path for path, *_ in target.calls) == {"/slow": 4, "/": 1}
        target.release.set()
        eventually(lambda: not backend.redis.keys("bayesd:callback[s:]*"))
        assert len(target.calls) == 21

    while_delivering(backend, steps)


def test_a_callback_that_format_1_left_pending_is_sent(backend, target):
    end_job(backend, "job", "ann")
    backend.redis.rename("bayesd:callbacks-of:ann", "bayesd:callbacks")
    backend.redis.delete("bayesd:callback-owners")
    migrate_redis(backend.redis, backend.store)
    while_delivering(backend, lambda: eventually(lambda: backend.records.get("job").callback == "delivered"))
    assert len(target.calls) == 1
