"""Compare bayesd with nutpie, NumPyro, CmdStan and stanli: one core, the same data, 4 chains of 1,000 kept draws."""

import argparse
import json
import math
import sys
import tempfile
from pathlib import Path

import httpx

from benchmarks.samplers import machine, table
from benchmarks.samplers.comparison import Record
from benchmarks.samplers.models import DYNAMIC, HARD, MEASURED, MODELS, PRIMER, WITHOUT_SHORTCUT
from benchmarks.server import add_server_options, running_server

PEERS = ("nutpie", "nutpie-low-rank", "numpyro")


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.samplers", description=__doc__)
    parser.add_argument("--cases", type=Path, help="a folder with cases/posteriordb.json and data/ (default: generate)")
    parser.add_argument("--models", nargs="+", choices=[name for name in MODELS if name != PRIMER], default=MEASURED)
    parser.add_argument("--dynamic", action="store_const", dest="models", const=DYNAMIC, help="run the series and ODEs")
    parser.add_argument("--hard", action="store_const", dest="models", const=HARD, help="run the six hard kinds")
    parser.add_argument(
        "--without-shortcut",
        action="store_const",
        dest="models",
        const=WITHOUT_SHORTCUT,
        help="run the models that have no sufficient statistics",
    )
    parser.add_argument(
        "--peers",
        nargs="*",
        choices=(*PEERS, "cmdstan", "stanli", "stanli-dense"),
        default=PEERS,
        help="give none to run bayesd alone",
    )
    parser.add_argument("--seeds", type=int, default=3, help="how many seeds to take the median of (default: 3)")
    parser.add_argument(
        "--repeat-under",
        type=float,
        default=math.inf,
        metavar="SECONDS",
        help="skip the remaining seeds after a run that samples for longer than this",
    )
    parser.add_argument("--core", type=int, help="the core to run on (default: the last)")
    parser.add_argument("--output", type=Path, help="write every measurement to this JSON file as it is made")
    parser.add_argument("--plot", type=Path, help="draw the comparison in this PNG file")
    add_server_options(parser)
    options = parser.parse_args()
    if options.seeds < 1:
        parser.error("--seeds must be at least 1")
    if options.cases and not (options.cases / "cases" / "posteriordb.json").is_file():
        parser.error(f"{options.cases} has no cases/posteriordb.json")
    return options


def run(options: argparse.Namespace, core: int | None) -> list[Record]:
    from benchmarks.samplers.measure import measurements, sampler_named  # loads NumPy, so only once confined

    records: list[Record] = []
    report = {**machine.describe(), "pinned_core": core, "own_server": not options.url, "measurements": records}
    with (
        running_server(options.bayesd, url=options.url, env={"BAYESD_THREADS": "1"}) as url,  # inherits the core
        httpx.Client(base_url=url, timeout=120, trust_env=False) as client,
    ):
        samplers = {name: sampler_named(name, client) for name in ("bayesd", *options.peers)}
        seeds = range(1, options.seeds + 1)
        for record in measurements(samplers, options.models, seeds, options.cases, options.repeat_under):
            records.append(record)
            outcome = record.get("error") or f"seed {record['seed']}, {record['sampling_seconds']:.3g} s"
            print(f"{record['model']}, {record['sampler']}: {outcome}", file=sys.stderr)
            if options.output:
                options.output.write_text(json.dumps(report, indent=1) + "\n")
    return records


def main() -> int:
    options = parse_options()
    with tempfile.TemporaryDirectory(prefix="peer-cache-") as cache:
        core = machine.confine(options.core, Path(cache))
        if core is None:
            print("This system cannot pin a process to a core: only thread counts are limited.", file=sys.stderr)
        records = run(options, core)
    print(table.markdown(records))
    if options.plot:
        from benchmarks.samplers import plot

        plot.draw(records, options.plot)
    return int(any("error" in record for record in records))


if __name__ == "__main__":
    sys.exit(main())
