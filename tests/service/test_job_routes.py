"""Idempotency keys, events and extension, on the shared service."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.running_service import ENDLESS_JOB, QUICK_JOB


def events_of(response):
    for line in response.iter_lines():
        if line.startswith("event: "):
            name = line.removeprefix("event: ")
        elif line.startswith("data: "):
            yield name, json.loads(line.removeprefix("data: "))


def extend(client, job, body=None, **options):
    return client.post(f"{job['links']['self']}/extend?wait=300", json=body, **options)


def chains(client, job):
    return np.array(list(client.get(job["links"]["draws"]).json()["draws"].values()))


def test_a_key_gives_one_job_until_that_is_deleted(client):
    def send(body):
        return client.post("/v1/jobs", content=body, headers={"Idempotency-Key": "one job"})

    bodies = [json.dumps(QUICK_JOB), json.dumps(QUICK_JOB, sort_keys=True, indent=2)] * 6
    with ThreadPoolExecutor(len(bodies)) as pool:
        (location,) = {answer.headers["location"] for answer in pool.map(send, bodies)}
    other = json.dumps(QUICK_JOB | {"seed": 2})
    refusal = send(other)
    assert refusal.status_code == 422 and "Idempotency-Key" in refusal.json()["detail"]
    client.delete(location)
    assert send(other).headers["location"] != location


@pytest.mark.parametrize(("bare", "quoted"), [("a", '"a"'), ('a"b\\', r'"a\"b\\"'), ("k" * 255, f'"{"k" * 255}"')])
def test_a_quoted_key_is_the_same_key(client, bare, quoted):
    def send(key):
        return client.post("/v1/jobs", json=QUICK_JOB, headers={"Idempotency-Key": key})

    assert send(bare).headers["location"] == send(quoted).headers["location"]
    assert [send(key).status_code for key in ('""', "k" * 256)] == [422, 422]


@pytest.mark.parametrize(("method", "suffix", "last"), [("POST", "/cancel", "end"), ("DELETE", "", "deleted")])
def test_events_follow_a_job_until_it_is_stopped(service, client, method, suffix, last):
    job = service.submit(ENDLESS_JOB)
    with client.stream("GET", job["links"]["events"]) as response:
        events = events_of(response)
        assert next(name for name, state in events if state["progress"]["phase"] == "sampling") == "progress"
        client.request(method, job["links"]["self"] + suffix)
        *before, (name, state) = events
    assert (name, state["id"]) == (last, job["id"])
    assert all(name == "progress" for name, _ in before)


def test_the_last_event_is_the_finished_job(service, client):
    job = service.submit(QUICK_JOB)
    for _ in ("while it runs", "afterwards"):
        name, state = list(events_of(client.get(job["links"]["events"])))[-1]
        assert (name, state["status"]) == ("end", "succeeded") and state == service.read(job)


@pytest.mark.parametrize("options", [{}, {"method": "metropolis", "draws": None, "target_ess": 50}])
def test_an_extension_begins_with_the_earlier_draws_and_outlives_them(service, client, options):
    first = service.run(QUICK_JOB | options)
    earlier = chains(client, first)
    rows = earlier.shape[2]
    second = client.post(f"{first['links']['self']}/extend").json()
    client.delete(first["links"]["self"])
    second = service.finish(second)
    assert second["extends"] == first["id"]
    assert second["result"]["diagnostics"]["thin"] == first["result"]["diagnostics"]["thin"]
    third = extend(client, second, {"draws": 30, "metadata": {"round": 3}}).json()
    later = chains(client, third)
    assert later.shape[2] == 2 * rows + 30 and third["metadata"] == {"round": 3}
    np.testing.assert_array_equal(later[:, :, :rows], earlier)
    assert not np.isin(later[:, :, rows + 50 :], earlier).any()


def test_an_extension_reaches_a_higher_ess_and_can_be_built_on(service, client):
    first = service.run({"model": "mu ~ normal(0, 1); y ~ normal(mu, 1)", "data": {"y": 1}, "draws": 50, "seed": 1})
    second, repeat = (
        extend(client, first, {"target_ess": 3000}, headers={"Idempotency-Key": "more"}).json() for _ in range(2)
    )
    assert second["id"] == repeat["id"]
    assert extend(client, second, {"target_ess": 3000}, headers={"Idempotency-Key": "more"}).status_code == 422
    mu = second["result"]["parameters"]["mu"]
    assert mu["ess_bulk"] >= 3000 and abs(mu["mean"] - 0.5) < 4 * mu["mcse"]
    evidence = service.run({"kind": "evidence", "job": second["id"], "seed": 1})
    exact = -0.25 - 0.5 * np.log(4 * np.pi)
    assert abs(evidence["result"]["log_evidence"] - exact) < 4 * evidence["result"]["error"]
    assert "`mcmc`" in extend(client, evidence).json()["detail"]


def test_extensions_that_cannot_be_made_are_refused(service, client):
    job = service.run(QUICK_JOB)
    assert "max_stored_values" in extend(client, job, {"draws": 10**9}).json()["detail"]
    assert "chains" in extend(client, job, {"chains": 3}).json()["detail"]
    unfinished = service.submit(ENDLESS_JOB)
    status = extend(client, unfinished).status_code
    client.delete(unfinished["links"]["self"])
    assert status == 409
