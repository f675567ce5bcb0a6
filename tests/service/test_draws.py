import csv
import io
import json
import re
import tracemalloc
import zipfile
from contextlib import closing

import arviz
import getdist
import numpy as np
import pandas as pd
import pytest
from matplotlib.mathtext import MathTextParser
from scipy import stats

from bayesd.compiler.language.lowering import build_model
from bayesd.core.draws import Axis, Draws, Variable
from bayesd.core.problem import Problem
from jobs.netcdf import StoredDraws, to_netcdf
from service.export import formats
from service.export.archives import as_npz
from service.export.getdist import as_getdist
from tests import arviz_reference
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


NAMES = ["file", "chain", "draw", "a/b", "a_b", "../up", "=1+1", "+x", "-x", "@x", 'é, "q"', "$x^{#!%*?\\"]
LABELS = ["=A1", "São Paulo, SP", 'it\'s "x"', "../y", "a_b $\\{#!", "a b", "a/b"]
PARTS = [{}, {"thin": 7, "variables": ["file", "g", "twice"]}]


@pytest.fixture(scope="module")
def awkward(service):
    model = ["twice = 2 * file", *(f"`{name}` ~ normal(0, 1)" for name in NAMES), "g[site] ~ uniform(-1, 3)"]
    job = service.run({"model": model, "data": {"site": LABELS}, "chains": 2, "draws": 100, "seed": 1})
    return lambda **query: service.client.get(job["links"]["draws"], params=query).raise_for_status()


def opened_in_getdist(response, folder):
    zipfile.ZipFile(io.BytesIO(response.content)).extractall(folder)
    return getdist.loadMCSamples(str(folder / "draws"), no_cache=True)


@pytest.mark.parametrize("part", PARTS)
def test_pandas_reads_awkward_names(awkward, part):
    draws = awkward(**part).json()["draws"]
    frame = pd.read_csv(io.BytesIO(awkward(format="csv", **part).content))
    assert not any(name.startswith(("=", "+", "-", "@")) for name in frame)
    read = {name.removeprefix("'"): frame[name].to_numpy().reshape(2, -1).tolist() for name in frame.columns[2:]}
    assert read == draws


@pytest.mark.parametrize("part", PARTS)
def test_numpy_and_arviz_read_awkward_names(awkward, tmp_path, part):
    draws, read = awkward(**part).json()["draws"], {}
    arrays = np.load(io.BytesIO(awkward(format="npz", **part).content), allow_pickle=False)
    (tmp_path / "draws.nc").write_bytes(awkward(format="netcdf", **part).content)
    posterior = arviz.from_netcdf(tmp_path / "draws.nc").posterior
    for (key, name), variable in zip(arrays["bayesd.names"], posterior.data_vars.values(), strict=True):
        np.testing.assert_array_equal(arrays[key], variable.values, strict=True)
        if name == "g":
            read |= {f"g[{label}]": arrays["g"][..., at].tolist() for at, label in enumerate(arrays["g.labels_0"])}
        else:
            read[name] = arrays[key].tolist()
    assert read == draws
    assert arrays["file"].tolist() == draws["file"]
    assert sorted(posterior["site"].values) == sorted(LABELS)
    assert all(re.fullmatch(r"\w+(\.\w+)?\.npy", path) for path in arrays.zip.namelist())


@pytest.mark.parametrize("part", PARTS)
def test_getdist_reads_awkward_names_and_can_draw_their_labels(awkward, tmp_path, part):
    draws = awkward(**part).json()["draws"]
    samples = opened_in_getdist(awkward(format="getdist", **part), tmp_path)
    assert {path.name for path in tmp_path.iterdir()} == {
        "draws.paramnames",
        "draws.ranges",
        "draws_1.txt",
        "draws_2.txt",
    }
    columns = samples.paramNames.names
    assert {json.loads(each.comment): samples[each.name].reshape(2, -1).tolist() for each in columns} == draws
    assert [each.name for each in columns if each.isDerived] == ["twice"] == [columns[-1].name]
    assert (samples.getLower("g_A1"), samples.getUpper("g_A1"), samples.getLower("file")) == (-1, 3, None)
    assert all(MathTextParser("path").parse(each.latexLabel()).width > 0 for each in columns)


def test_getdist_has_minus_the_log_posterior_of_the_parameters_as_written(download, tmp_path):
    draws = {name: np.ravel(chains) for name, chains in download(thin=3).json()["draws"].items()}
    samples = opened_in_getdist(download(format="getdist", thin=3, variables="sigma"), tmp_path)
    expected = stats.halfnorm.logpdf(draws["sigma"], scale=2)
    expected += stats.norm.logpdf([draws["a[control]"], draws["a[treated]"]], scale=5).sum(axis=0)
    for arm, y in zip(QUICK_JOB["data"]["arm"], QUICK_JOB["data"]["y"], strict=True):
        expected += stats.norm.logpdf(y, draws[f"a[{arm}]"], draws["sigma"])
    np.testing.assert_allclose(samples.loglikes, -expected, atol=1e-9)
    assert set(samples.weights) == {1}
    assert (samples.getLower("sigma"), samples.getUpper("sigma")) == (0, None)
    assert samples.parLabel("sigma") == r"\sigma"


def test_archives_hold_a_small_part_of_the_draws(monkeypatch, tmp_path):
    monkeypatch.setattr(formats, "_VALUES_HELD", 1 << 17)
    values = np.random.default_rng(0).normal(size=(2, 4000, 500))
    model = build_model(Problem(model="a[i] ~ normal(0, 1)", data={"i": list(range(500))}))
    with (
        to_netcdf(Draws({"a": Variable((Axis(500),), values)})) as file,
        closing(StoredDraws(file)) as stored,
        open(tmp_path / "draws.npz", "wb") as npz,
        open(tmp_path / "draws.zip", "wb") as chains,
    ):
        series = stored.series(["a"], 1)
        tracemalloc.start()
        try:
            npz.writelines(as_npz(series))
            chains.writelines(as_getdist(series, formats.select(stored.axes, ["a[7]"]), model))
            assert tracemalloc.get_traced_memory()[1] < values.nbytes / 3
        finally:
            tracemalloc.stop()
    with np.load(tmp_path / "draws.npz") as arrays, zipfile.ZipFile(tmp_path / "draws.zip") as archive:
        np.testing.assert_array_equal(arrays["a"], values)
        np.testing.assert_array_equal(np.loadtxt(archive.open("draws_2.txt"))[:, 2], values[1, :, 7])


@pytest.mark.parametrize("thin", [1, 3])
def test_netcdf_has_the_log_likelihood_on_request(download, tmp_path, thin):
    (tmp_path / "draws.nc").write_bytes(download(format="netcdf", log_likelihood=True, thin=thin).content)
    opened, (arms, y) = arviz.from_netcdf(tmp_path / "draws.nc"), QUICK_JOB["data"].values()
    means, sigmas = opened.posterior["a"].sel(arm=arms).values, opened.posterior["sigma"].values[..., None]
    np.testing.assert_allclose(opened.log_likelihood["y"], stats.norm.logpdf(y, means, sigmas))
    assert opened.observed_data["y"].values.tolist() == y
    assert download(format="csv", log_likelihood=True).status_code == 422


def test_arviz_leaves_out_the_rows_that_the_service_does(service, client, tmp_path):
    y = np.random.default_rng(0).normal(size=300).tolist()
    model = "m ~ normal(0, 1); y ~ normal(m, 1); target += -0.01 * (y - m)^2"
    job = service.run({"model": model, "data": {"y": [None, *y]}, "missing": "drop", "seed": 1})
    (tmp_path / "draws.nc").write_bytes(
        client.get(job["links"]["draws"] + "?format=netcdf&log_likelihood=true").content
    )
    opened, ours = arviz.from_netcdf(tmp_path / "draws.nc"), client.get(f"{job['links']['self']}/loo").json()
    assert arviz_reference.loo(opened, 1).elpd == pytest.approx(ours["elpd_loo"], abs=0.01)
    assert opened.log_likelihood["y_row"].values.tolist() == ours["rows"]["y"]
    assert opened.observed_data["y"].sel(y_row=1) == y[0]


def test_getdist_is_spared_a_quantity_that_is_undefined_in_some_draws(service, client, tmp_path):
    job = service.run({"model": "m ~ normal(0, 1); root = sqrt(m); twice = 2 * m", "draws": 100, "seed": 1})
    samples = opened_in_getdist(client.get(job["links"]["draws"], params={"format": "getdist"}), tmp_path)
    assert samples.paramNames.list() == ["m", "twice"]
    assert samples.getMargeStats().parWithName("m").mean == pytest.approx(job["result"]["parameters"]["m"]["mean"])
    assert '["root"]' in (tmp_path / "omitted.json").read_text()
