import json
import time

import pytest

from bayesd.core.limits import LIMITS
from jobs.settings import Settings
from service.compute import deadlines
from service.compute.batch import answer_batch
from service.endpoints.catalogue import ENDPOINTS
from tests.running_service import QUICK_JOB, about


def batch(client, entries):
    response = client.post("/v1/batch", json={"requests": [{"path": path, "body": body} for path, body in entries]})
    return response.raise_for_status().json()["responses"]


def examples_in_process(paths, **limits):
    body = json.dumps({"requests": [{"path": path, "body": ENDPOINTS[path].example} for path in paths]})
    return json.loads(answer_batch(body.encode(), Settings(**limits)))["responses"]


@pytest.mark.parametrize("path", ENDPOINTS)
def test_an_entry_gets_what_it_would_get_alone(service, client, path):
    example = ENDPOINTS[path].example
    example = about(service.run(QUICK_JOB)["id"], example) if "jobs" in example else example
    bodies = [example, example | {"levle": 1}, dict.fromkeys(example, "?"), []]
    alone = [client.post(path, json=body) for body in bodies]
    assert [response.status_code for response in alone] == [200, 422, 422, 422]
    together = batch(client, [(path, body) for body in bodies])
    assert [answer["status"] for answer in together] == [200, 422, 422, 422]
    assert [answer["body"] for answer in together[1:]] == [response.json() for response in alone[1:]]
    first = alone[0].json()
    if first.get("seed") in (None, example.get("seed")):
        assert together[0]["body"] == first


def test_thousands_of_answers_keep_their_order(client):
    entries = [("/v1/conjugate/binomial", {"data": {"successes": count, "trials": 2000}}) for count in range(2002)]
    *answers, impossible = batch(client, entries)
    assert [answer["body"]["posterior"]["a"] for answer in answers] == list(range(1, 2002))
    assert impossible["status"] == 422


def test_only_routes_that_answer_at_once_are_taken(client):
    answers = batch(client, [("/v1/batch", {"requests": []}), ("/v1/jobs", {}), ("/v1/fitt", {})])
    assert [answer["status"] for answer in answers] == [422, 404, 404]
    assert "Did you mean `/v1/fit`?" in answers[2]["body"]["detail"]
    assert batch(client, []) == []


def test_too_many_requests_are_refused(client):
    response = client.post("/v1/batch", json={"requests": [{"path": "/v1/fit", "body": {}}] * 10_001})
    assert response.status_code == 422
    assert "max_batch_requests" in response.json()["detail"]


def test_the_size_of_the_answer_is_limited():
    first, second = examples_in_process(["/v1/check"] * 2, max_body_bytes=10)
    assert (first["status"], second["status"]) == (200, 422)
    assert "max_body_bytes" in second["body"]["detail"]


def test_a_stuck_or_broken_entry_spoils_no_other(monkeypatch):
    for path, function in {"/v1/fit": lambda _: time.sleep(60), "/v1/bayes-factor": lambda *_: 1 / 0}.items():
        monkeypatch.setattr(ENDPOINTS[path], "function", function)
    monkeypatch.setattr(LIMITS, "max_answer_seconds", 1)
    monkeypatch.setattr(deadlines, "_MARGIN_SECONDS", 0)
    answers = examples_in_process(["/v1/fit", "/v1/bayes-factor", "/v1/check"])
    assert [answer["status"] for answer in answers] == [422, 500, 200]
    assert '"kind": "fit"' in answers[0]["body"]["detail"]


def test_an_id_comes_back(client):
    requests = [{"id": name, "path": "/v1/fit", "body": {}} for name in ('a"', 7, None)]
    assert [own.get("id") for own in client.post("/v1/batch", json={"requests": requests}).json()["responses"]] == [
        'a"',
        7,
        None,
    ]
