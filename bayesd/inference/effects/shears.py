"""Changes of variables that straighten a curved ridge, learnt from points on it.

A shear subtracts a function of the other coordinates from one. It keeps volumes, so it has no Jacobian, and it is exact
however poorly the function fits. The function is a short polynomial, chosen by forward selection.
"""

from collections.abc import Sequence
from functools import reduce
from itertools import combinations
from operator import mul
from typing import NamedTuple

import numpy as np

from bayesd.compiler.graph import elementwise as ew
from bayesd.compiler.graph.layout import concatenate, gather
from bayesd.compiler.graph.node import Node, placeholder
from bayesd.compiler.graph.program import Program
from bayesd.compiler.graph.reductions import total
from bayesd.execution.checkpoint import savable

_MAX_DIMENSIONS_WITH_PRODUCTS = 12
_MAX_SHEARS, _MAX_TERMS, _DEGREE = 6, 8, 4
_MAX_VARIANCE_LEFT = 0.7  # of a coordinate about a linear fit
_CLEAR = 10  # standard deviations from a bound
_MIN_GAIN = 0.05  # of a term, as a share of the variance that is left


def _inputs(point: Node, is_bounded: np.ndarray) -> Node:
    """A ridge is smooth in a bounded parameter itself. A polynomial in its logit would stray near the bounds."""
    return ew.where(is_bounded, ew.inv_logit(point), point)


@savable
class Shear(NamedTuple):
    coordinate: int
    terms: list[tuple[int, ...]]  # each is a product of standardised inputs, by their numbers
    coefficients: np.ndarray
    intercept: float
    is_bounded: np.ndarray
    centres: np.ndarray  # of all inputs
    scales: np.ndarray
    width: float  # of the ridge

    def moved(self, point: Node, sign: int) -> Node:
        scores = (_inputs(point, self.is_bounded) - self.centres) / self.scales
        products = [reduce(mul, (gather(scores, at) for at in term)) for term in self.terms]
        shift = total(concatenate(products) * self.coefficients) + self.intercept * self.is_bounded[self.coordinate]
        if self.is_bounded[self.coordinate]:  # a logit that goes on smoothly past the bounds
            above, below = (it + ew.sqrt(it * it + self.width**2) for it in (shift, 1 - shift))
            shift = ew.log(above / below)
        return ew.where(np.arange(point.size) == self.coordinate, point + sign * shift, point)


def restored(shears: Sequence[Shear], point: Node) -> Node:
    for shear in reversed(shears):
        point = shear.moved(point, 1)
    return point


@np.errstate(all="ignore")
def restored_rows(shears: Sequence[Shear], points: np.ndarray) -> np.ndarray:
    point = placeholder(points.shape[1:])
    return Program([point], [restored(shears, point)]).batch(points)[0]


@np.errstate(all="ignore")
def straightened_rows(shears: Sequence[Shear], points: np.ndarray) -> np.ndarray:
    moved = point = placeholder(points.shape[1:])
    for shear in shears:
        moved = shear.moved(moved, -1)
    return Program([point], [moved]).batch(points)[0]


class _Selection:
    """The weighted covariance of all candidate terms. The inputs follow them, and then the coordinates."""

    def __init__(self, points: np.ndarray, weights: np.ndarray, is_bounded: np.ndarray) -> None:
        self.size, self.is_bounded, point = points.shape[1], is_bounded, placeholder(points.shape[1:])
        (inputs,) = Program([point], [_inputs(point, is_bounded)]).batch(points)
        self.centres = weights @ inputs
        self.scales = np.sqrt(weights @ np.square(inputs - self.centres))
        is_usable = np.isfinite(self.scales) & (self.scales > 1e-9 * np.abs(self.centres))
        scores = np.where(is_usable, (inputs - self.centres) / self.scales, 0).T
        self.terms = [(at,) * power for power in range(1, _DEGREE + 1) for at in range(len(scores))]
        if self.size <= _MAX_DIMENSIONS_WITH_PRODUCTS:
            self.terms += combinations(range(len(scores)), 2)
        design = np.array([*(scores[list(term)].prod(axis=0) for term in self.terms), *inputs.T, *points.T])
        self.means = design @ weights
        design = (design - self.means[:, None]) * np.sqrt(weights)
        self.covariance = design @ design.T
        self.linear_variances = 1 / np.linalg.pinv(self.covariance[-self.size :, -self.size :], 0).diagonal()
        self.linear_variances *= np.where(is_bounded, weights @ np.square(inputs * (1 - inputs)), 1)
        # Among so many candidates, the best of those that explain nothing gains about this much.
        self.gain_by_chance = 4 * np.log(len(self.terms)) * (weights @ weights)

    def shear_of(self, coordinate: int) -> tuple[float, Shear]:
        """Also give the share of the coordinate's variance about a linear fit that is left."""
        covariance, target, chosen = self.covariance, len(self.terms) + coordinate, list[int]()
        variances, with_target = covariance.diagonal().copy(), covariance[target].copy()
        factor = np.empty((0, len(variances)))
        is_candidate = np.array([coordinate not in term for term in self.terms] + [False] * 2 * self.size)

        def is_new() -> np.ndarray:
            return np.asarray(is_candidate & (variances > 1e-10 * covariance.diagonal()))

        def choose(at: int) -> None:
            nonlocal factor, variances, with_target
            row = (covariance[at] - factor[:, at] @ factor) / np.sqrt(variances[at])
            factor, variances = np.vstack([factor, row]), variances - row**2
            with_target = with_target - row * row[target]
            chosen.append(at)

        for at in range(self.size):
            if is_new()[at]:
                choose(at)
        for _ in range(_MAX_TERMS):
            gains = np.where(is_new(), with_target**2 / variances, 0)
            if not gains.max() > max(_MIN_GAIN, self.gain_by_chance) * variances[target]:
                break
            choose(int(gains.argmax()))
        coefficients = np.linalg.solve(factor[:, chosen], factor[:, target])
        terms = [self.terms[at] for at in chosen]
        intercept, width = self.means[target] - coefficients @ self.means[chosen], np.sqrt(variances[target])
        shear = Shear(coordinate, terms, coefficients, intercept, self.is_bounded, self.centres, self.scales, width)
        return variances[target] / self.linear_variances[coordinate], shear


@np.errstate(all="ignore")
def fit_shears(points: np.ndarray, weights: np.ndarray, is_bounded: np.ndarray) -> list[Shear]:
    shears: list[Shear] = []
    while len(shears) < _MAX_SHEARS and len(points) > 8 * points.shape[1] > 8:
        selection = _Selection(points, weights, is_bounded)
        left, candidates = zip(*map(selection.shear_of, range(points.shape[1])), strict=True)
        if not (least := np.fmin.reduce(left)) < _MAX_VARIANCE_LEFT:
            break
        # Any coordinate of a ridge can be moved, but one that meets its bounds would take their shape along.
        clearance = np.where(is_bounded, (0.5 - np.abs(selection.centres - 0.5)) / selection.scales, np.inf)
        is_good = np.less(left, np.sqrt(least))
        shear = candidates[np.lexsort((left, -np.minimum(clearance, _CLEAR), ~is_good))[0]]
        shears, points = [*shears, shear], straightened_rows([shear], points)
        is_bounded = is_bounded & (np.arange(len(is_bounded)) != shear.coordinate)
    return shears
