"""Thermodynamic integration: ln Z is the integral, over the likelihood's power, of its mean log.

Each rung of the ladder is as far above the last as the population can be reweighted to. The same weights give the
stepping-stone estimate. That one also covers the first step, since the mean log under a prior may be infinite.
"""

import math
from collections.abc import Sequence

import numpy as np

from bayesd.execution.checkpoint import savable
from bayesd.inference.evidence.direct import EvidenceMethod
from bayesd.inference.evidence.estimate import EvidenceEstimate, Run
from bayesd.inference.evidence.population import Population, effective_count, joined, resampled

_KEPT_SHARE = 0.85  # of the effective sample size, in one step
_HIGHEST_FIRST_POWER = 0.02
_WIDEST_RATIO = 2.0


def _log_mean(log_weights: np.ndarray) -> tuple[float, float]:
    """Give the log of the mean weight, and its variance."""
    mean = log_weights.max() + math.log(np.exp(log_weights - log_weights.max()).mean())
    return mean, max(1 / effective_count(log_weights) - 1 / len(log_weights), 0)


@savable
class TemperedRun(Run):
    def _begin(self, population: Population, misses: int) -> None:
        self.population, self.power = population, 0.0
        tried = population.count + misses
        self.stones = [(math.log(population.count / tried), misses / (population.count * tried))]
        self.rungs: list[tuple[float, float, float, float]] = []  # power, mean, variance, memory of the move

    def _next_power(self) -> float:
        log_values = self.population.log_likelihoods
        widest = min(self.power * (_WIDEST_RATIO - 1), 1 - self.power) if self.power else _HIGHEST_FIRST_POWER
        if effective_count(widest * log_values) > _KEPT_SHARE * len(log_values):
            return 1.0 if widest == 1 - self.power else self.power + widest
        low, high = -700.0, math.log(widest)
        for _ in range(14):
            middle = (low + high) / 2
            is_near = effective_count(math.exp(middle) * log_values) > _KEPT_SHARE * len(log_values)
            low, high = (middle, high) if is_near else (low, middle)
        return self.power + max(math.exp(low), 1e-6 * self.power)

    def _step(self, stop: np.ndarray) -> None:
        power, old = min(self._next_power(), 1.0), self.population
        log_weights = (power - self.power) * old.log_likelihoods
        rows = resampled(self.rng, log_weights, self.size)
        new = self.kernel.moved(old, rows, np.unique(rows), power, -math.inf, stop)
        if stop[0]:
            return
        self.stones.append(_log_mean(log_weights))
        scaled = power * new.log_likelihoods
        self.rungs.append((power, scaled.mean(), scaled.var(), self.kernel.memory))
        self.population, self.power, self.is_finished = new, power, power == 1
        self.progress = 1 - math.log(power) / math.log(self.rungs[0][0])


def _hermite(at: np.ndarray, values: np.ndarray, slopes: np.ndarray) -> float:
    widths = np.diff(at)
    return float(widths @ (values[1:] + values[:-1]) / 2 - np.square(widths) @ np.diff(slopes) / 12)


def _integral(run: TemperedRun) -> tuple[float, float, float, float, float]:
    """The estimate, its variance and its error of discretisation; the stepping-stone estimate and its variance."""
    powers, means, variances, memories = np.array(run.rungs).T
    # In the log of the power, and less the likelihood's peak, the integrand is nearly constant.
    at, peak = np.log(powers), means[-1] + variances[-1]
    values = means - peak * powers
    fine = _hermite(at, values, values + variances)
    some = np.unique(np.append(np.arange(0, len(at), 2), len(at) - 1))
    coarse = _hermite(at[some], values[some], (values + variances)[some])
    shares = np.convolve(np.diff(at), [0.5, 0.5])
    memory = min(max(memories.mean(), 0) + 0.03, 0.95)
    inflation = (1 + memory) / (1 - memory)
    (start, start_variance), (stones, stones_variance) = np.sum(run.stones[:2], axis=0), np.sum(run.stones, axis=0)
    variance = start_variance + inflation * np.square(shares) @ variances / run.size
    # The rule is of fourth order, so halving its steps leaves a fifteenth of the change.
    return start + fine + peak * (1 - powers[0]), variance, (fine - coarse) / 15, stones, inflation * stones_variance


def pooled(runs: Sequence[TemperedRun]) -> EvidenceEstimate:
    population, method = joined(*(run.population for run in runs)), EvidenceMethod.THERMODYNAMIC
    if not runs[0].is_finished:
        estimate = EvidenceEstimate(method, math.nan, math.nan, population, is_finished=False)
        estimate.warn(f"The ladder had only reached the power {runs[0].power:.2g}, so there is no evidence yet.")
        return estimate
    sizes = np.array([run.size for run in runs])
    shares = sizes / sizes.sum()
    values, variances, biases, stones, stone_variances = np.array([*map(_integral, runs)]).T
    discretisation = max(abs(shares @ biases), abs(shares @ (values - stones)) / 2)
    error = math.hypot(math.sqrt(np.square(shares) @ variances), discretisation)
    estimate = EvidenceEstimate(method, shares @ values, error, population)
    estimate.widen_to_scatter(
        [
            EvidenceEstimate(method, value, math.sqrt(variance), population)
            for value, variance in zip(values, variances, strict=True)
        ]
    )
    stone_error = math.sqrt(np.square(shares) @ stone_variances)
    if not estimate.compare(EvidenceEstimate(EvidenceMethod.STEPPING_STONE, shares @ stones, stone_error, population)):
        estimate.warn('The integral and the stepping stones disagree. Use "method": "nested".')
    if max(memory for run in runs for *_, memory in run.rungs) > 0.8:
        estimate.warn(
            'On some rungs the points could not be mixed, as happens with several modes. Use "method": "nested".'
        )
    diagnostics = estimate.diagnostics
    diagnostics.runs, diagnostics.live_points = len(runs), int(sizes.sum())
    diagnostics.temperatures, diagnostics.discretisation_error = len(runs[0].rungs), discretisation
    diagnostics.information = float(population.log_likelihoods.mean() - estimate.log_evidence)
    return estimate
