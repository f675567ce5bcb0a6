"""The table of distributions: one class each, registered by name in `FAMILIES`."""

from bayesd.compiler.distributions import (  # noqa: F401
    bounded,
    categories,
    circular,
    composed,
    cox,
    discrete,
    extremes,
    g_prior,
    gaussian_process,
    improper,
    markov,
    multivariate,
    ordinal,
    positive,
    real,
    zero_sum,
    zeros,
)
from bayesd.compiler.distributions.base import FAMILIES, Distribution

__all__ = ["FAMILIES", "Distribution"]
