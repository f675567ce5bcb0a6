import json
import logging

import pytest
from prometheus_client.parser import text_string_to_metric_families

from jobs.logs import JsonLines, TextLines
from tests.running_service import QUICK_JOB


def scrape(client):
    families = text_string_to_metric_families(client.get("/metrics").raise_for_status().text)
    samples = (sample for family in families for sample in family.samples)
    return {(one.name, *(value for _, value in sorted(one.labels.items()))): one.value for one in samples}


def test_metrics_count_a_job_and_its_requests(service, client):
    before = scrape(client)
    job = service.run(QUICK_JOB)
    client.get("/v1/unheard-of")
    client.post("/v1/conjugate/binomial", json={})
    after = scrape(client)
    for key in (
        ("bayesd_jobs_ended_total", "mcmc", "succeeded"),
        ("bayesd_job_wait_seconds_count", "mcmc"),
        ("bayesd_job_duration_seconds_bucket", "mcmc", "+Inf"),
        ("bayesd_http_requests_total", "POST", "/v1/jobs", "202"),
        ("bayesd_http_requests_total", "GET", "/v1/jobs/{id}", "200"),
        ("bayesd_http_requests_total", "GET", "other", "404"),
        ("bayesd_http_request_seconds_bucket", "60.0", "POST", "/v1/conjugate/binomial"),
        ("bayesd_http_request_seconds_count", "POST", "/v1/jobs"),
        ("bayesd_http_requests_total", "POST", "/v1/conjugate/binomial", "422"),
    ):
        assert after[key] >= before.get(key, 0) + 1, key
    assert after["bayesd_redis_up",] == 1 and ("bayesd_jobs_queued",) in after
    assert job["id"] not in str(after) and "unheard" not in str(after) and "_created" not in str(after)


def test_the_log_leads_from_a_request_to_its_job_and_its_worker(service, client):
    response = client.post("/v1/jobs", json=QUICK_JOB)
    job = service.finish(response.json())
    lines = [json.loads(line) for line in service.output.splitlines() if job["id"] in line]
    about = [line for line in lines if line["job_id"] == job["id"]]
    assert response.headers["x-request-id"] in {line.get("request_id") for line in about}
    assert any(line["logger"].startswith("worker.") for line in about)


@pytest.mark.parametrize(("given", "kept"), [("trace-1.a", True), ('a "b"', False), ("a" * 65, False)])
def test_a_callers_request_id_is_kept_if_it_is_plain(client, given, kept):
    refused = client.get("/v1/jobs", headers={"X-Request-ID": given, "Origin": "null"})
    assert (refused.headers["x-request-id"] == given) == kept


def test_a_record_with_an_exception_is_one_json_line_or_readable_text():
    failure = (ValueError, ValueError("the cause"), None)
    record = logging.makeLogRecord({"msg": "two\nlines", "levelname": "ERROR", "job_id": "j1", "exc_info": failure})
    (line,) = JsonLines().format(record).splitlines()
    expected = {"message": "two\nlines", "level": "error", "job_id": "j1", "exception": "ValueError: the cause"}
    assert expected.items() <= json.loads(line).items()
    assert TextLines().format(record) == "two\nlines job_id=j1\nValueError: the cause"
