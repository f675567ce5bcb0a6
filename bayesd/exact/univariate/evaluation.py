"""Numbers from a distribution whose arguments are constants."""

import math
from functools import lru_cache
from typing import Any

import numpy as np

from bayesd.compiler.distributions import Distribution
from bayesd.compiler.distributions.discrete import Binomial
from bayesd.compiler.distributions.supports import Interval
from bayesd.exact.univariate.scalar import Elementwise, function_of


@lru_cache(maxsize=16)
def to_scipy(distribution: Distribution) -> Any:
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
        return lambda x: np.log(to_scipy(distribution).pmf(x))
    return function_of(distribution.log_density_anywhere)
