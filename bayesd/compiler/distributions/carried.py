"""One unknown's part of a Gaussian mixture that several share, given the unknowns before it."""

from typing import ClassVar, NamedTuple

import numpy as np

from bayesd.compiler.distributions.base import Distribution, JointDraws
from bayesd.compiler.distributions.supports import Support
from bayesd.compiler.graph import elementwise as ew
from bayesd.compiler.graph.kernels import matmul
from bayesd.compiler.graph.layout import reshape
from bayesd.compiler.graph.node import Node, Shape, constant
from bayesd.compiler.graph.reductions import logsumexp_over, sum_over, total


class SinhArcsinh(NamedTuple):
    centres: np.ndarray
    scales: np.ndarray
    skews: np.ndarray
    tail_weights: np.ndarray

    def forward(self, free: Node) -> tuple[Node, Node]:
        """Also give the terms of the log Jacobian."""
        scores = (reshape(free, self.centres.shape) - self.centres) / self.scales
        if not self.skews.any() and (self.tail_weights == 1).all():
            return scores, constant(-np.log(self.scales))
        length = ew.sqrt(1 + ew.square(scores))
        arcsinh = ew.where(scores < 0, -ew.log(length - scores), ew.log(length + scores))
        angles = self.tail_weights * arcsinh - self.skews
        log_slopes = ew.logaddexp(angles, -angles) - ew.log(length) + np.log(self.tail_weights / 2 / self.scales)
        return ew.sinh(angles), log_slopes

    def inverse(self, points: np.ndarray) -> np.ndarray:
        return np.asarray(self.centres + self.scales * np.sinh((np.arcsinh(points) + self.skews) / self.tail_weights))


class CarriedPrior(Distribution):
    """`log_weights` include each component's density of the unknowns before, and `means` is given those."""

    name, needs_statement = "prior_from", True
    arguments: ClassVar = {}

    def __init__(
        self,
        support: Support,
        shape: Shape,
        transform: SinhArcsinh,
        log_weights: Node,
        means: Node,
        factors: np.ndarray,
    ) -> None:
        self._support, self._shape, self.transform, self.event_rank = support, shape, transform, len(shape)
        self._log_weights, self._means, self._factors = log_weights, means, factors

    @property
    def support(self) -> Support:
        return self._support

    @property
    def nodes(self) -> list[Node]:
        return [self._log_weights, self._means]

    @property
    def smallest_shape(self) -> Shape:
        return self._shape

    def by_component(self, transformed: Node) -> Node:
        """Give the `log_weights` for the next unknown."""
        whitening, (count, size) = np.linalg.inv(self._factors), self._means.shape
        # One matrix whitens the offsets from all components' means at once.
        blocks = np.einsum("ab,aij->aibj", np.eye(count), whitening).reshape(count * size, -1)
        scores = matmul(constant(blocks), reshape(transformed - self._means, (count * size,)))
        heights = np.log(np.einsum("aii->ai", whitening)).sum(axis=1) - size * ew.LOG_SQRT_2PI
        return self._log_weights + heights - sum_over(ew.square(reshape(scores, (count, size))), 1) / 2

    def log_density(self, x: Node) -> Node:
        free = reshape(self._support.unconstrain(x), self.transform.centres.shape)
        transformed, log_slopes = self.transform.forward(free)
        mixed = logsumexp_over(self.by_component(transformed), None) - logsumexp_over(self._log_weights, None)
        return mixed + total(log_slopes) - total(self._support.constrain(free, self._shape)[1])

    def draw(self, joint_draws: JointDraws, shape: Shape) -> np.ndarray:
        rng, count = joint_draws.rng, joint_draws.count
        log_weights, means = (np.broadcast_to(it, (count, *it.shape[1:])) for it in joint_draws.evaluate(self.nodes))
        chosen = (log_weights + rng.gumbel(size=log_weights.shape)).argmax(axis=1)
        points = rng.standard_normal((count, means.shape[2]))
        for at, factor in enumerate(self._factors):
            points[chosen == at] = means[chosen == at, at] + points[chosen == at] @ factor.T
        return joint_draws.transformed(
            lambda free: self._support.constrain(free, shape)[0], self.transform.inverse(points)
        )
