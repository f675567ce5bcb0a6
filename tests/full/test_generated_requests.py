"""No request that Schemathesis makes gets a 5xx, or an answer unlike the OpenAPI document."""

import os
import subprocess
import sys
from pathlib import Path

from tests.running_service import Service

CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
# For a long run: FUZZ_EXAMPLES=200 FUZZ_PHASES=coverage,fuzzing FUZZ_SEED=7 make test-full
FUZZ = {"FUZZ_EXAMPLES": "5", "FUZZ_PHASES": "fuzzing", "FUZZ_SEED": "1"} | dict(os.environ)


def test_requests_generated_from_the_document(tmp_path):
    # With no workers, generated jobs stay queued. So nothing may wait for one, and /readyz rightly gives 503.
    (tmp_path / "schemathesis.toml").write_text('[parameters]\n"query.wait" = 0\n')
    with Service(tmp_path, "--workers", "0") as service:
        command = [Path(sys.executable).with_name("schemathesis"), "run", f"{service.url}/openapi.json"]
        command += ["--checks", CHECKS, "--mode", "all", "--exclude-path", "/readyz", "--request-timeout", "120"]
        command += ["--phases", FUZZ["FUZZ_PHASES"], "--max-examples", FUZZ["FUZZ_EXAMPLES"]]
        command += ["--seed", FUZZ["FUZZ_SEED"], "--suppress-health-check", "all", "--no-shrink"]
        run = subprocess.run(command, cwd=tmp_path, env=os.environ | {"no_proxy": "*"}, capture_output=True, text=True)
        assert run.returncode == 0, run.stdout + run.stderr + service.output
