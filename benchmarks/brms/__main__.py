"""Fits formulas with default options, and runs brms's programs for the same models and priors on stanli, on one core.

Needs `Rscript` with brms, marginaleffects, collapse, splines2, lme4 and jsonlite. Exits with 1 if a job does not
converge, or if an answer differs from brms's.
"""

import argparse
import json
import statistics
import sys
import tempfile
import time
from pathlib import Path

import httpx

from benchmarks.brms.comparison import Comparison, compared
from benchmarks.brms.programs import run_program, write_programs
from benchmarks.samplers import machine
from benchmarks.server import add_server_options, running_server

_WORST = 5


def _compare(client: httpx.Client, folder: Path, seed: int) -> Comparison:
    case, kept = json.loads((folder / "case.json").read_text()), folder / "brms.json"
    if not kept.exists():
        kept.write_text(json.dumps(run_program(folder, seed)))
    started = time.perf_counter()
    answer = client.post("/v1/jobs", params={"wait": 600}, json=case["request"] | {"seed": seed})
    seconds, job = time.perf_counter() - started, answer.json()
    if not job.get("result"):
        raise RuntimeError(answer.text[:500])
    return compared(client, folder.name, case, job, seconds, json.loads(kept.read_text()))


def _row(comparison: Comparison) -> str:
    gaps, unit = (comparison.sds, "sd") if comparison.sds else (comparison.errors, "errors")
    worst = max(gaps, key=lambda name: gaps[name])
    cells = [
        comparison.name,
        f"{gaps[worst]:.1f} {unit} in {worst}{'' if comparison.agrees else ', DIFFERS'}",
        *(f"{speed:,.0f}" for speed in comparison.speeds),
        f"{comparison.speedup:.1f}",
        *(f"{seconds:.2f}" for seconds in comparison.seconds),
        f"{comparison.their_r_hat:.2f}",
        ", ".join(comparison.warnings + ["NOT CONVERGED"] * (not comparison.converged)),
    ]
    return f"| {' | '.join(cells)} |"


def _report(comparisons: list[Comparison]) -> None:
    errors = [gap for comparison in comparisons for gap in comparison.errors.values()]
    slowest = sorted(comparisons, key=lambda comparison: comparison.speedup)[:_WORST]
    print(
        f"\n{len(comparisons)} formulas: {sum(it.converged for it in comparisons)} converge, "
        f"{sum(it.agrees for it in comparisons)} agree, {sum(it.has_effects for it in comparisons)} have effects.\n"
        f"{len(errors)} means: root mean square gap {statistics.fmean(gap**2 for gap in errors or [0]) ** 0.5:.2f} "
        f"Monte Carlo errors, largest {max(errors, default=0):.1f}.\n"
        f"ESS a second: {statistics.geometric_mean(it.speedup for it in comparisons):.1f} times brms's; at worst "
        f"{', '.join(f'{it.name} {it.speedup:.1f}' for it in slowest)}.\n"
        f"Seconds in all: {statistics.geometric_mean(it.seconds[1] / it.seconds[0] for it in comparisons):.1f} times "
        "fewer."
    )


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.brms", description=__doc__)
    parser.add_argument("names", nargs="*", help="of cases in cases.R (default: all)")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--folder", type=Path, help="keep brms's results here, and use those that it has")
    add_server_options(parser)
    options = parser.parse_args()
    comparisons, failures = [], 0
    with tempfile.TemporaryDirectory(prefix="brms-") as temporary:
        machine.confine(None, Path(temporary))
        names = write_programs(folder := options.folder or Path(temporary), options.names)
        print("| formula | largest gap | ESS/s | brms | ratio | seconds | brms | brms's R-hat | warnings |")
        print("| --- " * 9 + "|")
        with (
            running_server(options.bayesd, url=options.url, env={"BAYESD_THREADS": "1"}) as url,
            httpx.Client(base_url=url, timeout=620, trust_env=False) as client,
        ):
            for name in names:
                try:
                    comparisons.append(_compare(client, folder / name, options.seed))
                    print(_row(comparisons[-1]), flush=True)
                except (RuntimeError, KeyError) as error:
                    print(f"| {name} | FAILED: {error!r} |", flush=True)
                    failures += 1
    if comparisons:
        _report(comparisons)
    return int(bool(failures) or not all(it.converged and it.agrees for it in comparisons))


if __name__ == "__main__":
    sys.exit(main())
