"""One of several normal outcomes with correlated residuals, as a prediction needs it."""

import numpy as np

from bayesd.compiler.distributions.base import JointDraws
from bayesd.compiler.distributions.real import Normal
from bayesd.compiler.graph.layout import broadcast_shapes, broadcast_to
from bayesd.compiler.graph.node import Node, Shape, placeholder


class CorrelatedNormal(Normal):
    """Its density and mean are the marginal ones, and its draws share their noise with the other outcomes.

    `loadings` is its row of the correlations' Cholesky factor. `noise` is shared by all of them: by the shape of a
    draw, it holds the placeholder of the standard normals.
    """

    def __init__(self, mu: Node, sigma: Node, loadings: Node, noise: dict[Shape, Node]) -> None:
        super().__init__(mu, sigma)
        self._loadings, self._noise = loadings, noise

    @property
    def nodes(self) -> list[Node]:
        return [self.mu, self.sigma, self._loadings]

    @property
    def smallest_shape(self) -> Shape:
        return broadcast_shapes(self.mu.shape, self.sigma.shape)

    def draw(self, joint_draws: JointDraws, shape: Shape) -> np.ndarray:
        size = self._loadings.size
        noise = self._noise.setdefault(shape, placeholder((int(np.prod(shape)) * size,)))
        if noise not in joint_draws.known:
            joint_draws.known[noise] = joint_draws.rng.standard_normal((joint_draws.count, noise.size))
        mu, sigma = joint_draws.evaluate([broadcast_to(node, shape) for node in (self.mu, self.sigma)])
        (loadings,) = joint_draws.evaluate([self._loadings])
        residuals = joint_draws.known[noise].reshape(joint_draws.count, -1, size) @ loadings[..., None]
        return np.asarray(mu + sigma * residuals.reshape(joint_draws.count, *shape))
