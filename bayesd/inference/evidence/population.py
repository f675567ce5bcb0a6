"""Many points at once: drawn from the prior, and moved until they forget where they were."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bayesd.compiler.distributions.base import JointDraws
from bayesd.compiler.graph.layout import reshape
from bayesd.compiler.graph.node import PADDING
from bayesd.compiler.model.model import Model
from bayesd.compiler.native.function import CompiledFunction
from bayesd.compiler.native.random import new_state
from bayesd.core.errors import InputError
from bayesd.execution.checkpoint import savable
from bayesd.execution.runtime import Engine
from bayesd.inference.evidence import moves
from bayesd.inference.evidence.mixture import resembling

_MAX_PRIOR_VALUES = 20_000_000
_MAX_ROUNDS = 40
_MAX_ROUNDS_FOR_PLACE = 5  # no number of rounds makes a point forget its mode, if jumps fail


@savable
class Population(NamedTuple):
    points: np.ndarray  # unconstrained
    logs: np.ndarray  # a row for each point: log likelihood, log prior
    halves: np.ndarray  # 0 or 1 for each point, which its copies inherit; see `PopulationKernel`

    @property
    def count(self) -> int:  # type: ignore[override]
        return len(self.points)

    @property
    def log_likelihoods(self) -> np.ndarray:
        return self.logs[:, 0]

    def at(self, rows: np.ndarray) -> Population:
        return Population(self.points[rows], self.logs[rows], self.halves[rows])


def joined(*populations: Population) -> Population:
    return Population(*(np.concatenate(parts) for parts in zip(*populations, strict=True)))


def resampled(rng: np.random.Generator, log_weights: np.ndarray, count: int) -> np.ndarray:
    """Rows of equal weight, by systematic resampling."""
    cumulative = np.cumsum(np.exp(log_weights - log_weights.max()))
    return rng.permutation(np.searchsorted(cumulative, (np.arange(count) + rng.random()) / count * cumulative[-1]))


def effective_count(log_weights: np.ndarray) -> float:
    weights = np.exp(log_weights - log_weights.max())
    return float(weights.sum() ** 2 / (weights @ weights))


class TemperedTarget:
    """A model's log likelihood and its log prior, of the unconstrained point, from one compiled call."""

    def __init__(self, model: Model, engine: Engine) -> None:
        self.model = model
        self.rounded_share = 0.0  # of the prior's draws, that floating point could not hold
        log_prior = reshape(model.log_prior + model.log_jacobian, (1,))
        (log_likelihood,) = model.on_unconstrained(model.optimized_sums[1:])
        self.function = CompiledFunction(model.unconstrained, log_likelihood, log_prior, engine)

    def at(self, points: np.ndarray, stop: np.ndarray) -> Population:
        """Where either log is not a finite number, the likelihood counts as zero."""
        logs = np.column_stack(self.function.at_rows(points, stop))
        logs[~np.isfinite(logs).all(axis=1)] = -np.inf
        return Population(points, logs, np.arange(len(points)) % 2)

    def prior_points(self, rng: np.random.Generator, count: int) -> np.ndarray:
        joint_draws = JointDraws(rng, count)
        with np.errstate(all="ignore"):
            try:
                self.model.draw_prior(joint_draws)
            except ValueError as error:
                raise InputError(
                    "The prior cannot be drawn from: one parameter's draw is not a valid argument of another's prior. "
                    "Give scales a prior on positive numbers that is not extremely wide.",
                    pointer="/model",
                ) from error
            points = self.model.to_unconstrained(
                [joint_draws.known[parameter.node] for parameter in self.model.parameters]
            )
            self._redraw_rounded(points, rng)
        self.rounded_share = max(self.rounded_share, float(np.mean(~np.isfinite(points).all(axis=1))))
        return points

    def _redraw_rounded(self, points: np.ndarray, rng: np.random.Generator) -> None:
        """Half the draws of gamma(0.001, 0.001) round to zero. So far out, the tail of their log is exponential."""
        is_rounded, never = np.isinf(points), np.zeros(1, np.int64)
        if not is_rounded.any():
            return
        sides, finite = np.sign(points), np.where(np.isfinite(points), points, 0)
        edges = np.where(sides > 0, np.maximum(finite.max(axis=0), 30), np.minimum(finite.min(axis=0), -30))
        points[is_rounded] = edges[is_rounded]
        for axis in np.flatnonzero(is_rounded.any(axis=0)):
            rows = np.flatnonzero(is_rounded[:, axis])
            inner = points[rows]
            inner[:, axis] -= sides[rows, axis]
            higher, lower = (self.function.at_rows(sample, never)[1][:, 0] for sample in (inner, points[rows]))
            points[rows, axis] += sides[rows, axis] * rng.exponential(size=len(rows)) / np.maximum(higher - lower, 0)

    def from_prior(self, rng: np.random.Generator, count: int, stop: np.ndarray) -> tuple[Population, int]:
        """At least `count` draws with a likelihood if they can be found, and how many others had none."""
        parts: list[Population] = []
        found = tried = 0
        most = max(_MAX_PRIOR_VALUES // (self.model.dimension + 4), count)
        while found < count and tried < most and not (stop[0] and found):
            size = min(math.ceil((count - found + 3 * bool(tried)) * (tried + 1) / (found + 1)), max(most // 20, count))
            # The first few are evaluated even if time is up, so that there is something to report.
            drawn = self.at(self.prior_points(rng, 8 if stop[0] else size), stop * 0 if stop[0] else stop)
            parts.append(drawn.at(drawn.log_likelihoods > -np.inf))
            found, tried = found + parts[-1].count, tried + drawn.count
            if stop[0] and tried > 100 * count:
                break
        if found < min(count, 8) and not (stop[0] and found):
            raise InputError(
                f"The likelihood is zero at nearly all of {tried:,} draws from the prior. Narrow the priors to where "
                'the data are possible, or use "method": "bridge" with a `start`.',
                pointer="/model",
            )
        return joined(*parts), tried - found


def _memory(before: Population, after: Population) -> tuple[float, float]:
    """The correlation of the likelihood with its old value, and the largest of any coordinate; less noise's share."""
    old, new = (np.hstack([sample.logs, sample.points]) for sample in (before, after))
    low, middle, high = np.sort(new[:256], axis=0)[np.array([1, 3, 5]) * min(len(new), 256) // 6]
    with np.errstate(all="ignore"):
        old, new = (np.clip((values - middle) / (high - low), -1, 1) for values in (old, new))
        old, new = old - old.mean(axis=0), new - new.mean(axis=0)
        correlations = (old * new).sum(axis=0) / np.sqrt(np.square(old).sum(axis=0) * np.square(new).sum(axis=0))
    noise = math.sqrt(2 * math.log(len(correlations)) / len(old))
    correlations = np.nan_to_num(correlations)
    return correlations[0] - 1.2 / math.sqrt(len(old)), correlations.max() - noise


@savable
@dataclass
class PopulationKernel:
    """Moves points by MCMC, and learns how many moves it takes to decorrelate them from where they began.

    The proposals for one half of the population are fitted to the other half, since a proposal that depended on the
    point itself would not leave the target invariant. A copy stays in the half of its original: in many dimensions it
    resembles that point and its other copies for several generations. Proposals fitted to such relatives draw points
    towards the centre, which biases the evidence upwards.
    """

    tempered: TemperedTarget
    rng: np.random.Generator
    rounds: float = 2.0
    acceptance: float = 0.3
    memory: float = 0.0  # what the latest move left
    evaluations: int = 0
    is_brief: bool = False  # one round then serves, whatever it leaves

    def _plan(self, size: int) -> tuple[int, int, int]:
        rounds = 1 if self.is_brief else math.ceil(self.rounds)
        jumps = 1.5 / max(self.acceptance, 1e-6)
        if jumps < 6 * size + 10:
            return rounds, math.ceil(jumps), 1 + int(jumps / 15)
        return rounds, 2 + size // 2, size + 1

    def moved(
        self, population: Population, rows: np.ndarray, guides: np.ndarray, power: float, floor: float, stop: np.ndarray
    ) -> Population:
        """The points at `rows`, after moves shaped by those at `guides`, which are distinct."""
        function, size = self.tempered.function, population.points.shape[1]
        scratch, work = function.new_scratch(), np.zeros((moves.WORK_ROWS, size + PADDING))
        target = (function.address, scratch.ctypes.data, float(power), float(floor))
        guides = self.rng.permutation(guides)
        halves = population.halves
        if np.bincount(halves[guides], minlength=2).min() < max(len(guides) / 4, 2):  # too uneven, so deal them anew
            halves[:] = self.rng.integers(0, 2, population.count)
            halves[guides] = np.arange(len(guides)) % 2
        rows = rows[np.argsort(halves[rows], kind="stable")]
        cut, most_guides = np.count_nonzero(halves[rows] == 0), 1000 + 60 * size
        guide_points = [population.points[guides[halves[guides] == half][:most_guides]] for half in (1, 0)]
        mixtures = [tuple(resembling(points)) for points in guide_points]
        before, after, state = population.at(rows), population.at(rows), new_state(self.rng)
        for _ in range(4):
            plan, accepted = self._plan(size), 0
            for mixture, part in zip(mixtures, (slice(cut), slice(cut, None)), strict=True):
                jumps, spent = moves.move(
                    target, mixture, state, work, after.points[part], after.logs[part], plan, stop
                )
                accepted, self.evaluations = accepted + jumps, self.evaluations + spent
            self.acceptance = accepted / (len(rows) * plan[0] * plan[1])
            if self.is_brief:
                break
            of_likelihood, self.memory = _memory(before, after)
            to_forget = self.memory if self.rounds * 1.4 < _MAX_ROUNDS_FOR_PLACE else of_likelihood
            was_at_most = self.rounds == _MAX_ROUNDS
            self.rounds = min(max(self.rounds * (1.4 if to_forget > 0.03 else 0.9), 1.01), _MAX_ROUNDS)
            if to_forget < 0.15 or was_at_most or stop[0]:
                break
        return after.at(self.rng.permutation(len(rows)))

    def posterior(self, population: Population, log_weights: np.ndarray, count: int, stop: np.ndarray) -> Population:
        """Distinct draws of equal weight, from weighted ones."""
        rows = resampled(self.rng, log_weights, count)
        guides = np.unique(rows[: math.ceil(effective_count(log_weights))])
        if stop[0] or len(guides) < 8:
            return population.at(self.rng.permutation(guides))
        return self.moved(population, rows, guides, 1, -math.inf, stop)
