"""A TypeScript client, generated from the service's own OpenAPI document."""

import json
import shutil
import subprocess

import pytest

from tests.running_service import ROOT

SOURCE = ROOT / "tests/typescript"


def test_a_generated_client_type_checks_and_runs_a_job(service, tmp_path):
    def run(command):
        done = subprocess.run(command.split(), cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    shutil.copy(SOURCE / "package.json", tmp_path)
    shutil.copy(SOURCE / "run_job.ts", tmp_path)
    (tmp_path / "node_modules").symlink_to(SOURCE / "node_modules")
    (tmp_path / "openapi.json").write_bytes(service.client.get("/openapi.json").content)

    # Without the flag, the generator would demand every field that has a default.
    run("node_modules/.bin/openapi-typescript openapi.json --default-non-nullable=false --output api.ts")
    run("node_modules/.bin/tsc --strict --target es2022 --module nodenext run_job.ts")
    answer = json.loads(run(f"node run_job.js {service.url}"))

    assert answer["mean"] == pytest.approx(12 / 5, abs=4 * answer["mcse"])
    assert answer["twice"] == pytest.approx(2 * answer["mean"])
    assert answer["refused"] == 422
