"""Ranks jobs by how well they predict observations that they have not seen, and weighs them by stacking."""

from __future__ import annotations

import math
import zlib
from typing import Literal, NamedTuple

import numpy as np
from pydantic import Field
from scipy import optimize

from bayesd.analysis.backtest import Backtest
from bayesd.analysis.finished import FinishedJob, JobId, OpenJob
from bayesd.analysis.folds import groups_by
from bayesd.analysis.loo import loo
from bayesd.analysis.observations import Observations
from bayesd.compiler.distributions.composed import Censored
from bayesd.compiler.model.model import Term
from bayesd.core.errors import InputError, listed, pointer_to, suggestion
from bayesd.core.schema import Real, Request, Result, ResultWarning, WarningCode

_DENSITY, _PROBABILITY, _CENSORED = range(3)
_CLEAR = 2  # standard errors
_SMALL = 4  # a difference whose standard error is itself unreliable (Sivula et al. 2020)


class LooComparisonRequest(Request):
    jobs: dict[str, JobId] = Field(min_length=2, max_length=50, description="By name. One may be a `cross_validation`.")
    y: str | None = Field(None, description="Score only this observed name.")


class RankedModel(Result):
    elpd_loo: Real
    se: Real
    p_loo: Real = Field(description="The effective number of parameters; null for a `cross_validation`.")
    difference: Real = Field(description="How far `elpd_loo` is below the best: 0 or negative.")
    difference_se: Real
    weight: Real = Field(description="Its share in the mixture of the models that predicts best (stacking).")
    method: Literal["psis", "k_fold", "rolling_origin"]


class LooComparisonResult(Result):
    best: str
    models: dict[str, RankedModel] = Field(description="The best first.")
    warnings: list[ResultWarning]


class _Scored(NamedTuple):
    """A row with several values stands as their sum."""

    job: FinishedJob
    names: list[str]
    pointwise: np.ndarray
    values: np.ndarray  # NaN under a `target +=`
    codes: np.ndarray  # the values, but with categories by their position
    kinds: np.ndarray  # of its score: _DENSITY, _PROBABILITY or _CENSORED
    weights: np.ndarray
    rows: np.ndarray
    p_loo: float | None
    warnings: list[ResultWarning]


def _described(term: Term) -> np.ndarray:
    """Give each observation's value, code, kind and weight. A vector stands as one number made of its elements."""
    distribution, value, count = term.distribution, term.value, term.pointwise.size
    if not (distribution and value):
        return np.full((4, count), np.nan)
    elements = value.value.reshape(count, -1)
    values = codes = elements @ np.sqrt(1 + np.arange(elements.shape[1]))
    if distribution.labels and not distribution.event_rank:
        numbers = [zlib.crc32(label.encode()) if isinstance(label, str) else label for label in distribution.labels]
        values = np.array(numbers)[codes.astype(int)]
    is_probability = distribution.is_discrete or (distribution.name == "hurdle" and codes == 0)
    kinds = np.where(is_probability, _PROBABILITY, np.full(count, _DENSITY))
    if isinstance(distribution, Censored):
        kinds = np.where(distribution.is_limit(value).ravel(), _CENSORED, kinds)
    return np.array([values, codes, kinds, np.ones(count) if term.weights is None else term.weights.ravel()])


def _scored(job: FinishedJob, only: str | None) -> _Scored:
    is_refitted = job.kind == "cross_validation"
    result = job.result if is_refitted else loo(job).model_dump()
    if only is not None and only not in result["pointwise"]:
        raise InputError(f"It does not observe `{only[:100]}`.{suggestion(only, result['pointwise'])}")
    observations = Observations(job.lowered, allows_series=is_refitted)
    terms = list(zip(observations.terms, observations.of_terms, strict=True))
    if not is_refitted:
        observations.sum_out_discrete_unknowns()  # which may join several names
    names, scores = [only] if only else list(result["pointwise"]), np.zeros(len(observations))
    is_scored = np.zeros(len(observations), bool)
    described = np.zeros((4, len(observations)))
    for name in names:
        at, entries = observations.by_name[name], result["pointwise"][name]
        rows = result["rows"].get(name) if len(entries) != len(at) or is_refitted else None
        at = at if rows is None else at[np.searchsorted(observations.rows[at], rows)]
        np.add.at(scores, at, np.array(entries, float))
        is_scored[at] = True
    for term, numbers in terms:
        if only in (None, term.name):
            for total, values, join in zip(
                described, _described(term), (np.add, np.add, np.maximum, np.maximum), strict=True
            ):
                join.at(total, numbers, values)
    at = np.flatnonzero(is_scored)
    pointwise, rows, (values, codes, kinds, weights) = scores[at], observations.rows[at], described[:, at]
    if not np.isfinite(pointwise).all():
        raise InputError("It gives a held-out row no probability at all, so it cannot be ranked. Widen its likelihood.")
    warnings = [ResultWarning.model_validate(warning) for warning in result["warnings"]]
    return _Scored(
        job,
        names,
        pointwise,
        values,
        codes,
        kinds,
        weights,
        rows,
        None if is_refitted or only else result["p_loo"],
        warnings,
    )


def _has_labels(*scored: _Scored) -> bool:
    return any(not np.array_equal(it.values, it.codes, equal_nan=True) for it in scored)


def _how_they_differ(one: _Scored, other: _Scored) -> str | None:
    if len(one.values) != len(other.values):
        dropped = one.job.model.dropped_rows or other.job.model.dropped_rows
        fix = (
            "Rows with missing values were dropped: remove them from the table, and fit both again."
            if dropped
            else "Fit both to the same rows, or name one outcome as `y`."
        )
        return f"different numbers of values, {len(one.values):,} and {len(other.values):,}. {fix}"
    is_known = ~np.isnan(one.values + other.values)
    a, b = one.values[is_known], other.values[is_known]
    if one.job.model.dropped_rows and other.job.model.dropped_rows and not np.array_equal(one.rows, other.rows):
        return "different rows, as each model dropped others. Remove the rows with missing values for both."
    if not np.array_equal(one.weights[is_known], other.weights[is_known]):
        return "rows with different weights. Give both the same."
    is_recoded = one.names == other.names and np.isin(one.codes, (0, 1)).all() and (one.codes + other.codes == 1).all()
    if (
        np.allclose(a, b, 1e-12, 0)
        or np.array_equal(one.codes, other.codes)
        or (is_recoded and _has_labels(one, other))
    ):
        is_alike = np.array_equal(one.kinds[is_known] == _CENSORED, other.kinds[is_known] == _CENSORED)
        return None if is_alike else "some values as censored in one, and as exact in the other. Censor both alike."
    if np.allclose(np.sort(a), np.sort(b), 1e-12, 0):
        return "the same values in another order. Send both the same rows, in the same order."
    names = f"{listed(one.names)} and {listed(other.names)}"
    if any((x > 0).all() and np.allclose(np.log(x), y) for x, y in ((a, b), (b, a))):
        return f"outcomes that differ by a log transform, {names}. Observe the values themselves, with `lognormal`."
    steps = np.diff(b[np.argsort(a)])
    if (steps >= 0).all() or (steps <= 0).all():
        return f"outcomes that differ by a transform, {names}. Observe the same values in the same units in both."
    if _has_labels(one, other):
        return f"different outcomes, {names}. Compare fits of one outcome in the same rows."
    at = int(np.argmax(~np.isclose(a, b, 1e-12, 0)))
    return f"different values: in row {one.rows[is_known][at]:.0f}, {a[at]:g} and {b[at]:g}. Fit both to the same data."


def stacking_weights(pointwise: np.ndarray) -> np.ndarray:
    """Maximise the mixture's log density over the observations (Yao, Vehtari, Simpson and Gelman 2018)."""
    densities, count = np.exp(pointwise - pointwise.max(axis=0)), len(pointwise)

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        # Unnormalised, with their sum as a penalty: that is smallest where it is 1.
        mixed = weights @ densities + 1e-300
        return weights.sum() - np.log(mixed).mean(), 1 - (densities / mixed).mean(axis=1)

    options = {"ftol": 0, "gtol": 1e-10}
    best = optimize.minimize(
        loss, np.full(count, 1 / count), jac=True, bounds=[(1e-15, None)] * count, options=options
    ).x
    return np.asarray(np.round(best / best.sum(), 12))


def _standard_error(values: np.ndarray, groups: np.ndarray | None) -> float:
    units = values if groups is None else np.bincount(groups, values)
    return math.sqrt(len(units) * units.var())


def loo_comparison(request: LooComparisonRequest, open_job: OpenJob) -> LooComparisonResult:
    scored: dict[str, _Scored] = {}
    for name, job_id in request.jobs.items():
        try:
            scored[name] = _scored(open_job(job_id, or_scores=True), request.y)
        except InputError as error:
            raise InputError(f"For `{name}`: {error.message}", pointer=pointer_to("jobs", name)) from None
    (first, one), *others = scored.items()
    for name, other in others:
        if one.job.result.get("horizon") != other.job.result.get("horizon"):
            message = f"`{first}` and `{name}` do not forecast equally far. Cross-validate both with one `horizon`."
            raise InputError(message, pointer=pointer_to("jobs", name))
        if how := _how_they_differ(one, other):
            raise InputError(
                f"`{first}` and `{name}` cannot be compared: they observe {how}", pointer=pointer_to("jobs", name)
            )
        if one.job.result.get("by") != other.job.result.get("by"):
            message = f"`{first}` and `{name}` do not leave out the same groups. Cross-validate both with one `by`."
            raise InputError(message, pointer=pointer_to("jobs", name))
    by = one.job.result.get("by")
    groups = groups_by(one.job.lowered.lowering, by, one.rows) if by else None
    if (horizon := one.job.result.get("horizon") or 1) > 1:  # the errors of one forecast go together
        backtest = Backtest(one.job.lowered, one.job.problem, one.job.result["folds"], horizon)
        groups = backtest.fold_of_rows[np.searchsorted(backtest.rows, one.rows)]
    names = sorted(scored, key=lambda name: (-scored[name].pointwise.sum(), name))
    weights, models = stacking_weights(np.array([scored[name].pointwise for name in names])), {}
    for name, weight in zip(names, weights, strict=True):
        model, differences = scored[name], scored[name].pointwise - scored[names[0]].pointwise
        models[name] = RankedModel(
            elpd_loo=model.pointwise.sum(),
            se=_standard_error(model.pointwise, groups),
            p_loo=model.p_loo,
            difference=differences.sum(),
            difference_se=_standard_error(differences, groups),
            weight=weight,
            method=model.job.result["method"] if model.job.kind == "cross_validation" else "psis",
        )
    warnings = [
        ResultWarning(code=warning.code, message=f"For `{name}`: {warning.message}")
        for name in names
        for warning in scored[name].warnings
    ]
    if mixed := [name for name, other in others if (one.kinds + other.kinds == _DENSITY + _PROBABILITY).any()]:
        message = (
            f"Of `{first}` and {listed(mixed)}, one gives values a probability where the other gives a density. Those "
            "compare only for whole numbers that spread over many values; otherwise this ranking means nothing."
        )
        warnings.append(ResultWarning(code=WarningCode.DIFFERENT_SCALES, message=message))
    if close := [
        name
        for name in names[1:]
        if -(models[name].difference or 0) < max(_CLEAR * (models[name].difference_se or 0), _SMALL)
    ]:
        message = (
            f"The difference between `{names[0]}` and {listed(close)} is within its error (under {_CLEAR} standard "
            f"errors, or under {_SMALL}), so these data do not show which predicts better. Prefer the simpler."
        )
        warnings.append(ResultWarning(code=WarningCode.WITHIN_ERROR, message=message))
    return LooComparisonResult(best=names[0], models=models, warnings=warnings)
