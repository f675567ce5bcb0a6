"""Times to an event under proportional hazards, with an M-spline as the baseline hazard (Ramsay 1988)."""

from __future__ import annotations

import math
from functools import cached_property

import numpy as np
from scipy.interpolate import BSpline

from bayesd.compiler.distributions.base import Distribution, JointDraws, argument, family
from bayesd.compiler.distributions.supports import NON_NEGATIVE, REAL, Interval
from bayesd.compiler.graph import elementwise as ew
from bayesd.compiler.graph.kernels import matmul
from bayesd.compiler.graph.layout import broadcast_shapes, broadcast_to, gather, reshape
from bayesd.compiler.graph.node import Node, Shape, constant
from bayesd.core.errors import InputError

_ORDER = 4  # cubic
_POINTS_BETWEEN_KNOTS = 64  # at which the cumulative hazard is tabulated to be inverted
_EARLY_SHARES = 4.0 ** np.arange(-4, 0)  # of the first interval: where rows at high risk have all their events


class MSplines:
    """Cubic splines that each integrate to 1 between the outer knots.

    Beyond the last knot, each keeps its mean over the last interval. Its value at that knot would be a poor guide,
    since few events are left to determine it.
    """

    def __init__(self, knots: np.ndarray) -> None:
        padded = np.pad(knots, _ORDER - 1, mode="edge")
        heights = _ORDER / (padded[_ORDER:] - padded[:-_ORDER])
        splines, widths = BSpline(padded, np.diag(heights), _ORDER - 1), np.diff(knots)
        # By power of the share of an interval that has passed: a row for each interval, and a column for each spline.
        inner = np.array(
            [splines(knots[:-1], power) * widths[:, None] ** power / math.factorial(power) for power in range(_ORDER)]
        )
        beyond = np.zeros_like(inner[:, :1])
        beyond[0] = (inner[:, -1] / np.arange(1, _ORDER + 1)[:, None]).sum(axis=0)
        self._coefficients, self._knots = np.concatenate([inner, beyond], axis=1), knots
        self._widths = np.append(widths, widths[-1])

    def _shares(self, x: Node) -> Node:
        """Give the share of each interval that lies before `x`."""
        shares = ew.maximum((reshape(x, (x.size, 1)) - self._knots) / self._widths, 0)
        return ew.minimum(shares, np.append(np.ones(len(self._knots) - 1), math.inf))

    def _polynomial(self, first: Node, shares: Node, coefficients: np.ndarray) -> Node:
        finite = ew.minimum(shares, 1)  # beyond the last knot, only the first power has a coefficient
        return sum(
            (matmul(first * finite**power, constant(coefficients[power])) for power in range(_ORDER)), constant(0)
        )

    def values(self, x: Node) -> Node:
        column = reshape(x, (x.size, 1))
        is_within = (column > np.append(-math.inf, self._knots[1:])) & (column <= np.append(self._knots[1:], math.inf))
        return self._polynomial(is_within, self._shares(x), self._coefficients)

    def integrals(self, x: Node) -> Node:
        shares = self._shares(ew.minimum(x, 1e300))
        areas = self._coefficients * self._widths[:, None] / np.arange(1, _ORDER + 1)[:, None, None]
        return self._polynomial(shares, shares, areas)


@family("cox")
class Cox(Distribution):
    """A time from the first of the `knots`, whose hazard is exp(`log_rate`) times cubic M-splines with these `weights`,
    two more than there are knots. Beyond the last knot the hazard is constant. With a `resolution`, times are rounded
    up to a multiple of that, so that they can be tied."""

    log_rate: Node = argument(REAL, 0.3)
    weights: Node = argument(NON_NEGATIVE, [0.1, 0.3, 0.2, 0.15, 0.25], rank=1)
    knots: Node = argument(REAL, [0, 1, 3], rank=1)
    resolution: Node = argument(NON_NEGATIVE, 0, unless_given=0)

    def check(self) -> None:
        knots = self.knots.value if self.knots.is_constant else np.empty(0)
        if knots.ndim != 1 or len(knots) < 2 or not (np.diff(knots) > 0).all():
            raise InputError("`knots` of `cox` must list two or more known times, in increasing order.")
        if self.weights.shape != (len(knots) + _ORDER - 2,):
            raise InputError(
                f"With {len(knots)} knots, `cox` needs a vector of {len(knots) + _ORDER - 2} `weights`, but they have "
                f"shape {self.weights.shape}."
            )
        if self.resolution.shape or not self.resolution.is_constant:
            raise InputError("`resolution` of `cox` must be one known number.")

    @cached_property
    def _splines(self) -> MSplines:
        return MSplines(self.knots.value)

    @property
    def support(self) -> Interval:
        return Interval(gather(self.knots, 0), None)

    @property
    def smallest_shape(self) -> Shape:
        return self.log_rate.shape

    def _baseline(self, basis: Node, shape: Shape) -> Node:
        return reshape(matmul(basis, self.weights), shape)

    def _cumulative_baseline(self, x: Node) -> Node:
        return self._baseline(self._splines.integrals(x), x.shape)

    def log_density(self, x: Node) -> Node:
        if self.resolution.equals(0):
            return ew.log(self._baseline(self._splines.values(x), x.shape)) + self.log_rate + self.log_above(x)
        # Dividing by the resolution keeps scores comparable with those of continuous families.
        return self._log_within(x - self.resolution, x) - ew.log(self.resolution)

    def _log_within(self, after: Node, up_to: Node) -> Node:
        shape = broadcast_shapes(after.shape, up_to.shape)
        start, end = (self._splines.integrals(broadcast_to(time, shape)) for time in (after, up_to))
        added = self._baseline(ew.maximum(end - start, 0), shape)
        return self.log_above(after) + ew.log1mexp(-ew.exp(self.log_rate) * added)

    def log_between(self, after: Node, up_to: Node) -> Node:
        if after.equals(-math.inf) or up_to.equals(math.inf):
            return super().log_between(after, up_to)
        return self._log_within(after, up_to) + self.log_validity()

    def log_above(self, x: Node) -> Node:
        return -ew.exp(self.log_rate) * self._cumulative_baseline(x)

    def log_below(self, x: Node) -> Node:
        return ew.log1mexp(self.log_above(x))

    def mid_cdf(self, x: Node) -> Node:
        return (ew.exp(self.log_cdf(x - self.resolution)) + ew.exp(self.log_cdf(x))) / 2

    @property
    def _last_hazard(self) -> Node:
        return self._baseline(self._splines.values(constant(math.inf)), ())

    @property
    def centre(self) -> Node:
        """The area under the survival curve, by Gauss-Legendre quadrature up to the last knot."""
        knots, rate = self.knots.value, ew.exp(self.log_rate)
        ends = np.insert(knots, 1, knots[0] + (knots[1] - knots[0]) * _EARLY_SHARES)
        places, weights = np.polynomial.legendre.leggauss(_ORDER)
        halves = np.diff(ends)[:, None] / 2
        times = np.append(ends[:-1, None] + halves * (places + 1), knots[-1])
        hazards = self._cumulative_baseline(constant(times))
        *survivals, last = (ew.exp(-rate * gather(hazards, at)) for at in range(len(times)))
        area = sum(
            (survival * width for survival, width in zip(survivals, (halves * weights).flat, strict=True)), constant(0)
        )
        return knots[0] + self.resolution / 2 + area + last / (rate * self._last_hazard)

    def mean(self, joint_draws: JointDraws, shape: Shape) -> np.ndarray:
        return joint_draws.evaluate([broadcast_to(self.centre, shape)])[0]

    def draw(self, joint_draws: JointDraws, shape: Shape) -> np.ndarray:
        knots, resolution = self.knots.value, float(self.resolution.value)
        steps = np.arange((len(knots) - 1) * _POINTS_BETWEEN_KNOTS + 1) / _POINTS_BETWEEN_KNOTS
        grid = np.interp(steps, np.arange(len(knots)), knots)
        log_rates, tables, last_hazards = (
            np.broadcast_to(values, (joint_draws.count, *values.shape[1:]))
            for values in joint_draws.evaluate(
                [broadcast_to(self.log_rate, shape), self._cumulative_baseline(constant(grid)), self._last_hazard]
            )
        )
        times = joint_draws.rng.standard_exponential(log_rates.shape) * np.exp(-log_rates)
        for at, (table, last_hazard) in enumerate(zip(tables, last_hazards, strict=True)):
            times[at] = np.interp(times[at], table, grid) + np.maximum(times[at] - table[-1], 0) / last_hazard
        return np.ceil(times / resolution) * resolution if resolution else times
