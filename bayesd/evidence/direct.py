"""Evidence within the time of a request: exactly, by quadrature or by importance sampling."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from enum import StrEnum

import numpy as np

from bayesd.errors import InputError, listed
from bayesd.evidence import cubature, importance
from bayesd.fitting.chart import Chart
from bayesd.fitting.objective import Objective
from bayesd.fitting.search import search
from bayesd.fitting.summit import Summit
from bayesd.graph.program import Program
from bayesd.model.model import Model, Term
from bayesd.model.starts import prior_points
from bayesd.modes.mode import Mode
from bayesd.pace import Pace, estimated_seconds
from bayesd.problem import Problem
from bayesd.schema import ResultWarning, WarningCode

_SHARE_OF_TIME = 0.3
_MOST_SUMMITS = 24


class EvidenceMethod(StrEnum):
    GIVEN = "given"
    EXACT = "exact"
    QUADRATURE = "quadrature"
    IMPORTANCE = "importance"
    NESTED = "nested"
    THERMODYNAMIC = "thermodynamic"
    STEPPING_STONE = "stepping_stone"
    BRIDGE = "bridge"


@dataclass
class Evidence:
    log_evidence: float
    error: float
    method: EvidenceMethod
    warnings: list[ResultWarning] = field(default_factory=list)


def refuse_improper(priors: list[Term]) -> None:
    for term in priors:
        subject = f"The prior of `{term.name}` is" if term.distribution else "`prior +=` counts as"
        raise InputError(
            f"{subject} improper, so the evidence has an arbitrary factor and any Bayes factor is meaningless. "
            "Give a proper prior, as wide as you really believe.",
            pointer="/model",
            place=term.place,
        )


def _stand_in(model: Model, summit: Summit, trials: np.ndarray, heights: np.ndarray) -> Mode:
    """Where no maximum has a curvature, the place and the spread of the better draws from the prior."""
    better = trials[np.argsort(-heights)[: max(len(trials) // 4, 2 * model.dimension)]]
    centre = summit.point if model.dimension <= 2 and np.abs(summit.point).max() < 1e6 else np.median(better, axis=0)
    spread = np.subtract(*np.quantile(better, [0.84, 0.16], axis=0)) / 2
    return Mode(centre, summit.log_density, np.diag(np.maximum(spread, 1e-9)))


def _may_hide_at_a_bound(model: Model, summit: np.ndarray, trials: np.ndarray) -> bool:
    """Whether the data allow a parameter at a bound where a vague prior has much of its mass, and no summit."""
    for axis in np.flatnonzero(np.isinf(trials).mean(axis=0) > 0.02):
        is_redrawn = np.arange(len(trials))[:, None] % len(summit) == np.arange(len(summit))
        points = np.vstack([summit, np.where(is_redrawn, trials, summit).clip(-700, 700)])
        points[1:, axis] = 700 * np.sign(np.nansum(np.sign(trials[:, axis])))
        heights = Program([model.free], [model.log_likelihood]).batch(points)[0]
        if (heights[1:] > heights[0] - 100).any():
            return True
    return False


def integrated(model: Model, problem: Problem, pace: Pace) -> Evidence:
    density = Program([model.free], [model.log_density])
    if not model.dimension:
        height = float(density(np.empty(0))[0])
        if math.isnan(height):
            raise InputError("The likelihood is not a number. Look for a log or sqrt of a negative.", pointer="/model")
        return Evidence(height, 0, EvidenceMethod.EXACT, model.warnings_at(np.empty(0)))

    def log_density(points: np.ndarray) -> np.ndarray:
        pace.is_over()
        heights = density.batch(points)[0]
        return np.where(np.isfinite(heights), heights, -np.inf)

    seconds_each = estimated_seconds(0, density.operations + 50 + model.dimension**2)
    pace.expect(_SHARE_OF_TIME * seconds_each * (500 if model.dimension == 1 else 8000))
    objective = Objective(Chart(model, is_free=True), model.priors + model.likelihoods, with_jacobian=True)
    best, modes = search(objective, problem.start, pace, least_starts=16)
    trials = prior_points(model, np.random.default_rng(0), 400)
    has_remote_mass = model.dimension > 2 and _may_hide_at_a_bound(model, best.point, trials)
    trials = trials[np.isfinite(trials).all(axis=1)] if np.isfinite(trials).all(axis=1).any() else best.point[None]
    summits: list[Mode] = [*modes.important[:_MOST_SUMMITS]]
    if not best.is_valid:
        if best.unconstrained.any() and model.improper_priors:
            names = listed(objective.chart.names_of(best.unconstrained))
            raise InputError(f"The posterior is improper: nothing constrains {names}. Give it a proper prior.")
        summits.append(_stand_in(model, best, trials, log_density(trials)))

    most_evaluations = min(_SHARE_OF_TIME * pace.seconds / seconds_each, 400_000)
    if model.dimension <= 2:
        landmarks = np.quantile(trials, np.linspace(0, 1, 65 if model.dimension == 1 else 5), axis=0)
        log_evidence, error = cubature.integrate(log_density, summits, landmarks, most_evaluations, pace)
        method, is_reliable = EvidenceMethod.QUADRATURE, error < 0.01
    else:
        log_evidence, error, is_reliable = importance.integrate(log_density, summits, most_evaluations, pace)
        method = EvidenceMethod.IMPORTANCE
        is_reliable &= best.is_valid and not has_remote_mass
    warnings = model.warnings_at(summits[0].point)
    if not (is_reliable and len(summits) < _MOST_SUMMITS // 3 and modes.is_complete and not modes.unresolved_axes):
        message = (
            "The posterior is too far from a few Gaussians for the evidence and its error to be trusted. "
            'Send this to POST /v1/jobs with "kind": "comparison".'
        )
        warnings.append(ResultWarning(code=WarningCode.UNRELIABLE_EVIDENCE, message=message))
    return Evidence(log_evidence, error, method, warnings)
