"""Curves that describe data of one kind better than a mean and a spread do, for real and simulated data alike."""

from __future__ import annotations

from collections.abc import Callable
from enum import StrEnum
from typing import NamedTuple

import numpy as np

from bayesd.compiler.distributions.base import JointDraws
from bayesd.posterior.ranking import ranked

_TIMES = 60
_MAX_COUNTS = 40
_BINS = 10


class CurveKind(StrEnum):
    SURVIVAL = "kaplan_meier"
    ROOTOGRAM = "rootogram"
    CALIBRATION = "calibration"


class CheckCurve(NamedTuple):
    """`of` gives a curve over `x` for each row of simulated values, which came from the draws beside them."""

    kind: CurveKind
    x: np.ndarray
    observed: np.ndarray
    of: Callable[[np.ndarray, JointDraws], np.ndarray]


def kaplan_meier(times: np.ndarray, is_event: np.ndarray, entries: np.ndarray, at: np.ndarray) -> np.ndarray:
    """Give the survival at these times, for each row of a batch. A subject is at risk from just after its entry."""
    order = np.lexsort([~is_event, times], axis=1)  # at a tie, events come first
    times, is_event = (np.take_along_axis(values, order, 1) for values in (times, is_event))
    not_entered = len(entries) - np.searchsorted(np.sort(entries), times)
    steps = np.cumprod(1 - is_event / np.maximum(np.arange(times.shape[1], 0, -1) - not_entered, 1), axis=1)
    return np.array(
        [np.append(1, survival)[np.searchsorted(row, at, "right")] for row, survival in zip(times, steps, strict=True)]
    )


def survival_curve(
    times: np.ndarray, is_censored: np.ndarray, entries: np.ndarray, rng: np.random.Generator
) -> CheckCurve:
    """A simulated row is censored when the real one was; or if that had its event, at a later time as others were."""
    grid, ends = np.unique(np.quantile(times, np.linspace(0, 1, _TIMES), method="lower")), np.unique(times[is_censored])
    entries = np.where(entries < times, entries, np.nextafter(times, -np.inf))
    followed = kaplan_meier(times[None], is_censored[None], entries, ends)[0]
    so_far = np.append(1, followed)[np.searchsorted(ends, times)]

    def of(values: np.ndarray, _drawing: JointDraws) -> np.ndarray:
        later = np.append(ends, np.inf)[np.searchsorted(-followed, -so_far * rng.random(values.shape))]
        limits = np.where(is_censored, times, np.maximum(later, times))
        return kaplan_meier(np.minimum(values, limits), values < limits, entries, grid)

    return CheckCurve(CurveKind.SURVIVAL, grid, kaplan_meier(times[None], ~is_censored[None], entries, grid)[0], of)


def rootogram(counts: np.ndarray, categories: np.ndarray | None = None) -> CheckCurve:
    """Each bar starts at its `x`, and the last has all higher counts too. Of `categories`, the counts are positions."""
    low, high = min(counts.min(), max(counts.min() - 3, 0)), np.quantile(counts, 0.99, method="higher")
    starts = np.arange(low, high + 1, np.ceil((high - low + 1) / _MAX_COUNTS))
    starts = starts if categories is None else np.arange(len(categories))

    def of(values: np.ndarray, _drawing: JointDraws | None = None) -> np.ndarray:
        keys = np.searchsorted(starts[1:], values, "right") + len(starts) * np.arange(len(values))[:, None]
        return np.bincount(keys.ravel(), minlength=len(starts) * len(values)).reshape(len(values), -1)

    return CheckCurve(CurveKind.ROOTOGRAM, starts if categories is None else categories, of(counts[None])[0], of)


def calibration(
    outcomes: np.ndarray,
    probabilities_at: Callable[[JointDraws], np.ndarray],
    summed_over_draws: Callable[[Callable[[JointDraws], np.ndarray]], np.ndarray],
    posterior: JointDraws,
) -> CheckCurve:
    """Rows are binned by their probability, and each bin has its share of ones.

    Each draw bins by its own probabilities. Their mean has learnt from the outcomes, and would sort those too well.
    """
    means, bins = summed_over_draws(probabilities_at), min(max(len(outcomes) // 20, 2), _BINS)
    sizes = np.unique(np.searchsorted(np.quantile(means, np.arange(1, bins) / bins), means), return_counts=True)[1]
    shuffled = posterior.rng.permutation(len(outcomes))  # so that ties do not follow the order of the rows

    def shares(probabilities: np.ndarray, *columns: np.ndarray) -> np.ndarray:
        order = shuffled[ranked(probabilities[:, shuffled])[1]]
        ordered = (np.take_along_axis(column, order, axis=1) for column in columns)
        return np.hstack([np.add.reduceat(column, np.cumsum(sizes) - sizes, axis=1) / sizes for column in ordered])

    def real(joint_draws: JointDraws) -> np.ndarray:
        return shares(probabilities := probabilities_at(joint_draws), probabilities, outcomes[None])

    def of(values: np.ndarray, joint_draws: JointDraws) -> np.ndarray:
        return np.asarray(observed + shares(probabilities_at(joint_draws), values - outcomes))

    x, observed = np.split(summed_over_draws(real) / posterior.count, 2)
    return CheckCurve(CurveKind.CALIBRATION, x, observed, of)
