"""What a user does on the page, and a small problem with a known answer."""

import json
import os
import subprocess

import numpy as np
from playwright.sync_api import expect

from tests.running_service import eventually

X = np.arange(1.0, 7.0)
Y = np.array([0.9, 1.2, 2.4, 1.7, 3.1, 2.8])
CELLS = "x\ty\n" + "".join(f"{x}\t{y}\n" for x, y in zip(X, Y, strict=True))
SLOPE = "b ~ normal(0, 2)\ny ~ normal(b * x, 1)"
PRECISION = X @ X + 1 / 4
MEAN, SD = X @ Y / PRECISION, PRECISION**-0.5
FIVE_ERRORS = 5 / np.sqrt(1000)  # of a mean, in posterior sds, at the default effective sample size


def press(page, name):
    page.get_by_role("button", name=name).click()


def write(page, data, model):
    page.get_by_label("Table", exact=True).fill(data)
    page.get_by_label("Model A", exact=True).fill(model)


def cells(page, table, row=0):
    line = page.get_by_role("region", name=table, exact=True).locator("tbody tr").nth(row)
    expect(line).to_be_visible()
    return line.locator("th, td").all_inner_texts()


def download(page, name, folder):
    if page.context.browser.browser_type.name != "chromium":  # Firefox saves the file, but Playwright is not told
        press(page, name)
        saved = folder.parent / "downloads0"
        eventually(lambda: [os.path.getsize(each) > 0 for each in saved.iterdir() if each.suffix != ".part"] == [True])
        eventually(lambda: not any(saved.glob("*.part")))
        (file,) = saved.iterdir()
        return file.rename(folder / file.name)
    with page.expect_download() as started:
        press(page, name)
    path = folder / started.value.suggested_filename
    started.value.save_as(path)
    return path


def expect_plots(page, count):
    expect(page.locator("figure img")).to_have_count(count)
    for image in page.locator("figure img").all():
        assert image.evaluate("image => image.decode().then(() => image.naturalWidth)") > 100


def copied_command(page):
    press(page, "Copy as curl")
    expect(page.locator("#run-status")).to_have_text("Copied.")
    return page.evaluate("window.copied")


def run_in_shell(command, **variables):
    environment = {"PATH": os.environ["PATH"], **variables}
    return json.loads(subprocess.run(["sh", "-c", command], env=environment, capture_output=True, check=True).stdout)


def opened(page, service):
    page.goto(service.url)
    expect(page.locator("main")).not_to_have_attribute("inert", "")


def upload(page, path, content):
    path.write_text(content)
    page.get_by_label("Or upload a file").set_input_files(path)


def fitted(page, data=CELLS, model=SLOPE):
    write(page, data, model)
    press(page, "Fit the model")
    expect(page.locator(".verdict")).to_be_visible()
