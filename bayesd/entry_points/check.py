"""What a problem means, without fitting it."""

from pydantic import Field

from bayesd.compiler.model.starts import check_startable
from bayesd.core.draws import Label
from bayesd.core.problem import Family, LabelCoding, Problem
from bayesd.core.schema import Result, ResultWarning
from bayesd.entry_points.black_box import calls_in
from bayesd.entry_points.problem import lowered_to_fit, with_text


class Shaped(Result):
    shape: list[int]
    labels: list[list[Label] | None] = Field(description="For each axis, its labels if it has any.")


class CheckedParameter(Shaped):
    distribution: str
    support: str
    line: int


class CheckedObservation(Result):
    name: str
    shape: list[int]
    distribution: str
    line: int


class CheckResult(LabelCoding):
    parameters: dict[str, CheckedParameter]
    derived: dict[str, Shaped] = Field(description="The derived quantities that a result would report.")
    observations: list[CheckedObservation]
    observed: list[str]
    dimension: int = Field(description="How many free numbers the parameters hold.")
    proper: bool = Field(description="Whether every prior is proper, as evidence needs.")
    dropped_rows: int
    model: str | None = Field(description="For a formula: the text that it stands for.")
    family: Family | dict[str, Family] | None = Field(description="For a formula: that of its outcome, or by outcome.")
    levels: dict[str, list[bool | Label]] = Field(description="For a formula: by column, its labels in their order.")
    warnings: list[ResultWarning]


def check(problem: Problem) -> CheckResult:
    lowered = lowered_to_fit(problem := with_text(problem))
    model = lowered.lowering.model
    if not calls_in(model):
        check_startable(model, problem.start)
    shaped = {
        quantity.name: Shaped(
            shape=list(quantity.node.shape),
            labels=[None if axis.labels is None else list(axis.labels) for axis in quantity.axes],
        )
        for quantity in model.reported
    }
    parameters = {
        name: CheckedParameter(
            **dict(shaped.pop(name)),
            distribution=parameter.distribution.name,
            support=parameter.distribution.support.describe(),
            line=parameter.place.line,
        )
        for parameter in sorted(model.unknowns, key=lambda parameter: parameter.place)
        for name in parameter.reported_names
    }
    observations = [
        CheckedObservation(
            name=term.name, shape=list(term.shape), distribution=term.distribution.name, line=term.place.line
        )
        for term in model.observations
        if term.distribution and term.value
    ]
    return CheckResult(
        **dict(model.coding),
        parameters=parameters,
        derived=shaped,
        observations=observations,
        observed=model.observed,
        dimension=model.dimension,
        proper=not model.improper_priors,
        dropped_rows=model.dropped_rows,
        model=str(problem.model) if problem.formula else None,
        family=(problem.family or "normal") if problem.formula else None,
        levels=lowered.translation.labels if lowered.translation else {},
        warnings=model.warnings,
    )
