"""Whether chains can be trusted; and if not, which parameter is the culprit and what would help."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from bayesd.analysis.diagnostics import energy_fraction
from bayesd.analysis.posterior import Posterior
from bayesd.errors import listed
from bayesd.graph.node import inputs_of
from bayesd.native.function import Function
from bayesd.sampling.modes import Survey
from bayesd.sampling.nuts_loop import MAX_DEPTH
from bayesd.schema import ResultWarning, WarningCode

MOST_R_HAT = 1.01
MOST_DIVERGENT = 0.01
LEAST_E_BFMI = 0.3
_NON_CENTRED = "write group effects as `z[group] ~ normal(0, 1)` and `a = mu + tau * z`, or the other way round"


class Verdict:
    def __init__(
        self,
        posterior: Posterior,
        statistics: dict[str, np.ndarray],
        density: Function,
        found: Survey,
        least_ess: float,
    ) -> None:
        self.posterior = posterior
        self.statistics = statistics
        self._found = found
        self._least_ess = least_ess
        measured = posterior.mixing
        self._ess = np.fmin(measured.ess_bulk, measured.ess_tail)
        self.r_hat = float(np.fmax.reduce(measured.r_hat))
        self.ess = float(np.nan_to_num(np.fmin.reduce(self._ess)))
        self.diverging = statistics.get("diverging", np.zeros(posterior.points.shape[:2], bool))
        self.divergent_share = float(self.diverging.mean())
        self.e_bfmi = energy_fraction(statistics["energy"]) if "energy" in statistics else np.empty(0)
        self.depth_hits = int((statistics.get("tree_depth", np.empty(0)) >= MAX_DEPTH).sum())
        with np.errstate(all="ignore"):
            self.runaways = self._runaways(density)
            self.mixing_faults = list(self._mixing_faults())
        self.converged = not self.mixing_faults and self.divergent_share <= MOST_DIVERGENT

    def warnings(self) -> list[ResultWarning]:
        with np.errstate(all="ignore"):
            found = [*self.mixing_faults, *self._geometry_faults(), *self._summary_faults()]
        return [ResultWarning(code=code, message=message) for code, message in found]

    def _worst(self, badness: np.ndarray, limit: float) -> list[str]:
        return [self.posterior.names[at] for at in np.argsort(-badness, kind="stable") if badness[at] > limit]

    def _parameters_with(self, is_flagged: np.ndarray) -> list[str]:
        return [parameter.name for parameter, part in self.posterior.model.slices.items() if is_flagged[part].any()]

    def _runaways(self, density: Function) -> list[str]:
        """Parameters held back only by rounding or overflow, which make an improper posterior look proper."""
        model = self.posterior.model
        if not model.improper_priors:
            return []
        points = self.posterior.points.reshape(-1, model.dimension)
        sizes = np.maximum(points.max(axis=0), -points.min(axis=0))
        largest = int(np.argmax(sizes))
        furthest = points[np.argmax(np.abs(points[:, largest]))]
        nudged = furthest.copy()
        nudged[largest] *= 1 + 1e-12
        if not abs(density(nudged)[0] - density(furthest)[0]) < 1 and np.ptp(points[:, largest]) > sizes[largest] / 100:
            return self._parameters_with(sizes > sizes[largest] / 1000)
        return [
            parameter.name
            for parameter, part in model.slices.items()
            if not parameter.distribution.is_proper and parameter.is_transformed and sizes[part].max() > 300
        ]

    def _mixing_faults(self) -> Iterator[tuple[WarningCode, str]]:
        points, model = self.posterior.points, self.posterior.model
        if points.shape[1] < 4:
            yield WarningCode.LOW_ESS, "There are too few draws to judge. Ask for more `draws` or `max_seconds`."
            return
        if stuck := self._parameters_with((np.ptp(points, axis=1) == 0).any(axis=0)):
            yield (
                WarningCode.STUCK,
                f"A chain never moved in {listed(stuck)}. Look for a jump or a wall in the density, or give a "
                f"`start`.{self._proposal_advice}",
            )
        disagreeing = self._worst(self.posterior.mixing.r_hat, MOST_R_HAT)
        missed = self._found.unvisited(points[:, :: max(1, points.shape[1] // 2000)].reshape(-1, points.shape[2]))
        if missed or (self.r_hat > 1.1 and len(self._found.modes) > 1):
            first, second = self._found.modes[0], (missed or self._found.modes)[-1]
            second = self._found.modes[1] if second is first else second
            apart = np.abs(first.position - second.position) / first.metric.scale
            yield (
                WarningCode.MULTIMODAL,
                f"The posterior has separate modes in {listed(self._parameters_with(apart >= apart.max() / 2))}, and "
                "the chains do not move between them, so the summaries weigh them wrongly. If they are mirror "
                "images, rule one out with a bound or with `ordered`.",
            )
        if disagreeing:
            yield (
                WarningCode.HIGH_R_HAT,
                f"The chains disagree or drift in {listed(disagreeing)}: R-hat is {self.r_hat:.3f}, and should be at "
                f"most {MOST_R_HAT}. Run longer; if it stays high, give firmer priors, or remove a parameter that the "
                "data cannot tell from another.",
            )
        improper = {term.name for term in model.improper_priors}
        adrift = [name for name in self._worst(self.posterior.mixing.r_hat, 1.1) if name.split("[")[0] in improper]
        if self.runaways or (adrift and len(self._found.modes) < 2):
            yield (
                WarningCode.IMPROPER_POSTERIOR,
                f"The posterior may be improper: the data seem not to pin down {listed(self.runaways or adrift)}, "
                "and neither does a flat prior. Give a proper prior, such as a wide normal.",
            )
        if self.ess < self._least_ess:
            yield (
                WarningCode.LOW_ESS,
                "The effective sample size of "
                f"{listed(self._worst(-self._ess, -self._least_ess) or self.posterior.names)} is {self.ess:.0f}, "
                f"below {self._least_ess:.0f}. Allow more `draws` or `max_seconds`.{self._proposal_advice}",
            )

    @property
    def _proposal_advice(self) -> str:
        if "energy" in self.statistics:
            return ""
        rate = self.statistics["acceptance_rate"].mean()
        misfit = "" if 0.05 < rate < 0.95 else f" {rate:.1%} of proposals were accepted: try another `proposal`."
        return f"{misfit} If the density is smooth, the `method` `nuts` needs far fewer steps."

    def _most_related(self, series: np.ndarray) -> str:
        """The parameters whose high or low draws go most closely with a statistic."""
        points = self.posterior.points.reshape(series.size, -1)
        deciles = np.quantile(points[:: max(1, len(points) // 500)], [0.1, 0.3, 0.7, 0.9], axis=0)
        # Unlike `@`, einsum does not first copy all the flags to floats.
        centred = series.ravel() - series.mean()
        relation = np.abs(sum(np.einsum("i,ij->j", centred, points > decile) for decile in deciles))
        names = self._parameters_with(relation >= relation.max() / 2)
        parameters = self.posterior.model.parameters
        governing = inputs_of(*(node for p in parameters if p.name in names for node in p.distribution.nodes))
        parents = [p.name for p in parameters if p.node in governing and p.name not in names]
        return listed(names) + (f" (whose prior depends on {listed(parents)})" if parents else "")

    @property
    def _is_hierarchical(self) -> bool:
        parameters = self.posterior.model.parameters
        return len(parameters) > 1 and any(parameter.node.size > 2 for parameter in parameters)

    def _geometry_faults(self) -> Iterator[tuple[WarningCode, str]]:
        if self.divergent_share:
            missed = "the result may be biased" if self.divergent_share > MOST_DIVERGENT else "the far tail may be thin"
            regroup = f", or {_NON_CENTRED}" if self._is_hierarchical else ""
            yield (
                WarningCode.DIVERGENCES,
                f"{self.diverging.sum()} of {self.diverging.size} draws diverged, mostly at extreme values of "
                f"{self._most_related(self.diverging)}, so {missed}. Raise `target_accept`{regroup}. "
                "If the density has a wall, make it a bound of the prior.",
            )
        if (self.e_bfmi < LEAST_E_BFMI).any():
            yield (
                WarningCode.LOW_E_BFMI,
                f"E-BFMI is {np.nanmin(self.e_bfmi):.2f}, below {LEAST_E_BFMI}: the tails of "
                f"{self._most_related(self.statistics['energy'])} are explored slowly. Give it a firmer prior"
                f"{f', or {_NON_CENTRED}' if self._is_hierarchical else ''}.",
            )
        if self.depth_hits > 0.05 * self.diverging.size:
            yield (
                WarningCode.TREE_DEPTH,
                f"{self.depth_hits} trajectories were cut short at {2**MAX_DEPTH - 1} steps, which makes sampling "
                f"slow, most of all for {listed(self._worst(-self._ess, -np.inf)[:1])}. Give it a firmer prior. "
                'If the density jumps, as at a change point, use "method": "metropolis". If a covariance is nearly '
                "singular, add a little to its diagonal and write `f = cholesky(K) @ z`.",
            )

    def _summary_faults(self) -> Iterator[tuple[WarningCode, str]]:
        measures, count = self.posterior.measures, self.diverging.size
        means = measures.mean
        if undefined := self._worst(1.0 * ~np.isfinite(means), 0):
            yield (
                WarningCode.UNDEFINED_QUANTITY,
                f"{listed(undefined)} is not finite in some draws, so parts of its summary are null. Look for a "
                "division by zero, or a log or sqrt of a negative number.",
            )
        # With a finite variance, no one of many draws carries a large part of it.
        furthest = np.maximum(measures.highest - means, means - measures.lowest)
        shares = np.square(furthest / measures.sd) / (count - 1)
        shares = np.where((self._ess > 0) & ~measures.is_yes_or_no, shares, 0)
        if count >= 1000 and (heavy := self._worst(shares, 0.15)):
            yield (
                WarningCode.HEAVY_TAILS,
                f"{listed(heavy)} has such heavy tails that its mean, sd and mcse are unreliable, and may not exist. "
                "Use its median and interval.",
            )
