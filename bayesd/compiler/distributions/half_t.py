"""The half Student-t for SciPy, in a module of its own because `scipy.stats` is slow to import."""

from typing import Any

import numpy as np
from scipy import stats
from scipy.special import gammaln


class HalfT(stats.rv_continuous):
    """SciPy has no half Student-t; its square is an F variate."""

    def _pdf(self, x: Any, nu: Any) -> Any:
        return 2 * stats.t.pdf(x, nu)

    def _cdf(self, x: Any, nu: Any) -> Any:
        return stats.f.cdf(x**2, 1, nu)

    def _sf(self, x: Any, nu: Any) -> Any:
        return 2 * stats.t.sf(x, nu)

    def _ppf(self, q: Any, nu: Any) -> Any:
        return np.sqrt(stats.f.ppf(q, 1, nu))

    def _munp(self, order: int, nu: Any) -> Any:
        log_ratio = gammaln((order + 1) / 2) + gammaln((nu - order) / 2) - gammaln(0.5) - gammaln(nu / 2)
        return np.where(nu > order, nu ** (order / 2) * np.exp(log_ratio), np.inf)

    def _isf(self, q: Any, nu: Any) -> Any:
        return stats.t.isf(q / 2, nu)
