"""Elementary functions as branch-free vector code.

LLVM's vector intrinsics would call the scalar function for each lane.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from bayesd.compiler.native.lanes import Lanes

# ln 2 in two parts, the first so short that its product with an exponent is exact.
_LN2_HIGH = 0.693147180369123816490
_LN2_LOW = 1.90821492927058770002e-10
_EXP_SERIES = [1 / math.factorial(order) for order in range(2, 14)]
_ATANH_SERIES = [2 / (2 * order + 1) for order in range(1, 11)]
_SINE_SERIES = [(-1) ** order / math.factorial(2 * order + 1) for order in range(1, 11)]
_ATAN_SERIES = [(-1) ** order / (2 * order + 1) for order in range(1, 21)]
_PI_PARTS = (math.pi, 1.2246467991473532e-16, -2.9947698097183397e-33)
_TWO_52_BITS = 0x4330000000000000
_SQRT_HALF_BITS = 0x3FE6A09E667F3BCD
_ONE_BITS = 0x3FF0000000000000


def polynomial(x: Lanes, coefficients: Sequence[float]) -> Lanes:
    """Evaluate the even and the odd terms separately, which halves the chain of dependent operations."""
    square = x * x
    halves = []
    for part in (coefficients[0::2], coefficients[1::2]):
        value = x.block.number(part[-1])
        for coefficient in part[-2::-1]:
            value = value * square + coefficient
        halves.append(value)
    return halves[1] * x + halves[0]


def _two_to(whole: Lanes) -> Lanes:
    # Adding 2^52 leaves the biased exponent in the lowest bits.
    return (whole + (2.0**52 + 1023)).on_bits(("shl", 52))


def exp(x: Lanes) -> Lanes:
    clamped = (x < -746).select(-746, (x > 710).select(710, x))
    exponent = (clamped * math.log2(math.e)).intrinsic("rint")
    rest = clamped - exponent * _LN2_HIGH - exponent * _LN2_LOW
    mantissa = 1 + (rest * rest * polynomial(rest, _EXP_SERIES) + rest)
    # The power of two is applied in two factors, so that overflow and gradual underflow need no special case.
    half = (exponent * 0.5).intrinsic("rint")
    return mantissa * _two_to(half) * _two_to(exponent - half)


def _split(x: Lanes) -> tuple[Lanes, Lanes]:
    """x = 2^exponent * mantissa, with the mantissa between sqrt(1/2) and sqrt(2)."""
    shifted = ("add", _ONE_BITS - _SQRT_HALF_BITS)
    exponent = x.on_bits(shifted, ("lshr", 52), ("or", _TWO_52_BITS)) - (2.0**52 + 1023)
    return exponent, x.on_bits(shifted, ("and", 2**52 - 1), ("add", _SQRT_HALF_BITS))


def _log_of_split(exponent: Lanes, excess: Lanes) -> Lanes:
    """log(2^exponent * (1 + excess)), by log(1 + f) = 2 atanh(f / (2 + f))."""
    ratio = excess / (excess + 2)
    square = ratio * ratio
    correction = ratio * (square * polynomial(square, _ATANH_SERIES) - excess)
    return exponent * _LN2_HIGH + (excess + (exponent * _LN2_LOW + correction))


def _at_the_edges(x: Lanes, ordinary: Lanes) -> Lanes:
    return (x > 0).select((x < math.inf).select(ordinary, x), x.equal(0).select(-math.inf, math.nan))


def log(x: Lanes) -> Lanes:
    is_tiny = x < 1e-300
    exponent, mantissa = _split(is_tiny.select(x * 2.0**100, x))
    return _at_the_edges(x, _log_of_split(is_tiny.select(exponent - 100, exponent), mantissa - 1))


def log_of_large(x: Lanes) -> Lanes:
    """The logarithm of an argument of at least 1, for which only infinity and NaN need care."""
    exponent, mantissa = _split(x)
    return (x < math.inf).select(_log_of_split(exponent, mantissa - 1), x)


def log1p(x: Lanes) -> Lanes:
    rounded = 1 + x
    exponent, mantissa = _split(rounded)
    # Near zero x itself is the excess, without the rounding of 1 + x.
    return _at_the_edges(rounded, _log_of_split(exponent, exponent.equal(0).select(x, mantissa - 1)))


def near_sine(x: Lanes) -> Lanes:
    """The sine of an argument within pi / 2 of zero."""
    return x + x * x * x * polynomial(x * x, _SINE_SERIES)


def _shifted_sine(x: Lanes, half_turns: float) -> Lanes:
    """sin(x + half_turns * pi), valid up to the size of x at which doubles lie more than a radian apart."""
    whole = (x * (1 / math.pi) + half_turns).intrinsic("rint")
    for part in _PI_PARTS:
        x = (whole - half_turns).fused(-part, x)
    sine = near_sine((abs(x) > 2).select(0, x))
    return (whole * 0.5).intrinsic("floor").equal(whole * 0.5).select(sine, -sine)


def sin(x: Lanes) -> Lanes:
    return _shifted_sine(x, 0)


def cos(x: Lanes) -> Lanes:
    return _shifted_sine(x, 0.5)


def tan(x: Lanes) -> Lanes:
    return sin(x) / cos(x)


def expm1(x: Lanes) -> Lanes:
    return (abs(x) < math.log(2) / 2).select(x * x * polynomial(x, _EXP_SERIES) + x, exp(x) - 1)


def cosh(x: Lanes) -> Lanes:
    root = exp(abs(x) * 0.5)  # exp(x) overflows before cosh(x) does
    return root * 0.5 * root + x.block.number(0.5) / (root * root)


def sinh(x: Lanes) -> Lanes:
    rise = expm1(abs(x))
    return (abs(x) < 20).select((rise + rise / (rise + 1)) * 0.5, cosh(x)).with_sign_of(x)


def tanh(x: Lanes) -> Lanes:
    fall = expm1(-abs(x.block.number(2) * x))
    return (fall / (fall + 2)).with_sign_of(x)


def atan2(y: Lanes, x: Lanes) -> Lanes:
    """Symmetries reduce the angle to within pi / 8 of zero, at the cost of one division."""
    is_steep = abs(y) > abs(x)
    low, high = is_steep.select(abs(x), abs(y)) * 0.5, is_steep.select(abs(y), abs(x)) * 0.5
    is_turned, is_diagonal = low > high * math.tan(math.pi / 8), low.equal(high)
    ratio = is_diagonal.select(0, is_turned.select(low - high, low) / is_turned.select(low + high, high))
    angle = ratio + ratio * ratio * ratio * polynomial(ratio * ratio, _ATAN_SERIES)
    angle = (is_turned | (is_diagonal & (low > 0))).select(angle + math.pi / 4, angle)
    angle = is_steep.select(math.pi / 2 - angle, angle)
    return (x.block.number(1).with_sign_of(x) < 0).select(math.pi - angle, angle).with_sign_of(y)


def atan(x: Lanes) -> Lanes:
    return atan2(x, x.block.number(1))


def asin(x: Lanes) -> Lanes:
    return atan2(x, ((1 - x) * (x + 1)).intrinsic("sqrt"))


def acos(x: Lanes) -> Lanes:
    return atan2(((1 - x) * (x + 1)).intrinsic("sqrt"), x)
