import pytest

from tests.running_service import ENDLESS_JOB, QUICK_JOB, Service


@pytest.fixture(scope="module")
def job(service):
    return service.run(QUICK_JOB | {"draws": 1000})


def test_a_query_and_a_decision_agree_with_the_jobs_own_summary(client, job):
    expected = job["result"]["parameters"]["a[treated]"]
    asked = client.post(f"{job['links']['self']}/query", json={"quantities": {"it": "a[treated] + 0"}}).json()
    assert asked["quantities"]["it"]["mean"] == pytest.approx(expected["mean"])
    request = {"posterior": {"job": job["id"], "quantity": "a[treated]"}, "loss": "squared"}
    assert client.post("/v1/decide", json=request).json()["estimate"] == pytest.approx(expected["mean"])


def test_faults_are_pointed_to(client, job):
    path = job["links"]["self"]
    for response, pointer in [
        (client.post(f"{path}/query", json={"quantities": {"it": "sigm"}}), "/quantities/it"),
        (client.post(f"{path}/predict", json={"data": {"Arm": "control"}}), "/data/Arm"),
        (client.get(f"{path}/checks", params={"levle": 0.9}), "/query/levle"),
        (client.post("/v1/decide", json={"posterior": {"job": job["id"]}, "loss": "squared"}), "/posterior/quantity"),
    ]:
        assert (response.status_code, response.json()["errors"][0]["pointer"]) == (422, pointer)


def test_a_prediction_that_is_too_large_is_told_the_limit(client, job):
    response = client.post(f"{job['links']['self']}/predict", json={"data": {"arm": ["control"] * 30_000}})
    assert response.status_code == 422
    assert "max_predicted_values" in response.json()["detail"]


def test_a_job_without_draws_cannot_be_asked(client, service):
    running = client.post("/v1/jobs", json=ENDLESS_JOB).json()["links"]["self"]
    assert client.get(f"{running}/loo").status_code == 409
    client.delete(running)
    assert client.get(f"{running}/loo").status_code == 404
    fit = service.run({"kind": "fit", "model": "a ~ flat(); y ~ normal(a, 1)", "data": {"y": [1, 2]}})
    assert "no draws" in client.get(f"{fit['links']['self']}/loo").json()["detail"]


def test_answers_from_an_unconverged_job_say_so(client, service):
    short = service.run(QUICK_JOB)
    assert "not_converged" in [
        warning["code"] for warning in client.get(f"{short['links']['self']}/loo").json()["warnings"]
    ]


def test_a_question_or_an_upload_that_takes_too_long_is_told_the_limit(tmp_path):
    settings = {"BAYESD_MAX_QUESTION_SECONDS": "0.01", "BAYESD_MAX_UPLOAD_SECONDS": "0.01", "BAYESD_CALCULATORS": "1"}
    with Service(tmp_path, "--workers", "1", environment=settings) as service:
        path = service.run(QUICK_JOB)["links"]["self"]
        for limit, ask in [
            ("max_question_seconds", lambda: service.client.get(f"{path}/loo")),
            ("max_upload_seconds", lambda: service.client.post("/v1/datasets", content="x\n1\n")),
        ]:
            assert service.client.post("/v1/check", json=QUICK_JOB).is_success  # so a compute process is ready
            service.compute_processes()[-1].suspend()  # stands for work that never ends
            response = ask()
            assert response.status_code == 422
            assert limit in response.json()["detail"]
