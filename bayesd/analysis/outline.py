"""What a finished job can be asked: its outcomes, the columns that a prediction needs, and the effects to report."""

from typing import Literal

from pydantic import Field

from bayesd.analysis.averages import moved_by
from bayesd.analysis.finished import FinishedJob
from bayesd.compiler.distributions.base import Distribution
from bayesd.compiler.formula.notation import read_formulas
from bayesd.core.draws import Label
from bayesd.core.problem import Family
from bayesd.core.schema import Result

_MAX_LABELS = 100


class NeededColumn(Result):
    kind: Literal["number", "boolean", "text", "date"]
    example: Label
    labels: list[Label] | None = Field(description=f"Up to {_MAX_LABELS} of them, if it holds labels.")
    is_group: bool = Field(description="Whether it may have a label that the fit has not seen.")


class EffectToReport(Result):
    column: str
    y: str
    is_main: bool = Field(description="Whether it is among a formula's population-level terms.")


class Outline(Result):
    model: str
    formula: list[str]
    family: Family | dict[str, Family] | None
    level: float
    outcomes: list[str]
    events: dict[str, Label] = Field(description="By each outcome with two values, the one whose probability it gives.")
    survival_times: list[str] = Field(description="The outcomes that are times to an event.")
    columns: dict[str, NeededColumn] = Field(description="Those that new rows must have.")
    effects: list[EffectToReport] = Field(description="Each as the fields of a request to `effects`.")
    is_series: bool


def _terms_of_means(job: FinishedJob) -> list[str]:
    """List the columns of a formula's terms for the mean, in their order. Of `me(x, sd)`, that is `x`."""
    formulas = read_formulas(job.problem.formulas) if job.problem.formula else []
    means = (it for it in formulas if it.outcome.name in (None, *job.fitted.spec.columns))
    variables = [variable for formula in means for product in formula.products for variable in product]
    written = (it.arguments("x", "sdx")[0] if it.function == "me" else it for it in variables if it.function != "ar")
    return [use.name for it in written if it and it.function != "offset" for use in it.expression.names()]


def effects_to_report(job: FinishedJob) -> list[EffectToReport]:
    model, terms = job.fitted, _terms_of_means(job)
    ordering = {*model.labels_of_series, *(it.time.column for it in model.spec.dimensions.values() if it.time)}
    columns = [
        name
        for name in dict.fromkeys([*terms, *model.spec.columns])
        if name in model.predictors - ordering
        and (it := model.spec.columns.get(name))
        and it.dimension
        and not it.shape
    ]
    return [EffectToReport(column=it, y=y, is_main=it in terms) for it in columns for y in moved_by(model, it)]


def _is_censored_time(distribution: Distribution) -> bool:
    inner = getattr(distribution, "D", None)
    is_positive = getattr(getattr(inner, "support", None), "lower", None) is not None
    return distribution.is_censored and is_positive and not distribution.is_discrete


def outline(job: FinishedJob) -> Outline:
    model, problem = job.fitted, job.problem
    terms = {it.name: it.distribution for it in job.model.observations if it.name in model.outcomes and it.distribution}
    return Outline(
        model=problem.text,
        formula=problem.formulas,
        family=(problem.family or "normal") if problem.formula else None,
        level=job.level,
        outcomes=model.outcomes,
        events={name: model.event_of(name, it) for name, it in terms.items() if it.is_yes_or_no},
        survival_times=[name for name, it in terms.items() if it.name in ("cox", "weibull") or _is_censored_time(it)],
        columns={
            name: NeededColumn(
                kind=it.kind,
                example=it.example,
                labels=list(it.labels[:_MAX_LABELS]) if it.labels and it.kind == "text" else None,
                is_group=it.new_label is not None,
            )
            for name, it in model.spec.columns.items()
            if it.dimension and name in model.predictors and name not in model.outcomes
        },
        effects=effects_to_report(job),
        is_series=model.has_series,
    )
