"""One worker that two owners share, and a Redis and a store that let the service down."""

import signal
from contextlib import contextmanager

import psutil
import pytest
from redis import Redis

from service.process.private_redis import private_redis
from tests.running_service import ENDLESS_JOB, QUICK_JOB, Service

OTHER_OWNER = {"Authorization": "Bearer key-of-the-second-owner-0123456789"}
KEYS = "one:key-of-the-first-owner-0123456789,two:key-of-the-second-owner-0123456789"


@pytest.fixture(scope="module")
def redis(tmp_path_factory):
    with private_redis(tmp_path_factory.mktemp("redis")) as (url, _), Redis.from_url(url) as connection:
        yield url, connection


@pytest.fixture(scope="module")
def service(tmp_path_factory, redis):
    environment = {"BAYESD_API_KEYS": KEYS, "BAYESD_MAX_QUEUED_JOBS": "2", "BAYESD_REDIS_URL": redis[0]}
    with Service(tmp_path_factory.mktemp("pressure"), "--workers", "1", environment=environment) as running:
        running.client.headers["Authorization"] = "Bearer key-of-the-first-owner-0123456789"
        running.wait_until_ready()
        yield running


def test_an_owner_who_fills_worker_and_queue_does_not_hold_up_another(service, client):
    jobs = [service.submit(ENDLESS_JOB)]
    service.wait_until_running(jobs[0])
    jobs += [service.submit(ENDLESS_JOB) for _ in range(2)]
    refusal = client.post("/v1/jobs", json=QUICK_JOB)
    assert refusal.status_code == 429 and refusal.headers["retry-after"]
    assert "max_queued_jobs" in refusal.json()["detail"]
    assert client.post("/v1/jobs?wait=60", json=QUICK_JOB, headers=OTHER_OWNER).json()["status"] == "succeeded"
    service.wait_until_running(jobs[0], attempt=2)
    assert any("checkpoint" in name for name in service.files_of(jobs[0]))
    for job in reversed(jobs):
        client.delete(job["links"]["self"])


@contextmanager
def full_redis(service, connection):
    connection.config_set("maxmemory", 1)
    try:
        yield
    finally:
        connection.config_set("maxmemory", 0)


@contextmanager
def silent_redis(service, connection):
    process = psutil.Process(connection.info()["process_id"])
    process.suspend()
    try:
        yield
    finally:
        process.resume()


@contextmanager
def unwritable_store(service, connection):
    folder = service.folder / "bayesd-data" / "store" / "jobs"
    folder.mkdir(exist_ok=True)
    aside = folder.rename(folder.with_name("aside"))
    folder.touch()
    try:
        yield
    finally:
        folder.unlink()
        aside.rename(folder)


@pytest.mark.parametrize("outage", [unwritable_store, full_redis, silent_redis])
def test_an_outage_refuses_jobs_and_nothing_else(service, client, redis, outage):
    with outage(service, redis[1]):
        refusal = client.post("/v1/jobs", json=QUICK_JOB)
        assert refusal.status_code == 503 and refusal.headers["retry-after"]
        assert client.post("/v1/conjugate/binomial", json={"data": {"successes": 1, "trials": 3}}).status_code == 200
        assert client.post("/v1/check", json=QUICK_JOB).status_code == 200
    assert service.run(QUICK_JOB)["result"]


def test_stopping_the_service_closes_a_stream_cleanly(service, client):
    job = service.submit(ENDLESS_JOB)
    with client.stream("GET", job["links"]["events"]) as response:
        lines = response.iter_lines()
        assert next(lines) == "event: progress"
        service.stop(signal.SIGTERM)
        assert "event: end" not in list(lines)  # a stream that was cut off would raise
