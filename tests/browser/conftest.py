import re
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

expect.set_options(timeout=60_000)  # only ends a test that has failed


# Debian's Firefox is driven by WebDriver BiDi, in which it cannot pretend to have other preferences.
AS_IT_IS = dict.fromkeys(("color_scheme", "reduced_motion", "forced_colors", "contrast"), "null")
# Every run gets the same seeds, and the clipboard needs no permission.
STAND_INS = """
let calls = 0;
crypto.getRandomValues = (array) => array.fill(++calls + 1000 * TAB);
navigator.clipboard.writeText = async (text) => { window.copied = text; };
"""


@pytest.fixture(scope="session", params=["chromium", "firefox-esr"])
def browser(request):
    program = shutil.which(request.param)
    assert program, f"These tests need Debian's {request.param}, which `make test-full` installs."
    with sync_playwright() as playwright:
        if request.param == "chromium":
            yield playwright.chromium.launch(executable_path=program)
        else:
            yield playwright.firefox.launch(executable_path=program, channel="moz-firefox")


@pytest.fixture
def new_tab(browser):
    """Opens tabs of a fresh profile, in which an uncaught error or a breach of the page's policy fails the test."""
    faults = []

    def opened():
        page = context.new_page()
        page.add_init_script(STAND_INS.replace("TAB", str(len(context.pages))))
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("console", lambda said: re.search("Content.Security.Policy", said.text) and faults.append(said.text))
        return page

    with browser.new_context(**AS_IT_IS) as context:
        yield opened
        assert not faults


@pytest.fixture
def page(new_tab):
    return new_tab()
