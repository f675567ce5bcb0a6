"""Definite integrals as graphs, by Gauss-Legendre quadrature."""

import math
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
from scipy import special
from scipy.special import roots_legendre

from bayesd.compiler.graph import elementwise as ew
from bayesd.compiler.graph.batching import vmap
from bayesd.compiler.graph.kernels import row_cumsum
from bayesd.compiler.graph.layout import broadcast_shapes, broadcast_to, gather, positions_of, reshape
from bayesd.compiler.graph.node import Node, Shape, constant
from bayesd.compiler.graph.reductions import sum_over
from bayesd.core.errors import InputError

_MIN_PIECES = 8
_MAX_POINTS = 4_000_000
_FINEST_ORDER = 1000
_AFFORDABLE_POINTS = 4_000
_legendre = cache(roots_legendre)


def _is_infinite(limit: Node, sign: int) -> bool:
    if not limit.is_constant or not np.isinf(limit.value).any():
        return False
    if not (limit.value == sign * math.inf).all():
        raise InputError("An infinite limit must be `-inf` below or `inf` above, and the same in every row.")
    return True


@dataclass(eq=False)
class Integral:
    """`variable` is a placeholder: of the limits' shape, or a scalar where `is_running` holds."""

    integrand: Node
    variable: Node
    lower: Node
    upper: Node

    @cached_property
    def shape(self) -> Shape:
        return broadcast_shapes(self.integrand.shape, self.lower.shape, self.upper.shape)

    @property
    def is_running(self) -> bool:
        """Whether one function is integrated between many known limits.

        Each interval between two neighbouring limits is then integrated only once.
        """
        return bool(self.shape) and not self.variable.shape and not self.integrand.shape

    @cached_property
    @np.errstate(all="ignore")
    def _breaks(self) -> np.ndarray:
        limits = np.append(self.lower.value, self.upper.value)
        return np.union1d(limits, np.linspace(limits.min(), limits.max(), _MIN_PIECES + 1))

    @property
    def orders(self) -> list[int]:
        """The numbers of points worth trying, fewest first."""
        ladder = [4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256][0 if self.is_running else 5 :]
        return [order for order in ladder if order == ladder[0] or order * math.prod(self.shape) <= _MAX_POINTS]

    def estimate(self, order: int, *, of_magnitude: bool = False) -> Node:
        integrand = ew.absolute(self.integrand) if of_magnitude else self.integrand
        roots, weights = (part[:, None] for part in _legendre(order))
        if self.is_running:
            return self._running(integrand, (roots + 1) / 2, weights / 2)
        mapped = self._mapped((roots + 1) / 2, weights / 2)
        points, slopes = (broadcast_to(part, (order, self.variable.size)) for part in mapped)
        values = vmap(broadcast_to(integrand, self.shape), self.variable, points)
        by_element = np.broadcast_to(positions_of(self.variable.shape), self.shape).ravel()
        terms = values * gather(slopes, positions_of(slopes.shape)[:, by_element])
        return reshape(sum_over(terms, 0), self.shape)

    def _mapped(self, fractions: np.ndarray, weights: np.ndarray) -> tuple[Node, Node]:
        """Map the points and weights of a rule on (0, 1) to the range between the limits."""
        shape, size = self.variable.shape, self.variable.size
        lower, upper = (reshape(broadcast_to(limit, shape), (size,)) for limit in (self.lower, self.upper))
        from_infinity, to_infinity = _is_infinite(self.lower, -1), _is_infinite(self.upper, 1)
        if not (from_infinity or to_infinity):
            return lower + (upper - lower) * fractions, (upper - lower) * weights
        odds = (fractions / (1 - fractions)) ** 2
        slopes = 2 * odds / (fractions * (1 - fractions)) * weights
        if from_infinity and to_infinity:
            return constant(np.sqrt(odds) - 1 / np.sqrt(odds)), constant(
                (fractions**-2 + (1 - fractions) ** -2) * weights
            )
        return upper - odds if from_infinity else lower + odds, constant(slopes)

    @np.errstate(all="ignore")
    def _running(self, integrand: Node, fractions: np.ndarray, weights: np.ndarray) -> Node:
        # A first interval of zero width stands for the lowest limit itself.
        ends = self._breaks
        starts = np.append(ends[0], ends[:-1])
        points = np.where(starts < ends, starts + (ends - starts) * fractions, ends.mean())
        values = reshape(vmap(integrand, self.variable, constant(points.reshape(-1, 1))), points.shape)
        running = row_cumsum(reshape(sum_over(values * ((ends - starts) * weights), 0), (1, len(ends))))
        below, above = (gather(running, np.searchsorted(ends, limit.value)) for limit in (self.lower, self.upper))
        return broadcast_to(above - below, self.shape)

    def relative_error(self, order: int) -> Node:
        """The error of `estimate(order)`, relative to the integral of the integrand's absolute value.

        The reference rule is as fine as is affordable, so that it finds narrow peaks. If it finds only zeros on an
        infinite range, it has most likely missed a peak.
        """
        finer = max(order + order // 2 + 1, min(_FINEST_ORDER, _AFFORDABLE_POINTS // math.prod(self.shape)))
        size = ew.absolute(self.estimate(finer, of_magnitude=True))
        error = ew.multiply_no_nan(ew.absolute(self.estimate(order) - self.estimate(finer)), 1 / size)
        is_infinite = _is_infinite(self.lower, -1) or _is_infinite(self.upper, 1)
        return ew.where(ew.equal(size, 0), 1, error) if is_infinite else error


def tanh_sinh(first: int, last: int, density: int) -> tuple[np.ndarray, np.ndarray]:
    """The tanh-sinh nodes on (0, 1) and their weights, for the steps from `first` to `last` of size 1 / `density`."""
    steps = np.arange(first, last + 1) / density
    nodes, rests = special.expit(np.pi * np.sinh(steps)), special.expit(-np.pi * np.sinh(steps))
    return nodes, nodes * rests * np.pi * np.cosh(steps) / density
