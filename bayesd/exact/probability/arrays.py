"""Distributions of a vector or a matrix, and of their elements."""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from bayesd.compiler.distributions import Distribution
from bayesd.compiler.distributions.base import JointDraws
from bayesd.compiler.distributions.categories import CountsOfTotal, Dirichlet
from bayesd.compiler.distributions.multivariate import Elliptical, InvWishart, Lkj, MultiNormal, MultiStudentT, Wishart
from bayesd.compiler.graph.node import constant, placeholder
from bayesd.compiler.graph.program import Program
from bayesd.core.errors import InputError, listed, pointer_to
from bayesd.core.schema import Summary
from bayesd.exact.conjugate.priors import InverseWishart as CovariancePrior
from bayesd.exact.conjugate.priors import dirichlet_marginals
from bayesd.exact.probability.schema import MAX_ROWS
from bayesd.exact.probability.variable import SeveralNumbers, array_of, names_of
from bayesd.exact.univariate import closed_forms
from bayesd.exact.univariate.counts import CountTable


def _moments_only(mean: float, sd: float) -> Summary:
    return Summary(mean=mean, sd=sd, median=None, mode=None, interval=(None, None), hdi=[])


def _correlation(size: int, eta: float, level: float) -> Summary:
    """A symmetric beta variate, stretched over (-1, 1)."""
    distribution = closed_forms.ExactBeta(eta + (size / 2 - 1), eta + (size / 2 - 1))
    low, high = distribution.interval(level)
    hdi: Any = [(2 * start - 1, 2 * stop - 1) for start, stop in distribution.hdi(level)]
    return Summary(
        mean=0,
        sd=2 * distribution.sd,
        median=0,
        mode=2 * distribution.mode - 1,
        interval=(2 * low - 1, 2 * high - 1),
        hdi=hdi,
    )


class OneArray(SeveralNumbers):
    """With `labels`, values are objects in place of lists. `trials` is a multinomial's total."""

    def __init__(
        self, distribution: Distribution, pointer: str, labels: Sequence[str] = (), trials: int | None = None
    ) -> None:
        self.distribution, self.pointer, self._labels, self._trials = distribution, pointer, labels, trials
        self.shape = distribution.smallest_shape
        if len(self.shape) == 2 and self.shape[0] > MAX_ROWS:
            raise InputError(f"A matrix can have at most {MAX_ROWS} rows here.", pointer=pointer)
        if isinstance(distribution, Dirichlet) and self.shape[0] < 2:
            raise InputError("`alpha` of `dirichlet` needs two numbers or more.", pointer=f"{pointer}/alpha")
        self.size = math.prod(self.shape)
        name = distribution.symbol
        self.names = [f"{name}[{label}]" for label in labels] or names_of(name, self.shape)

    @cached_property
    def marginals(self) -> dict[str, closed_forms.ClosedForm]:  # type: ignore[override]
        distribution, arguments = self.distribution, [node.value for node in self.distribution.nodes]
        if isinstance(distribution, Dirichlet):
            labels = self._labels or map(str, range(self.size))
            return {**dirichlet_marginals(dict(zip(labels, arguments[0].tolist(), strict=True)))}
        if isinstance(distribution, InvWishart):
            return CovariancePrior.model_construct(
                type="inv_wishart", nu=float(arguments[0]), scale=arguments[1].tolist()
            ).marginals()
        if isinstance(distribution, Wishart):
            nu, scales = float(arguments[0]), np.diag(arguments[1]).tolist()
            return {f"x[{i},{i}]": closed_forms.ExactGamma(nu / 2, 0.5 / scale) for i, scale in enumerate(scales)}
        if isinstance(distribution, MultiNormal | MultiStudentT):
            centres, scales = np.broadcast_to(arguments[-2], self.shape).tolist(), np.diag(arguments[-1]) ** 0.5
            return {
                name: closed_forms.ExactStudentT(float(arguments[0]), mu, scale)
                if arguments[2:]
                else closed_forms.ExactNormal(mu, scale)
                for name, mu, scale in zip(self.names, centres, scales.tolist(), strict=True)
            }
        return {}

    def _without_distribution(self, level: float) -> Iterator[Summary]:
        """A summary for every element, of which those that have a distribution are not used."""
        distribution, arguments = self.distribution, [node.value for node in self.distribution.nodes]
        if isinstance(distribution, CountsOfTotal):
            trials = constant(1 if self._trials is None else self._trials)
            if np.sqrt(trials.value * arguments[0] / arguments[0].sum()).sum() > 1e5:
                raise InputError("`n` is too large to add up. Use a `multi_normal`.", pointer=f"{self.pointer}/n")
            for margin in distribution.margins(trials):
                yield CountTable(margin, self.pointer).summary(level)
        elif isinstance(distribution, Lkj):
            one = Summary(mean=1, sd=0, median=1, mode=1, interval=(1, 1), hdi=[(1, 1)])
            other = _correlation(self.shape[0], float(arguments[1]), level)
            yield from (one if is_diagonal else other for is_diagonal in np.eye(self.shape[0]).flat)
        elif isinstance(distribution, Wishart | InvWishart):
            nu, scale = arguments
            squares, products, spare = scale**2, np.outer(np.diag(scale), np.diag(scale)), nu - len(scale)
            means, variances = nu * scale, nu * (squares + products)
            if isinstance(distribution, InvWishart):
                means = scale / np.where(spare > 1, spare - 1, np.nan)
                variances = ((spare + 1) * squares + (spare - 1) * products) / (spare * (spare - 1) ** 2)
                variances /= np.where(spare > 3, spare - 3, np.nan)
            yield from map(_moments_only, means.flat, np.sqrt(variances).flat)

    def summary(self, level: float) -> dict[str, Summary]:
        others = dict(zip(self.names, self._without_distribution(level), strict=False))
        return others | {name: distribution.summary(level) for name, distribution in self.marginals.items()}

    def _point(self, point: Any, pointer: str) -> np.ndarray:
        if self._labels:
            if not isinstance(point, dict) or point.keys() != set(self._labels):
                message = f"The shares are named, so give an object with {listed(self._labels)}."
                raise InputError(message, pointer=pointer)
            point = [point[label] for label in self._labels]
        return array_of(point, self.shape, pointer)

    def log_densities(self, points: Sequence[Any]) -> np.ndarray:
        return self.log_densities_of(np.array([self._point(p, pointer_to("pdf", at)) for at, p in enumerate(points)]))

    def log_densities_of(self, values: np.ndarray) -> np.ndarray:
        x = placeholder(self.shape)
        logs = Program([x], [self.distribution.log_density_anywhere(x)]).batch(values)[0]
        return logs if self._trials is None else np.where(values.sum(axis=1) == self._trials, logs, -np.inf)

    def draw(self, rng: np.random.Generator, count: int) -> list[Any]:
        distribution = self.distribution
        if self._trials is not None:
            distribution = distribution.observing(constant(np.array([self._trials])))
        draws = distribution.draw(JointDraws(rng, count), self.shape)
        rows = (draws.astype(np.int64) if distribution.is_discrete else draws).tolist()
        return [dict(zip(self._labels, row, strict=True)) for row in rows] if self._labels else rows

    def log_marginal(self, at: Mapping[str, float]) -> float:
        position = {name: place for place, name in enumerate(self.names)}
        if len(at) == 1 or not at.keys() <= position.keys():
            return super().log_marginal(at)
        kept, distribution = sorted(position[name] for name in at), self.distribution
        values = np.array([at[self.names[place]] for place in kept])
        if len(kept) == self.size:
            return float(self.log_densities_of(values.reshape(1, *self.shape))[0])
        if isinstance(distribution, Dirichlet):
            alpha = distribution.alpha.value
            part: Distribution = Dirichlet(constant(np.append(alpha[kept], np.delete(alpha, kept).sum())))
            values = np.append(values, 1 - values.sum())
        elif isinstance(distribution, Elliptical):
            mu, matrix = np.broadcast_to(distribution.mu.value, self.shape), distribution.matrix.value
            blocks = map(constant, (mu[kept], matrix[np.ix_(kept, kept)]))
            part = distribution.bind([*distribution.nodes[:-2], *blocks], {})
        else:
            return super().log_marginal(at)
        return float(part.log_density_anywhere(constant(values)).value)
