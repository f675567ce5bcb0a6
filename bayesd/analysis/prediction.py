"""What a fitted model says of new rows: the curve, and the next observation."""

import math
from dataclasses import dataclass

import numpy as np
from pydantic import Field

from bayesd.analysis.finished import FinishedJob
from bayesd.analysis.observations import unsimulated_terms
from bayesd.compiler.distributions.base import Distribution, Drawing
from bayesd.compiler.graph.layout import broadcast_to
from bayesd.compiler.graph.node import Shape
from bayesd.compiler.language.new_rows import NewRows, Observation, for_new_rows
from bayesd.core.draws import Variable, element_names
from bayesd.core.errors import InputError
from bayesd.core.limits import LIMITS
from bayesd.core.long_run import random_seed
from bayesd.core.problem import Data, DatasetId
from bayesd.core.schema import ChainSummary, Level, Request, Result, ResultWarning, Seed
from bayesd.posterior.summary import summaries_by_element

_MAX_DRAWS = 8000
_MIN_DRAWS = 1000
_VALUES_AT_ONCE = 20_000_000


class PredictRequest(Request):
    data: Data = Field(default_factory=dict, description="The new rows, without outcomes. By default, the fitted ones.")
    dataset: DatasetId | None = None
    level: Level = 0.95
    seed: Seed | None = None


class PredictResult(Result):
    quantities: dict[str, ChainSummary] = Field(description="What the model defines with `=`, for the new rows.")
    expected: dict[str, ChainSummary] = Field(description="Each new observation's mean; its median if it has no mean.")
    observations: dict[str, ChainSummary] = Field(description="A new observation in each row, with its noise.")
    categories: dict[str, dict[str, float]] = Field(description="For observed labels: the probability of each.")
    seed: int
    warnings: list[ResultWarning]


@dataclass
class Prediction:
    """Draws, by name."""

    quantities: dict[str, Variable]
    expected: dict[str, Variable]
    observations: dict[str, Variable]


def _expected(distribution: Distribution, drawing: Drawing, shape: Shape) -> np.ndarray | None:
    if centre := distribution.centre:
        return drawing.evaluate([broadcast_to(centre, shape)])[0]
    if distribution.parts or distribution.event_rank or any(each.rank for each in distribution.arguments.values()):
        return None
    law = distribution.scipy(*drawing.evaluate([broadcast_to(node, shape) for node in distribution.nodes]))
    if law is None:
        return None
    means: np.ndarray = law.mean()
    return means if np.isfinite(means).all() else law.median()


def predicted(rows: NewRows, job: FinishedJob, rng: np.random.Generator, most_draws: int = _MAX_DRAWS) -> Prediction:
    size = sum(value.node.size for value in rows.quantities.values())
    size += 2 * sum(math.prod(axis.size for axis in each.axes) for each in rows.observations)
    if size > LIMITS.max_predicted_values:
        raise InputError(
            f"This would predict {size:,} numbers; the limit max_predicted_values is {LIMITS.max_predicted_values:,}. "
            "Send fewer rows in `data`, in several requests if need be.",
            pointer="/data",
        )
    chains = job.draws.shape[0]
    wanted = min(most_draws, max(_VALUES_AT_ONCE // max(size, 1), _MIN_DRAWS))
    values = rows.model.values_in(job.draws, job.spaced(wanted))
    nodes = (each.node for each in rows.model.parameters)
    drawing = Drawing(rng, len(values[0]), dict(zip(nodes, values, strict=True)))
    for parameter in rows.unseen:
        drawing.known[parameter.node] = parameter.draw(drawing)

    def by_chain(values: np.ndarray) -> np.ndarray:
        return np.broadcast_to(values, (drawing.count, *values.shape[1:])).reshape(chains, -1, *values.shape[1:])

    found = Prediction({}, {}, {})
    with np.errstate(all="ignore"):
        for name, value in rows.quantities.items():
            found.quantities[name] = Variable(value.axes, by_chain(drawing.evaluate([value.node])[0]))
        for at, (name, axes, distribution, _) in enumerate(rows.observations):
            shape = tuple(axis.size for axis in axes)
            key = f"{name}#{at}" if name in found.observations else name  # observed in several statements
            try:
                found.observations[key] = Variable(axes, by_chain(distribution.draw(drawing, shape)))
            except ValueError:
                raise InputError(
                    f"For some of these rows, an argument of `{name} ~ {distribution.name}` is not valid, such as a "
                    "probability above 1 or a negative rate. Predict nearer to the data, or use a link function.",
                    pointer="/data",
                ) from None
            if (means := _expected(distribution, drawing, shape)) is not None:
                found.expected[key] = Variable(axes, by_chain(means))
    return found


def _has_own_rows(observation: Observation, observations: list[Observation]) -> bool:
    """Whether conditions share out the rows of its name, so that a row's number tells its statement."""
    rows = [each.axes and each.axes[0].labels for each in observations if each.name == observation.name]
    numbers = [row for own in rows for row in own or ()]
    return all(rows) and len(set(numbers)) == len(numbers)


def predict(job: FinishedJob, request: PredictRequest) -> PredictResult:
    seed = random_seed() if request.seed is None else request.seed
    rows = for_new_rows(job.lowered, request.data)
    found, categories = predicted(rows, job, np.random.default_rng(seed)), {}
    names = {
        key: each.name if _has_own_rows(each, rows.observations) else key
        for key, each in zip(found.observations, rows.observations, strict=True)
    }

    def summaries(variables: dict[str, Variable]) -> dict[str, ChainSummary]:
        parts = [summaries_by_element({names[key]: each}, request.level) for key, each in variables.items()]
        return {name: summary for part in parts for name, summary in part.items()}

    for key, (*_, labels) in zip(names, rows.observations, strict=True):
        if labels is not None:
            variable = found.observations.pop(key)
            columns = variable.values.reshape(math.prod(variable.values.shape[:2]), -1).T.astype(int)
            for name, column in zip(element_names(names[key], variable.axes), columns, strict=True):
                shares = np.bincount(column, minlength=len(labels)) / len(column)
                categories[name] = dict(zip(map(str, labels), shares.tolist(), strict=True))
    return PredictResult(
        quantities=summaries_by_element(found.quantities, request.level),
        expected=summaries(found.expected),
        observations=summaries(found.observations),
        categories=categories,
        seed=seed,
        warnings=job.doubts + rows.warnings + unsimulated_terms(job.model),
    )
