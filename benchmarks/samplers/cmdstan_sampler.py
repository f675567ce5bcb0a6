"""CmdStan with its defaults, on the programs in `stan/`. `CMDSTAN` names its folder."""

import re
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path
from time import perf_counter

import cmdstanpy

from benchmarks.samplers.data import for_stan, stan_program
from benchmarks.samplers.generators import Data
from benchmarks.samplers.models import MODELS
from benchmarks.samplers.run import DRAWS, Run


def _seconds_in(file: str) -> float:
    """Stan's own figure leaves out starting the program and reading its draws."""
    (seconds,) = re.findall(r"([\d.]+) seconds \(Total\)", Path(file).read_text())
    return float(seconds)


def prepare(model: str, data: Data) -> Callable[[int], Run]:
    source, folder = stan_program(model), tempfile.TemporaryDirectory()
    start = perf_counter()
    program = cmdstanpy.CmdStanModel(stan_file=shutil.copy(source, folder.name), stanc_options={"O1": True})
    compile_seconds = perf_counter() - start
    given, chains = for_stan(model, data), MODELS[model].peer_chains

    def sample(seed: int) -> Run:
        start = perf_counter()
        fit = program.sample(
            given,
            chains=chains,
            parallel_chains=1,
            iter_sampling=DRAWS,
            seed=seed,
            inits=MODELS[model].peer_start or None,
            output_dir=folder.name,
            show_progress=False,
        )
        variables = {name: fit.stan_variable(name) for name in MODELS[model].parameters}
        return Run(
            draws={name: variable.reshape(chains, DRAWS, *variable.shape[1:]) for name, variable in variables.items()},
            compile_seconds=compile_seconds,
            sampling_seconds=sum(map(_seconds_in, fit.csv_files)),
            new_model_seconds=compile_seconds + perf_counter() - start,
            divergences=int(fit.divergences.sum()),
        )

    return sample
