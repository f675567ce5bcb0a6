"""A stopped compute process stands for one that is stuck in a long computation."""

import asyncio
import os
import socket
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from jobs.settings import Settings
from service.compute import pool
from service.compute.wire import GREETING
from service.endpoints.catalogue import ENDPOINTS
from tests.running_service import QUICK_JOB, Service, eventually, has_ended

LIMITS = {
    "CALCULATORS": 1,
    "MAX_ANSWER_SECONDS": 0.5,
    "MAX_WAIT_SECONDS": 1,
    "MAX_BATCH_SECONDS": 0.05,
    "MAX_BACKLOG_SECONDS": 1,
}
PROBLEM = ENDPOINTS["/v1/check"].example


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    environment = {f"BAYESD_{name}": str(value) for name, value in LIMITS.items()}
    with Service(tmp_path_factory.mktemp("small"), "--workers", "0", environment=environment) as running:
        yield running


def check(service):
    return service.client.post("/v1/check", json=PROBLEM)


def ready_process(service):
    eventually(lambda: check(service).status_code == 200)
    (process,) = service.compute_processes()
    return process


def test_stuck_work_stalls_no_quick_request_and_is_ended_with_advice(small):
    process = ready_process(small)
    process.suspend()
    with ThreadPoolExecutor(2) as pool:
        fits = [pool.submit(small.client.post, "/v1/fit", json=ENDPOINTS["/v1/fit"].example) for _ in range(2)]
        update = small.client.post("/v1/conjugate/binomial", json={"data": {"successes": 3, "trials": 9}})
        assert update.status_code == 200
        overdue, turned_away = sorted((fit.result() for fit in fits), key=lambda response: response.status_code)
    assert overdue.status_code == 422
    assert "max_answer_seconds" in overdue.json()["detail"] and '"kind": "fit"' in overdue.json()["detail"]
    assert turned_away.status_code == 503
    assert "max_wait_seconds" in turned_away.json()["detail"] and turned_away.headers["retry-after"]
    eventually(lambda: has_ended(process))
    assert ready_process(small) != process


def test_a_compute_process_that_dies_at_work_is_reported_and_replaced(small):
    process = ready_process(small)
    process.suspend()
    with ThreadPoolExecutor(2) as pool:
        submissions = [pool.submit(small.client.post, "/v1/jobs", json=QUICK_JOB) for _ in range(2)]
        eventually(lambda: any(one.done() for one in submissions))  # so the other has the process
        process.kill()
        assert sorted(one.result().status_code for one in submissions) == [500, 503]
    assert any("max_backlog_seconds" in one.result().text for one in submissions)
    assert ready_process(small) != process


def test_compute_processes_come_back_after_their_parent_dies(small):
    process = ready_process(small)
    process.parent().kill()
    eventually(lambda: has_ended(process))
    assert ready_process(small) != process


def test_an_export_that_takes_too_long_is_refused_and_no_export_leaves_a_file(tmp_path):
    (temporary := tmp_path / "temporary").mkdir()
    environment = {"BAYESD_CALCULATORS": "1", "BAYESD_MAX_EXPORT_SECONDS": "1", "TMPDIR": str(temporary)}
    with Service(tmp_path, "--workers", "1", environment=environment) as service:
        draws = service.run(QUICK_JOB)["links"]["draws"]
        ready_process(service).suspend()
        assert service.client.get(draws, params={"format": "npz"}).status_code == 200
        refused = service.client.get(draws, params={"format": "getdist"})
        assert refused.status_code == 422 and "max_export_seconds" in refused.text and "`thin`" in refused.text
        assert service.client.get(draws, params={"format": "getdist"}).content.startswith(b"PK")
        assert list(temporary.glob("bayesd-export-*")) == []


def test_a_compute_process_yields_to_the_api_and_holds_none_of_its_ports(small):
    process = ready_process(small)
    assert process.nice() > psutil.Process(os.getpid()).nice()
    assert process.net_connections("inet") == []


def test_a_batch_that_runs_out_of_time_keeps_the_answers_that_it_has(small):
    ready_process(small)
    response = small.client.post("/v1/batch", json={"requests": [{"path": "/v1/check", "body": PROBLEM}] * 2000})
    answers = response.json()["responses"]
    statuses = [answer["status"] for answer in answers]
    assert (len(statuses), statuses[0], statuses[-1]) == (2000, 200, 422)
    assert statuses == sorted(statuses)
    assert "max_batch_seconds" in answers[-1]["body"]["detail"]


def test_a_compute_process_socket_stays_open_until_it_has_been_received(monkeypatch):
    monkeypatch.setattr(pool, "Child", lambda *_, **__: None)
    compute_pool, sent = pool.ComputePool(Settings()), []
    monkeypatch.setattr(socket, "send_fds", lambda _socket, _data, descriptors: sent.extend(descriptors))

    async def order():
        ordered = asyncio.create_task(compute_pool._fork())
        while not sent:
            await asyncio.sleep(0)
        os.write(sent[0], GREETING.pack(7))
        process = await ordered
        process.writer.close()
        return process.pid

    assert asyncio.run(order()) == 7
