"""What HTTP clients other than our own do."""

import http.client
import json

import pytest

from tests.running_service import ENDLESS_JOB

OFFER = {"Connection": "Upgrade, HTTP2-Settings", "Upgrade": "h2c", "HTTP2-Settings": "AAMAAABkAAQAoAAAAAIAAAAA"}


def test_an_offer_to_upgrade_loses_no_body(service):
    connection = http.client.HTTPConnection(service.url.removeprefix("http://"), timeout=60)
    body = b'{"data": {"successes": 3, "trials": 9}}'
    for sent in (body, body + b" " * 500_000, iter([body[:9], body[9:]])):  # the last goes in chunks
        connection.request("POST", "/v1/conjugate/binomial", sent, OFFER)
        assert json.load(connection.getresponse())["posterior"] == {"type": "beta", "a": 4, "b": 7}
    connection.request("GET", "/healthz", headers=OFFER | {"Upgrade": "websocket"})
    assert connection.getresponse().status == 200
    connection.close()


@pytest.mark.parametrize("path", ["/", "/docs", "/healthz", "/v1/jobs?status=failed", "/v1/jobs/absent"])
def test_head_gives_what_get_does_without_the_body(client, path):
    head, get = client.head(path), client.get(path)
    assert (head.status_code, head.content) == (get.status_code, b"")
    assert head.headers["content-length"] == str(len(get.content))


def test_head_does_not_follow_a_stream(service, client):
    job = service.submit(ENDLESS_JOB)
    assert client.head(job["links"]["events"]).headers["content-type"].startswith("text/event-stream")
    assert client.delete(job["links"]["self"]).status_code == 204
    assert "Traceback" not in service.output


@pytest.mark.parametrize(
    ("path", "allowed"), [("/v1/jobs", "GET, HEAD, POST"), ("/v1/jobs/any", "DELETE, GET, HEAD"), ("/v1/fit", "POST")]
)
def test_allow_lists_every_method(client, path, allowed):
    response = client.put(path)
    assert (response.status_code, response.headers["allow"]) == (405, allowed)


def test_a_final_slash_is_served_and_not_redirected(client):
    assert client.get("/v1/jobs/").status_code == 200
    assert client.post("/v1/check/", json={"model": "a ~ normal(0, 1)"}).status_code == 200
