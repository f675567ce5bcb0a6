"""A damaged file gets one clear error, and what it belongs to can be deleted."""

import re

import pytest

from tests.running_service import QUICK_JOB


def damage(service, folder, name, how):
    (path,) = (service.folder / "bayesd-data/store").glob(f"**/{folder}/**/{name}")
    content = path.read_bytes()
    if how == "lost":
        path.unlink()
    elif how == "bit":  # in a number, so that the file stays well-formed
        at = len(content) // 2 if path.suffix != ".json" else [*re.finditer(rb"[2-9]", content)][-1].start()
        path.write_bytes(content[:at] + bytes([content[at] ^ 1]) + content[at + 1 :])
    else:
        path.write_bytes({"cut": content[: len(content) // 2], "last byte": content[:-1], "empty": b""}[how])


def assert_damaged(response):
    assert (response.status_code, response.json()["type"]) == (410, "urn:bayesd:damaged"), response.url
    assert "DELETE" in response.json()["detail"]


@pytest.mark.parametrize("how", ["bit", "cut", "last byte", "empty", "lost"])
@pytest.mark.parametrize(
    ("name", "routes"),
    [
        ("result.json", ["", "/events", "/loo"]),
        ("request.json", ["/request", "/loo"]),
        ("draws.nc", ["/draws", "/draws?format=netcdf", "/loo"]),
    ],
)
def test_a_damaged_job(service, client, name, routes, how):
    job = service.run(QUICK_JOB)
    path = job["links"]["self"]
    damage(service, job["id"], name, how)
    for route in routes:
        assert_damaged(client.get(path + route))
    assert_damaged(client.post(f"{path}/extend"))
    assert client.delete(path).status_code == 204
    assert service.files_of(job) == []


@pytest.mark.parametrize("how", ["bit", "cut", "empty"])
def test_a_damaged_dataset_spoils_no_other(service, client, how):
    whole, unlisted, unusable = (client.post("/v1/datasets", content="y\n1\n").json()["id"] for _ in range(3))
    damage(service, unlisted, "*.json", how)
    damage(service, unusable, "*.arrow", how)
    page = client.get("/v1/datasets?limit=3").json()
    assert ([each["id"] for each in page["datasets"]], page["damaged"]) == ([unusable, whole], [unlisted])
    assert_damaged(client.get(f"/v1/datasets/{unlisted}"))
    assert_damaged(client.post("/v1/check", json={"model": "y ~ normal(0, 1)", "dataset": unusable}))
    assert [client.delete(f"/v1/datasets/{each}").status_code for each in (whole, unlisted, unusable)] == [204] * 3


def test_a_job_without_unknowns_says_why_it_has_no_plots(service, client):
    job = service.run({"kind": "evidence", "model": "y ~ normal(0, 1)", "data": {"y": [1, 2]}})
    assert "no unknowns" in client.get(f"{job['links']['self']}/report").json()["detail"]
