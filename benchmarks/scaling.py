"""How time and memory grow with threads, rows and parameters: `.venv/bin/python -m benchmarks.scaling`."""

import argparse
import json
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import httpx
import numpy as np
import psutil

from benchmarks.server import DEFAULT_COMMAND, running_server

MB = 1e6
PREDICTORS = ("x1", "x2", "x3")
DOWNLOADS = ("format=json", "format=csv", "format=netcdf&thin=2")


def regression(rows: int, *, is_logistic: bool = True, **options: int) -> dict:
    rng = np.random.default_rng(1)
    x = rng.normal(size=(len(PREDICTORS), rows)).round(6)
    mean = 0.3 + np.array([0.5, -1, 0.2]) @ x
    y = (mean + rng.logistic(size=rows) > 0).astype(int) if is_logistic else (mean + rng.normal(size=rows)).round(6)
    line = " + ".join(["a", *(f"b_{name} * {name}" for name in PREDICTORS)])
    model = ["a ~ normal(0, 2)", *(f"b_{name} ~ normal(0, 2)" for name in PREDICTORS)]
    model += [f"y ~ bernoulli(logit={line})"] if is_logistic else ["s ~ half_normal(2)", f"y ~ normal({line}, s)"]
    return {"model": model, "data": dict(zip(PREDICTORS, x.tolist(), strict=True)) | {"y": y.tolist()}} | options


def many_groups(groups: int) -> dict:
    rng = np.random.default_rng(1)
    group = np.repeat(np.arange(groups), 5)
    y = rng.normal(1, 1, groups)[group] + rng.normal(0, 0.5, len(group))
    model = "mu ~ normal(0, 5); tau ~ half_normal(2); s ~ half_normal(1); a[g] ~ normal(mu, tau); y ~ normal(a[g], s)"
    return {"model": model, "data": {"g": group.tolist(), "y": y.tolist()}, "draws": 1000}


@contextmanager
def peak_memory(find: Callable[[], list[psutil.Process]], read: Callable[[psutil.Process], int]) -> Iterator[list[int]]:
    """Yields a list whose one number is the most bytes so far of any process that `find` gives."""
    peak, finished = [0], threading.Event()

    def watch() -> None:
        while not finished.wait(0.01):
            with suppress(psutil.NoSuchProcess, OSError):  # it has just ended
                peak[0] = max([peak[0], *map(read, find())])

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield peak
    finally:
        finished.set()
        watcher.join()


def high_water(process: psutil.Process) -> int:
    """The kernel's own record of peak resident memory, which misses nothing between two looks."""
    lines = Path(f"/proc/{process.pid}/status").read_text().splitlines()
    return sum(1024 * int(line.split()[1]) for line in lines if line.startswith("VmHWM"))


def children(parents: list[psutil.Process]) -> list[psutil.Process]:
    """Quicker than psutil's, which reads every process on the machine."""
    lists = [Path(f"/proc/{parent.pid}/task/{parent.pid}/children").read_text() for parent in parents]
    return [psutil.Process(int(pid)) for pid in " ".join(lists).split()]


@dataclass
class Run:
    job: dict
    seconds: float
    peak: float
    bound: float

    @property
    def seconds_a_gradient(self) -> float:
        timings, diagnostics = self.job["result"]["timings"], self.job["result"]["diagnostics"]
        return (timings["warmup"] + timings["sampling"]) / diagnostics["gradient_evaluations"]


class Service:
    def __init__(self, client: httpx.Client) -> None:
        self.client = client
        (self.api,) = psutil.Process().children()
        # The levels below the server are the supervisor, its workers, and their jobs.
        self.workers = [worker for child in self.api.children() for worker in child.children()]

    def run(self, request: dict) -> Run:
        body = json.dumps(request | {"seed": 1, "max_seconds": 600}, separators=(",", ":")).encode()
        with peak_memory(lambda: children(self.workers), high_water) as peak:
            started = time.perf_counter()
            reply = self.client.post("/v1/jobs?wait=700", content=body, headers={"content-type": "application/json"})
            seconds = time.perf_counter() - started
        job = reply.json()
        if job["status"] != "succeeded":
            raise RuntimeError(reply.text[:2000])
        diagnostics = job["result"]["diagnostics"]
        draws = diagnostics["chains"] * diagnostics["draws"] * len(job["result"]["parameters"])
        return Run(job, seconds, peak[0], 400 * MB + 3 * 8 * (draws + sum(map(len, request["data"].values()))))

    def download(self, run: Run, query: str) -> None:
        before = self.api.memory_info().rss
        with (
            peak_memory(lambda: [self.api], lambda process: process.memory_info().rss) as peak,
            self.client.stream("GET", f"{run.job['links']['draws']}?{query}") as reply,
        ):
            size = sum(map(len, reply.raise_for_status().iter_raw()))
        found = f"{max(peak[0], before) / MB:.0f} MB, from {before / MB:.0f} MB"
        row(f"API's peak memory, `{query}`, {size / MB:.0f} MB sent", found)


@contextmanager
def service(command: str, threads: int) -> Iterator[Service]:
    with (
        running_server(command, env={"BAYESD_THREADS": str(threads)}) as url,
        httpx.Client(base_url=url, timeout=800, trust_env=False) as client,
    ):
        running = Service(client)
        running.run(regression(100, draws=100))
        yield running


def row(name: str, found: str, target: str = "") -> None:
    print(f"| {name} | {found} | {target} |", flush=True)


def memory_row(name: str, run: Run) -> None:
    row(f"job's peak memory, {name}", f"{run.peak / MB:.0f} MB", f"under {run.bound / MB:.0f} MB")


def measure_rows(running: Service, most: int) -> None:
    previous = None
    for rows in (most // 1000, most // 100, most // 10, most):
        # Small data get more draws, so that the fixed costs of warm-up do not pass for gradients.
        run = running.run(regression(rows, chains=2, draws=min(10_000, 50 * most // rows)))
        cost = run.seconds_a_gradient
        growth = f", {cost / previous:.1f}×" if previous else ""
        row(f"a gradient, logistic, {rows:,} rows", f"{cost:.2e} s{growth}", "at most 12×" if previous else "")
        previous = cost
    memory_row(f"logistic, {most:,} rows", run)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bayesd", default=DEFAULT_COMMAND, help="the bayesd command (default: the checkout's)")
    parser.add_argument("--shrink", type=int, default=1, help="divide every size by this, for a quick trial")
    options = parser.parse_args()
    most, groups = 1_000_000 // options.shrink, 5000 // options.shrink
    long_job = regression(most // 20, draws=2500)
    print("| measure | found | target |\n| --- | ---: | ---: |")
    with service(options.bayesd, threads=1) as running:
        alone = running.run(long_job).seconds
        measure_rows(running, most)
    with service(options.bayesd, threads=2) as running:
        paired = running.run(long_job).seconds
        row("two threads against one", f"{alone:.2f} s / {paired:.2f} s = {alone / paired:.2f}×", "at least 1.7×")
        memory_row(f"linear, {most:,} rows", running.run(regression(most, is_logistic=False, draws=1000)))
        run = running.run(many_groups(groups))
        result, name = run.job["result"], f"{groups + 3:,} parameters"
        verdict = "converged" if result["converged"] else "not converged"
        row(
            f"{name}, POST to result",
            f"{run.seconds:.1f} s ({result['timings']['summary']:.1f} s summary), {verdict}",
            "runs",
        )
        memory_row(name, run)
        for query in DOWNLOADS:
            running.download(run, query)


if __name__ == "__main__":
    main()
