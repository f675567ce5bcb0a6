"""How far each result leans on the prior and on the likelihood, by raising each to a power near 1.

The measure is that of Kallioinen, Paananen, Bürkner and Vehtari (2024).
"""

import math
from enum import StrEnum

import numpy as np
from pydantic import Field
from scipy.special import rel_entr

from bayesd.analysis.finished import FinishedJob
from bayesd.compiler.graph.node import inputs_of
from bayesd.compiler.model.model import Model, Term, added
from bayesd.core.draws import element_names
from bayesd.core.errors import InputError, listed
from bayesd.core.schema import Real, Result, ResultWarning, WarningCode
from bayesd.inference.effects.blocks import Dependence
from bayesd.posterior.pareto import smoothed

_POWER = 1.01
_NOTABLE = 0.05
_MAX_DRAWS = 8000


class Diagnosis(StrEnum):
    NONE = "none"
    CONFLICT = "prior_data_conflict"
    WEAK_LIKELIHOOD = "weak_likelihood"


class Leaning(Result):
    prior: Real = Field(description="Above 0.05, a modest change of the priors would show in this quantity.")
    likelihood: Real
    diagnosis: Diagnosis


class SensitivityResult(Result):
    parameters: dict[str, Leaning]
    scaled_priors: list[str] = Field(description="The priors of group effects are part of the model, and stay.")
    warnings: list[ResultWarning]


def _top_priors(model: Model) -> list[Term]:
    governed = [parameter for parameter in model.parameters if inputs_of(*parameter.distribution.nodes)]
    effects = {parameter.node for parameter in Dependence(model).effects + governed if parameter.node.size > 1}
    return [term for term in model.priors if term.value not in effects and not term.is_auxiliary]


def _distance(gaps: np.ndarray, weights: np.ndarray) -> float:
    """The cumulative Jensen-Shannon distance between sorted draws and the same weighted, from either end."""
    plain, distances = np.arange(1, len(weights)) / len(weights), []
    for way in (1, -1):
        moved = np.cumsum(weights[::way])[:-1]
        middle = (plain + moved) / 2
        divergence = gaps[::way] @ (rel_entr(plain, middle) + rel_entr(moved, middle)) / math.log(2)
        distances.append(np.sqrt(max(divergence, 0) / (gaps[::way] @ (plain + moved))))
    return float(max(distances))


@np.errstate(all="ignore")
def sensitivity(job: FinishedJob) -> SensitivityResult:
    job.check_is_posterior_of_model()
    model, joint_draws = job.model, job.joint_draws(_MAX_DRAWS)
    if model.is_prior_only:
        raise InputError("With `prior_only` there is no likelihood to weigh the priors against. Remove it.")
    if joint_draws.count < 100:
        raise InputError("Power-scaling needs at least 100 draws. Run the job with more `draws`.")
    priors = _top_priors(model)
    sums = [
        added(term.pointwise for term in priors),
        model.optimized_sums[1] + added(term.pointwise for term in model.priors if term.is_auxiliary),
    ]
    weights = [
        smoothed(np.outer([1 / _POWER - 1, _POWER - 1], np.broadcast_to(logs, joint_draws.count)))[0]
        for logs in joint_draws.evaluate(sums)
    ]
    found = {}
    for name, variable in job.draws.variables.items():
        columns = variable.values[:, job.spaced(_MAX_DRAWS)].reshape(joint_draws.count, -1).T
        for element, column in zip(element_names(name, variable.axes), columns, strict=True):
            order = np.argsort(column)
            gaps = np.diff(column[order])
            prior, likelihood = (
                sum(_distance(gaps, scaled[order]) for scaled in pair) / (2 * math.log2(_POWER)) for pair in weights
            )
            leaning = Diagnosis.CONFLICT if likelihood > _NOTABLE else Diagnosis.WEAK_LIKELIHOOD
            diagnosis = leaning if prior > _NOTABLE else Diagnosis.NONE
            found[element] = Leaning(prior=prior, likelihood=likelihood, diagnosis=diagnosis)
    advice = {
        Diagnosis.CONFLICT: "The priors and the data pull {} different ways. Check that the priors are what you mean.",
        Diagnosis.WEAK_LIKELIHOOD: "The data say little about {}, so the priors decide. Check that you mean them.",
    }
    warnings = [
        ResultWarning(code=WarningCode.PRIOR_SENSITIVE, message=text.format(listed(names)))
        for diagnosis, text in advice.items()
        if (names := [name for name, leaning in found.items() if leaning.diagnosis is diagnosis])
    ]
    names = [term.name for term in priors]
    return SensitivityResult(parameters=found, scaled_priors=names, warnings=job.convergence_warnings + warnings)
