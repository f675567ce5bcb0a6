"""What a fitted model says of new rows: their expected values, and their posterior predictive distribution."""

import math
from collections.abc import Hashable, Mapping
from functools import cached_property
from typing import Any, cast

import numpy as np
from pydantic import Field

from bayesd.compiler.distributions.base import JointDraws
from bayesd.compiler.graph.node import Node, inputs_of
from bayesd.compiler.language.values import Value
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

_MAX_KEPT = 100  # elements of a quantity whose summaries are kept with the model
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


def names_of(observations: list[Observation]) -> list[str]:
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


def _summaries(variables: Named, level: float) -> dict[str, ChainSummary]:
    parts = (summaries_by_element({name: variable}, level) for name, variable in variables)
    return {element: summary for part in parts for element, summary in part.items()}


class PredictionGraph:
    """All that a request asks for, before anything is drawn. `placeholders` take the place of some sent columns."""

    def __init__(self, model: FittedModel, request: PredictRequest, placeholders: Mapping[str, Value] = {}) -> None:
        self.predictor = predictor = Predictor(PredictionRows(model, request, placeholders))
        for name in request.quantities.keys() & set(model.observed):
            message = f"`{name}` is observed. Give the quantity another name."
            raise InputError(message, pointer=pointer_to("quantities", name))
        self._scope, self._derived = AnswerScope(predictor), predictor.quantities()
        self._requested = {
            name: self._scope.quantity(text, pointer_to("quantities", name))
            for name, text in request.quantities.items()
        }
        self._names, self._times = names_of(predictor.observations), predictor.rows.times

    @cached_property
    def outline(self) -> Hashable:
        """What is answered, and what could not be evaluated."""
        return (*self._names, *self._derived), frozenset(self.predictor.scope.failures)

    def result_if_ordinary(self, request: PredictRequest, given: dict[Node, np.ndarray]) -> PredictResult | None:
        """Give None where known values in place of the `given` placeholders might have drawn a warning or an error."""
        beyond = [*self.predictor.scope.trace.beyond_splines, *self._scope.trace.beyond_splines]
        draws = JointDraws(cast("Any", None), 1, given)
        if any(inputs_of(node) <= given.keys() and draws.evaluate([node])[0].any() for node in beyond):
            return None
        result = self.result(request, given)
        return None if given and any(it.code is WarningCode.UNDEFINED_QUANTITY for it in result.warnings) else result

    def result(self, request: PredictRequest, given: Mapping[Node, np.ndarray] = {}) -> PredictResult:
        seed, predictor = random_seed() if request.seed is None else request.seed, self.predictor
        rng, kept = np.random.default_rng(seed), {} if request.draws else self._kept_summaries(request.level)
        derived = {name: value for name, value in self._derived.items() if name not in kept}
        nodes = [[value.node for value in part.values()] for part in (derived, self._requested)]
        found = predicted(predictor, predictor.observations, rng, nodes[0], nodes[1], self._scope, given=given)
        values = zip([*derived.items(), *self._requested.items()], found.quantities, strict=True)
        quantities: Named = [(name, Variable(value.axes, draws)) for (name, value), draws in values]
        expected, simulated, summarised, categories = Named(), Named(), Named(), dict[str, Any]()
        for name, observation, means, draws in zip(
            self._names, predictor.observations, found.expected, found.observations, strict=True
        ):
            expected += [] if means is None else [(name, Variable(observation.axes, means))]
            simulated.append((name, Variable(observation.axes, draws)))
            if observation.distribution.is_categorical:
                categories |= _shares(observation, name, draws)
            if not (observation.distribution.is_categorical and observation.distribution.labels):
                summarised.append(simulated[-1])
        warnings = predictor.warnings + found.warnings
        if undefined := [name for name, it in quantities + expected + simulated if not np.isfinite(it.values).all()]:
            message = (
                f"{listed(list(dict.fromkeys(undefined)))} is not finite in some draws for these rows. Predict "
                "nearer to the data."
            )
            warnings.append(ResultWarning(code=WarningCode.UNDEFINED_QUANTITY, message=message))
        by_name = {name: kept.get(name, {}) for name in self._derived}
        by_name |= {name: _summaries([(name, variable)], request.level) for name, variable in quantities}
        return PredictResult(
            quantities={element: summary for part in by_name.values() for element, summary in part.items()},
            expected=_summaries(expected, request.level),
            observations=_summaries(summarised, request.level),
            categories=categories,
            time=self._times,
            draws=_joint_draws(simulated + quantities, request.draws, rng) if request.draws else None,
            seed=seed,
            warnings=warnings,
        )

    def _kept_summaries(self, level: float) -> dict[str, dict[str, ChainSummary]]:
        """Give those of the model's quantities that are the same for any rows, if they are finite."""
        model, found = self.predictor.model, dict[str, dict[str, ChainSummary]]()
        for name, value in self._derived.items():
            if value is model.values.get(name) and name not in self._requested and value.node.size <= _MAX_KEPT:
                if model.summaries.get(name, (None,))[0] != level:
                    posterior = model.posterior(inputs_of(value.node), MAX_DRAWS, np.random.default_rng(0))
                    draws = posterior.evaluate([value.node])[0].reshape(model.shape[0], -1, *value.shape)
                    is_finite = np.isfinite(draws).all()
                    model.summaries[name] = (
                        level,
                        _summaries([(name, Variable(value.axes, draws))] * int(is_finite), level),
                    )
                found |= {name: summaries} if (summaries := model.summaries[name][1]) else {}
        return found


def predict(model: FittedModel, request: PredictRequest) -> PredictResult:
    return PredictionGraph(model, request).result(request)
