"""The API process builds and evaluates no model: that would stall other requests, and no deadline could stop it."""

import asyncio
import json
import shutil

import httpx
import pytest
from redis import Redis

from bayesd.compiler.graph.node import Node
from bayesd.compiler.graph.program import Program
from jobs.settings import Settings
from service.app import create_app
from service.export.request import DrawsFormat
from service.http.errors import Answer
from service.process.private_redis import private_redis
from tests.running_service import ROOT, about

FIXTURE = ROOT / "tests/fixtures/format-1"
JOB_ID = json.loads((FIXTURE / "served.json").read_text())["mcmc"]["id"]
DELEGATED = 418


class RefusingPool:
    async def answer(self, *_task):
        return Answer(DELEGATED, b"{}")


@pytest.fixture
def send(tmp_path, monkeypatch):
    """Sends a request to the app in this process, which has a finished job and no compute process."""
    shutil.copytree(FIXTURE / "store", tmp_path / "store")
    (tmp_path / "temporary").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "temporary"))
    with private_redis(tmp_path / "redis") as (url, _), Redis.from_url(url) as redis:
        for key, fields in json.loads((FIXTURE / "redis.json").read_text())["hashes"].items():
            redis.hset(key, mapping=fields)
        app = create_app(Settings(redis_url=url, data_dir=tmp_path), RefusingPool())
        client = httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://localhost")
        with asyncio.Runner() as runner:
            yield lambda *arguments, **options: runner.run(client.request(*arguments, **options))


def example_requests(document):
    for template, operations in document["paths"].items():
        for method in operations.keys() & {"get", "post", "put"}:
            content = operations[method].get("requestBody", {}).get("content", {}).get("application/json", {})
            required = [one for one in operations[method].get("parameters", []) if one["required"]]
            query = {one["name"]: one["schema"]["examples"][0] for one in required if one["in"] == "query"}
            for example in content.get("examples", {"": {"value": None}}).values():
                yield method, template.format(id=JOB_ID, name="absent"), query, about(JOB_ID, example["value"])
    for query in [*({"format": name.value} for name in DrawsFormat), {"format": "netcdf", "log_likelihood": True}]:
        yield "get", f"/v1/jobs/{JOB_ID}/draws", query, None


def test_no_route_builds_or_evaluates_a_graph_in_the_api_process(send, monkeypatch, tmp_path):
    for kind, method in ((Node, "__init__"), (Program, "_run")):
        monkeypatch.setattr(kind, method, lambda *_: pytest.fail("the API process worked on a model"))
    statuses = {
        (path, *query.values()): send(method, path, params=query, json=body).status_code
        for method, path, query, body in example_requests(send("get", "/openapi.json").json())
    }
    unanswered = {request: status for request, status in statuses.items() if status not in (200, DELEGATED)}
    absent = {(f"/v1/models/absent{route}",): 404 for route in ("", "/export", "/predict", "/score", "/optimize")}
    assert unanswered == absent | {
        ("/readyz",): 503,
        (f"/v1/datasets/{JOB_ID}",): 404,
        (f"/v1/jobs/{JOB_ID}/table",): 422,
    }
    draws = f"/v1/jobs/{JOB_ID}/draws"
    assert [statuses[draws, "getdist"], statuses[draws, "netcdf", True]] == [DELEGATED] * 2
    assert list((tmp_path / "temporary").iterdir()) == []
