"""The difference that one column makes to the mean expected outcome, with all others as they are in the fitted rows."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from pydantic import Field, StrictBool, StrictInt

from bayesd.analysis.finished import FinishedJob
from bayesd.analysis.observations import unsimulated_terms
from bayesd.analysis.prediction import draw_unseen, valid_arguments
from bayesd.compiler.distributions.base import Distribution, Drawing
from bayesd.compiler.distributions.categories import Choice
from bayesd.compiler.distributions.ordinal import Ordinal
from bayesd.compiler.graph.layout import broadcast_to
from bayesd.compiler.graph.program import work_of
from bayesd.compiler.language.data import is_null, is_text
from bayesd.compiler.language.new_rows import Observation, for_new_rows
from bayesd.compiler.language.new_scope import Asked
from bayesd.compiler.language.syntax import Call
from bayesd.compiler.language.values import distinct
from bayesd.core.errors import InputError, listed, suggestion
from bayesd.core.rounding import rounded
from bayesd.core.schema import ChainSummary, Level, Number, Request, Result, ResultWarning, Seed, WarningCode
from bayesd.posterior.summary import summarise

MAX_VALUES = 100
_MAX_GROUPS = 50
_FEW_VALUES = 6
_MAX_DRAWS, _MIN_DRAWS = 4000, 200
_VALUES_IN_ALL, _VALUES_AT_ONCE = 1e8, 1 << 21
_BESIDE_THE_POINT = (WarningCode.DROPPED_ROWS, WarningCode.NOT_PREDICTED, WarningCode.BORROWED_COLUMN)

Setting = str | StrictBool | StrictInt | Number


class EffectsRequest(Request):
    column: str = Field(description="The column to set.")
    values: list[Setting] | None = Field(
        None, min_length=1, max_length=MAX_VALUES, description="By default its labels, or five of its quantiles."
    )
    by: str | None = Field(None, description="A column of labels, for each of which the rows are averaged apart.")
    y: str | None = Field(None, description="The observed name. By default the first that depends on `column`.")
    level: Level = 0.95
    seed: Seed | None = Field(None, description="By default, the job's.")


class MeanAndDifference(Result):
    expected: ChainSummary = Field(description="The mean over the rows of the expected outcome.")
    difference: ChainSummary = Field(description="From that at the first value.")
    probability_higher: float = Field(description="That it is above that at the first value.")


class Effect(MeanAndDifference):
    value: str | bool | int | float
    by: str | bool | int | float | None = Field(description="The label of `by` whose rows these are.")
    categories: dict[str, MeanAndDifference] | None = Field(
        description="For an outcome of categories: each one's share."
    )


class EffectsResult(Result):
    outcome: str
    measure: str = Field(description="What `expected` is, in words.")
    values: list[Effect]
    sentence: str = Field(description="The difference of the last value, or of each label, in words.")
    seed: int
    warnings: list[ResultWarning]


@dataclass
class Averages:
    """`means` is (value, group, measure, chain, draw). The first measure is the outcome's; any others are shares."""

    outcome: str
    measure: str
    values: list[Any]
    groups: list[Any]
    categories: list[str]
    is_ordered: bool
    means: np.ndarray
    warnings: list[ResultWarning]


def _cells(job: FinishedJob, name: str, pointer: str) -> np.ndarray:
    table = job.lowered.scope.table
    if name not in table.names:
        raise InputError(f"The job has no column `{name[:100]}`.{suggestion(name, table.names)}", pointer=pointer)
    if name not in job.lowered.outline.columns and table.kept_rows:
        rows = next(iter(table.kept_rows.values()))
        return table.with_nulls(name)[rows] if table.with_nulls(name).shape[:1] > (rows.max(),) else np.empty(0)
    return table.exact(name)


def is_labels(job: FinishedJob, name: str) -> bool:
    cells = _cells(job, name, "/column")
    return is_text(cells) or name in job.lowered.scope.label_sources or len(np.unique(cells)) <= _FEW_VALUES


def usual_values(job: FinishedJob, name: str, shares: np.ndarray) -> list[Any]:
    """Give a column's labels, or some of its values at these quantiles."""
    cells = _cells(job, name, "/column").ravel()
    is_dates = name in job.lowered.scope.dates
    if is_labels(job, name) and not is_dates:
        labels = list(distinct(cells)[0])
        return list(map(bool, labels)) if job.lowered.scope.table.is_boolean(name) else labels[:MAX_VALUES]
    picked = np.sort(cells)[np.round(shares * (len(cells) - 1)).astype(int)]
    return list(distinct(picked if picked[0] != picked[-1] else np.sort(cells)[[0, -1]])[0])


def _outcome_of(job: FinishedJob, column: str, asked: str | None) -> str:
    outline, observed = job.lowered.outline, job.model.observed
    reaching = [
        each.name
        for each in outline.statements
        if each.operator == "~"
        and each.name in observed
        and each.name != column
        and column in outline.reached_from(each.right, *each.left.children()[1:])
    ]
    if asked is not None and asked not in observed:
        raise InputError(f"The model does not observe `{asked[:100]}`.{suggestion(asked, observed)}", pointer="/y")
    if not reaching or (asked and asked not in reaching):
        others = [name for name in outline.columns if name not in observed]
        raise InputError(
            f"The model gives `{column}` no effect on {listed([asked] if asked else observed) or 'anything observed'}. "
            f"Add it to the model, or choose from {listed(others) or 'other columns'}.",
            pointer="/column",
        )
    return asked or reaching[0]


def _check_can_be_set(job: FinishedJob, column: str) -> None:
    outline = job.lowered.outline
    calls = [part for each in outline.statements for part in each.right.walk() if isinstance(part, Call)]
    arguments = [own for call in calls for key, own in call.named.items() if key in ("by", "t", "jump")]
    arguments += [own for call in calls if call.function == "ode" for own in call.positional[2:]]
    if column in outline.reached_from(*arguments, through="="):
        message = (
            f"`{column}` gives the rows of a series their groups, times or jumps, so one value in all of them has no "
            "meaning. Send each plan that you want to compare to `predict`."
        )
        raise InputError(message, pointer="/column")


def _measures(observation: Observation, drawing: Drawing) -> np.ndarray:
    """Give (draw, row, measure)."""
    law, shape = observation.distribution, observation.node.shape or (1,)
    if isinstance(law, Choice):
        (shares,) = drawing.evaluate([broadcast_to(law.shares, (*shape, law.count))])
        means = np.concatenate(
            [shares @ law.numbers[:, None] if isinstance(law, Ordinal) else shares[..., -1:], shares], -1
        )
    else:
        with valid_arguments(observation.name, law):
            own = law.expected(drawing, shape)
            means = (law.draw(drawing, shape) if own is None else own)[..., None]
    return np.asarray(means.reshape(len(means), shape[0], -1, means.shape[-1]).mean(axis=2))


def _measure_in_words(law: Distribution, name: str) -> str:
    if isinstance(law, Ordinal):
        return f"the mean {'position, from 0, of' if law.labels and isinstance(law.labels[0], str) else 'of'} {name}"
    if isinstance(law, Choice) or law.is_yes_or_no:
        return f"the probability that {name} is {law.labels[-1] if law.labels else law.count - 1}"
    return f"the mean of {name}"


def _setting(job: FinishedJob, column: str, cells: np.ndarray, value: Any) -> Asked:
    if is_text(cells) != isinstance(value, str) and column not in job.lowered.scope.label_sources:
        kind = "text" if is_text(cells) else "numbers"
        raise InputError(f"`{column}` holds {kind}, so {value!r} is no value for it.", pointer="/values")
    data, lowered = {column: np.full(cells.shape, value, object).tolist()}, job.lowered
    priors = [lowered.outline.definitions[each.name].right for each in job.model.unknowns if each.is_curve]
    if column not in lowered.outline.reached_from(*priors):
        return Asked(data, are_fitted=True)
    # A curve is conditioned on its fitted values only at rows that are new.
    rows = lowered.scope.alignment.beside([column]).intersection(lowered.outline.columns)
    return Asked({name: lowered.scope.table.exact(name) for name in rows.difference(job.model.observed)} | data)


@np.errstate(all="ignore")
def averages(job: FinishedJob, request: EffectsRequest, values: list[Any], seed: int) -> Averages:
    column, cells = request.column, _cells(job, request.column, "/column")
    if cells.ndim > 1:
        raise InputError(f"`{column}` is a matrix. Send its columns apart to set one of them.", pointer="/column")
    outcome = _outcome_of(job, column, request.y)
    _check_can_be_set(job, column)
    count = job.lowered.scope.values[outcome].shape[:1] or (1,)
    groups, codes = _groups(job, request.by, count)
    means, warnings, posterior = [], dict[str, ResultWarning](), None
    for value in values:
        rows = for_new_rows(job.lowered, _setting(job, column, cells, value))
        if not (own := [each for each in rows.observations if each.name == outcome]):
            raise InputError(" ".join(each.message for each in rows.warnings), pointer="/values")
        warnings |= {each.message: each for each in rows.warnings if each.code not in _BESIDE_THE_POINT}
        laws = [each.distribution for each in own] + [each.distribution for each in rows.unseen]
        work = work_of([node for law in laws for node in law.nodes]) / 4 + count[0]
        posterior = posterior or job.drawing(int(np.clip(_VALUES_IN_ALL / work / len(values), _MIN_DRAWS, _MAX_DRAWS)))
        weights = [_weights(each, codes, len(groups), is_split=request.by is not None) for each in own]
        sizes, parts = sum(each.sum(axis=1) for each in weights), []
        rng, step = np.random.default_rng(seed), max(_VALUES_AT_ONCE // count[0], 1)  # each value gets the same numbers
        for start in range(0, posterior.count, step):
            known = {node: draws[start : start + step] for node, draws in posterior.known.items()}
            draw_unseen(rows, drawing := Drawing(rng, min(step, posterior.count - start), known))
            sums = sum(weight @ _measures(each, drawing) for each, weight in zip(own, weights, strict=True))
            parts.append(np.broadcast_to(sums / np.reshape(sizes, (-1, 1)), (drawing.count, *np.shape(sums)[1:])))
        means.append(np.concatenate(parts).transpose(1, 2, 0))
    law, stacked = own[0].distribution, np.array(means)
    labels = list(map(str, law.labels or range(law.count))) if isinstance(law, Choice) else []
    found = [
        *job.doubts,
        *warnings.values(),
        *_doubts(job, column, cells, values, outcome),
        *unsimulated_terms(job.model),
    ]
    shaped = stacked.reshape(*stacked.shape[:3], job.draws.shape[0], -1)
    return Averages(
        outcome,
        _measure_in_words(law, outcome),
        values,
        groups,
        labels,
        isinstance(law, Ordinal) or len(labels) == 2,
        shaped,
        found,
    )


def _groups(job: FinishedJob, by: str | None, shape: tuple[int, ...]) -> tuple[list[Any], np.ndarray]:
    if by is None:
        return [None], np.zeros(shape, np.int64)
    cells = _cells(job, by, "/by")
    if cells.shape != shape or is_null(cells).any() or by in job.lowered.scope.table.imputed:
        raise InputError(f"`{by}` must have a label in each of the {shape[0]:,} fitted rows.", pointer="/by")
    labels, codes = distinct(cells)
    if len(labels) > _MAX_GROUPS:
        message = f"`{by}` has {len(labels):,} values, and `by` takes {_MAX_GROUPS}. Group them in another column."
        raise InputError(message, pointer="/by")
    return list(labels), codes


def _weights(observation: Observation, codes: np.ndarray, groups: int, *, is_split: bool) -> np.ndarray:
    """Say for each group which of a statement's rows it has."""
    (size,) = observation.node.shape[:1] or (1,)
    rows = list(observation.axes[0].labels or ()) if observation.axes else []
    if is_split and not rows and size != len(codes):
        raise InputError(f"`{observation.name}` is observed in a slice, which `by` cannot follow.", pointer="/by")
    own = codes[np.array(rows, int)] if rows else codes if size == len(codes) else np.zeros(size)
    return np.asarray(1.0 * (own == np.arange(groups)[:, None]))


def _doubts(job: FinishedJob, column: str, cells: np.ndarray, values: list[Any], outcome: str) -> list[ResultWarning]:
    found = []
    if not is_text(cells) and (
        beyond := [own for own in values if not isinstance(own, str) and not cells.min() <= own <= cells.max()]
    ):
        message = (
            f"The fitted rows have `{column}` from {cells.min():g} to {cells.max():g}, so the effect at {beyond[0]:g} "
            "rests on the model's form alone."
        )
        found.append(ResultWarning(code=WarningCode.EXTRAPOLATED, message=message))
    if outcome in job.lowered.fed_back:
        message = (
            f"The earlier rows of `{outcome}` keep their real values, so this is the effect within one row. For what "
            "builds up over rows, use `predict`."
        )
        found.append(ResultWarning(code=WarningCode.NOT_CONDITIONED, message=message))
    return found


def _shown(value: Any) -> str:
    return f"{value:.4g}" if isinstance(value, float) and abs(value) < 1e4 else str(value)


def _sentence(found: Averages, column: str, effect: Effect, level: float) -> str:
    measure, difference = found.measure, effect.difference
    if effect.categories and not found.is_ordered:
        label, share = max(effect.categories.items(), key=lambda pair: abs(pair[1].difference.mean or 0))
        measure, difference = f"the probability that {found.outcome} is {label}, which changes most,", share.difference
    (low, high), middle = difference.interval, difference.median
    if low is None or high is None or middle is None or not math.isfinite(low + middle + high):
        return ""
    rows, sign = "" if effect.by is None else f" in the rows of {effect.by}", -1 if middle < 0 else 1
    size, *ends = (rounded(own, (high - low) / 20) for own in (abs(middle), *sorted([sign * low, sign * high])))
    change = f"{'higher' if sign > 0 else 'lower'} by {size}" if high > low or middle else "the same"
    unclear = " The data do not show its direction." if low < 0 < high else ""
    return (
        f"Where {column} is {_shown(effect.value)} and not {_shown(found.values[0])}, with all else as it is, "
        f"{measure}{rows} is {change} ({100 * level:g}% interval: {' to '.join(ends)}).{unclear}"
    )


def effects(job: FinishedJob, request: EffectsRequest) -> EffectsResult:
    seed = job.result["seed"] if request.seed is None else request.seed
    values = request.values or usual_values(job, request.column, np.array([0.1, 0.25, 0.5, 0.75, 0.9]))
    found, entries = averages(job, request, values, seed), []
    for group, label in enumerate(found.groups):
        for value, means in zip(values, found.means[:, group], strict=True):
            differences = means - found.means[0, group]
            summaries = zip(
                summarise(means, request.level), summarise(differences, request.level), differences, strict=True
            )
            whole, *shares = (
                MeanAndDifference(expected=a, difference=b, probability_higher=np.mean(own > 0))
                for a, b, own in summaries
            )
            entries.append(
                Effect(
                    **dict(whole),
                    value=value,
                    by=label,
                    categories=dict(zip(found.categories, shares, strict=True)) or None,
                )
            )
    if not np.isfinite(found.means).all():
        message = f"`{found.outcome}` has no finite mean in some draws at these values. Stay nearer to the data."
        found.warnings.append(ResultWarning(code=WarningCode.UNDEFINED_QUANTITY, message=message))
    told = range(1, len(values))[:_FEW_VALUES] if isinstance(values[0], str) else range(1, len(values))[-1:]
    sentences = (
        _sentence(found, request.column, effect, request.level)
        for at, effect in enumerate(entries)
        if at % len(values) in told
    )
    sentence = " ".join(filter(None, sentences))
    return EffectsResult(
        outcome=found.outcome,
        measure=found.measure,
        values=entries,
        sentence=sentence,
        seed=seed,
        warnings=found.warnings,
    )
