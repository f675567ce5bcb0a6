"""A `cross_validation` job with a `horizon`: the fit of one origin, and the joining of all."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from bayesd.analysis.backtest import Backtest
from bayesd.compiler.formula.lowering import lower_problem
from bayesd.core.long_run import of_all_parts, seed_of_part
from bayesd.core.problem import Problem
from bayesd.entry_points.cross_validation import CrossValidationRequest, CrossValidationResult, warnings_of_folds
from bayesd.entry_points.mcmc import run_mcmc
from bayesd.execution.runtime import Runtime
from bayesd.fitted.building import FittedDraws
from bayesd.inference.sampling.schema import McmcRequest


def backtest_of(request: CrossValidationRequest, problem: Problem) -> Backtest:
    assert request.horizon
    return Backtest(lower_problem(problem), problem, request.folds, request.horizon)


def _result(
    request: CrossValidationRequest, backtest: Backtest, densities: np.ndarray, **run: Any
) -> CrossValidationResult:
    """`densities` is (outcome, row), with NaN for what was not scored."""
    is_scored, names = ~np.isnan(densities), backtest.lowered.outcomes
    values, leads = np.nansum(densities, axis=0)[is_scored.any(axis=0)], backtest.lead_of_rows[is_scored.any(axis=0)]
    # The errors of one forecast go together, so the folds are the independent units.
    sums = np.bincount(backtest.fold_of_rows[is_scored.any(axis=0)], values, backtest.count)
    units = values if backtest.horizon == 1 else sums if backtest.count > 1 else np.array([math.nan])
    return CrossValidationResult(
        method="rolling_origin",
        elpd=values.sum(),
        se=math.sqrt(len(units) * units.var()),
        pointwise={name: row[kept].tolist() for name, row, kept in zip(names, densities, is_scored, strict=True)},
        rows={name: backtest.rows[kept].tolist() for name, kept in zip(names, is_scored, strict=True)},
        folds=backtest.count,
        by=None,
        horizon=backtest.horizon,
        by_step=(np.bincount(leads, values, backtest.horizon) / np.bincount(leads, None, backtest.horizon)).tolist(),
        seed=request.seed,
        **run,
    )


@np.errstate(all="ignore")
def run_origin(request: CrossValidationRequest, problem: Problem, fold: int, runtime: Runtime) -> CrossValidationResult:
    backtest, seed = backtest_of(request, problem), seed_of_part(request.seed or 0, str(fold))
    options: dict[str, Any] = {"seed": seed, "max_seconds": request.max_seconds}
    fitted, draws = run_mcmc(McmcRequest.model_construct(**dict(backtest.training_problem(fold)), **options), runtime)
    assert isinstance(draws, FittedDraws)
    densities, warnings = backtest.scores(fold, draws.fitted_model(), seed)
    run = {name: getattr(fitted, name) for name in ("converged", "stop_reason", "timings")}
    return _result(request, backtest, densities, warnings=fitted.warnings * (not fitted.converged) + warnings, **run)


@np.errstate(all="ignore")
def joined_origins(
    request: CrossValidationRequest, problem: Problem, parts: Sequence[CrossValidationResult]
) -> CrossValidationResult:
    backtest = backtest_of(request, problem)
    densities = np.full((len(backtest.lowered.outcomes), len(backtest.rows)), np.nan)
    for part in parts:
        for name, row in zip(backtest.lowered.outcomes, densities, strict=True):
            row[np.searchsorted(backtest.rows, part.rows[name])] = np.array(part.pointwise[name], float)
    return _result(request, backtest, densities, warnings=warnings_of_folds(parts), **of_all_parts(parts))
