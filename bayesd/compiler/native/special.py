"""Special functions as straight-line vector code, with SciPy's values to within rounding."""

from __future__ import annotations

import math
import sys
from functools import cache
from typing import Any

from numpy.polynomial import chebyshev
from scipy import special

from bayesd.compiler.native.lanes import Lanes
from bayesd.compiler.native.polynomials import log_of_large, near_sine, polynomial

_SHIFT = 8  # from this argument on, the terms of Stirling's series below give full precision
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510)
_LGAMMA_SERIES = [number / (2 * order * (2 * order - 1)) for order, number in enumerate(_BERNOULLI, 1)]
_DIGAMMA_SERIES = [number / (2 * order) for order, number in enumerate(_BERNOULLI, 1)]
_ERF_SERIES = [2 / math.sqrt(math.pi) * (-1) ** n / (math.factorial(n) * (2 * n + 1)) for n in range(13)]
_ERFCX_MIDDLE = 4.0
_ABOUT_ZEROS = (0.7, 2.8)  # here lgamma is too small for an absolute error
_SMALL_LGAMMA = 0.1
_LGAMMA_REACH = 1 / 3  # of t, at those ends


def _shifted(x: Lanes) -> tuple[Lanes, Lanes, Lanes]:
    """Shift the argument into the range of Stirling's series.

    Also return the product of the skipped factors, and its derivative.
    """
    # The factors x + k and x + 7 - k multiply to `outer` + k (7 - k).
    outer = x * (x + 7)
    first, second = outer * (outer + 12), (outer + 6) * (outer + 10)
    slope = (x * 2 + 7) * ((outer * 2 + 12) * second + (outer * 2 + 16) * first)
    is_small = x < _SHIFT
    return is_small.select(x + _SHIFT, x), is_small.select(first * second, 1), is_small.select(slope, 0)


def positive_lgamma(x: Lanes, divisor: Lanes | None = None) -> Lanes:
    """Near its zeros the error is absolute, a few times 1e-15, which is all that a log density needs."""
    large, product, _ = _shifted(x)
    inverse = x.block.number(1) / large
    series = inverse * polynomial(inverse * inverse, _LGAMMA_SERIES) + 0.5 * math.log(2 * math.pi / math.e)
    return (large - 0.5) * (log_of_large(large) - 1) + series - (product * divisor if divisor else product).log()


def positive_digamma(x: Lanes) -> Lanes:
    large, product, slope = _shifted(x)
    inverse = x.block.number(1) / large
    series = inverse * (inverse * polynomial(inverse * inverse, _DIGAMMA_SERIES) + 0.5)
    return log_of_large(large) - series - slope / product


@cache
def _lgamma_series() -> list[float]:
    """In t = (x - c) / (x + c), lgamma over its two zeros is smooth; the factor keeps it of one size."""
    low, high = _ABOUT_ZEROS

    def smooth(t: Any) -> Any:
        x = math.sqrt(low * high) * (1 + _LGAMMA_REACH * t) / (1 - _LGAMMA_REACH * t)
        return special.gammaln(x) / ((x - 1) * (x - 2))

    return list(chebyshev.cheb2poly(chebyshev.chebinterpolate(smooth, 21)))


def _reflected(x: Lanes) -> tuple[Lanes, Lanes]:
    """The positive argument that the reflection formulas need, and pi times the offset from the nearest pole."""
    return (x < 0).select(1 - x, x), (x - x.intrinsic("rint")) * math.pi


def lgamma(x: Lanes) -> Lanes:
    (low, high), (positive, angle) = _ABOUT_ZEROS, _reflected(x)
    middle = math.sqrt(low * high)
    near = (x - 1) * (x - 2) * polynomial((x - middle) / ((x + middle) * _LGAMMA_REACH), _lgamma_series())
    far = positive_lgamma(positive, (x < 0).select(x.block.number(math.pi) / abs(near_sine(angle)), 1))
    value = ((x > low) & (x < high)).select(near, (x < 0).select(-far, far))
    # The reflection formula cancels near lgamma's negative zeros. SciPy handles those, infinities and subnormal
    # numbers.
    is_ordinary = (abs(x) > sys.float_info.min) & (abs(x) < math.inf) & ~((x < 0) & (abs(far) < _SMALL_LGAMMA))
    return x.special_where(~is_ordinary, "gammaln", value)


def digamma(x: Lanes) -> Lanes:
    positive, angle = _reflected(x)
    cotangent = near_sine(math.pi / 2 - abs(angle)) / near_sine(angle)
    return positive_digamma(positive) - (x < 0).select(angle.equal(0).select(math.nan, cotangent * math.pi), 0)


@cache
def _erfcx_series() -> list[float]:
    """In t = (x - 4) / (x + 4), the product (x + 1) erfcx(x) is smooth from zero to infinity."""

    def smooth(t: Any) -> Any:
        x = _ERFCX_MIDDLE * (1 + t) / (1 - t)
        return (x + 1) * special.erfcx(x)

    return list(chebyshev.cheb2poly(chebyshev.chebinterpolate(smooth, 23)))


def _erfcx_of_size(x: Lanes) -> Lanes:
    size = abs(x)
    return polynomial(1 - x.block.number(2 * _ERFCX_MIDDLE) / (size + _ERFCX_MIDDLE), _erfcx_series()) / (size + 1)


def erfcx(x: Lanes) -> Lanes:
    return (x < 0).select((x * x).exp() * 2 - _erfcx_of_size(x), _erfcx_of_size(x))


def erfc(x: Lanes) -> Lanes:
    size = (abs(x) > 30).select(30, abs(x))
    square = size * size
    tail = (
        _erfcx_of_size(x) * (-square).exp() * (1 - size.fused(size, -square))
    )  # the last undoes the square's rounding
    return (x < 0).select(2 - tail, tail)


def erf(x: Lanes) -> Lanes:
    return (abs(x) < 0.5).select(x * polynomial(x * x, _ERF_SERIES), (1 - erfc(abs(x))).with_sign_of(x))


def log_normal_cdf(x: Lanes) -> Lanes:
    scaled_tail, exponent = _erfcx_of_size(x * -math.sqrt(0.5)) * 0.5, x * x * -0.5
    # One logarithm serves both tails. The digits that it loses in the far left tail are negligible beside the exponent.
    excess = (x < 0).select((scaled_tail < 1e-15).select(1e-15, scaled_tail) - 1, -scaled_tail * exponent.exp())
    return excess.log1p() + (x < 0).select(exponent, 0)
