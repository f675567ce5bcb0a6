"""An MCMC run from start to verdict: compile, find starts, warm up, and sample until there is reason to stop."""

import math
import time

import numpy as np

from bayesd.compiler.model.model import Model
from bayesd.core.draws import Draws
from bayesd.core.limits import LIMITS
from bayesd.core.long_run import StopReason, random_seed
from bayesd.execution.context import RunContext
from bayesd.execution.runtime import Phase
from bayesd.inference.effects.parameterization import Parameterization, standardised
from bayesd.inference.sampling.advice import warnings_of
from bayesd.inference.sampling.chain import Chain, Start, stranded
from bayesd.inference.sampling.jumps import JumpingChain
from bayesd.inference.sampling.metropolis import MetropolisChain
from bayesd.inference.sampling.nuts import NutsChain
from bayesd.inference.sampling.pilot import refer_to_mean
from bayesd.inference.sampling.sample import Sample
from bayesd.inference.sampling.schema import Diagnostics, McmcRequest, McmcResult, Method
from bayesd.inference.sampling.target import Target
from bayesd.inference.sampling.verdict import MAX_R_HAT, Verdict
from bayesd.posterior.posterior import Posterior, seconds_to_summarise, values_per_draw

FIRST_DRAWS = 500
_STATISTICS_PER_DRAW = 7
SAMPLERS: dict[Method, type[NutsChain | MetropolisChain]] = {"nuts": NutsChain, "metropolis": MetropolisChain}
# Each is tried if the one before has no usable point, loses too many digits, or is too plain for the posterior.
_PARAMETERIZATIONS = (
    lambda model: standardised(model, with_lone_mean=False),
    standardised,
    lambda model: standardised(model, may_integrate=False),
    lambda model: standardised(model, may_integrate=False, with_coefficients=False),
    Parameterization,
)
# Shares of `max_seconds` after which a stage must make do with what it has.
_SEARCH_UNTIL = 0.25
_WARMUP_UNTIL = 0.6
_RETRY_UNTIL = 0.3
_MAX_EFFORT = 2
_SAMPLED_BROAD_MODES = 3
_MIN_ESS_OF_FIXED_DRAWS = 400
_POOR_ESS = 100  # below this, the draws are of no use unless the run can go on to its target
_SAVED = ("rng", "effort", "history", "wanted", "chains", "spent")


def most_draws(model: Model, chains: int) -> int:
    return LIMITS.max_stored_values // (chains * (values_per_draw(model) + _STATISTICS_PER_DRAW))


class McmcRun:
    target: Target

    def __init__(self, request: McmcRequest, context: RunContext, model: Model, earlier: Draws | None = None) -> None:
        self.request, self.context, self.model, self.earlier = request, context, model, earlier
        self.seed = random_seed() if request.seed is None else request.seed
        self.earlier_rows = earlier.shape[1] if earlier else 0
        # Chains that were given the same random numbers again would soon repeat their earlier draws.
        self.rng = np.random.default_rng([self.seed, self.earlier_rows] if earlier else self.seed)
        self.sampler = SAMPLERS[request.method]
        self.chains: list[Chain] = []
        self.wanted = 0  # draws a chain, at which the run is next judged
        self.effort = 0
        self.history: list[tuple[int, float]] = []  # draws and ESS, since the last warm-up
        self.spent = 0  # evaluations by chains that have been replaced
        self.seconds_a_draw = seconds_to_summarise(model)
        # A covariance that the request proposes is meant for the model's own coordinates.
        self.coordinates = -1 if request.proposal and request.proposal.covariance else int(not self._may_retry)

    @property
    def _may_retry(self) -> bool:
        return self.request.warmup is None and not self.earlier

    def _compile(self) -> None:
        with self.context.phase(Phase.COMPILE):
            space = _PARAMETERIZATIONS[self.coordinates](self.model)
            self.target = Target(space, self.context.runtime.engine, needs_gradient=self.sampler.needs_gradient)
        self.context.assist = self.target.density.assist
        self.context.journal.keep(f"coordinates {self.seed}", lambda: self.coordinates)
        self.context.journal.keep(f"chains {self.seed}", self._state, self._shared)

    @property
    def _shared(self) -> dict[str, object]:
        return {"model": self.model, "density": self.target.density, "request": self.request}

    def _state(self) -> dict[str, object]:
        return {field: getattr(self, field) for field in _SAVED} | {"target": self.target.state()}

    def _resume(self) -> bool:
        if (coordinates := self.context.journal.recall(f"coordinates {self.seed}")) is None:
            return False
        self.coordinates = coordinates
        self._compile()
        state = self.context.journal.recall(f"chains {self.seed}", self._shared)
        self.target.restore(state.pop("target"))
        vars(self).update(state)
        return True

    def _start(self) -> None:
        """Start the chains, in the first coordinates that work."""
        self._compile()
        with self.context.phase(Phase.WARMUP):
            has_begun = self.context.each([self._begin], _SEARCH_UNTIL)[0]
        if not has_begun:
            self.coordinates += 1
            self._start()

    def _begin(self) -> bool:
        request, target = self.request, self.target
        count = max(request.chains, 16 if target.density.dimension <= 30 else 8)
        if not target.find_modes(request.start, count, self.rng, request.max_seconds, self.context.stop):
            return False
        if self.sampler.needs_gradient:
            refer_to_mean(target, self.rng, self.context.stop)
        starts = target.starts(request.chains, self.rng)
        if self.earlier:
            lasts = target.from_model(self.model.points_of(self.earlier, np.s_[-1:])[:, 0])
            for start, last, is_usable in zip(starts, lasts, target.is_usable(lasts), strict=True):
                start.position = last if is_usable else start.position
        self._replace_chains([self._chain(start) for start in starts])
        # Some chains cannot be started again if they turn out not to cross between the modes.
        if self._may_jump and (not self._may_retry or target.modes.has_distant_rival):
            self._replace_chains(self._jumping_chains())
        return True

    def _chain(self, start: Start) -> Chain:
        return self.sampler(self.model, self.target.density, start, self.rng, self.request)

    @property
    def _may_jump(self) -> bool:
        modes = self.target.modes
        is_covered = modes.is_complete or (self.target.periodic_axes and not modes.unresolved_axes)
        return len(modes.important) > 1 and bool(is_covered) and not isinstance(self.chains[0], JumpingChain)

    def _jumping_chains(self) -> list[Chain]:
        modes, redraws, chains = self.target.modes.important, self.target.redraws(self.rng), []
        if len(redraws) == 1:
            modes = [m for at, m in enumerate(modes) if at < _SAMPLED_BROAD_MODES or not redraws[0].reaches(m)]
        for number in range(self.request.chains):
            turned = modes[number % len(modes) :] + modes[: number % len(modes)]
            within = [self._chain(self.target.start_near(mode, self.rng)) for mode in turned]
            chains.append(JumpingChain(within, turned, redraws, self.rng))
        return list(chains)

    def _replace_chains(self, chains: list[Chain]) -> None:
        self.spent += sum(chain.evaluations for chain in self.chains)
        self.chains, self.effort, self.history, self.wanted = chains, 0, [], self._first_draws
        for chain in chains:
            chain.begin_warmup()

    @property
    def _most_draws(self) -> int:
        return most_draws(self.model, self.request.chains)

    @property
    def _first_draws(self) -> int:
        request = self.request
        planned = self.earlier_rows + max(FIRST_DRAWS, math.ceil(request.target_ess / request.chains))
        return request.draws or min(planned, self._most_draws)

    @property
    def evaluations(self) -> int:
        """Count the chains' evaluations, warm-up included."""
        return self.spent + sum(chain.evaluations for chain in self.chains)

    def _make_room(self) -> None:
        for chain in self.chains:
            chain.end_warmup()
            chain.want(self.wanted)
        if self.earlier and not self.chains[0].block.steps_done:
            for number, points in enumerate(self.model.points_of(self.earlier)):
                statistics = {name: values[number] for name, values in self.earlier.statistics.items()}
                self.chains[number].follow_on(self.target.from_model(points), statistics)

    def _progress(self) -> float:
        """A tenth is warm-up. Without a set number of draws, the ESS so far foretells how many it will take."""
        if not all(chain.is_warm for chain in self.chains):
            return 0.1 * min(min(chain.warmup_steps for chain in self.chains) / (self.request.warmup or 500), 1)
        needed = self.request.draws or 2 * FIRST_DRAWS
        if self.history and not self.request.draws:
            draws, ess = self.history[-1]
            needed = max(int(draws * self.request.target_ess / max(ess, 1)), len(self.chains[0].block.draws))
        return 0.1 + 0.9 * min(chain.block.rows_done for chain in self.chains) / needed

    def _seconds_to_finish(self) -> float:
        return self.seconds_a_draw * sum(chain.block.rows_done for chain in self.chains if chain.is_warm)

    def sample(self) -> tuple[Verdict, StopReason]:
        context = self.context
        if not self._resume():
            self._start()
        context.progress, context.reserved_seconds = self._progress, self._seconds_to_finish
        while True:
            with context.phase(Phase.WARMUP):
                context.in_turns([chain.advance for chain in self.chains if not chain.is_warm], _WARMUP_UNTIL)
            with context.phase(Phase.SAMPLING):
                self._make_room()
                is_complete = context.in_turns([chain.advance for chain in self.chains])
            with context.phase(Phase.SUMMARY):
                verdict = context.each([self._judge], math.inf)[0]
            self.history.append((self.wanted, verdict.ess))
            if not is_complete:
                return verdict, StopReason.MAX_SECONDS
            if self._try_again(verdict):
                context.start_again()
            elif reason := self._reason_to_stop(verdict):
                return verdict, reason
            else:
                growth = min(max(1.2 * self.request.target_ess / max(verdict.ess, 1), 1.5), 4)
                self.wanted = min(2 * math.ceil(self.wanted * growth / 2), self._most_draws)
            del verdict  # it holds copies of the draws

    def _judge(self) -> Verdict:
        request, started = self.request, time.perf_counter()
        sample = Sample.of(self.chains, self.target, self.seed)
        if self.earlier and sample.points.shape[1] >= self.earlier_rows:
            sample.model_points[:, : self.earlier_rows] = self.model.points_of(self.earlier)
        threads = self.context.runtime.threads
        posterior = Posterior(self.model, sample.model_points, request.level, threads, self.seed, self.earlier)
        least_ess = min(request.target_ess, _MIN_ESS_OF_FIXED_DRAWS) if request.draws else request.target_ess
        verdict = Verdict(posterior, sample, self.target, least_ess)
        # Judging is about half of the work that is left once the chains have stopped.
        measured = 2 * (time.perf_counter() - started) / sample.statistics["lp"].size
        self.seconds_a_draw = min(measured, 4 * self.seconds_a_draw)
        return verdict

    def _try_again(self, verdict: Verdict) -> bool:
        """A brief warm-up does for most models. Where the draws show that it did not, they become more warm-up."""
        if self.context.time_used > _RETRY_UNTIL or verdict.runaways:
            return False
        is_rough = verdict.diverging.any() or verdict.unreached_tails or verdict.ess < verdict.diverging.size / 10
        if not verdict.sample.is_exact or (self.target.space.omits_mean and is_rough):
            self.coordinates += 1
            self._start()
            return True
        if not self._may_retry:
            return False
        if self._may_jump and (verdict.missed_modes or verdict.r_hat > 1.05):
            self._replace_chains(self._jumping_chains())
            return True
        is_slow = verdict.r_hat > 1.1 and verdict.sample.points.shape[1] >= FIRST_DRAWS
        if self.effort == _MAX_EFFORT or not (verdict.has_sharp_curves or is_slow):
            return False
        self.effort, self.history, self.wanted = self.effort + 1, [], self._first_draws
        self._rescue_stranded(verdict.sample)
        for chain in self.chains:
            if verdict.has_sharp_curves:
                chain.take_more_care()
            chain.begin_warmup(self.effort)
        return True

    def _rescue_stranded(self, sample: Sample) -> None:
        lost, best = stranded(sample.points, sample.statistics["lp"])
        for at in lost if not sample.has_jumped else ():
            self.spent += self.chains[at].evaluations
            self.chains[at] = self._chain(Start(self.rng.choice(sample.points[best]), self.chains[best].metric))

    def _reason_to_stop(self, verdict: Verdict) -> StopReason | None:
        is_full = self.wanted == self._most_draws
        if self.request.draws:
            return StopReason.DRAWS
        if verdict.converged and (verdict.r_hat <= MAX_R_HAT or is_full):
            return StopReason.CONVERGED
        if not verdict.converged and self._is_hopeless(verdict):
            return StopReason.NO_PROGRESS
        if is_full:
            return StopReason.DRAWS
        if self.context.seconds_left < 1.5 * self._seconds_to_finish():  # more draws could not even be judged
            return StopReason.CONVERGED if verdict.converged else StopReason.MAX_SECONDS
        return None

    def _is_hopeless(self, verdict: Verdict) -> bool:
        """Whether more draws cannot mend the faults, or the ESS grows too slowly ever to reach its target."""
        draws, ess = self.history[-1]
        if not verdict.needs_only_draws:
            return True
        # A fair ESS may dip, when a chain makes its first visit to a tail.
        is_poor = max(each for _, each in self.history) < _POOR_ESS
        growth = 16 if is_poor else 100
        if any(draws >= growth * earlier and ess < 2 * earlier_ess + 1 for earlier, earlier_ess in self.history):
            return True
        room = min(self._most_draws / draws, self.context.max_seconds / (self.context.timings.sampling + 1e-9))
        return len(self.history) > 1 and is_poor and self.request.target_ess > 5 * room * ess

    def result(self, verdict: Verdict, reason: StopReason) -> tuple[McmcResult, Draws]:
        posterior, statistics = verdict.posterior, verdict.sample.statistics
        with self.context.phase(Phase.SUMMARY):
            warnings = self.model.warnings_at(posterior.points) + warnings_of(verdict, self.request)
            if reason is StopReason.MAX_SECONDS:
                warnings.append(self.context.out_of_time)
            names, covariance = posterior.covariance()
            parameters = self.context.each([lambda: posterior.summaries(self.request.level)], math.inf)[0]
        diagnostics = Diagnostics(
            chains=len(self.chains),
            draws=posterior.points.shape[1],
            thin=self.chains[0].thin,
            warmup=max(chain.warmup_steps for chain in self.chains),
            max_r_hat=verdict.r_hat,
            min_ess_bulk=np.fmin.reduce(posterior.mixing.ess_bulk),
            min_ess_tail=np.fmin.reduce(posterior.mixing.ess_tail),
            divergences=int(verdict.diverging.sum()),
            acceptance_rate=statistics["acceptance_rate"].mean(),
            gradient_evaluations=self.target.evaluations + self.evaluations * self.sampler.needs_gradient,
            density_evaluations=self.target.evaluations + self.evaluations,
            e_bfmi=verdict.e_bfmi.tolist(),
            step_size=statistics["step_size"][:, -1].tolist(),
            max_tree_depth_hits=verdict.depth_hits,
        )
        result = McmcResult(
            method=self.request.method,
            converged=verdict.converged and reason is not StopReason.MAX_SECONDS,
            warnings=warnings,
            stop_reason=reason,
            seed=self.seed,
            timings=self.context.timings,
            parameters=parameters,
            names=names,
            covariance=covariance,
            diagnostics=diagnostics,
            observed=self.model.observed,
            dropped_rows=self.model.dropped_rows,
        )
        return result, posterior.draws(statistics)
