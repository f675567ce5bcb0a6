"""stanli, which runs the programs in `stan/` with no C++ build. It is timed in process, from text to summary."""

from collections.abc import Callable
from time import perf_counter

import numpy as np
import stanli

from benchmarks.samplers.data import for_stan, stan_program
from benchmarks.samplers.generators import Data
from benchmarks.samplers.models import MODELS, TOO_WIDE_FOR_DENSE
from benchmarks.samplers.run import DRAWS, NoProgram, Run


def prepare(model: str, data: Data, *, metric: str) -> Callable[[int], Run]:
    if metric == "dense_e" and model in TOO_WIDE_FOR_DENSE:
        raise NoProgram
    source, given = (
        stan_program(model).read_text(),
        {k: np.asarray(it).tolist() for k, it in for_stan(model, data).items()},
    )

    def sample(seed: int) -> Run:
        start = perf_counter()
        program = stanli.Model(stan_code=source, data=given, fast_math=True)
        compiled = perf_counter()
        chains = MODELS[model].peer_chains
        fit = program.sample(chains=chains, seed=seed, samples=DRAWS, parallel_chains=1, refresh=0, metric=metric)
        sampled = perf_counter()
        fit.summary()
        return Run(
            new_model_seconds=perf_counter() - start,
            draws={name: fit.draws(name) for name in MODELS[model].parameters},
            compile_seconds=compiled - start,
            sampling_seconds=sampled - compiled,
            divergences=int(sum(fit.divergences)),
        )

    return sample
