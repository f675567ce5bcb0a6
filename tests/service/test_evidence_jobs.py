"""Evidence and comparison jobs, and requests that name a finished job, with a single worker."""

import math

import numpy as np
import pytest
from scipy import stats

from tests.running_service import ENDLESS_JOB, Service, eventually

Y = [0.9, 1.6, 0.4, 1.1, 2.0, 1.3]
MODELS = {sd: f"mu ~ normal(0, {sd}); y ~ normal(mu, 1)" for sd in (1, 5)} | {0: "y ~ normal(0, 1)"}
PROBLEM = {"model": MODELS[1], "data": {"y": Y}, "seed": 1}
IMPROPER = "mu ~ flat(); y ~ normal(mu, 1)"


def exact(sd):
    return stats.multivariate_normal(cov=np.eye(len(Y)) + sd**2).logpdf(Y)


def assert_right(found, sd):
    assert found["error"] <= 0.1
    assert abs(found["log_evidence"] - exact(sd)) < 4 * found["error"] + 1e-9


def comparison(models, **more):
    return {"kind": "comparison", "models": models, "data": {"y": Y}, "seed": 1} | more


def codes(result):
    return [warning["code"] for warning in result["warnings"]]


def fault(response):
    assert response.status_code == 422, response.text
    return response.json()["errors"][0]


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    with Service(tmp_path_factory.mktemp("one-worker"), "--workers", "1") as running:
        running.wait_until_ready()
        yield running


@pytest.fixture(scope="module")
def sampled(service):
    return service.run(PROBLEM)["id"]


@pytest.fixture(scope="module")
def weighed(service):
    return service.run(PROBLEM | {"kind": "evidence", "model": MODELS[5]})


@pytest.fixture
def blocker(service):
    """Holds the only worker until it is cancelled."""
    job = service.submit(ENDLESS_JOB)
    yield job
    service.client.delete(job["links"]["self"])


def test_an_evidence_job_is_right_and_serves_its_draws(client, weighed):
    assert_right(weighed["result"], 5)
    draws = client.get(weighed["links"]["draws"]).json()["draws"]["mu"]
    assert np.mean(draws) == pytest.approx(sum(Y) / 6.04, abs=4 * weighed["result"]["parameters"]["mu"]["mcse"])


def test_jobs_outlive_their_sources(service, client):
    sources = [service.run(PROBLEM), service.run(PROBLEM | {"kind": "evidence", "model": MODELS[5]})]
    blocker = service.submit(ENDLESS_JOB)
    bridge = service.submit({"kind": "evidence", "job": sources[0]["id"], "seed": 1})
    whole = service.submit(comparison({"chains": {"job": sources[0]["id"]}, "figure": {"job": sources[1]["id"]}}))
    for job in (*sources, blocker):
        client.delete(job["links"]["self"])
    assert_right(service.finish(bridge)["result"], 1)
    assert_right(service.run({"kind": "evidence", "job": bridge["id"], "seed": 2})["result"], 1)
    models = service.finish(whole)["result"]["models"]
    assert_right(models["chains"], 1)
    assert models["figure"]["log_evidence"] == sources[1]["result"]["log_evidence"]


def test_one_worker_runs_a_comparison(service, client):
    entries = {f"sd {sd}": {"model": model} for sd, model in MODELS.items()} | {"given": {"log_evidence": -20}}
    whole = service.run(comparison(entries))
    result = whole["result"]
    assert (result["best"], result["converged"], result["method"], whole["attempts"]) == ("sd 1", True, "auto", 1)
    for sd in MODELS:
        assert_right(result["models"][f"sd {sd}"], sd)
    narrow = result["models"]["sd 1"]
    part = client.get(f"/v1/jobs/{narrow['job']}").json()
    assert (part["id"], part["part_of"]) == (whole["parts"]["sd 1"], whole["id"])
    assert narrow["prior_sensitivity"]["mu"] == part["result"]["prior_sensitivity"]["mu"]
    assert client.get(part["links"]["draws"]).json()["draws"]["mu"]
    repeated = service.run(client.get(part["links"]["request"]).json())
    alone = service.run(comparison({"sd 1": entries["sd 1"]}))["result"]["models"]["sd 1"]
    assert repeated["result"]["log_evidence"] == alone["log_evidence"] == narrow["log_evidence"]
    client.delete(whole["links"]["self"])
    assert client.get(part["links"]["self"]).status_code == 404
    assert service.files_of(part) == []


def test_a_comparison_of_known_figures_has_no_parts(service, weighed):
    whole = service.run(comparison({"a": {"job": weighed["id"]}, "b": {"log_evidence": -20}}))
    assert whole["parts"] == {}
    assert whole["result"]["pairs"]["a"]["b"]["log_bayes_factor"] == weighed["result"]["log_evidence"] + 20


def test_a_cancelled_part_ends_the_wait_for_the_whole(service, client, blocker):
    whole = service.submit(comparison({"narrow": {"model": MODELS[1]}, "wide": {"model": MODELS[5]}}))
    client.post(f"/v1/jobs/{whole['parts']['wide']}/cancel")
    error = service.finish(whole)["error"]
    assert error["code"] == "part_failed" and "`wide`" in error["message"]
    assert client.get(f"/v1/jobs/{whole['parts']['narrow']}").json()["status"] == "cancelled"


def test_a_comparison_survives_a_killed_part(service):
    eventually(lambda: not service.job_processes())
    slow = {"method": "nested", "target_error": 1e-4, "max_seconds": 1}
    whole = service.submit(comparison({"slow": {"model": MODELS[1]}}, **slow))
    part = {"links": {"self": f"/v1/jobs/{whole['parts']['slow']}"}}
    eventually(service.job_processes)[0].kill()
    result = service.finish(whole)["result"]
    assert service.read(part)["attempts"] == 2
    assert not result["converged"] and result["stop_reason"] != "converged"
    assert "`slow`" in result["warnings"][0]["message"]


def test_jobs_are_compared_at_once_also_in_a_batch(client, sampled, weighed):
    body = {"models": {"a": {"job": sampled}, "b": {"job": weighed["id"]}, "c": {"model": MODELS[0]}}, "data": {"y": Y}}
    result = client.post("/v1/bayes-factor", json=body).raise_for_status().json()
    for name, sd in zip("abc", (1, 5, 0), strict=True):
        assert_right(result["models"][name], sd)
    assert result["models"]["a"]["method"] == "bridge"
    batch = client.post("/v1/batch", json={"requests": [{"path": "/v1/bayes-factor", "body": body}]})
    assert batch.json()["responses"] == [{"status": 200, "body": result}]


def test_long_chains_are_sent_to_a_comparison_job(service, client):
    job = service.run(PROBLEM | {"draws": 50_000})
    assert (
        '"comparison"' in fault(client.post("/v1/bayes-factor", json={"models": {"a": {"job": job["id"]}}}))["message"]
    )


def test_savage_dickey_takes_a_job(client, sampled):
    def ask(mu):
        return client.post("/v1/bayes-factor/savage-dickey", json={"job": sampled, "at": {"mu": mu}})

    result = ask(0.8).raise_for_status().json()
    truth = stats.norm(0.8).logpdf(Y).sum() - exact(1)
    assert math.isclose(result["log_bayes_factor"], truth, abs_tol=4 * result["error"] + 1e-6)
    assert "do not reach" in fault(ask(9))["message"]


def requests_naming(job_id):
    return [
        ("/v1/jobs", {"kind": "evidence", "job": job_id}, "/job"),
        ("/v1/jobs", comparison({"a": {"job": job_id}}), "/models/a/job"),
        ("/v1/bayes-factor", {"models": {"a": {"job": job_id}}}, "/models/a/job"),
        ("/v1/bayes-factor/savage-dickey", {"job": job_id, "at": {"mu": 1}}, "/job"),
    ]


def test_an_unknown_job_is_a_404_and_an_unfinished_one_a_409(client, blocker):
    for job_id, status in (("nothing", 404), (blocker["id"], 409)):
        assert [client.post(path, json=body).status_code for path, body, _ in requests_naming(job_id)] == [status] * 4


@pytest.mark.parametrize(("change", "words"), [({"model": IMPROPER}, "improper"), ({"kind": "fit"}, "no draws")])
def test_an_unusable_job_is_refused(service, client, change, words):
    for path, body, pointer in requests_naming(service.run(PROBLEM | change)["id"]):
        found = fault(client.post(path, json=body))
        assert found["pointer"] == pointer and words in found["message"]


def test_a_source_that_did_not_converge_taints_all_that_follows(service, client):
    source = service.run(PROBLEM | {"draws": 40})
    assert not source["result"]["converged"]
    for path, body, _ in requests_naming(source["id"])[:3]:
        result = service.run(body)["result"] if path == "/v1/jobs" else client.post(path, json=body).json()
        assert "not_converged" in codes(result) and not result.get("converged")


def test_faults_point_into_the_model(client, sampled):
    improper = comparison({"a": {"model": MODELS[1]}, "b": {"model": IMPROPER}})
    assert fault(client.post("/v1/jobs", json=improper))["pointer"] == "/models/b/model"
    different = {"models": {"a": {"job": sampled}, "b": {"model": MODELS[0]}}, "data": {"y": Y[1:]}}
    for path, body in (("/v1/bayes-factor", different), ("/v1/jobs", different | {"kind": "comparison"})):
        assert "different data" in fault(client.post(path, json=body))["message"]
    both = {"kind": "evidence", "job": sampled, "data": {"y": Y}}
    assert "`data` beside `job`" in fault(client.post("/v1/jobs", json=both))["message"]


def test_jobs_build_on_one_whose_request_is_stored_as_arrays(service):
    y = np.random.default_rng(1).normal(size=60_000).tolist()
    job = service.run({"model": "m ~ normal(0, 1); y ~ normal(m, 1)", "data": {"y": [*y, None]}, "missing": "drop"})
    found = service.run({"kind": "evidence", "job": job["id"], "seed": 1})["result"]
    exact = stats.norm.logpdf(y).sum() + (sum(y) ** 2 / (len(y) + 1) - np.log(len(y) + 1)) / 2
    assert abs(found["log_evidence"] - exact) < 5 * found["error"]
