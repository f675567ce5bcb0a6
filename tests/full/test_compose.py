"""Runs the commands of docker-compose.yml as local processes, with a free port and a folder for its names."""

import subprocess
import sys
from contextlib import ExitStack

import pytest

from benchmarks.server import free_port
from jobs.settings import Settings
from tests.compose import compose_services, image_environment
from tests.running_service import QUICK_JOB, Command, Service, eventually

SERVICES = compose_services()


def test_limits_and_retention_are_passed_on():
    shell = {f"BAYESD_{name.upper()}": "7" for name in Settings.model_fields if name.startswith(("max_", "retention"))}
    for service in ("api", "worker"):
        assert shell.items() <= compose_services(**shell)[service]["environment"].items()


@pytest.mark.parametrize(
    ("shell", "address", "is_refused"),
    [
        ({}, "127.0.0.1", False),
        ({"BAYESD_PUBLISHED_HOST": "0.0.0.0"}, "0.0.0.0", True),
        ({"BAYESD_PUBLISHED_HOST": "0.0.0.0", "BAYESD_API_KEYS": "ann:a-key-that-is-long-enough"}, "0.0.0.0", False),
    ],
)
def test_nothing_is_published_beyond_loopback_without_keys(monkeypatch, shell, address, is_refused):
    services = compose_services(**shell)
    for name, value in (image_environment() | services["api"]["environment"]).items():
        monkeypatch.setenv(name, value)
    assert [port["host_ip"] for service in services.values() for port in service.get("ports", [])] == [address]
    assert Settings().is_exposed_by_accident == is_refused


def test_the_three_services_run_a_job_together(tmp_path):
    port = str(free_port())
    local = {"redis://redis:6379/0": f"redis://127.0.0.1:{port}/0", "6379": port, "/data": str(tmp_path / "volume")}

    def environment(name):
        given = image_environment() | SERVICES[name]["environment"]
        del given["NUMBA_CACHE_DIR"]  # or the samplers would be compiled again
        return {variable: local.get(value, value) for variable, value in given.items()}

    def healthy(name):
        _, program, *arguments = SERVICES[name]["healthcheck"]["test"]
        arguments = [
            local.get(word, word).replace("http://api:8000", api.url.replace("0.0.0.0", "127.0.0.1"))
            for word in arguments
        ]
        command = [sys.executable if program == "python" else program, *arguments]
        return subprocess.run(command, capture_output=True, env=None if name == "redis" else {}).returncode == 0

    with ExitStack() as stack:
        redis_command = [local.get(word, word) for word in SERVICES["redis"]["command"]]
        redis = stack.enter_context(Command(tmp_path, [*redis_command, "--bind", "127.0.0.1"]))
        redis.wait_for_output("Ready to accept connections")
        assert SERVICES["api"]["command"][:2] == ["bayesd", "serve"]
        api = stack.enter_context(Service(tmp_path, *SERVICES["api"]["command"][2:], environment=environment("api")))

        assert api.client.get("/v1/jobs", headers={"Host": "api:8000"}).status_code == 200
        job = api.submit(QUICK_JOB)
        assert "No worker is ready" in api.client.get("/readyz").json()["detail"]
        with Command(tmp_path, ["bayesd-worker"], environment("worker") | {"BAYESD_DATA_DIR": "misspelt"}) as astray:
            astray.wait_for_output("the store cannot be used")
            assert api.read(job)["status"] == "queued"
            assert not healthy("worker")
        with Command(tmp_path, SERVICES["worker"]["command"], environment("worker")):
            assert api.finish(job)["status"] == "succeeded"
            eventually(lambda: all(map(healthy, SERVICES)))
        assert "power cut" not in api.output

        redis.stop()
        refused = api.client.post("/v1/jobs", json=QUICK_JOB)
        assert (refused.status_code, refused.headers["retry-after"]) == (503, "5")
        assert api.client.post("/v1/check", json={"model": "a ~ normal(0, 1)"}).status_code == 200
