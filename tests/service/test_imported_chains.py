"""The files were written by the programs themselves: see `tests/fixtures/chains/write.py`."""

import json

import numpy as np
import pytest

from tests.running_service import ROOT

FOLDER = ROOT / "tests/fixtures/chains"
EXPECTED = json.loads((FOLDER / "expected.json").read_text())
FILES = {
    "cobaya": ("cobaya.zip", {"format": "getdist", "burn_in": 0.3}),
    "getdist": ("getdist.zip", {"format": "getdist"}),
    "emcee": ("emcee.zip", {"format": "netcdf", "names": "a,b"}),
    "cmdstan": ("cmdstan.zip", {"format": "cmdstan"}),
    "arviz": ("arviz.nc", {"format": "netcdf"}),
}


def sent(client, content, **options):
    return client.post("/v1/jobs/import", content=content, params=options)


def imported(client, name):
    response = sent(client, (FOLDER / FILES[name][0]).read_bytes(), **FILES[name][1])
    assert response.status_code == 201, response.text
    return response.json()


def csv_of(**columns):
    return "\n".join([",".join(columns), *(",".join(map(str, row)) for row in zip(*columns.values(), strict=True))])


@pytest.mark.parametrize("name", FILES)
def test_the_summaries_are_those_of_the_program(client, name):
    job = imported(client, name)
    assert (job["kind"], job["status"]) == ("imported", "succeeded")
    for field in ("mean", "sd", "interval", "r_hat", "ess_bulk"):
        for element, value in EXPECTED[name].get(field, {}).items():
            found = job["result"]["parameters"][element][field]
            assert found == pytest.approx(value, rel=2e-3, abs=0.02 if field == "interval" else 1e-4), (element, field)


@pytest.mark.parametrize("name", ["cobaya", "getdist"])
def test_the_contours_hold_the_areas_of_getdists(client, name):
    asked = {"x": "a", "y": "b", "levels": [0.68, 0.95]}
    found = client.post(f"/v1/jobs/{imported(client, name)['id']}/region", json=asked).raise_for_status().json()
    rings = [[np.array(ring).T for ring in contour["polygons"]] for contour in found["contours"]]
    areas = [abs(sum(x @ np.roll(y, 1) - y @ np.roll(x, 1) for x, y in contour)) / 2 for contour in rings]
    # The density is a sheared normal. GetDist smooths the curved ridge of the nested sample, and so overstates it.
    exact = -np.pi * np.log([0.32, 0.05])
    assert areas == pytest.approx(exact, rel=0.1)
    assert (
        np.abs(areas - np.array(EXPECTED[name]["areas"])) < np.abs(exact - EXPECTED[name]["areas"]) + 0.1 * exact
    ).all()


def test_questions_that_need_no_model_are_answered_and_others_refused(client):
    job, other = imported(client, "getdist"), imported(client, "emcee")
    url = f"/v1/jobs/{job['id']}"
    for path in (f"plots/corner.png?with={other['id']}", "plots/trace.svg", "plots/forest.png", "report"):
        assert client.get(f"{url}/{path}").status_code == 200, path
    for format in ("csv", "netcdf", "getdist"):
        download = client.get(f"{url}/draws", params={"format": format}).raise_for_status().content
        again = sent(client, download, format=format).raise_for_status().json()["result"]["parameters"]["b"]
        assert again["mean"] == pytest.approx(EXPECTED["getdist"]["mean"]["b"], abs=0.01), format
    for question in ("predict", "effects", "extend", "refit"):
        assert client.post(f"{url}/{question}", json={"x": "a"} if question == "effects" else {}).is_client_error
    for question in ("checks", "loo", "sensitivity"):
        assert client.get(f"{url}/{question}").status_code in (409, 422)
    assert client.put("/v1/models/imported", json={"job": job["id"]}).status_code in (409, 422)


def test_weights_count_in_questions_priors_and_reweighting(service, client):
    x = np.random.default_rng(1).normal(0, 2, 20_000)
    weights = np.exp(x**2 / 8 - (x - 1) ** 2 / 2)  # which make it normal(1, 1)
    job = sent(client, csv_of(x=x, weight=weights), format="csv").json()
    asked = {"quantities": {"twice": "2 * x"}, "quantiles": [0.95]}
    (limit,) = client.post(f"/v1/jobs/{job['id']}/query", json=asked).json()["quantities"]["twice"]["quantiles"]
    assert limit == pytest.approx(2 * np.quantile(x, 0.95, weights=weights, method="inverted_cdf"), abs=0.03)
    problem = {"data": {"y": 3}, "seed": 1}
    carried = {"model": "x ~ flat(); y ~ normal(x, 1)", "prior_from": {"job": job["id"], "names": ["x"]}}
    weighted = client.post(f"/v1/jobs/{job['id']}/reweight?wait=60", json=problem | {"add": "y ~ normal(x, 1)"}).json()
    for result in (service.run(problem | carried)["result"], weighted["result"]):
        found = result["parameters"]["x"]
        assert result["converged"] and (found["mean"], found["sd"]) == pytest.approx((2, 0.5**0.5), abs=0.06)
    far = client.post(f"/v1/jobs/{job['id']}/reweight?wait=60", json={"add": "target += -9 * (x - 9)^2"}).json()[
        "result"
    ]
    assert not far["converged"] and far["pareto_k"] > 0.7


def test_a_tempered_chain_is_cooled(client):
    x = np.random.default_rng(1).normal(0, 2, 8000)
    rows = "\n".join(f"1 {(3 + it**2 / 2) / 4} {it} 3 {it**2}" for it in x)
    job = sent(client, f"# weight minuslogpost x minuslogprior chi2\n{rows}", format="getdist").json()
    assert job["result"]["parameters"]["x"]["sd"] == pytest.approx(1, abs=0.03)
    table = {"add": "target += interp(x, [-1, 0, 1], [-1, 0, -1])"}
    assert "at_edge" in client.post(f"/v1/jobs/{job['id']}/reweight?wait=60", json=table).text


def test_chains_that_disagree_have_not_converged(client):
    chain = np.repeat([1, 2], [900, 500])
    job = sent(client, csv_of(chain=chain, x=chain + np.random.default_rng(1).normal(size=1400)), format="csv").json()
    assert not job["result"]["converged"] and job["result"]["warnings"][0]["code"] == "high_r_hat"


@pytest.mark.parametrize(
    ("content", "format", "cause"),
    [
        (b"", "csv", "no draws"),
        (b"a,b\n1,x\n", "csv", "table of numbers"),
        (b"x,weight\n" + b"1,-1\n" * 20, "csv", "negative"),
        (b"a,b\n1,2\n", "netcdf", "not a NetCDF"),
        (b"a,b\n1,2\n", "cmdstan", "CmdStan"),
        (b"PK broken", "getdist", "zip cannot be read"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(client, content, format, cause):
    response = sent(client, content, format=format)
    assert response.status_code == 422 and cause in response.text
