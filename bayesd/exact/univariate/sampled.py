"""The distribution of one number, as its draws give it."""

from functools import cached_property

import numpy as np

from bayesd.exact.univariate.scalar import Expectation, Integrand, Scalar
from bayesd.posterior.summary import summarise

_MAX_LEVELS = 50  # a quantity with so few values is taken to be discrete


class Sampled(Scalar):
    def __init__(self, chains: np.ndarray) -> None:
        self._chains = chains
        self._ordered = np.sort(chains, axis=None)
        self._levels, self._counts = np.unique(self._ordered, return_counts=True)
        self.is_discrete = len(self._levels) <= min(_MAX_LEVELS, len(self._ordered) / 10)

    def cdfs(self, x: np.ndarray) -> np.ndarray:
        return np.searchsorted(self._ordered, x, side="right") / len(self._ordered)

    def quantiles(self, tails: np.ndarray, *, from_above: bool = False) -> np.ndarray:
        return np.quantile(self._ordered, 1 - tails if from_above else tails, method="inverted_cdf")

    def expect(self, integrand: Integrand) -> Expectation:
        return Expectation(float(integrand.function(self._ordered).mean()))

    @cached_property
    def mode(self) -> float:
        if self.is_discrete:
            return float(self._levels[np.argmax(self._counts)])
        return float(summarise(self._chains[None], 0.95)[0].mode or 0)

    def hdi(self, level: float) -> list[tuple[float, float]]:
        return [(low or 0, high or 0) for low, high in summarise(self._chains[None], level)[0].hdi]
