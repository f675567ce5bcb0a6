"""Coordinates in which a mixture's components may pass each other. The draws are sorted afterwards.

An order makes a wall wherever two components overlap. If the posterior does not change when the components swap places,
then sorted draws of the model without the order are draws of the model with it.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from bayesd.compiler.distributions.composed import Ordered
from bayesd.compiler.graph.node import Node
from bayesd.compiler.graph.program import Program
from bayesd.compiler.model.model import Model, Parameter, added
from bayesd.compiler.model.starts import prior_points
from bayesd.inference.effects.parameterization import Parameterization
from bayesd.inference.sampling.redraw import PRIOR_DRAWS, Redraw

_CANDIDATES = 2


def _ordered_in(model: Model) -> list[Parameter]:
    return [it for it in model.parameters if isinstance(it.distribution, Ordered)]


class Unordered(Parameterization):
    """Every axis of a parameter that has an element for each component follows the order of the ordered one."""

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        (key,) = _ordered_in(model)
        assert isinstance(key.distribution, Ordered)
        self._key, self._count = model.parameters.index(key), key.node.size
        parameters = [replace(key, distribution=key.distribution.D) if it is key else it for it in model.parameters]
        self._relaxed, self._nodes = replace(model, parameters=parameters), [it.node for it in parameters]
        self.point = self._relaxed.unconstrained

    @staticmethod
    def suits(model: Model) -> bool:
        """Whether the model is a mixture that one vector orders, and is otherwise symmetric."""
        is_free = all(it.fixed is None for it in model.parameters)
        has_one_vector = [len(it.node.shape) for it in _ordered_in(model)] == [1]
        return model.has_components and is_free and has_one_vector and Unordered(model)._is_symmetric()

    def component_redraw(self, rng: np.random.Generator) -> Redraw | None:
        """Redraws each component in turn. The weights, which are tied to each other, stay as they are."""
        axes = [
            np.arange(part.start, part.stop).reshape(self._count, -1)
            for parameter, part in self._relaxed.slices.items()
            if parameter.node.shape[:1] == (self._count,) and parameter.free_size == parameter.node.size
        ]
        return Redraw.of(np.hstack(axes), prior_points(self._relaxed, rng, PRIOR_DRAWS), _CANDIDATES)

    @property
    def log_density(self) -> Node:
        return self._relaxed.log_density_of(self._relaxed.split(self.point))

    def _permuted(self, values: list[np.ndarray], orders: np.ndarray) -> list[np.ndarray]:
        def along_components(array: np.ndarray) -> np.ndarray:
            for axis in (axis for axis in range(1, array.ndim) if array.shape[axis] == self._count):
                others = [other for other in range(1, array.ndim) if other != axis]
                array = np.take_along_axis(array, np.expand_dims(orders, others), axis)
            return array

        return list(map(along_components, values))

    @np.errstate(all="ignore")
    def _is_symmetric(self) -> bool:
        """A swap and a rotation generate all permutations. Each is tried at a few random points."""
        points, places = np.random.default_rng(0).normal(0, 0.5, (4, self.model.dimension)), np.arange(self._count)
        orders = np.array([np.roll(places, 1), np.r_[places[1::-1], places[2:]]] * 2)
        values = self._relaxed.evaluate(self._nodes, points)
        density = Program(self._nodes, [added(it.pointwise for it in self.model.priors + self.model.likelihoods)])
        before, after = (density.batch(*it)[0] for it in (values, self._permuted(values, orders)))
        return bool(np.isfinite(before).all() and np.allclose(before, after, rtol=1e-12, atol=1e-9))

    @np.errstate(all="ignore")
    def to_model(self, points: np.ndarray) -> np.ndarray:
        values = self._relaxed.evaluate(self._nodes, points)
        return self.model.to_unconstrained(self._permuted(values, np.argsort(values[self._key], axis=1)))

    def from_model(self, points: np.ndarray) -> np.ndarray:
        return self._relaxed.to_unconstrained(self.model.evaluate(self._nodes, points))
