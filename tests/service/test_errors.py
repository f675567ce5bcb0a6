from typing import Annotated, Literal

import pytest
from pydantic import Field

from bayesd.core.schema import Number, Request
from service.http.bodies import parse
from service.http.errors import problem_from
from service.http.validation import InvalidRequest

MODEL = '"model": "mu ~ normal(0, 1); y ~ normal(mu, 1)"'
VALID = MODEL + ', "data": {"y": [1, 2]}'


def problem(response, status):
    assert response.status_code == status, response.text
    assert response.headers["content-type"] == "application/problem+json"
    assert {"type", "title", "status", "detail"} <= set(response.json())
    return response.json()


@pytest.mark.parametrize(
    ("body", "pointer", "words"),
    [
        ("", "", "not valid JSON"),
        ('{"model": }', "", "not valid JSON"),
        ("[" * 10_000, "", "max_json_depth"),
        ("[]", "", "must be an object"),
        ("{}", "/model", "`model` is required"),
        ('{"model": 3}', "/model", "must be text or a list"),
        ('{"model": ["a", 3]}', "/model/1", "`model[1]` must be text"),
        (f'{{{MODEL}, "data": 3}}', "/data", "must be an object or a list"),
        (f'{{{VALID}, "chians": 2}}', "/chians", "Did you mean `chains`?"),
        (f'{{{VALID}, "kind": "mcnc"}}', "/kind", "'mcmc'"),
        (f'{{{VALID}, "chains": true}}', "/chains", "must be a whole number"),
        (f'{{{VALID}, "chains": 0}}', "/chains", "greater than or equal to 1"),
        (f'{{{VALID}, "level": NaN}}', "/level", "finite"),
        (f'{{{VALID}, "max_seconds": 1e9}}', "/max_seconds", "max_run_seconds"),
        (f'{{{VALID}, "start": {{"mu": Infinity}}}}', "/start/mu", "finite"),
        (f'{{{VALID}, "start": {{"a/b": [1, "2"]}}}}', "/start/a~1b/1", "must be a number"),
        (f'{{{VALID}, "metadata": {{"x": NaN}}}}', "/metadata", "finite"),
        (f'{{{VALID}, "metadata": {{"x": "{"x" * 5000}"}}}}', "/metadata", "4096"),
    ],
    ids=lambda value: value[-24:],
)
def test_a_bad_body_gets_one_fault_with_its_place(client, body, pointer, words):
    (fault,) = problem(client.post("/v1/jobs", content=body), 422)["errors"]
    assert fault["pointer"] == pointer
    assert words in fault["message"]


@pytest.mark.parametrize("path", ["/v1/jobs", "/v1/check"])
def test_faults_in_the_model_and_the_data_are_found_before_queueing(client, path):
    before = client.get("/v1/jobs?limit=1").json()["jobs"]
    (fault,) = problem(client.post(path, json={"model": ["a ~ normal(0, 1)", "b ~ nromal(a, 1)"]}), 422)["errors"]
    assert (fault["pointer"], fault["line"], fault["column"]) == ("/model", 2, 5)
    (fault,) = problem(client.post(path, content=f'{{{MODEL}, "data": {{"y": [1, NaN]}}}}'), 422)["errors"]
    assert fault["pointer"].startswith("/data/y")
    assert [job["id"] for job in client.get("/v1/jobs?limit=1").json()["jobs"]] == [job["id"] for job in before]


def test_many_faults_make_a_small_answer(client):
    response = client.post("/v1/check", json={f"field{number}": 0 for number in range(5000)})
    assert len(problem(response, 422)["errors"]) == 20


@pytest.mark.parametrize(
    ("query", "words"), [("limit=0", "`limit` must be"), ("status=done", "'succeeded'"), ("limt=1", "mean `limit`?")]
)
def test_bad_query_parameters(client, query, words):
    assert words in problem(client.get(f"/v1/jobs?{query}"), 422)["detail"]


def test_unknown_jobs_routes_and_methods(client):
    assert "no such job" in problem(client.get("/v1/jobs/nothing"), 404)["detail"]
    assert "/docs" in problem(client.get("/v1/nothing"), 404)["detail"]
    assert "GET /v1/check" in problem(client.get("/v1/check"), 405)["detail"]


@pytest.mark.parametrize("chunked", [False, True])
def test_a_body_over_the_limit(client, chunked):
    pieces = [b" " * 2**20] * 65
    response = client.post("/v1/jobs", content=iter(pieces) if chunked else b"".join(pieces))
    assert "max_body_bytes" in problem(response, 413)["detail"]


def test_an_unexpected_error_reveals_nothing():
    details = problem_from(KeyError("secret"))
    assert details.status == 500
    assert "secret" not in details.model_dump_json()


class Beta(Request):
    type: Literal["beta"]
    a: Number = 1


class Gamma(Request):
    type: Literal["gamma"]
    shape: Number = 1


class Nested(Request):
    priors: dict[str, list[Annotated[Beta | Gamma, Field(discriminator="type")]]] | None = None


def test_a_nested_unknown_field_is_matched_against_its_own_object():
    with pytest.raises(InvalidRequest) as raised:
        parse(Nested, b'{"priors": {"x": [{"type": "beta"}, {"type": "gamma", "shpe": 2}]}}')
    (fault,) = raised.value.faults
    assert (fault.pointer, fault.message) == ("/priors/x/1/shpe", "Unknown field `shpe`. Did you mean `shape`?")


@pytest.mark.parametrize(
    ("path", "body", "pointer", "words"),
    [
        ("distribution", {"distribution": {"type": "norml"}}, "/distribution/type", "Did you mean `normal`?"),
        ("distribution", {"distribution": {"mu": 0}}, "/distribution/type", "`distribution.type` is required."),
        ("conjugate/poisson", {"data": {"values": [1]}, "prior": {"type": "gama"}}, "/prior/type", "mean `gamma`?"),
        ("conjugate/poisson", {"data": {"values": [1]}, "prior": {"type": 7}}, "/prior/type", "Known are: `gamma`"),
    ],
)
def test_a_distribution_of_unknown_type(client, path, body, pointer, words):
    (fault,) = problem(client.post(f"/v1/{path}", json=body), 422)["errors"]
    assert fault["pointer"] == pointer
    assert words in fault["message"]
