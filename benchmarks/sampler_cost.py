"""CPU time and gradients of default jobs, in process: `python -m benchmarks.sampler_cost`.

To compare two versions, save the figures of one with `--output`, and give that file to the other as `--baseline`.
This file can be run against another checkout: `PYTHONPATH=CHECKOUT python -P benchmarks/sampler_cost.py`.
"""

import argparse
import json
import time
from pathlib import Path
from statistics import fmean, geometric_mean

import numpy as np

from bayesd.entry_points.mcmc import run_mcmc
from bayesd.entry_points.warm import warm_up
from bayesd.execution.runtime import Runtime
from bayesd.inference.sampling.schema import McmcRequest
from benchmarks.samplers.data import load
from benchmarks.samplers.models import MODELS

HIERARCHICAL = (
    *("eight_schools", "radon", "hierarchical_logistic", "election", "nile", "stochastic_volatility"),
    *("measurement_error", "horseshoe", "loss_curves", "theophylline", "item_response"),
)


def measure(name: str, seeds: int, cases: Path | None) -> dict[str, float]:
    """Give the means over the seeds."""
    data = {column: np.asarray(values).tolist() for column, values in load(name, cases)[0].items()}
    requests = [McmcRequest(model=list(MODELS[name].text), data=data, seed=seed) for seed in range(seeds)]
    started = time.process_time()
    results = [run_mcmc(request, Runtime())[0] for request in requests]
    return {
        "seconds": (time.process_time() - started) / seeds,
        "gradients": fmean(result.diagnostics.gradient_evaluations for result in results),
        "converged": fmean(result.converged for result in results),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=HIERARCHICAL)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--cases", type=Path, help="a folder of cases with real data (default: generated data)")
    parser.add_argument("--output", type=Path)
    parser.add_argument("--baseline", type=Path)
    options = parser.parse_args()
    baseline = json.loads(options.baseline.read_text()) if options.baseline else {}
    warm_up()
    print("| model | converged | CPU seconds | gradients | seconds / baseline | gradients / baseline |")
    print("| --- | ---: | ---: | ---: | ---: | ---: |")
    figures, time_ratios = {}, []
    for name in options.models:
        found = figures[name] = measure(name, options.seeds, options.cases)
        cells = [name, f"{found['converged']:.0%}", f"{found['seconds']:.3f}", f"{found['gradients']:,.0f}"]
        if name in baseline:
            time_ratios.append(found["seconds"] / baseline[name]["seconds"])
            cells += [f"{time_ratios[-1]:.2f}", f"{found['gradients'] / baseline[name]['gradients']:.2f}"]
        print("|", " | ".join(cells), "|", flush=True)
    if time_ratios:
        print(f"\nSeconds against the baseline, geometric mean: {geometric_mean(time_ratios):.2f}")
    if options.output:
        options.output.write_text(json.dumps(figures))


if __name__ == "__main__":
    main()
