"""The table of distributions: one class each, registered by name in `FAMILIES`."""

from bayesd.distributions import bounded, categories, composed, discrete, improper, multivariate, positive, real  # noqa: F401
from bayesd.distributions.base import FAMILIES, Distribution

__all__ = ["FAMILIES", "Distribution"]
