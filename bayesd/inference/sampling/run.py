"""The sampling loop of an MCMC run: warm up, draw and judge, until the stopping rule ends it."""

import math
import time
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from bayesd.compiler.model.model import Model
from bayesd.core.draws import Draws
from bayesd.core.long_run import StopReason, random_seed
from bayesd.execution.context import RunContext
from bayesd.execution.runtime import Phase
from bayesd.inference.sampling.adaptation import Adaptation
from bayesd.inference.sampling.advice import warnings_of
from bayesd.inference.sampling.chain import Chain
from bayesd.inference.sampling.sample import Sample
from bayesd.inference.sampling.schema import Diagnostics, McmcRequest, McmcResult
from bayesd.inference.sampling.stopping import StoppingRule
from bayesd.inference.sampling.tails import tail_slowdown
from bayesd.inference.sampling.target import Target
from bayesd.inference.sampling.verdict import Verdict
from bayesd.posterior.posterior import Posterior, seconds_to_summarise

_WARMUP_UNTIL = 0.6  # of `max_seconds`
_MIN_ESS_OF_FIXED_DRAWS = 400


class McmcRun:
    """The chains of `earlier` draws are continued."""

    stopping: StoppingRule

    def __init__(self, request: McmcRequest, context: RunContext, model: Model, earlier: Draws | None = None) -> None:
        self.request, self.context, self.model, self.earlier = request, context, model, earlier
        self.seed = random_seed() if request.seed is None else request.seed
        self.earlier_rows = earlier.shape[1] if earlier else 0
        # Chains that were given the same random numbers again would soon repeat their earlier draws.
        rng = np.random.default_rng([self.seed, self.earlier_rows] if earlier else self.seed)
        self.adaptation = Adaptation(request, context, model, rng, earlier)
        self.seconds_per_draw = seconds_to_summarise(model)

    @property
    def target(self) -> Target:
        return self.adaptation.target

    @property
    def chains(self) -> list[Chain]:
        return self.adaptation.chains

    @property
    def evaluations(self) -> int:
        return self.adaptation.evaluations

    def sample(self) -> tuple[Verdict, StopReason]:
        context = self.context
        if not self._resume():
            self.adaptation.start()
            self._begin_counting()
        context.progress, context.reserved_seconds = self._progress, self._seconds_to_finish
        while True:
            with context.phase(Phase.WARMUP):
                context.in_turns([chain.advance for chain in self.chains if not chain.is_warm], _WARMUP_UNTIL)
            with context.phase(Phase.SAMPLING):
                self._make_room()
                is_complete = context.in_turns([chain.advance for chain in self.chains])
            # The first judgement is in full, to learn how much time the last will need.
            verdict = self._judged(self._quick_to_judge if is_complete and self.stopping.history else self.model)
            if verdict.converged:
                verdict = self._in_full(verdict)
            if not is_complete:
                return verdict, StopReason.MAX_SECONDS
            if self.adaptation.readapt(verdict):
                self._begin_counting()
                context.start_again()
            elif reason := self.stopping.stop_or_extend(verdict, context):
                return self._in_full(verdict), reason
            self.target.expect_gradients(2 * self.evaluations)
            del verdict  # it holds copies of the draws

    def _begin_counting(self) -> None:
        """Follow a new warm-up, which discards the draws and may have compiled a new density."""
        self.stopping = StoppingRule(self.request, self.model, self.earlier_rows)
        self._include_in_checkpoints()

    @property
    def _shared(self) -> dict[str, object]:
        return {"model": self.model, "density": self.target.density, "request": self.request}

    def _include_in_checkpoints(self) -> None:
        journal, adaptation = self.context.journal, self.adaptation
        journal.keep(f"parameterization {self.seed}", lambda: (adaptation.parameterization, adaptation.shears))
        journal.keep(f"chains {self.seed}", lambda: (adaptation.state(), self.stopping), self._shared)

    def _resume(self) -> bool:
        journal, adaptation = self.context.journal, self.adaptation
        if (parameterization := journal.recall(f"parameterization {self.seed}")) is None:
            return False
        adaptation.parameterization, adaptation.shears = parameterization
        adaptation.compile()
        state, self.stopping = journal.recall(f"chains {self.seed}", self._shared)
        adaptation.restore(state)
        self._include_in_checkpoints()
        return True

    def _make_room(self) -> None:
        for chain in self.chains:
            chain.end_warmup()
            chain.want(self.stopping.wanted)
        if self.earlier and not self.chains[0].block.steps_done:
            for number, points in enumerate(self.model.points_of(self.earlier)):
                statistics = {name: values[number] for name, values in self.earlier.statistics.items()}
                self.chains[number].follow_on(self.target.from_model(points), statistics)

    def _progress(self) -> float:
        """Warm-up counts as the first tenth."""
        if not all(chain.is_warm for chain in self.chains):
            return 0.1 * min(min(chain.warmup_steps for chain in self.chains) / (self.request.warmup or 500), 1)
        return 0.1 + 0.9 * min(chain.block.rows_done for chain in self.chains) / self.stopping.expected_draws

    def _seconds_to_finish(self) -> float:
        return self.seconds_per_draw * sum(chain.block.rows_done for chain in self.chains if chain.is_warm)

    @cached_property
    def _quick_to_judge(self) -> Model:
        """Leave out the unknowns that are drawn afterwards, which is slow, until the sampled ones have converged."""
        model = self.model
        reported = [quantity for quantity in model.reported if not model.is_drawn(quantity)]
        if self.request.draws or self.earlier or not (model.drawn_afterwards and reported):
            return model
        return replace(model, reported=reported, summation=None, conditionals=[])

    def _in_full(self, verdict: Verdict) -> Verdict:
        return verdict if verdict.posterior.model is self.model else self._judged(self.model)

    def _judged(self, model: Model) -> Verdict:
        with self.context.phase(Phase.SUMMARY):
            return self.context.each([partial(self._judge, model)], math.inf)[0]

    def _judge(self, model: Model) -> Verdict:
        request, started = self.request, time.perf_counter()
        sample = Sample.of(self.chains, self.target, self.seed)
        if self.earlier and sample.points.shape[1] >= self.earlier_rows:
            sample.model_points[:, : self.earlier_rows] = self.model.points_of(self.earlier)
        threads = self.context.runtime.threads
        posterior = Posterior(model, sample.model_points, request.level, threads, self.seed, self.earlier)
        least_ess = min(request.target_ess, _MIN_ESS_OF_FIXED_DRAWS) if request.draws else request.target_ess
        margin = 1 if request.draws else self.adaptation.sampler.slowdown_margin
        slowdown = max(tail_slowdown(posterior, margin), self.adaptation.slowdown)
        verdict = Verdict(posterior, sample, self.target, least_ess, slowdown)
        if model is self.model:
            # Judging is about half of the work that is left once the chains have stopped.
            measured = 2 * (time.perf_counter() - started) / sample.statistics["lp"].size
            self.seconds_per_draw = min(measured, 4 * self.seconds_per_draw)
        return verdict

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
            gradient_evaluations=self.target.evaluations + self.evaluations * self.adaptation.sampler.needs_gradient,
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
