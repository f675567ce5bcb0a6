"""A dataset stands in for `data` everywhere, and belongs to its owner."""

import gzip
import io
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from bayesd.datasets.arrow import from_arrow
from bayesd.datasets.read import read_table
from bayesd.datasets.schema import ReadingOptions, example_of
from jobs.backend import Backend
from jobs.damage import Damaged
from jobs.datasets import Datasets, NoSuchDataset
from jobs.records import Idempotency
from jobs.settings import Settings
from jobs.store import Store
from service.process.private_redis import private_redis
from tests.running_service import ROOT

FILE = "x;y;g\n1;2,1;a\n2;3,9;b\n3;6,2;\n"
DATA = {"x": [1, 2, 3], "y": [2.1, 3.9, 6.2], "g": ["a", "b", None]}
MODEL = "b ~ normal(0, 10); y ~ normal(b * x, 0.5)"


@pytest.fixture
def dataset(client):
    return client.post("/v1/datasets", content=FILE).raise_for_status().json()["id"]


def test_upload_read_list_and_delete(client, dataset):
    response = client.post("/v1/datasets?text=x", content=FILE)
    made, address = response.json(), response.headers["location"]
    assert (response.status_code, made["rows"], made["assumed"]["decimal"]) == (201, 3, "comma")
    facts = [(each["type"], each["missing"], each["example"]) for each in made["columns"]]
    assert facts == [("text", 0, "1"), ("number", 0, 2.1), ("text", 1, "a")]
    assert client.get(address).json() == made
    page = client.get("/v1/datasets?limit=1").json()
    assert page["datasets"] == [made]
    assert client.get("/v1/datasets", params={"cursor": page["next_cursor"]}).json()["datasets"][0]["id"] == dataset
    assert client.delete(address).status_code == 204
    assert client.get(address).status_code == 404
    assert client.post("/v1/fit", json={"model": MODEL, "dataset": made["id"]}).status_code == 404


@pytest.mark.parametrize(
    ("path", "body_with"),
    [
        ("/v1/check", lambda data: {"model": MODEL} | data),
        ("/v1/fit", lambda data: {"model": MODEL} | data),
        ("/v1/fisher", lambda data: {"model": MODEL, "fiducial": {"b": 2}} | data),
        ("/v1/bayes-factor", lambda data: {"models": {"a": {"model": MODEL}}} | data),
        ("/v1/bayes-factor", lambda data: {"models": {"a": {"model": MODEL} | data}}),
        ("/v1/bayes-factor/savage-dickey", lambda data: {"model": MODEL, "at": {"b": 2}} | data),
        ("/v1/batch", lambda data: {"requests": [{"path": "/v1/fit", "body": {"model": MODEL} | data}]}),
    ],
)
def test_a_dataset_gives_what_its_data_do(client, dataset, path, body_with):
    expected = client.post(path, json=body_with({"data": DATA})).raise_for_status().json()
    assert client.post(path, json=body_with({"dataset": dataset})).json() == expected


def upload_with_key(client, key, content=FILE, **query):
    return client.post("/v1/datasets", content=content, params=query, headers={"Idempotency-Key": key})


def test_a_repeated_upload_gives_the_same_dataset_until_that_is_deleted(client):
    first = upload_with_key(client, "monday", text=["x"])
    headers = {"Idempotency-Key": '"monday"', "Content-Encoding": "gzip"}
    again = client.post("/v1/datasets?text=x", content=gzip.compress(FILE.encode()), headers=headers)
    assert (again.status_code, again.json(), again.headers["location"]) == (
        201,
        first.json(),
        first.headers["location"],
    )
    assert client.get(first.headers["location"]).json() == first.json() and "fingerprint" not in first.text
    for other in (upload_with_key(client, "monday"), upload_with_key(client, "monday", FILE + "4;8;c\n", text=["x"])):
        assert (other.status_code, other.json()["errors"][0]["pointer"]) == (422, "/header/Idempotency-Key")
    assert upload_with_key(client, "tuesday", text=["x"]).json()["id"] != first.json()["id"]
    client.delete(first.headers["location"])
    assert upload_with_key(client, "monday").raise_for_status().json()["id"] != first.json()["id"]


def test_a_refused_upload_does_not_use_up_its_key(client):
    assert upload_with_key(client, "refused", "").status_code == 422
    assert upload_with_key(client, "refused").status_code == 201


def test_simultaneous_repeats_store_one_dataset_for_each_owner(tmp_path):
    table, idempotency = read_table(FILE.encode(), ReadingOptions()), Idempotency("a" * 64, "f")
    with private_redis(tmp_path / "redis") as (url, _), ThreadPoolExecutor(8) as pool:
        backend = Backend(Settings(redis_url=url, data_dir=tmp_path))
        added = list(pool.map(lambda owner: backend.datasets(owner).add(table, None, idempotency), ["ann", "bob"] * 4))
    for owner, datasets in (("ann", added[0::2]), ("bob", added[1::2])):
        assert [dataset.id for dataset in datasets] == list(backend.store.dataset_ids(owner)) * 4


def test_a_name_in_both_places_is_refused(client, dataset):
    response = client.post("/v1/fit", json={"model": MODEL, "dataset": dataset, "data": {"x": 1}})
    assert response.json()["errors"][0]["pointer"] == "/data/x"


@pytest.mark.parametrize(
    "request_",
    [
        {"kind": "fit", "model": MODEL},
        {"kind": "evidence", "model": MODEL},
        {"kind": "comparison", "models": {"a": {"model": MODEL}}},
    ],
    ids=lambda request: request["kind"],
)
def test_a_job_keeps_its_own_copy(service, client, dataset, request_):
    job = service.submit(request_ | {"dataset": dataset})
    client.delete(f"/v1/datasets/{dataset}").raise_for_status()
    assert service.finish(job)["status"] == "succeeded"
    assert client.get(job["links"]["self"] + "/request").json()["data"] == DATA


@pytest.mark.parametrize("count", [10, 60_000], ids=["small", "packed"])
@pytest.mark.parametrize("is_by_row", [False, True])
def test_a_request_can_be_read_without_its_rows(service, client, count, is_by_row):
    x, y = np.random.default_rng(0).normal(size=(2, count)).tolist()
    data = [{"x": one, "y": other} for one, other in zip(x, y, strict=True)] if is_by_row else {"x": x, "y": y}
    job = service.submit({"kind": "fit", "formula": "y ~ x", "data": data})
    whole, brief = (client.get(job["links"]["self"] + "/request" + query).json() for query in ("", "?rows=false"))
    assert brief == whole | {"data": {"x": [], "y": []}}


def test_a_job_answers_after_its_dataset_is_deleted(service, client, dataset):
    job = service.run({"model": MODEL, "dataset": dataset, "seed": 1})
    client.delete(f"/v1/datasets/{dataset}").raise_for_status()
    new_rows = client.post("/v1/datasets", content="x\n10\n").json()["id"]
    answer = client.post(job["links"]["self"] + "/predict", json={"dataset": new_rows}).raise_for_status().json()
    assert answer["expected"]["y[0]"]["mean"] == pytest.approx(10 * job["result"]["parameters"]["b"]["mean"], rel=1e-2)


@pytest.mark.parametrize("copies", [1, 12_000], ids=["plain", "packed"])
@pytest.mark.parametrize(("yes", "no", "shown"), [("true", "false", ("number", 1)), ("yes", "no", ("text", "yes"))])
def test_long_ids_and_booleans_outlive_storage(service, client, copies, yes, no, shown):
    ids = [1500000000000000001, 1500000000000000002]
    rows = f"{ids[0]},{yes},1\n{ids[1]},{yes},9\n{ids[1]},{no},50\n{ids[0]},,50\n"
    made = client.post("/v1/datasets", content="user,kept,y\n" + rows * copies).json()
    assert [(each["type"], each["example"]) for each in made["columns"][:2]] == [("number", str(ids[0])), shown]
    model = "a[user] ~ normal(0, 100); y[kept] ~ normal(a[user[kept]], 0.01)"
    job = service.run({"model": model, "dataset": made["id"], "missing": "drop"})
    address, names = job["links"]["self"], [f"a[{each}]" for each in ids]
    means = {name: round(summary["mean"]) for name, summary in job["result"]["parameters"].items()}
    assert means == dict(zip(names, (1, 9), strict=True))
    assert client.get(address + "/request").json()["data"]["user"][:2] == ids
    assert list(client.get(address + "/draws").json()["draws"]) == names
    assert np.load(io.BytesIO(client.get(address + "/draws?format=npz").content))["a.labels_0"].tolist() == ids
    with h5py.File(io.BytesIO(client.get(address + "/draws?format=netcdf").content)) as file:
        assert file["posterior/user"][()].tolist() == ids
    answer = client.post(address + "/predict", json={"data": [{"user": ids[1], "kept": True}]}).json()
    assert round(answer["expected"]["y[0]"]["mean"]) == 9


def test_a_dataset_is_in_the_store_and_only_for_its_owner(tmp_path):
    made = Datasets(Store(str(tmp_path)), "..").add(read_table(FILE.encode(), ReadingOptions()))
    own, other = (Datasets(Store(str(tmp_path)), owner) for owner in ("..", "other"))
    assert {name: values.tolist() for name, values in own.open(made.id).items()} == DATA
    assert list(other.newest(None)) == []
    for use in (other.read, other.open, other.open_arrow, other.delete):
        with pytest.raises(NoSuchDataset):
            use(made.id)


def test_a_parquet_file_gives_what_its_data_do(client):
    pq.write_table(pa.table(DATA), file := io.BytesIO())
    made = client.post("/v1/datasets", content=file.getvalue()).raise_for_status().json()
    assert (made["rows"], made["assumed"]["format"], made["row_ranges"]) == (3, "parquet", [[1, 3]])
    answers = [
        client.post("/v1/fit", json={"model": MODEL} | data) for data in ({"data": DATA}, {"dataset": made["id"]})
    ]
    assert answers[0].raise_for_status().json() == answers[1].json()
    response = client.post("/v1/datasets", content=file.getvalue()[:-20])
    assert response.status_code == 422 and "damaged or incomplete" in response.json()["detail"]


def test_timestamps_with_a_zone_order_a_series_across_a_change_of_the_clocks(client):
    times = pa.array(1711839600 + 3600 * np.array([3, 0, 2, 1]), pa.timestamp("s", "Europe/Berlin"))
    pq.write_table(pa.table({"t": times, "y": [8, 1, 4, 2]}), file := io.BytesIO())
    text = "t,y\n" + "".join(f"{time},{y}\n" for time, y in zip(times.to_pylist(), [8, 1, 4, 2], strict=True))
    model = "b ~ flat(); y ~ normal(b * prev(y, 0.5), 1); hours = b * sum(hour(t))"
    for content in (file.getvalue(), text):
        dataset = client.post("/v1/datasets", content=content).json()["id"]
        fit = client.post("/v1/fit", json={"model": model, "dataset": dataset}).raise_for_status().json()
        assert [fit["parameters"][name]["estimate"] for name in ("b", "hours")] == pytest.approx(
            [2, 2 * (0 + 1 + 3 + 4)]
        )


@pytest.mark.parametrize("store", ["format-1/store", "format-2/datasets"])
def test_a_stored_dataset_opens_as_arrays_and_as_an_arrow_file(store, tmp_path):
    shutil.copytree(ROOT / "tests/fixtures" / store, tmp_path / "store")
    datasets = Datasets(Store(str(tmp_path / "store")), "default")
    (dataset,) = datasets.newest(None)
    columns = datasets.open(dataset.id)
    assert list(columns) == [facts.name for facts in dataset.columns]
    assert [example_of(values[0]) for values in columns.values()] == [facts.example for facts in dataset.columns]
    assert {name: found.labels for name, found in columns.categories.items()} == {
        facts.name: facts.levels for facts in dataset.columns if facts.levels
    }
    with datasets.open_arrow(dataset.id) as file:
        assert file.read(6) == b"ARROW1"
        np.testing.assert_equal(from_arrow(pa.ipc.open_file(file).get_batch(0)), dict(columns))


def test_a_dataset_of_a_later_format_is_not_misread(tmp_path, monkeypatch):
    monkeypatch.setattr("jobs.datasets.FORMAT_VERSION", 99)
    datasets = Datasets(Store(str(tmp_path)), "a")
    made = datasets.add(read_table(FILE.encode(), ReadingOptions()))
    for use in (datasets.open, datasets.open_arrow):
        with pytest.raises(Damaged):
            use(made.id)


def test_the_api_process_starts_without_pyarrow():
    program = "import sys, service.cli, service.server, service.app; sys.exit('pyarrow' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program], cwd=ROOT).returncode == 0
