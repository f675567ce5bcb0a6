"""The user's text and table are never lost, and never read by another table's options."""

from playwright.sync_api import expect

from tests.browser.steps import (
    CELLS,
    SLOPE,
    cells,
    opened,
    press,
    upload,
    write,
)


def test_reading_options_end_with_their_table(page, service, tmp_path):
    opened(page, service)
    page.get_by_text("Read the table another way").click()
    for next_table in (
        lambda: write(page, "y,g\n2.125,a", ""),
        lambda: upload(page, tmp_path / "t.csv", "y,g\n2.125,a"),
    ):
        upload(page, tmp_path / "first.csv", "y;g\n1,234;a")
        expect(page.locator("#upload-status")).to_contain_text("decimal mark")
        page.get_by_label("Decimal mark").select_option("comma")
        expect(page.locator("#columns")).to_contain_text("1.234")
        next_table()
        expect(page.locator("#columns")).to_contain_text("2.125")


def test_a_failed_upload_spares_the_text_and_the_corrected_file_is_read(page, service, tmp_path):
    opened(page, service)
    write(page, CELLS, SLOPE)
    upload(page, tmp_path / "t.csv", "x,x\n1,2\n")
    expect(page.locator("#upload-status")).to_contain_text("Two columns")
    expect(page.get_by_label("Table", exact=True)).to_have_value(CELLS)
    expect(page.locator("#data-status")).to_contain_text("6 rows")
    upload(page, tmp_path / "t.csv", "x,y\n1,2\n")
    expect(page.locator("#data-status")).to_contain_text("t.csv: 1 row")
    press(page, "Bring back my text")
    expect(page.get_by_label("Table", exact=True)).to_have_value(CELLS)
    press(page, "Bring back my text")
    expect(page.locator("#data-status")).to_contain_text("t.csv: 1 row")


def test_every_draft_can_be_brought_back(page, service):
    opened(page, service)
    model = page.get_by_label("Model A", exact=True)
    for number in (1, 2):
        model.fill(f"# draft {number}")
        page.get_by_label("Start from an example").select_option(index=number)
        expect(model).not_to_have_value(f"# draft {number}")
    model.fill("# draft 3")
    for number in (2, 1, 3):
        press(page, "Bring back my text")
        expect(model).to_have_value(f"# draft {number}")


def test_tabs_keep_their_own_work_and_a_dataset_that_has_gone_is_sent_again(new_tab, service, tmp_path):
    first = new_tab()
    opened(first, service)
    write(first, "", SLOPE)
    upload(first, tmp_path / "t.csv", CELLS)
    expect(first.locator("#data-status")).to_contain_text("t.csv: 6 rows")
    address = "/v1/datasets/" + service.client.get("/v1/datasets").json()["datasets"][0]["id"]
    second = new_tab()
    opened(second, service)
    expect(second.locator("#data-status")).to_contain_text("t.csv: 6 rows")
    write(second, "y\n1\n", "m ~ flat(); y ~ normal(m, 1)")
    expect(second.locator("#data-status")).to_contain_text("1 row")
    expect(second.locator("#check-a .good")).to_be_visible()
    first.bring_to_front()
    first.reload()
    expect(first.get_by_label("Model A", exact=True)).to_have_value(SLOPE)
    expect(first.locator("#check-a .good")).to_be_visible()
    assert service.client.delete(address).status_code == 204
    press(first, "Fit the model")
    assert cells(first, "Estimates")[0] == "b"


def test_a_table_beyond_the_browsers_quota_and_its_model_outlive_a_reload(page, service, tmp_path):
    opened(page, service)
    write(page, CELLS, SLOPE)
    upload(page, tmp_path / "t.json", '{"x": [1], "y": [2], "note": "%s"}' % ("word " * 1_200_000))
    expect(page.locator("#data-status")).to_contain_text("JSON with 3 names")
    expect(page.locator("#check-a .good")).to_be_visible()
    page.reload()
    expect(page.get_by_label("Model A", exact=True)).to_have_value(SLOPE)
    expect(page.locator("#data-status")).to_contain_text("JSON with 3 names")


def test_reading_options_outlast_an_edit_of_their_table(page, service):
    opened(page, service)
    write(page, "y,g\n-999,a\n4,b\n", "")
    page.get_by_text("Read the table another way").click()
    page.get_by_label("Missing marks").press_sequentially("-999")
    page.keyboard.press("Tab")
    page.get_by_label("Table", exact=True).press("Control+End")
    page.keyboard.insert_text("5,c\n6,d\n")
    expect(page.locator("#data-status")).to_contain_text("4 rows")
    assert cells(page, "Columns") == ["y", "number", "1", "4"]
