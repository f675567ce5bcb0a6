"""Evidence within the time of a request: exactly, by quadrature or by importance sampling."""

import math
from dataclasses import dataclass, field
from enum import StrEnum

import numpy as np

from bayesd.compiler.graph.program import Program
from bayesd.compiler.model.model import Model, Term
from bayesd.compiler.model.starts import prior_points
from bayesd.core.errors import InputError, listed
from bayesd.core.problem import Problem
from bayesd.core.schema import ResultWarning, WarningCode
from bayesd.execution.deadline import Deadline, estimated_seconds
from bayesd.inference.evidence import cubature, importance
from bayesd.inference.fitting.maximum import Maximum
from bayesd.inference.fitting.objective import Objective
from bayesd.inference.fitting.parameterization import BoxParameterization
from bayesd.inference.fitting.search import search
from bayesd.inference.modes.mode import Mode

_SHARE_OF_TIME = 0.3
_MAX_SUMMITS = 24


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


def check_has_evidence(model: Model, improper_priors: list[Term] | None = None) -> None:
    """By default, every improper prior is refused."""
    if model.is_prior_only:
        message = "With `prior_only` the data are left out, so they have no evidence. Remove it."
        raise InputError(message, pointer="/prior_only")
    for term in model.improper_priors if improper_priors is None else improper_priors:
        subject = f"The prior of `{term.name}` is" if term.distribution else "`prior +=` counts as"
        raise InputError(
            f"{subject} improper, so the evidence has an arbitrary factor and any Bayes factor is meaningless. "
            "Give a proper prior, as wide as you really believe.",
            pointer="/model",
            place=term.place,
        )


def _stand_in(model: Model, maximum: Maximum, trials: np.ndarray, log_values: np.ndarray) -> Mode:
    """Where no maximum has a curvature, the place and the spread of the better draws from the prior."""
    better = trials[np.argsort(-log_values)[: max(len(trials) // 4, 2 * model.dimension)]]
    centre = maximum.point if model.dimension <= 2 and np.abs(maximum.point).max() < 1e6 else np.median(better, axis=0)
    spread = np.subtract(*np.quantile(better, [0.84, 0.16], axis=0)) / 2
    return Mode(centre, maximum.log_density, np.diag(np.maximum(spread, 1e-9)))


def _may_hide_at_a_bound(model: Model, maximum: np.ndarray, trials: np.ndarray) -> bool:
    """Whether the data allow a parameter at a bound where a vague prior has much of its mass, and no maximum."""
    for axis in np.flatnonzero(np.isinf(trials).mean(axis=0) > 0.02):
        is_redrawn = np.arange(len(trials))[:, None] % len(maximum) == np.arange(len(maximum))
        points = np.vstack([maximum, np.where(is_redrawn, trials, maximum).clip(-700, 700)])
        points[1:, axis] = 700 * np.sign(np.nansum(np.sign(trials[:, axis])))
        log_values = Program([model.unconstrained], [model.log_likelihood]).batch(points)[0]
        if (log_values[1:] > log_values[0] - 100).any():
            return True
    return False


def integrated(model: Model, problem: Problem, deadline: Deadline) -> Evidence:
    density = Program([model.unconstrained], [model.log_density])
    if not model.dimension:
        log_value = float(density(np.empty(0))[0])
        if math.isnan(log_value):
            raise InputError("The likelihood is not a number. Look for a log or sqrt of a negative.", pointer="/model")
        return Evidence(log_value, 0, EvidenceMethod.EXACT, model.warnings_at(np.empty(0)))

    def log_density(points: np.ndarray) -> np.ndarray:
        deadline.is_over()
        log_values = density.batch(points)[0]
        return np.where(np.isfinite(log_values), log_values, -np.inf)

    seconds_each = estimated_seconds(0, density.operations + 50 + model.dimension**2)
    deadline.expect(_SHARE_OF_TIME * seconds_each * (500 if model.dimension == 1 else 8000))
    objective = Objective(
        BoxParameterization(model, is_free=True), model.priors + model.likelihoods, with_jacobian=True
    )
    best, modes = search(objective, problem.start, deadline, least_starts=16)
    trials = prior_points(model, np.random.default_rng(0), 400)
    has_remote_mass = model.dimension > 2 and _may_hide_at_a_bound(model, best.point, trials)
    trials = trials[np.isfinite(trials).all(axis=1)] if np.isfinite(trials).all(axis=1).any() else best.point[None]
    maxima: list[Mode] = [*modes.important[:_MAX_SUMMITS]]
    if not best.is_valid:
        if best.is_undetermined.any() and model.improper_priors:
            names = listed(objective.parameterization.names_of(best.is_undetermined))
            raise InputError(f"The posterior is improper: nothing constrains {names}. Give it a proper prior.")
        maxima.append(_stand_in(model, best, trials, log_density(trials)))

    most_evaluations = min(_SHARE_OF_TIME * deadline.max_seconds / seconds_each, 400_000)
    if model.dimension <= 2:
        landmarks = np.quantile(trials, np.linspace(0, 1, 65 if model.dimension == 1 else 5), axis=0)
        log_evidence, error = cubature.integrate(log_density, maxima, landmarks, most_evaluations, deadline)
        method, is_reliable = EvidenceMethod.QUADRATURE, error < 0.01
    else:
        log_evidence, error, is_reliable = importance.integrate(log_density, maxima, most_evaluations, deadline)
        method = EvidenceMethod.IMPORTANCE
        is_reliable &= best.is_valid and not has_remote_mass
    warnings = model.warnings_at(maxima[0].point)
    if not (is_reliable and len(maxima) < _MAX_SUMMITS // 3 and modes.is_complete and not modes.unresolved_axes):
        message = (
            "The posterior is too far from a few Gaussians for the evidence and its error to be trusted. "
            'Send this to POST /v1/jobs with "kind": "comparison".'
        )
        warnings.append(ResultWarning(code=WarningCode.UNRELIABLE_EVIDENCE, message=message))
    return Evidence(log_evidence, error, method, warnings)
