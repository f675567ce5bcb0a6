"""What format 1 left in Redis is brought to the current layout once, by whichever API starts first."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest

from jobs.backend import Backend
from jobs.records import Attempt, NewJob
from jobs.redis_migration import migrate_redis
from jobs.settings import Settings
from service.jobs import housekeeping
from service.process.private_redis import private_redis
from tests.running_service import eventually

CONVERGED = {"good": True, "bad": False}
PENDING_CALLBACKS = 2500  # more than one script moves


@pytest.fixture
def backend(tmp_path):
    with private_redis(tmp_path / "redis") as (url, _):
        backend = Backend(Settings(redis_url=url, data_dir=tmp_path))
        for job_id, converged in CONVERGED.items():
            backend.records.create(NewJob(job_id, "mcmc", {}, 1), "ann", {})
            attempt = backend.records.claim().latest_attempt
            backend.store.write_result(attempt, b'{"converged": %s}' % str(converged).lower().encode())
            backend.records.succeed(attempt, converged)
            backend.redis.hdel(f"bayesd:job:{job_id}", "converged")
        backend.records.create(NewJob("queued", "mcmc", {}, 1), "ann", {})
        backend.redis.hset("bayesd:not-converged", mapping={"mcmc": 5, "fit": 2})
        yield backend


def migrate(backend):
    migrate_redis(backend.redis, backend.store)


def converged(backend):
    return {record.id: record.converged for record in backend.records.get_many(CONVERGED)}


def test_replicas_that_start_together_migrate_everything_once(backend):
    with backend.redis.pipeline() as pipeline:
        for number in range(PENDING_CALLBACKS):
            pipeline.hset(f"bayesd:callback:{number}", "owner", "ann").zadd("bayesd:callbacks", {number: number})
        pipeline.execute()
    with ThreadPoolExecutor(4) as replicas:
        list(replicas.map(migrate, [backend] * 4))
    assert converged(backend) == CONVERGED
    assert backend.records.get("queued").converged is None
    assert backend.records.statistics().not_converged == {"mcmc": 6, "fit": 2}
    pending = backend.redis.zrange("bayesd:callbacks-of:ann", 0, -1, withscores=True)
    assert pending == [(b"%d" % number, number) for number in range(PENDING_CALLBACKS)]
    assert not backend.redis.exists("bayesd:callbacks", "bayesd:not-converged")


def test_a_later_start_does_not_scan_again(backend, monkeypatch):
    migrate(backend)
    monkeypatch.setattr(backend.redis, "scan_iter", lambda *_: pytest.fail("the records were scanned again"))
    migrate(backend)


def test_a_result_that_is_restored_later_is_read_at_the_next_start(backend):
    backend.store.delete_job("bad")
    migrate(backend)
    assert converged(backend) == {"good": True, "bad": None}
    backend.store.write_result(Attempt("bad", 1), b'{"converged": false}')
    migrate(backend)
    assert converged(backend) == CONVERGED
    assert backend.records.statistics().not_converged == {"mcmc": 6, "fit": 2}


def test_a_job_that_is_deleted_meanwhile_stays_deleted(backend, monkeypatch):
    read_result = backend.store.read_result

    def delete_and_read(attempt):
        backend.records.delete(attempt.job_id)
        return read_result(attempt)

    monkeypatch.setattr(backend.store, "read_result", delete_and_read)
    migrate(backend)
    assert backend.redis.keys("bayesd:job:*") == [b"bayesd:job:queued"]


def test_an_api_that_starts_without_its_store_migrates_once_that_is_back(backend, monkeypatch):
    def unavailable(_attempt):
        raise OSError("the store is away")

    async def start():
        async with housekeeping.Housekeeping(backend).running():
            assert set(converged(backend).values()) == {None}
            del backend.store.read_result
            await asyncio.to_thread(eventually, lambda: converged(backend) == CONVERGED)

    monkeypatch.setattr(housekeeping, "_ROUND_SECONDS", 0.01)
    backend.store.read_result = unavailable
    asyncio.run(start())
