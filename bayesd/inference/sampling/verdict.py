"""Whether chains can be trusted."""

import math

import numpy as np
from scipy import special

from bayesd.compiler.graph.program import Program
from bayesd.inference.modes.mode import Mode, SampledMode
from bayesd.inference.sampling.nuts_loop import MAX_DEPTH
from bayesd.inference.sampling.sample import Sample
from bayesd.inference.sampling.tails import MAX_ELEMENTS, Slowdown
from bayesd.inference.sampling.target import Target
from bayesd.posterior.diagnostics import energy_fraction
from bayesd.posterior.posterior import Posterior

MAX_R_HAT = 1.01
_CHANCE_OF_FALSE_ALARM = 0.01
_MAX_R_HAT_BY_CHANCE = 1.03
_MAX_DIVERGENT = 0.01
_DIVERGENCES_A_ROOT_ESS = 0.3  # so that what they may hide shrinks with the Monte Carlo error: 9 for an ESS of 1,000
_TAIL = 0.005
_MIN_TAIL_ACCEPTANCE = 0.3  # as a share of the usual acceptance
_SATURATED = 30  # an unconstrained size at which a value rightly rounds to its bound
_COARSEST_GRID = 0.03  # in standard deviations
_MIN_MISSED_MASS = 0.01
_MIN_REDRAWS_KEPT = 0.05  # then chains range over the whole prior, and need no list of the modes


class Verdict:
    """Each kind of fault is a list of the names at fault, which is empty if there is none."""

    def __init__(
        self, posterior: Posterior, sample: Sample, target: Target, least_ess: float, slowdown: Slowdown
    ) -> None:
        self.posterior, self.sample, self.target = posterior, sample, target
        self.slowdown, self.least_ess = slowdown, least_ess * slowdown.factor
        statistics, measured, (chains, draws) = sample.statistics, posterior.mixing, sample.points.shape[:2]
        self.each_ess = np.fmin(measured.ess_bulk, measured.ess_tail)
        self.r_hat = float(np.fmax.reduce(measured.r_hat))
        self.ess = float(np.nan_to_num(np.fmin.reduce(self.each_ess)))
        self.diverging = statistics.get("diverging", np.zeros((chains, draws), bool))
        self.tolerated_divergences = min(_MAX_DIVERGENT * chains * draws, _DIVERGENCES_A_ROOT_ESS * math.sqrt(self.ess))
        self.e_bfmi = energy_fraction(statistics["energy"]) if "energy" in statistics else np.empty(0)
        self.depth_hits = int((statistics.get("tree_depth", np.empty(0)) >= MAX_DEPTH).sum())
        self.has_too_few = draws < 4
        with np.errstate(all="ignore"):
            self.runaways = self._runaways()
            self.stuck = self._stuck()
            self.disagreeing = self.worst(measured.r_hat / self._r_hat_limits(), 1)
            self.missed_modes = self._missed_modes()
            self.missed_latent_modes = self._missed_latent_modes()
            self.unreached_tails = self._unreached_tails()
            self.coarse = self._coarse()
        modes = target.modes
        is_explored = modes.is_complete or sample.redraws_kept > _MIN_REDRAWS_KEPT
        self.may_lack_modes = bool(modes.unresolved_axes or (sample.has_jumped and not is_explored))
        self.has_high_curvature = bool(self.diverging.sum() > self.tolerated_divergences or self.unreached_tails)
        is_unmixed = self.stuck or self.disagreeing or self.missed_modes
        lacks_draws = bool(self.has_too_few or is_unmixed or self.ess < self.least_ess)
        has_other_modes = self.may_lack_modes or self.missed_latent_modes or target.has_unchecked_factors
        is_beyond_help = bool(self.runaways or has_other_modes or self.coarse or not sample.is_exact)
        self.converged = not (lacks_draws or is_beyond_help or self.has_high_curvature)
        self.needs_only_draws = lacks_draws and not is_beyond_help

    def worst(self, badness: np.ndarray, limit: float) -> list[str]:
        return [self.posterior.names[at] for at in np.argsort(-badness, kind="stable") if badness[at] > limit]

    def parameters_with(self, is_flagged: np.ndarray) -> list[str]:
        """Those that have a flagged coordinate of the model."""
        return [parameter.name for parameter, part in self.posterior.model.slices.items() if is_flagged[part].any()]

    def _r_hat_limits(self) -> np.ndarray:
        """1.01; or among many quantities, what the highest R-hat of a good run may reach by chance.

        Between 2m good half-chains, 2 (R-hat - 1) ESS is about chi-squared with 2m - 1 degrees of freedom. The ESS of
        the draws' distances from their median, which R-hat also judges, is about half of that in the tails.
        """
        quantile = special.chdtri(2 * len(self.sample.points) - 1, _CHANCE_OF_FALSE_ALARM / len(self.each_ess))
        return np.asarray(np.clip(1 + quantile / self.each_ess, MAX_R_HAT, _MAX_R_HAT_BY_CHANCE))

    def _stuck(self) -> list[str]:
        is_still = (np.ptp(self.posterior.points, axis=1) == 0).any(axis=0)
        return [] if self.has_too_few else self.parameters_with(is_still)

    def _runaways(self) -> list[str]:
        """Parameters held back only by rounding or overflow, which make an improper posterior look proper."""
        model = self.posterior.model
        if not model.improper_priors:
            return []
        if self.r_hat > 1.5 and not np.ptp(self.sample.statistics["lp"]):  # chains adrift on a plateau
            return [parameter.name for parameter in model.parameters if not parameter.distribution.is_proper]
        points = self.posterior.points.reshape(-1, model.dimension)
        sizes = np.maximum(points.max(axis=0), -points.min(axis=0))
        largest = int(np.argmax(sizes))
        furthest = np.tile(points[np.argmax(np.abs(points[:, largest]))], (2, 1))
        furthest[1, largest] *= 1 + 1e-12
        if np.ptp(points[:, largest]) > sizes[largest] / 100 and sizes[largest] > 1e6:
            (log_densities,) = Program([model.unconstrained], [model.log_density]).batch(furthest)
            if not np.ptp(log_densities) < 1:
                return self.parameters_with(sizes > sizes[largest] / 1000)
        return [
            parameter.name
            for parameter, part in model.slices.items()
            if not parameter.distribution.is_proper and parameter.is_transformed and sizes[part].max() > 300
        ]

    def _missed_modes(self) -> list[Mode]:
        """Those with a fair share of the mass that no draw lies nearest to."""
        modes = self.target.modes.important
        points = self.sample.points if self.target.space.standardised else self.sample.model_points
        if len(modes) < 2:
            return []
        spaced = points[:, :: max(1, points.shape[1] // 2000)].reshape(-1, points.shape[2])
        nearest = set(np.argmin([mode.squared_distance(spaced) for mode in modes], axis=0))
        lightest = special.logsumexp([mode.log_mass for mode in modes]) + math.log(_MIN_MISSED_MASS)
        return [mode for at, mode in enumerate(modes) if at not in nearest and mode.log_mass > lightest]

    def _missed_latent_modes(self) -> list[SampledMode]:
        """Give those with a fair share of the mass that a pilot chain found and the chains did not visit."""
        modes = self.target.latent_modes
        if len(modes) < 2:
            return []
        lightest = special.logsumexp([mode.log_mass for mode in modes]) + math.log(_MIN_MISSED_MASS)
        return [mode for mode in modes if mode.log_mass > lightest and not mode.is_reached_by(self.posterior.points)]

    def _unreached_tails(self) -> list[str]:
        """Scales at whose extreme draws the sampler nearly stops, so that what lies beyond stays unseen."""
        acceptance = self.sample.statistics["acceptance_rate"][:, 1:].ravel()  # of the step that leaves each draw
        count = max(int(_TAIL * len(acceptance)), int(20 / max(acceptance.mean(), 0.01) ** 2)) if len(acceptance) else 1
        if len(acceptance) < 10 * count:
            return []
        names = []
        for parameter, part in self.posterior.model.slices.items():
            if parameter.is_transformed and parameter.free_size <= MAX_ELEMENTS:
                values = self.posterior.points[:, :-1, part].reshape(len(acceptance), -1)
                order = np.argpartition(values, [count, -count], axis=0)
                at_ends = acceptance[np.array([order[:count], order[-count:]])].mean(axis=1)
                if (at_ends < _MIN_TAIL_ACCEPTANCE * acceptance.mean()).any():
                    names.append(parameter.name)
        return names

    def _coarse(self) -> list[str]:
        """Parameters whose draws take few, evenly spaced values, because floating point has no others there."""
        posterior = self.posterior
        if np.count_nonzero(np.diff(self.sample.points[:, :, 0])) < 100:
            return []
        rows, some = np.flatnonzero(posterior.is_parameter), np.s_[:: max(1, posterior.values.shape[2] // 100)]
        spaced = np.sort(posterior.values[rows, :, some].reshape(len(rows), -1))
        gaps = np.diff(spaced)
        finest = np.where(gaps > 0, gaps, np.inf).min(axis=1)
        spread = np.subtract(*np.quantile(spaced, [0.84, 0.16], axis=1)) / 2
        is_coarse = (finest > _COARSEST_GRID * spread) & np.isfinite(finest) & (spread > 0)
        names = [posterior.names[row] for row in rows[is_coarse]]
        # A grid so coarse that nearly all draws share one value shows only beside the unconstrained draws.
        for parameter, part in posterior.model.slices.items() if (spread == 0).any() else ():
            if parameter.is_transformed and parameter.node.size == parameter.free_size:
                points = posterior.points[:, some].reshape(-1, posterior.model.dimension)
                (values,) = posterior.model.evaluate([parameter.node], points)
                low, high = np.quantile(
                    np.hstack([values.reshape(len(points), -1), points[:, part]]), [0.16, 0.84], axis=0
                )
                is_still, is_still_unconstrained = np.split(low == high, 2)
                if (is_still & ~is_still_unconstrained & (np.abs(points[0, part]) < _SATURATED)).any():
                    names.append(parameter.name)
        return names
