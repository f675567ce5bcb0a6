"""Logarithms of incomplete gamma and beta functions that stay accurate where the functions underflow.

SciPy gives the bulk. Beyond it a continued fraction takes over, and so far out a few terms are enough.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable

from scipy import special

from bayesd.graph import elementwise as ew
from bayesd.graph.node import Node, Operand, as_node, constant

_UNDERFLOW = 1e-280
_TERMS = range(6, 0, -1)

_gamma_p = ew.Elementwise("gammainc", special.gammainc, lambda a, x: a.special("gammainc", x), (None, None))
_gamma_q = ew.Elementwise("gammaincc", special.gammaincc, lambda a, x: a.special("gammaincc", x), (None, None))
_beta_i = ew.Elementwise("betainc", special.betainc, lambda a, b, x: a.special("betainc", b, x), (None, None, None))
_beta_c = ew.Elementwise("betaincc", special.betaincc, lambda a, b, x: a.special("betaincc", b, x), (None, None, None))


def log_rising(a: Node, k: Operand) -> Node:
    """lgamma(a + k) - lgamma(a), by Stirling's series where the two would cancel."""
    stirling = (a - 0.5) * ew.log1p(k / a) + k * ew.log(a + k) - k - k / (12 * a * (a + k))
    return ew.where(a > 1e4, stirling, ew.lgamma(a + k) - ew.lgamma(a))


def log_beta(a: Node, b: Node) -> Node:
    smaller = ew.where(a < b, a, b)
    return ew.lgamma(smaller) - log_rising(ew.where(a < b, b, a), smaller)


def log_choose(n: Node, k: Node) -> Node:
    return -ew.log1p(n) - log_beta(k + 1, n - k + 1)


def rough_trigamma(a: Node) -> Node:
    """The variance of the log of a gamma variate, within a quarter of itself and in few operations."""
    return (1 + 1 / a) / a


def xlogy(x: Operand, y: Node) -> Node:
    return ew.times(x, ew.log(y))


def _tail(
    name: str, arity: int, value: Callable[..., Node], log_slope: Callable[..., Node], sign: int = 1
) -> Callable[..., Node]:
    """A log tail probability of `(*shapes, x)`.

    Its derivative in x is exact. Those in the shapes have no closed form: fourth-order differences give them to 1e-9.
    """

    def function(*operands: Operand) -> Node:
        args = [as_node(operand) for operand in operands]
        return operation(value(*args), *args)

    def by_shape(position: int) -> Callable[..., Node]:
        def partial(_y: Node, _value: Node, *args: Node) -> Node:
            shape = args[position]
            step = ew.held_still(2e-3 * ew.minimum(shape, ew.sqrt(shape)))
            at = [function(*args[:position], shape + k * step, *args[position + 1 :]) for k in (-2, -1, 1, 2)]
            return (8 * (at[2] - at[1]) - (at[3] - at[0])) / (12 * step)

        return partial

    def by_x(y: Node, _value: Node, *args: Node) -> Node:
        return sign * ew.exp(log_slope(*args) - y)

    partials = (None, *map(by_shape, range(arity - 1)), by_x)
    operation = ew.Elementwise(name, lambda first, *_: first, lambda first, *_: first, partials, masks=True)
    return function


def _fraction(numerators_from_last: Iterable[Node]) -> Node:
    """1 + d1 / (1 + d2 / (1 + ...))."""
    result = constant(1)
    for numerator in numerators_from_last:
        result = 1 + numerator / result
    return result


def _log_or(probability: Node, far_out: Node) -> Node:
    return ew.where(probability < _UNDERFLOW, far_out, ew.log(probability))


def log_gamma_density(a: Node, x: Node) -> Node:
    return xlogy(a - 1, x) - x - ew.lgamma(a)


def _gamma_p_value(a: Node, x: Node) -> Node:
    pairs = [
        (m * x / ((a + 2 * m - 1) * (a + 2 * m)), -(a + m - 1) * x / ((a + 2 * m - 2) * (a + 2 * m - 1)))
        for m in _TERMS
    ]
    fraction = _fraction(term for pair in pairs for term in pair)
    return _log_or(_gamma_p(a, x), a * ew.log(x) - x - ew.lgamma(a + 1) - ew.log(fraction))


def _gamma_q_value(a: Node, x: Node) -> Node:
    fraction = _fraction(m * (a - m) / ((x - a + 2 * m - 1) * (x - a + 2 * m + 1)) for m in _TERMS)
    return _log_or(_gamma_q(a, x), a * ew.log(x) - x - ew.lgamma(a) - ew.log((x - a + 1) * fraction))


def log_beta_density(a: Node, b: Node, x: Node) -> Node:
    return xlogy(a - 1, x) + xlogy(b - 1, 1 - x) - log_beta(a, b)


def log_odds(p: Node) -> Node:
    return ew.log(p) - ew.log(1 - p)


def _log_odds_density(a: Node, b: Node, odds: Node) -> Node:
    return -a * ew.softplus(-odds) - b * ew.softplus(odds) - log_beta(a, b)


def _beta_i_value(a: Node, b: Node, odds: Node) -> Node:
    """It takes the log odds of x, because x itself would round to 1."""
    x, is_near_one = ew.inv_logit(odds), odds > 7
    # The call that is not needed gets an argument at which it is zero at once.
    bulk = _beta_i(a, b, ew.where(is_near_one, 0, x)) + _beta_c(b, a, ew.where(is_near_one, ew.inv_logit(-odds), 1))

    def pair(m: int) -> tuple[Node, Node]:
        even = m * (b - m) * x / ((a + 2 * m - 1) * (a + 2 * m))
        return even, -(a + m - 1) * (a + b + m - 1) * x / ((a + 2 * m - 2) * (a + 2 * m - 1))

    fraction = _fraction(term for m in _TERMS for term in pair(m))
    return _log_or(bulk, _log_odds_density(a, b, odds) - ew.log(a * fraction))


def log_t_density(nu: Node, z: Node) -> Node:
    return log_rising(nu / 2, 0.5) - 0.5 * ew.log(math.pi * nu) - (nu + 1) / 2 * ew.log1p(ew.square(z) / nu)


def _t_cdf_value(nu: Node, z: Node) -> Node:
    beyond = _beta_i_value(nu / 2, constant(0.5), ew.log(nu) - 2 * ew.log(ew.absolute(z))) - math.log(2)
    return ew.where(z < 0, beyond, ew.log1p(-ew.exp(beyond)))


log_gamma_p = _tail("log_gamma_p", 2, _gamma_p_value, log_gamma_density)
log_gamma_q = _tail("log_gamma_q", 2, _gamma_q_value, log_gamma_density, sign=-1)
log_beta_i = _tail("log_beta_i", 3, _beta_i_value, _log_odds_density)
log_t_cdf = _tail("log_t_cdf", 2, _t_cdf_value, log_t_density)
