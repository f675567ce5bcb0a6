"""Checks generated models by invariance and against a separate simulator, and prints the counts.

python -m benchmarks.invariance --count 2000
"""

import argparse
from collections import Counter
from functools import partial
from multiprocessing import get_context

from benchmarks.invariance.cases import Case
from benchmarks.invariance.checks import CHECKS
from benchmarks.invariance.run import FAULTS, kind_of, outcomes_of


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=2000)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--checks", nargs="+", choices=list(CHECKS), help="run only these, on every case")
    parser.add_argument("--processes", type=int, default=1)
    options = parser.parse_args()
    seeds = range(options.first, options.first + options.count)
    verdicts, refusals, features = {name: Counter() for name in ("fit", *CHECKS)}, Counter(), Counter()
    with get_context("spawn").Pool(options.processes) as pool:
        for seed, outcomes in zip(seeds, pool.imap(partial(outcomes_of, only=options.checks), seeds), strict=True):
            features.update(Case(seed).features)
            for check, verdict, detail in outcomes:
                verdicts[check][verdict] += 1
                if verdict.startswith("refused"):
                    refusals[kind_of(detail)] += 1
                if verdict in FAULTS:
                    print(f"seed {seed}, {check}: {verdict}: {detail} {Case(seed).features}", flush=True)
    print("\nCases with each feature:", ", ".join(f"{name} {count}" for name, count in features.most_common()))
    total = sum(verdicts.values(), Counter())
    for check, counts in (verdicts | {"all": total}).items():
        print(f"{check}:", ", ".join(f"{count} {verdict}" for verdict, count in counts.most_common()) or "not run")
    for kind, count in refusals.most_common():
        print(f"{count} refused: {kind}")
    raise SystemExit(any(total[verdict] for verdict in FAULTS))


if __name__ == "__main__":
    main()
