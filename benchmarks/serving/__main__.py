"""Predictions of published models, beside NumPyro and NumPy: `peers/bin/python -m benchmarks.serving`."""

import argparse
import asyncio
import io
import itertools
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

import httpx
import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
from threadpoolctl import threadpool_limits

from benchmarks.keep_alive import Connection, message_of
from benchmarks.server import DEFAULT_COMMAND, running_server
from benchmarks.serving.problems import PROBLEMS, Problem
from benchmarks.serving.vectorised import Posterior, save_posterior

CLIENTS, TABLE_ROWS = 32, 200_000
COLUMNS = ["y_expected", "y_expected_lower", "y_expected_upper", "y_lower", "y_upper"]
ENDLESS_JOB = {"model": "a[1000] ~ student_t(5, 0, 1)", "draws": 1000, "thin": 1_000_000, "max_seconds": 3600}


def run(client: httpx.Client, request: dict) -> dict:
    job = client.post("/v1/jobs", params={"wait": 1800}, json=request).raise_for_status().json()
    assert job["converged"], job["error"] or job["result"]["warnings"]
    return job


def publish(client: httpx.Client, name: str, problem: Problem, folder: Path) -> Path:
    job = run(client, problem.request | {"seed": 1, "publish": name})
    draws = np.load(io.BytesIO(client.get(job["links"]["draws"], params={"format": "npz"}).content))
    save_posterior(file := folder / f"{name}.npz", dict(draws), problem.request["data"])
    return file


@contextmanager
def numpyro_server(files: list[Path]) -> Iterator[str]:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        command = [sys.executable, "-m", "benchmarks.serving.numpyro_app", str(listener.fileno()), *files]
        process = subprocess.Popen(command, pass_fds=[listener.fileno()])
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    try:
        yield url
    finally:
        process.terminate()
        process.wait()


def single_rows(problem: Problem, count: int) -> list[dict]:
    return [{"data": {name: cells.tolist() for name, cells in problem.new_rows(1).items()}} for _ in range(count)]


def seconds(call: Callable[[], object]) -> float:
    started = time.perf_counter()
    call()
    return time.perf_counter() - started


def one_row(url: str, peer_url: str, name: str, label: str, bodies: list[dict]) -> None:
    """The three take turns. The first tenth warms up."""
    ours, peer, path = Connection(url), Connection(peer_url), f"/v1/models/{name}/predict"
    health, times = message_of("GET", "/healthz"), []
    for body in bodies:
        calls = (ours, message_of("POST", path, body)), (peer, message_of("POST", f"/{name}", body)), (ours, health)
        times.append([seconds(partial(connection.send, message)) for connection, message in calls])
    found, expected = (json.loads(it.send(message))["expected"]["y[0]"] for it, message in calls[:2])
    assert abs(found["mean"] - expected["mean"]) < 5 * expected["mcse"], (found, expected)
    mine, theirs, idle = 1000 * np.median(times[len(times) // 10 :], axis=0)
    print(f"| {label} | {mine:.2f} | {theirs:.2f} | {mine / theirs:.2f} | {idle:.3f} | {mine / idle:.1f} |", flush=True)


async def _latencies(url: str, messages: list[bytes], duration: float) -> list[float]:
    address, times, following = urlsplit(url), [], itertools.cycle(messages)

    async def keep_asking() -> None:
        reader, writer = await asyncio.open_connection(address.hostname, address.port)
        end = time.perf_counter() + duration
        while (started := time.perf_counter()) < end:
            writer.write(next(following))
            head = await reader.readuntil(b"\r\n\r\n")
            assert head.startswith(b"HTTP/1.1 200"), head
            await reader.readexactly(int(head.partition(b"content-length: ")[2].partition(b"\r")[0]))
            times.append(time.perf_counter() - started)
        writer.close()

    await asyncio.gather(*(keep_asking() for _ in range(CLIENTS)))
    return times


def under_load(url: str, name: str, bodies: list[dict]) -> None:
    messages = [message_of("POST", f"/v1/models/{name}/predict", body) for body in bodies]
    asyncio.run(_latencies(url, messages, 2))
    times = asyncio.run(_latencies(url, messages, 10))
    median, high = 1000 * np.percentile(times, [50, 99])
    print(f"| {name} | {len(times) / 10:.0f} | {median:.1f} | {high:.1f} | {high / median:.1f} |", flush=True)


def uploaded(client: httpx.Client, rows: dict[str, np.ndarray]) -> str:
    pq.write_table(pa.table(rows), file := io.BytesIO())
    return client.post("/v1/datasets", content=file.getvalue()).raise_for_status().json()["id"]


def many_rows(client: httpx.Client, file: Path, problem: Problem) -> None:
    """Ours is timed from the job's POST until its Parquet file has arrived."""
    rows, posterior, found = problem.new_rows(TABLE_ROWS), Posterior(file), {}
    request = {"kind": "prediction", "published": file.stem, "dataset": uploaded(client, rows)}
    step = len(next(iter(posterior.draws.values()))) // 1000

    def ours() -> None:
        found["ours"] = client.get(f"/v1/jobs/{run(client, request)['id']}/table", params={"format": "parquet"}).content

    def peer(**options: bool) -> None:
        found["peer"] = posterior.table(rows, step, **options)

    calls = ours, partial(peer, by_quantile=True), peer
    mine, usual, tuned = np.median([[seconds(call) for call in calls] for _ in range(3)], axis=0)
    table = pq.read_table(io.BytesIO(found["ours"]))
    for name, expected in zip(COLUMNS, found["peer"], strict=True):
        assert abs(np.mean(table[name].to_numpy() - expected)) < 0.03, name
    print(
        f"| {file.stem} | {mine:.2f} | {usual:.2f} | {mine / usual:.2f} | {tuned:.2f} | {mine / tuned:.2f} |",
        flush=True,
    )


def peak_memory(client: httpx.Client, name: str, problem: Problem, rows: int) -> float:
    """The most that any process of the workers holds while the job runs, in megabytes."""
    request = {"kind": "prediction", "published": name, "dataset": uploaded(client, problem.new_rows(rows))}
    job, peak = client.post("/v1/jobs", json=request).raise_for_status().json(), 0
    while job["status"] in ("queued", "running"):
        for process in psutil.Process().children(recursive=True):
            with suppress(psutil.Error):
                peak = max(peak, process.memory_info().rss * ("worker" in process.cmdline()))
        job = client.get(job["links"]["self"], params={"wait": 0.02}).json()
    assert job["converged"], job
    return peak / 2**20


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bayesd", default=DEFAULT_COMMAND, help="the bayesd command (default: the checkout's)")
    parser.add_argument("--only", nargs="+", default=list(PROBLEMS), choices=list(PROBLEMS))
    options = parser.parse_args()
    os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])  # for the servers too, which inherit it
    problems = {name: PROBLEMS[name]() for name in options.only}
    with (
        threadpool_limits(1),
        tempfile.TemporaryDirectory() as folder,
        running_server(options.bayesd) as url,
        httpx.Client(base_url=url, timeout=1900, trust_env=False) as client,
    ):
        files = {name: publish(client, name, problem, Path(folder)) for name, problem in problems.items()}
        bodies = {name: single_rows(problem, 2000) for name, problem in problems.items()}
        print("| one row, median ms | bayesd | NumPyro | ratio | `/healthz` | ratio |\n| --- |" + " ---: |" * 5)
        with numpyro_server(list(files.values())) as peer_url:
            for name in problems:
                one_row(url, peer_url, name, name, bodies[name])
            if "forecast" in problems:
                one_row(url, peer_url, "forecast", "forecast, of 20 of the series", bodies["forecast"][:20] * 100)
        print(
            f"\n| {CLIENTS} clients beside a fit | answers a second | median ms | p99 ms | ratio |\n| --- |"
            + " ---: |" * 4
        )
        fit = client.post("/v1/jobs", json=ENDLESS_JOB).raise_for_status().json()
        for name in problems:
            under_load(url, name, bodies[name])
        client.delete(fit["links"]["self"]).raise_for_status()
        print(
            f"\n| {TABLE_ROWS:,} rows, seconds | bayesd | `np.quantile` | ratio | `np.sort` | ratio |\n| --- |"
            + " ---: |" * 5
        )
        for name, problem in problems.items():
            many_rows(client, files[name], problem)
        name, problem = next(iter(problems.items()))
        peaks = [peak_memory(client, name, problem, rows) for rows in (TABLE_ROWS, 10 * TABLE_ROWS)]
        print(f"\nA worker's peak memory for {name}: {peaks[0]:.0f} MB, and {peaks[1]:.0f} MB at ten times the rows.")


if __name__ == "__main__":
    main()
