"""The gamma, beta and Dirichlet densities, in which those of counts are written too.

Their usual forms subtract terms that grow with the shapes, and have no digits left at 1e15. Where a shape may be large,
they are expanded about their peak instead. They take logs, which stay exact where a value underflows.
"""

from collections.abc import Callable
from functools import partial
from itertools import permutations, product
from typing import Any

import numpy as np

from bayesd.compiler.graph import elementwise as ew
from bayesd.compiler.graph.layout import broadcast_shapes, broadcast_to
from bayesd.compiler.graph.node import Node, Operand, eliminate_common_subexpressions
from bayesd.compiler.graph.reductions import along, sum_over
from bayesd.compiler.graph.shortcuts import shortcut

_LARGE_SHAPE = 1e7  # up to here the usual forms are good to 1e-7
_PLAIN_SHAPE = 1e4  # and up to here to 1e-10
_SERIES_REACH = 0.03
_MIN_SAMPLE = 32


@shortcut
def _plain_log_rising(a: Node, k: Node) -> tuple[Node, Node]:
    return ew.positive_lgamma(a + k) - ew.positive_lgamma(a), a > _PLAIN_SHAPE


@shortcut
def _plain_log_gamma_density(a: Node, log_x: Node, x: Node) -> tuple[Node, Node]:
    return ew.multiply_no_nan(a - 1, log_x) - x - ew.positive_lgamma(a), a > _PLAIN_SHAPE


@shortcut
def _plain_log_beta_density(a: Node, b: Node, log_x: Node, log_rest: Node) -> tuple[Node, Node]:
    whole = _sum_of_shapes(a, b)
    kernel = ew.multiply_no_nan(a - 1, log_x) + ew.multiply_no_nan(b - 1, log_rest)
    return kernel - (ew.positive_lgamma(a) + ew.positive_lgamma(b)) + ew.positive_lgamma(whole), whole > _PLAIN_SHAPE


def _sum_of_shapes(a: Node, b: Node) -> Node:
    """A regression has `mean * precision` and `(1 - mean) * precision`, whose sum is the same in every row."""
    a, b = eliminate_common_subexpressions([a, b])
    if a.op is ew.multiply and b.op is ew.multiply:
        for (mean, precision), (rest, other) in product(permutations(a.args), permutations(b.args)):
            if precision is other and rest.op is ew.subtract and rest.args[0].equals(1) and rest.args[1] is mean:
                return precision
    return a + b


def log_rising(a: Node, k: Operand) -> Node:
    """lgamma(a + k) - lgamma(a), by Stirling's series where the two would cancel."""
    stirling = (a - 0.5) * ew.log1p(k / a) + k * ew.log(a + k) - k - k / (12 * a * (a + k))
    return _plain_log_rising(
        ew.where(a > _PLAIN_SHAPE, stirling, ew.positive_lgamma(a + k) - ew.positive_lgamma(a)), a, k
    )


def log_beta(a: Node, b: Node) -> Node:
    smaller = ew.where(a < b, a, b)
    return ew.positive_lgamma(smaller) - log_rising(ew.where(a < b, b, a), smaller)


def may_be_large(shape: Node) -> bool:
    return not shape.is_constant or bool((shape.value > _LARGE_SHAPE).any())


def is_spread_sample(log_x: Node, *arguments: Node) -> bool:
    """Whether these are many known values of one unknown distribution, whose spread rules out a large shape.

    The usual form is then the better one, since it needs only their sums.
    """
    if not log_x.is_constant or any(len(node.shape) >= len(log_x.shape) for node in arguments):
        return False
    if log_x.size < _MIN_SAMPLE or all(node.is_constant for node in arguments):
        return False
    with np.errstate(invalid="ignore"):
        return bool((np.ptp(log_x.value, axis=0) > 1e-3).any())


def _deviance(where: Callable[..., Any], log_r: Any, excess: Any) -> Any:
    """This is r - 1 - log r, where `excess` is r - 1, on arrays, lanes or nodes."""
    series = excess * (-1 / 9) + 1 / 8
    for power in range(7, 1, -1):
        series = series * excess + (-1) ** power / power
    return where(excess * excess < _SERIES_REACH**2, series * excess * excess, excess - log_r)


def _fall(where: Callable[..., Any], a: Any, log_r: Any, excess: Any) -> Any:
    return (1 - a) * where(abs(a - 1) > 0, _deviance(where, log_r, excess), 0) - excess * 2


# The log of the gamma density at r times its peak, over that at the peak. The whole derivative in r goes through its
# log, so that no two parts of it cancel.
_log_fall = ew.Elementwise(
    "log_gamma_fall",
    partial(_fall, ew.where.numpy),
    partial(_fall, ew.where.native),
    (
        lambda y, a, log_r, excess: -_deviance(ew.where, log_r, excess),
        lambda y, a, log_r, excess: -(a + 1) * excess - 2,
        None,
    ),
    masks=True,
)


def _log_peak(a: Node) -> Node:
    """The log density of gamma(a, 1) at a + 1, which unlike the mode is positive for every shape."""
    peak = a + 1
    log_peak, inverse = ew.log(peak), 1 / peak
    stirling = -0.5 * log_peak - ew.LOG_SQRT_2PI - inverse * (13 / 12 + inverse * (0.5 + inverse * (119 / 360)))
    return ew.where(a > 1e3, stirling, (a - 1) * log_peak - peak - ew.positive_lgamma(a))


def _about_peak(a: Node, log_x: Node, x: Node) -> Node:
    return _log_fall(a, log_x - ew.log(a + 1), x * (1 / (a + 1)) - 1) + _log_peak(a)


def log_gamma_density(a: Node, log_x: Node, x: Node) -> Node:
    """The rate is 1."""
    if not may_be_large(a):
        return ew.multiply_no_nan(a - 1, log_x) - x - ew.positive_lgamma(a)
    return (
        _about_peak(a, log_x, x) if a.is_constant else _plain_log_gamma_density(_about_peak(a, log_x, x), a, log_x, x)
    )


def _log_share_density(a: Node, log_share: Node, whole: Node) -> Node:
    """Shares are independent gamma variates over their sum, whatever that is. Here it is at its peak."""
    return _about_peak(a, ew.log(whole + 1) + log_share, (whole + 1) * ew.exp(log_share))


def log_beta_density(a: Node, b: Node, log_x: Node, log_rest: Node) -> Node:
    """`log_rest` is log(1 - x). One large shape alone costs no digits."""
    if not (may_be_large(a) and may_be_large(b)) or is_spread_sample(log_x, a, b):
        return ew.multiply_no_nan(a - 1, log_x) + ew.multiply_no_nan(b - 1, log_rest) - log_beta(a, b)
    whole = a + b
    shares = _log_share_density(a, log_x, whole) + _log_share_density(b, log_rest, whole)
    density = shares + (ew.log(whole + 1) - _log_peak(whole))
    return density if a.is_constant or b.is_constant else _plain_log_beta_density(density, a, b, log_x, log_rest)


def log_dirichlet_density(alpha: Node, log_x: Node) -> Node:
    """The shares run along the last axis."""
    alpha = broadcast_to(alpha, broadcast_shapes(alpha.shape, log_x.shape[-1:]))
    whole = sum_over(alpha, -1)
    if not may_be_large(alpha) or is_spread_sample(log_x, alpha):
        normaliser = ew.positive_lgamma(whole) - sum_over(ew.positive_lgamma(alpha), -1)
        return sum_over(ew.multiply_no_nan(alpha - 1, log_x), -1) + normaliser
    shares = _log_share_density(alpha, log_x, along(whole, alpha.shape, len(alpha.shape) - 1))
    return sum_over(shares, -1) + ((alpha.shape[-1] - 1) * ew.log(whole + 1) - _log_peak(whole))
