import csv
import io

import arviz
import numpy as np
import pytest

from tests.running_service import QUICK_JOB


@pytest.fixture(scope="module")
def job(service):
    return service.run(QUICK_JOB)


@pytest.fixture
def download(client, job):
    return lambda **query: client.get(job["links"]["draws"], params=query)


def test_json_draws_are_those_that_were_summarised(job, download):
    draws = download().json()["draws"]
    assert list(draws) == list(job["result"]["parameters"])
    for name, summary in job["result"]["parameters"].items():
        assert np.shape(draws[name]) == (2, 100)
        assert np.mean(draws[name]) == pytest.approx(summary["mean"])


def test_csv_holds_the_same_numbers(download):
    draws = download().json()["draws"]
    header, *rows = csv.reader(io.StringIO(download(format="csv").text))
    assert header == ["chain", "draw", *draws]
    expected = [[chain, n, *(draws[name][chain][n] for name in draws)] for chain in range(2) for n in range(100)]
    assert np.array(rows, dtype=float).tolist() == expected


@pytest.mark.parametrize(("query", "variables"), [({}, ["a", "sigma"]), ({"thin": 7, "variables": "a"}, ["a"])])
def test_arviz_opens_the_netcdf(download, tmp_path, query, variables):
    (tmp_path / "draws.nc").write_bytes(download(format="netcdf", **query).content)
    opened = arviz.from_netcdf(tmp_path / "draws.nc")
    assert list(opened.posterior.data_vars) == variables
    assert opened.posterior["a"].sel(arm="treated").values.tolist() == download(**query).json()["draws"]["a[treated]"]
    assert opened.sample_stats["diverging"].dtype == bool


def test_variables_and_thin_choose_a_part(download):
    draws = download().json()["draws"]
    part = download(variables="sigma,a[treated]", thin=30).json()["draws"]
    assert part == {name: [chain[::30] for chain in draws[name]] for name in ("a[treated]", "sigma")}


def test_an_unknown_variable_gets_a_suggestion(download):
    response = download(variables="sigam")
    assert response.status_code == 422
    assert "Did you mean `sigma`?" in response.json()["detail"]


def test_awkward_names_survive_and_stay_text_in_csv(service, client):
    names = ["=1+1", "a/b, c", "chain"]
    job = service.run({"model": [f"`{name}` ~ normal(0, 1)" for name in names], "draws": 20})
    path = job["links"]["draws"]
    assert list(client.get(path).json()["draws"]) == names
    assert list(client.get(path, params={"variables": "a/b, c"}).json()["draws"]) == ["a/b, c"]
    header = next(csv.reader(io.StringIO(client.get(path, params={"format": "csv"}).text)))
    assert header == ["chain_", "draw_", "'=1+1", "a/b, c", "chain"]


def test_a_fit_has_no_draws_and_says_so(service, client):
    job = service.run({"kind": "fit", "model": "a ~ flat(); y ~ normal(a, 1)", "data": {"y": [1, 2, 3]}})
    reply = client.get(job["links"]["draws"])
    assert reply.status_code == 409
    assert "no draws" in reply.json()["detail"]
