"""The table of distributions: one class each, registered by name in `FAMILIES`."""

from bayesd.compiler.distributions import (
    bounded,  # noqa: F401
    categories,  # noqa: F401
    composed,  # noqa: F401
    discrete,  # noqa: F401
    improper,  # noqa: F401
    multivariate,  # noqa: F401
    positive,  # noqa: F401
    real,  # noqa: F401
)
from bayesd.compiler.distributions.base import FAMILIES, Distribution

__all__ = ["FAMILIES", "Distribution"]
