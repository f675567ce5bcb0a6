from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.running_service import ENDLESS_JOB, QUICK_JOB, Service, eventually

# With a normal(0, 1) prior and three observations of unit error, the posterior is normal(sum / 4, 1 / 2).
CONJUGATE_JOB = {"model": "mu ~ normal(0, 1); y ~ normal(mu, 1)", "data": {"y": [1, 2, 5]}, "seed": 3}


def assert_exact_posterior(job):
    mu = job["result"]["parameters"]["mu"]
    assert job["result"]["converged"]
    assert abs(mu["mean"] - 2) < 5 * mu["mcse"]
    assert mu["sd"] == pytest.approx(0.5, rel=0.15)


def test_native_engine_finds_the_exact_posterior(service):
    assert_exact_posterior(service.run(CONJUGATE_JOB))


def test_numpy_engine_finds_the_exact_posterior(tmp_path):
    with Service(tmp_path, "--workers", "1", environment={"BAYESD_ENGINE": "numpy"}) as service:
        assert_exact_posterior(service.run(CONJUGATE_JOB))


def test_a_job_is_accepted_and_then_read(service, client):
    response = client.post("/v1/jobs", json=QUICK_JOB | {"metadata": {"ticket": [7, "μ"]}})
    assert response.status_code == 202
    assert response.json()["result"] is None
    assert response.headers["location"] == response.json()["links"]["self"]

    job = service.finish(response.json())
    assert (job["kind"], job["status"], job["attempts"], job["error"]) == ("mcmc", "succeeded", 1, None)
    assert job["progress"] == {"phase": "done", "fraction": 1}
    assert job["metadata"] == {"ticket": [7, "μ"]}
    assert job["created_at"] <= job["started_at"] <= job["finished_at"]
    assert list(job["result"]["parameters"]) == ["a[control]", "a[treated]", "sigma"]
    assert job["result"]["timings"]["store"] > 0


def test_wait_gives_200_only_once_the_job_has_ended(client):
    ended = client.post("/v1/jobs?wait=60", json=QUICK_JOB)
    assert (ended.status_code, ended.json()["status"]) == (200, "succeeded")
    unfinished = client.post("/v1/jobs?wait=0.05", json=ENDLESS_JOB)
    client.delete(unfinished.headers["location"])
    assert unfinished.status_code == 202


def test_the_kept_request_has_a_seed_and_repeats_the_job(service, client):
    request = {name: value for name, value in QUICK_JOB.items() if name != "seed"}
    job = service.run(request)
    kept = client.get(job["links"]["request"]).json()
    assert kept == request | {"kind": "mcmc", "seed": job["result"]["seed"]}
    assert service.run(kept)["result"]["parameters"] == job["result"]["parameters"]


def test_listing_pages_from_the_newest(service, client):
    ids = [service.run(QUICK_JOB)["id"] for _ in range(3)]
    first = client.get("/v1/jobs", params={"status": "succeeded", "limit": 2}).json()
    second = client.get("/v1/jobs", params={"status": "succeeded", "limit": 1, "cursor": first["next_cursor"]}).json()
    assert [job["id"] for job in first["jobs"] + second["jobs"]] == ids[::-1]
    assert client.get("/v1/jobs?limit=1000").json()["next_cursor"] is None
    assert not {job["id"] for job in client.get("/v1/jobs?status=queued").json()["jobs"]} & set(ids)


def test_cancelling_wakes_those_who_wait_and_stops_the_process(service, client):
    job = service.submit(ENDLESS_JOB)
    with ThreadPoolExecutor(3) as pool:
        waiters = [pool.submit(service.finish, job) for _ in range(3)]
        service.wait_until_running(job)
        assert client.get(job["links"]["draws"]).status_code == 409
        assert client.post(job["links"]["cancel"]).json()["status"] == "cancelled"
        assert [waiter.result(timeout=60)["status"] for waiter in waiters] == ["cancelled"] * 3
    eventually(lambda: not service.job_processes())


def test_cancelling_leaves_a_finished_job_alone(service, client):
    job = service.run(QUICK_JOB)
    assert client.post(job["links"]["cancel"]).json() == job


def test_deleting_removes_the_record_and_the_files(service, client):
    finished, running = service.run(QUICK_JOB), service.submit(ENDLESS_JOB)
    service.wait_until_running(running)
    assert service.files_of(finished) == [
        "attempt-1/draws.nc",
        "attempt-1/model.zip",
        "attempt-1/result.json",
        "request.json",
    ]
    for job in (finished, running):
        assert client.delete(job["links"]["self"]).status_code == 204
        assert client.get(job["links"]["self"]).status_code == 404
        assert job["id"] not in client.get("/v1/jobs").text
    eventually(lambda: not service.job_processes())
    assert service.files_of(finished) == service.files_of(running) == []
