"""What a Distribution object describes: a number, an array, or several named ones."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from bayesd.compiler.distributions import Distribution
from bayesd.compiler.distributions.base import JointDraws
from bayesd.compiler.graph.node import Shape
from bayesd.core.draws import Axis, element_names
from bayesd.core.errors import InputError, listed, pointer_to, suggestion
from bayesd.core.schema import Summary
from bayesd.exact.univariate.closed_forms import OF_FAMILY, ClosedForm
from bayesd.exact.univariate.continuous import Continuous
from bayesd.exact.univariate.counts import CountTable
from bayesd.exact.univariate.evaluation import log_density_of
from bayesd.exact.univariate.scalar import Scalar
from bayesd.exact.univariate.with_zeros import WithZeros


def array_of(value: Any, shape: Shape, pointer: str) -> np.ndarray:
    try:
        if np.shape(value) == shape:
            return np.array(value, dtype=float)
    except (ValueError, TypeError):
        pass
    wanted = ("one number", "a list of {} numbers", "a list of {} rows of {} numbers")[len(shape)].format(*shape)
    raise InputError(f"This value must be {wanted}, to fit the distribution.", pointer=pointer)


def names_of(name: str, shape: Shape) -> list[str]:
    return element_names(name, tuple(map(Axis, shape)))


class RandomVariable(ABC):
    size = 1  # how many numbers a draw has
    pointer: str

    @abstractmethod
    def log_densities(self, points: Sequence[Any]) -> np.ndarray:
        """Give the log densities at the values of `pdf`."""

    @abstractmethod
    def draw(self, rng: np.random.Generator, count: int) -> list[Any]: ...

    @abstractmethod
    def summary(self, level: float) -> Summary | dict[str, Summary]: ...

    @abstractmethod
    def number(self, quantity: str | None) -> Scalar:
        """The distribution of one of its numbers."""

    @abstractmethod
    def log_marginal(self, at: Mapping[str, float]) -> float:
        """The density of the named elements alone."""


class OneNumber(RandomVariable):
    def __init__(self, distribution: Distribution, pointer: str) -> None:
        self.distribution, self.pointer = distribution, pointer
        kind = OF_FAMILY.get(type(distribution))
        self._closed_form = kind(*(float(node.value) for node in distribution.nodes)) if kind else None

    @cached_property
    def _scalar(self) -> Scalar:
        if self._closed_form:
            return self._closed_form
        distribution = self.distribution
        if distribution.has_atom:
            return WithZeros(float(distribution.nodes[0].value), Continuous(distribution.parts[0]))
        return CountTable(distribution, self.pointer) if distribution.is_discrete else Continuous(distribution)

    def log_densities(self, points: Sequence[Any]) -> np.ndarray:
        x = np.array([array_of(point, (), pointer_to("pdf", at)) for at, point in enumerate(points)])
        return (
            np.array([*map(self._closed_form.log_pdf, x.tolist())])
            if self._closed_form
            else log_density_of(self.distribution)(x)
        )

    def draw(self, rng: np.random.Generator, count: int) -> list[Any]:
        if self.distribution.is_discrete:
            return self._scalar.quantiles(rng.uniform(math.ulp(0), 1, count)).astype(np.int64).tolist()
        return self.distribution.draw(JointDraws(rng, count), ()).tolist()

    def summary(self, level: float) -> Summary:
        return self._scalar.summary(level)

    def number(self, quantity: str | None) -> Scalar:
        return self._scalar

    def log_marginal(self, at: Mapping[str, float]) -> float:
        if len(at) > 1:
            raise InputError(f"`{self.distribution.name}` describes one number, so `at` takes one.", pointer="/at")
        return float(self.log_densities(list(at.values()))[0])


class SeveralNumbers(RandomVariable):
    marginals: Mapping[str, ClosedForm]

    def marginal_of(self, name: str, pointer: str) -> ClosedForm:
        if name not in self.marginals:
            hint = suggestion(name, self.marginals) or f" It has one for {listed(list(self.marginals)) or 'nothing'}."
            raise InputError(f"This distribution has no exact marginal for `{name}`.{hint}", pointer=pointer)
        return self.marginals[name]

    def number(self, quantity: str | None) -> Scalar:
        if quantity is None:
            example = next(iter(self.marginals), None)
            advice = f'Name one, as in "quantity": "{example}".' if example else "Send the distribution of one of them."
            raise InputError(f"This distribution describes several numbers. {advice}", pointer=self.pointer)
        return self.marginal_of(quantity, "/quantity")

    def log_marginal(self, at: Mapping[str, float]) -> float:
        distributions = [self.marginal_of(name, pointer_to("at", name)) for name in at]
        if len(distributions) > 1:
            raise InputError(
                f"There is no closed form for {listed(list(at))} together. Test one, or send the model.", pointer="/at"
            )
        return distributions[0].log_pdf(*at.values())
