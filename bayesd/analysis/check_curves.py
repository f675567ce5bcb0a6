"""Curves that describe data of one kind better than a mean and a spread do, for real and simulated data alike."""

from __future__ import annotations

from collections.abc import Callable
from enum import StrEnum
from typing import NamedTuple

import numpy as np

_TIMES = 60
_MAX_COUNTS = 40
_BINS = 10


class CurveKind(StrEnum):
    SURVIVAL = "kaplan_meier"
    ROOTOGRAM = "rootogram"
    CALIBRATION = "calibration"


class CheckCurve(NamedTuple):
    """`of` gives a curve over `x` for each row of simulated values."""

    kind: CurveKind
    x: np.ndarray
    observed: np.ndarray
    of: Callable[[np.ndarray], np.ndarray]


def kaplan_meier(times: np.ndarray, is_event: np.ndarray, at: np.ndarray) -> np.ndarray:
    """Give the survival at these times, for each row of a batch. At a tie, events come first."""
    order = np.lexsort([~is_event, times], axis=1)
    times, is_event = (np.take_along_axis(own, order, 1) for own in (times, is_event))
    steps = np.cumprod(1 - is_event / np.arange(times.shape[1], 0, -1), axis=1)
    return np.array(
        [np.append(1, own)[np.searchsorted(row, at, "right")] for row, own in zip(times, steps, strict=True)]
    )


def survival_curve(times: np.ndarray, is_censored: np.ndarray, rng: np.random.Generator) -> CheckCurve:
    """A simulated row is censored when the real one was; or if that had its event, at a later time as others were."""
    grid, ends = np.unique(np.quantile(times, np.linspace(0, 1, _TIMES), method="lower")), np.unique(times[is_censored])
    followed = kaplan_meier(times[None], is_censored[None], ends)[0]
    so_far = np.append(1, followed)[np.searchsorted(ends, times)]

    def of(values: np.ndarray) -> np.ndarray:
        later = np.append(ends, np.inf)[np.searchsorted(-followed, -so_far * rng.random(values.shape))]
        limits = np.where(is_censored, times, later)
        return kaplan_meier(np.minimum(values, limits), values < limits, grid)

    return CheckCurve(CurveKind.SURVIVAL, grid, kaplan_meier(times[None], ~is_censored[None], grid)[0], of)


def _sums_by(codes: np.ndarray, weights: np.ndarray | None, size: int) -> np.ndarray:
    keys = codes + size * np.arange(len(codes))[:, None]
    return np.bincount(keys.ravel(), None if weights is None else weights.ravel(), size * len(codes)).reshape(-1, size)


def rootogram(counts: np.ndarray, categories: np.ndarray | None = None) -> CheckCurve:
    """Each bar starts at its `x`, and the last has all higher counts too. Of `categories`, the counts are positions."""
    low, high = min(counts.min(), max(counts.min() - 3, 0)), np.quantile(counts, 0.99, method="higher")
    starts = np.arange(low, high + 1, np.ceil((high - low + 1) / _MAX_COUNTS))
    starts = starts if categories is None else np.arange(len(categories))

    def of(values: np.ndarray) -> np.ndarray:
        return _sums_by(np.searchsorted(starts[1:], values, "right"), None, len(starts))

    return CheckCurve(CurveKind.ROOTOGRAM, starts if categories is None else categories, of(counts[None])[0], of)


def calibration(outcomes: np.ndarray, probabilities: np.ndarray) -> CheckCurve:
    """Rows are binned by their predicted probability, and each bin has its share of ones."""
    bins = min(max(len(outcomes) // 20, 2), _BINS)
    codes = np.unique(
        np.searchsorted(np.quantile(probabilities, np.arange(1, bins) / bins), probabilities), return_inverse=True
    )[1]
    sizes = np.bincount(codes)

    def of(values: np.ndarray) -> np.ndarray:
        return np.asarray(_sums_by(np.broadcast_to(codes, values.shape), values, len(sizes)) / sizes)

    return CheckCurve(CurveKind.CALIBRATION, of(probabilities[None])[0], of(outcomes[None])[0], of)
