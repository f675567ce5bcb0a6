"""A chain for a posterior with separate modes: a sampler tuned to each, and Metropolis jumps between them.

Every point belongs to the mode whose Gaussian is densest there. A step by that mode's sampler is kept if it stays in
that region, which leaves the posterior unchanged because the samplers are reversible. A jump keeps the point's standard
scores and changes the mode, so chains spend time in each mode in proportion to its true mass. Redraws of
the coordinates that separate the modes reach those that have no sampler of their own.
"""

import math

import numpy as np
from scipy import special

from bayesd.execution.checkpoint import savable
from bayesd.inference.modes.mode import Mode
from bayesd.inference.sampling.chain import Block, Chain
from bayesd.inference.sampling.metric import Metric
from bayesd.inference.sampling.redraw import Redraw

_MIN_PROPOSED_SHARE = 0.1  # of the jumps, spread evenly: Laplace's approximation may underrate a mode


@savable
class JumpingChain(Chain):
    def __init__(
        self,
        within: list[Chain],
        modes: list[Mode],
        orientations: np.ndarray,
        redraws: list[Redraw],
        rng: np.random.Generator,
    ) -> None:
        """`within` has a chain that starts at each of the modes. For `orientations`, see `Target.orientations`."""
        first, self.within = within[0], within
        self.needs_gradient, self.default_target_accept = first.needs_gradient, first.default_target_accept
        super().__init__(first.model, first.density, rng, first.request)
        self.generator, self.thin, self.metric = rng.spawn(1)[0], first.thin, first.metric
        self.centres, self.peaks = np.array([mode.point for mode in modes]), np.array([m.log_density for m in modes])
        self._shape_jumps([mode.basis for mode in modes])
        self.orientations = orientations
        self.has_failed = False
        self.redraws, self.redraws_kept = redraws, 0
        self._position, self.record = first.position.copy(), first.record

    def _shape_jumps(self, bases: list[np.ndarray]) -> None:
        """The roots are symmetric, so that a jump between modes of like shape is a plain shift."""
        self.roots = np.array([Metric.of_factor(basis).coloured(np.eye(len(basis))) for basis in bases])
        self.inverse_roots, self.log_volumes = np.linalg.inv(self.roots), np.linalg.slogdet(self.roots)[1]
        self.shares = special.softmax(self.peaks + self.log_volumes) + _MIN_PROPOSED_SHARE / len(bases)
        self.shares /= self.shares.sum()

    @property
    def record_type(self) -> np.dtype:  # type: ignore[override]
        return self.within[0].record_type

    @property
    def position(self) -> np.ndarray:
        return self._position

    def move_to(self, position: np.ndarray) -> None:
        self._position, self.record["lp"] = position, self.density(position)[0]

    def _region(self, position: np.ndarray) -> tuple[int, np.ndarray]:
        """The mode that a point belongs to, and its standard scores there."""
        scores = ((position[: self.centres.shape[1]] - self.centres)[:, None] @ self.inverse_roots)[:, 0]
        region = int(np.argmax(self.peaks - 0.5 * np.square(scores).sum(axis=1)))
        return region, scores[region]

    def _jump(self) -> None:
        here, scores = self._region(self._position)
        there = min(int(np.searchsorted(self.shares.cumsum(), self.generator.random())), len(self.shares) - 1)
        if there == here:
            return
        proposed = np.append(scores, self._position[len(scores) :]) * self.orientations[here] * self.orientations[there]
        proposed[: len(scores)] = self.centres[there] + proposed[: len(scores)] @ self.roots[there]
        if self._region(proposed)[0] != there:
            return
        value, slope = self.density(proposed)
        self.evaluations += 1
        correction = self.log_volumes[there] - self.log_volumes[here] + math.log(self.shares[here] / self.shares[there])
        if np.isfinite(value + slope.sum()) and self.generator.exponential() > self.record["lp"] - value - correction:
            self._position, self.record["lp"] = proposed, value

    def _step(self, stop: np.ndarray) -> None:
        here, value = self._region(self._position)[0], self.record["lp"]
        chain = self.within[here]
        self.record = chain.draw_from(self._position, stop)
        if self._region(chain.position)[0] == here:
            self._position = chain.position.copy()
        else:
            self.record["lp"] = value
        self._jump()
        if self.redraws:
            redraw, self._position = self.redraws[self.generator.integers(len(self.redraws))], self._position.copy()
            self.redraws_kept += redraw.move(self, self._position)

    def _run(self, budget: int, stop: np.ndarray) -> tuple[int, int]:
        def spent() -> int:
            return sum(chain.evaluations for chain in self.within) - before

        before, block, row = sum(chain.evaluations for chain in self.within), self.block, self.block.rows_done
        if not self.is_warm:
            cold = next((chain for chain in self.within if not chain.is_warm), None)
            if cold:
                cold.advance(stop)
            return int(cold is None), spent()
        while row < len(block.draws) and spent() < budget and not stop[0]:
            self._step(stop)
            block.draws[row], block.statistics[row] = self._position, self.record
            row += not stop[0]
        return row * self.thin, spent()

    def _first_window(self, effort: int) -> int:
        for chain in self.within:
            chain.begin_warmup(effort)
        self.redraws_kept, self.has_failed = 0, effort > 0
        return 1  # one row stands for the warm-up of all

    def _next_window(self, finished: Block, *, hurry: bool) -> int:
        for chain in self.within:
            chain.end_warmup()
        if self.has_failed and not self.redraws:  # the curvature at a kink misleads, but the learnt metric does not
            size, whole = self.centres.shape[1], np.eye(self.density.dimension)
            self._shape_jumps(
                [np.transpose(np.linalg.qr(chain.metric.coloured(whole)[:, :size]).R) for chain in self.within]
            )
        self.warmup_steps = max(chain.warmup_steps for chain in self.within)
        self.move_to(self.within[0].position.copy())
        return 0

    def take_more_care(self) -> None:
        for chain in self.within:
            chain.take_more_care()
