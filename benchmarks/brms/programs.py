"""Has brms write its programs, runs them on stanli, and has brms summarise the draws."""

import json
import subprocess
import time
from pathlib import Path
from typing import Any

_HERE = Path(__file__).parent
_CHAINS, _DRAWS = 4, 1000
# The least of CmdStan's comments with which RStan reads a file of draws.
_HEADER = """# model = brms
# method = sample
#   num_samples = {draws}
#   num_warmup = {draws}
#   save_warmup = 0
#   thin = 1
#   algorithm = hmc
#   engine = nuts
#   metric = diag_e
# id = {chain}
# seed = 1
"""
_FOOTER = "#  Elapsed Time: 0 seconds (Warm-up)\n#  0 seconds (Sampling)\n#  0 seconds (Total)\n"


def write_programs(folder: Path, names: list[str]) -> list[str]:
    return subprocess.check_output(["Rscript", _HERE / "programs.R", folder, *names], text=True).splitlines()


def _write_draws(folder: Path, names: list[str], draws: Any) -> None:
    import numpy as np

    columns = ",".join(["lp__", *(name.replace("[", ".").replace(",", ".").rstrip("]") for name in names)])
    for chain, rows in enumerate(draws, 1):
        header = _HEADER.format(draws=_DRAWS, chain=chain) + columns + "\n# Adaptation terminated"
        table = np.column_stack([np.zeros(len(rows)), rows])
        np.savetxt(
            folder / f"chain{chain}.csv", table, "%.12g", ",", header=header, footer=_FOOTER.strip(), comments=""
        )


def run_program(folder: Path, seed: int) -> dict[str, Any]:
    """Sample with brms's default settings, one chain after another."""
    import stanli

    started = time.perf_counter()
    model = stanli.Model(stan_file=folder / "model.stan", data=json.loads((folder / "data.json").read_text()))
    compiled = time.perf_counter()
    radius = json.loads((folder / "case.json").read_text())["init"]
    fit = model.sample(
        chains=_CHAINS, seed=seed, warmup=_DRAWS, samples=_DRAWS, parallel_chains=1, refresh=0, init_radius=radius
    )
    finished = time.perf_counter()
    _write_draws(folder, list(fit.names), fit.draws())
    subprocess.run(["Rscript", _HERE / "summaries.R", folder], check=True)
    for chain in folder.glob("chain*.csv"):
        chain.unlink()
    summary: dict[str, Any] = json.loads((folder / "summary.json").read_text())
    timings = {"seconds": finished - compiled, "whole_seconds": finished - started}
    return summary | timings | {"divergences": int(sum(fit.divergences))}
