"""The draws of all chains so far, in the chains' coordinates and in the model's."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from bayesd.compiler.graph.elementwise import LOG_SQRT_2PI
from bayesd.inference.effects.parameterization import Standardised
from bayesd.inference.sampling.chain import Chain
from bayesd.inference.sampling.jumps import JumpingChain
from bayesd.inference.sampling.straightened import Straightened
from bayesd.inference.sampling.target import Target
from bayesd.inference.sampling.unordered import Unordered

_CHECKED_DRAWS = 16  # of each chain
_MAX_LOG_ERROR = 0.01


@dataclass
class Sample:
    """Points are (chain, draw, dimension), and statistics (chain, draw)."""

    points: np.ndarray
    model_points: np.ndarray
    statistics: dict[str, np.ndarray]
    has_jumped: bool
    redraws_kept: float  # as a share of the draws
    is_exact: bool = True  # whether effects that were integrated out are as Gaussian in floating point as on paper

    @staticmethod
    def of(chains: list[Chain], target: Target, seed: int) -> Sample:
        rows = min(chain.block.rows_done for chain in chains)
        if rows:
            points = np.empty((len(chains), rows, target.density.dimension))
            for chain, point in zip(chains, points, strict=True):
                point[:] = chain.block.draws[:rows]
                if rows == len(chain.block.draws):
                    chain.block.draws = point  # a full block is never written again, so one copy serves both
            records = np.stack([chain.block.statistics[:rows] for chain in chains])
        else:
            points = np.stack([chain.position[None] for chain in chains])
            records = np.array([[chain.record] for chain in chains])
        statistics = {name: records[name].copy() for name in chains[0].record_type.names or ()}
        jumping = [chain for chain in chains if isinstance(chain, JumpingChain)]
        kept = min((chain.redraws_kept for chain in jumping), default=0) / max(rows, 1)
        sample = Sample(points, points, statistics, bool(jumping), kept)
        if target.space.standardised:
            sample._draw_effects(target, seed)
        elif isinstance(target.space, Unordered | Straightened):
            sample.model_points = np.array([target.space.to_model(chain) for chain in points])
        return sample

    def _draw_effects(self, target: Target, seed: int) -> None:
        space, (chains, rows, size) = target.space, self.points.shape
        self.model_points = np.empty((chains, rows, target.model.dimension))
        for chain, (of_chain, whole) in enumerate(zip(self.points, self.model_points, strict=True)):
            scores = np.random.default_rng([seed, 0, chain]).standard_normal((rows, space.integrated_size))
            whole[:, :size], whole[:, size:] = of_chain, scores
            if isinstance(space, Standardised) and space.integrated_size:
                checked = np.r_[
                    : rows : 1 + rows // _CHECKED_DRAWS, of_chain.argmin(axis=0)[:8], of_chain.argmax(axis=0)[:8]
                ]
                marginal = target.density.at_rows(of_chain[checked], np.zeros(1, np.int64))[0]
                expected = marginal - (0.5 * np.square(scores[checked]) + LOG_SQRT_2PI).sum(axis=1)
                found = space.written_log_density(space.to_model(whole[checked])) + space.log_jacobian(whole[checked])
                self.is_exact &= bool((np.abs(found - expected) < _MAX_LOG_ERROR).all())
            whole[:] = target.to_model(whole)
