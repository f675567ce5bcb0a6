"""Logarithms of incomplete gamma and beta functions that stay accurate where the functions underflow.

SciPy gives the bulk. Beyond it a continued fraction takes over, and so far out a few terms are enough.
"""

import math
from collections.abc import Callable, Iterable

import numpy as np
from scipy import special

from bayesd.compiler.distributions.densities import log_beta_density, log_gamma_density, log_rising
from bayesd.compiler.graph import elementwise as ew
from bayesd.compiler.graph.layout import broadcast_shapes, broadcast_to, reshape
from bayesd.compiler.graph.node import Node, Operand, as_node, constant
from bayesd.compiler.graph.reductions import logsumexp_over

_UNDERFLOW = 1e-280
_TERMS = range(6, 0, -1)
_MORE_TERMS = range(16, 0, -1)

_gamma_p = ew.Elementwise("gammainc", special.gammainc, lambda a, x: a.special("gammainc", x), (None, None))
_gamma_q = ew.Elementwise("gammaincc", special.gammaincc, lambda a, x: a.special("gammaincc", x), (None, None))
_beta_i = ew.Elementwise("betainc", special.betainc, lambda a, b, x: a.special("betainc", b, x), (None, None, None))
_beta_c = ew.Elementwise("betaincc", special.betaincc, lambda a, b, x: a.special("betaincc", b, x), (None, None, None))


def rough_trigamma(a: Node) -> Node:
    """The variance of the log of a gamma variate, within a quarter of itself and in few operations."""
    return (1 + 1 / a) / a


def xlogy(x: Operand, y: Node) -> Node:
    return ew.multiply_no_nan(x, ew.log(y))


def log_shares(p: Node) -> tuple[Node, Node]:
    """These are the logs of p and of 1 - p."""
    return ew.log(p), ew.log1p(-p)


def log_shares_at(log_odds: Node) -> tuple[Node, Node]:
    return -ew.softplus(-log_odds), -ew.softplus(log_odds)


def log_odds(p: Node) -> Node:
    return ew.subtract(*log_shares(p))


def _tail(
    name: str, shapes: int, value: Callable[..., Node], slope: Callable[..., Node], aids: int = 0
) -> Callable[..., Node]:
    """A log tail probability of `(*shapes, x, *aids)`, where an aid is x in another form, and takes no derivative.

    Its derivative in x is `slope` of the result and the arguments. Those in the shapes have no closed form:
    fourth-order differences give them to 1e-9.
    """

    def function(*operands: Operand) -> Node:
        args = [as_node(operand) for operand in operands]
        return operation(value(*args), *args)

    def by_shape(position: int) -> Callable[..., Node]:
        def partial(_y: Node, _value: Node, *args: Node) -> Node:
            shape = args[position]
            step = ew.stop_gradient(2e-3 * ew.minimum(shape, ew.sqrt(shape)))
            at = [function(*args[:position], shape + k * step, *args[position + 1 :]) for k in (-2, -1, 1, 2)]
            return (8 * (at[2] - at[1]) - (at[3] - at[0])) / (12 * step)

        return partial

    def by_x(y: Node, _value: Node, *args: Node) -> Node:
        return slope(y, *args)

    partials = (None, *map(by_shape, range(shapes)), by_x, *[None] * aids)
    operation = ew.Elementwise(name, lambda first, *_: first, lambda first, *_: first, partials, masks=True)
    return function


def _fraction(first: Node, terms_from_last: Iterable[tuple[Node, Node]]) -> Node:
    """first + a1 / (b1 + a2 / (b2 + ...))."""
    rest = constant(0)
    for numerator, denominator in terms_from_last:
        rest = numerator / (denominator + rest)
    return first + rest


def _log_or(probability: Node, far_out: Node) -> Node:
    return ew.where(probability < _UNDERFLOW, far_out, ew.log(probability))


def _hazard(log_tail: Node, log_density: Node, fraction: Node) -> Node:
    """The density over the tail. Far out that is the fraction, and their logs are too large to subtract."""
    return ew.where(log_tail < math.log(_UNDERFLOW), fraction, ew.exp(log_density - log_tail))


def _log_log_gamma(a: Node, log_x: Node, x: Node) -> Node:
    """This is the log density of log x."""
    return log_gamma_density(a + 1, log_x, x) + ew.log(a)


def _gamma_p_fraction(a: Node, x: Node) -> Node:
    gap = a - x
    return _fraction(gap, ((m * x, gap + m) for m in _MORE_TERMS))


def _gamma_q_fraction(a: Node, x: Node) -> Node:
    gap = x - a + 1
    return _fraction(gap, ((m * (a - m), gap + 2 * m) for m in _TERMS))


def _is_cut_short(a: Node, x: Node) -> Node:
    """From 4.5 sd below the mean SciPy sums a series, of which it takes too few terms for a large shape."""
    is_large = a > 1e4
    return is_large if is_large.equals(0) else is_large & (x < a - 4.4 * ew.sqrt(a))


def _gamma_p_value(a: Node, log_x: Node, x: Node) -> Node:
    far_out = _log_log_gamma(a, log_x, x) - ew.log(_gamma_p_fraction(a, x))
    return ew.where(_is_cut_short(a, x), far_out, _log_or(_gamma_p(a, x), far_out))


def _gamma_p_slope(y: Node, a: Node, log_x: Node, x: Node) -> Node:
    return _hazard(y, _log_log_gamma(a, log_x, x), _gamma_p_fraction(a, x))


def _gamma_q_value(a: Node, log_x: Node, x: Node) -> Node:
    log_density = _log_log_gamma(a, log_x, x)
    near_one = ew.log1p(-ew.exp(log_density) / _gamma_p_fraction(a, x))
    far_out = log_density - ew.log(_gamma_q_fraction(a, x))
    return ew.where(_is_cut_short(a, x), near_one, _log_or(_gamma_q(a, x), far_out))


def _gamma_q_slope(y: Node, a: Node, log_x: Node, x: Node) -> Node:
    return -_hazard(y, _log_log_gamma(a, log_x, x), _gamma_q_fraction(a, x))


def _log_odds_density(a: Node, b: Node, odds: Node) -> Node:
    return log_beta_density(a + 1, b + 1, *log_shares_at(odds)) + ew.log(a / (a + b) * (b / (a + b + 1)))


def _beta_fraction(a: Node, b: Node, odds: Node) -> Node:
    """It is contracted to its even terms, in which nothing cancels where x is near 1."""
    x, rest = ew.inv_logit(odds), ew.inv_logit(-odds)
    gap = a * rest - b * x + 1

    def term(m: int) -> tuple[Node, Node]:
        part = m * (b - m) / (a + (2 * m - 1)) * x
        numerator = (a + (m - 1)) / (a + (2 * m - 1)) * (a + b + (m - 1)) * x * part
        return numerator, m + part + (a + m) / (a + (2 * m + 1)) * (gap + m * (1 + rest))

    return _fraction(a / (a + 1) * gap, map(term, _TERMS))


def _beta_i_value(a: Node, b: Node, odds: Node) -> Node:
    """It takes the log odds of x, because x itself would round to 1."""
    x, is_near_one = ew.inv_logit(odds), odds > 7
    # The call that is not needed gets an argument at which it is zero at once.
    bulk = _beta_i(a, b, ew.where(is_near_one, 0, x)) + _beta_c(b, a, ew.where(is_near_one, ew.inv_logit(-odds), 1))
    return _log_or(bulk, _log_odds_density(a, b, odds) - ew.log(_beta_fraction(a, b, odds)))


def _beta_i_slope(y: Node, a: Node, b: Node, odds: Node) -> Node:
    return _hazard(y, _log_odds_density(a, b, odds), _beta_fraction(a, b, odds))


def log_t_density(nu: Node, z: Node) -> Node:
    return log_rising(nu / 2, 0.5) - 0.5 * ew.log(math.pi * nu) - (nu + 1) / 2 * ew.log1p(ew.square(z) / nu)


def _t_cdf_value(nu: Node, z: Node) -> Node:
    beyond = _beta_i_value(nu / 2, constant(0.5), ew.log(nu) - 2 * ew.log(ew.absolute(z))) - math.log(2)
    return ew.where(z < 0, beyond, ew.log1p(-ew.exp(beyond)))


# These two take the shape, log x and x.
log_gamma_p = _tail("log_gamma_p", 1, _gamma_p_value, _gamma_p_slope, aids=1)
log_gamma_q = _tail("log_gamma_q", 1, _gamma_q_value, _gamma_q_slope, aids=1)
log_beta_i = _tail("log_beta_i", 2, _beta_i_value, _beta_i_slope)
log_t_cdf = _tail("log_t_cdf", 1, _t_cdf_value, lambda y, nu, z: ew.exp(log_t_density(nu, z) - y))


def log_quadrature(log_integrand: Callable[..., Node], log_weights: np.ndarray, *arguments: Node) -> Node:
    """Give the log of a weighted sum for each element. The integrand gets the arguments as columns."""
    shape = broadcast_shapes(*(node.shape for node in arguments))
    columns = (reshape(broadcast_to(node, shape), (math.prod(shape), 1)) for node in arguments)
    return reshape(logsumexp_over(log_integrand(*columns) + log_weights, 1), shape)
