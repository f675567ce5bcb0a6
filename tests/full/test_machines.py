"""Two APIs and workers on other machines, sharing a Redis with TLS and a password, an S3 bucket, and nothing else."""

import io
import os
import signal
from contextlib import ExitStack
from pathlib import Path

import h5py
import numpy as np
import pytest
from scipy import stats

from tests.full.network import HUB, REDIS_PASSWORD, S3_ENVIRONMENT, Machine
from tests.running_service import QUICK_JOB, Service, eventually

ONE_MEAN = {"model": "mu ~ normal(0, 1); y ~ normal(mu, 1)", "data": {"y": [0.9, 1.6, 0.4]}, "seed": 1}
SHARED = {"BAYESD_STORAGE_URL": "s3://bayesd/service", "BAYESD_CALCULATORS": "1", "BAYESD_CHECKPOINT_SECONDS": "0.2"}


@pytest.fixture(scope="module")
def start_api(s3, redis_url, certificate, tmp_path_factory):
    def start(**environment):
        shared = SHARED | {"BAYESD_REDIS_URL": f"{redis_url}?ssl_ca_certs={certificate}"}
        return Service(tmp_path_factory.mktemp("api"), "--workers", "0", environment=shared | environment)

    return start


@pytest.fixture(scope="module")
def apis(start_api):
    with start_api() as first, start_api() as second:
        yield first, second


@pytest.fixture(scope="module")
def machines(s3, redis_url, certificate, tmp_path_factory):
    environment = SHARED | {"BAYESD_REDIS_URL": f"{redis_url}?ssl_ca_certs=ca.pem"}
    with ExitStack() as stack:
        yield [stack.enter_context(Machine(number, tmp_path_factory, certificate, environment)) for number in (1, 2)]


def draws_of(api, job, **query):
    return api.client.get(f"/v1/jobs/{job['id']}/draws", params=query).raise_for_status()


def objects_of(s3, job):
    listing = s3.call_s3("list_objects_v2", Bucket="bayesd", Prefix=f"service/jobs/{job['id']}")
    return [entry["Key"] for entry in listing.get("Contents", [])]


def assert_no_secret(output):
    assert REDIS_PASSWORD not in output
    assert S3_ENVIRONMENT["AWS_SECRET_ACCESS_KEY"] not in output


def test_the_machines_share_no_network_and_no_folder(machines, certificate):
    processes = [os.getpid(), *(machine.process.pid for machine in machines)]
    assert len({os.readlink(f"/proc/{process}/ns/net") for process in processes}) == 3
    assert [Path(f"/proc/{process}/root{certificate}").exists() for process in processes] == [True, False, False]


def test_a_job_is_sampled_bridged_and_deleted_through_either_api(machines, apis, s3):
    first, second = apis
    job = second.finish(first.submit(ONE_MEAN))
    assert job["status"] == "succeeded", job
    mu = np.array(draws_of(second, job).json()["draws"]["mu"])
    with h5py.File(io.BytesIO(draws_of(first, job, format="netcdf").content)) as file:
        np.testing.assert_array_equal(file["posterior/mu"], mu)

    bridge = second.run({"kind": "evidence", "job": job["id"], "seed": 1})
    exact = stats.multivariate_normal(cov=np.eye(3) + 1).logpdf(ONE_MEAN["data"]["y"])
    assert abs(bridge["result"]["log_evidence"] - exact) < 4 * bridge["result"]["error"]

    for one in (job, bridge):
        assert objects_of(s3, one)
        first.client.delete(one["links"]["self"]).raise_for_status()
        assert objects_of(s3, one) == []
        assert second.client.get(one["links"]["self"]).status_code == 404
    assert not list(first.folder.rglob("*.json"))


def test_a_large_request_reaches_the_worker_as_arrays(machines, apis, s3):
    y = np.random.default_rng(1).normal(3, 1, 60_000)
    job = apis[0].run(ONE_MEAN | {"data": {"y": y.tolist()}, "chains": 2, "draws": 200})
    assert any(key.endswith("request.npz") for key in objects_of(s3, job))
    mu = draws_of(apis[1], job).json()["draws"]["mu"]
    assert abs(np.mean(mu) - y.mean()) < len(y) ** -0.5  # one posterior standard deviation


def test_without_s3_a_submission_gets_503(start_api):
    with start_api(AWS_ENDPOINT_URL=f"http://{HUB}:9") as api:
        refused = api.client.post("/v1/jobs", json=QUICK_JOB)
        assert (refused.status_code, refused.headers["retry-after"]) == (503, "5")
        assert api.client.post("/v1/check", json={"model": "a ~ normal(0, 1)"}).status_code == 200
        assert_no_secret(api.output + refused.text)


def test_a_redis_whose_certificate_is_not_trusted_is_not_used(start_api, redis_url):
    with start_api(BAYESD_REDIS_URL=redis_url) as api:
        assert api.client.get("/v1/jobs").status_code == 503
        assert "certificate verify failed" in api.output
        assert_no_secret(api.output)


def test_another_machine_resumes_from_the_checkpoint_to_the_same_draws(machines, apis, s3):
    api, request = apis[0], QUICK_JOB | {"draws": 1000, "thin": 300}
    unbroken = api.run(request)
    job = api.submit(request)
    eventually(lambda: any("/checkpoints/" in key for key in objects_of(s3, job)))
    (running,) = (machine for machine in machines if job["id"] in machine.output)
    running.stop(signal.SIGTERM)
    resumed = api.finish(job)
    assert (resumed["status"], resumed["attempts"]) == ("succeeded", 2)
    assert draws_of(api, job).json() == draws_of(api, unbroken).json()
    eventually(lambda: not any("/checkpoints/" in key for key in objects_of(s3, job)))
    for command in (*machines, *apis):
        assert_no_secret(command.output)
        assert "Traceback" not in command.output
