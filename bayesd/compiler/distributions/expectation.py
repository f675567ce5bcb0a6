"""Expected information with no closed form: the covariance of the score, by summation or quadrature."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special

from bayesd.compiler.distributions.base import Distribution
from bayesd.compiler.distributions.information import Step
from bayesd.compiler.distributions.supports import Interval
from bayesd.compiler.graph.gradient import push_forward
from bayesd.compiler.graph.layout import broadcast_shapes, broadcast_to
from bayesd.compiler.graph.node import Node, constant, placeholder
from bayesd.compiler.graph.program import Program
from bayesd.compiler.graph.quadrature import tanh_sinh
from bayesd.core.errors import InputError

_MAX_COUNTS = 1024
_ROWS_AT_ONCE = 256
_NEGLIGIBLE = 1e-18
_MAX_MASS_LOST = 1e-7

_SHARES, _WEIGHTS = tanh_sinh(-26, 26, 8)

Rule = tuple[np.ndarray, np.ndarray]  # points and their weights, a row for each distribution


def score_roots(plain: Distribution, within: Interval, step: Step) -> list[Node]:
    """For one draw from a family of single numbers, renormalised to bounds that do not move."""
    moving = [at for at, node in enumerate(plain.nodes) if not node.is_constant]
    if not moving:
        return []
    nodes = [within.lower or constant(-math.inf), within.upper or constant(math.inf), *plain.nodes]
    shape = broadcast_shapes(*(node.shape for node in nodes))
    table = np.column_stack([np.broadcast_to(step.start(node), shape).ravel() for node in nodes])
    distinct, positions = np.unique(table, axis=0, return_inverse=True)
    score = _Score(plain, moving, step)
    with np.errstate(all="ignore"):
        parts = [score.roots(distinct[at : at + _ROWS_AT_ONCE]) for at in range(0, len(distinct), _ROWS_AT_ONCE)]
    roots = np.concatenate(parts)[positions.ravel()].transpose(1, 2, 0)
    changes = [step.of(plain.nodes[at]) for at in moving]
    return [
        sum((change * weight.reshape(shape) for change, weight in zip(changes, root, strict=True)), constant(0))
        for root in roots
    ]


class _Score:
    def __init__(self, plain: Distribution, moving: list[int], step: Step) -> None:
        self._plain, self._step = plain, step
        x, arguments = placeholder(()), [placeholder(()) for _ in plain.nodes]
        log_density = broadcast_to(type(plain)(*arguments).log_density(x), ())
        self._density = Program([x, *arguments], [log_density])
        self._scores = Program(
            [x, *arguments], [push_forward(log_density, constant(1), arguments[at]) for at in moving]
        )

    def _at(self, program: Program, points: np.ndarray, arguments: list[np.ndarray]) -> np.ndarray:
        self._step.spend(program.operations * points.size)
        columns = [np.broadcast_to(column, points.shape) for column in arguments]
        return np.stack(program.batch(points, *columns), axis=-1).reshape(*points.shape, -1)

    def roots(self, table: np.ndarray) -> np.ndarray:
        """A triangular root of the information for each row of bounds and arguments."""
        lower, upper, *arguments = table.T[..., None]
        frozen = self._plain.scipy(*arguments)
        if self._plain.is_discrete:
            points, weights = _summation(frozen, lower, upper, lambda x: self._at(self._density, x, arguments)[..., 0])
        else:
            self._step.spend(500 * len(table) * len(_SHARES))
            points, weights = _quadrature(frozen, lower, upper)
        scores = self._at(self._scores, points, arguments)
        is_usable = np.isfinite(scores).all(axis=-1, keepdims=True)
        weights = np.where(is_usable, (weights / weights.sum(axis=1, keepdims=True))[..., None], 0)
        if not (weights.sum(axis=1) > 1 - _MAX_MASS_LOST).all():
            raise InputError(
                f"The expected information of `{self._plain.name}` cannot be computed at such extreme arguments or "
                "bounds. Check them, and the values in `fiducial`."
            )
        scores = np.where(is_usable, scores, 0)
        # Renormalising only shifts the score, to a mean of zero.
        centred = scores - (weights * scores).sum(axis=1, keepdims=True)
        return np.asarray(np.linalg.qr(np.sqrt(weights) * centred, mode="r"))


def _quadrature(frozen: Any, lower: np.ndarray, upper: np.ndarray) -> Rule:
    """Over each side of the median in its own tail probability, which keeps far tails and avoids a central kink."""
    points, weights = [], []
    for tail, quantile, outer, inner in ((frozen.cdf, frozen.ppf, lower, upper), (frozen.sf, frozen.isf, upper, lower)):
        first, last = np.minimum(tail(outer), 0.5), np.minimum(tail(inner), 0.5)
        points.append(quantile(first + (last - first) * _SHARES))
        weights.append((last - first) * _WEIGHTS)
    return np.hstack(points), np.hstack(weights)


def _summation(frozen: Any, lower: Any, upper: Any, log_density: Callable[[np.ndarray], np.ndarray]) -> Rule:
    """Over a generous range, and then again over the part of it that has mass."""
    mean, variance = frozen.stats("mv")
    centre, reach = np.clip(mean, lower, upper), 60 * np.sqrt(variance) + 50 * np.fmax(variance / mean, 1)
    lower, upper = np.fmax(lower, np.floor(centre - reach)), np.fmin(upper, np.ceil(centre + reach))
    for _ in range(2):
        points, widths = _counts_between(lower, upper)
        logs = np.where(widths > 0, log_density(points), -np.inf)
        weights = widths * np.exp(logs - logs.max(axis=1, keepdims=True))
        has_mass, margin = weights > _NEGLIGIBLE, np.floor(2 * widths)
        lower = np.fmax(lower, np.floor(np.where(has_mass, points - margin, np.inf).min(axis=1, keepdims=True)))
        upper = np.fmin(upper, np.ceil(np.where(has_mass, points + margin, -np.inf).max(axis=1, keepdims=True)))
    return points, weights


def _counts_between(lower: np.ndarray, upper: np.ndarray) -> Rule:
    """Every count; or, if they are too many, those at each end and ever longer strides between.

    Where a mass function is smooth its sum is its integral, which a smooth change of stride does not disturb.
    """
    last = int(np.clip(np.nan_to_num(upper - lower).max(), 3, _MAX_COUNTS))
    steps, skipped = np.arange(last + 1), np.maximum(upper - lower - last, 0)
    steepness = (np.log1p(skipped) + 28) / (last / 2)
    share = special.expit(steepness * (steps - last / 2))
    points = np.minimum(lower + steps + skipped * share, upper)
    return points, np.where(lower + steps <= upper, 1 + skipped * steepness * share * share[:, ::-1], 0)
