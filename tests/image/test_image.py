"""Starts the API, a worker and Redis from the built image, with Compose's settings. `make test-image` runs this."""

import os
import secrets
import subprocess
from contextlib import ExitStack, contextmanager, suppress

import httpx
import psutil
import pytest

from benchmarks.server import free_port
from tests.compose import compose_services
from tests.running_service import PATIENCE_SECONDS, QUICK_JOB, ROOT, Command, eventually

KEY = secrets.token_hex(16)


def output_of(*command, **options):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout.strip()


@contextmanager
def with_docker(shell, folder):
    port = free_port()
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("BAYESD_")}
    options = {"cwd": ROOT, "env": inherited | shell | {"BAYESD_PUBLISHED_PORT": str(port)}}
    compose = ["docker", "compose", "--project-name", f"bayesd-test-{port}", "--env-file", os.devnull]
    try:
        output_of(*compose, "up", "--build", "--wait", **options)
        yield f"http://127.0.0.1:{port}"
    finally:
        output_of(*compose, "down", "--volumes", "--rmi", "local", **options)


@contextmanager
def with_buildah(shell, folder):
    """One container runs all three commands, so they share /data. The image's own Redis stands in for Compose's."""
    assert not output_of("ip", "address", "show", "up"), "This needs a network of its own: run `make test-image`."
    services = compose_services(**shell)
    names = [f"--add-host={name}:127.0.0.1" for name in services]

    def inside(name, command):
        variables = [f"--env={variable}={value}" for variable, value in services[name]["environment"].items()]
        return ["buildah", "run", *variables, container, "--", *command]

    def is_healthy(name):
        assert all(command.process.poll() is None for command in commands), [command.output for command in commands]
        probe = inside(name, services[name]["healthcheck"]["test"][1:])
        return subprocess.run(probe, capture_output=True).returncode == 0

    with ExitStack() as stack:
        output_of("ip", "link", "set", "lo", "up")
        stack.callback(output_of, "ip", "link", "set", "lo", "down")
        container, commands = output_of("buildah", "from", "--pull-never", *names, "localhost/bayesd-test"), []
        stack.callback(output_of, "buildah", "rm", container)
        for name in ("redis", "api", "worker"):
            (folder / name).mkdir()
            commands.append(Command(folder / name, inside(name, services[name]["command"])))
            stack.callback(stop, commands[-1])
            eventually(lambda name=name: is_healthy(name))
        yield "http://127.0.0.1:8000"


def stop(command):
    """buildah passes no signal on."""
    with suppress(psutil.NoSuchProcess):
        for process in command.descendants():
            with suppress(psutil.NoSuchProcess):
                process.kill()
    command.process.wait(PATIENCE_SECONDS)


@pytest.mark.parametrize("shell", [{}, {"BAYESD_API_KEYS": f"ann:{KEY}"}], ids=["defaults", "keys"])
def test_the_image_runs_a_job(shell, tmp_path):
    running = {"docker": with_docker, "buildah": with_buildah}[os.environ["IMAGE_ENGINE"]]
    with running(shell, tmp_path) as url, httpx.Client(base_url=url, trust_env=False, timeout=None) as client:
        assert client.get("/v1/jobs").status_code == (401 if shell else 200)
        client.headers["Authorization"] = f"Bearer {KEY}"
        dataset = client.post("/v1/datasets", content="arm,y\nZürich,1\nZürich,2\nBern,4\n".encode("cp1252")).json()
        request = QUICK_JOB | {"data": {}, "dataset": dataset["id"]}
        job = client.post("/v1/jobs", params={"wait": PATIENCE_SECONDS}, json=request).json()
        assert job["status"] == "succeeded", job
        assert client.get(job["links"]["draws"]).json()["draws"].keys() == {"a[Bern]", "a[Zürich]", "sigma"}
        assert client.get(job["links"]["self"] + "/plots/trace.png").content.startswith(b"\x89PNG")
        assert "<html" in client.get("/").text
