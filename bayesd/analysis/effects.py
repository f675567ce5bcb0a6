"""Average marginal effects: the difference that one column makes to the expected outcome, averaged over rows."""

from __future__ import annotations

from typing import Any

import numpy as np
from pydantic import Field, StrictBool, StrictInt

from bayesd.analysis.averages import Averages, Population
from bayesd.analysis.effect_sentences import in_words
from bayesd.analysis.finished import FinishedJob
from bayesd.compiler.distributions.categories import Choice
from bayesd.compiler.language.data import is_null
from bayesd.compiler.language.values import distinct, places_of
from bayesd.core.draws import Axis
from bayesd.core.problem import Data, DatasetId, Names
from bayesd.core.schema import ChainSummary, Level, Number, Request, Result, ResultWarning, Seed, WarningCode
from bayesd.posterior.summary import summarise

MAX_VALUES = 100
_FEW_VALUES = 6

Setting = str | StrictBool | StrictInt | Number


class EffectsRequest(Request):
    column: str = Field(description="The column to set.")
    values: list[Setting] | None = Field(
        None, min_length=1, max_length=MAX_VALUES, description="By default its labels, or five of its quantiles."
    )
    by: str | None = Field(None, description="A column of labels, for each of which the rows are averaged apart.")
    y: str | None = Field(None, description="The outcome. By default the last in the path from `column`.")
    data: Data = Field(default_factory=dict, description="The rows to average over, in place of the fitted ones.")
    dataset: DatasetId | None = None
    weights: str | None = Field(None, description="A column that weighs the rows, as in post-stratification.")
    hold: Names = Field(default_factory=list, description="Observed names that keep their data: for a direct effect.")
    at_time: Number | None = Field(None, description="For times to an event: average the survival beyond this time.")
    level: Level = 0.95
    seed: Seed | None = Field(None, description="By default, the job's.")


class Contrast(Result):
    """Its fields are null for an outcome of several columns, which has each under `categories`."""

    expected: ChainSummary | None = Field(None, description="The mean over the rows of the expected outcome.")
    difference: ChainSummary | None = Field(None, description="From that at the first value.")
    ratio: ChainSummary | None = Field(None, description="To that at the first value.")
    odds_ratio: ChainSummary | None = Field(None, description="For an outcome that is yes or no.")
    probability_higher: float | None = Field(None, description="That it is above that at the first value.")


class Effect(Contrast):
    value: str | bool | int | float
    by: str | bool | int | float | None = Field(description="The label of `by` whose rows these are.")
    categories: dict[str, Contrast] | None = Field(description="For each category's share, or each of several columns.")


class EffectsResult(Result):
    outcome: str
    measure: str = Field(description="What `expected` is, in words.")
    values: list[Effect]
    slope: ChainSummary | None = Field(description="For a numeric column: the mean derivative at the rows as they are.")
    sentence: str = Field(description="In words: each label's difference, or each rise and fall of a curve.")
    seed: int
    warnings: list[ResultWarning]


def _fitted_cells(job: FinishedJob, name: str) -> np.ndarray:
    table = job.lowered.lowering.scope.table
    cells = table.with_nulls(name) if name in table.imputed else table.exact(name)
    return cells[~is_null(cells)]


def is_factor(job: FinishedJob, name: str) -> bool:
    spec = job.fitted_with_rows.spec
    is_group = spec.columns[name].new_label is not None
    return (
        is_group or spec.columns[name].kind in ("text", "boolean") or name in (factor.name for factor in spec.factors)
    )


def is_labels(job: FinishedJob, name: str) -> bool:
    return is_factor(job, name) or len(np.unique(_fitted_cells(job, name))) <= _FEW_VALUES


def usual_values(job: FinishedJob, name: str, shares: np.ndarray) -> list[Any]:
    """Give a column's labels, the reference first, or some of its values at these quantiles."""
    cells, spec = _fitted_cells(job, name), job.fitted_with_rows.spec
    if not is_labels(job, name):
        picked = np.sort(cells)[np.round(shares * (len(cells) - 1)).astype(int)]
        return list(distinct(picked if picked[0] != picked[-1] else np.sort(cells)[[0, -1]])[0])
    labels = distinct(cells)[0]
    if order := next((factor.labels for factor in spec.factors if factor.name == name), spec.levels.get(name)):
        by_place = dict(zip(places_of(labels, Axis(len(order), labels=order)), labels, strict=True))
        labels = tuple(by_place[place] for place in sorted(by_place))
    return list(map(bool, labels)) if spec.columns[name].kind == "boolean" else list(labels[:MAX_VALUES])


def _contrast(means: np.ndarray, first: np.ndarray, level: float, *, is_probability: bool) -> Contrast:
    """Ratios compare the averages, and are not averages of the rows' ratios."""
    found = {"expected": means, "difference": means - first, "ratio": means / first}
    found |= {"odds_ratio": means * (1 - first) / (first * (1 - means))} if is_probability else {}
    summaries = dict(zip(found, summarise(np.array(list(found.values())), level), strict=True))
    return Contrast(**summaries, probability_higher=np.mean(means > first))


def _slope(job: FinishedJob, request: EffectsRequest, averages: Averages, evaluations: int) -> ChainSummary | None:
    is_numeric = averages.model.spec.columns[request.column].kind == "number" and not is_factor(job, request.column)
    if not (is_numeric and averages.has_one_measure) or (slopes := averages.slope(evaluations)) is None:
        return None
    return summarise(slopes[0, :1], request.level)[0] if np.isfinite(slopes[0, 0]).all() else None


@np.errstate(all="ignore")
def effects(job: FinishedJob, request: EffectsRequest) -> EffectsResult:
    seed = job.result["seed"] if request.seed is None else request.seed
    times = () if request.at_time is None else [request.at_time]
    population = Population(request.data, request.by, request.weights)
    averages = Averages(job.fitted_with_rows, request.column, population, seed, request.y, request.hold, times)
    values = request.values or usual_values(job, request.column, np.array([0.1, 0.25, 0.5, 0.75, 0.9]))
    means, entries = np.array([averages.at(value, len(values) + 2) for value in values]), []
    has_overall = isinstance(averages.distribution, Choice) or not averages.categories
    groups = sorted(averages.groups_with_rows) or [0]
    for group in groups:
        for value, measures in zip(values, means[:, group], strict=True):
            overall, *parts = (
                _contrast(measure, first, request.level, is_probability=averages.is_yes_or_no)
                for measure, first in zip(measures, means[0, group], strict=True)
            )
            categories = dict(zip(averages.categories, parts, strict=True)) or None
            fields = dict(overall if has_overall else Contrast())
            entries.append(Effect(**fields, value=value, by=averages.groups[0][group], categories=categories))
    warnings = job.convergence_warnings + list(averages.warnings.values())
    if not np.isfinite(means[:, groups, not has_overall :]).all():
        message = f"`{averages.outcome}` has no finite mean in some draws at these values. Stay nearer to the data."
        warnings.append(ResultWarning(code=WarningCode.UNDEFINED_QUANTITY, message=message))
    is_date = averages.model.spec.columns[request.column].kind == "date"
    are_labels = is_factor(job, request.column) or (isinstance(values[0], str) and not is_date)
    sentences = (
        in_words(
            averages,
            values,
            means[:, group].reshape(len(values), means.shape[2], -1),
            averages.groups[0][group],
            request.level,
            are_labels,
        )
        for group in groups
    )
    return EffectsResult(
        outcome=averages.outcome,
        measure=averages.measure,
        values=entries,
        slope=_slope(job, request, averages, len(values) + 2),
        sentence=" ".join(filter(None, sentences)),
        seed=seed,
        warnings=warnings,
    )
