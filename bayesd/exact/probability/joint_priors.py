"""The conjugate distributions of normal means together with their scale."""

import math
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import solve_triangular

from bayesd.compiler.distributions.base import JointDraws
from bayesd.compiler.distributions.multivariate import InvWishart
from bayesd.compiler.graph.node import Shape, constant
from bayesd.core.errors import InputError, pointer_to
from bayesd.core.schema import Summary
from bayesd.exact.conjugate.priors import MultiNormalGamma, NormalGamma, NormalInverseWishart
from bayesd.exact.probability.arrays import OneArray
from bayesd.exact.probability.variable import SeveralNumbers, array_of, names_of
from bayesd.exact.univariate.closed_forms import LOG_TWO_PI

_PRECISION_FROM: dict[str, Any] = {
    "precision": np.positive,
    "sigma": lambda s: s**-2.0,
    "log_sigma": lambda s: np.exp(-2 * s),
}


class PriorBlock(NamedTuple):
    """Some of the means. Their covariance scales with S ~ inv_wishart(nu, scale), and given S their log density is
    log_height - trace(scatter / S) / 2, plus a power of the determinant of S."""

    nu: float
    scale: np.ndarray
    scatter: np.ndarray
    log_height: float


class MeansWithScale(SeveralNumbers):
    shapes: dict[str, Shape]  # of the means, then of the scale

    def __init__(self, spec: NormalGamma | MultiNormalGamma | NormalInverseWishart, pointer: str) -> None:
        if not spec.proper:
            raise InputError(
                f"This `{spec.type}` is improper, so it has no probabilities. Update it with more data first.",
                pointer=pointer,
            )
        self.pointer, self.marginals = pointer, spec.marginals()
        self.size = sum(map(math.prod, self.shapes.values()))
        self.means = {name: at for at, name in enumerate(names_of(*next(iter(self.shapes.items()))))}

    @abstractmethod
    def block(self, at: Mapping[str, float]) -> PriorBlock: ...

    @abstractmethod
    def _draws(self, rng: np.random.Generator, count: int) -> tuple[np.ndarray, np.ndarray]: ...

    def summary(self, level: float) -> dict[str, Summary]:
        return {name: distribution.summary(level) for name, distribution in self.marginals.items()}

    def draw(self, rng: np.random.Generator, count: int) -> list[Any]:
        means, scales = self._draws(rng, count)
        return [dict(zip(self.shapes, pair, strict=True)) for pair in zip(means.tolist(), scales.tolist(), strict=True)]

    def _elements(self, point: Any, pointer: str) -> dict[str, float]:
        if not isinstance(point, dict) or point.keys() != self.shapes.keys():
            raise InputError("Give each value as an object with `{}` and `{}`.".format(*self.shapes), pointer=pointer)
        elements: dict[str, float] = {}
        for name, shape in self.shapes.items():
            values = array_of(point[name], shape, f"{pointer}/{name}").ravel().tolist()
            elements.update(zip(names_of(name, shape), values, strict=True))
        return elements

    def log_densities(self, points: Sequence[Any]) -> np.ndarray:
        return np.array([self.log_marginal(self._elements(p, pointer_to("pdf", at))) for at, p in enumerate(points)])


class WithPrecision(MeansWithScale):
    def __init__(self, spec: NormalGamma | MultiNormalGamma, pointer: str) -> None:
        is_one = isinstance(spec, NormalGamma)
        root = np.sqrt([[spec.weight]]) if isinstance(spec, NormalGamma) else spec.root()
        self.shapes = {"mu": (), "precision": ()} if is_one else {"beta": (len(root),), "sigma": ()}
        super().__init__(spec, pointer)
        self._spec, self._root, self._mu = spec, root, np.broadcast_to(spec.mu, len(root))

    def block(self, at: Mapping[str, float]) -> PriorBlock:
        kept = [self.means[name] for name in at]
        offsets, root = np.array([*at.values()]) - self._mu[kept], self._root
        if kept != list(range(len(root))):
            # With the kept columns last, the corner of the triangular factor is the root of their marginal precision.
            order = [*np.delete(np.arange(len(root)), kept), *kept]
            root = np.asarray(np.linalg.qr(root[:, order], mode="r"))[-len(kept) :, -len(kept) :]
        scatter, log_height = np.square(root @ offsets).sum(), np.log(np.abs(np.diag(root))).sum()
        return PriorBlock(2 * self._spec.alpha, np.array([[2 * self._spec.beta]]), np.array([[scatter]]), log_height)

    def log_marginal(self, at: Mapping[str, float]) -> float:
        means, scale = ({n: v for n, v in at.items() if (n in self.means) == side} for side in (True, False))
        if not means or not scale:
            return super().log_marginal(at)
        log_scale, ((name, value), *_) = super().log_marginal(scale), scale.items()
        block, precision = self.block(means), _PRECISION_FROM[name](np.float64(value))
        if not 0 < precision < math.inf:
            return -math.inf
        log_kernel = len(means) * (math.log(precision) - LOG_TWO_PI) - precision * block.scatter.item()
        return float(log_scale + block.log_height + log_kernel / 2)

    def _draws(self, rng: np.random.Generator, count: int) -> tuple[np.ndarray, np.ndarray]:
        precisions = rng.standard_gamma(self._spec.alpha, count) / self._spec.beta
        offsets = solve_triangular(self._root, rng.standard_normal((len(self._mu), count))) / np.sqrt(precisions)
        means = self._mu + offsets.T
        return (means, precisions**-0.5) if "sigma" in self.shapes else (means[:, 0], precisions)


class WithCovariance(MeansWithScale):
    def __init__(self, spec: NormalInverseWishart, pointer: str) -> None:
        self._spec, self._scale = spec, np.array(spec.scale)
        self._mu = np.broadcast_to(spec.mu, len(spec.scale))
        self.shapes = {"mu": self._mu.shape, "cov": self._scale.shape}
        super().__init__(spec, pointer)
        self._cov = OneArray(InvWishart(constant(spec.nu), constant(self._scale)), pointer)

    def summary(self, level: float) -> dict[str, Summary]:
        return {name: self.marginals[name].summary(level) for name in self.means} | self._cov.summary(level)

    def block(self, at: Mapping[str, float]) -> PriorBlock:
        kept, weight = [self.means[name] for name in at], self._spec.weight
        offsets = np.array([*at.values()]) - self._mu[kept]
        nu, scatter = self._spec.nu - len(self._mu) + len(kept), weight * np.outer(offsets, offsets)
        return PriorBlock(nu, self._scale[np.ix_(kept, kept)], scatter, len(kept) / 2 * math.log(weight))

    def log_marginal(self, at: Mapping[str, float]) -> float:
        means, cov = ({n: v for n, v in at.items() if (n in self.means) == side} for side in (True, False))
        if cov.keys() != set(self._cov.names):
            return super().log_marginal(at)
        log_cov = self._cov.log_marginal(cov)
        if not means or not log_cov > -math.inf:
            return log_cov
        kept, block = [self.means[name] for name in means], self.block(means)
        matrix = np.reshape([cov[name] for name in self._cov.names], self._scale.shape)[np.ix_(kept, kept)]
        spread = np.trace(np.linalg.solve(matrix, block.scatter)) + np.linalg.slogdet(matrix)[1]
        return float(log_cov + block.log_height - (spread + len(kept) * LOG_TWO_PI) / 2)

    def _draws(self, rng: np.random.Generator, count: int) -> tuple[np.ndarray, np.ndarray]:
        covariances = self._cov.distribution.draw(JointDraws(rng, count), self._scale.shape)
        # By the eigenvectors of the correlations: with few degrees of freedom a draw can be singular to rounding.
        sds = np.sqrt(np.diagonal(covariances, axis1=1, axis2=2))
        values, vectors = np.linalg.eigh(np.nan_to_num(covariances / sds[:, None] / sds[:, :, None]))
        white = np.sqrt(values.clip(0) / self._spec.weight) * rng.standard_normal(values.shape)
        return self._mu + sds * np.einsum("nij,nj->ni", vectors, white), covariances
