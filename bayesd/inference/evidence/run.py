"""The methods of a long evidence run, each with the checks that it needs."""

import math
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import TypeVar

import numpy as np

from bayesd.compiler.graph.program import Program
from bayesd.compiler.model.model import Model, Parameter
from bayesd.core.draws import Draws
from bayesd.core.errors import InputError
from bayesd.core.long_run import StopReason, random_seed
from bayesd.core.problem import Problem
from bayesd.core.schema import ResultWarning, WarningCode
from bayesd.execution.context import RunContext
from bayesd.execution.runtime import Phase
from bayesd.inference.effects.blocks import Dependence
from bayesd.inference.effects.parameterization import Parameterization
from bayesd.inference.evidence import nested, thermodynamic
from bayesd.inference.evidence.bridge import MIN_DRAWS, bridged
from bayesd.inference.evidence.direct import EvidenceMethod
from bayesd.inference.evidence.estimate import EvidenceEstimate, Run, repeated
from bayesd.inference.evidence.mixture import resembling
from bayesd.inference.evidence.population import Population, PopulationKernel, TemperedTarget
from bayesd.inference.evidence.schema import EvidenceRequest
from bayesd.inference.modes.mode import Mode
from bayesd.inference.modes.search import Modes
from bayesd.inference.sampling.run import McmcRun
from bayesd.inference.sampling.schema import McmcRequest
from bayesd.inference.sampling.stopping import most_draws
from bayesd.inference.sampling.target import Target
from bayesd.posterior.posterior import Posterior

_Result = TypeVar("_Result")
_Run = TypeVar("_Run", bound=Run)
POSTERIOR_DRAWS = 3000
GOOD_OVERLAP = 0.6
_GRADIENTS_OF_SEARCH = 25_000  # for modes, and of a bridge
_SHARE_FOR_PILOT = 0.1  # of `max_seconds`
# Nested sampling leaves the ends of a curved ridge too thin, and each move reaches only a little beyond the last.
_MOVES_ALONG_CURVES = 12


class EvidenceRun:
    def __init__(self, request: EvidenceRequest, context: RunContext, model: Model) -> None:
        self.request = request
        self.context = context
        self.seed = random_seed() if request.seed is None else request.seed
        self.rng = np.random.default_rng(self.seed)
        self.notes: list[ResultWarning] = []
        self.evaluations = 0
        self.model = model
        if model.dimension:
            self.tempered = TemperedTarget(model, context.runtime.engine)
            context.assist = self.tempered.function.assist
            self.target = Target(Parameterization(model), context.runtime.engine, _GRADIENTS_OF_SEARCH)

    @property
    def size(self) -> int:
        """A mode that is small for a while must keep enough points to be fitted."""
        return self.request.live_points or max(400, (100 if self.modes.important[1:] else 20) * self.model.dimension)

    def do(self, task: Callable[[], _Result], phase: Phase = Phase.SAMPLING, until: float = 1.0) -> _Result:
        with self.context.phase(phase):
            return self.context.each([task], until)[0]

    @cached_property
    def modes(self) -> Modes[Mode]:
        def search() -> Modes[Mode]:
            request, rng = self.request, np.random.default_rng([self.seed, 1])
            with suppress(InputError):  # each method says for itself why it cannot start
                starts = self.target.dispersed_points(request.start, 64 if self.model.dimension <= 10 else 24, rng)
                self.target.find_modes(*starts, rng, request.max_seconds, self.context.stop)
            return self.target.modes

        found: Modes[Mode] = self.context.journal.recall("modes") or self.do(search, Phase.WARMUP, 0.2)
        self.context.journal.keep("modes", lambda: found)
        return found

    def _runs(self, kind: type[_Run], size: int) -> list[_Run]:
        """One new run, or those of the last checkpoint."""
        shared, (rng,) = {"tempered": self.tempered}, self.rng.spawn(1)
        runs: list[_Run] = self.context.journal.recall(kind.__name__, shared) or [kind(self.tempered, size, rng)]
        self.context.journal.keep(kind.__name__, lambda: runs, shared)
        return runs

    def exact(self) -> EvidenceEstimate:
        log_value = float(Program([self.model.unconstrained], [self.model.log_density])(np.empty(0))[0])
        return EvidenceEstimate(
            EvidenceMethod.EXACT, log_value, 0, Population(np.empty((0, 0)), np.empty((0, 2)), np.empty(0, int))
        )

    @cached_property
    def _nested_runs(self) -> list[nested.NestedRun]:
        return self._runs(nested.NestedRun, self.size)

    def nested_to(self, target: float) -> EvidenceEstimate:
        with self.context.phase(Phase.SAMPLING):
            return repeated(
                self._nested_runs, nested.merged, target, self.context, may_grow=not self.request.live_points
            )

    def pilot(self) -> EvidenceEstimate:
        with self.context.phase(Phase.SAMPLING):
            runs = self._runs(nested.PilotRun, self.size)
            estimate = repeated(runs, nested.merged, math.inf, self.context, may_grow=False)
        self.evaluations += estimate.diagnostics.likelihood_evaluations
        return self.with_equal_weights(estimate)

    def nested(self) -> EvidenceEstimate:
        return self.checked_for_missed_modes(
            lambda: self.checked_by_bridge(self.with_equal_weights(self.nested_to(self.request.target_error)))
        )

    def thermodynamic(self) -> EvidenceEstimate:
        def integrate() -> EvidenceEstimate:
            runs = self._runs(thermodynamic.TemperedRun, self.request.live_points or 2 * self.size)
            with self.context.phase(Phase.SAMPLING):
                return repeated(
                    runs,
                    thermodynamic.pooled,
                    self.request.target_error,
                    self.context,
                    may_grow=not self.request.live_points,
                )

        return self.checked_for_missed_modes(lambda: self._checked_by_nested(self.checked_by_bridge(integrate())))

    def checked_by_bridge(self, estimate: EvidenceEstimate) -> EvidenceEstimate:
        """A bridge from the final draws owes nothing to the passage from the prior, so it shows that passage's bias."""
        if not estimate.is_finished:
            return estimate
        if any(not node.is_constant for effect in self.effects for node in effect.effective_prior.nodes):
            return self._checked_by_nuts(estimate)
        bridge = self._bridge(estimate.population.points[None, :POSTERIOR_DRAWS])
        if not bridge.is_finished or bridge.faults:
            return estimate
        if not estimate.compare(bridge):
            estimate.warn_of_disagreement(bridge)
        return estimate

    @cached_property
    def effects(self) -> list[Parameter]:
        return [effect for effect in Dependence(self.model).effects if effect.free_size > 2]

    def _checked_by_nuts(self, estimate: EvidenceEstimate) -> EvidenceEstimate:
        """A population moves in the model's own coordinates, where it thins out in the funnel of centred effects."""
        bridge = self.from_nuts(0.95)
        if not bridge.is_finished or bridge.faults:
            message = "This method can miss the funnel of group effects, and NUTS could not check it in time."
            estimate.warn(f'{message} Use "method": "bridge", or raise `max_seconds`.')
            return estimate
        estimate.population, estimate.chains = bridge.population, bridge.chains
        if not estimate.compare(bridge):
            estimate.warn_of_disagreement(bridge)
        return estimate

    def _checked_by_nested(self, estimate: EvidenceEstimate) -> EvidenceEstimate:
        """Tempering misses a mode that matters only at the last rungs, which nested sampling does not."""
        if estimate.is_finished and not estimate.faults and self.is_nested_cheap():
            other = self.nested_to(math.inf)
            self.evaluations += other.diagnostics.likelihood_evaluations
            if other.is_finished and not other.faults and not estimate.compare(other):
                estimate.warn_of_disagreement(other)
        return estimate

    def with_equal_weights(self, estimate: EvidenceEstimate) -> EvidenceEstimate:
        if (log_weights := estimate.log_weights) is not None:
            kernel, weighted = PopulationKernel(self.tempered, self.rng), estimate.population
            estimate.population = self.do(
                lambda: kernel.posterior(weighted, log_weights, POSTERIOR_DRAWS, self.context.stop)
            )
            estimate.log_weights = None
            if estimate.is_finished and self._is_curved(estimate.population):
                for _ in range(_MOVES_ALONG_CURVES):
                    if self.context.time_used < 0.5:
                        estimate.population = self._moved(kernel, estimate.population, estimate.population.count)
            self.evaluations += kernel.evaluations
        return estimate

    def _is_curved(self, population: Population) -> bool:
        """Whether it takes several ellipsoids to cover a mode."""
        return len(resembling(population.points).centres) > 2 * max(len(self.modes.important), 1)

    def _moved(self, kernel: PopulationKernel, old: Population, count: int) -> Population:
        return self.do(lambda: kernel.posterior(old, np.zeros(old.count), count, self.context.stop), until=0.9)

    def around(self, mode: Mode, count: int) -> tuple[Population, np.ndarray]:
        white = self.rng.standard_normal((count, self.model.dimension))
        near = self.tempered.at(mode.point + white @ mode.basis.T, self.context.stop)
        return near, np.square(white).sum(axis=1)

    def missed_modes(self, estimate: EvidenceEstimate) -> list[Mode]:
        """Those around which there is surely more mass than the draws there account for."""
        missed, reach = [], self.model.dimension + 2 * math.sqrt(2 * self.model.dimension)
        for mode in self.modes.important:
            if mode.log_mass > estimate.log_evidence - 5:
                near, squares = self.around(mode, 100)
                shortfalls = np.minimum(near.logs.sum(axis=1) - mode.log_density + squares / 2, 0)
                mode_share = math.exp(min(mode.log_mass - estimate.log_evidence, 9))
                share = np.mean(np.exp(shortfalls) * (squares < reach)) * mode_share
                seen = np.mean(mode.squared_distance(estimate.population.points) < reach)
                if share > 0.01 and seen < share / 4:
                    missed.append(mode)
        return missed

    def checked_for_missed_modes(self, method: Callable[[], EvidenceEstimate]) -> EvidenceEstimate:
        found = self.modes
        estimate = method()
        if estimate.is_finished and found.found and self.do(lambda: self.missed_modes(estimate)):
            message = (
                'Optimisation found a mode that this method missed, so the evidence is too low. Use "method": "auto".'
            )
            estimate.warn(message, WarningCode.MULTIMODAL)
        return estimate

    def _bridge(self, chains: np.ndarray) -> EvidenceEstimate:
        return self._bridge_in(self.target, chains, chains)

    def _bridge_in(self, target: Target, chains: np.ndarray, model_points: np.ndarray) -> EvidenceEstimate:
        """`chains` are in the target's coordinates."""

        def bridge() -> EvidenceEstimate:
            population = self.tempered.at(model_points.reshape(-1, self.model.dimension), self.context.stop)
            return bridged(target.density, chains, population, self.rng, self.context.stop)

        return self.do(bridge)

    def bridge_from(self, population: Population, mixing_moves: int = 0) -> EvidenceEstimate:
        """The population is moved, and made four times as large, until it is enough for the target."""
        kernel = PopulationKernel(self.tempered, self.rng)
        for _ in range(mixing_moves):
            population = self._moved(kernel, population, population.count)
        estimate = self._bridge(population.points[None])
        most = min(most_draws(self.model, 1), 1_000_000)
        while (
            estimate.error > self.request.target_error and 4 * population.count < most and self.context.time_used < 0.3
        ):
            population = self._moved(kernel, population, 4 * population.count)
            longer = self._bridge(population.points[None])
            estimate = longer if longer.is_finished else estimate
        self.evaluations += kernel.evaluations
        return estimate

    def bridge(self) -> EvidenceEstimate:
        return self.checked_for_missed_modes(self.from_nuts)

    def from_nuts(self, until: float = 0.8) -> EvidenceEstimate:
        problem = {name: getattr(self.request, name) for name in Problem.model_fields}
        target_ess, best = 1000.0, None
        while True:
            request = McmcRequest.model_construct(**problem, target_ess=target_ess)
            request.seed = int(self.rng.spawn(1)[0].integers(2**53))
            with self.context.within(until) as context:
                run = McmcRun(request, context, self.model)
                verdict, reason = run.sample()
            self.evaluations += run.evaluations
            estimate = self._bridge_in(run.target, verdict.sample.points, verdict.sample.model_points)
            if reason is not StopReason.CONVERGED:
                worst = verdict.posterior.names[int(np.argmax(np.nan_to_num(verdict.posterior.mixing.r_hat)))]
                estimate.warn(
                    f"The chains of NUTS did not converge, least of all in `{worst}`. Give it a firmer prior, raise "
                    '`max_seconds`, or use "method": "nested", which copes with jumps and with several modes.',
                    WarningCode.NOT_CONVERGED,
                )
                return best or estimate
            best = estimate if estimate.is_finished else best
            if (
                not (estimate.error > self.request.target_error or estimate.faults)
                or self.context.time_used > until / 2
            ):
                return best or estimate
            growth = 1.3 * (estimate.error / self.request.target_error) ** 2
            target_ess = verdict.ess * float(np.fmin(max(growth, 2), 8))

    def from_stored(self, draws: Draws) -> EvidenceEstimate:
        if draws.shape[1] < MIN_DRAWS:
            raise InputError(
                f"Bridge sampling needs chains of at least {MIN_DRAWS} draws. Run the job with more `draws`."
            )
        points = self.model.points_of(draws)
        estimate = self.checked_for_missed_modes(lambda: self._bridge(points))
        r_hat = np.fmax.reduce(Posterior(self.model, points).mixing.r_hat)
        if not r_hat < 1.05:
            message = (
                f"The job's chains have not converged (R-hat {r_hat:.2f}). Send the problem itself in place of `job`."
            )
            estimate.warn(message, WarningCode.HIGH_R_HAT)
        return estimate

    def is_nested_cheap(self) -> bool:
        """By a count of operations and not by the clock, so that a seed gives the same result every time."""
        size = self.model.dimension
        operations = Program([self.model.unconstrained], [self.target.space.log_density]).operations
        seconds_each = 4e-10 * operations + 2e-9 * size**2
        evaluations = self.size * (8 + 4 * size) * (10 + 3 * size)
        return seconds_each * evaluations < _SHARE_FOR_PILOT * self.request.max_seconds
