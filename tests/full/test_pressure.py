"""One worker that two owners share, and a Redis and a store that let the service down."""

import re
import signal
import socket
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest
from redis import Redis

from service.process.private_redis import private_redis
from tests.running_service import ENDLESS_JOB, QUICK_JOB, Service, eventually

OTHER_OWNER = {"Authorization": "Bearer key-of-the-second-owner-0123456789"}
KEYS = "one:key-of-the-first-owner-0123456789,two:key-of-the-second-owner-0123456789"


@pytest.fixture(scope="module")
def redis(tmp_path_factory):
    with private_redis(tmp_path_factory.mktemp("redis")) as (url, _), Redis.from_url(url) as connection:
        # A link stands for the one address behind which a failover puts another node.
        node = Path(url.removeprefix("unix://"))
        node.with_name("address").symlink_to(node)
        yield f"unix://{node.with_name('address')}", connection


@pytest.fixture(scope="module")
def other_redis(tmp_path_factory):
    with private_redis(tmp_path_factory.mktemp("other")) as (url, _):
        yield url


@pytest.fixture(scope="module")
def service(tmp_path_factory, redis, other_redis):
    environment = {"BAYESD_API_KEYS": KEYS, "BAYESD_MAX_QUEUED_JOBS": "2", "BAYESD_REDIS_URL": redis[0]}
    environment["BAYESD_ROOT_PATH"] = "/bayes"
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


def test_behind_a_proxy_every_address_has_the_root_path_and_every_route_its_guard(service, client):
    response = client.post("/v1/jobs?wait=60", json=QUICK_JOB)
    job = response.json()
    assert response.headers["location"] == job["links"]["self"] == f"/bayes/v1/jobs/{job['id']}"
    assert client.post("/bayes/v1/datasets", content="x\n1\n").headers["location"].startswith("/bayes/v1/")
    assert client.get("/openapi.json").json()["servers"] == [{"url": "/bayes"}]
    for address in re.findall(r'(?:src|href)="([^"]+)"', client.get("/docs").text):
        assert address.startswith("/bayes/") and client.get(address.removeprefix("/bayes")).status_code == 200
    assert client.get("/bayes").headers["location"] == "/bayes/"
    statuses = [client.get(f"{'/bayes' * n}/v1/jobs", headers={"Authorization": ""}).status_code for n in range(3)]
    assert statuses == [401, 401, 404]


def test_after_a_failover_jobs_run_and_those_that_the_new_node_lacks_are_told_of(other_redis, service, client, redis):
    service.run(QUICK_JOB)
    assert client.get("/readyz").json()["warnings"] == []
    address = Path(redis[0].removeprefix("unix://"))
    address.unlink()
    address.symlink_to(other_redis.removeprefix("unix://"))
    with socket.create_server(("127.0.0.1", 0)) as silent:  # so the old node hears of nothing that the new one does
        redis[1].replicaof(*silent.getsockname())
        eventually(lambda: client.get("/v1/jobs").json().get("jobs") == [])
        job = service.submit(QUICK_JOB | {"thin": 1000})
        assert eventually(lambda: client.get(job["links"]["self"], params={"wait": 250}).json().get("result"))
        warnings = eventually(lambda: client.get("/readyz").json().get("warnings"))
    assert [warning["code"] for warning in warnings] == ["unknown_jobs"]


def test_stopping_the_service_closes_a_stream_cleanly(service, client):
    job = service.submit(ENDLESS_JOB)
    with client.stream("GET", job["links"]["events"]) as response:
        lines = response.iter_lines()
        assert next(lines) == "event: progress"
        service.stop(signal.SIGTERM)
        assert "event: end" not in list(lines)  # a stream that was cut off would raise
