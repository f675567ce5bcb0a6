"""Runs jobs of every kind while killing the service's processes at random, then checks that nothing was harmed.

Run `python -m benchmarks.faults`. It exits with status 1 if it finds a fault.
"""

import argparse
import itertools
import json
import random
import re
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import httpx
import psutil
from redis import RedisError

from benchmarks.cluster import MACHINES, Cluster
from jobs.kinds import KINDS
from jobs.records import LEASE_SECONDS

# A "machine" is a supervisor with all its workers: only its leases tell that it has gone.
KILLS = {"job": 20, "worker": 20, "redis": 8, "api": 4, "machine": 1}
RERUN_TARGET_SECONDS = 15
CUT_SECONDS = LEASE_SECONDS + 4
PATIENCE_SECONDS = 300
LONGER_JOB = KINDS["mcmc"].example | {"draws": 1000, "thin": 60}
PARTED_JOB = KINDS["mcmc"].example | {
    "each": "g",
    "data": {"y": [4.9, 5.6, 4.4, 5.1, 6.0, 5.3] * 2, "g": [1, 2, 3] * 4},
}
PUBLISHING_JOB = LONGER_JOB | {"publish": "nightly"}
LONG_PREDICTION = {"kind": "prediction", "job": "JOB", "steps": 140_000, "quantities": {"total": "sum(y)"}, "seed": 1}
EXAMPLES = [kind.example | {"seed": 1} for name, kind in KINDS.items() if kind.example and name != "prediction"]
REQUESTS = [LONGER_JOB, PARTED_JOB, *EXAMPLES, PUBLISHING_JOB, LONG_PREDICTION]
_Value = TypeVar("_Value")


@dataclass
class Findings:
    jobs: int = 0
    kills: dict[str, int] = field(default_factory=dict)
    outcomes: dict[str, int] = field(default_factory=dict)
    longest_rerun_seconds: float = 0
    seconds: float = 0
    lost: list[str] = field(default_factory=list)
    not_finished_once: list[str] = field(default_factory=list)
    corrupt: list[str] = field(default_factory=list)
    leftover_files: list[str] = field(default_factory=list)
    stray_processes: list[str] = field(default_factory=list)

    @property
    def harm(self) -> list[str]:
        return self.lost + self.not_finished_once + self.corrupt + self.leftover_files + self.stray_processes


def until(probe: Callable[[], _Value | None]) -> _Value:
    """The first true value, through whatever is down at the moment."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while time.monotonic() < deadline:
        with suppress(httpx.TransportError, RedisError, psutil.NoSuchProcess):
            if value := probe():
                return value
        time.sleep(0.05)
    raise TimeoutError("The service did not recover.")


class FaultRun:
    def __init__(self, cluster: Cluster, client: httpx.Client, pool: ThreadPoolExecutor, seed: int) -> None:
        self.cluster, self.client, self.pool = cluster, client, pool
        self.first_job = ""  # which cross-validations and predictions build on
        self.random = random.Random(seed)
        self.accepted: dict[str, int] = {}  # each job's place in REQUESTS
        self.reruns: list[Future[float]] = []
        self._numbers = itertools.count()

    def call(self, method: str, path: str, **options: Any) -> httpx.Response:
        def answer() -> httpx.Response | None:
            response = self.client.request(method, path, **options)
            return None if response.status_code in (429, 503) else response

        return until(answer)

    def submit(self, which: int | None = None) -> str:
        number = next(self._numbers)
        which = number % len(REQUESTS) if which is None else which
        request = REQUESTS[which] | {"callback_url": self.cluster.receiver.url}
        request |= {"job": self.first_job} if "job" in request else {}
        response = self.call("POST", "/v1/jobs", json=request, headers={"Idempotency-Key": f"job-{number}"})
        job_id: str = response.raise_for_status().json()["id"]
        self.accepted[job_id] = which
        return job_id

    def ending(self, job_id: str) -> dict[str, Any]:
        response = self.call("GET", f"/v1/jobs/{job_id}", params={"wait": 120})
        return response.json() if response.is_success else {"status": f"HTTP {response.status_code}"}

    def substance(self, job: dict[str, Any]) -> Any:
        """What must be the same as in an unbroken run."""
        if job["kind"] == "cross_validation":
            return job["result"]["pointwise"]
        if job["kind"] == "prediction":
            return job["result"]["quantities"], hash(self.call("GET", f"/v1/jobs/{job['id']}/table").content)
        if job["parts"]:
            return {name: self.substance(self.ending(part)) for name, part in job["parts"].items()}
        if not job["result"]:
            return None
        draws = self.call("GET", job["links"]["draws"], params={"format": "csv"})
        return job["result"]["parameters"], draws.content if draws.is_success else draws.status_code

    def busy_worker(self, machines: tuple[str, ...]) -> tuple[psutil.Process, psutil.Process, tuple[str, int]]:
        """A worker, its job's process and the attempt. Idle workers are given more to do."""

        def find() -> tuple[psutil.Process, psutil.Process, tuple[str, int]] | None:
            workers = [(machine, worker) for machine in machines for worker in self.cluster.workers(machine)]
            for machine, worker in self.random.sample(workers, len(workers)):
                processes, attempt = worker.children(), self.cluster.latest_attempt(machine, worker)
                # A process that has ended its job stays, and waits for the next.
                if processes and attempt and self.cluster.redis.hget(f"bayesd:job:{attempt[0]}", "status") == "running":
                    return worker, processes[0], attempt
            if not self.cluster.redis.scard("bayesd:all:queued"):
                self.submit(0)
            return None

        return until(find)

    def kill(self, target: str) -> bool:
        if target in ("api", "redis"):
            self.cluster.kill_and_restart(target)
            return True
        worker, process, attempt = self.busy_worker(("near",) if target == "machine" else MACHINES)
        if target == "job":
            process.kill()
            return True
        worker.kill()
        self.reruns.append(self.pool.submit(self.seconds_until_rerun, *attempt))
        if target == "machine":
            self.cluster.kill_and_restart("near")
        return True

    def seconds_until_rerun(self, job_id: str, number: int) -> float:
        def has_moved_on() -> bool:
            status, attempt = self.cluster.redis.hmget(f"bayesd:job:{job_id}", ["status", "attempt"])  # type: ignore[misc]
            return status not in ("queued", "running") or int(attempt) > number

        started = time.monotonic()
        until(has_moved_on)
        return time.monotonic() - started

    def cut(self, seconds: float) -> None:
        self.busy_worker(("far",))
        self.cluster.relay.is_whole.clear()
        time.sleep(seconds)
        self.cluster.relay.is_whole.set()

    def inflict(self, jobs: int, kills: dict[str, int], cut_seconds: float) -> None:
        targets = list(Counter(kills).elements())
        self.random.shuffle(targets)
        for done, target in enumerate(targets, 1):
            while len(self.accepted) < jobs * done / len(targets):
                self.submit()
            time.sleep(self.random.uniform(0, 0.4))
            until(lambda target=target: self.kill(target))  # type: ignore[misc]
            if done == len(targets) // 2:
                self.cut(cut_seconds)

    def faults_of_versions(self) -> list[str]:
        """Each job that was to publish has done so exactly once, and all these versions give one answer."""
        path = f"/v1/models/{PUBLISHING_JOB['publish']}"
        versions = self.call("GET", path).json()["versions"]
        published = [self.call("GET", path, params={"version": it}).json()["job"] for it in versions]
        faults = [f"{job_id} was published {count} times" for job_id, count in Counter(published).items() if count > 1]
        for job in (self.ending(it) for it, which in self.accepted.items() if REQUESTS[which] is PUBLISHING_JOB):
            version = (job.get("published") or {}).get("version")
            if job["status"] == "succeeded" and dict(zip(versions, published, strict=True)).get(version) != job["id"]:
                faults.append(f"{job['id']} is not the version {version}")
        question = {"steps": 1, "seed": 1}
        answers = [self.call("POST", f"{path}/predict", params={"version": it}, json=question) for it in versions]
        if len({json.dumps(answer.raise_for_status().json()["observations"]) for answer in answers}) > 1:
            faults.append("the published versions give different answers")
        return faults

    def judge(self, unbroken: list[Any], findings: Findings) -> None:
        outcomes: Counter[str] = Counter()
        for job_id, which in self.accepted.items():
            job = self.ending(job_id)
            error = job.get("error") or {}
            outcomes[error.get("code", job["status"])] += 1
            try:
                until(partial(self.cluster.receiver.has_heard, job_id, job["status"]))
            except TimeoutError:
                findings.lost.append(f"the callback of {job_id}")
            if "given up after" in json.dumps(job.get("result")):  # a part of `each`
                outcomes["with a crashed part"] += 1
            elif job["status"] == "succeeded":
                if self.substance(job) != unbroken[which]:
                    findings.corrupt.append(f"{job_id} ({job['kind']}) differs from an unbroken run")
            elif "given up after" not in error.get("message", ""):  # three kills may well hit one job
                findings.lost.append(f"{job_id}: {job['status']} {error}")
        findings.corrupt += self.faults_of_versions()
        until(lambda: not self.cluster.redis.exists("bayesd:to-tidy"))
        findings.jobs, findings.outcomes = len(self.accepted), dict(outcomes)
        findings.longest_rerun_seconds = round(max((rerun.result() for rerun in self.reruns), default=0), 1)


def not_finished_once(folder: Path, accepted: list[str]) -> list[str]:
    """By Redis's own history. It covers parts too."""
    history = b"".join(path.read_bytes() for path in folder.rglob("*.aof")).decode(errors="replace")
    endings = Counter(re.findall(r"bayesd:job:(\w+)\r\n\$11\r\nfinished_at\r\n", history))
    return [f"{job_id} ended {endings[job_id]} times" for job_id in {*accepted, *endings} if endings[job_id] != 1]


def leftover_files(folder: Path, job_ids: list[str]) -> list[str]:
    left = []
    for job in (folder / "bayesd-data" / "store" / "jobs" / job_id for job_id in job_ids):
        left += [
            *job.rglob("*.partial"),
            *job.glob("checkpoints/*"),
            *job.glob("working/*"),
            *sorted(job.glob("attempt-*"))[1:],
        ]
    return [str(path) for path in left]


def run(folder: Path, jobs: int, kills: dict[str, int], cut_seconds: float, seed: int) -> Findings:
    findings, started = Findings(kills=kills), time.monotonic()
    cluster = Cluster(folder)
    try:
        with httpx.Client(base_url=cluster.url, timeout=130, trust_env=False) as client, ThreadPoolExecutor(32) as pool:
            faults = FaultRun(cluster, client, pool, seed)
            faults.first_job = faults.ending(faults.submit(2))["id"]
            first = [faults.submit(which) for which in range(len(REQUESTS))]
            unbroken = [faults.substance(faults.ending(job_id)) for job_id in first]
            faults.accepted.clear()
            faults.inflict(jobs, kills, cut_seconds)
            faults.judge(unbroken, findings)
            with_parts = [key.rpartition(":")[2] for key in cluster.redis.scan_iter("bayesd:job:*")]
    finally:
        findings.stray_processes = cluster.stop()
    findings.not_finished_once = not_finished_once(folder, list(faults.accepted))
    findings.leftover_files = leftover_files(folder, with_parts)
    findings.seconds = round(time.monotonic() - started)
    return findings


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=200)
    parser.add_argument("--kills", type=int, default=sum(KILLS.values()))
    parser.add_argument("--seed", type=int, default=1, help="of the order and timing of the kills")
    parser.add_argument("--folder", type=Path, help="a new folder in which to keep the logs and the data")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="bayesd-") as temporary:
        if options.folder:
            options.folder.mkdir()
        kills = {name: -(-share * options.kills // sum(KILLS.values())) for name, share in KILLS.items()}
        findings = run(options.folder or Path(temporary), options.jobs, kills, CUT_SECONDS, options.seed)
    print(json.dumps(asdict(findings), indent=2))
    raise SystemExit(bool(findings.harm) or findings.longest_rerun_seconds > RERUN_TARGET_SECONDS)


if __name__ == "__main__":
    main()
