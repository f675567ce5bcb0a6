"""Writes the model that a formula stands for."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from bayesd.compiler.formula.factors import Factor
from bayesd.compiler.formula.frame import Frame, unwrapped
from bayesd.compiler.formula.identification import check_collinearity, separating
from bayesd.compiler.formula.imputation import write_imputation_models
from bayesd.compiler.formula.model_text import ModelText
from bayesd.compiler.formula.notation import Formula, read_formula, refuse
from bayesd.compiler.formula.predictor import LinearPredictor
from bayesd.compiler.formula.response import Response
from bayesd.compiler.graph.budget import metered
from bayesd.core.errors import InputError, listed
from bayesd.core.problem import LabelCoding, Problem
from bayesd.core.schema import ResultWarning, WarningCode


@dataclass
class Translation:
    model: str
    family: str
    coding: LabelCoding
    defaults: list[str]  # the parameters that have a default prior
    warnings: list[ResultWarning]
    factors: list[Factor]  # among the predictors


def _separation(response: Response, predictor: LinearPredictor) -> list[ResultWarning]:
    outcomes, columns = response.successes_and_failures, predictor.population.columns
    if not (outcomes and columns and (names := separating(columns, *outcomes))):
        return []
    message = (
        f"{listed(names)} separates the outcomes of `{response.variable.label}` perfectly, so the data give such an "
        "effect a direction but no limit, and its size is the prior's. Give it a prior that you believe in `priors`, "
        "or merge rare labels."
    )
    return [ResultWarning(code=WarningCode.SEPARATION, message=message)]


def _similar_labels(frame: Frame) -> list[ResultWarning]:
    found = []
    for factor in frame.factors.values():
        folded = [str(label).casefold() for label in factor.labels]
        if alike := [str(label) for label, key in zip(factor.labels, folded, strict=True) if folded.count(key) > 1]:
            message = (
                f"In `{factor.name}`, {listed(alike)} count as different labels. If they are one, spell them alike."
            )
            found.append(ResultWarning(code=WarningCode.SIMILAR_LABELS, message=message))
    return found


def _factors(frame: Frame, formula: Formula) -> list[Factor]:
    return [frame.factors[variable] for variable in formula.predictors if variable in frame.factors]


def _coding(frame: Frame, formula: Formula, response: Response) -> LabelCoding:
    factors = _factors(frame, formula)
    factors += [response.factor] if response.factor and response.family_name == "categorical" else []
    event = response.factor.labels[1] if response.factor and response.family_name == "bernoulli" else None
    return LabelCoding(event=event, reference={factor.name: factor.labels[0] for factor in factors})


def _read(problem: Problem) -> tuple[Formula, Frame, Response]:
    formula = read_formula(problem.formula or "")
    variables = [formula.outcome, *formula.additions.values(), *formula.predictors]
    frame = Frame(problem.data, variables, problem.missing, problem.levels_by_column)
    levels = problem.levels if isinstance(problem.levels, list) else None
    response = Response(frame, formula.outcome, formula.additions, problem.family or "normal", problem.link, levels)
    return formula, frame, response


def outcome_coding(problem: Problem) -> dict[str, Any]:
    """Give the `family` and `levels` under which any of these rows, fitted alone, would have the same outcome."""
    with metered():
        response = _read(problem)[2]
    levels: Any = problem.levels_by_column | response.limits.status_levels
    if response.factor:
        name, labels = unwrapped(response.variable).name, list(response.factor.labels)
        levels = levels | {name: labels} if name else levels or labels
    return {"family": response.family_name, "levels": levels or None}


def _translated(problem: Problem) -> Translation:
    formula, frame, response = _read(problem)
    for variable in (variable for variable in formula.predictors if variable == response.variable):
        refuse(
            f"`{variable.label}` is the outcome, so it cannot explain itself. Remove it on the right.", variable.column
        )
    predictor = LinearPredictor.of(frame, formula, response)
    warnings = check_collinearity(
        predictor.population.geometry, len(frame.rows), has_hidden_rows=bool(frame.incomplete)
    )
    coding, factors = _coding(frame, formula, response), _factors(frame, formula)
    text = ModelText(problem.priors, problem.fixed, frame.table.names)
    text.comment(problem.formula or "")
    predictor.explain(text, response)
    warnings += _similar_labels(frame)
    write_imputation_models(text, frame, formula, predictor)
    text.check_priors_used()
    warnings += _separation(response, predictor)
    return Translation(str(text), response.family_name, coding, text.defaults, warnings, factors)


def translate(problem: Problem) -> Translation:
    try:
        with metered():
            return _translated(problem)
    except InputError as error:
        error.pointer = error.pointer or "/formula"
        raise
