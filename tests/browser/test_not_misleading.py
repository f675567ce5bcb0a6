"""What the page says is true of the table, the model and the job as they now stand."""

import codecs

import pytest
from playwright.sync_api import expect

from tests.browser.steps import (
    CELLS,
    SLOPE,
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

OUTAGE = """() => {
  const real = window.fetch;
  const isAway = (path) => window.away && path.includes(window.away);
  window.fetch = (path, options) => (isAway(path) ? Promise.reject(new TypeError()) : real(path, options));
}"""


def test_predict_asks_for_a_blank_takes_any_label_and_keeps_the_fit(page, service, tmp_path):
    opened(page, service)
    page.get_by_label("Intervals hold").select_option("0.8")
    fitted(page, 'g,x,y\n"é; wet",1,2\ndry,2,3\n', "a[g] ~ normal(0, 5)\ny ~ normal(a[g] + x, 1)")
    job = page.get_by_text("In the API this is the job").inner_text()
    page.get_by_label("g", exact=True).fill('"é; wet"; dry')
    page.keyboard.press("Control+Enter")
    expect(page.locator("#result .bad")).to_have_text("Give a value for x.")
    page.get_by_label("x", exact=True).fill("1")
    page.keyboard.press("Control+Enter")
    assert cells(page, "Predictions")[0] == "y at g = é; wet, x = 1"
    expect(page.get_by_role("region", name="Predictions", exact=True)).to_contain_text("The average (80%)")
    assert page.get_by_text("In the API this is the job").inner_text() == job
    assert download(page, "Draws (CSV)", tmp_path).read_bytes().startswith(codecs.BOM_UTF8)
    assert "80% interval" in download(page, "Report", tmp_path).read_text()


def test_an_error_names_the_row_of_the_table_is_scrolled_to_and_goes_when_mended(page, service):
    opened(page, service)
    write(page, "Trial\n\nyield (kg),x\n1,1\n\n-2,2\n", "#\n" * 40 + "r ~ flat(lower=0); `yield (kg)` ~ exponential(r)")
    expect(page.locator("#check-a")).to_contain_text("row 6 is -2")
    press(page, "Fit the model")
    expect(page.locator("#run-status .bad")).to_contain_text("row 6 is -2")
    model = page.get_by_label("Model A", exact=True)
    model.evaluate("field => field.scrollTop = 0")
    press(page, "Line 41")
    assert model.evaluate("field => field.scrollHeight - field.scrollTop - field.clientHeight") < 30
    model.fill("m ~ flat(); `yield (kg)` ~ normal(m, 1)")
    expect(page.locator("#run-status .bad")).to_have_count(0)
    expect(page.locator("#check-a .good")).to_contain_text("fitted to yield_kg")


def test_the_command_repeats_the_result_and_goes_with_any_change(page, service):
    opened(page, service)
    fitted(page)
    job = page.get_by_text("In the API this is the job").locator("code").inner_text()
    repeated = run_in_shell(copied_command(page))["result"]
    assert repeated["parameters"] == service.client.get(f"/v1/jobs/{job}").json()["result"]["parameters"]
    page.get_by_label("Leave out rows").check()
    expect(page.locator("#curl")).to_be_hidden()


def test_on_a_phone_plots_keep_their_size_and_tables_say_what_is_hidden(page, service):
    page.set_viewport_size({"width": 390, "height": 800})
    opened(page, service)
    page.evaluate(OUTAGE)
    page.evaluate("window.away = 'trace'")
    fitted(page, CELLS, "b[40] ~ normal(0, 2)\ny ~ normal(b[0] * x, 1)")
    expect(page.get_by_text("Scroll down for all 40 rows")).to_be_visible()
    expect(page.get_by_role("button", name="Draw it again")).to_be_visible()
    page.evaluate("window.away = null")
    press(page, "Draw it again")
    expect_plots(page, 3)
    assert page.evaluate("[...document.images].every(image => Math.abs(image.width - image.naturalWidth) <= 1)")
    assert page.evaluate("document.documentElement.scrollWidth") <= 390


def test_a_comparison_names_dropped_rows_a_model_without_unknowns_and_each_file(page, service, tmp_path):
    opened(page, service)
    page.get_by_label("Compare with a second model").check()
    page.get_by_label("Leave out rows").check()
    page.get_by_label("Model B", exact=True).fill("y ~ normal(0, 2)")
    write(page, CELLS + "\t3\n", SLOPE)
    press(page, "Compare the models")
    expect(page.locator("#run-status")).to_contain_text("missing values were dropped: 1 from Model A, and 0")
    write(page, CELLS, SLOPE)
    press(page, "Compare the models")
    press(page, "Show the fit of Model B")
    expect(page.locator("#result")).to_contain_text("no unknowns")
    press(page, "Show the fit of Model A")
    assert download(page, "Draws (CSV)", tmp_path).name == "model-a-draws.csv"


def test_a_cancel_outlasts_an_outage_and_a_warm_up_claims_no_progress(page, service):
    opened(page, service)
    page.evaluate(OUTAGE)
    page.get_by_text("More options").click()
    page.get_by_label("Further options").fill('{"warmup": 10000000, "chains": 64}')
    write(page, CELLS, SLOPE)
    press(page, "Fit the model")
    expect(page.locator("#run-status")).to_contain_text("Finding where")
    assert page.get_by_role("progressbar").get_attribute("value") is None
    page.evaluate("window.away = 'jobs'")
    expect(page.locator("#run-status")).to_contain_text("does not answer")
    press(page, "Cancel")
    expect(page.locator("#run-status")).to_contain_text("once the service is back")
    page.evaluate("window.away = null")
    expect(page.locator("#run-status")).to_have_text("Cancelled.")


def test_separate_modes_are_shown_apart(page, service):
    opened(page, service)
    fitted(page, "y\n4\n4.1\n3.9\n", "a ~ normal(0, 3); y ~ normal(a * a, 0.1)")
    ends = [float(end) for piece in cells(page, "Estimates")[3].split(";") for end in piece.split("to")]
    assert ends == pytest.approx([-2.03, -1.97, 1.97, 2.03], abs=0.02)
