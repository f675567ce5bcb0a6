"""What was stored in format 1, which every later version must open. Never regenerate it: add a new format beside it."""

import io
import json
import shutil

import h5py
import numpy as np
import pytest
from redis import Redis

from service.process.private_redis import private_redis
from tests.running_service import ROOT, Service

FIXTURE = ROOT / "tests/fixtures/format-1"
SERVED = json.loads((FIXTURE / "served.json").read_text())  # what the version that stored them answered


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    folder = tmp_path_factory.mktemp("format-1")
    shutil.copytree(FIXTURE / "store", folder / "bayesd-data/store")
    keys = json.loads((FIXTURE / "redis.json").read_text())
    with private_redis(folder / "redis") as (url, _), Redis.from_url(url) as redis:
        redis.mset(keys["strings"])
        for key, fields in keys["hashes"].items():
            redis.hset(key, mapping=fields)
        for key, scores in keys["sorted_sets"].items():
            redis.zadd(key, scores)
        with Service(folder, "--workers", "1", "--redis-url", url) as running:
            yield running


def assert_includes(found, expected):
    """A later version may add fields."""
    if isinstance(expected, dict):
        for name, value in expected.items():
            assert_includes(found[name], value)
    else:
        assert found == expected


@pytest.mark.parametrize("kind", ["mcmc", "evidence"])
def test_a_stored_job_is_served_as_it_was(service, kind):
    job = SERVED[kind]
    assert_includes(service.read(job), job)
    assert service.client.get(f"/v1/jobs/{job['id']}/request").json()["kind"] == kind
    assert job["id"] in service.client.get("/v1/jobs", params={"status": "succeeded"}).text


def test_stored_chains_keep_their_values_and_labels(client):
    url = f"/v1/jobs/{SERVED['mcmc']['id']}/draws"
    assert client.get(url, params={"thin": 50}).json()["draws"] == SERVED["draws"]
    with h5py.File(io.BytesIO(client.get(url, params={"thin": 50, "format": "netcdf"}).content)) as file:
        assert list(file["posterior/arm"].asstr()) == ["control", "treated"]
        np.testing.assert_array_equal(file["posterior/sigma"], SERVED["draws"]["sigma"])


def test_stored_chains_can_be_extended(client):
    url, stored = f"/v1/jobs/{SERVED['mcmc']['id']}", SERVED["mcmc"]["result"]["diagnostics"]["draws"]
    longer = client.post(f"{url}/extend", params={"wait": 300}, json={"draws": 300}).json()
    old, new = (client.get(f"{job}/draws").json()["draws"]["sigma"] for job in (url, longer["links"]["self"]))
    assert np.shape(new) == (len(old), stored + 300)
    np.testing.assert_array_equal(np.array(new)[:, :stored], old)


def test_a_new_job_can_build_on_stored_chains(service):
    then = SERVED["evidence"]["result"]
    now = service.run({"kind": "evidence", "job": SERVED["mcmc"]["id"], "seed": 2})["result"]
    assert abs(now["log_evidence"] - then["log_evidence"]) < 4 * np.hypot(now["error"], then["error"])


def test_a_stored_dataset_keeps_its_numbers_labels_and_gaps(client):
    dataset = json.loads((FIXTURE / "dataset.json").read_text())
    assert_includes(client.get(f"/v1/datasets/{dataset['id']}").json(), dataset)
    problem = {"model": "a[arm] ~ flat(); y ~ normal(a[arm], 1)", "dataset": dataset["id"], "missing": "drop"}
    fit = client.post("/v1/fit", json=problem).json()
    assert fit["dropped_rows"] == 1
    estimates = {name: parameter["estimate"] for name, parameter in fit["parameters"].items()}
    assert estimates == pytest.approx({"a[control]": 1.5, "a[treated]": 2.5})


def test_a_stored_job_has_its_verdict_in_the_list_and_can_be_refitted(service, client):
    job = SERVED["mcmc"]
    assert job["id"] in client.get("/v1/jobs", params={"converged": job["result"]["converged"]}).text
    data = client.get(f"/v1/jobs/{job['id']}/request").json()["data"]
    again = client.post(f"/v1/jobs/{job['id']}/refit", params={"wait": 300}, json={"data": data}).json()
    assert again["result"]["parameters"].keys() == job["result"]["parameters"].keys()
