"""Runs the shell blocks of the README and the docs that call `curl`. A page's blocks share one shell."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from jobs.settings import ENV_PREFIX, Settings
from tests.running_service import ROOT

ADDRESS = re.compile(r"(?:http://)?(?:localhost|127\.0\.0\.1):8000")
# An HTTP error fails the script, also from inside a pipe.
PRELUDE = "set -euo pipefail\ncurl() { command curl --noproxy '*' --fail-with-body --show-error \"$@\"; }\n"


def curl_blocks(page):
    blocks = re.findall(r"^```(?:sh|bash|shell)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)
    return [block for block in blocks if "curl " in block and ADDRESS.search(block)]


STATED = {
    "tutorial.md": [
        "curve\nWhere dose is 100 and not 0",
        "'favours': 'curve', 'strength': 'strong'}\nTrue\n[]\n",
        '"action":"90 kg"',
    ]
}
PAGES = [page for page in [*ROOT.glob("README.md"), *sorted(ROOT.glob("docs/*.md"))] if curl_blocks(page)]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_curl_examples_work(service, page, tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    script = PRELUDE + ADDRESS.sub(service.url, "\n".join(curl_blocks(page)))
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    run = subprocess.run(["bash", "-c", script], cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout[-2000:] + run.stderr
    assert '"status":"failed"' not in run.stdout
    assert [said for said in STATED.get(page.name, []) if said not in run.stdout] == []


def test_every_setting_is_documented():
    documented = set(re.findall(rf"^\| `{ENV_PREFIX}(\w+)`", (ROOT / "docs/running.md").read_text(), re.MULTILINE))
    assert documented == {name.upper() for name in Settings.model_fields}


def test_every_route_is_documented(client):
    paths = client.get("/openapi.json").json()["paths"]
    pages = "".join(page.read_text() for page in ROOT.glob("docs/*.md"))
    routes = [f"`{method.upper()} {path}`" for path in paths for method in paths[path]]
    assert [route for route in routes if route not in pages] == []
