"""A `cross_validation` job: the fit of one fold, and the joining of all."""

import math
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from pydantic import Field

from bayesd.analysis.finished import JobId
from bayesd.analysis.folds import MAX_FOLDS, Folds
from bayesd.compiler.distributions.base import Drawing
from bayesd.compiler.language.lowering import lower
from bayesd.core.errors import listed
from bayesd.core.long_run import RunOptions, RunResult, of_all_parts, seed_of_part
from bayesd.core.problem import Problem
from bayesd.core.schema import Integer, Real, ResultWarning, WarningCode
from bayesd.entry_points.mcmc import sample
from bayesd.execution.context import RunContext
from bayesd.execution.runtime import Phase, Runtime
from bayesd.inference.sampling.schema import McmcRequest

_MAX_ERROR = 0.3  # of one observation's log density: then about ten draws carry it


class CrossValidationRequest(RunOptions):
    job: JobId
    folds: Integer | None = Field(
        None, ge=2, le=MAX_FOLDS, description="By default 10, or with `by` one for each label."
    )
    by: str | None = Field(None, description="A column whose groups are held out whole.")


class CrossValidationResult(RunResult):
    """That of a part has its own fold alone. `timings` are summed over the folds."""

    method: Literal["k_fold"] = "k_fold"
    elpd: Real = Field(description="The expected log density of new observations. Higher is better.")
    se: Real
    pointwise: dict[str, list[Real]] = Field(description="Each observation's part of `elpd`, in the order of `loo`.")
    rows: dict[str, list[int]] = Field(description="The data's row for each entry.")
    folds: int
    by: str | None


def folds_of(request: CrossValidationRequest, problem: Problem) -> Folds:
    assert request.seed is not None
    return Folds(lower(problem), request.folds, request.by, request.seed)


def _result(
    request: CrossValidationRequest, folds: Folds, scores: Sequence[np.ndarray], rows: Sequence[np.ndarray], **run: Any
) -> CrossValidationResult:
    pointwise, numbers = dict[str, list[Real]](), dict[str, list[int]]()
    for term, own, at in zip(folds.terms, scores, rows, strict=True):
        pointwise.setdefault(term.name, []).extend(own.tolist())
        numbers.setdefault(term.name, []).extend(at.tolist())
    values = np.concatenate(scores)
    is_whole = len(values) == len(folds.units)
    units = np.bincount(folds.units, values) if is_whole and request.by else values  # a group's rows go together
    se = math.sqrt(len(units) * units.var())
    return CrossValidationResult(
        elpd=values.sum(),
        se=se,
        pointwise=pointwise,
        rows=numbers,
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
    known = model.values_in(draws)
    scores = folds.scores(fold, Drawing(np.random.default_rng(0), math.prod(draws.shape), known))
    rows = [folds.rows[at][own == fold] for at, own in enumerate(folds.of_terms)]
    warnings = [] if fitted.converged else fitted.warnings
    if rough := [
        f"{term.name}[{row}]"
        for term, own, at in zip(folds.terms, scores, rows, strict=True)
        for row in at[~(own[1] < _MAX_ERROR)]
    ]:
        message = f"Few draws or none predict {listed(rough)}, so `elpd` is too low there. Check those rows for errors."
        warnings.append(ResultWarning(code=WarningCode.LOW_ESS, message=message))
    run = {name: getattr(fitted, name) for name in ("converged", "stop_reason", "timings")}
    return _result(request, folds, [own[0] for own in scores], rows, warnings=warnings, **run)


@np.errstate(all="ignore")
def joined_folds(
    request: CrossValidationRequest, problem: Problem, parts: Sequence[CrossValidationResult]
) -> CrossValidationResult:
    folds = folds_of(request, problem)
    scores = [np.empty(len(own)) for own in folds.of_terms]
    for fold, part in enumerate(parts):
        left = {name: np.array(own, float) for name, own in part.pointwise.items()}
        for term, own, dealt in zip(folds.terms, scores, folds.of_terms, strict=True):
            own[dealt == fold], left[term.name] = np.split(left[term.name], [(dealt == fold).sum()])
    warnings = [
        ResultWarning(code=each.code, message=f"In fold {at}: {each.message}")
        for at, part in enumerate(parts)
        for each in part.warnings
    ]
    return _result(request, folds, scores, folds.rows, warnings=folds.warnings + warnings[:20], **of_all_parts(parts))
