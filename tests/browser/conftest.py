import re
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

expect.set_options(timeout=60_000)  # only ends a test that has failed


# Every run gets the same seeds, and the clipboard needs no permission.
STAND_INS = """
let calls = 0;
crypto.getRandomValues = (array) => array.fill(++calls + 1000 * TAB);
if (navigator.clipboard) navigator.clipboard.writeText = async (text) => { window.copied = text; };
"""


@pytest.fixture(scope="session", params=["chromium", "firefox-esr"])
def browser(request, tmp_path_factory):
    program = shutil.which(request.param)
    assert program, f"These tests need Debian's {request.param}, which `make test-full` installs."
    with sync_playwright() as playwright:
        if request.param == "chromium":
            yield playwright.chromium.launch(executable_path=program)
        else:
            folder = tmp_path_factory.mktemp("downloads")  # where `steps.download` looks
            # The panel of downloads would take the keyboard's focus from the page, and a test cannot close it.
            no_panel = {"browser.download.alwaysOpenPanel": False, "browser.download.panel.shown": True}
            yield playwright.firefox.launch(
                executable_path=program, channel="moz-firefox", downloads_path=folder, firefox_user_prefs=no_panel
            )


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

    with browser.new_context() as context:
        yield opened
        assert not faults


@pytest.fixture
def page(new_tab):
    return new_tab()
