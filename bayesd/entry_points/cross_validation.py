"""A `cross_validation` job: the fit of one fold, and the joining of all."""

import math
from collections.abc import Sequence
from typing import Any, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from bayesd.analysis.backtest import MAX_HORIZON
from bayesd.analysis.finished import JobId
from bayesd.analysis.folds import MAX_FOLDS, Folds
from bayesd.analysis.score import MAX_ERROR
from bayesd.compiler.distributions.base import JointDraws
from bayesd.compiler.formula.lowering import lower_problem
from bayesd.core.errors import listed
from bayesd.core.long_run import RunOptions, RunResult, of_all_parts, seed_of_part
from bayesd.core.problem import Problem
from bayesd.core.schema import Integer, Real, ResultWarning, WarningCode
from bayesd.entry_points.mcmc import sample
from bayesd.execution.context import RunContext
from bayesd.execution.runtime import Phase, Runtime
from bayesd.inference.sampling.schema import McmcRequest


class CrossValidationRequest(RunOptions):
    job: JobId
    folds: Integer | None = Field(
        None, ge=2, le=MAX_FOLDS, description="By default 10, or with `by` one for each label."
    )
    by: str | None = Field(None, description="A column whose groups are held out whole.")
    horizon: Integer | None = Field(
        None, ge=1, le=MAX_HORIZON, description="For a series: forecast so many steps from each of `folds` origins."
    )

    @model_validator(mode="after")
    def _of_one_kind(self) -> Self:
        if self.by is not None and self.horizon:
            raise ValueError("can hold out groups with `by`, or the future with `horizon`, but not both")
        return self


class CrossValidationResult(RunResult):
    """That of a part has its own fold alone. `timings` are summed over the folds."""

    method: Literal["k_fold", "rolling_origin"] = "k_fold"
    elpd: Real = Field(description="The expected log density of new observations. Higher is better.")
    se: Real
    pointwise: dict[str, list[Real]] = Field(description="Each observation's part of `elpd`, in the order of `loo`.")
    rows: dict[str, list[int]] = Field(description="The data's row for each entry.")
    folds: int
    by: str | None
    horizon: int | None = None
    by_step: list[Real] | None = Field(None, description="For each step ahead, the mean log density of a row.")


def warnings_of_folds(parts: Sequence[CrossValidationResult]) -> list[ResultWarning]:
    return [
        ResultWarning(code=warning.code, message=f"In fold {at}: {warning.message}")
        for at, part in enumerate(parts)
        for warning in part.warnings
    ][:20]


def folds_of(request: CrossValidationRequest, problem: Problem) -> Folds:
    assert request.seed is not None
    return Folds(lower_problem(problem), request.folds, request.by, request.seed)


def _result(
    request: CrossValidationRequest, folds: Folds, densities: np.ndarray, is_scored: np.ndarray, **run: Any
) -> CrossValidationResult:
    """`densities` is (name, observation)."""
    observations, values = folds.observations, densities.sum(axis=0)[is_scored]
    scored = {name: at[is_scored[at]] for name, at in observations.by_name.items()}
    units = np.bincount(folds.units, values) if is_scored.all() else values  # a group's rows go together
    return CrossValidationResult(
        elpd=values.sum(),
        se=math.sqrt(len(units) * units.var()),
        pointwise={name: row[at].tolist() for (name, at), row in zip(scored.items(), densities, strict=True)},
        rows={name: observations.rows[at].tolist() for name, at in scored.items()},
        folds=folds.count,
        by=request.by,
        seed=request.seed,
        **run,
    )


@np.errstate(all="ignore")
def run_fold(request: CrossValidationRequest, problem: Problem, fold: int, runtime: Runtime) -> CrossValidationResult:
    with RunContext(runtime, request.max_seconds) as context:
        with context.phase(Phase.COMPILE):
            model = (folds := folds_of(request, problem)).training_model(fold)
        options = {"seed": seed_of_part(request.seed or 0, str(fold)), "max_seconds": request.max_seconds}
        fitted, draws = sample(McmcRequest.model_validate(options | {"start": problem.start}), context, model)
    densities, errors = folds.scores(
        fold, JointDraws(np.random.default_rng(0), math.prod(draws.shape), model.values_in(draws))
    )
    warnings = [] if fitted.converged else fitted.warnings
    if len(rough := folds.observations.rows[~(errors < MAX_ERROR)]):
        rows = listed(list(map(str, rough)))
        message = f"Few draws or none predict the rows {rows}, so `elpd` is too low there. Check those rows for errors."
        warnings.append(ResultWarning(code=WarningCode.LOW_ESS, message=message))
    run = {name: getattr(fitted, name) for name in ("converged", "stop_reason", "timings")}
    return _result(request, folds, densities, folds.of_observations == fold, warnings=warnings, **run)


@np.errstate(all="ignore")
def joined_folds(
    request: CrossValidationRequest, problem: Problem, parts: Sequence[CrossValidationResult]
) -> CrossValidationResult:
    folds = folds_of(request, problem)
    densities = np.zeros((len(folds.observations.by_name), len(folds.units)))
    for fold, part in enumerate(parts):
        for (name, at), row in zip(folds.observations.by_name.items(), densities, strict=True):
            row[at[folds.of_observations[at] == fold]] = np.array(part.pointwise[name], float)
    return _result(
        request,
        folds,
        densities,
        np.ones(len(folds.units), bool),
        warnings=folds.warnings + warnings_of_folds(parts),
        **of_all_parts(parts),
    )
