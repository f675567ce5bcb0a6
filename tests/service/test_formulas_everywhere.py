"""A formula declares its coefficients together, and every route must take them as it takes any parameters."""

import numpy as np
import pytest

from service.endpoints.catalogue import QUESTIONS

RNG = np.random.default_rng(2)
X, G = RNG.normal(size=45), np.resize(list("abc"), 45)
Y = 1 + X + (G == "b") + RNG.normal(0, 0.5, 45)
PROBLEM = {"formula": "y ~ x + g", "data": {"x": X.tolist(), "g": G.tolist(), "y": Y.tolist()}}
DESIGN = np.column_stack([X, G == "b", G == "c"])
COEFFICIENTS = ["b_x", "b_g_b", "b_g_c"]


@pytest.fixture(scope="module")
def job(service):
    return service.run(PROBLEM | {"seed": 1})


def test_a_fit_agrees_with_least_squares(client):
    request = PROBLEM | {"method": "ml", "profile": True, "start": {"b_x": 0.5}}
    found = client.post("/v1/fit", json=request).raise_for_status().json()["parameters"]
    centred = DESIGN - DESIGN.mean(axis=0)
    estimates, sigma = np.linalg.lstsq(centred, Y)[0], found["sigma"]["estimate"]
    np.testing.assert_allclose([found[name]["estimate"] for name in COEFFICIENTS], estimates, rtol=1e-5)
    conditional = [found[name]["conditional_error"] for name in COEFFICIENTS]
    np.testing.assert_allclose(conditional, sigma / np.linalg.norm(centred, axis=0), rtol=1e-3)
    held = client.post("/v1/fit", json=PROBLEM | {"fixed": {"b_g_c": 0}}).raise_for_status().json()["parameters"]
    assert held["b_g_c"]["estimate"] == 0 and held["b_x"]["conditional_error"] > 0


def test_every_route_that_takes_a_model_or_a_job_answers(service, client, job):
    nested = {"formula": "y ~ x + g", "fixed": {"b_x": 0}}
    truth = {"b_x": 1, "b_g_b": 1, "b_g_c": 0, "Intercept": 1, "sigma": 0.5}
    for path, body in (
        ("/v1/check", PROBLEM),
        ("/v1/fisher", PROBLEM | {"fiducial": truth}),
        (
            "/v1/bayes-factor",
            {"models": {"whole": {"formula": "y ~ x + g"}, "nested": nested}, "data": PROBLEM["data"]},
        ),
        ("/v1/bayes-factor/savage-dickey", {"job": job["id"], "at": {"b_g_c": 0}}),
        ("/v1/decide", {"posterior": {"job": job["id"], "quantity": "b_x"}, "loss": "squared"}),
        (f"/v1/jobs/{job['id']}/region", {"x": "b_x", "y": "b_g_b"}),
    ):
        answer = client.post(path, json=body)
        assert answer.status_code == 200, (path, answer.text)
    for name in (name for name, question in QUESTIONS.items() if question.example is None and "check." not in name):
        answer = client.get(f"/v1/jobs/{job['id']}/{name}", params={"column": "x"} if "effect" in name else {})
        assert answer.status_code == (422 if "survival" in name else 200), (name, answer.text)
    for query in ("format=getdist", "format=netcdf&log_likelihood=true"):
        assert client.get(f"{job['links']['draws']}?{query}").status_code == 200
    for request in (PROBLEM | {"method": "metropolis", "draws": 50}, {"kind": "evidence", "job": job["id"]}):
        assert set(COEFFICIENTS) < set(service.run(request)["result"]["parameters"])
