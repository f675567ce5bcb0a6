"""An MCMC run from start to verdict: compile, find starts, warm up, and sample until there is reason to stop."""

from __future__ import annotations

import math

import numpy as np

from bayesd.analysis.posterior import Posterior
from bayesd.crew import Crew
from bayesd.draws import Draws
from bayesd.graph.gradient import gradient
from bayesd.graph.node import constant
from bayesd.graph.rewrites import cheaper
from bayesd.long_run import StopReason, random_seed
from bayesd.model.groups import dials_of, regrouped
from bayesd.model.model import Model
from bayesd.model.starts import finite_starts
from bayesd.native.function import Function
from bayesd.runtime import Phase, Runtime
from bayesd.sampling.centring import Centring
from bayesd.sampling.chain import Chain, Start
from bayesd.sampling.check import FIRST_DRAWS, model_to_sample, most_draws
from bayesd.sampling.metropolis import MetropolisChain
from bayesd.sampling.modes import chain_starts, stranded, survey
from bayesd.sampling.nuts import NutsChain
from bayesd.sampling.schema import Diagnostics, McmcRequest, McmcResult, Method
from bayesd.sampling.verdict import Verdict

SAMPLERS: dict[Method, type[Chain]] = {"nuts": NutsChain, "metropolis": MetropolisChain}

# Shares of `max_seconds` after which a stage must make do with what it has.
_SURVEY_UNTIL = 0.25
_WARMUP_UNTIL = 0.6
_RETRY_UNTIL = 0.3
_CAUTIOUS_ACCEPTS = (0.95, 0.99)
_TOLERATED_DIVERGENCES = 0.005
_LEAST_ESS_OF_FIXED_DRAWS = 400


_SAVED = ("rng", "effort", "history", "wanted", "survey", "chains")


def run_mcmc(request: McmcRequest, runtime: Runtime, earlier: Draws | None = None) -> tuple[McmcResult, Draws]:
    """The chains of `earlier` draws are continued; those count among the request's `draws`."""
    with Crew(runtime, request.max_seconds) as crew:
        run = McmcRun(request, crew, earlier=earlier)
        return run.result(*run.sample())


class McmcRun:
    def __init__(
        self, request: McmcRequest, crew: Crew, written: Model | None = None, earlier: Draws | None = None
    ) -> None:
        self.request = request
        self.crew = crew
        self.seed = random_seed() if request.seed is None else request.seed
        self.earlier = earlier
        self.earlier_rows = earlier.shape[1] if earlier else 0
        # Chains that were given the same random numbers again would soon repeat their earlier draws.
        self.rng = np.random.default_rng([self.seed, self.earlier_rows] if earlier else self.seed)
        self.wanted = 0  # draws a chain, at which the run is next judged
        self.sampler = SAMPLERS[request.method]
        self.effort = 0
        self.history: list[tuple[int, float]] = []  # draws and ESS, since the last warm-up
        self.pilot_evaluations = 0
        name = f"chains {self.seed}"
        coordinates = crew.journal.recall(f"coordinates {self.seed}")
        self.left_alone: frozenset[str] = coordinates[0] if coordinates else frozenset()
        with crew.phase(Phase.COMPILE):
            self.written = written or model_to_sample(request)
        while True:
            with crew.phase(Phase.COMPILE):
                self._compile()
            with crew.phase(Phase.WARMUP):
                if coordinates or crew.each([self._begin], _SURVEY_UNTIL)[0]:
                    break
        shared = {"model": self.model, "density": self.density, "request": request}
        if coordinates:
            for setting, saved in zip(dials_of(self.model), coordinates[1], strict=True):
                setting[:] = saved
            vars(self).update(crew.journal.recall(name, shared))
        crew.journal.keep(f"coordinates {self.seed}", lambda: (self.left_alone, dials_of(self.model)))
        crew.journal.keep(name, lambda: {field: getattr(self, field) for field in _SAVED}, shared)
        crew.progress = self._progress

    def _compile(self) -> None:
        engine, needs_gradient = self.crew.runtime.engine, self.sampler.needs_gradient
        # Without gradients the coordinates cannot be learnt, and a given proposal is in the written ones.
        left_alone = self.left_alone if needs_gradient else frozenset(each.name for each in self.written.parameters)
        model = self.model = regrouped(self.written, left_alone)
        log_density = cheaper(model.log_density)
        self.density = self.with_gradient = Function(model.free, log_density, gradient(log_density, model.free), engine)
        if not needs_gradient:
            self.density = Function(model.free, log_density, constant(np.zeros(1)), engine)

    def _is_usable(self, point: np.ndarray) -> bool:
        height, slope = self.density(point)
        return math.isfinite(height) and bool(np.isfinite(slope).all())

    def _begin(self) -> bool:
        """Start the chains; or give False if the model must be compiled again in other coordinates."""
        model, request, stop = self.model, self.request, self.crew.stop
        count = max(request.chains, 16 if model.dimension <= 30 else 8)
        points = finite_starts(model, request.start, self.rng, count, self._is_usable)
        if model is not self.written:
            centring = Centring(model, self.density, self.rng, stop)
            points = centring.learn(points)
            self.pilot_evaluations += centring.evaluations
            points = points[[self._is_usable(point) for point in points]]
            if unsuited := (centring.entangled if len(points) else {each.name for each in centring.effects}):
                self.left_alone |= unsuited
                return False
        self.survey = survey(self.with_gradient, points, stop)
        self.survey.evaluations += self.pilot_evaluations
        starts = chain_starts(self.with_gradient, self.survey, request.chains, self.rng)
        if self.earlier:
            for start, last in zip(starts, self._earlier_points(np.s_[-1:])[:, 0], strict=True):
                start.position = last if self._is_usable(last) else start.position
        self.chains = [self.sampler(model, self.density, start, self.rng, request) for start in starts]
        for chain in self.chains:
            chain.begin_warmup()
        return True

    def _earlier_points(self, rows: slice = np.s_[:]) -> np.ndarray:
        assert self.earlier
        return self.model.points_of(self.earlier, rows)

    def _make_room(self) -> None:
        for chain in self.chains:
            chain.end_warmup()
            chain.want(self.wanted)
        if self.earlier and not self.chains[0].block.steps_done:
            records = np.stack([self.earlier.statistics[name] for name in self.sampler.statistics], axis=2)
            for chain, points, own in zip(self.chains, self._earlier_points(), records, strict=True):
                chain.follow_on(points, own)

    def _progress(self) -> float:
        """A tenth is warm-up. Without a set number of draws, the ESS so far foretells how many it will take."""
        if not all(chain.is_warm for chain in self.chains):
            return 0.1 * min(min(chain.warmup_steps for chain in self.chains) / (self.request.warmup or 500), 1)
        needed = self.request.draws or 2 * FIRST_DRAWS
        if self.history and not self.request.draws:
            draws, ess = self.history[-1]
            needed = max(int(draws * self.request.target_ess / max(ess, 1)), len(self.chains[0].block.draws))
        return 0.1 + 0.9 * min(chain.block.rows_done for chain in self.chains) / needed

    def sample(self) -> tuple[Verdict, StopReason]:
        request, crew = self.request, self.crew
        limit = most_draws(self.model, request.chains)
        first = request.draws or min(
            self.earlier_rows + max(FIRST_DRAWS, math.ceil(request.target_ess / request.chains)), limit
        )
        self.wanted = self.wanted or first
        while True:
            with crew.phase(Phase.WARMUP):
                crew.in_turns([chain.advance for chain in self.chains if not chain.is_warm], _WARMUP_UNTIL)
            with crew.phase(Phase.SAMPLING):
                self._make_room()
                is_complete = crew.in_turns([chain.advance for chain in self.chains])
            with crew.phase(Phase.SUMMARY):
                verdict = crew.each([self._judge], math.inf)[0]
            self.history.append((self.wanted, verdict.ess))
            if not is_complete:
                return verdict, StopReason.MAX_SECONDS
            if self._warm_up_again(verdict):
                self.wanted, self.history = first, []
            elif request.draws:
                return verdict, StopReason.DRAWS
            elif verdict.converged:
                return verdict, StopReason.CONVERGED
            elif self._is_hopeless(verdict):
                return verdict, StopReason.NO_PROGRESS
            elif self.wanted == limit:
                return verdict, StopReason.DRAWS
            else:
                growth = min(max(1.2 * request.target_ess / max(verdict.ess, 1), 1.5), 4)
                self.wanted = min(2 * math.ceil(self.wanted * growth / 2), limit)
            del verdict  # it holds copies of the draws

    def _judge(self) -> Verdict:
        rows = min(chain.block.rows_done for chain in self.chains)
        if rows:
            points = np.empty((len(self.chains), rows, self.model.dimension))
            for chain, own in zip(self.chains, points, strict=True):
                own[:] = chain.block.draws[:rows]
                if rows == len(chain.block.draws):
                    chain.block.draws = own  # a full block is never written again, so one copy serves both
            records = np.stack([chain.block.statistics[:rows] for chain in self.chains])
        else:
            points = np.stack([chain.position[None] for chain in self.chains])
            records = np.stack([chain.record[None] for chain in self.chains])
        kinds = self.chains[0].statistics
        statistics: dict[str, np.ndarray] = {
            name: records[:, :, at].astype(kind) for at, (name, kind) in enumerate(kinds.items())
        }
        least_ess = (
            min(self.request.target_ess, _LEAST_ESS_OF_FIXED_DRAWS) if self.request.draws else self.request.target_ess
        )
        posterior = Posterior(self.model, points, self.request.level, self.crew.runtime.threads)
        return Verdict(posterior, statistics, self.density, self.survey, least_ess)

    def _warm_up_again(self, verdict: Verdict) -> bool:
        """A brief warm-up does for most models. Where the draws show that it did not, they become more warm-up."""
        if (
            self.request.warmup is not None
            or self.earlier
            or self.effort == len(_CAUTIOUS_ACCEPTS)
            or self.crew.time_used > _RETRY_UNTIL
        ):
            return False
        if verdict.runaways:
            return False
        diverges = verdict.divergent_share > _TOLERATED_DIVERGENCES and self.request.target_accept is None
        is_slow = verdict.r_hat > 1.1 and verdict.posterior.points.shape[1] >= FIRST_DRAWS
        if not diverges and not is_slow:
            return False
        self.effort += 1
        self._rescue_stranded(verdict)
        for chain in self.chains:
            if diverges:
                chain.target_accept = next(accept for accept in _CAUTIOUS_ACCEPTS if accept > chain.target_accept)
            chain.begin_warmup(self.effort)
        return True

    def _rescue_stranded(self, verdict: Verdict) -> None:
        points = verdict.posterior.points
        lost, best = stranded(points, verdict.statistics["lp"])
        for at in lost:
            start = Start(self.rng.choice(points[best]), self.chains[best].metric)
            old, self.chains[at] = (
                self.chains[at],
                self.sampler(self.model, self.density, start, self.rng, self.request),
            )
            self.chains[at].evaluations = old.evaluations

    def _is_hopeless(self, verdict: Verdict) -> bool:
        """Whether more draws cannot help: a parameter ran away, only divergences are left, or the ESS has stalled."""
        if verdict.runaways or not verdict.mixing_faults:
            return True
        draws, ess = self.history[-1]
        return any(draws >= 50 * earlier and ess < 2 * earlier_ess + 1 for earlier, earlier_ess in self.history)

    def result(self, verdict: Verdict, reason: StopReason) -> tuple[McmcResult, Draws]:
        posterior, statistics = verdict.posterior, verdict.statistics
        with self.crew.phase(Phase.SUMMARY):
            warnings = self.model.warnings_at(posterior.points) + verdict.warnings()
            if reason is StopReason.MAX_SECONDS:
                warnings.append(self.crew.out_of_time)
            names, covariance = posterior.covariance()
            parameters = self.crew.each([lambda: posterior.summaries(self.request.level)], math.inf)[0]
        evaluations = sum(chain.evaluations for chain in self.chains)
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
            gradient_evaluations=self.survey.evaluations + evaluations * self.sampler.needs_gradient,
            density_evaluations=self.survey.evaluations + evaluations,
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
            timings=self.crew.timings,
            parameters=parameters,
            names=names,
            covariance=covariance,
            diagnostics=diagnostics,
            observed=self.model.observed,
            dropped_rows=self.model.dropped_rows,
        )
        draws = posterior.draws(statistics)
        for name, variable in self.earlier.variables.items() if self.earlier else ():
            draws.variables[name].values[:, : self.earlier_rows] = variable.values  # to the last bit
        return result, draws
