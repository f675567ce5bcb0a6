"""What HTTP clients other than our own do."""

import gzip
import http.client
import json

import pytest

from jobs.settings import Settings
from tests.running_service import ENDLESS_JOB, QUICK_JOB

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
    ("path", "allowed"),
    [("/v1/jobs", "GET, HEAD, POST"), ("/v1/jobs/any", "DELETE, GET, HEAD, PATCH"), ("/v1/fit", "POST")],
)
def test_allow_lists_every_method(client, path, allowed):
    response = client.put(path)
    assert (response.status_code, response.headers["allow"]) == (405, allowed)


def test_a_final_slash_is_served_and_not_redirected(client):
    assert client.get("/v1/jobs/").status_code == 200
    assert client.post("/v1/check/", json={"model": "a ~ normal(0, 1)"}).status_code == 200


UPDATE = b'{"data": {"successes": 3, "trials": 9}}'
PACKED = gzip.compress(UPDATE, mtime=0)


def post_encoded(client, content, encoding="gzip", path="/v1/conjugate/binomial"):
    return client.post(path, content=content, headers={"Content-Encoding": encoding})


def test_a_gzip_body_means_what_its_content_does(client):
    expected = client.post("/v1/conjugate/binomial", content=UPDATE).json()
    two_members = gzip.compress(UPDATE[:9]) + gzip.compress(UPDATE[9:])
    for content, encoding in ((PACKED, "GZIP"), (iter([PACKED[:5], PACKED[5:]]), "x-gzip"), (two_members, "gzip")):
        assert post_encoded(client, content, encoding).json() == expected
    assert post_encoded(client, UPDATE, "identity").json() == expected


def test_jobs_questions_and_batches_take_gzip(client):
    def post(path, body):
        return post_encoded(client, gzip.compress(json.dumps(body).encode()), path=path).raise_for_status().json()

    job = post("/v1/jobs?wait=300", QUICK_JOB)
    assert post(job["links"]["self"] + "/query", {"quantities": {"one": "sigma > 0"}})["quantities"]["one"]["mean"] == 1
    assert post("/v1/batch", {"requests": []}) == {"responses": []}


def test_the_size_limit_counts_unpacked_bytes(client):
    limit = Settings.model_fields["max_body_bytes"].default
    stored = gzip.compress(UPDATE.ljust(limit), compresslevel=0)
    assert len(stored) > limit and post_encoded(client, stored).status_code == 200
    refused = post_encoded(client, PACKED + gzip.compress(b" " * 2**20) * 4096)  # 4 GiB in 4 MB
    assert refused.status_code == 413 and "max_body_bytes" in refused.json()["detail"]


@pytest.mark.parametrize(
    "content",
    [UPDATE, PACKED[:-4], PACKED[:-8] + bytes(8), PACKED[:10] + b"\xff" * 20, PACKED + b"more"],
    ids=["plain", "truncated", "checksum", "corrupt", "trailing"],
)
def test_a_body_that_is_not_valid_gzip_is_refused(client, content):
    refused = post_encoded(client, content)
    assert refused.status_code == 400 and "not valid gzip" in refused.json()["detail"]


@pytest.mark.parametrize("path", ["/v1/conjugate/binomial", "/v1/datasets"])
def test_another_encoding_is_refused_with_the_one_that_works(client, path):
    refused = post_encoded(client, UPDATE, "br", path)
    assert (refused.status_code, refused.headers["accept-encoding"]) == (415, "gzip")
