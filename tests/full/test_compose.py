"""Runs the commands of docker-compose.yml as local processes, with a free port and a folder for its names."""

import re
import socket
import subprocess
import sys
from contextlib import ExitStack

import yaml

from jobs.settings import Settings
from tests.running_service import QUICK_JOB, ROOT, Command, Service, eventually

SERVICES = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return str(listener.getsockname()[1])


def test_limits_and_retention_are_passed_on():
    names = [name for name in Settings.model_fields if name.startswith(("max_", "retention"))]
    for service in ("api", "worker"):
        assert {f"BAYESD_{name.upper()}": None for name in names}.items() <= SERVICES[service]["environment"].items()


def test_the_three_services_run_a_job_together(tmp_path):
    port = free_port()
    local = {"redis://redis:6379/0": f"redis://127.0.0.1:{port}/0", "6379": port, "/data": str(tmp_path / "volume")}

    def environment(name):
        given = SERVICES[name]["environment"].items()
        return {variable: re.sub(r"\$\{\w+:-}", "", local.get(value, value)) for variable, value in given if value}

    def healthy(name):
        _, program, *arguments = SERVICES[name]["healthcheck"]["test"]
        arguments = [local.get(word, word).replace("http://api:8000", api.url) for word in arguments]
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

        redis.stop()
        refused = api.client.post("/v1/jobs", json=QUICK_JOB)
        assert (refused.status_code, refused.headers["retry-after"]) == (503, "5")
        assert api.client.post("/v1/check", json={"model": "a ~ normal(0, 1)"}).status_code == 200
