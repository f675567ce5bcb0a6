"""Adaptive importance sampling, whose last proposal also drives independence Metropolis chains.

Proposals start as the Laplace approximations, and are refitted to all the weighted points so far (Cornuet, Marin, Mira
and Robert 2012). Only points from the last proposal count in the results, so the adaptation cannot bias them.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy import optimize, special

from bayesd.inference.black_box.density import BatchDensity
from bayesd.inference.black_box.peaks import Peak
from bayesd.inference.black_box.proposal import Proposal, fit_proposal
from bayesd.posterior.fitted_density import FittedDensity, Margins, Mixture
from bayesd.posterior.pareto import smoothed

_WIDE_SHARE, _MAX_FITTED = 0.15, 5000
_MAX_ROUNDS, _GOOD_EFFICIENCY = 20, 0.6


def _efficiency(log_weights: np.ndarray) -> float:
    """Give the effective sample size as a share of the points."""
    return (
        float(1 / np.square(special.softmax(log_weights)).sum() / len(log_weights))
        if np.isfinite(log_weights).any()
        else 0
    )


def _defensive(proposal: Proposal) -> Proposal:
    """Add wider copies of each component, so that no tail of the posterior gets too few points."""
    weights, means, factors = proposal.density.mixture
    widening = math.sqrt(2 / means.shape[1])
    shares, widths = (1 - _WIDE_SHARE, 0.8 * _WIDE_SHARE, 0.2 * _WIDE_SHARE), (1, 1 + 0.8 * widening, 1 + 3 * widening)
    mixture = Mixture(
        np.outer(shares, weights).ravel(), np.tile(means, (3, 1)), np.vstack([width * factors for width in widths])
    )
    return proposal._replace(density=proposal.density._replace(mixture=mixture))


def _laplace(peaks: list[Peak]) -> FittedDensity:
    size, weights = len(peaks[0].point), special.softmax([peak.log_mass for peak in peaks]) + 0.1 / len(peaks)
    triangles = np.array([np.linalg.qr(peak.basis.T).R.T for peak in peaks])
    factors = triangles * np.sign(np.einsum("aii->ai", triangles))[:, None]
    identity = Margins(np.zeros(size), np.ones(size), np.zeros(size), np.ones(size))
    return FittedDensity(identity, Mixture(weights / weights.sum(), np.array([peak.point for peak in peaks]), factors))


class Batch(NamedTuple):
    points: np.ndarray
    log_densities: np.ndarray
    log_weights: np.ndarray


class ImportanceSampler:
    def __init__(self, density: BatchDensity, peaks: list[Peak], rng: np.random.Generator) -> None:
        self._density, self._rng = density, rng
        self._proposals, self._batches = [_defensive(Proposal([], _laplace(peaks)))], list[list[Batch]]([[]])

    @property
    def sample(self) -> Batch:
        """All the points from the latest proposal."""
        return Batch(*map(np.concatenate, zip(*self._batches[-1], strict=True)))

    @property
    def has_sample(self) -> bool:
        """A proposal whose first batch was cut short is given up for the one before."""
        if not self._batches[-1] and len(self._batches) > 1:
            del self._batches[-1], self._proposals[-1]
        return bool(self._batches[-1])

    @property
    def efficiency(self) -> float:
        return _efficiency(self.sample.log_weights)

    @np.errstate(all="ignore")
    def draw(self, count: int) -> None:
        points = self._proposals[-1].draw(self._rng, count)
        values = self._density(points)
        self._batches[-1].append(
            Batch(
                points,
                values,
                np.nan_to_num(
                    values - self._proposals[-1].log_density(points), nan=-np.inf, neginf=-np.inf, posinf=-np.inf
                ),
            )
        )

    @np.errstate(all="ignore")
    def refit(self) -> None:
        """Weights that rest on too few points are flattened, which moves the proposal only part of the way."""
        points, values, _ = map(
            np.concatenate, zip(*(batch for batches in self._batches for batch in batches), strict=True)
        )
        counts = np.log([sum(len(batch.points) for batch in batches) for batches in self._batches])
        mixed = np.logaddexp.reduce(
            [it.log_density(points) + count for it, count in zip(self._proposals, counts, strict=True)]
        )
        kept = self._rng.permutation(np.flatnonzero(np.isfinite(values - mixed)))
        if len(kept) < 4 * (self._density.size + 10):
            return
        logs, wanted = (values - mixed)[kept], min(8 * (self._density.size + 10) / len(kept), 0.5)
        power = (
            1 if _efficiency(logs) > wanted else optimize.brentq(lambda power: _efficiency(power * logs) - wanted, 0, 1)
        )
        # Points of little weight are kept by chance, with more weight, so that fitting takes a bounded time.
        weights = special.softmax(power * logs) * _MAX_FITTED
        is_fitted = self._rng.random(len(kept)) < weights
        weights = weights[is_fitted].clip(1)
        is_bounded = self._density.model.is_between_bounds
        proposal = fit_proposal(points[kept[is_fitted]], self._rng, weights / weights.sum(), is_bounded)
        self._proposals.append(_defensive(proposal))
        self._batches.append([])

    def adapt(self) -> None:
        """Refit until the proposal is good, or has stopped getting better."""
        count, efficiencies = 200 + 30 * self._density.size, list[float]()
        for _ in range(_MAX_ROUNDS):
            self.draw(count)
            efficiencies.append(self.efficiency)
            has_levelled = len(efficiencies) > 3 and 0.1 < efficiencies[-1] < 1.1 * max(efficiencies[:-2])
            if efficiencies[-1] > _GOOD_EFFICIENCY or has_levelled or len(efficiencies) == _MAX_ROUNDS:
                return
            self.refit()
            count += count // 8

    @property
    def pareto_k(self) -> float:
        """Weights that hardly vary are harmless, whatever the shape of their tail."""
        log_weights = self.sample.log_weights
        is_even = special.softmax(log_weights).max() * len(log_weights) < 10
        return 0.0 if is_even else float(smoothed(log_weights[None])[1][0])

    @property
    def log_evidence(self) -> tuple[float, float]:
        """Also give its error."""
        log_weights = self.sample.log_weights
        variance = max(1 / max(self.efficiency, 1e-300) - 1, 0) / len(log_weights)
        return float(np.logaddexp.reduce(log_weights) - math.log(len(log_weights))), math.sqrt(variance)

    def chains(self, count: int, seed: int) -> np.ndarray:
        """Give (chain, draw): positions in `sample` of Metropolis chains, whose proposals are its points in turn."""
        log_weights = self.sample.log_weights
        proposed = np.arange(len(log_weights) // count * count).reshape(-1, count)
        thresholds, positions = np.random.default_rng(seed).exponential(size=proposed.shape), np.empty_like(proposed)
        current = np.random.default_rng(seed).choice(len(log_weights), count, p=special.softmax(log_weights))
        for step, (proposal, threshold) in enumerate(zip(proposed, thresholds, strict=True)):
            positions[step] = current = np.where(
                log_weights[proposal] + threshold > log_weights[current], proposal, current
            )
        return positions.T
