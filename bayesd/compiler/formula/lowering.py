"""Lowers a problem whose model may be written as a formula."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass

from bayesd.compiler.formula.factors import Factor
from bayesd.compiler.formula.translation import Translation, translate
from bayesd.compiler.language.lowering import Lowering, lower
from bayesd.core.errors import InputError
from bayesd.core.problem import Problem


@dataclass
class LoweredProblem:
    lowering: Lowering
    translation: Translation | None  # of its formula, though an earlier release may have written another text

    @property
    def outcomes(self) -> list[str]:
        """The observed names, without those of a formula's predictors."""
        observed = list(dict.fromkeys(statement.name for statement in self.lowering.graph.observations))
        if not self.lowering.problem.formula:
            return observed
        return [name for name in observed if self.translation and name in self.translation.outcomes] or observed[:1]

    @property
    def factors(self) -> list[Factor]:
        return self.translation.factors if self.translation else []


def translation_of(problem: Problem) -> Translation | None:
    """A stored job keeps its formula's text, even if this release would refuse the formula."""
    if problem.formula is None or problem.model is None:
        return None if problem.formula is None else translate(problem)
    with suppress(InputError):
        return translate(problem)
    return None


def lower_problem(problem: Problem, unobserved: Collection[str] = ()) -> LoweredProblem:
    found = translation_of(problem)
    if found is None or (problem.model is not None and not found.is_written_as(problem.text)):
        return LoweredProblem(lower(problem, unobserved), found)
    try:
        lowering = lower(problem := problem.model_copy(update={"model": problem.model or found.model}), unobserved)
    except InputError as error:
        if error.pointer == "/model":
            lines = (problem.text or found.model).split("\n")[error.place.line - 1 :][:1] if error.place else []
            error.message += "".join(
                f" That is in the formula's line `{line.replace('`', '')[:200]}`." for line in lines
            )
            error.pointer = "/formula"
        error.place = None
        raise
    lowering.model.warnings[:0], lowering.model.coding = found.warnings, found.coding
    return LoweredProblem(lowering, found)
