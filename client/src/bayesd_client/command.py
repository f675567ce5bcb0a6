"""`bayesd-run`: samples a model file on a data file and prints the table."""

import argparse
import contextlib
import json
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path

from bayesd_client import BayesdError, Client, ConvergenceWarning, Job, ServiceError

FAILED, NOT_CONVERGED, INTERRUPTED = 1, 3, 130
JOB_OPTIONS = ("seed", "chains", "draws", "level", "max_seconds", "missing")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="bayesd-run",
        description="Samples a model on a bayesd service and prints the table. An API key is read from BAYESD_API_KEY.",
        epilog="Exit status: 0 converged, 1 failed, 2 wrong arguments, 3 not converged.",
    )
    add = parser.add_argument
    add("model", type=Path, help="a text file with the model")
    add("data", type=Path, nargs="?", help="a CSV, TSV, xlsx, Parquet or Arrow file")
    add("--url", help="the service; by default BAYESD_URL, or http://localhost:8000")
    add("--seed", type=int, help="makes the run repeatable")
    add("--chains", type=int, help="by default 4")
    add("--draws", type=int, help="for each chain; by default it runs until it has converged")
    add("--level", type=float, help="the mass of the intervals; by default 0.95")
    add("--max-seconds", type=float, help="stop after this long")
    add("--missing", choices=["error", "drop", "impute"], help="what to do with rows that have a missing value")
    add("--report", type=Path, metavar="FILE", help="also write the HTML report")
    add("--json", action="store_true", help="print the whole result as JSON")
    return parser


def _sample(client: Client, model: str, arguments: argparse.Namespace) -> Job:
    options = {name: value for name in JOB_OPTIONS if (value := getattr(arguments, name)) is not None}
    with contextlib.ExitStack() as cleanup:
        dataset = client.upload(arguments.data) if arguments.data else None
        if dataset:
            cleanup.callback(dataset.delete)  # the job keeps its own copy
            for warning in dataset.warnings:
                print(f"{arguments.data}: warning: {warning['message']}", file=sys.stderr)
        job = client.sample(model, dataset, wait=False, **options)
    try:
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # the table says so
            return job.wait()
    except KeyboardInterrupt:
        job.cancel()
        raise


def _located(error: ServiceError, path: Path, model: str) -> str:
    """Format errors as compilers do, so that editors can jump to the line."""
    lines = []
    for fault in error.errors:
        if fault["pointer"].startswith("/model") and (line := fault.get("line")):
            column = fault.get("column") or 1
            text = "".join(model.split("\n")[line - 1 : line]).replace("\t", " ")
            lines += [f"{path}:{line}:{column}: {fault['message']}", f"    {text}", f"    {'^':>{column}}"]
        else:
            where = f" ({fault['pointer']})" if fault["pointer"] else ""
            lines.append(f"bayesd-run: {fault['message']}{where}")
    return "\n".join(lines) or f"bayesd-run: {error}"


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    model = ""
    try:
        model = arguments.model.read_text(encoding="utf-8-sig", errors="replace")
        with Client(arguments.url) as client:
            job = _sample(client, model, arguments)
            print(json.dumps(job.result) if arguments.json else f"{job}\njob: {job.id}")
            if arguments.report:
                job.report(arguments.report)
            return 0 if job.converged else NOT_CONVERGED
    except ServiceError as error:
        message = _located(error, arguments.model, model)
        print(message.replace('send "missing": "drop"', "pass `--missing drop`"), file=sys.stderr)
    except (BayesdError, OSError, ValueError) as error:
        print(f"bayesd-run: {error}", file=sys.stderr)
    except KeyboardInterrupt:
        return INTERRUPTED
    return FAILED
