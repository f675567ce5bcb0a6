"""Finds how firmly the data hold each group effect, from a short pilot chain, and sets the coordinates to suit."""

from __future__ import annotations

import numpy as np

from bayesd.graph.program import Program
from bayesd.model.groups import GroupEffects
from bayesd.model.model import Model
from bayesd.native.function import Function
from bayesd.sampling.chain import Start, is_drifting
from bayesd.sampling.modes import values_at
from bayesd.sampling.nuts import NutsChain
from bayesd.sampling.schema import McmcRequest

_MOST_ROUNDS = 8
_PROBED_DRAWS = [-1, -4, -7]


class Centring:
    def __init__(self, model: Model, density: Function, rng: np.random.Generator, stop: np.ndarray) -> None:
        self.model, self.density, self.rng, self.stop = model, density, rng, stop
        self.effects = [parameter for parameter in model.parameters if isinstance(parameter, GroupEffects)]
        self.evaluations = 0
        self.entangled: set[str] = set()  # effects that the data do not measure one by one
        nodes = [parameter.node for parameter in model.parameters]
        self._values = Program([model.free], model.on_free(nodes))
        self._standing = Program(nodes, [node for each in self.effects for node in (each.mu, each.tau, each.z)])
        self._free = Program(nodes, [each.unconstrain() for each in self.effects])

    def _slopes(self, points: np.ndarray, part: slice) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Along each effect: the gradient, and the curvature by two different nudges of all at once."""
        nudges = np.zeros((5, 1, points.shape[1]))
        nudges[1, 0, part], nudges[3, 0, part] = 0.1, self.rng.choice([-0.1, 0.1], part.stop - part.start)
        nudges[2], nudges[4] = -nudges[1], -nudges[3]
        slopes = values_at(self.density, (points + nudges).reshape(-1, points.shape[1]), self.stop)[1]
        slopes = slopes.reshape(5, len(points), -1)[:, :, part]
        self.evaluations += 5 * len(points)
        return slopes[0], (slopes[2] - slopes[1]) / 0.2, (slopes[4] - slopes[3]) / (2 * nudges[3, 0, part])

    def _adjust(self, points: np.ndarray) -> tuple[np.ndarray, float]:
        """Set the dials from these draws; gives the first in the new coordinates, and how far the scales moved."""
        values, settings, change = self._values.batch(points), [], 0.0
        standing = iter(self._standing.batch(*values))
        self.entangled.clear()
        for each in self.effects:
            mu, tau, z = (_by_element(next(standing), each) for _ in range(3))
            slope, together, apart = self._slopes(points, self.model.slices[each])
            if not np.mean(np.abs(together - apart) / (np.abs(together) + np.abs(apart))) < 0.2:
                self.entangled.add(each.name)
            old = 1 + tau**2 * each.precision.detail.ravel()
            firmness = np.maximum(together * old, 1)
            precision = (firmness - 1) / tau**2
            pull = (z * firmness + slope * np.sqrt(old)) / tau + precision * mu
            is_usable = np.isfinite(precision + pull).all(axis=0)
            settings.append([np.where(is_usable, setting.mean(axis=0), 0) for setting in (precision, pull)])
            change = max(change, float(np.abs(np.log(firmness / old).mean(axis=0)).mean()))
        for each, (precision, pull) in zip(self.effects, settings, strict=True):
            each.precision.detail.flat, each.pull.detail.flat = precision, pull
        return self._recast(points, values)[0], change

    def learn(self, starts: np.ndarray) -> np.ndarray:
        """Gives the same starts in the new coordinates, so that they are as dispersed as before."""
        request, values = McmcRequest(model=""), self._values.batch(starts)
        point = starts[np.argmax(values_at(self.density, starts, self.stop)[0])]
        with np.errstate(all="ignore"):
            for _ in range(_MOST_ROUNDS):
                chain = NutsChain(self.model, self.density, Start(point), self.rng, request)
                chain.begin_warmup()
                window = chain.next_warmup_window(self.stop)
                if is_drifting(window.statistics[:, 0]):
                    window = chain.next_warmup_window(self.stop)
                self.evaluations += chain.evaluations
                if self.stop[0]:
                    break
                point, change = self._adjust(window.draws[_PROBED_DRAWS])
                if change < 0.3 and not is_drifting(window.statistics[:, 0]):
                    break
        return self._recast(starts, values)

    def _recast(self, points: np.ndarray, values: list[np.ndarray]) -> np.ndarray:
        points = points.copy()
        for each, free in zip(self.effects, self._free.batch(*values), strict=True):
            points[:, self.model.slices[each]] = free.reshape(len(points), -1)
        return points


def _by_element(values: np.ndarray, effects: GroupEffects) -> np.ndarray:
    shape = effects.node.shape
    aligned = values.reshape(len(values), *(1,) * (len(shape) + 1 - values.ndim), *values.shape[1:])
    return np.broadcast_to(aligned, (len(values), *shape)).reshape(len(values), -1)
