"""Every limit, tried from above."""

import json
import re
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st
from starlette.exceptions import HTTPException

from bayesd.core.errors import InputError
from bayesd.core.limits import LIMITS
from benchmarks.oversized import SMALLEST_JOB, oversized_requests
from jobs.settings import Settings
from service.http.access import RateLimit
from service.http.json_depth import check_depth
from tests.running_service import ROOT, Service, eventually

LOWERED = {
    "max_body_bytes": 2**22,
    "max_model_characters": 10_000,
    "max_graph_nodes": 2000,
    "max_array_elements": 10_000,
    "max_total_elements": 200_000,
    "max_operations": 2_000_000,
    "max_parameters": 3000,
    "max_queued_jobs": 2,
}
CASES = list(oversized_requests(Settings(**LOWERED)))
ALL_LIMITS = {name for name in Settings.model_fields if name.startswith("max_")}


def limited(folder, **settings):
    environment = {f"BAYESD_{name.upper()}": str(value) for name, value in settings.items()}
    return Service(folder, "--workers", "0", environment=environment | {"BAYESD_CALCULATORS": "1"})


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    with limited(tmp_path_factory.mktemp("limits"), **LOWERED) as running:
        yield running


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.limit)
def test_a_request_that_is_too_large_is_told_the_limit(small, case):
    response = small.client.post(case.path, content=case.body)
    assert response.status_code == (413 if case.limit == "max_body_bytes" else 422)
    assert case.limit in response.json()["detail"]


def test_a_full_queue_is_told_the_limit(small):
    *accepted, refused = (small.client.post("/v1/jobs", json=SMALLEST_JOB) for _ in range(3))
    assert [response.status_code for response in (*accepted, refused)] == [202, 202, 429]
    assert "max_queued_jobs" in refused.json()["detail"] and int(refused.headers["retry-after"]) > 0


def test_a_slow_check_and_a_high_rate_are_told_their_limits_and_hold_up_no_other_owner(tmp_path):
    keys = "ann:a-long-key-first,ben:a-long-key-second,cy:a-long-key-third"
    limits = {"max_check_seconds": 0.01, "max_requests_per_second": 0.001}
    with limited(tmp_path, api_keys=keys, **limits) as service:

        def post(key, path):
            headers = {"Authorization": f"Bearer a-long-key-{key}"}
            return service.client.post(path, json={"model": "a ~ normal(0, 1)"}, headers=headers)

        assert post("first", "/v1/check").status_code == 200
        refused = post("first", "/v1/conjugate/binomial")
        assert refused.status_code == 429 and "max_requests_per_second" in refused.json()["detail"]
        assert 0 < int(refused.headers["retry-after"]) <= 1000
        assert service.client.get("/healthz").status_code == 200

        eventually(service.compute_processes)[0].suspend()  # stands for a check that never ends
        with ThreadPoolExecutor(2) as pool:
            answers = pool.map(post, ["second", "third"], ["/v1/jobs"] * 2)
            other, overdue = sorted(answers, key=lambda response: response.status_code)
        assert other.status_code == 202
        assert overdue.status_code == 422 and "max_check_seconds" in overdue.json()["detail"]


def test_the_rate_allows_a_second_of_requests_at_once_and_then_refills():
    limit = RateLimit(4)
    for now, allowed in ((0, 4), (0.5, 2), (1000, 4)):
        for _ in range(allowed):
            limit.charge("ann", now)
        with pytest.raises(HTTPException):
            limit.charge("ann", now)


@given(st.text('[]{}"\\a'), st.integers(-1, 1), st.sampled_from([0, 2**20 - 5]))
def test_depth_counts_brackets_outside_text(text, excess, padding):
    value = text
    for level in range(LIMITS.max_json_depth + excess - 1):
        value = {text: value} if level % 2 else [text, value]
    body = json.dumps(["[" * padding, value]).encode()
    if excess > 0:
        with pytest.raises(InputError, match="max_json_depth"):
            check_depth(body)
    else:
        assert check_depth(body) is None


def test_every_limit_is_tried_by_some_test():
    """Those on time and memory need a service of their own, beside the tests of what they stop."""
    tests = "".join(path.read_text() for path in ROOT.glob("tests/**/test_*.py"))
    named = set(re.findall(r"max_\w+", tests.lower()))
    assert ALL_LIMITS - named - {case.limit for case in CASES} == set()


def test_the_table_of_limits_is_complete_and_gives_the_defaults():
    section = (ROOT / "docs/running.md").read_text().split("\n## Limits\n")[1].split("\n## ")[0]
    table = {name.lower(): default for name, default in re.findall(r"^\| `BAYESD_(\w+)` \| (.+?) \|", section, re.M)}
    assert table.keys() == ALL_LIMITS
    for name, default in table.items():
        assert not default.isdigit() or int(default) == Settings.model_fields[name].default, name
