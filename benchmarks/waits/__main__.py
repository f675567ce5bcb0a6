"""Time every feature through the client: `PYTHONPATH=client/src peers/bin/python -m benchmarks.waits`."""

import argparse
import re
import sys
import time
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress

import psutil
from bayesd_client import Client

from benchmarks.samplers.comparison import rounded
from benchmarks.server import add_server_options, running_server
from benchmarks.waits.features import features
from benchmarks.waits.large_jobs import LARGE_JOBS

_REPEAT_UNDER = 0.3


def seconds_of(work: Callable[[], object]) -> str:
    """Quick work runs twice, so that imports and first uses count for neither side."""
    for _ in range(2):
        started = time.perf_counter()
        try:
            outcome = work()
        except Exception as error:
            print(error, file=sys.stderr)
            return "refused"
        if (seconds := time.perf_counter() - started) > _REPEAT_UNDER:
            break
    return rounded(seconds) + ("" if getattr(outcome, "converged", True) else ", not converged")


def with_memory(work: Callable[[], object]) -> str:
    """Also give the most that any one of the service's processes held meanwhile."""
    peak = 0
    with ThreadPoolExecutor(1) as pool:
        timed = pool.submit(seconds_of, work)
        while True:
            for process in psutil.Process().children(recursive=True):
                with suppress(psutil.NoSuchProcess):
                    peak = max(peak, process.memory_info().rss)
            if wait([timed], 0.1).done:
                return f"{timed.result()}; {peak / 1e6:,.0f} MB"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.waits", description=__doc__)
    parser.add_argument("--rows", type=int, nargs="*", default=[300, 10_000, 100_000])
    parser.add_argument("--only", default="", help="a regular expression for the names")
    parser.add_argument("--large", action="store_true", help="also run the large jobs")
    parser.add_argument("--no-peers", action="store_true")
    parser.add_argument("--memory", action="store_true", help="also watch the service's memory")
    add_server_options(parser)
    options = parser.parse_args()
    cells: dict[str, list[str]] = defaultdict(list)

    def record(name: str, cell: str) -> None:
        cells[name].append(cell)
        print(f"{name}: {cell}", file=sys.stderr)

    with running_server(options.bayesd, url=options.url) as url, Client(url, progress=False, retries=0) as client:
        for rows in options.rows:
            for name, ours, peer in features(client, rows):
                if re.search(options.only, name):
                    cell = (with_memory if options.memory else seconds_of)(ours)
                    record(name, cell + (f" ({seconds_of(peer)})" if peer and not options.no_peers else ""))
        for name, prepare in LARGE_JOBS.items() if options.large else ():
            if re.search(options.only, name):
                record(name, seconds_of(prepare(client)))
    print("| seconds (the peer's) | " + " | ".join(f"{rows:,} rows" for rows in options.rows) + " |")
    print("| --- |" + " ---: |" * len(options.rows))
    for name, row in cells.items():
        print(f"| {name} | {' | '.join(row)} |")


if __name__ == "__main__":
    main()
