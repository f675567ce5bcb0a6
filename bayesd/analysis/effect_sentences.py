"""An average effect in words."""

import math
from itertools import pairwise
from typing import Any

import numpy as np

from bayesd.analysis.averages import Averages
from bayesd.compiler.distributions.categories import Choice
from bayesd.core.rounding import rounded

_MAX_LABELS = 12


def _shown(value: Any) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        return f"{value:.4g}" if abs(value) < 1e4 else f"{value:.15g}"
    return str(value)


def _quantiles(differences: np.ndarray, level: float) -> np.ndarray:
    return np.quantile(differences, [(1 - level) / 2, 0.5, (1 + level) / 2])


def _change(differences: np.ndarray, level: float) -> str | None:
    low, middle, high = _quantiles(differences, level)
    if not math.isfinite(low + middle + high):
        return None
    size, *ends = (rounded(abs(number), (high - low) / 20) for number in (middle, low, high))
    if low == high == 0:
        return "the same."
    change, interval = f"{'lower' if middle < 0 else 'higher'} by {size}", f"{100 * level:g}% interval"
    if low < 0 < high:
        return f"{change} ({interval}: {ends[0]} lower to {ends[1]} higher). The data do not show its direction."
    return f"{change} ({interval}: {' to '.join(ends[:: -1 if middle < 0 else 1])})."


def _stretches(curve: np.ndarray, level: float) -> list[tuple[int, int]]:
    """Cut a curve, as (value, draw), at each peak and trough that is beyond doubt."""

    def direction(start: int, end: int) -> float:
        low, _, high = _quantiles(curve[end] - curve[start], level)
        return float(np.sign(low) + np.sign(high)) / 2

    def cuts(start: int, end: int) -> list[int]:
        medians = np.median(curve[start : end + 1], axis=1)
        for turn in (start + int(medians.argmax()), start + int(medians.argmin())):
            if direction(start, turn) * direction(turn, end) == -1:
                return [*cuts(start, turn), turn, *cuts(turn, end)]
        return []

    return list(pairwise([0, *cuts(0, len(curve) - 1), len(curve) - 1]))


def in_words(averages: Averages, values: list[Any], means: np.ndarray, by: Any, level: float, are_labels: bool) -> str:
    """`means` is (value, measure, draw). Each label is compared with the first, and a curve stretch by stretch."""
    measure, curve, sentences = averages.measure, means[:, 0], []
    if averages.categories and not averages.has_one_measure:
        at = int(np.ptp(means[:, 1:].mean(axis=2), axis=0).argmax())
        label, name, curve = averages.categories[at], averages.outcome, means[:, 1 + at]
        is_choice = isinstance(averages.distribution, Choice)
        measure = f"the probability that {name} is {label}" if is_choice else f"the mean of column {label} of {name}"
        measure += ", which changes most,"
    pairs = [(0, at) for at in range(1, len(values))] if are_labels or len(values) < 2 else _stretches(curve, level)
    mediators, rows = " and ".join(averages.mediators), "" if by is None else f" in the rows of {_shown(by)}"
    others = f"with {mediators} following it" if mediators else "with all else as it is"
    for start, end in pairs[:_MAX_LABELS]:
        if change := _change(curve[end] - curve[start], level):
            setting = f"Where {averages.column} is {_shown(values[end])} and not {_shown(values[start])}"
            sentences.append(f"{setting}, {others}, {measure}{rows} is {change}")
    if pairs[_MAX_LABELS:]:
        sentences.append(f"These are the first {_MAX_LABELS + 1} of {len(values)} labels.")
    return " ".join(sentences)
