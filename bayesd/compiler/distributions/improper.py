"""Priors that do not integrate to one."""

import math

from bayesd.compiler.distributions.base import Distribution, argument, check_ordered, family
from bayesd.compiler.distributions.supports import POSITIVE, REAL, Interval, Support
from bayesd.compiler.graph import elementwise as ew
from bayesd.compiler.graph.layout import broadcast_to
from bayesd.compiler.graph.node import Node


@family("flat")
class Flat(Distribution):
    """Improper: even over all numbers, or within the bounds."""

    lower: Node = argument(REAL, -math.inf, unless_given=-math.inf)
    upper: Node = argument(REAL, math.inf, unless_given=math.inf)
    is_gaussian = True
    is_proper = False

    @property
    def support(self) -> Support:
        return Interval(self.lower, self.upper)

    def check(self) -> None:
        check_ordered(self.lower, self.upper, self.name)

    def standard_scores(self, unconstrained: Node) -> Node | None:
        """Without bounds, this is the limit of a wide normal."""
        is_unbounded = self.lower.equals(-math.inf) and self.upper.equals(math.inf)
        return broadcast_to(0, unconstrained.shape) if is_unbounded else None

    def log_density(self, x: Node) -> Node:
        return broadcast_to(0, x.shape)


@family("log_flat")
class LogFlat(Distribution):
    """Improper: density 1 / x for positive x."""

    is_proper = False
    support = POSITIVE

    def log_density(self, x: Node) -> Node:
        return -ew.log(x)
