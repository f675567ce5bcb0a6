"""The adaptation policy: the parameterization, where chains start, and what to change when their draws are poor."""

from collections.abc import Callable
from typing import Any

import numpy as np

from bayesd.compiler.graph.program import work_of
from bayesd.compiler.model.model import Model
from bayesd.core.draws import Draws
from bayesd.execution.context import RunContext
from bayesd.execution.runtime import Phase
from bayesd.inference.effects.parameterization import Parameterization, standardised
from bayesd.inference.effects.shears import Shear
from bayesd.inference.sampling.chain import Chain, Start, stranded
from bayesd.inference.sampling.jumps import JumpingChain
from bayesd.inference.sampling.latent_modes import find_latent_modes
from bayesd.inference.sampling.metric import Metric
from bayesd.inference.sampling.metropolis import MetropolisChain
from bayesd.inference.sampling.mixture_chain import MixtureChain
from bayesd.inference.sampling.nuts import NutsChain
from bayesd.inference.sampling.pilot import refer_to_mean
from bayesd.inference.sampling.sample import Sample
from bayesd.inference.sampling.schema import McmcRequest, Method
from bayesd.inference.sampling.stopping import FIRST_DRAWS
from bayesd.inference.sampling.straightened import Straightened, shears_of
from bayesd.inference.sampling.tails import NO_SLOWDOWN
from bayesd.inference.sampling.target import Target
from bayesd.inference.sampling.unordered import Unordered
from bayesd.inference.sampling.verdict import Verdict

SAMPLERS: dict[Method, type[NutsChain | MetropolisChain]] = {"nuts": NutsChain, "metropolis": MetropolisChain}
# Each is tried if the one before has no usable point, loses too many digits, or is too simple for the posterior.
_PARAMETERIZATIONS: tuple[Callable[[Model], Parameterization], ...] = (
    lambda model: standardised(model, with_lone_mean=False),
    standardised,
    lambda model: standardised(model, may_integrate=False),
    lambda model: standardised(model, may_integrate=False, with_coefficients=False),
    Parameterization,
    Unordered,  # only where it is chosen
)
_AS_WRITTEN, _UNORDERED = map(_PARAMETERIZATIONS.index, (Parameterization, Unordered))
# Shares of `max_seconds` after which a stage must make do with what it has.
_SEARCH_UNTIL = 0.25
_READAPT_UNTIL = 0.3
_MAX_EFFORT = 2
_GRADIENTS_A_DRAW = 6  # in an easy posterior
_POOR_ESS_PER_DRAW = 0.1
_COSTLY_STANDARDISING = 5  # times the work of the density as it is written
_SAMPLED_BROAD_MODES = 3
_R_HAT_OF_SEPARATE_CHAINS = 1.2
_MAX_STRAIGHTENINGS = 2  # the second sees more of the ridge
_SAVED = (
    "rng",
    "straightenings_left",
    "effort",
    "slowdown",
    "chains",
    "discarded_evaluations",
    "ess_per_draw_without_jumps",
)


class Adaptation:
    """Provides a run's `target` and `chains`, and replaces or re-adapts them. `earlier` draws are to be continued."""

    target: Target

    def __init__(
        self, request: McmcRequest, context: RunContext, model: Model, rng: np.random.Generator, earlier: Draws | None
    ) -> None:
        self.request, self.context, self.model, self.rng, self.earlier = request, context, model, rng, earlier
        self.sampler = SAMPLERS[request.method]
        self.chains: list[Chain] = []
        self.effort = 0  # how often these chains have been re-adapted
        self.slowdown = NO_SLOWDOWN  # the worst that Metropolis chains have shown, also in discarded draws
        self.ess_per_draw_without_jumps = 0.0  # once jumps have replaced chains that visited every mode
        self.discarded_evaluations = 0  # by chains that have been replaced
        # An index of _PARAMETERIZATIONS. A covariance that the request proposes is meant for the model as written.
        has_covariance = request.proposal and request.proposal.covariance
        self.parameterization = _AS_WRITTEN if has_covariance else int(not self._may_readapt)
        self.shears: list[Shear] = []  # if there are any, they take the place of the parameterization
        self.straightenings_left = _MAX_STRAIGHTENINGS if self.sampler.needs_gradient else 0

    @property
    def _may_readapt(self) -> bool:
        return self.request.warmup is None and not self.earlier

    @property
    def evaluations(self) -> int:
        """Count the chains' evaluations, warm-up included."""
        return self.discarded_evaluations + sum(chain.evaluations for chain in self.chains)

    def state(self) -> dict[str, Any]:
        return {field: getattr(self, field) for field in _SAVED} | {"target": self.target.state()}

    def restore(self, state: dict[str, Any]) -> None:
        """The target must have been compiled, in the parameterization that the state was saved in."""
        self.target.restore(state.pop("target"))
        vars(self).update(state)

    def compile(self) -> None:
        with self.context.phase(Phase.COMPILE):
            model = self.model
            space = (
                Straightened(model, self.shears) if self.shears else _PARAMETERIZATIONS[self.parameterization](model)
            )
            request, engine = self.request, self.context.runtime.engine
            gradients = _GRADIENTS_A_DRAW * request.chains * (request.draws or request.target_ess) * (request.thin or 1)
            self.target = Target(space, engine, int(gradients), needs_gradient=self.sampler.needs_gradient)
        self.context.assist = self.target.density.assist

    def start(self, *, may_unorder: bool = True) -> None:
        """Start the chains, in the first parameterization that works."""
        self.compile()
        self.ess_per_draw_without_jumps = 0.0
        until = _SEARCH_UNTIL + self.context.time_used * bool(self.chains)  # a new start gets its own share
        with self.context.phase(Phase.WARMUP):
            has_started = self.context.each([self._start_chains], until)[0]
        if not has_started:
            self.parameterization += 1
            self.start(may_unorder=may_unorder)
        elif may_unorder and self._may_unorder and Unordered.suits(self.model):
            self._start_unordered()

    @property
    def _may_unorder(self) -> bool:
        is_plain = self.sampler.needs_gradient and not self.target.space.standardised
        return self._may_readapt and is_plain and len(self.target.modes.important) > 1

    def _start_unordered(self) -> None:
        self.parameterization = _UNORDERED
        points = np.array([start.position for start in self.target.starts(self.request.chains, self.rng)])
        self._recompile()
        self._replace_chains([self._new_chain(Start(point)) for point in self.target.from_model(points)])

    def _recompile(self) -> None:
        """The modes stay known, so that the verdict can tell whether the chains visit them all."""
        before = self.target
        self.compile()
        self.target.modes, self.target.evaluations = before.modes, before.evaluations

    def _shears_for(self, sample: Sample) -> list[Shear]:
        target = self.target
        is_plain = not (target.space.standardised or target.latent_modes or self.parameterization == _UNORDERED)
        if not (self.straightenings_left and is_plain) or len(target.modes.important) > 1:
            return []
        with self.context.phase(Phase.WARMUP):
            return shears_of(target, sample.model_points)

    def _go_on_with(self, shears: list[Shear], sample: Sample) -> None:
        """Each chain goes on from its last draw, in the new coordinates."""
        self.shears, self.straightenings_left = shears, self.straightenings_left - 1 if shears else 0
        self._recompile()
        points = np.array([self.target.from_model(chain) for chain in sample.model_points])
        metric = Metric.diagonal(np.concatenate(points).std(axis=0))
        self._replace_chains([self._new_chain(Start(chain[-1], metric)) for chain in points])

    def _start_chains(self) -> bool:
        request, target = self.request, self.target
        count = max(request.chains, 16 if target.density.dimension <= 30 else 8)
        points, values = target.dispersed_points(request.start, count, self.rng)
        if not target.find_modes(points, values, self.rng, request.max_seconds, self.context.stop):
            return False
        find_latent_modes(target, points[np.argsort(-values)], self.rng, request.max_seconds, self.context.stop)
        if self.sampler.needs_gradient:
            refer_to_mean(target, self.rng, self.context.stop)
        starts = target.starts(request.chains, self.rng)
        if self.earlier:
            last_draws = target.from_model(self.model.points_of(self.earlier, np.s_[-1:])[:, 0])
            for start, last_draw, is_usable in zip(starts, last_draws, target.is_usable(last_draws), strict=True):
                start.position = last_draw if is_usable else start.position
        self._replace_chains([self._new_chain(start) for start in starts])
        # Without re-adaptation, chains that turn out not to cross between the modes could not be replaced later.
        if self._may_jump and (not self._may_readapt or target.modes.has_distant_rival):
            self._replace_chains(self._jumping_chains())
        return True

    def _new_chain(self, start: Start) -> Chain:
        if isinstance(space := self.target.space, Unordered):
            return MixtureChain(space, self.target.density, start, self.rng, self.request)
        return self.sampler(self.model, self.target.density, start, self.rng, self.request)

    @property
    def _may_jump(self) -> bool:
        modes = self.target.modes
        is_covered = modes.is_complete or (self.target.periodic_axes and not modes.unresolved_axes)
        return len(modes.important) > 1 and bool(is_covered) and not isinstance(self.chains[0], JumpingChain)

    def _jumping_chains(self) -> list[Chain]:
        modes, redraws = self.target.modes.important, self.target.redraws(self.rng)
        if len(redraws) == 1:
            modes = [mode for at, mode in enumerate(modes) if at < _SAMPLED_BROAD_MODES or not redraws[0].reaches(mode)]
        orientations = self.target.orientations(modes)
        chains: list[Chain] = []
        for number in range(self.request.chains):
            rotated = modes[number % len(modes) :] + modes[: number % len(modes)]
            within = [self._new_chain(self.target.start_near(mode, self.rng)) for mode in rotated]
            chains.append(JumpingChain(within, rotated, np.roll(orientations, -number, axis=0), redraws, self.rng))
        return chains

    def _replace_chains(self, chains: list[Chain]) -> None:
        self.discarded_evaluations += sum(chain.evaluations for chain in self.chains)
        self.chains, self.effort, self.slowdown = chains, 0, NO_SLOWDOWN
        for chain in chains:
            chain.begin_warmup()

    def readapt(self, verdict: Verdict) -> bool:
        """Return to warm-up if the draws show that it was not enough, and say whether it did.

        A brief warm-up suits most models, so the longer and more careful ones are kept for those that need them.
        """
        if not self.sampler.needs_gradient:
            self.slowdown = verdict.slowdown
        if self.context.time_used > _READAPT_UNTIL or verdict.runaways:
            return False
        is_rough = (
            verdict.diverging.any()
            or verdict.unreached_tails
            or verdict.ess < _POOR_ESS_PER_DRAW * verdict.diverging.size
        )
        if not verdict.sample.is_exact or (self.target.space.omits_mean and is_rough):
            self.parameterization += 1
            self.start()
            return True
        if not self._may_readapt:
            return False
        ess_per_draw = verdict.ess / verdict.diverging.size
        is_poor = ess_per_draw < _POOR_ESS_PER_DRAW or verdict.has_high_curvature
        if is_poor and self._is_cheaper_as_written:
            self.parameterization = _AS_WRITTEN
            self.start()
            return True
        if verdict.sample.has_jumped and ess_per_draw < self.ess_per_draw_without_jumps and not verdict.converged:
            # The modes were shallow, and a single sampler moves among them more freely.
            self._replace_chains([self._new_chain(it) for it in self.target.starts(self.request.chains, self.rng)])
            return True
        are_apart = verdict.missed_modes or verdict.r_hat > _R_HAT_OF_SEPARATE_CHAINS
        if are_apart and self.parameterization == _UNORDERED:
            self.parameterization = _AS_WRITTEN
            self.start(may_unorder=False)
            return True
        may_jump = self._may_jump and self.parameterization != _UNORDERED and not self.ess_per_draw_without_jumps
        if may_jump and (verdict.missed_modes or verdict.r_hat > 1.05):
            self.ess_per_draw_without_jumps = 0.0 if verdict.missed_modes else ess_per_draw
            self._replace_chains(self._jumping_chains())
            return True
        shears = self._shears_for(verdict.sample) if is_poor and not verdict.converged else []
        if shears or (self.shears and verdict.has_high_curvature):  # those that leave divergences are given up
            self._go_on_with(shears, verdict.sample)
            return True
        is_slow = verdict.r_hat > 1.1 and verdict.sample.points.shape[1] >= FIRST_DRAWS
        # A new warm-up that changes nothing must not make the run forget its rare visits to a difficult tail: it
        # would then end on whichever stretch of draws happened to have none.
        needs_care = verdict.has_high_curvature and self.sampler.needs_gradient
        if self.effort == _MAX_EFFORT or not (needs_care or is_slow):
            return False
        self.effort += 1
        self._restart_stranded(verdict.sample)
        for chain in self.chains:
            if needs_care:
                chain.take_more_care()
            chain.begin_warmup(self.effort)
        return True

    @property
    def _is_cheaper_as_written(self) -> bool:
        """Effects that are non-centred already need not be standardised, which may take most of a gradient."""
        space = self.target.space
        if not space.standardised or space.integrated_size or any(it.is_centred for it in space.standardised):
            return False
        return work_of([space.log_density]) > _COSTLY_STANDARDISING * work_of(
            [Parameterization(self.model).log_density]
        )

    def _restart_stranded(self, sample: Sample) -> None:
        """Move each chain that is stuck in a mode of negligible mass to a draw of the best chain."""
        lost, best = stranded(sample.points, sample.statistics["lp"])
        for at in lost if not sample.has_jumped else ():
            self.discarded_evaluations += self.chains[at].evaluations
            self.chains[at] = self._new_chain(Start(self.rng.choice(sample.points[best]), self.chains[best].metric))
