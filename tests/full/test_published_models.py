"""Published models and `prediction` jobs among several processes, on a folder and on S3."""

import io
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import numpy as np
import pandas as pd
import pytest

from bayesd.core.errors import InputError
from jobs.backend import Backend
from jobs.settings import Settings
from jobs.store import Store
from jobs.sweep import sweep_models
from service.process.private_redis import private_redis
from tests.modelling import finished_job
from tests.running_service import Service, eventually
from tests.service.test_published_models import ROW, mean_of, shifted

KEYS = {"ann": "a" * 16, "ann:read": "r" * 16, "bob": "b" * 16, "ops:metrics": "m" * 16}


@pytest.fixture(scope="module", params=["folder", "s3"])
def replicas(request, tmp_path_factory, s3):
    """Two APIs with keys and small quotas, which share Redis and a store."""
    folder = tmp_path_factory.mktemp("replicas")
    keys = ",".join(":".join([who.partition(":")[0], key, *who.split(":")[1:]]) for who, key in KEYS.items())
    environment = {"BAYESD_API_KEYS": keys, "BAYESD_MAX_PUBLISHED_MODELS": "2", "BAYESD_MAX_MODEL_VERSIONS": "4"}
    store = str(folder / "store") if request.param == "folder" else f"s3://bayesd/{folder.name}"
    environment |= {"BAYESD_STORAGE_URL": store, "BAYESD_CALCULATORS": "2"}
    (folder / "second").mkdir()
    with (
        private_redis(folder / "redis") as (url, _),
        Service(folder, "--workers", "1", "--redis-url", url, environment=environment) as first,
        Service(folder / "second", "--workers", "0", "--redis-url", url, environment=environment) as second,
    ):
        for service in (first, second):
            service.client.headers["Authorization"] = f"Bearer {KEYS['ann']}"
        yield first, second, [first.run(shifted(by))["id"] for by in (0, 100)], Store(store)


def test_under_load_every_answer_is_of_one_version_and_replicas_follow(replicas):
    (first, second, jobs, _), path, stop = replicas, "/v1/models/busy", threading.Event()
    first.client.put(path, json={"job": jobs[0]}).raise_for_status()

    def keep_asking(service):
        seen = set()
        with httpx.Client(base_url=service.url, headers=service.client.headers, timeout=300, trust_env=False) as client:
            while not stop.is_set():
                answer = client.post(f"{path}/predict", json=ROW)
                assert (mean_of(answer) > 50) == (answer.json()["version"] % 2 == 0)
                seen.add(answer.json()["version"])
        return seen

    def make_current(body):
        version = first.client.put(path, json=body).raise_for_status().json()["version"]
        assert first.client.post(f"{path}/predict", json=ROW).json()["version"] == version
        eventually(lambda: second.client.post(f"{path}/predict", json=ROW).json()["version"] == version)

    with ThreadPoolExecutor(4) as pool:
        askers = [pool.submit(keep_asking, service) for service in (first, second) * 2]
        try:
            for version in range(2, 10):
                for body in ({"job": jobs[(version + 1) % 2]}, {"version": version - 1}, {"version": version}):
                    make_current(body)
                first.client.delete(path, params={"version": version - 1}).raise_for_status()
        finally:
            stop.set()
    assert len(set().union(*(asker.result() for asker in askers))) > 4
    first.client.delete(path).raise_for_status()


def test_a_replica_that_hears_no_announcement_follows_too(replicas):
    (first, second, jobs, store), path = replicas, "/v1/models/quiet"
    for job in jobs:
        first.client.put(path, json={"job": job}).raise_for_status()
    assert second.client.post(f"{path}/predict", json=ROW).json()["version"] == 2
    before = store.read_model_index("ann", "quiet")
    first.client.put(path, json={"version": 1}).raise_for_status()
    eventually(lambda: second.client.post(f"{path}/predict", json=ROW).json()["version"] == 1)
    store.write_model_index("ann", "quiet", before)
    time.sleep(1)
    assert second.client.post(f"{path}/predict", json=ROW).json()["version"] == 2
    first.client.delete(path).raise_for_status()


def test_owners_scopes_quotas_and_metrics(replicas):
    first, second, jobs, _ = replicas

    def as_key(who, method, path, **options):
        return second.client.request(method, path, headers={"Authorization": f"Bearer {KEYS[who]}"}, **options)

    for name in ("secret-plan", "other", "other", "other", "other"):
        first.client.put(f"/v1/models/{name}", json={"job": jobs[0]}).raise_for_status()
    assert "max_model_versions is 4" in first.client.put("/v1/models/other", json={"job": jobs[0]}).text
    assert "max_published_models is 2" in first.client.post("/v1/jobs", json=shifted(0, publish="third")).text
    counted = r'bayesd_predictions_total{model="secret-plan",outcome="answered",owner="ann",question="predict"} '
    eventually(lambda: f"{counted}0.0" in as_key("ops:metrics", "GET", "/metrics").text)
    path = "/v1/models/secret-plan"
    assert as_key("ann:read", "POST", f"{path}/predict", json=ROW).status_code == 200
    assert f"{counted}1.0" in as_key("ann", "GET", "/metrics").text
    assert "secret-plan" not in as_key("bob", "GET", "/metrics").text
    assert 'bayesd_jobs_ended_total{kind="prediction",status="failed"} 0.0' in as_key("bob", "GET", "/metrics").text
    for method, route in (("PUT", ""), ("DELETE", ""), ("POST", "/import")):
        assert as_key("ann:read", method, path + route, json={"version": 1}).status_code == 403
    for method, route in (("GET", ""), ("PUT", ""), ("DELETE", ""), ("POST", "/predict"), ("GET", "/export")):
        assert as_key("bob", method, path + route, json={"version": 1}).status_code == 404
    assert as_key("bob", "PUT", "/v1/models/mine", json={"job": jobs[0]}).status_code == 404
    assert (
        as_key("bob", "POST", "/v1/jobs", json={"kind": "prediction", "published": "other", **ROW}).status_code == 404
    )
    assert as_key("bob", "GET", "/v1/models").json()["models"] == []


def test_a_version_outlives_redis_and_answers_while_it_is_down(tmp_path):
    with private_redis(tmp_path / "first") as (url, redis), Service(tmp_path, "--redis-url", url) as service:
        service.run(shifted(100, publish="kept"))
        redis.stop()
        before = service.client.post("/v1/models/kept/predict", json=ROW).raise_for_status().json()
    with Service(tmp_path, "--workers", "0") as service:
        assert service.client.post("/v1/models/kept/predict", json=ROW).json() == before


def test_bytes_have_a_quota_and_files_of_no_version_are_swept(tmp_path, monkeypatch):
    fits = finished_job("a ~ normal(0, 1)", {}, draws=1000).fits
    with private_redis(tmp_path / "redis") as (url, _):
        backend = Backend(Settings(redis_url=url, data_dir=tmp_path, max_published_bytes=50_000))
        models = backend.published_models("ann")
        kept = models.add("a", fits, None)[1]
        with pytest.raises(InputError, match="max_published_bytes"):
            models.add("b", fits, None)
        for name in ("a", "c"):
            backend.store.write_signature("ann", name, f"{int(time.time()):x}-0", b"{}")
        sweep_models(backend)
        assert models.names() == ["a", "c"]
        monkeypatch.setattr("jobs.published._WRITING_SECONDS", -5)
        sweep_models(backend)
        assert (models.names(), backend.store.version_folders("ann", "a")) == (["a"], [kept.folder])


def test_a_prediction_resumes_after_a_kill_and_has_a_limit(tmp_path):
    environment = {"BAYESD_CHECKPOINT_SECONDS": "0.05", "BAYESD_MAX_RESULT_CELLS": "1000000"}
    with Service(tmp_path, "--workers", "1", environment=environment) as service:
        fit = service.run({"model": "b ~ normal(1, 0.1); k ~ poisson(b * x)", "data": {"x": [50], "k": [50]}})
        request = {"kind": "prediction", "job": fit["id"], "data": {"x": np.linspace(1, 50, 60_000).tolist()}}
        request |= {"quantities": {"total": "sum(k)"}, "seed": 1}
        assert "max_result_cells" in service.client.post("/v1/jobs", json=request | {"draws": 20}).json()["detail"]
        unbroken, job = service.run(request), service.submit(request)
        eventually(lambda: service.read(job)["progress"]["fraction"] > 0.5)
        for process in service.forked_processes():
            process.kill()
        second = eventually(lambda: (it := service.read(job))["attempts"] == 2 and it["progress"]["fraction"] and it)
        assert second["progress"]["fraction"] > 0.4
        job = service.finish(job)
        assert job["result"]["quantities"] == unbroken["result"]["quantities"]
        tables = (service.client.get(f"/v1/jobs/{it['id']}/table").content for it in (job, unbroken))
        pd.testing.assert_frame_equal(*(pd.read_csv(io.BytesIO(table)) for table in tables))
