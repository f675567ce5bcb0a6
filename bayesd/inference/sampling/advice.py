"""A verdict in words: which parameter is the culprit, and what would help in this model."""

from collections.abc import Iterator

import numpy as np

from bayesd.compiler.graph.node import inputs_of
from bayesd.core.errors import listed
from bayesd.core.schema import ResultWarning, WarningCode
from bayesd.inference.effects.nonlinearity import factors
from bayesd.inference.modes.search import Modes
from bayesd.inference.sampling.nuts_loop import MAX_DEPTH
from bayesd.inference.sampling.schema import McmcRequest
from bayesd.inference.sampling.verdict import MAX_R_HAT, Verdict

_MIN_E_BFMI = 0.3
_LABEL_SWITCHING = (
    "The labels of the components can switch, which leaves the fit as it is but makes each one's summary "
    "meaningless. Put them in order, as in `mu[2] ~ ordered(normal(0, 10))`."
)
_Faults = Iterator[tuple[WarningCode, str]]


@np.errstate(all="ignore")
def warnings_of(verdict: Verdict, request: McmcRequest) -> list[ResultWarning]:
    advice = _Advice(verdict, request)
    found = [
        *(list(advice.latent_modes()) or advice.modes()),
        *advice.mixing(),
        *advice.geometry(),
        *advice.summaries(),
    ]
    return [ResultWarning(code=code, message=message) for code, message in found]


class _Advice:
    def __init__(self, verdict: Verdict, request: McmcRequest) -> None:
        self.verdict, self.request = verdict, request
        self.posterior, self.model = verdict.posterior, verdict.posterior.model
        self.statistics = verdict.sample.statistics

    def _on_axes(self, axes: np.ndarray | list[int]) -> str:
        """The parameters behind these coordinates of the chains."""
        space = self.verdict.target.space
        hyper = space.hyper_axes[[axis for axis in axes if axis < space.hyper_size]]
        names = self.verdict.parameters_with(np.isin(np.arange(self.model.dimension), hyper))
        return listed(names or [parameter.name for parameter in space.standardised])

    def latent_modes(self) -> _Faults:
        verdict, modes = self.verdict, self.verdict.target.latent_modes
        if verdict.missed_latent_modes:
            missed = verdict.missed_latent_modes[0]
            separations = missed.separations(next(mode for mode in modes if mode is not missed))
            remedy = "To keep one, narrow the prior to it."
            if self.model.has_components:
                remedy = _LABEL_SWITCHING
            elif factors(self.model):
                remedy = (
                    "The sign of a latent factor is not identified. Give a positive prior, such as `half_normal`, to "
                    "the loading of an item that measures the factor well."
                )
            yield (
                WarningCode.MULTIMODAL,
                "The posterior has separate modes in "
                f"{listed(verdict.parameters_with(separations > separations.max() / 2))}. The chains did not visit "
                f"one that holds a fair share of the mass, so the summaries leave it out. {remedy}",
            )
        elif verdict.target.has_unchecked_factors:
            yield (
                WarningCode.MULTIMODAL,
                "There was no time to compare the fit with the one in which a latent factor has the opposite sign, so "
                "the loadings may have the wrong signs. Raise `max_seconds`.",
            )

    def modes(self) -> _Faults:
        verdict, modes = self.verdict, self.verdict.target.modes
        if modes.unresolved_axes:
            yield (
                WarningCode.MULTIMODAL,
                f"The posterior has too many narrow peaks in {self._on_axes(modes.unresolved_axes)} to try them all, "
                "so the highest may have been missed. Narrow its prior or raise `max_seconds`. For a period, count "
                "time from the middle of the data.",
            )
        important = modes.important
        is_apart = verdict.missed_modes or verdict.may_lack_modes or verdict.r_hat > 1.1
        if len(important) < 2 or not (is_apart or verdict.sample.has_jumped):
            return
        where = self._on_axes(Modes(important).separating_axes())
        is_mirrored = abs(important[0].log_mass - important[1].log_mass) < 0.01
        advice = (
            "They look like mirror images: rule all but one out with a bound or with `ordered`."
            if is_mirrored
            else "To keep one, narrow the prior to it."
        )
        if is_mirrored and self.model.has_components:
            advice = _LABEL_SWITCHING
        if is_apart:
            yield (
                WarningCode.MULTIMODAL,
                f"The posterior has separate modes in {where}, and they could not all be sampled in proportion, so the "
                f'summaries weigh them wrongly. {advice} A job of "kind": "evidence" may be able to weigh them.',
            )
        else:
            yield (
                WarningCode.MULTIMODAL,
                f"The posterior has separate modes in {where}, which were sampled in proportion. A mean or a median "
                f"may lie between them: read `hdi`. {advice}",
            )

    def mixing(self) -> _Faults:
        verdict = self.verdict
        if verdict.has_too_few:
            yield WarningCode.LOW_ESS, "There are too few draws to judge. Ask for more `draws` or `max_seconds`."
            return
        if verdict.stuck:
            yield (
                WarningCode.STUCK,
                f"A chain never moved in {listed(verdict.stuck)}. Look for a jump or a wall in the density, or give a "
                f"`start`.{self._proposal_advice}",
            )
        if verdict.coarse or not verdict.sample.is_exact:
            yield (
                WarningCode.LOST_PRECISION,
                f"Rounding has distorted the draws of {listed(verdict.coarse) or self._on_axes([])}. Bring its bounds "
                "nearer to the answer, or subtract a large offset from the data.",
            )
        if verdict.disagreeing:
            yield (
                WarningCode.HIGH_R_HAT,
                f"The chains disagree or drift in {listed(verdict.disagreeing)}: R-hat is {verdict.r_hat:.4g}, and "
                f"should be at most {MAX_R_HAT}. Run longer; if it stays high, give firmer priors, or remove a "
                "parameter that the data cannot tell from another.",
            )
        improper = {it.name for it in self.model.parameters if not it.effective_prior.is_proper}
        adrift = [name for name in verdict.worst(self.posterior.mixing.r_hat, 1.1) if name.split("[")[0] in improper]
        if verdict.runaways or (adrift and len(verdict.target.modes.important) < 2):
            yield (
                WarningCode.IMPROPER_POSTERIOR,
                f"The posterior may be improper: the data seem not to pin down {listed(verdict.runaways or adrift)}, "
                "and neither does a flat prior. Give a proper prior, such as a wide normal.",
            )
        if verdict.ess < verdict.least_ess:
            slowest = verdict.worst(-verdict.each_ess, -verdict.least_ess) or self.posterior.names
            reason = ""
            if verdict.slowdown.factor > 1:
                reason = f", which is needed because the chains move slowly in a tail of `{verdict.slowdown.parameter}`"
            yield (
                WarningCode.LOW_ESS,
                f"The effective sample size of {listed(slowest)} is {verdict.ess:.0f}, below {verdict.least_ess:.0f}"
                f"{reason}. Allow more `draws` or `max_seconds`.{self._proposal_advice}",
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
        step = max(1, self.posterior.points.size // 2**24)
        points, series = self.posterior.points[:, ::step].reshape(-1, self.model.dimension), series[:, ::step]
        deciles = np.quantile(points[:: max(1, len(points) // 500)], [0.1, 0.3, 0.7, 0.9], axis=0)
        # Unlike `@`, einsum does not first copy all the flags to floats.
        centred = series.ravel() - series.mean()
        relation = np.abs(sum(np.einsum("i,ij->j", centred, points > decile) for decile in deciles))
        names, parameters = self.verdict.parameters_with(relation >= relation.max() / 2), self.model.parameters
        named = [p for p in parameters if p.name in names]
        governing = inputs_of(*(node for p in named for node in p.distribution.nodes))
        for term in (term for term in self.model.priors + self.model.likelihoods if not term.distribution):
            own = inputs_of(term.pointwise)
            governing |= own if any(p.node in own and not p.distribution.is_proper for p in named) else set()
        parents = [p.name for p in parameters if p.node in governing and p.name not in names]
        return listed(names) + (f" (whose prior depends on {listed(parents)})" if parents else "")

    @property
    def _remedy_for_curvature(self) -> str:
        """Only what the sampler has not tried by itself, and only what the model does not do already."""
        request, standardised = self.request, self.verdict.target.space.standardised
        remedies = ["Give it a firmer prior, which for a scale means one that keeps away from zero."]
        if request.method == "metropolis":
            remedies.append("If the density is smooth, use the `method` `nuts`.")
        elif fixed := [name for name in ("warmup", "target_accept") if getattr(request, name) is not None]:
            remedies.insert(0, f"Leave out {listed(fixed)}, so that the sampler can take more care by itself.")
        for parameter in self.model.parameters:
            has_no_prior = not parameter.effective_prior.is_proper and any(
                not t.distribution for t in self.model.priors + self.model.likelihoods
            )
            if (
                parameter.node.size > 2
                and parameter not in standardised
                and (has_no_prior or inputs_of(*parameter.distribution.nodes))
            ):
                remedies.append(
                    f"Or build `{parameter.name}` from a standard normal `z`: as `mu + tau * z`, or for a random "
                    "walk as "
                    "`start + cumsum(tau * z)`."
                )
                break
        return " ".join(remedies)

    def geometry(self) -> _Faults:
        verdict, diverging = self.verdict, self.verdict.diverging
        if count := diverging.sum():
            missed = "the result may be biased" if count > verdict.tolerated_divergences else "the far tail may be thin"
            yield (
                WarningCode.DIVERGENCES,
                f"{count} of {diverging.size} draws diverged, mostly at extreme values of "
                f"{self._most_related(diverging)}, so {missed}. {self._remedy_for_curvature} If the density has a "
                "wall, make it a bound of the prior.",
            )
        if verdict.unreached_tails:
            yield (
                WarningCode.UNREACHED_TAIL,
                f"The chains nearly stop at the most extreme draws of {listed(verdict.unreached_tails)}, so its "
                f"interval is probably too short at that end. {self._remedy_for_curvature}",
            )
        if (verdict.e_bfmi < _MIN_E_BFMI).any():
            yield (
                WarningCode.LOW_E_BFMI,
                f"E-BFMI is {np.nanmin(verdict.e_bfmi):.2f}, below {_MIN_E_BFMI}: the tails of "
                f"{self._most_related(self.statistics['energy'])} are explored slowly. Give it a firmer prior.",
            )
        if verdict.depth_hits > 0.05 * diverging.size:
            slowest = verdict.worst(-verdict.each_ess, -np.inf) or self.posterior.names
            yield (
                WarningCode.TREE_DEPTH,
                f"{verdict.depth_hits} trajectories were cut short at {2**MAX_DEPTH - 1} steps, which makes sampling "
                f"slow, most of all for {listed(slowest[:1])}. Give it a firmer prior. "
                'If the density jumps, as at a change point, use "method": "metropolis". If a covariance is nearly '
                "singular, add a little to its diagonal and write `f = cholesky(K) @ z`.",
            )

    def summaries(self) -> _Faults:
        verdict, measures, count = self.verdict, self.posterior.measures, self.verdict.diverging.size
        means = measures.mean
        if undefined := verdict.worst(1.0 * ~np.isfinite(means), 0):
            yield (
                WarningCode.UNDEFINED_QUANTITY,
                f"{listed(undefined)} is not finite in some draws, so parts of its summary are null. Look for a "
                "division by zero, or a log or sqrt of a negative number.",
            )
        # With a finite variance, no one of many draws carries a large part of it.
        furthest = np.maximum(measures.highest - means, means - measures.lowest)
        shares = np.square(furthest / measures.sd) / (count - 1)
        is_discrete = np.isin(self.posterior.names, list(self.posterior.probabilities))
        shares = np.where((verdict.each_ess > 0) & ~measures.is_yes_or_no & ~is_discrete, shares, 0)
        if count >= 1000 and (heavy := verdict.worst(shares, 0.15)):
            yield (
                WarningCode.HEAVY_TAILS,
                f"{listed(heavy)} has such heavy tails that its mean, sd and mcse are unreliable, and may not exist. "
                "Use its median and interval.",
            )
