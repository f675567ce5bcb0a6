"""No request gets a 5xx, or an answer that departs from the OpenAPI document."""

import os
import subprocess
import sys
from pathlib import Path

import jsonschema_rs
import pytest

from service.endpoints.catalogue import ENDPOINTS
from tests.running_service import Service

CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
EXTREMES = [0, -1, 1e-320, 1e-160, 2**53 - 1, 1e160, 1.7e308, -1.7e308]
# For a long run: FUZZ_EXAMPLES=200 FUZZ_PHASES=coverage,fuzzing FUZZ_SEED=7 pytest tests/service/test_odd_requests.py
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


def with_one_extreme(value):
    """Copies of a body, each with one number replaced. Generated bodies seldom get as far as the arithmetic."""
    if isinstance(value, dict):
        return [value | {key: changed} for key in value for changed in with_one_extreme(value[key])]
    if isinstance(value, list) and value:
        return [[changed, *value[1:]] for changed in with_one_extreme(value[0])]
    return EXTREMES if type(value) in (int, float) else []


@pytest.fixture(scope="module")
def document(service):
    return service.client.get("/openapi.json").json()


@pytest.mark.parametrize("path", ENDPOINTS)
def test_examples_with_extreme_numbers(service, document, path):
    responses = document["paths"][path]["post"]["responses"]
    schema = responses["200"]["content"]["application/json"]["schema"]
    validator = jsonschema_rs.validator_for(schema | {"components": document["components"]})
    example = ENDPOINTS[path].example
    for body in [example, *with_one_extreme(example)]:
        response = service.client.post(path, json=body)
        assert response.status_code in (200, 422), (body, service.output[-2000:])
        if response.status_code == 200:
            validator.validate(response.json())
