"""NumPyro's NUTS in 64 bits: a whole chain is one jitted scan, compiled once for all chains and seeds."""

from collections.abc import Callable
from time import perf_counter
from typing import Any

import jax
import numpy as np
import numpyro
from numpyro.infer import init_to_value
from numpyro.infer.hmc import hmc
from numpyro.infer.util import initialize_model

from benchmarks.samplers import numpyro_models
from benchmarks.samplers.data import prepared
from benchmarks.samplers.generators import Data
from benchmarks.samplers.models import MODELS
from benchmarks.samplers.run import DRAWS, Run

WARMUP = 1000

numpyro.enable_x64()


def prepare(model: str, data: Data) -> Callable[[int], Run]:
    start = perf_counter()
    chain = _compile_chain(getattr(numpyro_models, model), prepared(model, data), MODELS[model].peer_start)
    compile_seconds = perf_counter() - start

    def sample(seed: int) -> Run:
        keys = list(jax.random.split(jax.random.key(seed), MODELS[model].peer_chains))
        start = perf_counter()
        chains = [jax.block_until_ready(chain(key)) for key in keys]
        seconds = perf_counter() - start
        draws, diverging = jax.tree.map(lambda *parts: np.stack(parts), *chains)
        return Run(draws, compile_seconds, seconds, compile_seconds + seconds, int(diverging.sum()))

    return sample


def _compile_chain(model: Callable[[Data], None], data: Data, values: Data) -> Callable[[jax.Array], Any]:
    strategy = init_to_value(values={name: np.asarray(value) for name, value in values.items()})

    def chain(key: jax.Array) -> Any:
        start_key, chain_key = jax.random.split(key)
        # Inside the jit, or JAX would compile each operation of the search for a start on its own.
        start, potential, constrain, _ = initialize_model(start_key, model, model_args=(data,), init_strategy=strategy)
        initialise, transition = hmc(potential, algo="NUTS")

        def step(state: Any, _: None) -> Any:
            state = transition(state)
            return state, (state.z, state.diverging)

        state = initialise(start, WARMUP, trajectory_length=None, rng_key=chain_key)
        _, (positions, diverging) = jax.lax.scan(step, state, length=WARMUP + DRAWS)
        return jax.vmap(constrain)({name: z[WARMUP:] for name, z in positions.items()}), diverging[WARMUP:]

    return jax.jit(chain).lower(jax.random.key(0)).compile()
