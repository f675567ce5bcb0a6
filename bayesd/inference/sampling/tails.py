"""Measures how much more slowly chains move in a posterior's tails than in its bulk.

Towards the ends of a curved ridge, and in the neck of a funnel, steps get ever shorter. Chains then visit the far tail
seldom and for long, and the ESS of a run that has had no such visit yet looks best of all. The length of the steps
that were taken nearer in gives warning of this without needing one, and the run is asked for a higher ESS in return.
"""

from typing import NamedTuple

import numpy as np

from bayesd.execution.checkpoint import savable
from bayesd.posterior.posterior import Posterior

MAX_ELEMENTS = (
    10  # of a parameter whose tails are examined: among many, some element is extreme wherever a chain lingers
)
_TAILS = (0.025, 0.005)
_MIN_TAIL_DRAWS = 40
_MAX_FACTOR = 10.0


@savable
class Slowdown(NamedTuple):
    factor: float  # the mean squared jump of all draws over that in a tail, limited to between 1 and _MAX_FACTOR
    parameter: str


NO_SLOWDOWN = Slowdown(1.0, "")


@np.errstate(all="ignore")
def tail_slowdown(posterior: Posterior, margin: float) -> Slowdown:
    """Give the worst over the unconstrained coordinates, after multiplying it by the `margin`.

    A chain that mixes well leaves a tail by its longest jumps, so that the ratio is 1/3 to 1/2.
    """
    worst = NO_SLOWDOWN
    for parameter, part in posterior.model.slices.items():
        for coordinate in range(part.start, part.stop) if parameter.free_size <= MAX_ELEMENTS else ():
            chains = posterior.points[:, :, coordinate]
            origins, jumps = chains[:, :-1].ravel(), np.square(np.diff(chains)).ravel()
            for count in (int(share * len(origins)) for share in _TAILS):
                if count >= _MIN_TAIL_DRAWS and jumps.any():
                    order = np.argpartition(origins, [count, -count])
                    in_tail = min(jumps[order[:count]].mean(), jumps[order[-count:]].mean())
                    worst = max(
                        worst, Slowdown(float(min(margin * jumps.mean() / in_tail, _MAX_FACTOR)), parameter.name)
                    )
    return worst
