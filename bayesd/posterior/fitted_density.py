"""A normalised density that is fitted to draws on the whole real line.

Each coordinate is first made more nearly normal by a sinh-arcsinh transform (Jones and Pewsey 2009), which takes out
skew and heavy tails. A Gaussian mixture then describes correlations, curved ridges and separate modes. The transform
and the number of components are chosen by the likelihood of draws that are held out.
"""

from __future__ import annotations

import math
import warnings
from typing import NamedTuple

import numpy as np
from scipy import linalg, optimize, special, stats
from scipy.cluster.vq import kmeans2
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

_COMPONENTS = (2, 3, 4, 6, 8, 12, 16)
_BLOCKS = 12  # stretches of the draws, so that those held out are not neighbours of those fitted
_TAIL_WEIGHTS = (math.log(0.4), math.log(1.4))  # a lighter tail would make a point just beyond the draws impossible
_MAX_COMPARED = 1500


class Margins(NamedTuple):
    """Each has an element for each coordinate."""

    centres: np.ndarray
    scales: np.ndarray
    skews: np.ndarray
    tail_weights: np.ndarray

    def forward(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Give the transformed points, and the log Jacobian of each."""
        scores = (points - self.centres) / self.scales
        angles = self.tail_weights * np.arcsinh(scores) - self.skews
        log_slopes = np.logaddexp(angles, -angles) + np.log(self.tail_weights / 2 / self.scales / np.hypot(1, scores))
        return np.sinh(angles), log_slopes.sum(axis=-1)

    def inverse(self, points: np.ndarray) -> np.ndarray:
        return np.asarray(self.centres + self.scales * np.sinh((np.arcsinh(points) + self.skews) / self.tail_weights))


class Mixture(NamedTuple):
    weights: np.ndarray
    means: np.ndarray
    factors: np.ndarray  # lower Cholesky factors of the covariances

    def by_component(self, points: np.ndarray) -> np.ndarray:
        logs = np.empty((len(self.weights), len(points)))
        for at, (weight, mean, factor) in enumerate(zip(*self, strict=True)):
            scores = linalg.solve_triangular(factor, (points - mean).T, lower=True, check_finite=False)
            logs[at] = math.log(weight) - np.log(factor.diagonal()).sum() - np.square(scores).sum(axis=0) / 2
        return logs - points.shape[1] * math.log(2 * math.pi) / 2

    def log_density(self, points: np.ndarray) -> np.ndarray:
        return np.asarray(np.logaddexp.reduce(self.by_component(points)))

    def draw(self, rng: np.random.Generator, count: int) -> np.ndarray:
        chosen, points = (
            rng.choice(len(self.weights), count, p=self.weights),
            rng.standard_normal((count, self.means.shape[1])),
        )
        for at, (mean, factor) in enumerate(zip(self.means, self.factors, strict=True)):
            points[chosen == at] = mean + points[chosen == at] @ factor.T
        return points


class FittedDensity(NamedTuple):
    margins: Margins
    mixture: Mixture

    def log_density(self, points: np.ndarray) -> np.ndarray:
        transformed, log_jacobians = self.margins.forward(points)
        return np.asarray(self.mixture.log_density(transformed) + log_jacobians)

    def draw(self, rng: np.random.Generator, count: int) -> np.ndarray:
        return self.margins.inverse(self.mixture.draw(rng, count))


def _standardising(points: np.ndarray, weights: np.ndarray) -> Margins:
    centres = weights @ points
    return Margins(centres, np.sqrt(weights @ np.square(points - centres)), 0 * centres, 1 + 0 * centres)


def _normalising(points: np.ndarray, weights: np.ndarray) -> Margins:
    """Fit each coordinate by maximum likelihood. One that is normal within the noise is only standardised."""
    margins, count = _standardising(points, weights), 1 / np.square(weights).sum()
    for at, scores in enumerate(((points - margins.centres) / margins.scales).T):
        skewness, kurtosis = weights @ scores**3, weights @ scores**4 - 3
        if count * (skewness**2 / 6 + kurtosis**2 / 24) < 12:  # Jarque and Bera's test
            continue

        def margin(free: np.ndarray) -> Margins:
            return Margins(free[0], np.exp(free[1]), free[2], np.exp(free[3]))

        def loss(free: np.ndarray, scores: np.ndarray = scores) -> float:
            transformed, log_jacobians = margin(free).forward(scores[:, None])
            variance = weights @ np.square(transformed[:, 0] - weights @ transformed[:, 0])
            return float(math.log(variance) / 2 - weights @ log_jacobians)

        best = margin(optimize.minimize(loss, np.zeros(4), bounds=[(-3, 3), (-2, 2), (-2, 2), _TAIL_WEIGHTS]).x)
        margins.centres[at] += margins.scales[at] * best.centres
        margins.scales[at] *= best.scales
        margins.skews[at], margins.tail_weights[at] = best.skews, best.tail_weights
    return margins


def _maximised(points: np.ndarray, shares: np.ndarray, count: float) -> Mixture:
    """`shares` is (component, point), and sums to 1. A component with few points leans on the pooled covariance."""
    shares = shares[shares.sum(axis=1) * count > 2]
    weights = shares.sum(axis=1)
    means = shares @ points / weights[:, None]
    scatters = np.array([(row * (points - mean).T) @ (points - mean) for row, mean in zip(shares, means, strict=True)])
    leaning = (points.shape[1] + 2) / count
    covariances = (scatters + leaning * scatters.sum(axis=0)) / (weights + leaning)[:, None, None]
    return Mixture(weights / weights.sum(), means, np.linalg.cholesky(covariances + 1e-12 * np.eye(points.shape[1])))


def _by_expectation_maximisation(points: np.ndarray, weights: np.ndarray, shares: np.ndarray) -> Mixture:
    count, before = 1 / np.square(weights).sum(), -math.inf
    for _ in range(80):
        mixture = _maximised(points, shares * weights, count)
        logs = mixture.by_component(points)
        totals = np.logaddexp.reduce(logs)
        if (now := weights @ totals) < before + 2e-4 or len(logs) == 1:
            break
        shares, before = np.exp(logs - totals), now
    return mixture


def _fitted(
    points: np.ndarray, weights: np.ndarray, margins: Margins, components: int, rng: np.random.Generator
) -> FittedDensity:
    transformed = margins.forward(points)[0]
    starts = [np.zeros(len(points), int)]
    if components > 1:
        starts = [_clusters(transformed, weights, components, rng), _slices(transformed, weights, components)]
    mixtures = (_by_expectation_maximisation(transformed, weights, np.eye(components)[labels].T) for labels in starts)
    return FittedDensity(margins, max(mixtures, key=lambda mixture: weights @ mixture.log_density(transformed)))


def _clusters(points: np.ndarray, weights: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """They lie along the coordinates that are least normal, or noise in the others would decide them."""
    margins = _standardising(points, weights)
    scores = (points - margins.centres) / margins.scales
    scores *= 0.1 + np.abs(weights @ scores**3) + np.abs(weights @ scores**4 - 3)
    with warnings.catch_warnings(action="ignore"):  # of an empty cluster, which is dropped later
        centres = kmeans2(scores[rng.choice(len(points), 1000, p=weights)], count, minit="++", rng=rng)[0]
    return np.asarray(cdist(scores, centres).argmin(axis=1))


def _slices(points: np.ndarray, weights: np.ndarray, count: int) -> np.ndarray:
    """Cut across the direction in which the spread grows, as that of coefficients does with the noise's scale."""
    offsets = points - weights @ points
    whitened = offsets @ np.linalg.pinv((weights * offsets.T) @ offsets, hermitian=True)
    places = whitened @ ((weights * (whitened * offsets).sum(axis=1)) @ offsets)
    cuts = np.quantile(places, np.arange(1, count) / count, weights=weights, method="inverted_cdf")
    return np.asarray(np.searchsorted(cuts, places))


def _in_blocks(count: int, every: int) -> np.ndarray:
    return np.asarray(np.arange(count) * _BLOCKS // count % every == 1)


def fit_density(points: np.ndarray, rng: np.random.Generator, weights: np.ndarray | None = None) -> FittedDensity:
    """`points` is (draw, coordinate), in the order of their chains."""
    weights = np.full(len(points), 1 / len(points)) if weights is None else weights / weights.sum()
    is_held = _in_blocks(len(points), 3)
    (fitted, held), (of_fitted, of_held) = ([it[~is_held], it[is_held]] for it in (points, weights))
    of_fitted, of_held, size = of_fitted / of_fitted.sum(), of_held / of_held.sum(), points.shape[1]

    def gain(logs: np.ndarray, over: np.ndarray) -> float:
        """Give the mean gain less its error, so that a richer density must be clearly better."""
        mean = of_held @ (logs - over)
        return float(mean - math.sqrt(np.square(of_held) @ np.square(logs - over - mean)))

    best = _fitted(fitted, of_fitted, _standardising(fitted, of_fitted), 1, rng)
    best_logs, transform = best.log_density(held), _standardising
    for candidate in (_normalising, _standardising):
        margins, failures = candidate(fitted, of_fitted), 0
        for components in (1, *_COMPONENTS):
            if failures == 3 or components * (size + 10) * np.square(of_fitted).sum() > 0.5:
                break
            logs = (density := _fitted(fitted, of_fitted, margins, components, rng)).log_density(held)
            if is_better := gain(logs, best_logs) > 0:
                best, best_logs, transform = density, logs, candidate
            failures = 0 if is_better else failures + 1
    margins, logs = transform(points, weights), best.mixture.by_component(best.margins.forward(points)[0])
    return FittedDensity(
        margins, _by_expectation_maximisation(margins.forward(points)[0], weights, special.softmax(logs, axis=0))
    )


def distinguishability(points: np.ndarray, rng: np.random.Generator) -> tuple[float, float]:
    """Say how well held-out draws can be told from those of a density that was fitted to the others.

    This is a classifier two-sample test: the area under the ROC curve less a half, with its standard error. One
    classifier is the fitted density itself, and the other asks whether real or simulated neighbours are nearer.
    """
    is_held = _in_blocks(len(points), 4)
    density = fit_density(points[~is_held], rng)
    real, known = (part[:: math.ceil(len(part) / _MAX_COMPARED)] for part in (points[is_held], points[~is_held]))
    if points.shape[1] <= 6:  # a search tree is quick there, and more neighbours resolve a finer structure
        known = points[~is_held]
    tested, known = np.vstack([real, density.draw(rng, _MAX_COMPARED)]), np.unique(known, axis=0)
    whitening = np.linalg.inv(np.linalg.cholesky(np.atleast_2d(np.cov(density.margins.forward(points)[0].T)))).T

    def distance_to(others: np.ndarray) -> np.ndarray:
        searched, asked = (density.margins.forward(it)[0] @ whitening for it in (others, tested))
        return np.asarray(np.log(KDTree(searched).query(asked, 5)[0].mean(axis=1) + 1e-300))

    nearness = distance_to(density.draw(rng, len(known))) - distance_to(known)
    ranks = stats.rankdata([density.log_density(tested), nearness], axis=1)[:, : len(real)]
    areas = (ranks.mean(axis=1) - (len(real) + 1) / 2) / _MAX_COMPARED
    return float(np.abs(areas - 0.5).max()), math.sqrt((2 / len(real) + 1 / _MAX_COMPARED) / 12)
