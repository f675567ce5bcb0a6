"""Someone with a spreadsheet and a question, who types no formula."""

import re

import numpy as np
import pandas
import pytest
from playwright.sync_api import expect

from tests.browser.steps import (
    CELLS,
    SLOPE,
    cells,
    copied_command,
    download,
    fitted,
    opened,
    press,
    run_in_shell,
    write,
)
from tests.running_service import Service

LONG = "the_treatment_that_the_patient_was_given_at_the_first_visit_to_the_clinic"


def trial():
    rng = np.random.default_rng(1)
    table = pandas.DataFrame({LONG: ["drug", "placebo"] * 100, "age": rng.integers(20, 80, 200)})
    table["outcome"] = np.where(rng.random(200) < np.where(table[LONG] == "drug", 0.7, 0.3), "cured", "ill")
    table["months"] = rng.exponential(np.where(table[LONG] == "drug", 20, 8)).round(2) + 0.01
    table["day"] = pandas.date_range("2024-01-01", periods=200).astype(str)
    table["cost"] = rng.normal(np.arange(200) / 10).round(2)
    return table


def with_roles(page, service, **roles):
    opened(page, service)
    page.get_by_label("Table", exact=True).fill(trial().to_csv(index=False))
    for name, role in roles.items():
        page.get_by_label(f"Role of {name}", exact=True).select_option(role)


def by_keyboard(control, *keys):
    control.focus()
    for key in keys:
        control.page.keyboard.press(key)


def test_a_sentence_a_comparison_and_a_scored_table_by_keyboard_on_a_phone(page, service, tmp_path):
    page.set_viewport_size({"width": 360, "height": 740})
    with_roles(page, service)
    by_keyboard(page.get_by_label("Role of outcome"), "ArrowDown", "Tab")
    by_keyboard(page.get_by_label(f"Role of {LONG}"), "ArrowDown", "ArrowDown", "Tab")  # by way of Outcome
    expect(page.get_by_label("Formula")).to_have_value(f"outcome ~ {LONG}")
    by_keyboard(page.get_by_label("The event in outcome"), "ArrowUp", "Tab")
    by_keyboard(page.get_by_label(f"Compare {LONG} with"), "ArrowDown", "Tab", "Control+Enter")
    sentence = page.locator(".effect")
    expect(sentence).to_contain_text(
        "is drug and not placebo, with all else as it is, the probability that outcome is cured"
    )
    cured = (trial().outcome == "cured").groupby(trial()[LONG]).mean()
    assert float(re.search(r"higher by ([\d.]+)", sentence.inner_text())[1]) == pytest.approx(
        -cured.diff().iloc[1], abs=0.03
    )
    expect(page.locator(".ratio")).to_contain_text("The odds that outcome is cured")
    expect(page.get_by_role("img", name="Forest plot")).to_be_visible()
    assert sentence.inner_text() in download(page, "Report", tmp_path).read_text()

    page.get_by_label(LONG, exact=True).fill("drug")
    page.keyboard.press("Enter")
    name, probability, _ = cells(page, "Probabilities")
    assert name.startswith("outcome is cured at") and float(probability[:-1]) == pytest.approx(100 * cured.drug, abs=2)

    (tmp_path / "new.csv").write_text(f"id;{LONG}\n=7;placebo\n8;drug\n")
    page.get_by_label("Table to score").set_input_files(tmp_path / "new.csv")
    scored = pandas.read_csv(download(page, "Download the scored table", tmp_path))
    assert scored.outcome_expected.tolist() == pytest.approx([cured.placebo, cured.drug], abs=0.02)

    by_keyboard(page.get_by_label("Role of age"), "ArrowDown", "ArrowDown", "ArrowDown", "Tab", "Control+Enter")
    expect(page.locator("#result")).to_contain_text("s(age)")
    by_keyboard(page.get_by_role("button", name="Rank the ticked fits"), "Enter")
    assert cells(page, "Ranking")[:2] == [f"1. outcome ~ {LONG}", "bernoulli"]
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    assert all(
        menu.bounding_box()["x"] + menu.bounding_box()["width"] <= 360 for menu in page.locator(".picker select").all()
    )


def test_survival_with_a_named_event_and_a_trend_over_dates(page, service):
    with_roles(page, service, months="outcome", outcome="status", **{LONG: "predictor"})
    page.get_by_label("The event in outcome").select_option(label="ill")
    press(page, "Fit the model")
    expect(page.get_by_role("img", name="Survival by")).to_be_visible()
    expect(page.locator(".ratio")).to_contain_text("(outcome is ill)")

    with_roles(page, service, outcome="", cost="outcome", day="predictor", **{LONG: ""})
    press(page, "Fit the model")
    expect(page.locator(".effect")).to_contain_text(
        re.compile(r"Where day is 2024-06-28 and not 2024-01-21.*higher by 1[56]\.")
    )
    for name, role in {"day": "time", "age": "weights"}.items():
        page.get_by_label(f"Role of {name}").select_option(role)
    expect(page.get_by_label("Formula")).to_have_value("cost | weights(age) ~ ar(day)")


def test_a_fit_is_renamed_opened_by_its_address_refitted_published_and_deleted(new_tab, service):
    opened(page := new_tab(), service)
    fitted(page)
    address, entry = page.url, page.locator("#fit-list [aria-current=true]")
    expect(entry).to_contain_text(re.compile(r"y ~ normal\(b \* x, 1\).*6 rows.*converged"))
    entry.get_by_role("button", name="Rename").click()
    page.keyboard.type("<b>First</b>\n")
    expect(entry.get_by_role("link")).to_have_text("<b>First</b>")

    (other := new_tab()).goto(address)
    assert cells(other, "Estimates") == cells(page, "Estimates")
    other.close()

    write(page, "x,y\n1,5\n2,10\n3,15\n", "")
    entry.get_by_role("button", name="Refit on this table").click()
    expect(page.locator("#result")).to_contain_text("3 rows")
    assert float(cells(page, "Estimates")[1]) == pytest.approx(70 / 14.25, abs=0.06)
    page.get_by_label("Name to publish under").fill(name := page.context.browser.browser_type.name)
    page.keyboard.press("Enter")
    expect(page.locator("#result")).to_contain_text("Published as version 1")

    refitted = page.url.partition("=")[2]
    entry.get_by_role("button", name="Delete").click()
    press(page, "Delete it for good")
    expect(page.locator("#result")).to_be_empty()
    assert [service.client.get(f"/v1/{path}").status_code for path in (f"jobs/{refitted}", f"models/{name}")] == [
        404,
        200,
    ]
    page.get_by_role("link", name="<b>First</b>", exact=True).first.click()
    expect(page.locator("#result")).to_contain_text("6 rows")


def test_a_typed_formula_outlives_a_role_and_model_b_takes_one(page, service):
    with_roles(page, service, cost="outcome")
    page.get_by_label("Formula").fill("cost ~ log(age)")
    page.get_by_label("Role of age").select_option("predictor")
    expect(page.get_by_label("Formula")).to_have_value("cost ~ age")
    press(page, "Bring back my text")
    expect(page.get_by_label("Formula")).to_have_value("cost ~ log(age)")
    page.get_by_label("Compare with a second model").check()
    page.get_by_label("Model B", exact=True).fill("cost ~ days(day)")
    press(page, "Compare the models")
    expect(page.locator(".verdict")).to_contain_text("strong evidence for Model B")


def test_ratings_end_with_their_outcome(page, service):
    with_roles(page, service, outcome="outcome")
    page.get_by_label("Kind of outcome").select_option("ordinal")
    page.get_by_label("Ratings, lowest first").fill("ill, cured")
    expect(page.locator("#check-a .good")).to_contain_text("fitted to outcome")
    page.get_by_label("Role of cost").select_option("outcome")
    expect(page.locator("#formula-status")).to_contain_text("A measurement")


def test_what_a_closed_tab_typed_can_be_brought_back(new_tab, service):
    first, second = new_tab(), new_tab()
    for tab, text in ((first, "# first"), (second, "# second")):
        opened(tab, service)
        tab.get_by_label("Model A", exact=True).fill(text)
    first.close()
    second.get_by_label("Model A", exact=True).fill("# second, edited")
    press(second, "Bring back my text")
    expect(second.get_by_label("Model A", exact=True)).to_have_value("# first")


def test_a_corrected_workbook_keeps_its_sheet_and_missing_marks(page, service, tmp_path):
    def upload_workbook(name, last):
        with pandas.ExcelWriter(tmp_path / name) as book:
            pandas.DataFrame({"note": [1]}).to_excel(book, sheet_name="notes", index=False)
            pandas.DataFrame({"y": [-1, *last]}).to_excel(book, sheet_name="rows", index=False)
        page.get_by_label("Or upload a file").set_input_files(tmp_path / name)
        expect(page.locator("#upload-status, #data-status").filter(has_text=name).first).to_be_visible()

    opened(page, service)
    upload_workbook("trial.xlsx", [2])
    page.locator("#reading").evaluate("form => form.closest('details').open = true")
    for label, value in {"Sheet": "rows", "Missing marks": "-1"}.items():
        page.get_by_label(label).press_sequentially(value)
        page.keyboard.press("Tab")
        expect(page.locator("#data-status")).to_contain_text("trial.xlsx: 2 rows")
    upload_workbook("trial (2).xlsx", [2, 3])
    expect(page.locator("#upload-status")).to_contain_text("were kept")
    expect(page.locator("#data-status")).to_contain_text("3 rows")
    assert cells(page, "Columns") == ["y", "number", "1", "2"]


def test_the_command_outlives_its_table_and_the_page_a_restart(page, tmp_path):
    with Service(tmp_path, "--workers", "1") as first:
        opened(page, first)
        fitted(page)
        command, shown = copied_command(page), cells(page, "Estimates")
    write(page, CELLS + "7\t3\n", SLOPE)
    expect(page.locator("#data-status")).to_contain_text("does not answer")
    with Service(tmp_path, "--workers", "1", "--port", first.url.rpartition(":")[2]):
        expect(page.locator("#data-status")).to_contain_text("7 rows")
        expect(page.locator("#check-a .good")).to_be_visible()
        assert run_in_shell(command)["result"]["parameters"]["b"]["mean"] == pytest.approx(float(shown[3]), abs=0.005)


def test_advice_about_a_table_names_the_pages_control(page, service):
    opened(page, service)
    write(page, "y\n-999\n4\n5\n", "")
    expect(page.locator("#data-status")).to_contain_text("give “Missing marks” the value -999")
