"""Short NUTS chains that run before the real ones, to find where a posterior's mass lies and how much there is."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from bayesd.inference.effects.parameterization import Standardised
from bayesd.inference.sampling.chain import Start
from bayesd.inference.sampling.metric import Metric
from bayesd.inference.sampling.nuts import NutsChain
from bayesd.inference.sampling.schema import McmcRequest
from bayesd.inference.sampling.target import Target

_WARMUP = 40
_WARMUP_WITHOUT_METRIC = 150
_DRAWS = 40
_MAX_DEPTH = 7  # a pilot that is lost far from the posterior must not cost more than the run
_MAX_WIDENING = 3.0


@dataclass
class Pilot:
    """The draws of a pilot chain, with the log density and its gradient at each."""

    draws: np.ndarray
    log_densities: np.ndarray
    gradients: np.ndarray
    metric: Metric

    @staticmethod
    def run(target: Target, start: Start, rng: np.random.Generator, stop: np.ndarray) -> Pilot | None:
        """Give None if time ran out."""
        warmup = _WARMUP if start.metric else _WARMUP_WITHOUT_METRIC
        chain = NutsChain(target.model, target.with_gradient, start, rng, McmcRequest.model_construct(warmup=warmup))
        chain.depth_limit = _MAX_DEPTH
        chain.begin_warmup()
        _finish(chain, stop)
        chain.end_warmup()
        chain.want(_DRAWS)
        _finish(chain, stop)
        if stop[0]:
            return None
        target.evaluations += chain.evaluations + _DRAWS
        draws = chain.block.draws
        return Pilot(draws, *target.with_gradient.at_rows(draws, np.zeros(1, np.int64)), chain.metric)

    @property
    def log_mass(self) -> float:
        """Estimate the log of the mass of the mode that the chain is in, up to a constant of the dimension.

        This is Laplace's approximation, with the peak's height and widths taken from the draws and their gradients.
        For a Gaussian the log density less half of offset times gradient is constant, so that height is far less
        noisy than the mean log density, whose sd grows with the root of the dimension.
        """
        positions = self.metric.whitened(self.draws - self.draws.mean(axis=0))
        gradients = self.metric.whitened_gradients(self.gradients)
        # A chain that is stuck on an even slope must not be credited with a wide peak far beyond its draws.
        sds = positions.std(axis=0)
        variances = np.minimum(sds / gradients.std(axis=0), np.square(_MAX_WIDENING * sds))
        offsets = positions - np.clip(variances * gradients.mean(axis=0), -sds, sds)  # from the peak
        height = np.mean(self.log_densities - (offsets * gradients).sum(axis=1) / 2)
        log_mass = float(height + self.metric.log_volume + np.log(variances).sum() / 2)
        return log_mass if np.isfinite(log_mass) else -np.inf


def _finish(chain: NutsChain, stop: np.ndarray) -> None:
    while chain.advance(stop) and not stop[0]:
        pass


def _misfit(target: Target, points: np.ndarray, gradients: np.ndarray) -> float:
    """This is zero if the standardised coordinates are standard normal: their gradient is then minus themselves."""
    return float(np.square(points + gradients)[:, target.space.hyper_size :].mean())


@np.errstate(all="ignore")
def refer_to_mean(target: Target, rng: np.random.Generator, stop: np.ndarray) -> None:
    """Move the reference point of the reparameterization from a mode to the posterior mean, if that fits better.

    At a mode, scales are too small and effects shrunk too far, so a Gaussian fitted there suits the typical draw less
    well. Separate modes keep their reference, since they are known in its coordinates.
    """
    space = target.space
    if not isinstance(space, Standardised) or space.is_gaussian or target.modes.important[1:] or stop[0]:
        return
    (start,) = target.starts(1, rng)
    if not (pilot := Pilot.run(target, start, rng, stop)):
        return
    points = np.pad(pilot.draws, ((0, 0), (0, space.integrated_size)))
    model_points, (mean,) = space.to_model(points), space.to_model(points.mean(axis=0, keepdims=True))
    before, reference = _misfit(target, pilot.draws, pilot.gradients), space.reference.copy()
    space.refer_to(mean)
    moved = target.from_model(model_points)
    target.evaluations += len(moved)
    after = _misfit(target, moved, target.with_gradient.at_rows(moved, np.zeros(1, np.int64))[1])
    if not (after < before and target.has_usable_starts()):
        space.refer_to(reference)
