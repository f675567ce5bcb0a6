"""The model of a request, which may be written as a formula."""

from collections.abc import Collection, Mapping
from typing import TypeVar

from bayesd.compiler.formula.lowering import LoweredProblem, lower_problem, translation_of
from bayesd.compiler.formula.translation import translate
from bayesd.compiler.model.model import Model
from bayesd.core.errors import InputError, listed
from bayesd.core.problem import Problem
from bayesd.core.schema import ResultWarning, WarningCode

AnyProblem = TypeVar("AnyProblem", bound=Problem)


def with_text(problem: AnyProblem) -> AnyProblem:
    """Fill in the text of a formula. A request that has both must have them agree, as a stored one does."""
    if problem.formula is None:
        if problem.model is None:
            raise InputError("`model` is required, or a `formula` such as `y ~ x + (1 | g)`.", pointer="/model")
        for name in ("family", "link", "priors", *["levels"] * isinstance(problem.levels, list)):
            if getattr(problem, name):
                raise InputError(f"`{name}` goes with a `formula`. In a `model`, the text says it.", pointer=f"/{name}")
        return problem
    found = translate(problem)
    if problem.model is not None and not found.is_written_as(problem.text):
        message = "`model` is not the text of this `formula` for these data. Send only the one that you mean."
        raise InputError(message, pointer="/model")
    return problem.model_copy(update={"model": found.model} | ({"family": found.family} if problem.family else {}))


def lowered_to_fit(problem: Problem, unobserved: Collection[str] = ()) -> LoweredProblem:
    lowered = lower_problem(problem if problem.formula else with_text(problem), unobserved)
    lowered.lowering.model_to_fit()
    return lowered


def model_of(problem: Problem, unobserved: Collection[str] = ()) -> Model:
    return lowered_to_fit(problem, unobserved).lowering.model


def _role(name: str) -> str:
    """An intercept has the same prior whether it is taken at zero or at the predictors' means."""
    return name.removeprefix("b_") if name.endswith("Intercept") else name


def default_priors(
    problems: Mapping[str, Problem], models: Mapping[str, Model], tested: Collection[str] = ()
) -> list[ResultWarning]:
    """Warn where a Bayes factor rests on the default prior of a parameter that is `tested`, or not in all models."""
    names = [
        {_role(name) for unknown in model.unknowns for name in unknown.reported_names} for model in models.values()
    ]
    shared = set.intersection(*names).difference(map(_role, tested)) if names else set()
    found = []
    for name, problem in problems.items():
        translation = translation_of(problem)
        if own := [name for name in (translation.defaults if translation else ()) if _role(name) not in shared]:
            message = (
                f"The Bayes factor rests on the default prior of {listed(own)}{name and f' in `{name}`'}, which is "
                "wide on purpose, and so counts against the model. Say what size you expect in `priors`, or compare "
                "predictions with /v1/loo-comparison."
            )
            found.append(ResultWarning(code=WarningCode.DEFAULT_PRIOR, message=message))
    return found
