"""A formula's job, and all that follows from it, through the service."""

import numpy as np
import pytest

rng = np.random.default_rng(0)
x = rng.normal(size=60)
DATA = {"x": x.tolist(), "g": list("abc") * 20, "y": rng.poisson(np.exp(1 + 0.6 * x)).tolist()}


@pytest.fixture(scope="module")
def jobs(service):
    formulas = {"slope": "y ~ x + (1 | g)", "flat": "y ~ 1"}
    return {
        name: service.run({"formula": own, "family": "poisson", "data": DATA, "seed": 1})
        for name, own in formulas.items()
    }


def test_the_job_keeps_the_text_that_a_check_gives(client, jobs):
    checked = client.post("/v1/check", json={"formula": "y ~ 1", "family": "poisson", "data": DATA}).json()
    assert (
        client.get(jobs["flat"]["links"]["self"] + "/request").json()["model"] == checked["model"]
        and "y ~ poisson(" in checked["model"]
    )


def test_refitting_agrees_with_the_shortcut_and_stands_in_a_comparison(service, client, jobs):
    job = service.run({"kind": "cross_validation", "job": jobs["slope"]["id"], "folds": 6, "seed": 1})
    shortcut = client.get(jobs["slope"]["links"]["self"] + "/loo").json()
    assert len(job["parts"]) == 6 and job["result"]["converged"]
    assert np.corrcoef(job["result"]["pointwise"]["y"], shortcut["pointwise"]["y"])[0, 1] > 0.97
    found = client.post("/v1/loo-comparison", json={"jobs": {"slope": job["id"], "flat": jobs["flat"]["id"]}}).json()
    assert found["best"] == "slope" and found["models"]["slope"]["elpd_loo"] == pytest.approx(job["result"]["elpd"])


def test_new_groups_are_not_compared_with_new_rows(service, client, jobs):
    job = service.run({"kind": "cross_validation", "job": jobs["flat"]["id"], "by": "g", "seed": 1})
    answer = client.post("/v1/loo-comparison", json={"jobs": {"rows": jobs["slope"]["id"], "groups": job["id"]}})
    assert answer.status_code == 422 and "the same groups" in answer.json()["detail"]
    assert client.post(job["links"]["self"] + "/effects", json={"column": "x"}).status_code in (409, 422)


@pytest.mark.parametrize(("plot", "words"), [("effect.svg?column=x&by=g", "the mean of y"), ("check.svg", "rows")])
def test_the_plots_are_drawn(client, jobs, plot, words):
    assert words in client.get(f"{jobs['slope']['links']['self']}/plots/{plot}").raise_for_status().text.lower()


def test_backtests_of_a_series_can_be_compared(client):
    data = {"y": np.cumsum(np.random.default_rng(0).normal(size=30)).round(2).tolist(), "week": list(range(30))}
    backtests = {}
    for name, formula in {"ar": "y ~ ar(week)", "twice": "y ~ ar(week, p = 2)"}.items():
        job = client.post("/v1/jobs?wait=120", json={"formula": formula, "data": data, "seed": 1}).json()
        request = {"kind": "cross_validation", "job": job["id"], "horizon": 2, "folds": 2, "seed": 1}
        backtests[name] = client.post("/v1/jobs?wait=120", json=request).json()
        assert backtests[name]["result"]["rows"] == {"y": [26, 27, 28, 29]}
    ranking = client.post(
        "/v1/loo-comparison", json={"jobs": {name: it["id"] for name, it in backtests.items()}}
    ).json()
    assert ranking["models"]["ar"]["elpd_loo"] == pytest.approx(backtests["ar"]["result"]["elpd"])
    assert ranking["models"]["ar"]["method"] == "rolling_origin"
