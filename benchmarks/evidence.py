"""The errors of evidence jobs, and their speed beside dynesty: `peers/bin/python -m benchmarks.evidence`."""

import argparse
import math
import os
import time
from pathlib import Path
from statistics import geometric_mean, median
from typing import NamedTuple

import dynesty
import httpx
import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.evidence_problems import METHODS, TARGETS, built_in_cases, read_cases
from benchmarks.server import add_server_options, running_server

LIVE_POINTS = 500
SMALL_ERROR = 0.02
ROUNDING = 5e-5  # truths in a file of cases have four decimals


class Run(NamedTuple):
    miss: float  # the estimate less the truth
    error: float
    seconds: float


def run_job(client: httpx.Client, case: dict, **options: object) -> Run:
    """A job that gives no estimate has NaN for it, and so counts as a miss."""
    started = time.perf_counter()
    job = client.post("/v1/jobs", params={"wait": 30}, json=case["body"] | options).raise_for_status().json()
    while job["status"] in ("queued", "running"):
        job = client.get(f"/v1/jobs/{job['id']}", params={"wait": 30}).raise_for_status().json()
    seconds = time.perf_counter() - started
    client.delete(f"/v1/jobs/{job['id']}")
    result = job["result"] or {}
    if result.get("log_evidence") is None or result.get("error") is None:
        print(f"No estimate with {options}: {job['error'] or result.get('warnings')}")
        return Run(math.nan, math.nan, seconds)
    return Run(result["log_evidence"] - case["log_evidence"], result["error"], seconds)


def run_dynesty(name: str, case: dict, seed: int) -> Run:
    target = TARGETS[name](case["body"].get("data", {}))
    started = time.perf_counter()
    sampler = dynesty.NestedSampler(*target, nlive=LIVE_POINTS, rstate=np.random.default_rng(seed))
    sampler.run_nested(print_progress=False)
    seconds = time.perf_counter() - started
    return Run(sampler.results.logz[-1] - case["log_evidence"], sampler.results.logzerr[-1], seconds)


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_head(*titles: str) -> None:
    print()
    print_row(*titles)
    print_row(*["---"] * len(titles))


def coverage(runs: list[Run]) -> list[object]:
    misses, errors, seconds = np.array(runs).T
    scores = misses / np.hypot(errors, ROUNDING)

    def rms(chosen: np.ndarray) -> str:
        return f"{np.sqrt(np.mean(scores[chosen] ** 2)):.2f} ({chosen.sum()})" if chosen.any() else "none"

    within = np.mean(np.abs(scores) <= 2)
    return [len(runs), f"{within:.1%}", rms(np.isfinite(scores)), rms(errors > SMALL_ERROR), f"{median(seconds):.2f}"]


def calibration(client: httpx.Client, cases: dict[str, dict], options: argparse.Namespace) -> None:
    columns = ("runs", "within two errors", "rms score (runs)", f"where error > {SMALL_ERROR}", "median s")
    print("A score is (estimate - truth) / error.")
    print_head("method", "problem", *columns)
    by_method: dict[str, list[Run]] = {}
    seed = options.seed
    for method in options.methods or METHODS:
        suited = {name: case for name, case in cases.items() if method in case["methods"]}
        for name, case in suited.items():
            each = math.ceil(options.runs / len(suited))
            runs = [run_job(client, case, method=method, seed=seed + at) for at in range(each)]
            seed += each
            by_method.setdefault(method, []).extend(runs)
            print_row(method, name, *coverage(runs))
    print_head("method", *columns)
    for method, runs in by_method.items():
        print_row(method, *coverage(runs))


def medians(runs: list[Run]) -> Run:
    return Run(*np.median(np.abs(runs), axis=0))


def speed(client: httpx.Client, cases: dict[str, dict], options: argparse.Namespace) -> None:
    seeds = range(options.seed, options.seed + options.seeds)
    print(f"Medians of {len(seeds)} seeds; dynesty {dynesty.__version__} with {LIVE_POINTS} live points.")
    print_head("problem", "sampler", "seconds", "error", "distance from truth", "times faster")
    ratios: dict[str, list[float]] = {method: [] for method in options.methods or METHODS[:2]}
    for name in [name for name in TARGETS if name in cases]:
        peer = medians([run_dynesty(name, cases[name], seed) for seed in seeds])
        print_row(name, "dynesty", f"{peer.seconds:.2f}", f"{peer.error:.3f}", f"{peer.miss:.3f}", "")
        for method, found in ratios.items():
            own = medians(
                [run_job(client, cases[name], method=method, target_error=peer.error, seed=seed) for seed in seeds]
            )
            found.append(peer.seconds / own.seconds)
            error = f"{own.error:.3f}" + ("" if own.error <= peer.error else " (larger)")
            print_row(name, method, f"{own.seconds:.3f}", error, f"{own.miss:.3f}", f"{found[-1]:.1f}")
    for method, found in ratios.items():
        print_row("geometric mean", method, "", "", "", f"{geometric_mean(found):.1f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("benchmark", choices=["calibration", "speed"])
    parser.add_argument("--cases", type=Path, help="evidence.json, or its folder (default: built-in problems)")
    parser.add_argument("--problems", nargs="+", help="only these")
    parser.add_argument("--methods", nargs="+", choices=METHODS)
    parser.add_argument("--runs", type=int, default=200, help="calibration: at least so many for each method")
    parser.add_argument("--seeds", type=int, default=3, help="speed: runs behind each median")
    parser.add_argument("--seed", type=int, default=1, help="the first seed")
    parser.add_argument("--core", type=int, default=max(os.sched_getaffinity(0)), help="speed: the core for everything")
    add_server_options(parser)
    options = parser.parse_args()
    cases = read_cases(options.cases) if options.cases else built_in_cases()
    cases = {name: cases[name] for name in options.problems or cases}
    if options.benchmark == "speed":
        os.sched_setaffinity(0, {options.core})  # the service inherits it
    with (
        threadpool_limits(1),
        running_server(options.bayesd, url=options.url) as url,
        httpx.Client(base_url=url, timeout=60, trust_env=False) as client,
    ):
        (speed if options.benchmark == "speed" else calibration)(client, cases, options)


if __name__ == "__main__":
    main()
