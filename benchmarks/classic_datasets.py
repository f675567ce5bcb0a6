"""Fits the classic datasets of lme4, MASS and survival by formula, and compares the coefficients with R's.

Needs `Rscript` with those packages and jsonlite. Exits with 1 if a job fails to converge.
"""

import argparse
import json
import re
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import httpx

from benchmarks.server import add_server_options, running_server


def _plain(name: str) -> str:
    return re.sub(r"[\s_()]|^b_|factor", "", name)


def compared(client: httpx.Client, name: str, case: dict[str, Any]) -> bool:
    started = time.perf_counter()
    answer = client.post("/v1/jobs", params={"wait": 600}, json=case["request"] | {"seed": 1})
    seconds, result = time.perf_counter() - started, answer.json().get("result")
    if not result:
        print(f"| {name} | {answer.text[:500]} |")
        return False
    ours = {_plain(key): own for key, own in result["parameters"].items() if key.startswith("b_")}
    pairs = [
        (abs(ours[_plain(key)]["mean"] - estimate) / error, ours[_plain(key)]["sd"] / error)
        for key, estimate, error in zip(case["names"], case["estimates"], case["errors"], strict=True)
    ]
    gaps, widths = zip(*pairs, strict=True)
    warnings = ", ".join(each["code"] for each in result["warnings"])
    print(
        f"| {name} | {case['request']['family']} | {seconds:.2f} | {max(gaps):.2f} "
        f"| {min(widths):.2f} to {max(widths):.2f} | {warnings} |"
    )
    return bool(result["converged"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_server_options(parser)
    options = parser.parse_args()
    cases = json.loads(subprocess.check_output(["Rscript", Path(__file__).with_suffix(".R")]))
    print("| dataset | family | seconds | largest gap, in R's standard errors | sd over R's error | warnings |")
    print("| --- " * 6 + "|")
    with running_server(options.bayesd, url=options.url) as url:
        client = httpx.Client(base_url=url, timeout=620, trust_env=False)
        converged = [compared(client, name, case) for name, case in cases.items()]
    sys.exit(not all(converged))


if __name__ == "__main__":
    main()
