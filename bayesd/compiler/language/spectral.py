"""A Gaussian process of one column as a sum of sines and cosines, whose cost is linear in the number of rows.

The squared exponential kernel is an integral over frequencies, which a midpoint rule approximates. A rule whose spacing
is h repeats the kernel at a distance of 2 pi / h. Only low frequencies matter to long length scales, so the spacing
shrinks towards zero: every length scale then has room for the fitted range and a margin on either side.

Frequencies and length scales are in units of the fitted range.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy.optimize import brentq

from bayesd.compiler.distributions.base import JointDraws
from bayesd.compiler.graph import elementwise as ew
from bayesd.compiler.graph.budget import charge
from bayesd.compiler.graph.layout import reshape
from bayesd.compiler.graph.node import Node
from bayesd.compiler.graph.reductions import softmax_over
from bayesd.compiler.language import syntax
from bayesd.compiler.language.functions import function
from bayesd.compiler.language.rows import RowRule
from bayesd.compiler.language.scope import Scope
from bayesd.compiler.language.smooth_inputs import SmoothInputs
from bayesd.compiler.language.values import Value, plain
from bayesd.core.errors import InputError, Place
from bayesd.core.schema import ResultWarning, WarningCode

BANDWIDTH = 3.2  # times 1 / length: the frequency below which 99.9% of the variance lies
LONGEST = 2.0  # length scale
_MARGIN = 3.0  # length scales beyond the data, where the process has forgotten them
_ROOM = 2 * _MARGIN * BANDWIDTH
_LOWEST = BANDWIDTH / LONGEST
_MAX_LOST_VARIANCE = 0.01


def frequencies_below(frequency: float) -> float:
    """Count the points of the rule."""
    return (frequency + _ROOM * math.asinh(frequency / _LOWEST)) / (2 * math.pi)


def highest_frequency(count: float) -> float:
    return float(brentq(lambda frequency: frequencies_below(frequency) - count, 0, 2 * math.pi * count, xtol=1e-13))


@cache
def _rule(count: int) -> tuple[np.ndarray, np.ndarray]:
    """Give each frequency twice, for its cosine and its sine, with the log of its weight."""
    frequencies = np.repeat([highest_frequency(at + 0.5) for at in range(count)], 2)
    return frequencies, -np.log1p(_ROOM / np.hypot(frequencies, _LOWEST))


@dataclass(eq=False)
class _Bandwidth:
    """Checks that the frequencies reach high enough for the length scale."""

    place: Place
    length: Node
    count: int

    def warning(self, joint_draws: JointDraws, where: str) -> ResultWarning | None:
        length = float(np.median(joint_draws.evaluate([self.length])[0]))
        lost = math.erfc(length * highest_frequency(self.count) / math.sqrt(2))
        if not lost > _MAX_LOST_VARIANCE:
            return None
        needed = math.ceil(frequencies_below(2 * BANDWIDTH / length))
        message = (
            f"The Gaussian process {where} has too few basis functions for so short a length scale: they leave out "
            f"{lost:.0%} of its variance, so the curve is too smooth. Use about {2 * needed}, as `k` in a formula."
        )
        return ResultWarning(code=WarningCode.BASIS_TOO_SMALL, message=message)


@function(
    "spectral_gp(x, amplitude, length, scores)",
    "A Gaussian process of one column with the squared exponential kernel, for any number of rows. It is a sum of "
    "sines and cosines, one for each of an even number of standard normal `scores`. A warning says if they are too "
    "few.",
    RowRule.EACH,
    takes_syntax=True,
)
def _spectral_gp(scope: Scope, written: syntax.Expression, *arguments: syntax.Expression) -> Value:
    inputs = SmoothInputs(scope, "spectral_gp", [written])
    amplitude, length, scores = (scope.evaluate(argument).node for argument in arguments)
    if amplitude.shape or length.shape or len(scores.shape) != 1 or scores.size % 2:
        raise InputError(
            "`spectral_gp` takes one `amplitude`, one `length`, and a vector of an even number of `scores`."
        )
    charge((inputs.rows.size, scores.size), scores.size * (1000 + inputs.rows.size))
    low, high = scope.learned(written, lambda: plain(inputs.ranges()[0])).node.value
    (frequencies, log_weights), length = _rule(scores.size // 2), length / (high - low)
    if not scope.fitted_state(written):
        scope.trace.approximations.append(_Bandwidth(scope.place, length, scores.size // 2))
    variances = 2 * softmax_over(log_weights - ew.square(length * frequencies) / 2, None)

    def design(places: Sequence[Node]) -> Node:
        shares = reshape((places[0] - (low + high) / 2) / (high - low), (places[0].size, 1))
        if not shares.is_constant or (np.abs(shares.value) > 0.5 + 1e-9).any():
            reach = 0.5 + _MARGIN * length  # farther out, the sum would come round to the data again
            shares = ew.minimum(ew.maximum(shares, -reach), reach)
        return ew.cos(shares * frequencies - np.arange(scores.size) % 2 * (math.pi / 2))

    (x,) = inputs.columns
    is_outside = x.is_constant and (x.value < low) | (x.value > high)
    return inputs.curve(design, scores * (amplitude * ew.sqrt(variances + 1e-300)), is_outside)
