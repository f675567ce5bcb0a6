"""`each` and `refit`, on a real worker."""

import pytest

MODEL = "rate ~ gamma(shape, 1); sold ~ poisson(rate * days)"
DATA = {"store": ["b", "a", "b", "bad", "a"], "sold": [30, 4, 34, -1, 6], "days": [1, 1, 2, 1, 1], "shape": 2}
MEANS = {"a": 12 / 3, "b": 66 / 4}


def assert_rate(parameters, mean):
    assert abs(parameters["rate"]["mean"] - mean) < 4 * parameters["rate"]["mcse"]


@pytest.fixture(scope="module")
def whole(service):
    return service.run({"model": MODEL, "data": DATA, "each": "store", "seed": 1})


def test_each_label_gets_its_posterior_and_a_failure_ends_no_other(client, whole):
    parts = whole["result"]["parts"]
    for label, mean in MEANS.items():
        assert_rate(parts[label]["parameters"], mean)
        assert parts[label]["converged"] and client.get(f"/v1/jobs/{parts[label]['job']}/loo").is_success
    assert "sold" in parts["bad"]["error"]["message"] and whole["converged"] is False
    assert [each["code"] for each in whole["result"]["warnings"]] == ["failed_parts"]
    for route in ("loo", "draws", "report"):
        assert "`parts`" in client.get(f"{whole['links']['self']}/{route}").json()["detail"]


def test_each_new_row_goes_to_its_part(client, whole):
    def predict(data):
        return client.post(f"{whole['links']['self']}/predict", json={"data": data}).json()

    found = predict({"store": ["b", "a", "b"], "days": [1, 10, 100]})["expected"]
    assert list(found) == ["sold[0]", "sold[1]", "sold[2]"]
    for own, mean in zip(found.values(), [16.5, 40, 1650], strict=True):
        assert abs(own["mean"] - mean) < 4 * own["mcse"]
    assert "no fit" in predict({"store": ["bad"], "days": 1})["detail"]
    assert "`store`" in predict({"days": [1]})["detail"]
    assert set(predict({})["parts"]) == {"a", "b"}


def test_a_formula_is_fitted_to_each_label_of_a_dataset(service, client):
    rows = "".join(f"{at % 2 + 7},{at},{(at % 2 + 1) * at + 0.01 * (-1) ** (at // 2)}\n" for at in range(20))
    dataset = client.post("/v1/datasets", content="g,x,y\n" + rows + ",1,1\n").json()["id"]
    job = service.run({"kind": "fit", "formula": "y ~ x", "dataset": dataset, "each": "g", "missing": "drop"})
    slopes = {label: own["parameters"]["b_x"]["estimate"] for label, own in job["result"]["parts"].items()}
    assert slopes == pytest.approx({"7": 1, "8": 2}, abs=0.01)


@pytest.mark.parametrize(
    ("change", "words"), [({"each": "stor"}, "`store`"), ({"model": "sold ~ poison(1)"}, "poisson")]
)
def test_a_fault_of_the_whole_request_is_told_at_once(client, change, words):
    assert (
        words in client.post("/v1/jobs", json={"model": MODEL, "data": DATA, "each": "store"} | change).json()["detail"]
    )


def refit(service, job, **body):
    return service.client.post(f"{job['links']['self']}/refit", params={"wait": 300}, json=body).json()


def test_a_refit_replaces_or_adds_rows_and_keeps_constants_and_options(service, whole):
    job = service.run({"model": MODEL, "data": {"sold": [4, 6], "days": [1, 1], "shape": 2}, "chains": 3, "seed": 1})
    rows = [{"sold": 20, "days": 2}]
    assert_rate(refit(service, job, data=rows)["result"]["parameters"], 22 / 3)
    more = refit(service, job, data=rows, append=True)["result"]
    assert_rate(more["parameters"], 32 / 5)
    assert more["diagnostics"]["chains"] == 3
    parts = refit(service, whole, data={"store": ["c"], "sold": [8], "days": 1}, append=True)["result"]["parts"]
    assert_rate(parts["c"]["parameters"], 5)
    for data, words in [
        ({"days": [1]}, "lack the column `sold`"),
        ({"Sold": [1]}, "none of"),
        ({"shape": 3}, "no column"),
    ]:
        assert words in refit(service, job, data=data, append=True)["detail"]


def test_a_refit_of_a_formula_meets_new_labels(service):
    job = service.run({"formula": "y ~ g", "data": {"g": list("aabb"), "y": [1, 2, 4, 5]}, "seed": 1})
    assert "b_g_c" in refit(service, job, data={"g": ["c", "c"], "y": [8, 9]}, append=True)["result"]["parameters"]


def test_a_refit_keeps_labels_as_labels_and_tables_as_tables(service):
    job = service.run({"formula": "y ~ g", "data": {"g": list("12x12x"), "y": [1, 9, 4, 2, 8, 5]}, "seed": 1})
    assert "b_g_2" in refit(service, job, data={"g": [1, 2, 1, 2], "y": [1, 9, 2, 8]})["result"]["parameters"]
    job = service.run(
        {"model": "m ~ flat(); y ~ normal(m + w[k], 1)", "data": {"k": [0, 1, 0], "w": [0, 9], "y": [0, 9, 0]}}
    )
    more = {"k": [2], "w": [0, 9, 20], "y": [20]}
    assert refit(service, job, data=more, append=True)["result"]["parameters"]["m"]["mean"] == pytest.approx(0, abs=0.1)
    assert "whole" in refit(service, job, data=more | {"w": [20]}, append=True)["detail"]


def test_parts_share_their_outcomes_labels_and_say_when_predictors_differ(service, client):
    data = {"s": [*"nnnnnnssss", None], "arm": list("abcabcbcbca"), "y": [*["up", "down"] * 3, *["down"] * 5]}
    result = service.run({"formula": "y ~ arm", "family": "auto", "each": "s", "missing": "drop", "data": data})[
        "result"
    ]
    assert {"absent_label", "dropped_rows"} <= {each["code"] for each in result["warnings"]}
    assert result["parts"]["s"]["parameters"]["Intercept"]["mean"] < -1
    series = {"model": "c ~ flat(); y ~ normal(prev(y) + c, 1)", "each": "s", "missing": "drop"}
    assert "close a gap" in client.post("/v1/jobs", json=series | {"data": data | {"y": [1] * 11}}).json()["detail"]


def test_a_lookup_table_goes_whole_to_each_part_and_is_stored_once(service, client):
    data = {"store": list("abab"), "item": [3, 0, 1, 2], "price": [1, 2, 4, 8], "y": [80, 10, 20, 40]}
    request = {"model": "b ~ flat(); y ~ normal(b * price[item], 0.01)", "data": data, "each": "store", "seed": 1}
    job = service.run(request)
    url, part = job["links"]["self"], job["result"]["parts"]["a"]["job"]
    new = {"store": list("abba"), "item": [0, 1, 2, 3], "price": [2, 3, 5, 7]}
    found = client.post(f"{url}/predict", json={"data": new}).json()["expected"]
    assert [summary["mean"] for summary in found.values()] == pytest.approx([20, 30, 50, 70], abs=0.01)
    assert client.get(f"/v1/jobs/{part}/request").json()["data"]["price"] == data["price"]
    assert sum(b"[1,2,4,8]" in path.read_bytes() for path in service.folder.glob("**/request.json")) == 1
    more = {"data": {"store": ["a"], "item": [0], "y": [10]}, "append": True}
    again = client.post(f"{url}/refit", params={"wait": 60}, json=more).json()
    assert again["result"]["parts"]["b"]["parameters"]["b"]["mean"] == pytest.approx(10, abs=0.01)


def test_a_formula_with_parts_is_refitted_with_another_family(service, client):
    data = {"store": list("ab") * 4, "y": [0, 1, 1, 0, 1, 1, 0, 0]}
    job = service.run({"formula": "y ~ 1", "family": "bernoulli", "data": data, "each": "store", "seed": 1})
    again = client.post(f"{job['links']['self']}/refit", params={"wait": 60}, json={"data": data, "family": "poisson"})
    assert again.json()["converged"]
