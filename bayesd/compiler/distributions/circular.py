"""A distribution of angles."""

import math
from copy import copy
from typing import Any, cast

import numpy as np
import scipy
from numpy.random import Generator

from bayesd.compiler.distributions import special
from bayesd.compiler.distributions.base import Distribution, argument, family
from bayesd.compiler.distributions.information import Step, root_of
from bayesd.compiler.distributions.supports import POSITIVE, REAL, Interval, Support
from bayesd.compiler.graph import elementwise as ew
from bayesd.compiler.graph.node import Node, Operand, Shape
from bayesd.compiler.graph.quadrature import tanh_sinh

_SHARES, _WEIGHTS = tanh_sinh(-72, 72, 24)


class _Angles(Interval):
    """An unknown angle lies within half a turn of the centre, and a known one within a turn of zero."""

    def __init__(self, centre: Node) -> None:
        super().__init__(centre - math.pi, centre + math.pi)

    def describe(self) -> str:
        return "an angle in radians, from -2 pi to 2 pi (for degrees, observe `w = angle * pi / 180`)"

    def contains(self, x: Node) -> Node:
        return ew.absolute(x) <= 2 * math.pi + 1e-2 if x.is_constant and x.shape else super().contains(x)


@family("von_mises")
class VonMises(Distribution):
    """An angle in radians, with density proportional to exp(kappa cos(x - mu)). Unknown and predicted ones lie within
    pi of `mu`."""

    mu: Node = argument(REAL, 0.3)
    kappa: Node = argument(POSITIVE, 1.7)

    has_moving_bound = False
    first_angle = cast("float | None", None)  # of the turn in which the data are written

    @property
    def support(self) -> Support:
        return _Angles(self.mu)

    @staticmethod
    def _log_height(offset: Node, kappa: Node) -> Node:
        return -2 * kappa * ew.square(ew.sin(offset / 2))

    @property
    def _log_normaliser(self) -> Node:
        return ew.log(2 * math.pi * ew.i0e(self.kappa))

    def log_density(self, x: Node) -> Node:
        return self._log_height(x - self.mu, self.kappa) - self._log_normaliser

    def _log_up_to(self, offset: Node) -> Node:
        def tail(width: Node, kappa: Node) -> Node:
            return self._log_height(width * _SHARES - math.pi, kappa) + ew.log(width)

        width = math.pi + ew.where(offset > 0, -offset, offset)
        outer = special.log_quadrature(tail, np.log(_WEIGHTS), width, self.kappa) - self._log_normaliser
        return ew.where(offset > 0, ew.log1mexp(outer), outer)

    def log_below(self, x: Node) -> Node:
        return self._log_up_to(x - self.mu)

    def log_above(self, x: Node) -> Node:
        return self._log_up_to(self.mu - x)

    def location_scale(self) -> tuple[Operand, Operand]:
        return 0, 1 / ew.sqrt(0.3 + 2.4 * self.kappa)

    def observing(self, value: Node) -> Distribution:
        again = copy(self)
        if value.is_constant:
            again.first_angle = 0 if value.value.min() >= 0 and value.value.max() > math.pi else -math.pi
        return again

    def sample(self, rng: Generator, size: Shape, mu: Any, kappa: Any) -> Any:
        angles = mu + rng.vonmises(0, kappa, size)
        return angles if self.first_angle is None else (angles - self.first_angle) % (2 * math.pi) + self.first_angle

    def scipy(self, mu: Any, kappa: Any) -> Any:
        return scipy.stats.vonmises_line(kappa, mu)

    def unit_information(self, step: Step) -> list[Node] | None:
        length = ew.i1e(self.kappa) / ew.i0e(self.kappa)
        of_kappa = 1 - length / self.kappa - ew.square(length)
        return [ew.sqrt(self.kappa * length) * step.of(self.mu), root_of(of_kappa) * step.of(self.kappa)]
