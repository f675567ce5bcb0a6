"""Writes the model that a formula stands for."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from bayesd.compiler.formula.correlated_residuals import observe_together
from bayesd.compiler.formula.factors import Factor
from bayesd.compiler.formula.frame import Frame
from bayesd.compiler.formula.identification import separating
from bayesd.compiler.formula.imputation import write_imputation_models
from bayesd.compiler.formula.model_text import ModelText
from bayesd.compiler.formula.notation import place_in, read_formulas, refuse
from bayesd.compiler.formula.outcomes import OutcomeFormulas, by_outcome, check_keys
from bayesd.compiler.formula.ratios import Ratio, ratios_of
from bayesd.compiler.formula.regression import Regression
from bayesd.compiler.formula.response import Response
from bayesd.compiler.graph.budget import metered
from bayesd.compiler.language.data import Table
from bayesd.core.errors import InputError, listed
from bayesd.core.problem import LabelCoding, Problem
from bayesd.core.schema import ResultWarning, WarningCode


@dataclass
class Translation:
    model: str
    family: str | dict[str, str]  # by outcome, if there are several
    outcomes: list[str]  # the observed names, without those of predictors that are imputed or measured with error
    coding: LabelCoding
    defaults: list[str]  # the parameters that have a default prior
    warnings: list[ResultWarning]
    factors: list[Factor]  # among the predictors
    labels: dict[str, list[Any]]  # by each column that is a factor, an outcome of labels or a status, in their order
    ratios: list[Ratio]
    true_values: dict[str, str]  # by each column that is measured with error, the quantity that it measures

    def is_written_as(self, text: str) -> bool:
        """Say whether the text has the same statements, whatever its comments."""
        ours, theirs = ([line for line in it.split("\n") if not line.startswith("#")] for it in (self.model, text))
        return ours == theirs


def _separation(regression: Regression) -> list[ResultWarning]:
    response = regression.response
    outcomes, columns = response.successes_and_failures, regression.mean.population.columns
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
    for factor in {factor.name: factor for factor in frame.factors.values()}.values():
        folded = [str(label).casefold() for label in factor.labels]
        if alike := [str(label) for label, key in zip(factor.labels, folded, strict=True) if folded.count(key) > 1]:
            message = (
                f"In `{factor.name}`, {listed(alike)} count as different labels. If they are one, spell them alike."
            )
            found.append(ResultWarning(code=WarningCode.SIMILAR_LABELS, message=message))
    return found


def _one_or_by_outcome(values: dict[str, Any]) -> Any:
    return values if len(values) > 1 else next(iter(values.values()), None)


def _coding(factors: list[Factor], responses: list[Response]) -> LabelCoding:
    factors = factors + [it.factor for it in responses if it.factor and it.family_name == "categorical"]
    events = {response.name: response.event for response in responses if response.event is not None}
    return LabelCoding(
        event=_one_or_by_outcome(events), reference={factor.name: factor.labels[0] for factor in factors}
    )


def _read(problem: Problem) -> tuple[list[OutcomeFormulas], Frame, list[Response]]:
    table = Table(problem.data)
    outcomes = by_outcome(read_formulas(problem.formulas), table.names, problem.family)
    check_keys(problem.family, outcomes, "family")
    check_keys(problem.link, outcomes, "link")
    levels = problem.levels if isinstance(problem.levels, list) else None
    if levels and len(outcomes) > 1:
        refuse('With several outcomes, give `levels` by column, as in {"rating": ["low", "high"]}.', field="levels")
    variables = [variable for outcome in outcomes for variable in outcome.variables]
    frame, responses = Frame(table, variables, problem.missing, problem.levels_by_column), []
    for outcome in outcomes:
        formula, family, link = outcome.mean, outcome.chosen(problem.family) or "normal", outcome.chosen(problem.link)
        responses.append(response := Response(frame, formula.outcome, formula.additions, family, link, levels))
        response.suffix = f"_{outcome.name}" if len(outcomes) > 1 else ""
    return outcomes, frame, responses


@contextmanager
def _in_formulas(problem: Problem) -> Iterator[None]:
    try:
        with metered():
            yield
    except InputError as error:
        error.pointer = error.pointer or "/formula"
        if error.place and error.pointer == "/formula" and isinstance(problem.formula, list):
            error.place = place_in(problem.formula, error.place.column)
            error.pointer = f"/formula/{error.place.line - 1}"
        raise


def _families(responses: list[Response]) -> Any:
    return _one_or_by_outcome({response.name: response.family_name for response in responses})


def _labels_of_outcomes(outcomes: list[OutcomeFormulas], responses: list[Response]) -> dict[str, list[Any]]:
    labels: dict[str, list[Any]] = {}
    for outcome, response in zip(outcomes, responses, strict=True):
        labels |= response.limits.status_levels
        if response.factor and outcome.variable.name:
            labels[outcome.variable.name] = list(response.factor.labels)
    return labels


def outcome_coding(problem: Problem) -> dict[str, Any]:
    """Give the `family` and `levels` under which any of these rows, fitted alone, would have the same outcomes."""
    with _in_formulas(problem):
        outcomes, _, responses = _read(problem)
    levels: Any = problem.levels_by_column | _labels_of_outcomes(outcomes, responses)
    if not levels and len(responses) == 1 and responses[0].factor:
        levels = list(responses[0].factor.labels)
    return {"family": _families(responses), "levels": levels or None}


def _write_likelihoods(text: ModelText, outcomes: list[OutcomeFormulas], regressions: list[Regression]) -> None:
    together: dict[object, list[Regression]] = {}
    for outcome, regression in zip(outcomes, regressions, strict=True):
        has_residuals = regression.response.family_name in ("normal", "student_t")
        together.setdefault((has_residuals and outcome.bound_by) or outcome.name, []).append(regression)
    for first, *others in together.values():
        if others:
            observe_together(text, [first, *others])
        else:
            first.response.observe(text, first.declare(text))


def translate(problem: Problem) -> Translation:
    with _in_formulas(problem):
        outcomes, frame, responses = _read(problem)
        regressions = [Regression.of(frame, *pair) for pair in zip(outcomes, responses, strict=True)]
        predictors = [variable for outcome in outcomes for variable in outcome.predictors]
        factors = list({id(found): found for it in predictors if (found := frame.factors.get(it))}.values())
        warnings = [it for regression in regressions for part in regression.predictors for it in part.warnings]
        warnings += _similar_labels(frame)
        # An unknown needs a statement of its own for `prior_from` to replace.
        carried = dict.fromkeys(problem.prior_from.names if problem.prior_from else (), "normal(0, 1)")
        text = ModelText(carried | problem.priors, problem.fixed, frame.table.names)
        for formula in problem.formulas:
            text.comment(formula)
        _write_likelihoods(text, outcomes, regressions)
        write_imputation_models(text, frame, outcomes, regressions)
        text.check_priors_used()
        return Translation(
            model=str(text),
            family=_families(responses),
            outcomes=[response.observed(text).name for response in responses],
            coding=_coding(factors, responses),
            defaults=text.defaults,
            warnings=warnings + [it for regression in regressions for it in _separation(regression)],
            factors=factors,
            labels={it.name: list(it.labels) for it in factors if it.name in frame.table.names}
            | _labels_of_outcomes(outcomes, responses),
            ratios=[ratio for regression in regressions for ratio in ratios_of(regression)],
            true_values=text.true_values,
        )
