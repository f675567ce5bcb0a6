"""What a team that runs the service needs: filters, verdicts, scopes, retention, and the logs and metrics of these."""

import json
from datetime import datetime

import pytest
from bayesd_client import Client

from tests.running_service import QUICK_JOB, Service, eventually

KEYS = "ann:key-for-all-uses-full,ann:key-for-one-use-look:read,watch:key-for-one-use-count:metrics"


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    environment = {"BAYESD_API_KEYS": KEYS, "BAYESD_RETENTION_SECONDS": "3600", "BAYESD_MAX_KEEP_SECONDS": "9000"}
    with Service(tmp_path_factory.mktemp("team"), "--workers", "1", environment=environment) as running:
        running.client.headers["Authorization"] = "Bearer key-for-all-uses-full"
        yield running


@pytest.fixture(scope="module")
def jobs(service):
    good = service.run(QUICK_JOB | {"draws": None, "metadata": {"team": "a", "run": 7}})
    bad = service.run(QUICK_JOB | {"draws": 10, "metadata": {"team": "b"}, "keep_seconds": 7200})
    fit = service.run({"kind": "fit", "model": QUICK_JOB["model"], "data": QUICK_JOB["data"]})
    return good, bad, fit


def logged(service, **fields):
    lines = [json.loads(line) for line in service.output.splitlines() if line.startswith("{") and line.endswith("}")]
    return [line for line in lines if fields.items() <= line.items()]


def test_filters(service, client, jobs, monkeypatch):
    good, bad, fit = jobs
    for query, expected in [
        ("converged=false", [bad]),
        ("status=succeeded&status=failed", [fit, bad, good]),
        ("kind=fit&kind=evidence", [fit]),
        ("metadata.team=a&metadata.team=b", [bad, good]),
        ("metadata.run=7&metadata.team=b", []),
        ("metadata.run=7&limit=1", [good]),
        (f"created_after={good['created_at']}&created_before={fit['created_at']}", [bad]),
    ]:
        page = client.get(f"/v1/jobs?{query}").json()
        assert ([job["id"] for job in page["jobs"]], page["next_cursor"]) == ([job["id"] for job in expected], None), (
            query
        )
    monkeypatch.setenv("no_proxy", "*")
    found = list(Client(service.url, "key-for-one-use-look").jobs({"team": ["a", "b"]}, limit=1))
    assert [job.converged for job in found] == [False, True] and found[1].result == good["result"]


def test_a_job_that_did_not_converge_shows_in_the_metrics_and_the_log(service, client, jobs):
    assert eventually(lambda: logged(service, job_id=jobs[1]["id"], converged=False, level="warning", owner="ann"))
    figures = dict(line.rsplit(" ", 1) for line in client.get("/metrics").text.splitlines() if line[0] != "#")
    assert figures['bayesd_jobs_not_converged_total{kind="mcmc"}'] == figures["bayesd_workers"] == "1.0"
    assert float(figures["bayesd_store_bytes"]) > 1000
    assert figures['bayesd_http_request_seconds_count{method="POST",route="/v1/jobs"}'] == "3.0"


def test_a_scope_limits_a_key(service, client, jobs):
    path = jobs[0]["links"]["self"]
    reading = [("GET", path), ("POST", f"{path}/predict"), ("POST", "/v1/check")]
    others = [("DELETE", path), ("GET", "/v1/callback-secret"), ("POST", "/v1/jobs"), ("POST", "/v1/datasets")]
    others += [("POST", f"{path}/{action}") for action in ("cancel", "extend", "refit")]
    for key, allowed in {"key-for-one-use-look": reading, "key-for-one-use-count": [("GET", "/metrics")]}.items():
        for method, url in [*reading, *others, ("GET", "/metrics")]:
            status = client.request(method, url, json={}, headers={"Authorization": f"Bearer {key}"}).status_code
            assert (status == 403) == ((method, url) not in allowed), (key, url)
    assert client.get("/v1/jobs", headers={"Authorization": "Bearer wr0ng"}).status_code == 401
    assert (
        logged(service, owner="watch", level="warning")
        and logged(service, owner=None)
        and "wr0ng" not in service.output
    )


def test_jobs_and_datasets_expire(service, client, jobs):
    def kept(thing, since):
        return (datetime.fromisoformat(thing["expires_at"]) - datetime.fromisoformat(thing[since])).total_seconds()

    lasting, brief = (
        client.post("/v1/datasets", params=own, content="x\n1\n").json() for own in ({}, {"keep_seconds": 0.1})
    )
    assert [kept(jobs[0], "finished_at"), kept(jobs[1], "finished_at"), kept(lasting, "created_at")] == [
        3600,
        7200,
        3600,
    ]
    job = service.submit(QUICK_JOB | {"keep_seconds": 0.1})
    assert eventually(lambda: logged(service, dataset_id=brief["id"], owner="ann"))
    assert eventually(
        lambda: logged(service, job_id=job["id"], owner="ann", message="A job was deleted as it has expired")
    )
    assert client.get(job["links"]["self"]).status_code == 404
    assert [own["id"] for own in client.get("/v1/datasets").json()["datasets"]] == [lasting["id"]]
    assert "max_keep_seconds" in client.post("/v1/jobs", json=QUICK_JOB | {"keep_seconds": 9001}).json()["detail"]


def test_retention_needs_no_worker(tmp_path):
    with Service(tmp_path, "--workers", "0", environment={"BAYESD_RETENTION_SECONDS": "0.1"}) as service:
        dataset, job = service.client.post("/v1/datasets", content="x\n1\n").json(), service.submit(QUICK_JOB)
        service.client.post(job["links"]["cancel"])
        for path in (job["links"]["self"], f"/v1/datasets/{dataset['id']}"):
            assert eventually(lambda path=path: service.client.get(path).status_code == 404)
