"""Profile intervals: how far a quantity can move, with all else fitted again, before the fit is too much worse."""

import math
from collections.abc import Callable

import numpy as np

from bayesd.execution.deadline import Deadline
from bayesd.inference.fitting.levenberg_marquardt import levenberg_marquardt
from bayesd.inference.fitting.maximum import Maximum
from bayesd.inference.fitting.objective import Linearisation, Objective

# A quantity's value at a point, and its gradient there.
Quantity = Callable[[np.ndarray], tuple[float, np.ndarray]]


class _Pulled:
    """The objective, with a spring that pulls the quantity to `goal`. Wherever that balances is on the profile."""

    def __init__(self, objective: Objective, quantity: Quantity, goal: float, slack: float) -> None:
        self.lower, self.upper = objective.lower, objective.upper
        self._objective, self._quantity, self._goal, self._slack = objective, quantity, goal, slack

    def trial(self, point: np.ndarray) -> tuple[float, np.ndarray]:
        value, offsets = self._objective.trial(point)
        stretch = (self._quantity(point)[0] - self._goal) / self._slack
        return value - stretch * stretch / 2, np.append(stretch, offsets)

    def linearise(self, point: np.ndarray) -> Linearisation:
        local, (value, slope) = self._objective.linearise(point), self._quantity(point)
        stretch, row = (value - self._goal) / self._slack, slope / self._slack
        return Linearisation(
            local.value - stretch * stretch / 2,
            local.gradient - stretch * row,
            np.vstack([row, local.jacobian]),
            np.append(stretch, local.offsets),
            np.append(1, local.weights),
        )


def _reach_from_bound(objective: Objective, maximum: Maximum, at: int) -> float:
    """Give a step into the range over which the objective falls by about a half. It stands in for an error."""
    low, high, step = objective.lower[at], objective.upper[at], np.eye(len(maximum.point))[at]
    step *= 1 if maximum.point[at] - low < high - maximum.point[at] else -1
    length = 1e-12 * max(abs(maximum.point[at]), 1e-20)
    while 4 * length < min(high - low, 1e100):
        if not maximum.log_density - objective.trial(maximum.point + 4 * length * step)[0] < 0.5:
            break
        length *= 4
    return float(length)


def profile_end(
    objective: Objective, maximum: Maximum, quantity: Quantity, sigmas: float, deadline: Deadline
) -> float | None:
    """Where the objective has fallen by sigmas^2 / 2, on the side of their sign; or the quantity's bound, if nearer."""
    centre, slope = quantity(maximum.point)
    error, side, wanted = float(np.linalg.norm(slope @ maximum.basis)), math.copysign(1, sigmas), abs(sigmas)
    error = math.hypot(
        error,
        *(slope[at] * _reach_from_bound(objective, maximum, at) for at in np.flatnonzero(maximum.on_bound).tolist()),
    )
    if not error > 0:
        return centre if error == 0 else None
    # Distances from the centre, with the signed roots of twice the fall there.
    inside, outside, point = (0.0, 0.0), None, maximum.point
    distance = wanted * error
    for _ in range(40):
        slack = 1e-3 * (distance if outside is None else min(distance, error))
        with np.errstate(all="ignore"):
            ascent = levenberg_marquardt(_Pulled(objective, quantity, centre + side * distance, slack), point, deadline)
        reached = side * (quantity(ascent.point)[0] - centre)
        root = math.sqrt(2 * max(maximum.log_density - objective.trial(ascent.point)[0], 0))
        if abs(root - wanted) < 1e-5:
            return centre + side * reached
        if root < wanted:
            if outside is None and reached < 0.99 * distance:
                end = centre + side * reached
                return end if abs(end) > 1e-6 * error else 0.0
            inside, point = (reached, root), ascent.point
        else:
            outside = (reached, root)
        if outside is None:
            distance = reached * min(1.1 * wanted / max(root, 1e-9), 4)
        elif outside[0] - inside[0] < 1e-7 * outside[0]:
            return centre + side * outside[0]
        else:
            share = (wanted - inside[1]) / (outside[1] - inside[1])
            distance = inside[0] + min(max(share, 0.02), 0.98) * (outside[0] - inside[0])
        if deadline.is_over() or distance > 1e6 * error:
            return None
    return None if outside is None else centre + side * distance
