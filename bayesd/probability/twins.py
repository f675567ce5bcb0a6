"""Numbers from a distribution whose arguments are constants."""

from __future__ import annotations

import math
from functools import lru_cache
from typing import Any

import numpy as np

from bayesd.distributions import Distribution
from bayesd.distributions.discrete import Binomial
from bayesd.distributions.supports import Interval
from bayesd.probability.scalar import Elementwise, function_of


@lru_cache(maxsize=16)
def twin_of(distribution: Distribution) -> Any:
    """The same distribution in SciPy, or None."""
    return distribution.scipy(*(node.value for node in distribution.nodes))


def bounds_of(distribution: Distribution) -> tuple[float, float]:
    support = distribution.support
    assert isinstance(support, Interval)
    lower, upper = support.lower, support.upper
    return float(lower.value) if lower else -math.inf, float(upper.value) if upper else math.inf


def log_density_of(distribution: Distribution) -> Elementwise:
    if isinstance(distribution, Binomial):
        # With billions of trials, the graph's sum of log-gammas keeps fewer digits.
        return lambda x: np.log(twin_of(distribution).pmf(x))
    return function_of(distribution.log_density_anywhere)
