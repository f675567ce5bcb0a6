"""Nested sampling. Every point's likelihood at birth and at death is kept, and all else follows from those.

So points may leave in batches, tied points leave together, and runs merge by being put side by side.
"""

import math
from collections.abc import Sequence

import numpy as np
from scipy import special

from bayesd.execution.checkpoint import savable
from bayesd.inference.evidence.direct import EvidenceMethod
from bayesd.inference.evidence.estimate import EvidenceEstimate, Run
from bayesd.inference.evidence.population import Population, joined

_BATCH = 0.25
_REMAINDER = 1e-3  # of the evidence, that the best live point could still add when a run ends
_MAX_ON_A_PLATEAU = 32  # times the live points
_NEGLIGIBLE = 40.0


@savable
class NestedRun(Run):
    batch = _BATCH

    def _begin(self, population: Population, misses: int) -> None:
        self.live, self.misses = population, misses
        self.floor = -math.inf
        self.births = [np.full(population.count, -math.inf)]
        self.deaths: list[np.ndarray] = []
        self.dead: list[Population] = []  # only those that may carry weight
        self.ranks: list[np.ndarray] = []
        self.log_volume = math.log(population.count / (population.count + misses))
        self.log_evidence = -math.inf

    @property
    def log_remainder(self) -> float:
        return float(self.live.log_likelihoods.max() + self.log_volume)

    def _step(self, stop: np.ndarray) -> None:
        log_values = self.live.log_likelihoods
        ordered = np.sort(log_values)
        floor = ordered[int(self.batch * len(ordered))]
        if floor == ordered[-1] and ordered[0] < floor:
            floor = ordered[np.searchsorted(ordered, floor) - 1]
        survivors = np.flatnonzero(log_values > floor)
        if len(survivors) < self.size / 4 and len(log_values) < _MAX_ON_A_PLATEAU * self.size:
            # Too few stand above a plateau to measure what does, so the population is doubled first.
            self._replenish(np.arange(len(log_values)), len(log_values), self.floor, stop)
        elif len(survivors) < 4 or self.log_remainder < self.log_evidence + math.log(_REMAINDER):
            self.is_finished, self.progress = True, 1.0
        else:
            leaving = self.live.at(log_values <= floor)
            if self._replenish(survivors, max(self.size - len(survivors), 8), floor, stop):
                self._bury(leaving, len(log_values))

    def _replenish(self, survivors: np.ndarray, count: int, floor: float, stop: np.ndarray) -> bool:
        parents = self._parents(survivors, count)
        born = self.kernel.moved(self.live, parents, survivors, 0, floor, stop)
        if stop[0]:
            return False
        kept = self.live.at(survivors)
        ordered = np.sort(kept.log_likelihoods)
        below, not_above = (np.searchsorted(ordered, born.log_likelihoods, side) for side in ("left", "right"))
        self.ranks.append((below + self.rng.random(count) * (not_above - below + 1)) / (len(ordered) + 1))
        self.births.append(np.full(count, floor))
        self.live, self.floor = joined(kept, born), floor
        return True

    def _parents(self, survivors: np.ndarray, count: int) -> np.ndarray:
        """Choose among the survivors so as to keep the population's two halves equally large."""
        first, second = (self.rng.permutation(survivors[self.live.halves[survivors] == half]) for half in (0, 1))
        if not (len(first) and len(second)):
            return np.resize(np.append(first, second), count)
        from_first = np.clip((len(survivors) + count) // 2 - len(first), 0, count)
        return np.append(np.resize(first, from_first), np.resize(second, count - from_first))

    def _bury(self, leaving: Population, among: int) -> None:
        log_values = leaving.log_likelihoods
        gained = np.logaddexp.reduce(log_values) + self.log_volume - math.log(among)
        self.log_evidence = float(np.logaddexp(self.log_evidence, gained))
        self.log_volume += math.log1p(-leaving.count / among)
        self.deaths.append(log_values)
        self.dead.append(leaving)
        # Dropping points that are sure to weigh nothing keeps memory flat on the long way in from a wide prior.
        while self.dead[0].log_likelihoods.max() < self.log_evidence - _NEGLIGIBLE:
            del self.dead[0]
        self.progress = 1 / (1 + max(self.log_remainder - self.log_evidence - math.log(_REMAINDER), 0) / 10)


@savable
class PilotRun(NestedRun):
    """A run that only looks for where the mass lies. It has as many points as another, but moves them less."""

    batch = 0.5

    def _begin(self, population: Population, misses: int) -> None:
        super()._begin(population, misses)
        self.kernel.is_brief = True


def _integral(runs: Sequence[NestedRun]) -> EvidenceEstimate:
    log_values = np.sort(np.concatenate([part for run in runs for part in (*run.deaths, run.live.log_likelihoods)]))
    births = np.sort(np.concatenate([part for run in runs for part in run.births]))
    alive = np.searchsorted(births, log_values) - np.arange(len(log_values))
    hits, misses = sum(len(run.births[0]) for run in runs), sum(run.misses for run in runs)
    log_volumes = math.log(hits / (hits + misses)) - np.cumsum(1 / alive)
    log_widths = log_volumes + np.log(np.expm1(1 / alive))
    log_widths[-1] = np.logaddexp(log_widths[-1], log_volumes[-1])
    log_evidence = float(special.logsumexp(log_values + log_widths))
    weights = np.exp(log_values + log_widths - log_evidence)
    # Each shrinkage has a log of variance 1 / alive^2; this is how far ln Z follows it.
    leverage = 1 - np.cumsum(weights) - np.exp(log_values + log_volumes - log_evidence)
    variance = np.square(leverage / alive)[:-1].sum() + misses / (hits * (hits + misses))
    population = joined(*(part for run in runs for part in (*run.dead, run.live)))
    first, last = (np.searchsorted(log_values, population.log_likelihoods, side) for side in ("left", "right"))
    cumulative = np.append(0, np.cumsum(weights))
    log_weights = np.log((cumulative[last] - cumulative[first]) / (last - first) + 1e-300)
    estimate = EvidenceEstimate(EvidenceMethod.NESTED, log_evidence, math.sqrt(variance), population, log_weights)
    estimate.diagnostics.information = float(weights @ (log_values - log_evidence))
    return estimate


def insertion_p_value(batches: Sequence[np.ndarray]) -> float:
    """Whether new points rank uniformly among the live ones, by Kolmogorov's test (Fowlie, Handley and Su, 2020)."""
    ranks = np.sort(np.concatenate(batches))
    distance = np.abs(ranks - (np.arange(len(ranks)) + 0.5) / len(ranks)).max()
    # A batch is ranked among the same survivors, whose own scatter makes it worth fewer points.
    return float(special.kolmogorov(distance * math.sqrt(len(ranks) * (1 - _BATCH))))


def merged(runs: Sequence[NestedRun]) -> EvidenceEstimate:
    estimate = _integral(runs)
    estimate.diagnostics.runs, estimate.diagnostics.live_points = len(runs), sum(run.size for run in runs)
    if not runs[0].is_finished:
        estimate.is_finished = False
        estimate.error = math.nan
        estimate.warn("Nested sampling had not reached the posterior, so `log_evidence` is only a lower bound.")
    elif len(runs) > 1:
        estimate.widen_to_scatter([_integral([run]) for run in runs])
    batches = [
        ranks for run in runs for ranks, born in zip(run.ranks, run.births[1:], strict=True) if len(born) < run.size / 2
    ]
    if batches and not runs[0].kernel.is_brief:
        chance = estimate.diagnostics.insertion_p_value = insertion_p_value(batches)
        if chance < 1e-5:
            estimate.warn(
                f"New live points do not rank uniformly among the old (p = {chance:.0e}), so the evidence may be "
                'biased. Raise `live_points`, or use "method": "bridge".'
            )
    return estimate
