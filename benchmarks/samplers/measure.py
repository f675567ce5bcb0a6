"""Run each sampler on each model and judge its draws."""

import sys
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import arviz
import httpx

from benchmarks.samplers import bayesd_sampler, data
from benchmarks.samplers.models import MODELS, PRIMER
from benchmarks.samplers.run import CHAINS, DRAWS, NoProgram, Run, Sampler


def sampler_named(name: str, client: httpx.Client) -> Sampler:
    # Peers are imported on demand: each takes seconds to load, and need not be installed unless asked for.
    if name == "bayesd":
        return partial(bayesd_sampler.prepare, client=client)
    if name == "numpyro":
        from benchmarks.samplers import numpyro_sampler

        return numpyro_sampler.prepare
    if name.startswith("stanli"):
        from benchmarks.samplers import stanli_sampler

        return partial(stanli_sampler.prepare, metric="dense_e" if name == "stanli-dense" else "diag_e")
    if name == "cmdstan":
        from benchmarks.samplers import cmdstan_sampler

        return cmdstan_sampler.prepare
    from benchmarks.samplers import nutpie_sampler

    return partial(nutpie_sampler.prepare, low_rank=name == "nutpie-low-rank")


def measurements(
    samplers: dict[str, Sampler], models: Sequence[str], seeds: Sequence[int], cases: Path | None, repeat_under: float
) -> Iterator[dict[str, Any]]:
    """Yield a record for each run. Samplers take turns on a model, so a drift in the machine's speed hits all."""
    for name, sampler in samplers.items():
        print(f"priming {name}", file=sys.stderr)
        sampler(PRIMER, data.load(PRIMER, None)[0])(0)
    for model in models:
        values, source = data.load(model, cases)
        for name, sampler in samplers.items():
            label = {"model": model, "sampler": name, "data": source}
            try:
                sample = sampler(model, values)
                for seed in seeds:
                    run = sample(seed)
                    yield {**label, "seed": seed, **_judge(run, MODELS[model].parameters)}
                    if run.sampling_seconds > repeat_under:
                        break
            except NoProgram:
                continue
            except Exception as error:  # one failure must not cost the rest of a long run
                yield {**label, "error": f"{type(error).__name__}: {error}"}


def _judge(run: Run, parameters: Sequence[str]) -> dict[str, Any]:
    posterior = arviz.dict_to_dataset({name: run.draws[name] for name in parameters})
    ess = min(float(values.min()) for values in arviz.ess(posterior, method="bulk").values())
    chains = posterior.sizes["chain"]
    halves = {name: run.draws[name].reshape(2 * chains, DRAWS // 2, -1) for name in parameters}  # for a lone chain
    r_hats = arviz.rhat(posterior if chains > 1 else arviz.dict_to_dataset(halves))
    return {
        "ess": ess,
        "ess_per_second": ess / run.sampling_seconds,
        "r_hat": max(float(values.max()) for values in r_hats.values()),
        "divergences": run.divergences,
        "compile_seconds": run.compile_seconds,
        "sampling_seconds": run.sampling_seconds,
        "new_model_seconds": run.new_model_seconds + (CHAINS / chains - 1) * run.sampling_seconds,
        # To check that the samplers were given the same posterior.
        "first_element_means": {name: float(run.draws[name].mean(axis=(0, 1)).flat[0]) for name in parameters},
        **run.details,
    }
