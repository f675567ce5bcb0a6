"""Bridge sampling (Meng and Wong, 1996) between posterior draws and a density fitted to other draws."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import optimize, special

from bayesd.compiler.native.function import CompiledFunction
from bayesd.inference.evidence.direct import EvidenceMethod
from bayesd.inference.evidence.estimate import EvidenceEstimate
from bayesd.inference.evidence.mixture import EllipsoidMixture, resembling
from bayesd.inference.evidence.population import Population
from bayesd.inference.sampling.metric import Metric, learn
from bayesd.posterior.diagnostics import effective_size

MIN_DRAWS = 30  # in a chain
_FOLDS = 3  # each is fitted to the one before. With two, their errors would be correlated
_MAX_DIMENSIONS_FOR_MIXTURE = 30
_MAX_TO_FIT = 3000
_MIN_OVERLAP = 25  # draws, in a fold, that the two densities share


@dataclass
class _Gaussian:
    centre: np.ndarray
    metric: Metric

    def draw(self, rng: np.random.Generator, count: int) -> np.ndarray:
        return self.centre + self.metric.coloured(rng.standard_normal((count, len(self.centre))))

    def log_density(self, points: np.ndarray) -> np.ndarray:
        log_volume = self.metric.log_volume + len(self.centre) / 2 * math.log(2 * math.pi)
        return -0.5 * np.square(self.metric.whitened(points - self.centre)).sum(axis=1) - log_volume


def _proposal(points: np.ndarray, with_gradient: CompiledFunction, stop: np.ndarray) -> EllipsoidMixture | _Gaussian:
    """In many dimensions a covariance takes too many draws, unless their gradients help."""
    points = points[:: math.ceil(len(points) / max(_MAX_TO_FIT, 4 * points.shape[1]))]
    if points.shape[1] <= _MAX_DIMENSIONS_FOR_MIXTURE:
        return resembling(points)
    gradients = np.nan_to_num(with_gradient.at_rows(points, stop)[1])
    return _Gaussian(points.mean(axis=0), learn(Metric.diagonal(points.std(axis=0) + 1e-100), points, gradients)[0])


def _solved(of_posterior: np.ndarray, of_proposal: np.ndarray) -> tuple[float, float, float]:
    """ln Z, its variance and the overlap, from log ratios of the densities at as many draws of each."""

    def imbalance(log_evidence: float) -> float:
        return float(special.expit(of_proposal - log_evidence).sum() - special.expit(log_evidence - of_posterior).sum())

    finite = np.append(of_posterior, of_proposal)
    finite = finite[np.isfinite(finite)]
    if not len(finite) or not imbalance(finite.min() - 40) > 0 > imbalance(finite.max() + 40):
        return math.nan, math.nan, 0
    log_evidence = optimize.brentq(imbalance, finite.min() - 40, finite.max() + 40, xtol=1e-7, maxiter=2000)
    forward, backward = special.expit(of_proposal - log_evidence), special.expit(log_evidence - of_posterior)
    count = np.fmin(effective_size(np.ascontiguousarray(backward)), backward.size)
    with np.errstate(all="ignore"):
        variance = (forward.var() / forward.size + backward.var() / count) / forward.mean() ** 2
    return log_evidence, float(variance), float(forward.sum())


def _log_densities(density: CompiledFunction, points: np.ndarray, stop: np.ndarray) -> np.ndarray:
    values = density.at_rows(points, stop)[0]
    return np.where(np.isfinite(values), values, -np.inf)


def bridged(
    density: CompiledFunction, chains: np.ndarray, population: Population, rng: np.random.Generator, stop: np.ndarray
) -> EvidenceEstimate:
    """`chains` is (chain, draw, dimension) in any coordinates, and `population` the same draws in the model's own."""
    size = chains.shape[2]
    estimate = EvidenceEstimate(
        EvidenceMethod.BRIDGE, math.nan, math.nan, population, chains=len(chains), is_finished=False
    )
    if chains.shape[1] < MIN_DRAWS:
        return estimate
    at_draws = _log_densities(density, chains.reshape(-1, size), stop).reshape(chains.shape[:2])
    log_values = np.array_split(at_draws, _FOLDS, axis=1)
    folds = [fold.reshape(-1, size) for fold in np.array_split(chains, _FOLDS, axis=1)]
    solutions = []
    for at, fold in enumerate(folds):
        proposal = _proposal(folds[at - 1], density, stop)
        drawn = proposal.draw(rng, len(fold))
        of_posterior = log_values[at] - proposal.log_density(fold).reshape(log_values[at].shape)
        of_proposal = _log_densities(density, drawn, stop) - proposal.log_density(drawn)
        if stop[0]:
            return estimate
        solutions.append(_solved(of_posterior, of_proposal))
    values, variances, overlaps = np.array(solutions).T
    estimate.log_evidence, estimate.error = values.mean(), math.sqrt(variances.sum()) / _FOLDS
    estimate.is_finished = True
    estimate.diagnostics.overlap = float(2 * overlaps.sum() / population.count)
    estimate.diagnostics.likelihood_evaluations = 2 * population.count
    if values.var(ddof=1) > 4.6 * variances.mean():  # as one run in a hundred would by chance
        estimate.error = values.std(ddof=1) / math.sqrt(_FOLDS)
    if not overlaps.min() > _MIN_OVERLAP:
        estimate.warn(
            "The posterior is too far from the density fitted to it for so few draws to bridge the two. Run longer "
            'chains, or use "method": "thermodynamic".'
        )
    return estimate
