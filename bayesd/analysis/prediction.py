"""What a fitted model says of new rows: the curve, and the next observation."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from types import MappingProxyType
from typing import Literal

import numpy as np
from pydantic import Field

from bayesd.analysis.finished import FinishedJob
from bayesd.analysis.new_groups import centre_effects, check_shared_priors, mirror_effects
from bayesd.analysis.observations import unsimulated_terms
from bayesd.compiler.distributions.base import Distribution, Drawing
from bayesd.compiler.distributions.multivariate import MultiNormal
from bayesd.compiler.graph.program import work_of
from bayesd.compiler.language.new_rows import NewRows, Observation, for_new_rows
from bayesd.compiler.language.new_scope import Asked
from bayesd.compiler.language.values import Axes, Value
from bayesd.compiler.model.model import Parameter
from bayesd.core.draws import Variable, element_names
from bayesd.core.errors import InputError, listed, pointer_to
from bayesd.core.limits import LIMITS
from bayesd.core.long_run import random_seed
from bayesd.core.problem import Data, DatasetId
from bayesd.core.schema import ChainSummary, Level, Real, Request, Result, ResultWarning, Seed, WarningCode
from bayesd.execution.deadline import estimated_seconds
from bayesd.posterior.summary import summaries_by_element

_MAX_DRAWS = 8000
_MIN_DRAWS = 1000
_SECONDS, _MIN_COSTLY_DRAWS = 2, 100  # where each draw factorises a covariance
_VALUES_AT_ONCE = 20_000_000
_MAX_RETURNED = 2_000_000
_MIN_PAIRS, _MAX_PAIRS = 16, 128


class PredictRequest(Request):
    data: Data = Field(default_factory=dict, description="The new rows, without outcomes. By default, the fitted ones.")
    dataset: DatasetId | None = None
    steps: int | None = Field(None, ge=1, le=1_000_000, description="So many new rows, where no column is needed.")
    restart: bool = Field(False, description="Start a series afresh, in place of going on from the fitted rows.")
    quantities: dict[str, str] = Field(
        default_factory=dict, max_length=1000, description="Expressions over the new rows, such as `sum(sales)`."
    )
    draws: int | None = Field(None, ge=1, le=_MAX_DRAWS, description="How many joint draws to return.")
    groups: Literal["typical", "average"] | None = Field(
        None, description="For a group column that is left out: effects at their centre, or a mean over new groups."
    )
    level: Level = 0.95
    seed: Seed | None = None


class PredictResult(Result):
    quantities: dict[str, ChainSummary] = Field(description="What the model defines with `=`, and what was asked.")
    expected: dict[str, ChainSummary] = Field(description="Each new observation's mean; its median if it has no mean.")
    observations: dict[str, ChainSummary] = Field(description="A new observation in each row, with its noise.")
    categories: dict[str, dict[str, float]] = Field(
        description="For categories: the probability of each label or code."
    )
    draws: dict[str, list[Real]] | None = Field(None, description="If asked: by element of an observation or quantity.")
    seed: int
    warnings: list[ResultWarning]


@dataclass
class Prediction:
    """Draws, by name."""

    quantities: dict[str, Variable]
    expected: dict[str, Variable]
    observations: dict[str, Variable]


def draw_unseen(rows: NewRows, drawing: Drawing, adjust: Callable[[Parameter], None] = lambda parameter: None) -> None:
    for parameter in rows.unseen:
        with valid_arguments(parameter.name, parameter.distribution):
            drawing.known[parameter.node] = parameter.draw(drawing)
        adjust(parameter)


@contextmanager
def valid_arguments(name: str, distribution: Distribution) -> Iterator[None]:
    try:
        yield
    except ValueError:
        raise InputError(
            f"For some of these rows, an argument of `{name} ~ {distribution.name}` is not valid, such as a "
            "probability above 1 or a negative rate. Predict nearer to the data, or use a link function.",
            pointer="/data",
        ) from None


def _curves(rows: NewRows, drawing: Drawing) -> list[np.ndarray | None]:
    """The quantities, and then each observation's expected value."""
    expected = [each.distribution.expected(drawing, each.node.shape) for each in rows.observations]
    return [*(drawing.evaluate([value.node])[0] for value in rows.quantities.values()), *expected]


def _averaged_curves(rows: NewRows, posterior: Drawing, size: int) -> list[np.ndarray | None]:
    """Average over new groups, which come in mirrored pairs so that what is linear in their effects is exact."""
    pairs = int(np.clip(_VALUES_AT_ONCE // (size * posterior.count), _MIN_PAIRS, _MAX_PAIRS))
    sums: list[np.ndarray | None] = []
    for _ in range(pairs):
        first, second = (replace(posterior, known=dict(posterior.known)) for _ in range(2))
        draw_unseen(rows, first)
        draw_unseen(rows, second, partial(mirror_effects, rows, second, first))
        for own in (_curves(rows, first), _curves(rows, second)):
            sums = [a if a is None or b is None else a + b for a, b in zip(own, sums, strict=True)] if sums else own
    return [None if own is None else own / (2 * pairs) for own in sums]


@np.errstate(all="ignore")
def predicted(
    rows: NewRows,
    job: FinishedJob,
    rng: np.random.Generator,
    most_draws: int = _MAX_DRAWS,
    asked: Mapping[str, Value] = MappingProxyType({}),
) -> Prediction:
    size = sum(value.node.size for value in (*rows.quantities.values(), *asked.values()))
    size += 2 * sum(each.node.size for each in rows.observations)
    if size > LIMITS.max_predicted_values:
        raise InputError(
            f"This would predict {size:,} numbers; the limit max_predicted_values is {LIMITS.max_predicted_values:,}. "
            "Send fewer rows in `data`, in several requests if need be.",
            pointer="/data",
        )
    chains, groups = job.draws.shape[0], rows.scope.asked.groups
    wanted = min(most_draws, max(_VALUES_AT_ONCE // max(size, 1), _MIN_DRAWS))
    laws = [each.distribution for each in rows.unseen] + [each.distribution for each in rows.observations]
    if matrices := [law.cov for law in laws if isinstance(law, MultiNormal) and not law.cov.is_constant]:
        wanted = min(wanted, max(int(_SECONDS / estimated_seconds(0, work_of(matrices))), _MIN_COSTLY_DRAWS))
    posterior = job.drawing(wanted, rng)
    drawing = replace(posterior, known=dict(posterior.known))
    check_shared_priors(rows)
    draw_unseen(rows, drawing, partial(centre_effects, rows, drawing) if groups == "typical" else lambda _: None)

    def variable(axes: Axes, values: np.ndarray) -> Variable:
        whole = np.broadcast_to(values, (drawing.count, *values.shape[1:]))
        return Variable(axes, whole.reshape(chains, -1, *values.shape[1:]))

    found = Prediction({}, {}, {})
    for each in rows.observations:
        if not each.is_fed_back:
            with valid_arguments(each.name, each.distribution):
                drawing.known[each.node] = each.distribution.draw(drawing, each.node.shape)
    curves = iter(_averaged_curves(rows, posterior, size) if groups == "average" else _curves(rows, drawing))
    for (name, value), own in zip(rows.quantities.items(), curves, strict=False):
        assert own is not None
        found.quantities[name] = variable(value.axes, own)
    for at, (each, means) in enumerate(zip(rows.observations, curves, strict=True)):
        key = f"{each.name}#{at}" if each.name in found.observations else each.name  # observed in several statements
        found.observations[key] = variable(each.axes, drawing.known[each.node])
        if means is not None:
            found.expected[key] = variable(each.axes, means)
    found.quantities |= {name: variable(own.axes, drawing.evaluate([own.node])[0]) for name, own in asked.items()}
    return found


def _joint_draws(variables: list[tuple[str, Variable]], count: int, rng: np.random.Generator) -> dict[str, list[Real]]:
    total = min((math.prod(each.values.shape[:2]) for _, each in variables), default=count)
    if count > total or count * sum(each.values[0, 0].size for _, each in variables) > _MAX_RETURNED:
        message = f"There are {total:,} draws, and an answer holds {_MAX_RETURNED:,} values at most. Ask for fewer."
        raise InputError(message, pointer="/draws")
    picked = np.sort(rng.choice(total, count, replace=False))
    draws: dict[str, list[Real]] = {}
    for name, each in variables:
        draws.update(
            zip(element_names(name, each.axes), each.values.reshape(total, -1)[picked].T.tolist(), strict=True)
        )
    return draws


def _undefined(found: Prediction) -> list[ResultWarning]:
    variables = found.quantities | found.expected | found.observations
    names = [name for name, each in variables.items() if not np.isfinite(each.values).all()]
    message = f"{listed(names)} is not finite in some draws for these rows. Predict nearer to the data."
    return [ResultWarning(code=WarningCode.UNDEFINED_QUANTITY, message=message)] if names else []


def _has_own_rows(observation: Observation, observations: list[Observation]) -> bool:
    """Whether conditions share out the rows of its name, so that a row's number tells its statement."""
    rows = [each.axes and each.axes[0].labels for each in observations if each.name == observation.name]
    numbers = [row for own in rows for row in own or ()]
    return all(rows) and len(set(numbers)) == len(numbers)


def predict(job: FinishedJob, request: PredictRequest) -> PredictResult:
    seed = random_seed() if request.seed is None else request.seed
    rows = for_new_rows(job.lowered, Asked(request.data, request.steps, request.restart, request.groups))
    asked = {name: rows.evaluate(text, pointer_to("quantities", name)) for name, text in request.quantities.items()}
    for name in asked.keys() & set(job.model.observed):
        raise InputError(
            f"`{name}` is observed. Give the quantity another name.", pointer=pointer_to("quantities", name)
        )
    found, categories = predicted(rows, job, rng := np.random.default_rng(seed), asked=asked), {}
    names = {
        key: each.name if _has_own_rows(each, rows.observations) else key
        for key, each in zip(found.observations, rows.observations, strict=True)
    }

    def summaries(variables: dict[str, Variable]) -> dict[str, ChainSummary]:
        parts = [summaries_by_element({names[key]: each}, request.level) for key, each in variables.items()]
        return {name: summary for part in parts for name, summary in part.items()}

    joint = [*((names[key], each) for key, each in found.observations.items()), *found.quantities.items()]
    warnings = job.doubts + rows.warnings + unsimulated_terms(job.model) + _undefined(found)
    for key, each in zip(names, rows.observations, strict=True):
        if each.distribution.is_categorical:
            variable = found.observations.pop(key) if each.categories else found.observations[key]
            labels = each.categories or range(each.distribution.count)
            columns = variable.values.reshape(math.prod(variable.values.shape[:2]), -1).T.astype(int)
            for name, column in zip(element_names(names[key], variable.axes), columns, strict=True):
                shares = np.bincount(column, minlength=len(labels)) / len(column)
                categories[name] = dict(zip(map(str, labels), shares.tolist(), strict=True))
    return PredictResult(
        quantities=summaries_by_element(found.quantities, request.level),
        expected=summaries(found.expected),
        observations=summaries(found.observations),
        categories=categories,
        draws=_joint_draws(joint, request.draws, rng) if request.draws else None,
        seed=seed,
        warnings=warnings,
    )
