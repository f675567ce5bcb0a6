"""Jobs of the kind `prediction`, through a real service."""

import csv
import io

import numpy as np
import pandas as pd
import pytest

from tests.running_service import eventually

RNG = np.random.default_rng(3)
DATA = {
    "x": np.linspace(0, 4, 24).tolist(),
    "shop": list("abc") * 8,
    "y": (np.linspace(0, 4, 24) + [0, 10, 20] * 8).tolist(),
}
MODEL = "b ~ normal(0, 5); a[shop] ~ normal(0, 30); y ~ normal(a[shop] + b * x, 0.1)"
ROWS = 70_000  # more than one child job takes
LONG = pd.DataFrame(
    {"id": 2**60 + np.arange(ROWS), "x": RNG.uniform(0, 4, ROWS), "shop": RNG.choice(list("abc"), ROWS)}
)


@pytest.fixture(scope="module")
def fit(service):
    return service.run({"model": MODEL, "data": DATA, "seed": 1, "publish": "shops"})


def uploaded(client, frame):
    return client.post("/v1/datasets", content=frame.to_parquet(index=False)).raise_for_status().json()["id"]


def table_of(client, job):
    content = client.get(f"{job['links']['self']}/table", params={"format": "parquet"}).raise_for_status().content
    return pd.read_parquet(io.BytesIO(content))


def test_a_long_table_comes_back_in_order_with_its_total(service, client, fit):
    dataset = uploaded(client, LONG)
    request = {"kind": "prediction", "published": "shops", "dataset": dataset, "copy": ["id", "shop"]}
    job = service.submit(request | {"quantities": {"average": "mean(b * x)"}, "level": 0.5})
    client.delete(f"/v1/datasets/{dataset}").raise_for_status()
    job = service.finish(job)
    result, table = job["result"], table_of(client, job)
    assert len(job["parts"]) == 2 and (result["rows"], result["version"], result["converged"]) == (ROWS, 1, True)
    assert (
        list(table)
        == result["columns"]
        == ["id", "shop", "y_expected", "y_expected_lower", "y_expected_upper", "y_lower", "y_upper"]
    )
    assert table.id.equals(LONG.id) and table.shop.tolist() == LONG.shop.tolist()
    np.testing.assert_allclose(table.y_expected, LONG.x + LONG.shop.map({"a": 0, "b": 10, "c": 20}), atol=0.02)
    assert (table.y_upper - table.y_lower).mean() == pytest.approx(2 * 0.674 * 0.108, rel=0.05)
    assert result["quantities"]["average"]["mean"] == pytest.approx(LONG.x.mean(), abs=0.01)
    text = client.get(f"{job['links']['self']}/table").content
    assert pd.read_csv(io.BytesIO(text), float_precision="round_trip").y_lower.equals(table.y_lower)
    assert job["id"] in client.get(f"/v1/jobs/{job['parts']['0']}/table").json()["detail"]
    eventually(
        lambda: not any("table" in name or "working" in name for name in service.files_of({"id": job["parts"]["1"]}))
    )
    assert service.files_of(job) == ["attempt-1/result.json", "attempt-1/table/rows", "inputs.json", "request.json"]


@pytest.mark.parametrize("row", [2, 69_123])
def test_a_bad_row_fails_the_job_with_its_number(service, client, fit, row):
    frame = LONG.copy()
    frame.loc[row, "x"] = None
    job = service.finish(service.submit({"kind": "prediction", "job": fit["id"], "dataset": uploaded(client, frame)}))
    assert job["error"]["code"] == "invalid_request"
    assert job["error"]["message"].startswith(f"Row {row} (counting from 0) of `x` in the data is null.")
    assert client.get(f"{job['links']['self']}/table").status_code == 409


def test_text_stays_text_in_the_csv(service, client, fit):
    notes = ["=1+1", '@a,"b"\nc', "007", "-2", "é", None]
    data = {"x": 1, "shop": ["a"] * 6, "=note": notes, "change": [-1.5] * 6}
    job = service.run({"kind": "prediction", "job": fit["id"], "data": data, "copy": ["=note", "change"]})
    header, *rows = csv.reader(io.StringIO(client.get(f"{job['links']['self']}/table").text, newline=""))
    assert header[0] == "'=note" and [row[0] for row in rows] == ["'=1+1", '\'@a,"b"\nc', "007", "'-2", "é", ""]
    assert rows[0][1] == "-1.5" and table_of(client, job)["=note"].tolist()[:5] == notes[:5]
    assert client.get(f"{job['links']['request']}").json()["copy"] == ["=note", "change"]


@pytest.mark.parametrize(
    ("changes", "pointer", "said"),
    [
        ({"data": {"x": [1], "shp": ["a"]}}, "/data", "Is `shp` meant?"),
        ({"copy": ["idd"]}, "/copy/0", "Did you mean `id`?"),
        ({"data": {"x": [1], "shop": ["a"], "y_lower": [0]}, "copy": ["y_lower"]}, "/copy/0", "two columns"),
        ({"quantities": {"q": "sum(z)"}}, "/quantities/q", "`z` is neither"),
        ({"set": {"z": 1}}, "/set/z", "no column `z`"),
        ({"data": {}}, "/data", "Send the rows"),
        ({"data": {"x": [1, 2], "shop": ["a"]}}, "/data/shop", "needs 2 values"),
        ({"published": "shops"}, "", "exactly one"),
    ],
)
def test_a_faulty_request_is_refused_at_once(client, fit, changes, pointer, said):
    request = {"kind": "prediction", "job": fit["id"], "data": {"id": [1], "x": [1], "shop": ["a"]}} | changes
    (fault,) = client.post("/v1/jobs", json=request).json()["errors"]
    assert (fault["pointer"], said in fault["message"]) == (pointer, True), fault


def test_series_that_are_interleaved_are_forecast_whole(service, client):
    shops, days = np.arange(700), np.datetime64("2025-01-01") + np.arange(103)
    past = {"shop": np.tile(shops, 3).tolist(), "day": np.repeat(days[:3], 700).astype(str).tolist()}
    model = "drift ~ normal(1, 1e-6); y ~ normal(prev(y, shop - 1, by=shop) + drift, 0.01)"
    fit = service.run({"model": model, "data": past | {"y": (np.tile(shops, 3) + np.repeat(range(3), 700)).tolist()}})
    future = pd.DataFrame({"shop": np.tile(shops, 100), "day": np.repeat(days[3:], 700)}).sample(frac=1, random_state=1)
    job = service.run({"kind": "prediction", "job": fit["id"], "dataset": uploaded(client, future), "copy": ["shop"]})
    table = table_of(client, job)
    assert len(job["parts"]) == 2 and table.shop.tolist() == future.shop.tolist()
    np.testing.assert_allclose(table.y_expected, future.shop + (future.day - days[0]).dt.days, atol=0.02)
    job = service.run({"kind": "prediction", "job": fit["id"], "steps": 2, "set": {"shop": 5}})
    assert table_of(client, job).day.tolist() == ["2025-01-04", "2025-01-05"]


def test_each_row_goes_to_its_part_and_doubts_are_passed_on(service, client):
    model = "a ~ normal(0, 30); y ~ normal(a + x, 0.1)"
    fit = service.run({"model": model, "data": DATA, "each": "shop", "draws": 20, "seed": 1})
    request = {"kind": "prediction", "job": fit["id"], "data": {"shop": list("cabca"), "x": 1}}
    job = service.run(request | {"quantities": {"total": "sum(y)"}})
    np.testing.assert_allclose(table_of(client, job).y_expected, [21, 1, 11, 21, 1], atol=0.1)
    assert job["result"]["quantities"]["total"]["mean"] == pytest.approx(55, abs=0.3)
    assert not job["converged"] and job["result"]["warnings"][0]["code"] == "not_converged"
    assert client.post("/v1/jobs", json=request | {"quantities": {"own": "a"}}).status_code == 422
    failed = service.finish(service.submit(request | {"data": {"shop": list("abdd"), "x": 1}}))
    assert failed["error"]["message"].startswith("Row 2 (counting from 0) cannot be predicted. There is no fit")


def test_rows_that_time_did_not_reach_are_empty(service, client, fit):
    request = {"kind": "prediction", "job": fit["id"], "dataset": uploaded(client, LONG[:20_000]), "max_seconds": 1e-6}
    job = service.run(request)
    table = table_of(client, job)
    assert (job["converged"], job["result"]["stop_reason"]) == (False, "max_seconds")
    assert len(table) == 20_000 and table.y_expected.notna()[0] and table.y_expected.isna()[19_999]
