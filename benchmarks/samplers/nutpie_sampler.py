"""PyMC models sampled by nutpie, with its default length of warm-up."""

from collections.abc import Callable
from time import perf_counter
from typing import Any

import nutpie
import pymc as pm

from benchmarks.samplers import pymc_models
from benchmarks.samplers.data import prepared
from benchmarks.samplers.generators import Data
from benchmarks.samplers.models import MODELS, TOO_WIDE_FOR_LOW_RANK
from benchmarks.samplers.run import DRAWS, NoProgram, Run

# Both metrics share one compilation: a second would be served from PyTensor's cache and look too quick.
_compiled: dict[str, tuple[Any, float]] = {}


def prepare(model: str, data: Data, *, low_rank: bool) -> Callable[[int], Run]:
    if not hasattr(pymc_models, model) or (low_rank and model in TOO_WIDE_FOR_LOW_RANK):
        raise NoProgram
    if model not in _compiled:
        start = perf_counter()
        options = {"initial_points": own, "jitter_rvs": set()} if (own := MODELS[model].peer_start) else {}
        with pm.Model() as pymc_model:
            getattr(pymc_models, model)(prepared(model, data))
        _compiled[model] = nutpie.compile_pymc_model(pymc_model, **options), perf_counter() - start
    compiled, compile_seconds = _compiled[model]

    def sample(seed: int) -> Run:
        start = perf_counter()
        sampler = nutpie.sample(
            compiled,
            chains=MODELS[model].peer_chains,
            draws=DRAWS,
            cores=1,
            seed=seed,
            adaptation="low_rank" if low_rank else "diag",
            save_warmup=False,
            progress_bar=False,
            blocking=False,
        )
        # The two halves of `sampler.wait()`, so that conversion to ArviZ does not count as sampling.
        sampler._sampler.wait(None)
        sampling_seconds = perf_counter() - start
        trace = sampler._extract(sampler._sampler.take_results())
        total_seconds = perf_counter() - start
        return Run(
            draws={name: values.to_numpy() for name, values in trace.posterior.items()},
            compile_seconds=compile_seconds,
            sampling_seconds=sampling_seconds,
            new_model_seconds=compile_seconds + total_seconds,
            divergences=int(trace.sample_stats["diverging"].sum()),
        )

    return sample
