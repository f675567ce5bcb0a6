"""Published models, through a real service."""

import io
import re
import uuid
import zipfile
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.running_service import QUICK_JOB

ROW = {"data": {"arm": ["treated"]}, "seed": 1}


def shifted(by, **options):
    """A job that converges, and whose predictions lie near `by`."""
    model = f"a[arm] ~ normal({by}, 5); y ~ normal(a[arm], 0.3)"
    return {
        "model": model,
        "data": QUICK_JOB["data"] | {"y": [by + y for y in QUICK_JOB["data"]["y"]]},
        "seed": 1,
    } | options


def mean_of(answer):
    return answer.raise_for_status().json()["expected"]["y[0]"]["mean"]


@pytest.fixture(scope="module")
def jobs(service):
    return [service.run(shifted(by))["id"] for by in (0, 100)]


@pytest.fixture
def path():
    return f"/v1/models/Sales_{uuid.uuid4().hex}.v-1"


def test_versions_are_added_rolled_back_and_deleted(client, jobs, path):
    first, second = (client.put(path, json={"job": job}).raise_for_status().json() for job in jobs)
    assert (first["version"], second["version"], second["versions"], second["job"]) == (1, 2, [1, 2], jobs[1])
    assert second["outcomes"] == ["y"]
    assert [(it["name"], it["type"], it["labels"]) for it in second["inputs"]] == [
        ("arm", "text", ["control", "treated"])
    ]
    for question, body in (("predict", ROW), ("score", ROW | {"data": {"arm": ["treated"], "y": [2]}})):
        for version, query in ((2, ""), (1, "?version=1")):
            of_job = client.post(f"/v1/jobs/{jobs[version - 1]}/{question}", json=body).json()
            assert client.post(f"{path}/{question}{query}", json=body).json() == of_job | {"version": version}
    assert client.delete(f"{path}?version=2").status_code == 409
    assert client.put(path, json={"version": 1}).json()["current"] == 1
    assert client.post(f"{path}/predict", json=ROW).json()["version"] == 1
    assert client.get(f"{path}?version=2").json()["job"] == jobs[1]
    assert client.delete(f"{path}?version=2").status_code == 204
    assert client.post(f"{path}/predict?version=2", json=ROW).status_code == 404
    assert client.put(path, json={"job": jobs[1]}).json()["versions"] == [1, 3]
    assert path.rpartition("/")[2] in [model["name"] for model in client.get("/v1/models").json()["models"]]
    assert client.delete(path).status_code == 204
    assert {client.get(path).status_code, client.post(f"{path}/predict", json=ROW).status_code} == {404}
    assert client.put(path, json={"job": jobs[1]}).json()["versions"] == [1]
    assert mean_of(client.post(f"{path}/predict", json=ROW)) > 100


def test_what_cannot_be_published_is_refused(service, client, jobs, path):
    for body, status, said in (
        ({"job": service.run(QUICK_JOB | {"draws": 10})["id"]}, 409, "did not converge"),
        ({"job": service.run(shifted(0, kind="fit"))["id"]}, 422, "has no draws"),
        ({"job": "absent"}, 404, "no job"),
        ({"version": 1}, 404, "no published model"),
        ({"job": jobs[0], "version": 1}, 422, "exactly one"),
    ):
        answer = client.put(path, json=body)
        assert (answer.status_code, said in answer.json()["detail"]) == (status, True), answer.text
    for name in ("a%20b", "%2e%2e", "é", "x" * 101):
        assert client.put(f"/v1/models/{name}", json={"job": jobs[0]}).status_code == 422
    assert client.post("/v1/jobs", json=shifted(0, publish="a/b")).json()["errors"][0]["pointer"] == "/publish"
    assert client.get(path).status_code == 404
    client.put(path, json={"job": jobs[0]}).raise_for_status()
    assert "Send new rows" in client.post(f"{path}/predict", json={}).json()["detail"]
    assert client.post(f"{path}/predict?versoin=1", json=ROW).status_code == 422


def test_a_repeated_request_adds_one_version(client, jobs, path):
    def put(job):
        return client.put(path, json={"job": job}, headers={"Idempotency-Key": "tonight"})

    with ThreadPoolExecutor(3) as pool:
        assert [answer.json()["versions"] for answer in pool.map(put, [jobs[0]] * 3)] == [[1]] * 3
    assert put(jobs[1]).status_code == 422


def test_a_job_publishes_itself_only_if_it_converges_and_a_refit_only_if_asked(service, client, path):
    name, rows = path.rpartition("/")[2], {"data": {"arm": ["treated"] * 40, "y": [50] * 40}, "append": True}
    job = service.run(shifted(0, publish=name))
    assert (job["published"], job["parent"]) == ({"name": name, "version": 1}, None)
    assert client.post(f"{path}/predict", json=ROW).json()["version"] == 1
    short = service.run(QUICK_JOB | {"draws": 10, "publish": name})
    assert short["published"] is None and short["result"]["warnings"][-1]["code"] == "not_published"
    for route, body in (("refit", rows), ("extend", {})):
        assert client.post(f"/v1/jobs/{job['id']}/{route}?wait=300", json=body).json()["published"] is None
    refit = client.post(f"/v1/jobs/{job['id']}/refit?wait=300", json=rows | {"publish": name}).json()
    assert (refit["published"]["version"], refit["parent"]) == (2, job["id"])
    for ended in (job, refit):
        client.delete(ended["links"]["self"]).raise_for_status()
    assert mean_of(client.post(f"{path}/predict", json=ROW)) > 40


def test_a_fit_with_each_is_published_whole(service, client, path):
    data = {"shop": ["a", "a", "b", "b"], "y": [1, 1.2, 9, 9.2]}
    request = {"model": "m ~ normal(0, 50); y ~ normal(m, 0.2)", "data": data, "each": "shop", "seed": 1}
    job = service.run(request | {"publish": path.rpartition("/")[2]})
    model, rows = client.get(path).json(), {"data": {"shop": ["b", "a"]}, "seed": 1}
    assert (model["versions"], model["each"], model["inputs"][0]["labels"]) == ([1], "shop", ["a", "b"])
    answer = client.post(f"{path}/predict", json=rows).json()
    assert answer == client.post(f"/v1/jobs/{job['id']}/predict", json=rows).json() | {"version": 1}
    assert [round(summary["mean"]) for summary in answer["expected"].values()] == [9, 1]
    pointwise = client.post(f"{path}/score", json={"data": {"shop": ["b", "a"], "y": [9.1, 2]}}).json()["pointwise"]
    assert pointwise[0] > 0 > -4 > pointwise[1]


def test_an_export_is_imported_under_another_name(client, jobs, path):
    client.put(path, json={"job": jobs[1]}).raise_for_status()
    content = client.get(f"{path}/export").content
    assert all(re.search(r"\.(json|npy)$", name) for name in zipfile.ZipFile(io.BytesIO(content)).namelist())
    imported = client.post(f"{path}-copy/import", content=content)
    assert (imported.status_code, imported.json()["job"]) == (201, None)
    assert client.post(f"{path}-copy/predict", json=ROW).json() == client.post(f"{path}/predict", json=ROW).json()
    for body in (b"", b"dose,y\n1,2\n", content[:-30]):
        assert "not an exported model" in client.post(f"{path}-copy/import", content=body).json()["detail"]
    assert client.get(f"{path}-copy").json()["versions"] == [1]
