"""What every method of a long evidence run gives, and how independent runs are repeated up to a target."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import TypeVar

import numpy as np
from scipy import special

from bayesd.core.schema import ResultWarning, WarningCode
from bayesd.execution.context import RunContext
from bayesd.inference.evidence.direct import EvidenceMethod
from bayesd.inference.evidence.population import Population, PopulationKernel, TemperedTarget
from bayesd.inference.evidence.schema import CrossCheck, EvidenceDiagnostics

_RUNS_AT_ONCE = 2  # not the number of threads, on which a seed's result must not depend
_LARGEST_RUN = 4000
_MAX_POINTS = 200_000


@dataclass
class EvidenceEstimate:
    method: EvidenceMethod
    log_evidence: float
    error: float
    population: Population
    log_weights: np.ndarray | None = None  # None for draws of equal weight
    chains: int = 1
    is_finished: bool = True
    runs_disagree: bool = False
    faults: list[ResultWarning] = field(default_factory=list)
    cross_checks: list[CrossCheck] = field(default_factory=list)
    diagnostics: EvidenceDiagnostics = field(default_factory=EvidenceDiagnostics)

    def warn(self, message: str, code: WarningCode = WarningCode.UNRELIABLE_EVIDENCE) -> None:
        self.faults.append(ResultWarning(code=code, message=message))

    def warn_of_disagreement(self, other: EvidenceEstimate) -> None:
        self.warn(
            f"The method `{self.method}` gives {self.log_evidence:.2f} but `{other.method}` {other.log_evidence:.2f}, "
            'so one is biased or has missed part of the posterior. Raise `live_points`, or leave out "method".',
            WarningCode.METHODS_DISAGREE,
        )

    def compare(self, other: EvidenceEstimate) -> bool:
        """Note the other's figure as a cross-check; gives whether the two agree."""
        agrees = abs(self.log_evidence - other.log_evidence) < 4 * math.hypot(self.error, other.error) + 0.01
        check = CrossCheck(method=other.method, log_evidence=other.log_evidence, error=other.error, agrees=agrees)
        self.cross_checks.append(check)
        return agrees

    def widen_to_scatter(self, runs: Sequence[EvidenceEstimate]) -> None:
        """Independent runs must agree within their errors. If they do not, the errors were too small."""
        misfit = sum(((run.log_evidence - self.log_evidence) / max(run.error, 1e-9)) ** 2 for run in runs)
        chance = special.chdtrc(len(runs) - 1, misfit) if len(runs) > 1 else 1
        if chance < 0.01:
            self.error *= math.sqrt(misfit / (len(runs) - 1))
        if chance < 1e-5:
            self.runs_disagree = True
            self.warn(
                "Independent runs differ by far more than their errors, so some have missed a mode or a narrow peak. "
                "Raise `live_points`."
            )


class Run(ABC):
    """One passage of a population from the prior to the posterior, a step at a time."""

    def __init__(self, tempered: TemperedTarget, size: int, rng: np.random.Generator) -> None:
        self.tempered = tempered
        self.size = size
        self.kernel = PopulationKernel(tempered, rng)
        self.has_begun = False
        self.is_finished = False
        self.progress = 0.0

    @property
    def rng(self) -> np.random.Generator:
        return self.kernel.rng

    @abstractmethod
    def _begin(self, population: Population, misses: int) -> None: ...

    @abstractmethod
    def _step(self, stop: np.ndarray) -> None:
        """A step that `stop` cuts short must leave no trace."""

    def advance(self, stop: np.ndarray) -> bool:
        if self.has_begun:
            self._step(stop)
        else:
            population, misses = self.tempered.from_prior(self.rng, self.size, stop)
            self.kernel.evaluations += population.count + misses
            self._begin(population, misses)
            self.has_begun = True
        return not self.is_finished


_Run = TypeVar("_Run", bound=Run)


def _replace_smallest(runs: list[_Run]) -> None:
    """A small run can lose a narrow mode while few of its points lie there, and further runs cannot repair that."""
    first = runs[0]
    size = min(4 * first.size, _LARGEST_RUN)
    larger = [type(first)(first.tempered, size, rng) for rng in first.rng.spawn(_RUNS_AT_ONCE)]
    larger[0].kernel.evaluations = sum(run.kernel.evaluations for run in runs if run.size < size)
    runs[:] = larger + [run for run in runs if run.size >= size]


def repeated(
    runs: list[_Run],
    combine: Callable[[Sequence[_Run]], EvidenceEstimate],
    target: float,
    context: RunContext,
    *,
    may_grow: bool,
) -> EvidenceEstimate:
    """Finish these runs, and add more like the first until the error is within the target."""
    first = runs[0]
    context.progress = lambda: (0.2 if len(runs) == 1 else 0.95) * min(run.progress for run in runs)
    while True:
        points = sum(run.size for run in runs)
        is_in_time = context.in_turns([run.advance for run in runs if not run.is_finished], 0.95)
        if not first.has_begun:
            context.each([partial(first.advance, np.ones(1, np.int64))], math.inf)
        estimate = combine([run for run in runs if run.is_finished] or [first])
        estimate.diagnostics.likelihood_evaluations = sum(run.kernel.evaluations for run in runs)
        if estimate.runs_disagree and may_grow and is_in_time and first.size < _LARGEST_RUN:
            _replace_smallest(runs)
            first = runs[0]
            continue
        if estimate.error <= target or not is_in_time or points >= _MAX_POINTS:
            return estimate
        # Growth is limited, so that little is lost when time runs out in the middle of a run.
        wanted = min(points * (1.1 * (estimate.error / target) ** 2 - 1), 8 * points, 8 * _LARGEST_RUN)
        size = (
            int(np.clip(wanted / _RUNS_AT_ONCE, first.size, max(_LARGEST_RUN, first.size))) if may_grow else first.size
        )
        count = min(math.ceil(wanted / size - 0.05) or 1, 16)
        runs.extend(type(first)(first.tempered, size, rng) for rng in first.rng.spawn(count))
