"""Moves the reference of standardised coordinates to where the posterior lies, by turns in effects and in the rest."""

import numpy as np

from bayesd.inference.effects.parameterization import Standardised
from bayesd.inference.modes.compiled import CompiledSurface

_MAX_ROUNDS = 12
_MAX_NEWTON_STEPS = 12
_STEP_LENGTHS = np.concatenate([[0, 1], 2.0 ** np.arange(1, 6), 0.5 ** np.arange(1, 5), 0.1 ** np.arange(2, 12)])
_SMALL_GAIN = 0.1


def _newton_step(space: Standardised, surface: CompiledSurface) -> float:
    """Move the effects towards their mean, as far as is best; gives the gain in log density."""
    (point,) = space.from_model(space.reference[None])
    trials = np.tile(point, (len(_STEP_LENGTHS), 1))
    trials[:, space.hyper_size :] *= 1 - _STEP_LENGTHS[:, None]
    if space.is_gaussian:  # a whole step is exact
        space.refer_to(space.to_model(trials[1:2])[0])
        return 0
    trials[:, space.unintegrated_size :] = 0
    values = surface.density.at_rows(trials[:, : space.point.size], surface.stop)[0]
    surface.evaluations += len(trials)
    best = int(np.argmax(np.nan_to_num(values, nan=-np.inf, posinf=-np.inf)))
    if best and np.isfinite(moved := space.to_model(trials[best, None])[0]).all():
        space.refer_to(moved)
        return float(values[best] - values[0])
    return 0


@np.errstate(all="ignore")
def fit_reference(space: Standardised, surface: CompiledSurface, start: np.ndarray) -> None:
    """`start` is a point of the model, and `surface` covers the coordinates that are not scores."""
    space.refer_to(start)
    for _ in range(_MAX_ROUNDS):
        for _ in range(_MAX_NEWTON_STEPS):
            if surface.stop[0] or not _newton_step(space, surface) > _SMALL_GAIN:
                break
        if not surface.size or surface.stop[0]:
            return
        (point,) = space.from_model(space.reference[None])
        point[surface.size :] = 0
        before = surface.values(point[None, : surface.size])[0]
        point[: surface.size], after, _ = surface.ascend(point[: surface.size])
        if not after - before > _SMALL_GAIN or not np.isfinite(moved := space.to_model(point[None])[0]).all():
            return
        space.refer_to(moved)
