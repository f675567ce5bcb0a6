"""The posterior of a prior that many items share, as weighted points in its location and the log of its spread."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

_SPREADS = (-16.0, 5.0)
_DEPTH = 12.0  # how far the log density falls within the points
_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(5)


class Point(NamedTuple):
    location: float
    log_spread: float
    weight: float


def shared_prior(log_likelihood: Callable[[float, float], float], start: float, rows: int) -> list[Point]:
    """The mode comes first, with no weight. The spread is half-Cauchy; the likelihood has the location's prior."""

    def height(location: float, log_spread: float) -> float:
        found = log_likelihood(location, log_spread) + log_spread - math.log1p(math.exp(2 * log_spread))
        return found if math.isfinite(found) else -math.inf

    simplex = [[start, -1.0], [start + 0.3, -1.0], [start, -2.0]]
    options = {"initial_simplex": simplex, "xatol": 1e-3, "fatol": 1e-2}
    best = minimize(
        lambda x: -height(*x), simplex[0], method="Nelder-Mead", bounds=[(None, None), _SPREADS], options=options
    )
    centre, peak = best.x.tolist()

    def best_location(log_spread: float) -> tuple[float, float]:
        """Give it with its standard deviation, by Newton's method."""
        location, sd = centre, 0.01
        for _ in range(12):
            left, middle, right = (height(location + shift, log_spread) for shift in (-sd, 0, sd))
            fall = max(2 * middle - left - right, 1e-2)
            step = min(max((right - left) / (2 * fall), -20.0), 20.0) * sd
            location, sd = location + min(max(step, -1.0), 1.0), min(sd / math.sqrt(fall), 3.0)
            if abs(step) < sd and 0.25 < fall < 4:
                break
        return location, sd

    def end(side: int) -> float:
        reach = 0.01
        while _SPREADS[0] < (at := peak + side * reach) < _SPREADS[1]:
            location, sd = best_location(at)
            if height(location, at) + math.log(sd / usual_sd) < -best.fun - _DEPTH:
                break
            reach *= 2
        return float(np.clip(at, *_SPREADS))

    usual_sd, found = best_location(peak)[1], []
    for log_spread in np.linspace(end(-1), end(1), rows).tolist():
        location, sd = best_location(log_spread)
        for node, weight in zip(_NODES.tolist(), _WEIGHTS.tolist(), strict=True):
            at = location + sd * node
            found.append((at, log_spread, weight * sd * math.exp(node**2 / 2 + height(at, log_spread) + best.fun)))
    total = math.fsum(weight for *_, weight in found)
    return [Point(centre, peak, 0.0), *(Point(x, y, weight / total) for x, y, weight in found if weight > 1e-7 * total)]
