"""How quickly the routes that answer at once do so: `peers/bin/python -m benchmarks.latency`."""

import argparse
import json
import socket
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import lmfit
import numpy as np

from benchmarks.keep_alive import Connection, message_of
from benchmarks.server import add_server_options, running_server

BINOMIAL = "/v1/conjugate/binomial"
ARMS = {"old": {"successes": 120, "trials": 1000}, "new": {"successes": 145, "trials": 1000}}
# By path: the body, and how many times the bare route's median it may take.
QUICK = {
    BINOMIAL: ({"data": ARMS["old"]}, 2),
    "/v1/conjugate/normal": ({"data": {"n": 20, "mean": 5.1, "sd": 0.8}}, 2),
    "/v1/compare/binomial": ({"arms": ARMS, "control": "old"}, 5),
}
NOISE = 0.2
START = {"height": 5.0, "rate": 1.0, "base": 0.0}


def poster(url: str, path: str, body: dict) -> Callable[[], bytes]:
    return partial(Connection(url).send, message_of("POST", path, body))


@contextmanager
def bare_server(python: Path) -> Iterator[str]:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        command = [python, "-m", "benchmarks.latency_bare", str(listener.fileno()), *QUICK]
        process = subprocess.Popen(command, pass_fds=[listener.fileno()], cwd=Path(__file__).parent.parent)
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    try:
        yield url
    finally:
        process.terminate()
        process.wait()


def milliseconds(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return 1000 * (time.perf_counter() - start)


def compare(name: str, ours: Callable, peer: Callable, peer_name: str, target: float, repeats: int) -> None:
    """The two take turns, so that a change in the machine's load falls on both. The first tenth warms up."""
    times = [(milliseconds(ours), milliseconds(peer)) for _ in range(repeats + repeats // 10)]
    mine, theirs = np.median(times[-repeats:], axis=0)
    print(f"| {name} | {mine:.3f} | {theirs:.3f} ({peer_name}) | {mine / theirs:.2f}× | {target}× |", flush=True)


def decay(t, height, rate, base):
    return height * np.exp(-rate * t) + base


def curve(points: int) -> tuple[dict, Callable]:
    """The same fit as a request and as a call of lmfit."""
    t = np.linspace(0, 10, points)
    y = decay(t, 10, 0.5, 1) + np.random.default_rng(1).normal(0, NOISE, points)
    model = [*(f"{name} ~ flat()" for name in START), f"y ~ normal(height * exp(-rate * t) + base, {NOISE})"]
    request = {"model": model, "data": {"t": t.tolist(), "y": y.tolist()}, "start": START}
    return request, lambda: lmfit.Model(decay).fit(y, t=t, weights=1 / NOISE, scale_covar=False, **START)


def compare_fits(url: str, repeats: int) -> None:
    request, peer = curve(200)
    ours = poster(url, "/v1/fit", request)
    found, expected = json.loads(ours())["parameters"], peer().best_values
    np.testing.assert_allclose([found[name]["estimate"] for name in expected], list(expected.values()), rtol=1e-4)
    compare("`/v1/fit`, 3 parameters, 200 points", ours, peer, "lmfit in process", 3, repeats)


def measure_under_load(url: str, repeats: int) -> None:
    request, _ = curve(20_000)
    finished = threading.Event()

    def keep_fitting() -> int:
        fit, count = poster(url, "/v1/fit", request), 0
        while not finished.is_set():
            fit()
            count += 1
        return count

    update, times = poster(url, BINOMIAL, QUICK[BINOMIAL][0]), []
    with ThreadPoolExecutor(4) as pool:
        fitters = [pool.submit(keep_fitting) for _ in range(4)]
        try:
            for _ in range(repeats):
                time.sleep(0.002)
                times.append(milliseconds(update))
        finally:
            finished.set()
    fits = sum(fitter.result() for fitter in fitters)
    median, high = np.percentile(times, [50, 99])
    print(f"\nBinomial updates while four clients made {fits} fits of 20,000 points:")
    print(f"median {median:.2f} ms, 99th percentile {high:.2f} ms (target: under 50), longest {max(times):.2f} ms.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_server_options(parser)
    parser.add_argument("--repeats", type=int, default=3000, help="requests to each quick route; a tenth as many fits")
    options = parser.parse_args()
    with (
        bare_server(Path(options.bayesd).with_name("python")) as bare,
        running_server(options.bayesd, url=options.url) as url,
    ):
        print("| request | bayesd, median ms | peer, median ms | ratio | target |\n| --- | ---: | ---: | ---: | ---: |")
        for path, (body, target) in QUICK.items():
            compare(
                f"`{path}`", poster(url, path, body), poster(bare, path, body), "bare FastAPI", target, options.repeats
            )
        compare_fits(url, max(1, options.repeats // 10))
        measure_under_load(url, options.repeats)


if __name__ == "__main__":
    main()
