"""What is asked of the distribution of one number, wherever it comes from."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from bayesd.errors import InputError
from bayesd.graph.node import Node, placeholder
from bayesd.graph.program import Program
from bayesd.limits import LIMITS
from bayesd.pace import Pace
from bayesd.schema import Summary

Elementwise = Callable[[np.ndarray], np.ndarray]


def pace_or(mend: str) -> Pace:
    """The pace of work that no job can take over."""

    def refuse() -> None:
        raise InputError(f"This needs more than {LIMITS.max_answer_seconds:g} s (the limit max_answer_seconds). {mend}")

    return Pace(LIMITS.max_answer_seconds, refuse)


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
    is_discrete = False

    @abstractmethod
    def cdf(self, x: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def quantile(self, tails: np.ndarray, *, from_above: bool = False) -> np.ndarray:
        """The values with this much probability below them, or above."""

    @abstractmethod
    def expect(self, integrand: Integrand) -> Expectation: ...

    @abstractmethod
    def mode(self) -> float:
        """NaN if no one value stands out."""

    @abstractmethod
    def hdi(self, level: float) -> list[tuple[float, float]]: ...

    def moments(self) -> tuple[float, float]:
        """The mean and the standard deviation."""
        median = self.cut(0.5)
        mean = median + self.expect(Integrand(lambda x: x - median)).value
        return mean, float(np.sqrt(self.expect(Integrand(lambda x: (x - mean) ** 2)).value))

    def cut(self, tail: float, *, from_above: bool = False) -> float:
        return float(self.quantile(np.array([tail]), from_above=from_above)[0])

    def interval(self, level: float) -> tuple[float, float]:
        return self.cut((1 - level) / 2), self.cut((1 - level) / 2, from_above=True)

    def summary(self, level: float) -> Summary:
        mean, sd = self.moments()
        return Summary(
            mean=mean,
            sd=sd,
            median=self.cut(0.5),
            mode=self.mode(),
            interval=self.interval(level),
            hdi=[*self.hdi(level)],
        )
