"""Coordinates in which a curved ridge is straight, so that one metric suits all of it."""

from functools import cached_property

import numpy as np

from bayesd.compiler.graph.node import Node
from bayesd.compiler.model.model import Model
from bayesd.inference.effects.parameterization import Parameterization
from bayesd.inference.effects.shears import Shear, fit_shears, restored, restored_rows, straightened_rows
from bayesd.inference.sampling.target import Target

_MAX_FITTED, _MAX_DIMENSIONS = 2000, 60
_REACH = 2  # times the draws' distance from their mean
_MAX_MISS = 8  # in widths of the ridge


@np.errstate(all="ignore")
def shears_of(target: Target, draws: np.ndarray) -> list[Shear]:
    """`draws` is (chain, draw, coordinate), in the model's coordinates.

    Shears must follow the ridge far beyond the draws. Otherwise chains would move freely in the bulk, and reach their
    ESS before they had felt their way into the ends.
    """
    model, points = target.model, draws.reshape(-1, draws.shape[2])
    points = points[:: 1 + (len(points) - 1) // _MAX_FITTED]
    if model.dimension > _MAX_DIMENSIONS:
        return []
    shears = fit_shears(points, np.full(len(points), 1 / len(points)), model.is_between_bounds)
    if not shears:
        return []
    across, straight = [shear.coordinate for shear in shears], straightened_rows(shears, points)
    offsets = straight - straight.mean(axis=0)
    offsets[:, across] = 0
    farthest = offsets[np.concatenate([offsets.argmin(axis=0), offsets.argmax(axis=0)])]
    probes = restored_rows(shears, straight.mean(axis=0) + _REACH * farthest)
    slopes = target.density.at_rows(target.from_model(probes), np.zeros(1, np.int64))[1]
    return [] if (np.abs(slopes[:, across]) * straight[:, across].std(axis=0) > _MAX_MISS).any() else shears


class Straightened(Parameterization):
    def __init__(self, model: Model, shears: list[Shear]) -> None:
        super().__init__(model)
        self.shears = shears

    @cached_property
    def log_density(self) -> Node:
        return self.model.log_density_of(self.model.split(restored(self.shears, self.point)))

    def to_model(self, points: np.ndarray) -> np.ndarray:
        return restored_rows(self.shears, points)

    def from_model(self, points: np.ndarray) -> np.ndarray:
        return straightened_rows(self.shears, points)
