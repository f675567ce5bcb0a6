"""What a fitted model says of new rows: their expected values, and their posterior predictive distribution."""

import math
from typing import Any

import numpy as np
from pydantic import Field

from bayesd.core.draws import Variable, element_names
from bayesd.core.errors import InputError, listed, pointer_to
from bayesd.core.long_run import random_seed
from bayesd.core.schema import ChainSummary, Level, Real, Result, ResultWarning, Seed, WarningCode
from bayesd.fitted.answer_scope import AnswerScope
from bayesd.fitted.model import MAX_DRAWS, FittedModel
from bayesd.fitted.observations import Observation
from bayesd.fitted.prediction import predicted
from bayesd.fitted.predictor import Predictor
from bayesd.fitted.rows import PredictionRows, RowsRequest
from bayesd.posterior.summary import summaries_by_element

_MAX_RETURNED = 2_000_000
Named = list[tuple[str, Variable]]  # statements that share out a name's rows each have an entry


class PredictRequest(RowsRequest):
    quantities: dict[str, str] = Field(
        default_factory=dict, max_length=1000, description="Expressions over the new rows, such as `sum(sales)`."
    )
    draws: int | None = Field(None, ge=1, le=MAX_DRAWS, description="How many joint draws to return.")
    level: Level = 0.95
    seed: Seed | None = None


class PredictResult(Result):
    quantities: dict[str, ChainSummary] = Field(description="What the model defines with `=`, and what was asked.")
    expected: dict[str, ChainSummary] = Field(description="Each new observation's mean; its median if it has no mean.")
    observations: dict[str, ChainSummary] = Field(description="A new observation in each row, with its noise.")
    categories: dict[str, dict[str, float]] = Field(
        description="For categories: the probability of each label or code."
    )
    time: list[str | int | float] | None = Field(None, description="For a series with a time: that of each new row.")
    draws: dict[str, list[Real]] | None = Field(None, description="If asked: by element of an observation or quantity.")
    seed: int
    warnings: list[ResultWarning]


def _joint_draws(variables: Named, count: int, rng: np.random.Generator) -> dict[str, list[Real]]:
    total = min((math.prod(variable.values.shape[:2]) for _, variable in variables), default=count)
    if count > total or count * sum(variable.values[0, 0].size for _, variable in variables) > _MAX_RETURNED:
        message = f"There are {total:,} draws, and an answer holds {_MAX_RETURNED:,} values at most. Ask for fewer."
        raise InputError(message, pointer="/draws")
    picked, draws = np.sort(rng.choice(total, count, replace=False)), dict[str, list[Real]]()
    for name, variable in variables:
        columns = variable.values.reshape(total, -1)[picked].T.tolist()
        draws.update(zip(element_names(name, variable.axes), columns, strict=True))
    return draws


def _names_of(observations: list[Observation]) -> list[str]:
    """A name that several statements observe is numbered, unless conditions share out its rows."""
    names: list[str] = []
    for at, observation in enumerate(observations):
        parts = [other.selection for other in observations if other.name == observation.name]
        rows = [row for part in parts if part.is_masked and part.rows is not None for row in part.rows.tolist()]
        is_shared_out = all(part.is_masked for part in parts) and len(set(rows)) == len(rows)
        names.append(observation.name if is_shared_out or observation.name not in names else f"{observation.name}#{at}")
    return names


def _shares(observation: Observation, name: str, draws: np.ndarray) -> dict[str, dict[str, float]]:
    labels = list(map(str, observation.distribution.labels or range(observation.distribution.count)))
    columns = draws.reshape(math.prod(draws.shape[:2]), -1).T.astype(int)
    shares = (np.bincount(column, minlength=len(labels)) / len(column) for column in columns)
    elements = zip(element_names(name, observation.axes), shares, strict=True)
    return {element: dict(zip(labels, row.tolist(), strict=True)) for element, row in elements}


def predict(model: FittedModel, request: PredictRequest) -> PredictResult:
    seed = random_seed() if request.seed is None else request.seed
    predictor, rng = Predictor(PredictionRows(model, request)), np.random.default_rng(seed)
    for name in request.quantities.keys() & set(model.observed):
        message = f"`{name}` is observed. Give the quantity another name."
        raise InputError(message, pointer=pointer_to("quantities", name))
    scope, derived, observed = AnswerScope(predictor), predictor.quantities(), predictor.observations
    requested = {
        name: scope.quantity(text, pointer_to("quantities", name)) for name, text in request.quantities.items()
    }
    nodes = [[value.node for value in part.values()] for part in (derived, requested)]
    found = predicted(predictor, observed, rng, nodes[0], nodes[1], scope)
    values = zip([*derived.items(), *requested.items()], found.quantities, strict=True)
    quantities: Named = [(name, Variable(value.axes, draws)) for (name, value), draws in values]
    expected, simulated, summarised, categories = Named(), Named(), Named(), dict[str, Any]()
    for name, observation, means, draws in zip(
        _names_of(observed), observed, found.expected, found.observations, strict=True
    ):
        expected += [] if means is None else [(name, Variable(observation.axes, means))]
        simulated.append((name, Variable(observation.axes, draws)))
        if observation.distribution.is_categorical:
            categories |= _shares(observation, name, draws)
        if not (observation.distribution.is_categorical and observation.distribution.labels):
            summarised.append(simulated[-1])
    warnings = predictor.warnings + found.warnings
    answered = quantities + expected + simulated
    if undefined := list(dict.fromkeys(name for name, variable in answered if not np.isfinite(variable.values).all())):
        message = f"{listed(undefined)} is not finite in some draws for these rows. Predict nearer to the data."
        warnings.append(ResultWarning(code=WarningCode.UNDEFINED_QUANTITY, message=message))

    def summaries(variables: Named) -> dict[str, ChainSummary]:
        parts = (summaries_by_element({name: variable}, request.level) for name, variable in variables)
        return {element: summary for part in parts for element, summary in part.items()}

    return PredictResult(
        quantities=summaries(quantities),
        expected=summaries(expected),
        observations=summaries(summarised),
        categories=categories,
        time=predictor.rows.times,
        draws=_joint_draws(simulated + quantities, request.draws, rng) if request.draws else None,
        seed=seed,
        warnings=warnings,
    )
