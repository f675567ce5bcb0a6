"""What is asked of the distribution of one number, wherever it comes from."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from bayesd.compiler.graph.node import Node, placeholder
from bayesd.compiler.graph.program import Program
from bayesd.core.schema import Summary

Elementwise = Callable[[np.ndarray], np.ndarray]
Intervals = list[tuple[float, float]]


def finite(x: float) -> float | None:
    return x if math.isfinite(x) else None


def function_of(build: Callable[[Node], Node]) -> Elementwise:
    """A graph of one number, as a function of a flat array."""
    x = placeholder(())
    program = Program([x], [build(x)])
    return lambda values: program.batch(values)[0] if np.size(values) else np.empty(0)


class Integrand(NamedTuple):
    """`breaks` gives the places within a sorted grid at which `function` may jump, bend or be infinite."""

    function: Elementwise
    breaks: Elementwise = lambda grid: np.empty(0)


class Expectation(NamedTuple):
    """`value` is NaN where the expectation does not exist. `error` is a share of the mean absolute value."""

    value: float
    error: float = 0.0


class Scalar(ABC):
    """The distribution of one number. A moment or a mode that does not exist is infinite or NaN."""

    is_discrete = False
    mode: Any  # a float, which a subclass may find only when it is asked for

    @abstractmethod
    def cdfs(self, x: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def quantiles(self, tails: np.ndarray, *, from_above: bool = False) -> np.ndarray:
        """The values with this much probability below them, or above."""

    @abstractmethod
    def expect(self, integrand: Integrand) -> Expectation: ...

    @abstractmethod
    def hdi(self, level: float) -> Intervals: ...

    def moments(self) -> tuple[float, float]:
        """The mean and the standard deviation."""
        median = self.quantile(0.5)
        mean = median + self.expect(Integrand(lambda x: x - median)).value
        return mean, float(np.sqrt(self.expect(Integrand(lambda x: (x - mean) ** 2)).value))

    def quantile(self, p: float) -> float:
        return float(self.quantiles(np.array([p]))[0])

    def upper_quantile(self, p: float) -> float:
        """Give the point with mass `p` above it."""
        return float(self.quantiles(np.array([p]), from_above=True)[0])

    def interval(self, level: float) -> tuple[float, float]:
        return self.quantile((1 - level) / 2), self.upper_quantile((1 - level) / 2)

    def summary(self, level: float) -> Summary:
        mean, sd = map(finite, self.moments())
        interval, hdi = self.interval(level), self.hdi(level)
        return Summary(
            mean=mean, sd=sd, median=self.quantile(0.5), mode=finite(self.mode), interval=interval, hdi=[*hdi]
        )
