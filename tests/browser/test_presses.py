"""A press counts although the page changes between the mouse button's going down and its coming up."""

from playwright.sync_api import expect

from tests.browser.steps import CELLS, SLOPE, opened, write
from tests.running_service import eventually

# As typing does, but without taking the focus or scrolling.
TYPE = "(field, text) => { field.value = text; field.dispatchEvent(new Event('input')); }"
FAULTY = SLOPE.replace("b * x", "bb * x")


def ready(page, service, model=SLOPE):
    page.set_viewport_size({"width": 1280, "height": 2000})  # so that no scrolling makes up for a shift
    opened(page, service)
    write(page, CELLS, model)
    expect(page.get_by_label("Role of x", exact=True)).to_be_visible()
    expect(page.locator("#check-a")).to_contain_text("1 unknown, fitted to y" if model == SLOPE else "Line 2")


def hold(page, control):
    control.hover()
    page.mouse.down()
    return control.bounding_box()


def test_a_button_that_a_late_message_moves_from_under_the_pointer_is_still_pressed(page, service):
    ready(page, service)
    button = page.get_by_role("button", name="Fit the model")
    before = hold(page, button)
    page.get_by_label("Model A", exact=True).evaluate(TYPE, FAULTY)
    expect(page.locator("#check-a")).to_contain_text("Line 2")
    assert button.bounding_box()["y"] - before["y"] > before["height"] / 2
    page.mouse.up()
    expect(page.locator("#run-status .bad")).to_contain_text("bb")


def test_a_box_that_is_moved_is_still_ticked_but_not_one_that_the_pointer_leaves(page, service):
    ready(page, service)
    box = page.get_by_label("Compare with a second model")
    before = hold(page, box)
    page.mouse.move(before["x"], before["y"] - 100, steps=4)
    page.mouse.up()
    expect(box).not_to_be_checked()

    hold(page, box)
    page.get_by_label("Model A", exact=True).evaluate(TYPE, FAULTY)
    expect(page.locator("#check-a")).to_contain_text("Line 2")
    assert box.bounding_box()["y"] - before["y"] > before["height"] / 2
    page.mouse.up()
    expect(box).to_be_checked()


def test_scrolling_away_calls_a_press_off(page, service):
    ready(page, service)
    page.set_viewport_size({"width": 1280, "height": 400})
    box = page.get_by_label("Compare with a second model")
    before = hold(page, box)
    page.mouse.wheel(0, -200)
    eventually(lambda: box.bounding_box()["y"] > before["y"] + 100)
    page.mouse.up()
    expect(box).not_to_be_checked()


def test_an_error_that_is_found_again_keeps_its_button_which_leads_to_the_present_place(page, service):
    ready(page, service, FAULTY)
    model = page.get_by_label("Model A", exact=True)
    hold(page, page.get_by_role("button", name="Line 2, column 12"))
    model.evaluate("field => field.ariaInvalid = null")  # the next check sets it, as it shows its findings
    model.evaluate(TYPE, FAULTY.replace("2", "2.5"))
    expect(model).to_have_attribute("aria-invalid", "true")
    page.mouse.up()
    assert model.evaluate("field => field.value.slice(field.selectionStart, field.selectionEnd)") == "bb"
