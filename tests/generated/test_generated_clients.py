"""Clients that the usual generators make from the service's own OpenAPI document."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

HERE = Path(__file__).parent
TSC = f"{HERE}/node_modules/.bin/tsc --strict --target es2022"
GENERATOR = "openapi-generator-cli generate -i openapi.json --global-property apiDocs=false,modelDocs=false"


@pytest.fixture
def run(service, tmp_path):
    """Runs commands beside the document and a copy of a program, and gives the JSON that the last one prints."""
    (tmp_path / "openapi.json").write_bytes(service.client.get("/openapi.json").content)
    environment = os.environ | {
        "PATH": f"{sys.prefix}/generators/bin{os.pathsep}{os.environ['PATH']}",
        "no_proxy": "*",
    }

    def run(program, *commands):
        shutil.copy(HERE / program, tmp_path)
        for command in [*commands[:-1], f"{commands[-1]} {service.url}"]:
            done = subprocess.run(command.split(), cwd=tmp_path, env=environment, capture_output=True, text=True)
            assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
        return json.loads(done.stdout)

    return run


@pytest.mark.parametrize(
    "steps",
    [
        (
            "with_openapi_python_client.py",
            "openapi-python-client generate --path openapi.json --meta none --output-path generated",
            "python with_openapi_python_client.py",
        ),
        ("with_openapi_generator.py", f"{GENERATOR} -g python -o .", "python with_openapi_generator.py"),
        (
            "with_typescript_fetch.ts",
            f"{GENERATOR} -g typescript-fetch -o generated",
            f"{TSC} --module commonjs with_typescript_fetch.ts",
            "node with_typescript_fetch.js",
        ),
    ],
    ids=lambda steps: steps[0],
)
def test_it_submits_waits_reads_a_parameter_downloads_draws_publishes_and_predicts(run, steps):
    answer = run(*steps)
    assert answer["status"] == "succeeded" and answer["listed"]
    assert answer["mean"] == pytest.approx(12 / 5, abs=4 * answer["mcse"])
    assert np.mean(answer["draws"]) == pytest.approx(answer["mean"]) and answer["estimate"] == pytest.approx(11 / 5)
    assert answer["is_current"] and answer["predicted"] == pytest.approx(answer["mean"])


def test_openapi_typescript_type_checks_and_runs_a_job(run, tmp_path):
    shutil.copy(HERE / "package.json", tmp_path)
    (tmp_path / "node_modules").symlink_to(HERE / "node_modules")
    answer = run(
        "with_openapi_typescript.ts",
        # Without the flag, the generator would demand every field that has a default.
        "node_modules/.bin/openapi-typescript openapi.json --default-non-nullable=false --output api.ts",
        f"{TSC} --module nodenext with_openapi_typescript.ts",
        "node with_openapi_typescript.js",
    )
    assert answer["mean"] == pytest.approx(12 / 5, abs=4 * answer["mcse"])
    assert answer["twice"] == pytest.approx(2 * answer["mean"])
    assert answer["predicted"] == pytest.approx(answer["mean"])
    assert answer["refused"] == 422
