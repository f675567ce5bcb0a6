"""What syncing Redis's log and checking stored files cost: `.venv/bin/python -m benchmarks.durability`.

It measures the disk that holds TMPDIR.
"""

import argparse
import statistics
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

import httpx
import numpy as np
from redis import Redis

from benchmarks.load import service
from benchmarks.oversized import SMALLEST_JOB
from jobs.records import Attempt
from jobs.store import Store
from service.process.private_redis import private_redis

POLICIES = {"never synced": "no", "private Redis": None, "appendfsync always": "always"}


@contextmanager
def service_with(appendfsync: str | None) -> Iterator[httpx.Client]:
    with ExitStack() as stack:
        environment = {}
        if appendfsync:
            url, _ = stack.enter_context(private_redis(Path(stack.enter_context(tempfile.TemporaryDirectory()))))
            stack.enter_context(Redis.from_url(url)).config_set("appendfsync", appendfsync)
            environment["BAYESD_REDIS_URL"] = url
        yield stack.enter_context(service(environment, workers=2))


def time_one_job(client: httpx.Client) -> tuple[float, float]:
    """Seconds until its 202, and until its result."""
    began = time.perf_counter()
    location = client.post("/v1/jobs", json=SMALLEST_JOB).raise_for_status().headers["location"]
    accepted = time.perf_counter()
    assert client.get(location, params={"wait": 300}).json()["status"] == "succeeded"
    return accepted - began, time.perf_counter() - began


def jobs_a_second(client: httpx.Client, count: int) -> float:
    began = time.perf_counter()
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(time_one_job, [client] * count))
    return count / (time.perf_counter() - began)


def measure_syncing(count: int) -> None:
    with ExitStack() as stack:
        clients = {name: stack.enter_context(service_with(policy)) for name, policy in POLICIES.items()}
        times: dict[str, list[tuple[float, float]]] = {name: [] for name in clients}
        for _ in range(count):  # in turn, so that all three meet the same machine
            for name, client in clients.items():
                times[name].append(time_one_job(client))
                time.sleep(0.02)  # the worker tidies up
        print(f"{'':20}{'median ms to 202':>18}{'to the result':>15}{'jobs a second, 8 clients':>26}")
        for name, client in clients.items():
            accepted, ended = 1000 * np.median(times[name], axis=0)
            print(f"{name:20}{accepted:18.1f}{ended:15.1f}{jobs_a_second(client, count):26.1f}", flush=True)


def measure_checksums() -> None:
    attempt, megabyte = Attempt("job", 1), np.random.default_rng(0).bytes(10**6)
    for megabytes in (1, 1000):
        with tempfile.TemporaryDirectory() as folder:
            store, seconds = Store(folder), []
            with store.writing_draws(attempt) as file:
                file.writelines([megabyte] * megabytes)
            for _ in range(5):
                began = time.perf_counter()
                store.open_draws(attempt).close()
                seconds.append(time.perf_counter() - began)
        print(f"Checking {megabytes:,} MB of cached draws: {1000 * statistics.median(seconds):.1f} ms")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=200, help="jobs for each figure")
    measure_syncing(parser.parse_args().count)
    measure_checksums()


if __name__ == "__main__":
    main()
