"""Runs the real commands for tests, as a user would."""

import json
import os
import re
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import httpx
import psutil

ROOT = Path(__file__).parent.parent
PATIENCE_SECONDS = 300  # only ends a test that has hung; a first start compiles the samplers

QUICK_JOB = {
    "model": ["a[arm] ~ normal(0, 5)", "sigma ~ half_normal(2)", "y ~ normal(a[arm], sigma)"],
    "data": {"arm": ["control", "treated"] * 4, "y": [1.1, 2.3, 0.7, 1.9, 1.4, 2.6, 0.8, 2.0]},
    "chains": 2,
    "draws": 100,
    "seed": 1,
}
ENDLESS_JOB = QUICK_JOB | {"draws": 10_000, "thin": 1_000_000, "max_seconds": 3600}


def eventually(probe):
    """The first true value of `probe()`."""
    deadline, pause = time.monotonic() + PATIENCE_SECONDS, 0.01
    while not (value := probe()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(pause := min(1.2 * pause, 0.1))  # probes take processor time from what is awaited
    return value


def about(job_id, example):
    """Put a job's id where an example of the API's says JOB."""
    return json.loads(json.dumps(example).replace('"JOB"', json.dumps(job_id)))


def has_ended(process):
    """Its files stay open until its last thread has gone, which may be after the first shows as a zombie."""
    try:
        return process.status() == psutil.STATUS_ZOMBIE and process.num_threads() <= 1
    except psutil.NoSuchProcess:
        return True


class Command:
    """A program run in `folder`, with no BAYESD_* variables but those in `environment`."""

    def __init__(self, folder, arguments, environment=None):
        self.folder = folder
        self._log = folder / f"{arguments[0]}.log"
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("BAYESD_")}
        inherited["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                arguments, cwd=folder, env=inherited | (environment or {}), stdout=log, stderr=log
            )

    @property
    def output(self):
        return self._log.read_text()

    def wait_for_output(self, pattern):
        def find():
            assert self.process.poll() is None, self.output
            return re.search(pattern, self.output)

        return eventually(find)

    def descendants(self):
        return psutil.Process(self.process.pid).children(recursive=True)

    def stop(self, by=signal.SIGINT):
        self.process.send_signal(by)
        return self.process.wait(PATIENCE_SECONDS)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.stop(signal.SIGTERM)


class Service(Command):
    """`bayesd serve` on a free port, with its data under `folder`."""

    def __init__(self, folder, *flags, environment=None):
        super().__init__(folder, ["bayesd", "serve", "--port", "0", *flags], environment)
        self.url = self.wait_for_output(r"Listening on (\S+)")[1]
        self.client = httpx.Client(base_url=self.url, timeout=PATIENCE_SECONDS + 10, trust_env=False)

    def __exit__(self, *exception):
        self.client.close()
        super().__exit__(*exception)

    def wait_until_ready(self):
        def ready():
            assert "Traceback" not in self.output, self.output
            return self.client.get("/readyz").status_code == 200

        eventually(ready)

    def submit(self, request):
        return self.client.post("/v1/jobs", json=request).raise_for_status().json()

    def read(self, job, wait=0):
        return self.client.get(job["links"]["self"], params={"wait": wait}).raise_for_status().json()

    def finish(self, job):
        return self.read(job, wait=PATIENCE_SECONDS)

    def run(self, request):
        job = self.finish(self.submit(request))
        assert job["status"] == "succeeded", (job, self.output)
        return job

    def wait_until_running(self, job, attempt=1):
        def under_way():
            state = self.read(job)
            assert state["status"] in ("queued", "running"), (state, self.output)
            return state["attempts"] == attempt and state["progress"]["phase"] in ("warmup", "sampling")

        eventually(under_way)

    def job_processes(self):
        """Those at work. One that waits for its next job has only its main thread and two watchers."""
        at_work = []
        for process in self.forked_processes():
            with suppress(psutil.NoSuchProcess):
                at_work += [process] * (process.num_threads() > 3)
        return at_work

    def forked_processes(self):
        """Those at the fourth level: server, supervisor, worker, job."""
        level = [psutil.Process(self.process.pid)]
        for _ in range(3):
            level = [child for parent in level for child in parent.children()]
        return level

    def compute_processes(self):
        children = psutil.Process(self.process.pid).children()
        (parent,) = (child for child in children if "service.compute" in child.cmdline())
        return [child for child in parent.children() if not has_ended(child) and child.exe() == parent.exe()]

    def files_of(self, job):
        folder = self.folder / "bayesd-data" / "store" / "jobs" / job["id"]
        return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file())
