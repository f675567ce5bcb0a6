"""Expectations under a continuous distribution.

The integral runs over probability, not over the variable, so no distribution is too narrow or too wide. It is cut at
the median and at the integrand's breaks, and each piece gets the tanh-sinh rule, whose nodes crowd towards its ends.
"""

import math
from itertools import pairwise
from typing import Protocol

import numpy as np

from bayesd.compiler.graph.quadrature import tanh_sinh
from bayesd.exact.univariate.scalar import Elementwise, Expectation, Integrand

_REACH = 6  # the outermost nodes lie 1e-275 of a piece from its ends
_NODES_PER_UNIT = (16, 64, 512)
_WANTED = 1e-10
_UNSETTLED = 1e-4
_NEGLIGIBLE_MASS = 1e-12


class Tails(Protocol):
    bounds: tuple[float, float]

    @property
    def grid(self) -> np.ndarray: ...

    def tail(self, x: np.ndarray, *, from_above: bool) -> np.ndarray: ...

    def quantiles(self, tails: np.ndarray, *, from_above: bool = False) -> np.ndarray: ...


def _has_pole(distribution: Tails, function: Elementwise, breaks: np.ndarray) -> bool:
    """Whether the function grows towards a break or a bound as fast as the mass left beside it shrinks."""
    width = np.ptp(distribution.quantiles(np.array([0.25, 0.75])))
    for place in [*breaks, *filter(math.isfinite, distribution.bounds)]:
        for side in (-1, 1):
            near = place + side * np.spacing(max(abs(place), width)) * np.array([2.0**12, 2.0**20])
            masses = (
                distribution.tail(near, from_above=side < 0) if place in distribution.bounds else np.abs(near - place)
            )
            is_reached = min(distribution.tail(near[:1], from_above=above)[0] for above in (False, True)) > 0
            inner, outer = np.abs(function(near))
            if is_reached and inner > 2 * outer > 0 and inner * masses[0] > 0.999 * outer * masses[1]:
                return True
    return False


def _piece(distribution: Tails, function: Elementwise, ends: np.ndarray, density: int, from_above: bool) -> np.ndarray:
    """The integral, its error, that of the absolute value, and the outermost term; `ends` run in from the tail."""
    start, stop = distribution.tail(ends, from_above=from_above)
    if not stop > start:
        return np.zeros(4)
    share, weights = tanh_sinh(-_REACH * density, _REACH * density * 2 // 3, density)
    weights *= stop - start
    tails = np.maximum(start + (stop - start) * share, 1e-300)
    x = distribution.quantiles(tails, from_above=from_above)
    # A node that rounds onto an end, where the function may be infinite, moves to the nearest that does not.
    inside = x[(ends.min() < x) & (x < ends.max()) & (start < tails) & (tails < stop)]
    x = x.clip(inside.min(), inside.max()) if len(inside) else x.clip(ends.min(), ends.max())
    values = function(x)
    is_kept = np.isfinite(values)
    if weights[~is_kept].sum() > _NEGLIGIBLE_MASS:
        return np.full(4, math.nan)
    terms = np.where(is_kept, values * weights, 0)
    rounding = np.abs(function(np.nextafter(x, x[len(x) // 2])) - values) * weights
    error = abs(terms.sum() - 2 * terms[::2].sum()) + rounding[np.isfinite(rounding)].sum()
    outermost = np.abs(values * (stop - start) * share)[is_kept][:1].sum() if start == 0 else 0
    return np.array([terms.sum(), error, np.abs(terms).sum(), outermost])


def expectation(distribution: Tails, integrand: Integrand, corners: np.ndarray) -> Expectation:
    """`corners` are the places where the distribution's own density is not smooth."""
    lower, upper = distribution.bounds
    breaks = integrand.breaks(distribution.grid)
    breaks = breaks[(lower < breaks) & (breaks < upper)]
    if _has_pole(distribution, integrand.function, breaks):
        return Expectation(math.nan)
    median = distribution.quantiles(np.array([0.5]))[0]
    cuts = np.unique([lower, upper, median, *breaks, *corners])
    pieces = [(np.array([b, a] if a >= median else [a, b]), bool(a >= median)) for a, b in pairwise(cuts)]
    found = np.zeros((len(pieces), 4))
    unfinished = np.arange(len(pieces))
    for density in _NODES_PER_UNIT:
        for at in unfinished:
            found[at] = _piece(distribution, integrand.function, pieces[at][0], density, pieces[at][1])
        value, error, size, outermost = found.sum(axis=0)
        if not (math.isfinite(size) and outermost <= _UNSETTLED * size):
            return Expectation(math.nan)
        unfinished = np.flatnonzero(found[:, 1] > _WANTED * size)
    # What lies beyond the outermost node is at most some tens of times its term, given that it has settled.
    return Expectation(float(value), float((error + 100 * outermost) / size) if size else 0.0)
