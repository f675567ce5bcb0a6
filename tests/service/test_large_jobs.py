"""Requests and draws that are too large to be handled in one piece."""

import io
import json
import tracemalloc
from contextlib import closing

import numpy as np
import pytest

from bayesd.core.draws import Axis, Draws, Variable
from bayesd.entry_points.mcmc import run_mcmc
from bayesd.execution.runtime import Runtime
from bayesd.inference.sampling.schema import McmcRequest
from jobs import netcdf
from jobs.netcdf import StoredDraws, to_netcdf
from service.export import formats
from service.export.formats import as_csv, as_json, select


@pytest.mark.parametrize("held", [20, 500])
@pytest.mark.parametrize("thin", [1, 3, 1000])
def test_downloads_are_whole_across_slabs(monkeypatch, thin, held):
    monkeypatch.setattr(netcdf, "_VALUES_AT_ONCE", 50)
    monkeypatch.setattr(formats, "_VALUES_HELD", held)
    monkeypatch.setattr(formats, "_NUMBERS_PER_PIECE", 30)
    values = np.random.default_rng(0).normal(size=(2, 47, 7))
    variables = {
        "m": Variable((Axis(2), Axis(3)), values[..., :6].reshape(2, 47, 2, 3)),
        "s": Variable((), values[..., 6]),
    }
    expected = values[:, ::thin]
    with to_netcdf(Draws(variables, {"diverging": values[..., 0] > 0})) as file, closing(StoredDraws(file)) as stored:
        selection = select(stored.axes, [])
        series = stored.series(selection, thin)
        by_element = json.loads(b"".join(as_json(series, selection)))["draws"]
        table = np.loadtxt(io.BytesIO(b"".join(as_csv(series, selection))), delimiter=",", skiprows=1)
        with stored.extract(["m"], thin) as part, closing(StoredDraws(part)) as extracted:
            copy = extracted.read()
    assert list(by_element.values()) == np.moveaxis(expected, 2, 0).tolist()
    assert table.tolist() == [[*at, *expected[at]] for at in np.ndindex(expected.shape[:2])]
    assert copy.variables["m"].values.reshape(2, -1, 6).tolist() == expected[..., :6].tolist()
    np.testing.assert_array_equal(copy.statistics["diverging"], expected[..., 0] > 0, strict=True)


def test_writing_and_extracting_hold_a_small_part_of_the_draws():
    values = np.moveaxis(np.ones((1000, 4, 1000)), 0, -1)
    draws = Draws({"a": Variable((Axis(1000),), values)})
    tracemalloc.start()
    try:
        with to_netcdf(draws) as file, closing(StoredDraws(file)) as stored:
            stored.extract(["a"], 2).close()
        assert tracemalloc.get_traced_memory()[1] < values.nbytes / 4
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("as_rows", [False, True])
def test_a_packed_request_gives_the_result_of_the_plain_one(service, as_rows):
    rng, count = np.random.default_rng(0), 20_000
    data = {
        "y": [None, *rng.normal(size=count - 1).tolist()],
        "x": rng.normal(size=(count, 2)).tolist(),
        "site": rng.choice([3, 10], count).tolist(),
        "arm": rng.choice(["old", "new"], count).tolist(),
        "unused": [1, "mixed"] * (count // 2),
    }
    request = {
        "model": "a[arm] ~ normal(0, 1); c[site] ~ normal(0, 1); b[2] ~ normal(0, 1);"
        "y ~ normal(a[arm] + c[site] + x @ b, 1)",
        "data": [dict(zip(data, row, strict=True)) for row in zip(*data.values(), strict=True)] if as_rows else data,
        "missing": "drop",
        "draws": 50,
        "seed": 1,
    }
    job = service.run(request)
    assert "request.npz" in service.files_of(job)
    expected, _ = run_mcmc(McmcRequest.model_validate(request), Runtime())
    assert job["result"]["dropped_rows"] == 1
    means = {name: summary["mean"] for name, summary in job["result"]["parameters"].items()}
    assert means == pytest.approx({name: summary.mean for name, summary in expected.parameters.items()})
