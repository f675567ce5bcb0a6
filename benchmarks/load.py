"""The service at and beyond its limits: `.venv/bin/python -m benchmarks.load limits|waiters|burst|memory`."""

import argparse
import asyncio
import json
import resource
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import Any

import httpx
import psutil

from benchmarks.oversized import SMALLEST_JOB, oversized_requests
from benchmarks.server import running_server
from jobs.settings import Settings

MEMORY_CAP = 4 * 2**30
ENDLESS_JOB = {"model": "a ~ normal(0, 1)", "chains": 1, "draws": 10_000, "thin": 1_000_000, "max_seconds": 3600}


@contextmanager
def service(env: Mapping[str, str] | None = None, workers: int = 1) -> Iterator[httpx.Client]:
    with (
        running_server(env=env, workers=workers) as url,
        httpx.Client(base_url=url, timeout=600, trust_env=False) as client,
    ):
        client.post("/v1/jobs?wait=300", json=SMALLEST_JOB).raise_for_status()
        yield client


def limits() -> bool:
    """Go over each limit on size at its default value, and over those on counts at a lower one."""
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_CAP, MEMORY_CAP))  # every process of the service inherits it
    print(f"Each process is capped at {MEMORY_CAP >> 30} GiB of address space.")
    with service() as client:
        refused = [
            _report(case.limit, _upload(client, case.path, case.body))
            for case in oversized_requests(Settings.model_construct())
        ]
    # One API process cannot answer at the default rate, and a full queue of the default length takes minutes to make.
    with service({"BAYESD_MAX_QUEUED_JOBS": "10", "BAYESD_MAX_REQUESTS_PER_SECOND": "50"}) as client:
        submissions = [client.post("/v1/jobs", json=ENDLESS_JOB) for _ in range(13)]
        refused.append(_report("max_queued_jobs", submissions[-1], "set to 10"))
        readings = [client.get("/v1/jobs?limit=1") for _ in range(500)]
        refused.append(_report("max_requests_per_second", max(readings, key=lambda one: one.status_code), "set to 50"))
    return all(refused)


def _upload(client: httpx.Client, path: str, body: bytes) -> httpx.Response:
    """In pieces: httpx copies what is left of a body after each write, which would be most of the time measured."""
    pieces = (body[start : start + 2**20] for start in range(0, len(body), 2**20))
    return client.post(path, content=pieces, headers={"Content-Length": str(len(body))})


def _report(limit: str, response: httpx.Response, note: str = "") -> bool:
    seconds = response.elapsed.total_seconds()
    named = response.status_code in (413, 422, 429) and limit in response.text
    print(f"{limit:28}{response.status_code} {seconds:7.3f} s  {note if named else response.text[:300]}", flush=True)
    return named and seconds < 1


def waiters(count: int = 500) -> bool:
    """Clients wait on jobs that are queued behind an endless one, which is then cancelled."""
    with service() as client:
        blocker = client.post("/v1/jobs", json=ENDLESS_JOB).headers["location"]
        while client.get(blocker).json()["status"] == "queued":
            time.sleep(0.05)
        paths = [client.post("/v1/jobs", json=SMALLEST_JOB).headers["location"] for _ in range(max(1, count // 10))]

        async def wait() -> list[tuple[int, bytes]]:
            asking = (_ask(client.base_url, "GET", f"{paths[n % len(paths)]}?wait=600") for n in range(count))
            waiting = [asyncio.ensure_future(one) for one in asking]
            await asyncio.sleep(3)
            listing = await asyncio.to_thread(client.get, "/v1/jobs")
            seconds = listing.elapsed.total_seconds()
            print(f"{sum(not one.done() for one in waiting)} clients wait; a listing meanwhile took {seconds:.3f} s")
            client.post(f"{blocker}/cancel").raise_for_status()
            return await asyncio.gather(*waiting)

        answers = asyncio.run(wait())
    outcomes = Counter((status, json.loads(body)["status"]) for status, body in answers)
    print(f"{count} clients on {len(paths)} jobs: {dict(outcomes)}")
    return outcomes == {(200, "succeeded"): count}


def burst(count: int = 2000) -> bool:
    """Submissions, each on a connection of its own, all at once."""
    body = json.dumps(SMALLEST_JOB).encode()
    with service() as client:

        async def submit() -> list[tuple[int, bytes]]:
            return await asyncio.gather(*(_ask(client.base_url, "POST", "/v1/jobs", body) for _ in range(count)))

        began = time.monotonic()
        statuses = Counter(status for status, _ in asyncio.run(submit()))
        seconds = time.monotonic() - began
    failures = sum(number for status, number in statuses.items() if status >= 500)
    print(f"{count} submissions in {seconds:.1f} s: {dict(statuses)}; 5xx: {failures}")
    return not failures


async def _ask(url: httpx.URL, method: str, path: str, body: bytes = b"") -> tuple[int, bytes]:
    """By hand, because with thousands of connections httpx's pool costs more than the service does."""
    reader, writer = await asyncio.open_connection(url.host, url.port)
    head = f"{method} {path} HTTP/1.1\r\nHost: {url.host}\r\nConnection: close\r\nContent-Length: {len(body)}\r\n\r\n"
    writer.write(head.encode() + body)
    answer = await reader.read()
    writer.close()
    return int(answer[9:12]), answer.partition(b"\r\n\r\n")[2]


def memory(count: int = 10_000) -> bool:
    """Resident memory after each tenth of the jobs. Every other job is deleted, and the rest are kept."""
    with service(workers=2) as client, ThreadPoolExecutor(4) as pool:

        def run(number: int) -> bool:
            response = client.post("/v1/jobs?wait=300", json=SMALLEST_JOB).raise_for_status()
            if number % 2:
                client.delete(response.headers["location"]).raise_for_status()
            return bool(response.json()["status"] == "succeeded")

        step, succeeded = max(1, count // 10), 0
        for done in range(0, count, step):
            end = min(done + step, count)
            succeeded += sum(pool.map(run, range(done, end)))
            time.sleep(1)  # the last job's process ends
            sizes = "  ".join(f"{part} {size / 2**20:7.1f}" for part, size in sorted(_resident_bytes().items()))
            print(f"{end:6} jobs, MiB:  {sizes}", flush=True)
    print(f"{succeeded} of {count} succeeded")
    return succeeded == count


def _resident_bytes() -> Counter[str]:
    sizes: Counter[str] = Counter()
    (api,) = psutil.Process().children()
    sizes["API"] = api.memory_info().rss
    for child in api.children():
        command = child.cmdline()
        part = "compute processes" if "service.compute" in command else "workers" if "worker" in command else "Redis"
        for process in (child, *child.children(recursive=True)):
            with suppress(psutil.NoSuchProcess):
                sizes[part] += process.memory_info().rss
    return sizes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)
    for run in (limits, waiters, burst, memory):
        command = commands.add_parser(run.__name__, help=run.__doc__)
        command.set_defaults(run=run)
        if run is not limits:
            command.add_argument("--count", type=int, default=argparse.SUPPRESS, help="clients or jobs")
    options: dict[str, Any] = vars(parser.parse_args())
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(8192, most_files), most_files))
    raise SystemExit(0 if options.pop("run")(**options) else 1)


if __name__ == "__main__":
    main()
