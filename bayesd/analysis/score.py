"""How well a fitted model predicts new rows whose outcomes are known."""

import math
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from pydantic import Field
from scipy.special import log_softmax, logsumexp

from bayesd.compiler.distributions.base import Drawing
from bayesd.compiler.distributions.multivariate import Elliptical, MultiNormal
from bayesd.compiler.distributions.real import Normal
from bayesd.compiler.graph import elementwise as ew
from bayesd.compiler.graph.layout import Index, broadcast_to, gather, scatter
from bayesd.compiler.graph.linear_algebra import diagonal_of
from bayesd.compiler.graph.node import Node, constant, inputs_of
from bayesd.compiler.language.scope import variate
from bayesd.core.errors import InputError, listed, suggestion
from bayesd.core.long_run import random_seed
from bayesd.core.schema import Real, Result, ResultWarning, Seed, WarningCode
from bayesd.fitted.model import MAX_DRAWS, FittedModel
from bayesd.fitted.observations import Observation
from bayesd.fitted.predictor import Predictor
from bayesd.fitted.rows import PredictionRows, RowsRequest
from bayesd.fitted.simulation import PARTICLES, by_draw

MAX_ERROR = 0.3  # of one row's log density: then about ten draws carry it
_MIN_EFFECTIVE_DRAWS = 50
_VALUES_IN_ALL, _MIN_DRAWS, _REPEATS = 50_000_000, 400, 16


class ScoreRequest(RowsRequest):
    y: str | None = Field(None, description="Score only this outcome. By default, all that are sent.")
    seed: Seed | None = None


class ScoreResult(Result):
    pointwise: list[Real] = Field(description="Each row's log posterior predictive density; null if it has no outcome.")
    elpd: Real = Field(description="Their sum. Higher is better.")
    se: Real
    cdf: list[Real] = Field(
        description=(
            "Each row's probability of a smaller value, plus half that of an equal one; null for several values."
        )
    )
    seed: int
    warnings: list[ResultWarning]

    @classmethod
    def of_rows(
        cls, pointwise: np.ndarray, is_scored: np.ndarray, cdf: np.ndarray, seed: int, warnings: list[ResultWarning]
    ) -> "ScoreResult":
        scored = pointwise[is_scored]
        total, se = scored.sum(), math.sqrt(len(scored) * scored.var())
        return cls(pointwise=pointwise.tolist(), elpd=total, se=se, cdf=cdf.tolist(), seed=seed, warnings=warnings)


class _Scores(NamedTuple):
    """Of the known values of one statement."""

    rows: np.ndarray
    logs: Node
    cdf: Node | None  # None for a vector


def _scores(observation: Observation) -> _Scores:
    distribution, selection, known = observation.distribution, observation.selection, observation.known
    assert known
    assert selection.rows is not None
    if distribution.event_rank == len(observation.shape):  # the rows are one vector, and each is scored by itself
        if not isinstance(distribution, MultiNormal) or observation.is_joint:
            kind = "described jointly" if isinstance(distribution, Elliptical) else "one observation"
            raise InputError(f"The rows of `{observation.name}` are {kind}, so no single row has a score.")
        distribution = Normal(distribution.mu, ew.sqrt(diagonal_of(distribution.cov)))
    positions = selection.among(known.value.shape)
    values = gather(variate(distribution, known.value).node, positions)
    logs = broadcast_to(
        distribution.log_density_anywhere(values), values.shape[: len(values.shape) - distribution.event_rank]
    )
    width = math.prod(known.value.shape[1:])
    is_known = known.is_known[positions.reshape(logs.size, -1)[:, 0] // width]
    rows, at, cdf = np.repeat(selection.rows, logs.size // len(selection.rows)), np.flatnonzero(is_known), None
    if not distribution.event_rank:
        cdf = (observation.simulated < values) + ew.equal(observation.simulated, values) / 2
        with suppress(InputError):
            cdf = distribution.mid_cdf(values)
    return _Scores(rows[at], gather(logs, at), cdf and gather(broadcast_to(cdf, logs.shape), at))


def _observations_to_score(predictor: Predictor, only: str | None) -> list[Observation]:
    model = predictor.model
    if only is not None and only not in model.outcomes:
        raise InputError(f"The model has no outcome `{only[:100]}`.{suggestion(only, model.outcomes)}", pointer="/y")
    for line in model.spec.other_terms[:1]:
        raise InputError(
            f"The `target +=` on line {line} has no element for each row, so no row has a score. Give it one."
        )
    found = [
        it for it in predictor.observations if it.known and it.selection.rows is not None and only in (None, it.name)
    ]
    found = [
        it
        for it in found
        if it.known
        and it.known.is_known[
            it.selection.among(it.known.value.shape).ravel() // math.prod(it.known.value.shape[1:])
        ].any()
    ]
    if predictor.rows.are_fitted or not (found or predictor.row_terms):
        columns = [column for name in ([only] if only else model.outcomes) for column in model.columns_of(name)]
        raise InputError(f"Send new rows as `data`, with their outcomes {listed(columns)}.", pointer="/data")
    return found


def _weights(log_likelihoods: np.ndarray, series_of_rows: np.ndarray) -> np.ndarray:
    """Give each draw's log weight before each row. A filter starts from one draw of the last state, which they update.

    The weights stop changing once few draws would carry them, by which time that state has been forgotten.
    """
    weights, so_far = np.zeros(log_likelihoods.shape), np.zeros((series_of_rows.max() + 1, len(log_likelihoods)))
    for row, series in enumerate(series_of_rows.tolist()):
        weights[:, row] = so_far[series]
        updated = log_softmax(so_far[series] + log_likelihoods[:, row])
        if np.exp(2 * updated).sum() < 1 / _MIN_EFFECTIVE_DRAWS:
            so_far[series] = updated
    return weights


@np.errstate(all="ignore")
def score(model: FittedModel, request: ScoreRequest) -> ScoreResult:
    seed = random_seed() if request.seed is None else request.seed
    if request.groups == "typical":
        raise InputError('A new group is not known to be typical. Use "average".', pointer="/groups")
    predictor = Predictor(PredictionRows(model, request), is_scoring=True)
    parts = list(map(_scores, _observations_to_score(predictor, request.y)))
    counts = {len(layout.asked_rows) for layout in predictor.rows.layouts.values()}
    if len(counts) > 1:
        raise InputError("The outcomes have different numbers of rows. Score one at a time.", pointer="/data")
    (count,), simulation = counts, predictor.simulation
    values_in_row = np.bincount(np.concatenate([np.empty(0, int), *(part.rows for part in parts)]), minlength=count)
    if any(term.shape != (count,) for term in predictor.row_terms):
        raise InputError(
            "A `target +=` runs over a part of the rows. Write it for all, with `where(condition, term, 0)`."
        )
    logs = sum(
        (scatter([(part.logs, Index(part.rows))], (count,)) for part in parts),
        sum(predictor.row_terms, broadcast_to(0, (count,))),
    )
    cdf = sum(
        (scatter([(part.cdf or part.logs * math.nan, Index(part.rows))], (count,)) for part in parts),
        constant(np.zeros(count)),
    )
    repeats = PARTICLES if simulation.filters else _REPEATS if simulation.has_effects else 1
    most = int(np.clip(_VALUES_IN_ALL / count / repeats, _MIN_DRAWS, MAX_DRAWS / math.sqrt(repeats)))
    posterior = simulation.posterior([logs, cdf], most, np.random.default_rng(seed))

    filters = [node for series in simulation.filters if (node := series.log_likelihoods)]

    def by_posterior_draw(draws: Drawing) -> list[np.ndarray]:
        by_repeat, *others = (by_draw(values, draws, repeats) for values in draws.evaluate([logs, cdf, *filters]))
        return [logsumexp(by_repeat, axis=1) - math.log(repeats), *(values.mean(axis=1) for values in others)]

    is_simulated = any(observation.simulated in inputs_of(cdf) for observation in predictor.observations)
    densities, shares, *likelihoods = simulation.repeated(
        posterior, repeats, by_posterior_draw, 2 * count, with_final=is_simulated
    )
    asked = next(iter(predictor.rows.layouts.values())).asked_rows
    weights = sum(
        (
            _weights(values, series.series_of_rows)[:, asked]
            for series, values in zip(simulation.filters, likelihoods, strict=True)
        ),
        np.zeros((posterior.count, 1)),
    )
    densities += (weights := log_softmax(weights, axis=0))
    first, second = logsumexp(densities, axis=0), logsumexp(2 * densities, axis=0)
    is_scored = (values_in_row > 0) | (bool(predictor.row_terms) and not parts)
    pointwise, warnings = np.where(is_scored, first, np.nan), predictor.warnings
    if len(rough := np.flatnonzero(is_scored & ~(np.exp(second - 2 * first) < MAX_ERROR**2))):
        message = (
            f"Few draws or none predict the rows {listed(list(map(str, rough)))}, so their scores are too low or "
            "null. Check them for errors."
        )
        warnings.append(ResultWarning(code=WarningCode.LOW_ESS, message=message))
    has_cdf = (values_in_row == 1) & (not predictor.row_terms)
    cdfs = np.where(has_cdf, (np.exp(weights) * shares).sum(axis=0), np.nan)
    return ScoreResult.of_rows(pointwise, is_scored, cdfs, seed, warnings)
