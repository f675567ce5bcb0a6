"""An evidence run from start to verdict, by the method asked for or by the one that suits the posterior."""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import TypeVar

import numpy as np

from bayesd.analysis.posterior import Posterior, seconds_to_summarise
from bayesd.crew import Crew
from bayesd.draws import Draws
from bayesd.effects.blocks import Dependence
from bayesd.effects.parameterization import Parameterization
from bayesd.errors import InputError
from bayesd.evidence import nested, thermodynamic
from bayesd.evidence.bridge import LEAST_DRAWS, bridged
from bayesd.evidence.check import proper_model
from bayesd.evidence.direct import EvidenceMethod
from bayesd.evidence.estimate import Estimate, Run, repeated
from bayesd.evidence.population import Landscape, Mover, Population, joined
from bayesd.evidence.schema import EvidenceRequest, EvidenceResult
from bayesd.evidence.sensitivity import prior_sensitivity
from bayesd.graph.program import Program
from bayesd.limits import LIMITS
from bayesd.long_run import StopReason, random_seed
from bayesd.model.model import Parameter
from bayesd.modes.mode import Mode
from bayesd.modes.search import Modes
from bayesd.problem import Problem
from bayesd.runtime import Phase, Runtime
from bayesd.sampling.check import most_draws
from bayesd.sampling.run import McmcRun
from bayesd.sampling.schema import McmcRequest
from bayesd.sampling.target import Target
from bayesd.schema import ResultWarning, WarningCode

_Result = TypeVar("_Result")
_Run = TypeVar("_Run", bound=Run)
_DRAWS = 3000
_MIN_SUMMARISED = 100  # draws a chain, however late it is
_GOOD_OVERLAP = 0.6
_MAX_MEMORY = 0.04  # above this, an error that assumes independent points is too small
_SHARE_FOR_PILOT = 0.1  # of `max_seconds`


def run_evidence(
    request: EvidenceRequest, runtime: Runtime, chains: Draws | None = None
) -> tuple[EvidenceResult, Draws | None]:
    """With the `chains` of an earlier run on the same problem, bridges from those."""
    with Crew(runtime, request.max_seconds) as crew:
        run = EvidenceRun(request, crew)
        if not run.model.dimension:
            return run.result(run.exact())
        if chains is not None:
            return run.result(run.from_stored(chains))
        methods = {"auto": run.auto, "nested": run.nested, "thermodynamic": run.thermodynamic, "bridge": run.bridge}
        return run.result(methods[request.method]())


class EvidenceRun:
    def __init__(self, request: EvidenceRequest, crew: Crew) -> None:
        self.request = request
        self.crew = crew
        self.seed = random_seed() if request.seed is None else request.seed
        self.rng = np.random.default_rng(self.seed)
        self.notes: list[ResultWarning] = []
        self.evaluations = 0
        with crew.phase(Phase.COMPILE):
            model = self.model = proper_model(request)
            if model.dimension:
                self.landscape = Landscape(model, crew.runtime.engine)
                self.target = Target(Parameterization(model), crew.runtime.engine)

    @property
    def size(self) -> int:
        """A mode that is small for a while must keep enough points to be fitted."""
        return self.request.live_points or max(400, (100 if self.modes.important[1:] else 20) * self.model.dimension)

    def _do(self, task: Callable[[], _Result], phase: Phase = Phase.SAMPLING, until: float = 1.0) -> _Result:
        with self.crew.phase(phase):
            return self.crew.each([task], until)[0]

    @cached_property
    def modes(self) -> Modes[Mode]:
        def search() -> Modes[Mode]:
            request, rng = self.request, np.random.default_rng([self.seed, 1])
            with suppress(InputError):  # each method says for itself why it cannot start
                self.target.find_modes(
                    request.start, 64 if self.model.dimension <= 10 else 24, rng, request.max_seconds, self.crew.stop
                )
            return self.target.modes

        found: Modes[Mode] = self.crew.journal.recall("modes") or self._do(search, Phase.WARMUP, 0.2)
        self.crew.journal.keep("modes", lambda: found)
        return found

    def _runs(self, kind: type[_Run], size: int) -> list[_Run]:
        """One new run, or those of the last checkpoint."""
        shared, (rng,) = {"landscape": self.landscape}, self.rng.spawn(1)
        runs: list[_Run] = self.crew.journal.recall(kind.__name__, shared) or [kind(self.landscape, size, rng)]
        self.crew.journal.keep(kind.__name__, lambda: runs, shared)
        return runs

    def exact(self) -> Estimate:
        height = float(Program([self.model.free], [self.model.log_density])(np.empty(0))[0])
        return Estimate(EvidenceMethod.EXACT, height, 0, Population(np.empty((0, 0)), np.empty((0, 2))))

    @cached_property
    def _nested_runs(self) -> list[nested.NestedRun]:
        return self._runs(nested.NestedRun, self.size)

    def _nested_to(self, target: float) -> Estimate:
        with self.crew.phase(Phase.SAMPLING):
            return repeated(self._nested_runs, nested.merged, target, self.crew, may_grow=not self.request.live_points)

    def nested(self) -> Estimate:
        return self._doubted_if_modes_are_missed(
            lambda: self._checked_by_bridge(self._with_equal_weights(self._nested_to(self.request.target_error)))
        )

    def thermodynamic(self) -> Estimate:
        def integrate() -> Estimate:
            runs = self._runs(thermodynamic.TemperedRun, self.request.live_points or 2 * self.size)
            with self.crew.phase(Phase.SAMPLING):
                return repeated(
                    runs,
                    thermodynamic.pooled,
                    self.request.target_error,
                    self.crew,
                    may_grow=not self.request.live_points,
                )

        return self._doubted_if_modes_are_missed(lambda: self._checked_by_nested(self._checked_by_bridge(integrate())))

    def _checked_by_bridge(self, estimate: Estimate) -> Estimate:
        """A bridge from the final draws owes nothing to the passage from the prior, so it shows that passage's bias."""
        if not estimate.is_finished:
            return estimate
        if any(not node.is_constant for each in self._effects for node in each.effective_prior.nodes):
            return self._checked_by_nuts(estimate)
        bridge = self._bridge(estimate.population.points[None, :_DRAWS])
        if not bridge.is_finished or bridge.faults:
            return estimate
        if not estimate.compare(bridge):
            estimate.doubt_beside(bridge)
        elif estimate.memory > _MAX_MEMORY and (bridge.diagnostics.overlap or 0) > _GOOD_OVERLAP:
            gap = abs(estimate.log_evidence - bridge.log_evidence)
            if gap > estimate.error and len(self.modes.important) == 1:
                estimate.error = gap
                if gap > self.request.target_error:
                    estimate.doubt_beside(bridge)
        return estimate

    @cached_property
    def _effects(self) -> list[Parameter]:
        return [each for each in Dependence(self.model).effects if each.free_size > 2]

    def _checked_by_nuts(self, estimate: Estimate) -> Estimate:
        """A population moves in the model's own coordinates, where it thins out in the funnel of centred effects."""
        bridge = self.from_nuts(0.95)
        if not bridge.is_finished or bridge.faults:
            message = "This method can miss the funnel of group effects, and NUTS could not check it in time."
            estimate.doubt(f'{message} Use "method": "bridge", or raise `max_seconds`.')
            return estimate
        estimate.population, estimate.chains = bridge.population, bridge.chains
        if not estimate.compare(bridge):
            estimate.doubt_beside(bridge)
        return estimate

    def _checked_by_nested(self, estimate: Estimate) -> Estimate:
        """Tempering misses a mode that matters only at the last rungs, which nested sampling does not."""
        if estimate.is_finished and not estimate.faults and self._is_nested_cheap():
            other = self._nested_to(math.inf)
            self.evaluations += other.diagnostics.likelihood_evaluations
            if other.is_finished and not other.faults and not estimate.compare(other):
                estimate.doubt_beside(other)
        return estimate

    def _with_equal_weights(self, estimate: Estimate) -> Estimate:
        if (log_weights := estimate.log_weights) is not None:
            mover, weighted = Mover(self.landscape, self.rng), estimate.population
            estimate.population = self._do(lambda: mover.posterior(weighted, log_weights, _DRAWS, self.crew.stop))
            estimate.log_weights = None
            self.evaluations += mover.evaluations
        return estimate

    def _around(self, mode: Mode, count: int) -> tuple[Population, np.ndarray]:
        white = self.rng.standard_normal((count, self.model.dimension))
        near = self.landscape.at(mode.point + white @ mode.basis.T, self.crew.stop)
        return near, np.square(white).sum(axis=1)

    def _missed_modes(self, estimate: Estimate) -> list[Mode]:
        """Those around which there is surely more mass than the draws there account for."""
        missed, reach = [], self.model.dimension + 2 * math.sqrt(2 * self.model.dimension)
        for mode in self.modes.important:
            if mode.log_mass > estimate.log_evidence - 5:
                near, squares = self._around(mode, 100)
                shortfalls = np.minimum(near.logs.sum(axis=1) - mode.log_density + squares / 2, 0)
                share = np.mean(np.exp(shortfalls) * (squares < reach)) * math.exp(
                    min(mode.log_mass - estimate.log_evidence, 9)
                )
                seen = np.mean(mode.squared_distance(estimate.population.points) < reach)
                if share > 0.01 and seen < share / 4:
                    missed.append(mode)
        return missed

    def _doubted_if_modes_are_missed(self, method: Callable[[], Estimate]) -> Estimate:
        found = self.modes
        estimate = method()
        if estimate.is_finished and found.found and self._do(lambda: self._missed_modes(estimate)):
            message = 'Climbing found a mode that this method missed, so the evidence is too low. Use "method": "auto".'
            estimate.doubt(message, WarningCode.MULTIMODAL)
        return estimate

    def _bridge(self, chains: np.ndarray) -> Estimate:
        return self._bridge_in(self.target, chains, chains)

    def _bridge_in(self, target: Target, chains: np.ndarray, model_points: np.ndarray) -> Estimate:
        """`chains` are in the target's coordinates."""

        def bridge() -> Estimate:
            population = self.landscape.at(model_points.reshape(-1, self.model.dimension), self.crew.stop)
            return bridged(target.density, chains, population, self.rng, self.crew.stop)

        return self._do(bridge)

    def _bridge_from(self, population: Population, mixing_moves: int = 0) -> Estimate:
        """The population is moved, and made four times as large, until it is enough for the target."""
        mover = Mover(self.landscape, self.rng)

        def moved(old: Population, count: int) -> Population:
            return self._do(lambda: mover.posterior(old, np.zeros(old.count), count, self.crew.stop), until=0.9)

        for _ in range(mixing_moves):
            population = moved(population, population.count)
        estimate = self._bridge(population.points[None])
        most = min(most_draws(self.model, 1), 1_000_000)
        while estimate.error > self.request.target_error and 4 * population.count < most and self.crew.time_used < 0.3:
            population = moved(population, 4 * population.count)
            longer = self._bridge(population.points[None])
            estimate = longer if longer.is_finished else estimate
        self.evaluations += mover.evaluations
        return estimate

    def bridge(self) -> Estimate:
        return self._doubted_if_modes_are_missed(self.from_nuts)

    def from_nuts(self, until: float = 0.8) -> Estimate:
        problem = {name: getattr(self.request, name) for name in Problem.model_fields}
        target_ess, best = 1000.0, None
        while True:
            request = McmcRequest.model_construct(**problem, target_ess=target_ess)
            request.seed = int(self.rng.spawn(1)[0].integers(2**53))
            with self.crew.within(until) as crew:
                run = McmcRun(request, crew, self.model)
                verdict, reason = run.sample()
            self.evaluations += run.evaluations
            estimate = self._bridge_in(run.target, verdict.sample.points, verdict.sample.model_points)
            if reason is not StopReason.CONVERGED:
                worst = verdict.posterior.names[int(np.argmax(np.nan_to_num(verdict.posterior.mixing.r_hat)))]
                estimate.doubt(
                    f"The chains of NUTS did not converge, least of all in `{worst}`. Give it a firmer prior, raise "
                    '`max_seconds`, or use "method": "nested", which copes with jumps and with several modes.',
                    WarningCode.NOT_CONVERGED,
                )
                return best or estimate
            best = estimate if estimate.is_finished else best
            if not (estimate.error > self.request.target_error or estimate.faults) or self.crew.time_used > until / 2:
                return best or estimate
            target_ess = verdict.ess * float(
                np.fmin(max(1.3 * (estimate.error / self.request.target_error) ** 2, 2), 8)
            )

    def from_stored(self, draws: Draws) -> Estimate:
        if draws.shape[1] < LEAST_DRAWS:
            raise InputError(
                f"Bridge sampling needs chains of at least {LEAST_DRAWS} draws. Run the job with more `draws`."
            )
        points = self.model.points_of(draws)
        estimate = self._doubted_if_modes_are_missed(lambda: self._bridge(points))
        r_hat = np.fmax.reduce(Posterior(self.model, points).mixing.r_hat)
        if not r_hat < 1.05:
            message = (
                f"The job's chains have not converged (R-hat {r_hat:.2f}). Send the problem itself in place of `job`."
            )
            estimate.doubt(message, WarningCode.HIGH_R_HAT)
        return estimate

    def _is_nested_cheap(self) -> bool:
        """By a count of operations and not by the clock, so that a seed gives the same result every time."""
        size = self.model.dimension
        seconds_each = 4e-10 * Program([self.model.free], [self.target.space.log_density]).operations + 2e-9 * size**2
        evaluations = self.size * (8 + 4 * size) * (10 + 3 * size)
        return seconds_each * evaluations < _SHARE_FOR_PILOT * self.request.max_seconds

    def auto(self) -> Estimate:
        if self.model.dimension > LIMITS.max_population_parameters:
            return self.from_nuts()
        if self._effects and (estimate := self.from_nuts(0.5)).is_finished and not estimate.faults:
            return estimate
        if self._is_nested_cheap():
            try:
                return self._nested_and_bridged()
            except InputError:  # the prior cannot be drawn from, or all but misses the likelihood
                return self.from_nuts()
        estimate = self._doubted_if_modes_are_missed(lambda: self.from_nuts(0.5))
        if not estimate.faults or not estimate.is_finished:
            return estimate
        if len(self.modes.important) > 1:
            return self._with_modes(estimate, self.modes.important)
        second = self.thermodynamic()
        if not second.is_finished:
            return estimate
        second.compare(estimate)
        return second

    def _with_modes(self, first: Estimate, modes: list[Mode]) -> Estimate:
        """Points are planted in these modes, and jumps between modes then give each its due share."""
        count = max(_DRAWS // len(modes), 30 * self.model.dimension)
        planted = self._do(lambda: joined(first.population, *(self._around(mode, count)[0] for mode in modes)))
        estimate = self._bridge_from(planted.at(planted.log_likelihoods > -np.inf), mixing_moves=4)
        if not estimate.is_finished:
            first.doubt("Time ran out before every mode was weighed. Raise `max_seconds`.", WarningCode.MULTIMODAL)
            return first
        if not estimate.compare(first):
            message = (
                f"The method `{first.method}` gave {first.log_evidence:.2f}, but it missed a mode that climbing found. "
                "The result includes that mode. If there may be more like it, narrow the priors."
            )
            self.notes.append(ResultWarning(code=WarningCode.METHODS_DISAGREE, message=message))
        return estimate

    def _nested_and_bridged(self) -> Estimate:
        """Nested sampling explores. If it finds one simple lump, a bridge then measures that far more precisely."""
        modes = len(self.modes.important)
        estimate = self._with_equal_weights(self._nested_to(math.inf))
        if not estimate.is_finished:
            return estimate
        if modes == 1 and not self._do(lambda: self._missed_modes(estimate)):
            bridge = self._bridge_from(estimate.population)
            if bridge.compare(estimate) and not bridge.faults and (bridge.diagnostics.overlap or 0) > _GOOD_OVERLAP:
                bridge.diagnostics.information = estimate.diagnostics.information
                self.evaluations += estimate.diagnostics.likelihood_evaluations
                return bridge
        if estimate.error > self.request.target_error:
            estimate = self._with_equal_weights(self._nested_to(self.request.target_error))
        if missed := self._do(lambda: self._missed_modes(estimate)):
            return self._with_modes(estimate, missed)
        return self._checked_by_bridge(estimate)

    def result(self, estimate: Estimate) -> tuple[EvidenceResult, Draws | None]:
        model, request, population = self.model, self.request, estimate.population
        if model.dimension and self.landscape.rounded_share > 0.01 and np.abs(population.points).max() > 30:
            estimate.doubt(
                f"{self.landscape.rounded_share:.0%} of the prior lies too near a bound for floating point, and so "
                "does part of the posterior. Use a less extreme prior."
            )
        if "modes" in vars(self) and self.modes.unresolved_axes and self.modes.found:
            estimate.doubt(
                "The posterior has too many narrow peaks to try them all, so the evidence may be too low. Narrow the "
                "priors or raise `max_seconds`.",
                WarningCode.MULTIMODAL,
            )
        warnings = estimate.faults + self.notes
        reason = StopReason.NO_PROGRESS if estimate.faults else StopReason.CONVERGED
        is_disputed = any(fault.code is WarningCode.METHODS_DISAGREE for fault in estimate.faults)
        if not (estimate.error <= request.target_error or is_disputed):
            is_late = not estimate.is_finished or self.crew.time_used > 0.3
            reason = StopReason.MAX_SECONDS if is_late else StopReason.DRAWS
            message = "The error is above `target_error`, and the draws allow no less. Raise it, or run longer chains."
            warnings.append(
                self.crew.out_of_time if is_late else ResultWarning(code=WarningCode.LOW_ESS, message=message)
            )
        estimate.diagnostics.likelihood_evaluations += self.evaluations
        estimate.diagnostics.modes = len(self.modes.important) if "modes" in vars(self) else None
        parameters, sensitivity, draws = {}, {}, None
        if model.dimension:
            # Independent draws are dealt into chains, since other tools judge draws only if there are several.
            chains = estimate.chains if estimate.chains > 1 or population.count < 100 else 4
            affordable = max(int(self.crew.seconds_left / seconds_to_summarise(model) / chains), _MIN_SUMMARISED)
            rows = np.arange(population.count // chains * chains).reshape(chains, -1)
            rows = rows[:, : min(most_draws(model, chains), affordable)]
            points = population.points[rows]
            posterior = self._do(lambda: Posterior(model, points), Phase.SUMMARY, math.inf)
            parameters = self._do(lambda: posterior.summaries(request.level), Phase.SUMMARY, math.inf)
            sensitivity = self._do(lambda: prior_sensitivity(model, points), Phase.SUMMARY, math.inf)
            draws = posterior.draws({"lp": population.logs.sum(axis=1)[rows]})
        result = EvidenceResult(
            log_evidence=estimate.log_evidence,
            error=estimate.error,
            method=estimate.method,
            cross_checks=estimate.cross_checks,
            prior_sensitivity=sensitivity,
            converged=reason is StopReason.CONVERGED,
            warnings=model.warnings_at(population.points) + warnings,
            stop_reason=reason,
            seed=self.seed,
            timings=self.crew.timings,
            parameters=parameters,
            diagnostics=estimate.diagnostics,
            observed=model.observed,
            dropped_rows=model.dropped_rows,
        )
        return result, draws
