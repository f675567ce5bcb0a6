"""The posterior predictive density and cdf of outcomes that are sent."""

import math
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from scipy.special import log_softmax, logsumexp

from bayesd.compiler.distributions.base import Distribution, JointDraws
from bayesd.compiler.distributions.multivariate import Elliptical, MultiNormal
from bayesd.compiler.distributions.real import Normal
from bayesd.compiler.graph import elementwise as ew
from bayesd.compiler.graph.layout import Index, broadcast_to, gather, scatter
from bayesd.compiler.graph.linear_algebra import diagonal_of
from bayesd.compiler.graph.node import Node, inputs_of
from bayesd.compiler.language.scope import variate
from bayesd.core.errors import InputError, listed
from bayesd.fitted.model import MAX_DRAWS
from bayesd.fitted.observations import Observation
from bayesd.fitted.predictor import Predictor
from bayesd.fitted.simulation import PARTICLES, by_draw

_MIN_EFFECTIVE_DRAWS = 50
_VALUES_IN_ALL, _MIN_DRAWS, _REPEATS = 50_000_000, 400, 16


class RowScores(NamedTuple):
    """Each has an element for each row of the answer."""

    is_scored: np.ndarray
    log_densities: np.ndarray
    errors: np.ndarray  # the Monte Carlo errors of those
    cdf: np.ndarray  # NaN unless the row has one value


class _Terms(NamedTuple):
    """Those of the values of one statement that are sent."""

    rows_in_answer: int
    rows: np.ndarray
    logs: Node
    cdf: Node


def _log_densities_and_cdf(observation: Observation, distribution: Distribution, values: Node) -> tuple[Node, Node]:
    logs = distribution.log_density_anywhere(values)
    logs = broadcast_to(logs, max(logs.shape, values.shape[: len(values.shape) - distribution.event_rank], key=len))
    if distribution.event_rank:
        return logs, broadcast_to(math.nan, logs.shape)
    cdf = (observation.simulated < values) + ew.equal(observation.simulated, values) / 2
    with suppress(InputError):
        cdf = distribution.mid_cdf(values)
    return logs, broadcast_to(cdf, logs.shape)


def _terms_without_rows(predictor: Predictor, observation: Observation) -> _Terms | None:
    """A model that was fitted to single numbers, such as a count and its trials, is scored on such numbers."""
    model = predictor.model
    names = model.written.reached_from(observation.statement.left, through="=")
    if model.spec.dimensions or not all(name in predictor.rows.sent for name in names if name in model.spec.columns):
        return None
    values = variate(observation.distribution, predictor.scope.evaluate(observation.statement.left)).node
    logs, cdf = _log_densities_and_cdf(observation, observation.distribution, values)
    rows = np.arange(logs.size)
    return _Terms(logs.size, rows, gather(logs, rows), gather(cdf, rows))


def _terms_of(predictor: Predictor, observation: Observation) -> _Terms | None:
    distribution, selection, known = observation.distribution, observation.selection, observation.known
    if not known or selection.rows is None:
        return _terms_without_rows(predictor, observation)
    positions = selection.among(known.value.shape)
    is_sent = known.is_sent[positions // math.prod(known.value.shape[1:])]
    if not is_sent.any():
        return None
    if distribution.event_rank == len(observation.shape):  # the rows are one vector, and each is scored by itself
        if not isinstance(distribution, MultiNormal) or observation.is_joint:
            kind = "described jointly" if isinstance(distribution, Elliptical) else "one observation"
            raise InputError(f"The rows of `{observation.name}` are {kind}, so no single row has a score.")
        distribution = Normal(distribution.mu, ew.sqrt(diagonal_of(distribution.cov)))
    values = gather(variate(distribution, known.value).node, positions)
    logs, cdf = _log_densities_and_cdf(observation, distribution, values)
    scored = np.flatnonzero(is_sent.reshape(logs.size, -1)[:, 0])
    rows = np.repeat(selection.rows, logs.size // len(selection.rows))[scored]
    layout = predictor.rows.layout(predictor.model.whole_dimension_of(observation.name) or "")
    return _Terms(len(layout.asked_rows), rows, gather(logs, scored), gather(cdf, scored))


def _terms_to_score(predictor: Predictor, only: str | None) -> tuple[list[_Terms], int]:
    """Also give the number of rows."""
    model, rows, added = predictor.model, predictor.rows, predictor.row_terms
    chosen = (observation for observation in predictor.observations if only in (None, observation.name))
    terms = [found for observation in chosen if (found := _terms_of(predictor, observation))]
    if not terms and (rows.are_fitted or not added):
        names = [only] if only else model.outcomes
        columns = [column for name in names for column in model.columns_of(name) or [name]]
        raise InputError(f"Send new rows as `data`, with their outcomes {listed(columns)}.", pointer="/data")
    counts = {part.rows_in_answer for part in terms} or {len(layout.asked_rows) for layout in rows.layouts.values()}
    if len(counts) > 1:
        message = "The outcomes have different numbers of rows. Score one at a time, by naming it as `y`."
        raise InputError(message, pointer="/data")
    if any(term.shape != (*counts,) for term in added):
        message = "A `target +=` runs over a part of the rows. Write it for all, with `where(condition, term, 0)`."
        raise InputError(message)
    return terms, counts.pop()


def _log_weights(log_likelihoods: np.ndarray, series_of_rows: np.ndarray) -> np.ndarray:
    """Give each draw's log weight before each row of a filter.

    A filter starts from one draw of the last state and of any new effects, and earlier rows tell which draws are
    likelier. The weights stop changing once few draws would carry them, by which time that state has been forgotten.
    """
    weights, so_far = np.zeros(log_likelihoods.shape), np.zeros((series_of_rows.max() + 1, len(log_likelihoods)))
    for row, series in enumerate(series_of_rows.tolist()):
        weights[:, row] = so_far[series]
        updated = log_softmax(so_far[series] + log_likelihoods[:, row])
        if np.exp(2 * updated).sum() < 1 / _MIN_EFFECTIVE_DRAWS:
            so_far[series] = updated
    return weights


@np.errstate(all="ignore")
def scored(predictor: Predictor, only: str | None, rng: np.random.Generator) -> RowScores:
    """Score the outcome `only`, or all that are sent. New effects and states are integrated out by simulation."""
    (terms, count), simulation = _terms_to_score(predictor, only), predictor.simulation
    zeros = broadcast_to(0, (count,))
    logs = sum([*predictor.row_terms, *(scatter([(part.logs, Index(part.rows))], (count,)) for part in terms)], zeros)
    cdf = sum((scatter([(part.cdf, Index(part.rows))], (count,)) for part in terms), zeros)
    repeats = PARTICLES if simulation.filters else _REPEATS if simulation.has_effects else 1
    most = int(np.clip(_VALUES_IN_ALL / count / repeats, _MIN_DRAWS, MAX_DRAWS / math.sqrt(repeats)))
    posterior = simulation.posterior([logs, cdf], most, rng)
    of_filters = [series.log_likelihoods for series in simulation.filters if series.log_likelihoods]

    def by_posterior_draw(draws: JointDraws) -> list[np.ndarray]:
        by_repeat, *others = (by_draw(values, draws, repeats) for values in draws.evaluate([logs, cdf, *of_filters]))
        return [logsumexp(by_repeat, axis=1) - math.log(repeats), *(values.mean(axis=1) for values in others)]

    is_simulated = not inputs_of(cdf).isdisjoint(observation.simulated for observation in predictor.observations)
    densities, shares, *likelihoods = simulation.repeated(
        posterior, repeats, by_posterior_draw, 2 * count, with_final=is_simulated
    )
    weights = np.zeros((posterior.count, count))
    for (series, name), log_likelihoods in zip(simulation.filters.items(), likelihoods, strict=True):
        asked = predictor.rows.layout(predictor.model.dimension_of_variable(name) or "").asked_rows
        if len(asked) == count:  # or it runs over another table
            weights += _log_weights(log_likelihoods, series.series_of_rows)[:, asked]
    weights = log_softmax(weights, axis=0)
    mean, mean_square = (logsumexp(power * (densities + weights), axis=0) for power in (1, 2))
    values_in_row = np.bincount(np.concatenate([np.empty(0, int), *(part.rows for part in terms)]), minlength=count)
    has_cdf = (values_in_row == 1) & (not predictor.row_terms)
    cdf_values = np.where(has_cdf, (np.exp(weights) * shares).sum(axis=0), np.nan)
    return RowScores((values_in_row > 0) | (not terms), mean, np.exp(mean_square / 2 - mean), cdf_values)
