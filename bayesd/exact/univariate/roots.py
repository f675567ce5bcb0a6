"""A root finder for costly functions: it needs no bracket to start, and stops without a confirming call."""

import math
from collections.abc import Callable


def solve_rising(
    function: Callable[[float], tuple[float, float]],
    start: float,
    tolerance: float,
    low: float = -700.0,
    high: float = 700.0,
) -> float:
    """Where a rising function of slope near 1 is zero, or the end of the range that is nearest to that.

    `function` gives its value, and its slope or NaN. Newton's or the secant's steps are kept inside the bracket.
    """
    point = min(max(start, low), high)
    last_point = last_value = math.nan
    reach, last_step = 2.0, math.inf
    below = above = False
    for _ in range(200):
        value, slope = function(point)
        if value == 0:
            return point
        if value < 0:
            low, below = point, True
        else:
            high, above = point, True
        if math.isnan(slope):
            slope = 1.0 if math.isnan(last_point) else (value - last_value) / (point - last_point)
        step = -value / slope if 0 < slope < math.inf else math.nan
        if abs(step) < tolerance:
            return min(max(point + step, low), high)
        if high - low < tolerance * tolerance:
            return point
        if below and above:
            if not (low < point + step < high and abs(step) < 0.7 * last_step):
                step = (low + high) / 2 - point
        elif not abs(step) < reach:
            step, reach = reach if below else -reach, 2 * reach
        last_point, last_value, last_step = point, value, abs(step)
        point = min(max(point + step, low), high)
        if point == last_point:
            break
    return point
