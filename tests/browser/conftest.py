import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

expect.set_options(timeout=60_000)  # only ends a test that has failed


@pytest.fixture(scope="session")
def browser():
    program = shutil.which("chromium")
    assert program, "These tests need Debian's chromium, which `make test-full` installs."
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


def seeded(route):
    route.continue_(post_data=route.request.post_data_json | {"seed": 1})


@pytest.fixture
def page(browser):
    """A fresh profile, in which an uncaught error or a breach of the page's policy fails the test."""
    with browser.new_context(permissions=["clipboard-read", "clipboard-write"]) as context:
        context.route("**/v1/jobs", seeded)
        page, faults = context.new_page(), []
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("console", lambda message: "Content Security Policy" in message.text and faults.append(message.text))
        yield page
        assert not faults
