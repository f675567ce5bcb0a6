"""Counts and amounts that are zero more often than their family would have it."""

import math

import numpy as np

from bayesd.compiler.distributions.base import Distribution, JointDraws, argument, family
from bayesd.compiler.distributions.composed import Truncated, Wrapping
from bayesd.compiler.distributions.discrete import Bernoulli
from bayesd.compiler.distributions.special import log_shares
from bayesd.compiler.distributions.supports import PROBABILITY, Counts, Interval, Support
from bayesd.compiler.graph import elementwise as ew
from bayesd.compiler.graph.layout import broadcast_to
from bayesd.compiler.graph.node import Node, Shape, constant
from bayesd.core.errors import InputError


class _OrZero(Interval):
    def __init__(self, interval: Interval) -> None:
        super().__init__(0, interval.upper)
        self._interval = interval

    def describe(self) -> str:
        return f"0, or {self._interval.describe()}"

    def contains(self, x: Node) -> Node:
        return self._interval.contains(x) | ew.equal(x, 0)


class ExtraZeros(Wrapping):
    """Zero with the probability `p_zero`, and otherwise from `rest`."""

    p_zero: Node

    def __post_init__(self) -> None:
        super().__post_init__()
        lower = self.interval.lower
        if not self.is_proper or not lower or (lower.is_constant and (lower.value < 0).any()):
            raise InputError(
                f"`{self.name}` needs a distribution of counts or positive numbers, which `{self.D.name}` is not."
            )
        self.has_atom = not self.is_discrete
        self.is_observed_only |= self.has_atom

    @property
    def rest(self) -> Distribution:
        return self.D

    @property
    def support(self) -> Support:
        return Counts(self.interval.upper) if self.is_discrete else _OrZero(self.interval)

    @property
    def number_of_trials(self) -> Node | None:
        return self.D.number_of_trials

    def _log_rest(self, x: Node) -> Node:
        return ew.where(self.interval.contains(x), self.D.log_density(x), -math.inf)

    def log_density(self, x: Node) -> Node:
        log_zero, log_other = log_shares(self.p_zero)
        return ew.where(ew.equal(x, 0), log_zero, log_other + self._log_rest(x))

    def log_cdf(self, x: Node) -> Node:
        log_zero, log_other = log_shares(self.p_zero)
        return (
            ew.where(x < 0, -math.inf, ew.logaddexp(log_zero, log_other + self.rest.log_cdf(x))) + self.log_validity()
        )

    def log_sf(self, x: Node) -> Node:
        return ew.where(x < 0, 0, ew.log1p(-self.p_zero) + self.rest.log_sf(x)) + self.log_validity()

    log_below, log_above = log_cdf, log_sf

    def mean(self, joint_draws: JointDraws, shape: Shape) -> np.ndarray | None:
        means = self.rest.mean(joint_draws, shape)
        return None if means is None else means * joint_draws.evaluate([broadcast_to(1 - self.p_zero, shape)])[0]

    def draw(self, joint_draws: JointDraws, shape: Shape) -> np.ndarray:
        return np.where(Bernoulli(self.p_zero).draw(joint_draws, shape), 0, self.rest.draw(joint_draws, shape))


@family("zero_inflated")
class ZeroInflated(ExtraZeros):
    """Zero with the probability `p_zero`, and otherwise from `D`, which may give zeros too."""

    p_zero: Node = argument(PROBABILITY, 0.3)
    D: Distribution = argument(None, "poisson(3.5)")

    def log_density(self, x: Node) -> Node:
        if not self.is_discrete:
            return super().log_density(x)
        log_zero, log_other = log_shares(self.p_zero)
        counted = log_other + self._log_rest(x)
        return ew.where(ew.equal(x, 0), ew.logaddexp(log_zero, counted), counted)


@family("hurdle")
class Hurdle(ExtraZeros):
    """Zero with the probability `p_zero`, and otherwise from `D`: a positive number, or a count from 1 up."""

    p_zero: Node = argument(PROBABILITY, 0.3)
    D: Distribution = argument(None, "poisson(3.5)")

    @property
    def rest(self) -> Distribution:
        return Truncated(self.D, constant(1), constant(math.inf)) if self.is_discrete else self.D

    def _log_rest(self, x: Node) -> Node:
        whole = super()._log_rest
        return whole(x) - ew.log1mexp(whole(constant(0))) if self.is_discrete else whole(x)
