"""Leave-one-out cross-validation by Pareto-smoothed importance sampling (Vehtari, Gelman and Gabry, 2017)."""

import math

import numpy as np
from pydantic import Field

from bayesd.analysis.finished import FinishedJob
from bayesd.analysis.observations import Observations, log_predictive_densities
from bayesd.compiler.distributions.base import JointDraws
from bayesd.core.errors import InputError, listed
from bayesd.core.limits import LIMITS
from bayesd.core.schema import Real, Result, ResultWarning, WarningCode
from bayesd.posterior.pareto import MAX_RELIABLE_K, smoothed

_MAX_DRAWS = 8000
_MIN_DRAWS = 400
_VALUES_IN_ALL = 200_000_000  # with many rows each has little weight, and needs fewer draws


class LooResult(Result):
    elpd_loo: Real = Field(description="The expected log density of new observations. Higher is better.")
    se: Real
    p_loo: Real = Field(description="The effective number of parameters.")
    pointwise: dict[str, list[Real]] = Field(description="Each observation's part of `elpd_loo`, by observed name.")
    pareto_k: dict[str, list[Real]] = Field(description="Above `good_k`, an observation's part is not reliable.")
    good_k: float
    rows: dict[str, list[int]] = Field(description="Where rows were dropped or picked: the data's row for each entry.")
    warnings: list[ResultWarning]


def efficiency_of(job: FinishedJob) -> float:
    """The draws' mean ESS, as a share of their number."""
    sizes = [summary["ess_bulk"] for summary in job.result["parameters"].values() if summary["ess_bulk"]]
    return float(np.mean(sizes)) / math.prod(job.draws.shape) if sizes else 1.0


def _left_out(observations: Observations, draws: JointDraws, efficiency: float) -> tuple[np.ndarray, np.ndarray, float]:
    """Give the log densities when left out, as (name, observation); each Pareto k; and the total when none is."""
    densities, shapes, within = np.empty((len(observations.by_name), len(observations))), np.empty(len(observations)), 0
    for part, logs in observations.log_likelihoods(draws, np.arange(len(observations))):
        joint = logs.sum(axis=0)
        weights, shapes[part] = smoothed(-joint, efficiency)
        densities[:, part] = log_predictive_densities(logs, weights)
        within += log_predictive_densities(joint[None], 1 / draws.count).sum()
    return densities, shapes, within


@np.errstate(all="ignore")
def loo(job: FinishedJob) -> LooResult:
    job.check_is_posterior_of_model()
    observations = Observations(job.lowered)
    count, warnings = len(observations), observations.warnings
    if count < 2:
        raise InputError(
            "Leaving one out needs a likelihood with a term for each observation, but this has one term or none, as a "
            'single `multi_normal` has. Compare such models with a job of "kind": "comparison".'
        )
    if count > LIMITS.max_left_out_rows:
        raise InputError(
            f"There are {count:,} observations; the limit max_left_out_rows is {LIMITS.max_left_out_rows:,}. "
            'Compare models of so many rows with a job of "kind": "comparison".'
        )
    joint_draws = job.joint_draws(int(np.clip(_VALUES_IN_ALL / count, _MIN_DRAWS, _MAX_DRAWS)))
    if (draws := joint_draws.count) < 100:
        raise InputError("Leaving one out needs at least 100 draws. Run the job with more `draws`.")
    efficiency = efficiency_of(job) if draws == math.prod(job.draws.shape) else 1.0
    observations.sum_out_discrete_unknowns()
    densities, shapes, within = _left_out(observations, joint_draws, efficiency)
    good_k = min(1 - 1 / math.log10(draws), MAX_RELIABLE_K)
    pointwise, by_name = densities.sum(axis=0), observations.by_name
    doubtful = [f"{name}[{row}]" for name, at in by_name.items() for row in observations.rows[at][shapes[at] > good_k]]
    rows = {name: observations.rows[at] for name, at in by_name.items()}
    if doubtful:
        message = (
            f"Pareto k is above {good_k:.2f} for {listed(doubtful)}: each moves the posterior so far that "
            '`elpd_loo` is too high. A job of "kind": "cross_validation" refits without them, and needs no such '
            "shortcut. Also check them for errors, or use heavier tails, as `student_t` has."
        )
        warnings.append(ResultWarning(code=WarningCode.HIGH_PARETO_K, message=message))
    return LooResult(
        elpd_loo=pointwise.sum(),
        se=math.sqrt(count * pointwise.var()),
        p_loo=within - pointwise.sum(),
        pointwise={name: row[at].tolist() for (name, at), row in zip(by_name.items(), densities, strict=True)},
        pareto_k={name: shapes[at].tolist() for name, at in by_name.items()},
        good_k=good_k,
        rows={name: numbers.tolist() for name, numbers in rows.items() if name in observations.partial},
        warnings=job.convergence_warnings + warnings,
    )
