"""Bayesian R² (Gelman, Goodrich, Gabry and Vehtari 2019), from each draw's residuals as in brms."""

import numpy as np

from bayesd.compiler.distributions.base import JointDraws
from bayesd.compiler.distributions.categories import Choice
from bayesd.compiler.model.model import Term

_VALUES_AT_ONCE = 1 << 18


def row_weights(terms: list[Term]) -> np.ndarray | None:
    """Give the weight of each value that these terms observe, if any has weights."""
    if all(term.weights is None for term in terms):
        return None
    parts = []
    for term in terms:
        assert term.value
        weights = np.ones(()) if term.weights is None else term.weights
        trailing = [1] * (len(term.value.shape) - weights.ndim)
        parts.append(term.seen(np.broadcast_to(weights.reshape(*weights.shape, *trailing), term.value.shape)[None])[0])
    return np.concatenate(parts)


def _means(term: Term, draws: JointDraws) -> np.ndarray | None:
    assert term.distribution
    assert term.value
    shape = term.value.shape
    means = draws.evaluate([term.marginal_mean])[0] if term.marginal_mean else term.distribution.expected(draws, shape)
    return None if means is None else term.seen(np.broadcast_to(means, (draws.count, *shape)))


def r_squared(terms: list[Term], posterior: JointDraws) -> np.ndarray | None:
    """Give a value for each draw; None where the outcome is censored, is a category or a vector, or does not vary."""
    for term in terms:
        distribution = term.distribution
        if not (distribution and term.value and len(term.value.shape) == 1) or isinstance(distribution, Choice):
            return None
        if distribution.is_censored or distribution.event_rank or distribution.is_chain:
            return None
    values = np.hstack([term.seen(term.value.value[None]) for term in terms if term.value])[0]
    if not np.ptp(values):
        return None
    weights, step, parts = row_weights(terms), max(_VALUES_AT_ONCE // len(values), 1), []

    def variance(rows: np.ndarray) -> np.ndarray:
        return np.asarray(np.average(np.square(rows - np.average(rows, 1, weights, keepdims=True)), 1, weights))

    for draws in posterior.batches(step):
        if len(found := [means for term in terms if (means := _means(term, draws)) is not None]) < len(terms):
            return None
        explained = variance(means := np.hstack(found))
        parts.append(explained / (explained + variance(values - means)))
    shares = np.concatenate(parts)
    return shares if np.isfinite(shares).all() else None
