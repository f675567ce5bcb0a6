"""An unknown can take an earlier posterior as its prior only if it means the same in both models."""

from collections.abc import Collection
from hashlib import sha256

from bayesd.compiler.formula.lowering import lower_problem
from bayesd.compiler.language.printer import expression_text
from bayesd.compiler.language.syntax import Call
from bayesd.core.carried_prior import CarriedDensity
from bayesd.core.draws import Draws
from bayesd.core.errors import InputError, listed
from bayesd.core.problem import LabelCoding, Problem
from bayesd.fitted.building import fitted_model
from bayesd.fitted.model import FittedModel

_CODING = "Give the same `levels` in both jobs."


def _learnt_from_data(model: FittedModel, names: Collection[str], *, is_formula: bool) -> dict[str, str]:
    """Give a digest of each summary of the data, or basis, beside which one of these unknowns stands."""
    graph, found = model.written, {}
    for argument in (part for statement in graph.observations for part in statement.right.children()):
        reached = graph.reached_from(argument, through="=")
        sides = [
            argument,
            *(it.right for name in reached if (it := graph.definitions.get(name)) and it.operator == "="),
        ]
        for call in (part for side in sides for part in side.walk() if isinstance(part, Call)):
            states = (model.state_of("transform", it) for it in (call, *call.children()[:1]))
            value = model.state_of("summary", call) or next(filter(None, states), None)
            # A formula's slopes mean the same whatever the basis of another term.
            own = [*graph.reached_from(call), *(name for name in reached if name.endswith("Intercept"))]
            is_beside = not set(names).isdisjoint(own if is_formula else reached)
            if value and is_beside and call.function != "per" and not (value.is_unknown or value.is_text):
                digits = " ".join(f"{number:.9g}" for number in value.node.value.flat)
                found[f"`{expression_text(call)[:200]}`"] = sha256(digits.encode()).hexdigest()[:16]
    return found


def meanings_of(problem: Problem, model: FittedModel, coding: LabelCoding, names: Collection[str]) -> dict[str, str]:
    """Give, by its description, each thing in the data on which the meaning of these unknowns rests."""
    found = _learnt_from_data(model, names, is_formula=bool(problem.formula))
    if coefficients := [name for name in names if name.startswith("b_") or name.endswith("Intercept")]:
        for column, label in (coding.reference or {}).items():
            if any(f"_{column}_" in name or name.endswith("Intercept") for name in coefficients):
                found[f"The reference label of `{column}`"] = str(label)
        found |= {} if coding.event is None else {"The event": str(coding.event)}
    return found


def check_meanings(problem: Problem, density: CarriedDensity) -> None:
    lowered, names = lower_problem(problem), list(density.unknowns)
    model, graph = fitted_model(lowered, lambda: Draws({})), lowered.lowering.graph
    for what, now in meanings_of(problem, model, lowered.lowering.model.coding, names).items():
        if density.meanings.get(what, now) != now:
            fix = _CODING if what.startswith("The ") else "Write a fixed number in its place, or fit all the data."
            message = f"{what} is not as it was in that job, so {listed(names)} would not mean the same. {fix}"
            raise InputError(message, pointer="/prior_from")
    for name in names:
        used = graph.reached_from(graph.definitions[name].right, through="=")
        if left := [it.name for it in lowered.lowering.parameters if it.name in used and it.name not in names]:
            message = f"The prior of `{name}` is replaced, so nothing would link it to {listed(left)}. Name those too."
            raise InputError(message, pointer="/prior_from/names")
