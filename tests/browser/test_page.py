"""The web page, in Chromium and Firefox, against a real service."""

import json
import re

import arviz
import numpy as np
import pandas
import pytest
from playwright.sync_api import expect
from scipy import stats

from tests.browser.steps import (
    CELLS,
    FIVE_ERRORS,
    MEAN,
    SD,
    SLOPE,
    X,
    Y,
    cells,
    copied_command,
    download,
    expect_plots,
    fitted,
    opened,
    press,
    run_in_shell,
    write,
)
from tests.running_service import ROOT, Service, eventually


def test_from_pasted_cells_to_predictions_and_files(page, service, tmp_path):
    page.set_viewport_size({"width": 360, "height": 740})
    opened(page, service)
    write(page, CELLS, SLOPE)
    expect(page.locator("#data-status")).to_contain_text("6 rows, 2 columns")
    expect(page.locator("#columns")).to_contain_text("tab")
    page.keyboard.press("Control+Enter")
    expect(page.locator(".verdict")).to_contain_text("The fit converged.")
    expect(page.get_by_role("heading", name="Result")).to_be_focused()
    name, _, _, mean, *_ = cells(page, "Estimates")
    assert (name, float(mean)) == ("b", pytest.approx(MEAN, abs=FIVE_ERRORS * SD + 0.005))
    expect_plots(page, 3)

    page.get_by_label("x", exact=True).fill("2; 10")
    press(page, "Predict")
    name, expected, *_ = cells(page, "Predictions", 1)
    assert (name, float(expected)) == ("y at x = 10", pytest.approx(10 * MEAN, abs=1.26 * FIVE_ERRORS * 10 * SD + 0.05))
    assert page.evaluate("document.documentElement.scrollWidth") <= 360

    draws = pandas.read_csv(download(page, "Draws (CSV)", tmp_path))["b"]
    chains = arviz.from_netcdf(download(page, "Draws (NetCDF)", tmp_path)).posterior["b"]
    np.testing.assert_allclose(draws, chains.values.ravel(), rtol=1e-6)
    assert "normal(b * x, 1)" in download(page, "Report", tmp_path).read_text()

    page.reload()
    expect(page.get_by_label("Table", exact=True)).to_have_value(CELLS)
    expect(page.get_by_label("Model A", exact=True)).to_have_value(SLOPE)
    assert cells(page, "Estimates")[3] == mean
    expect(page.locator("#stale")).to_be_hidden()
    page.get_by_label("Model A", exact=True).fill(SLOPE.replace("2", "3"))
    expect(page.locator("#stale")).to_be_visible()


def test_two_models_are_compared_on_an_uploaded_file(page, service, tmp_path):
    pandas.DataFrame({"x": X, "y": Y}).to_excel(tmp_path / "trial.xlsx", index=False)
    opened(page, service)
    page.get_by_label("Or upload a file").set_input_files(tmp_path / "trial.xlsx")
    expect(page.locator("#data-status")).to_contain_text("trial.xlsx: 6 rows")
    page.reload()
    expect(page.locator("#data-status")).to_contain_text("trial.xlsx: 6 rows")
    page.get_by_label("Compare with a second model").check()
    page.get_by_label("Model A", exact=True).fill("b ~ normal(0, 0.01)\ny ~ normal(b * x, 1)")
    page.get_by_label("Model B", exact=True).fill(SLOPE)
    press(page, "Compare the models")
    expect(page.locator(".verdict")).to_contain_text("There is strong evidence for Model B.")
    evidence, error = map(float, cells(page, "Models", 1)[2].split("±"))
    exact = stats.multivariate_normal(cov=np.eye(6) + 4 * np.outer(X, X)).logpdf(Y)
    assert evidence == pytest.approx(exact, abs=5 * (error + 0.005))
    press(page, "Show the fit of Model B")
    assert cells(page, "Estimates")[0] == "b"
    expect_plots(page, 2)


def test_an_error_leads_to_its_place_and_an_example_does_not_lose_the_text(page, service):
    opened(page, service)
    faulty = SLOPE.replace("b * x", "bb * x")
    write(page, CELLS, faulty)
    press(page, "Line 2, column 12")
    model = page.get_by_label("Model A", exact=True)
    assert model.evaluate("field => field.value.slice(field.selectionStart, field.selectionEnd)") == "bb"

    page.get_by_label("Compare with a second model").check()
    for example in json.loads((ROOT / "service/page/examples.json").read_text()):
        page.get_by_label("Start from an example").select_option(label=example["title"])
        page.get_by_label("Compare with a second model").check()
        observed = example["model-a"][-1].split()[0]
        for report in ("#check-a", "#check-b"):
            expect(page.locator(f"{report} .good")).to_contain_text(f"fitted to {observed}.")
    press(page, "Bring back my text")
    expect(model).to_have_value(faulty)


def test_what_was_assumed_can_be_overridden_and_only_the_last_dataset_stays(page, service):
    opened(page, service)
    expect(page.locator("#check-a .good")).to_be_visible()
    write(page, "y\n-999\n4", "")
    expect(page.locator("#data-status")).to_contain_text("2 rows, 1 column")
    first = service.client.get("/v1/datasets").json()["datasets"][0]["id"]
    page.get_by_text("Read the table another way").click()
    page.get_by_label("Missing marks").press_sequentially("?; -999")
    page.keyboard.press("Tab")
    expect(page.locator("#columns")).not_to_contain_text("-999")
    assert cells(page, "Columns") == ["y", "number", "1", "4"]
    eventually(lambda: service.client.get(f"/v1/datasets/{first}").status_code == 404)


def test_a_run_shows_progress_and_can_be_cancelled(page, service):
    opened(page, service)
    write(page, '{"n": 3000}', "s ~ lognormal(0, 9); a[n] ~ cauchy(0, s)")
    with page.expect_response("**/v1/jobs") as submitted:
        press(page, "Fit the model")
    expect(page.get_by_role("progressbar")).to_be_visible()
    press(page, "Cancel")
    expect(page.locator("#run-status")).to_have_text("Cancelled.")
    assert service.client.get(submitted.value.headers["location"]).json()["status"] == "cancelled"


def test_a_run_that_did_not_converge_is_not_to_be_relied_on_and_its_remedy_is_a_button(page, service):
    opened(page, service)
    page.get_by_text("More options").click()
    page.get_by_label("Draws for each chain").fill("20")
    fitted(page)
    expect(page.locator(".verdict.bad")).to_contain_text("Do not rely on these numbers.")
    expect(page.locator("#result .warn").first).to_be_visible()
    with page.expect_response("**/v1/jobs") as submitted:
        press(page, "Draw four times as many")
    job = service.client.get(submitted.value.headers["location"]).json()
    assert service.finish(job)["result"]["diagnostics"]["draws"] == 80
    expect(page.locator("#run-status")).to_have_text("Finished.")
    assert "`" not in (said := page.locator("#result").inner_text()) and "max_seconds" not in said
    with page.expect_response("**/v1/jobs") as next_run:
        press(page, "Fit the model")
    job = service.finish(service.client.get(next_run.value.headers["location"]).json())
    assert job["result"]["diagnostics"]["draws"] == 20 and job["metadata"]["remedy"] == {}


def test_a_key_is_asked_for_and_odd_labels_stay_text_in_the_page_and_the_shell(page, tmp_path):
    key, label = "a-key-for-the-page-tests", "<b>it's</b> $HOME `pwd` \\"
    data = {"arm": [label, "plain"], "y": [1, 2]}
    with Service(tmp_path, "--workers", "1", environment={"BAYESD_API_KEYS": f"lab:{key}"}) as guarded:
        opened(page, guarded)
        page.get_by_label("API key").fill("mistyped")
        press(page, "Use this key")
        expect(page.get_by_role("alert")).to_contain_text("does not know that key")
        page.get_by_label("API key").fill(key)
        press(page, "Use this key")
        write(page, json.dumps(data), "a[arm] ~ normal(0, 5)\ny ~ normal(a[arm], 1)")
        press(page, "Fit the model")
        assert cells(page, "Estimates")[0] == f"a[{label}]"
        expect(page.locator("main b")).to_have_count(0)
        expect_plots(page, 3)
        assert f"a[{label}]" in pandas.read_csv(download(page, "Draws (CSV)", tmp_path))

        command = copied_command(page)
        assert key not in command
        assert f"a[{label}]" in run_in_shell(command, BAYESD_API_KEY=key)["result"]["parameters"]


def test_only_the_pages_own_files_are_served(client):
    assert "default-src 'none'" in client.get("/").headers["content-security-policy"]
    assert client.get("/page/absent.js").status_code == 404


def test_a_series_is_forecast_by_a_number_of_rows(page, service):
    opened(page, service)
    fitted(page, model="c ~ normal(0.5, 0.001)\ny ~ normal(c + prev(y), 0.1)")
    expect_plots(page, 3)
    page.get_by_label("Rows ahead").fill("4")
    press(page, "Forecast")
    name, expected, *_ = cells(page, "Predictions", 3)
    assert (name, float(expected)) == ("y at rows ahead = 4", pytest.approx(2.8 + 4 * 0.5, abs=0.05))


def test_from_roles_to_a_sentence_and_a_ranking(page, service):
    rng = np.random.default_rng(0)
    table = pandas.DataFrame(
        {"arm": ["new", "old"] * 40, "clinic": list("aabbccdd") * 10, "age (y)": rng.uniform(20, 70, 80)}
    )
    table["visits"] = rng.poisson(np.where(table.arm == "old", 5, 1))
    table.loc[3, "age (y)"] = None
    opened(page, service)
    page.get_by_label("Table", exact=True).fill(table.to_csv(index=False))
    for name, role in {"visits": "outcome", "arm": "predictor", "clinic": "group"}.items():
        page.get_by_label(f"Role of {name}").select_option(role)
    expect(page.get_by_label("Formula")).to_have_value("visits ~ arm + (1 | clinic)")
    expect(page.locator("#formula-status")).to_contain_text("A count")
    expect(page.get_by_label("Model A", exact=True)).to_have_value(re.compile("visits ~ negative_binomial"))
    press(page, "Fit the model")
    expect(page.locator(".effect")).to_contain_text("Where arm is old and not new")
    size = float(re.search(r"higher by ([\d.]+)", page.locator(".effect").inner_text())[1])
    assert size == pytest.approx(table.groupby("arm").visits.mean().diff().iloc[1], abs=0.2)
    expect_plots(page, 6)

    page.get_by_label("Formula").fill("visits ~ `age (y)`")
    expect(page.locator("#formula-status")).to_contain_text("missing values")
    page.get_by_label("Or keep them").check()
    expect(page.locator("#check-a")).to_contain_text("Ready")
    page.get_by_label("Formula").fill("visits ~ 1")
    press(page, "Fit the model")
    expect(page.locator("#result")).to_contain_text("visits ~ 1")
    press(page, "Rank the ticked fits")
    assert cells(page, "Ranking")[0] == "1. visits ~ arm + (1 | clinic)"

    page.get_by_label("Model A", exact=True).fill("r ~ gamma(1, 1); visits ~ poisson(r)")
    expect(page.locator("#formula-status")).to_contain_text("in place of the formula")
    press(page, "Fit the model")
    expect(page.get_by_role("region", name="Estimates", exact=True).locator("tbody th")).to_have_text(["r"])
