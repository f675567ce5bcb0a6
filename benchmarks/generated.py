"""Calibration on generated ordinary models: `python -m benchmarks.generated --runs 2280 --output runs.jsonl`.

Each model is fitted with default options. Nearly all runs must converge, and in those the true values must rank
uniformly among the draws, also at the two ends of every scale, which is where a funnel hides.
"""

import argparse
import json
import math
import time
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from multiprocessing import Pool
from pathlib import Path
from typing import Any

import numpy as np
from scipy import stats

from bayesd.analysis.prediction import PredictRequest, predict
from bayesd.core.errors import InputError
from bayesd.entry_points.mcmc import run_mcmc
from bayesd.execution.runtime import Runtime
from bayesd.inference.sampling.schema import McmcRequest
from benchmarks.calibration import uniformity
from benchmarks.hard_models import hard_model
from benchmarks.ordinary_models import Case, ordinary_model
from benchmarks.series_models import HORIZON, series_model

RANKED_DRAWS = 399  # of an effective thousand, so nearly independent
MIN_CONVERGED = 0.98
LEVEL = 0.01
INTERRUPTED = "interrupted"
Run = dict[str, Any]


def fitted(
    number: int, seed: int = 0, patience: float = math.inf, generate: Callable[[int, int], Case] = ordinary_model
) -> Run:
    """A run that takes more than `patience` seconds of processor time is interrupted, and counts as not converged."""

    case, started, rng = generate(number, seed), time.process_time(), np.random.default_rng([seed, number, 1])
    run: Run = {"number": number, **case.traits, "converged": False, "ranks": {}, "medians": {}}

    def watch(*_: object) -> None:
        if time.process_time() - started > patience:
            raise TimeoutError

    try:
        request = McmcRequest(model=case.lines, data=case.data, seed=number, **case.options)
        result, draws = run_mcmc(request, Runtime(report=watch))
    except TimeoutError:
        return run | {"warnings": [INTERRUPTED], "seconds": patience}
    except InputError as error:
        return run | {"warnings": [f"refused: {error}"], "seconds": time.process_time() - started}
    for name, truth in case.truths.items():
        values = draws.element(name).ravel()
        below = (values[np.linspace(0, len(values) - 1, RANKED_DRAWS).astype(int)] < truth).sum()
        run["ranks"][name] = (below + rng.random()) / (RANKED_DRAWS + 1)
    if case.future:
        asked = PredictRequest(
            data=case.new_rows, steps=HORIZON, quantities={"total": "sum(y)"}, draws=RANKED_DRAWS, seed=number
        )
        forecast = predict(draws.fitted_model(), asked).draws
        for name, truth in case.future.items():
            below, ties = (np.sum(compare(forecast[name], truth)) for compare in (np.less, np.equal))
            run["ranks"][f"forecast {name}"] = (below + (ties + 1) * rng.random()) / (RANKED_DRAWS + 1)
    run["medians"] = {name: result.parameters[name].median / unit for name, unit in case.scales.items()}
    warnings = [warning.code.value for warning in result.warnings]
    return run | {"converged": result.converged, "warnings": warnings, "seconds": time.process_time() - started}


def _tenth(ranks: np.ndarray) -> float:
    """A p-value for the ranks below a tenth: for their number, and for their spread within it."""
    inside = ranks[ranks < 0.1] / 0.1
    of_count = stats.binomtest(len(inside), len(ranks), 0.1).pvalue
    return min(2 * min(of_count, uniformity(inside[:, None]) if len(inside) else 1), 1)


def rank_tests(runs: list[Run]) -> Iterator[tuple[str, str, int, float]]:
    """The quantity, the test, the runs in it and its p-value."""
    converged = [run for run in runs if run["converged"]]
    for name in dict.fromkeys(name for run in converged for name in run["ranks"]):
        own = [run for run in converged if name in run["ranks"]]
        ranks = np.array([run["ranks"][name] for run in own])
        yield name, "all ranks", len(own), uniformity(ranks[:, None])
        if name in own[0]["medians"]:
            yield name, "lowest tenth of ranks", len(own), _tenth(ranks)
            yield name, "highest tenth of ranks", len(own), _tenth(1 - ranks)
            # By the estimate, since choosing runs by the true value would bend the ranks of a right sampler too.
            by_size, tenth = ranks[np.argsort([run["medians"][name] for run in own])], -(-len(own) // 10)
            yield name, "smallest tenth of estimates", tenth, uniformity(by_size[:tenth, None])
            yield name, "largest tenth of estimates", tenth, uniformity(by_size[-tenth:, None])


def report(runs: list[Run]) -> bool:
    """Print the findings; gives whether they pass."""
    share, tests = np.mean([run["converged"] for run in runs]), list(rank_tests(runs))
    median, slow = np.quantile([run["seconds"] for run in runs], [0.5, 0.95])
    print(f"{share:.1%} of {len(runs)} runs converged. Seconds: median {median:.2f}, 95th percentile {slow:.1f}.")
    failed = [run for run in runs if not run["converged"]]
    for trait in (trait for trait in ("kind", "likelihood", "effects", "peaks") if trait in runs[0]):
        print(f"Not converged, by {trait}: {dict(Counter(run[trait] for run in failed).most_common())}")
    for name in [name for name in runs[0]["ranks"] if name.startswith("forecast")]:
        ranks = np.array([run["ranks"][name] for run in runs if run["converged"]])
        print(f"The 90% interval of {name} covers {np.mean(abs(ranks - 0.5) < 0.45):.1%}.")
    print("\n| quantity | test | runs | p |\n| --- | --- | ---: | ---: |")
    for name, test, count, p_value in tests:
        print(f"| {name} | {test} | {count} | {p_value:.2g} |")
    adjusted = min(min(p_value for *_, p_value in tests) * len(tests), 1)
    print(f"\nThe smallest p, times the {len(tests)} tests: {adjusted:.2g}")
    return bool(share >= MIN_CONVERGED and adjusted > LEVEL)


def main() -> int:
    parser = argparse.ArgumentParser(description="Simulation-based calibration on generated models.")
    parser.add_argument("--runs", type=int, default=2280)
    for name, generate, text in (
        ("--series", series_model, "generate series, and rank their forecasts too"),
        ("--hard", hard_model, "generate the six kinds of benchmarks/hard_models.py"),
    ):
        parser.add_argument(
            name, action="store_const", dest="generate", const=generate, default=ordinary_model, help=text
        )
    parser.add_argument("--step", type=int, default=1, help="fit only every so many of them")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--processes", type=int, default=2)
    parser.add_argument("--patience", type=float, default=math.inf, help="seconds after which a run counts as failed")
    parser.add_argument("--output", type=Path, required=True, help="a line for each run; those there are not repeated")
    options = parser.parse_args()
    options.output.touch()
    runs = {run["number"]: run for run in map(json.loads, options.output.read_text().splitlines())}
    done = {n for n, run in runs.items() if run["warnings"] != [INTERRUPTED] or run["seconds"] >= options.patience}
    # Shuffled, so that a part of the runs is a fair sample of all.
    left = [
        n for n in np.random.default_rng(0).permutation(range(0, options.runs, options.step)).tolist() if n not in done
    ]
    with Pool(options.processes) as pool, options.output.open("a") as file:
        for run in pool.imap_unordered(
            partial(fitted, seed=options.seed, patience=options.patience, generate=options.generate), left
        ):
            runs[run["number"]] = run
            print(json.dumps(run), file=file, flush=True)
    return int(not report(list(runs.values())))


if __name__ == "__main__":
    raise SystemExit(main())
