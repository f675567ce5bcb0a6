"""A positive number that is zero with some probability."""

import numpy as np

from bayesd.exact.univariate.scalar import Expectation, Integrand, Intervals, Scalar


class WithZeros(Scalar):
    def __init__(self, p_zero: float, positive: Scalar) -> None:
        self._zero, self._positive = p_zero, positive
        self.mode = 0.0 if p_zero else positive.mode

    def cdfs(self, x: np.ndarray) -> np.ndarray:
        return np.where(x < 0, 0, self._zero + (1 - self._zero) * self._positive.cdfs(x))

    def quantiles(self, tails: np.ndarray, *, from_above: bool = False) -> np.ndarray:
        rest = (tails if from_above else tails - self._zero) / np.float64(1 - self._zero)
        is_zero = ~(rest < 1 if from_above else rest > 0)
        return np.where(
            is_zero, 0, self._positive.quantiles(np.where(is_zero, 0.5, rest.clip(0, 1)), from_above=from_above)
        )

    def expect(self, integrand: Integrand) -> Expectation:
        value, error = self._positive.expect(integrand)
        at_zero = self._zero * integrand.function(np.zeros(1))[0] if self._zero else 0
        return Expectation(float(at_zero + (1 - self._zero) * value), error)

    def hdi(self, level: float) -> Intervals:
        rest = self._positive.hdi((level - self._zero) / (1 - self._zero)) if level > self._zero else []
        return rest if not self._zero or (rest and rest[0][0] == 0) else [(0.0, 0.0), *rest]
