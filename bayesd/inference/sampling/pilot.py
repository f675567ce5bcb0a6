"""A short chain that moves the reference of standardised coordinates from a mode to the posterior's mean.

At a mode, scales are too small and effects shrunk too far, so a Gaussian fitted there suits the typical draw less well.
"""

import numpy as np

from bayesd.inference.effects.parameterization import Standardised
from bayesd.inference.sampling.nuts import NutsChain
from bayesd.inference.sampling.schema import McmcRequest
from bayesd.inference.sampling.target import Target

_WARMUP, _DRAWS = 40, 40


def _misfit(target: Target, points: np.ndarray) -> float:
    """This is zero if the scores are standard normal, since their gradient is then minus themselves."""
    gradients = target.with_gradient.at_rows(points, np.zeros(1, np.int64))[1]
    return float(np.square(points + gradients)[:, target.space.hyper_size :].mean())


def _finish(chain: NutsChain, stop: np.ndarray) -> None:
    while chain.advance(stop) and not stop[0]:
        pass


@np.errstate(all="ignore")
def refer_to_mean(target: Target, rng: np.random.Generator, stop: np.ndarray) -> None:
    """Separate modes keep their reference, since they are known in its coordinates."""
    space = target.space
    if not isinstance(space, Standardised) or space.is_gaussian or target.modes.important[1:] or stop[0]:
        return
    (start,) = target.starts(1, rng)
    chain = NutsChain(target.model, target.with_gradient, start, rng, McmcRequest.model_construct(warmup=_WARMUP))
    chain.begin_warmup()
    _finish(chain, stop)
    chain.end_warmup()
    chain.want(_DRAWS)
    _finish(chain, stop)
    if stop[0]:
        return
    target.evaluations += chain.evaluations + 2 * _DRAWS
    points = np.pad(chain.block.draws, ((0, 0), (0, space.integrated_size)))
    model_points, (mean,) = space.to_model(points), space.to_model(points.mean(axis=0, keepdims=True))
    before, reference = _misfit(target, chain.block.draws), space.reference.copy()
    space.refer_to(mean)
    if not (_misfit(target, target.from_model(model_points)) < before and target.has_usable_starts()):
        space.refer_to(reference)
