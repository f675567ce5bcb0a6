"""What a worker does for each kind of job in `jobs.kinds`."""

from collections.abc import Callable
from typing import Any

from bayesd.draws import Draws
from bayesd.evidence.run import run_evidence
from bayesd.fitting.fit import run_fit
from bayesd.long_run import RunResult
from bayesd.runtime import Runtime
from bayesd.sampling.run import run_mcmc

# Takes the kind's spec. The draws are None for a kind that has none.
Task = Callable[[Any, Runtime], tuple[RunResult, Draws | None]]

TASKS: dict[str, Task] = {"mcmc": run_mcmc, "fit": run_fit, "evidence": run_evidence}
