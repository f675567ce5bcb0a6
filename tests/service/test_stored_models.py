"""Jobs of several kinds that earlier formats hold: they open whole, and predict as the release that fitted them did."""

import json
import shutil
from zipfile import ZipFile

import numpy as np
import pytest
from redis import Redis

from bayesd.fitted.storage import load
from jobs.records import Attempt
from jobs.store import Store
from service.process.private_redis import private_redis
from tests.running_service import ROOT, Service

FOLDERS = {number: ROOT / f"tests/fixtures/format-{number}/models" for number in (1, 2)}
SERVED = {number: json.loads((folder / "served.json").read_text()) for number, folder in FOLDERS.items()}
CASES = [(number, name) for number, served in SERVED.items() for name in served["finished"]]


def restore(folder, redis):
    keys = json.loads((folder / "redis.json").read_text())
    for key, value in keys["string"].items():
        redis.set(key, value)
    for key, fields in keys["hash"].items():
        redis.hset(key, mapping={name: value.encode("latin-1") for name, value in fields.items()})
    for key, scores in keys["zset"].items():
        redis.zadd(key, scores)
    for kind, add in (("list", redis.rpush), ("set", redis.sadd)):
        for key, members in keys[kind].items():
            add(key, *members)


@pytest.fixture(scope="module")
def stored(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("stored")
    shutil.copytree(FOLDERS[request.param] / "store", folder / "bayesd-data/store")
    with private_redis(folder / "redis") as (url, _), Redis.from_url(url) as redis:
        restore(FOLDERS[request.param], redis)
        with Service(folder, "--workers", "1", "--redis-url", url) as service:
            yield service, SERVED[request.param]


def assert_predicts_as_before(service, path, case):
    now = service.client.post(f"{path}/predict", json=case["question"] | {"seed": 2}).json()
    for field in ("expected", "observations"):
        assert now[field].keys() == case["prediction"][field].keys()
        for name, then in case["prediction"][field].items():
            found = now[field][name]
            assert abs(found["mean"] - then["mean"]) <= 4.5 * np.hypot(found["mcse"], then["mcse"])
    return now


@pytest.mark.parametrize(("stored", "name"), CASES, indirect=["stored"], scope="module")
def test_a_stored_job_predicts_as_it_did(stored, name):
    service, served = stored
    case = served["finished"][name]
    job = service.read(case["job"])
    assert job["result"] == case["job"]["result"]
    now = assert_predicts_as_before(service, job["links"]["self"], case)
    if name in ("formula", "labels", "label_order", "each"):  # nothing is drawn for these means
        for element, then in case["prediction"]["expected"].items():
            assert now["expected"][element]["mean"] == pytest.approx(then["mean"], rel=1e-9)


@pytest.mark.parametrize("stored", FOLDERS, indirect=True, scope="module")
def test_what_is_built_on_a_stored_job_keeps_its_priors_and_its_order(stored):
    service, served = stored
    for name in ("formula", "labels", "label_order", "series"):
        case = served["finished"][name]
        url = f"/v1/jobs/{case['job']['id']}"
        extended = service.client.post(f"{url}/extend", params={"wait": 300}, json={}).json()
        assert list(extended["result"]["parameters"]) == list(case["job"]["result"]["parameters"])
        texts = [service.client.get(f"{it}/request").json()["model"] for it in (url, extended["links"]["self"])]
        assert texts[0] == texts[1]
        assert_predicts_as_before(service, extended["links"]["self"], case)
        assert service.client.get(f"{url}/report").status_code == 200


@pytest.mark.parametrize("stored", FOLDERS, indirect=True, scope="module")
def test_a_job_that_was_queued_is_run(stored):
    service, served = stored
    assert service.finish(served["queued"])["status"] == "succeeded"


@pytest.mark.parametrize("stored", list(FOLDERS)[1:], indirect=True, scope="module")
def test_published_models_datasets_and_tables_are_as_they_were(stored):
    service, served = stored
    client, table = service.client, served["table"]
    assert {"formula", "each", "series", "process"} <= served["published"].keys()
    for name, case in served["published"].items():
        assert client.get(f"/v1/models/{name}").json().items() >= case["model"].items()
        assert_predicts_as_before(service, f"/v1/models/{name}", served["finished"][name] | case)
    assert client.get(f"/v1/jobs/{table['job']['id']}/table").text == table["csv"]
    again = service.run(client.get(table["job"]["links"]["request"]).json())
    assert again["result"]["rows"] == served["dataset"]["rows"]


@pytest.mark.parametrize("number", list(FOLDERS)[1:])
def test_a_jobs_stored_model_is_read(number):
    """One that is damaged is made again from the request, so predicting would not show that."""
    store = Store(str(FOLDERS[number] / "store"))
    for name, case in SERVED[number]["finished"].items():
        for job_id in case["job"]["parts"].values() or [case["job"]["id"]]:
            with store.open_model(Attempt(job_id, 1)) as file:
                assert load(ZipFile(file), read_variables=lambda _: {}).outcomes, name
