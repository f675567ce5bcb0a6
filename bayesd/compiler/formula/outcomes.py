"""Sorts a list of formulas by their outcomes: each has one for its mean, and perhaps some for other parameters."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from graphlib import CycleError, TopologicalSorter

from bayesd.compiler.formula.families import OUTCOME_FAMILIES, PARAMETER_NAMES
from bayesd.compiler.formula.frame import unwrapped
from bayesd.compiler.formula.limits import survival_arguments
from bayesd.compiler.formula.notation import Formula, Variable, refuse
from bayesd.core.errors import listed, suggestion

ByOutcome = str | Mapping[str, str] | None  # a choice for all outcomes, or for each

MAX_OUTCOMES = 30
_CALLED_IN_BRMS = {"zi": "p_zero", "hu": "p_zero"}


@dataclass
class OutcomeFormulas:
    mean: Formula
    parameters: dict[str, Formula] = field(default_factory=dict)
    bound_by: Variable | None = None  # the call of `mvbind` that it stands in

    @property
    def variable(self) -> Variable:
        outcome = self.mean.outcome
        return unwrapped(survival_arguments(outcome)[1] if outcome.function == "Surv" else outcome)

    @property
    def name(self) -> str:
        return self.variable.observed_name

    @property
    def predictors(self) -> list[Variable]:
        return [variable for formula in (self.mean, *self.parameters.values()) for variable in formula.predictors]

    @property
    def variables(self) -> list[Variable]:
        return [self.mean.outcome, *self.mean.additions.values(), *self.predictors]

    def chosen(self, choice: ByOutcome) -> str | None:
        """Give its entry in a field that may be an object by outcome."""
        if not isinstance(choice, Mapping):
            return choice
        return next((choice[key] for key in self.keys if key in choice), None)

    @property
    def keys(self) -> list[str]:
        return [self.name, self.variable.label, self.variable.text, self.mean.outcome.text]


def _unbound(formula: Formula) -> Iterator[OutcomeFormulas]:
    outcome = formula.outcome
    if outcome.function != "mvbind":
        yield OutcomeFormulas(formula)
        return
    count = len(outcome.expression.children())
    if count < 2:
        refuse("`mvbind` joins two or more outcomes, as in `mvbind(a, b)`.", outcome.column)
    for member in outcome.arguments(*(f"y{at + 1}" for at in range(count))):
        assert member
        yield OutcomeFormulas(replace(formula, outcome=member), bound_by=outcome)


def _parameter_of(
    formula: Formula, before: list[OutcomeFormulas], columns: Collection[str], family: ByOutcome
) -> str | None:
    """Name the parameter of the outcomes `before` that the formula is for. A column is an outcome if they have none."""
    name = formula.outcome.name
    if name in _CALLED_IN_BRMS and name not in columns:
        refuse(f"What brms calls `{name}` is `{_CALLED_IN_BRMS[name]}` here. Write that.", formula.outcome.column)
    if name not in PARAMETER_NAMES or formula.additions:
        return None
    families = [OUTCOME_FAMILIES.get(outcome.chosen(family) or "normal") for outcome in before]
    is_parameter = name not in columns or any(found and name in found.parameters for found in families)
    return name if is_parameter else None


def _columns_outside_prev(variables: Collection[Variable]) -> set[str]:
    lagged = {use for it in variables for x in it.expression.first_arguments(["prev"]) for use in x.names()}
    return {use.name for it in variables for use in it.expression.names() if use not in lagged}


def _check_paths(outcomes: list[OutcomeFormulas]) -> None:
    """One outcome may explain another, as long as the paths have no loop and each can be simulated."""
    names, needs = [outcome.name for outcome in outcomes], dict[str, list[str]]()
    for outcome in outcomes:
        variable, used = outcome.variable, _columns_outside_prev(outcome.predictors)
        if names.count(outcome.name) > 1:
            refuse(f"`{variable.label}` is the outcome of two formulas. Join their terms in one.", variable.column)
        for repeated in (it for it in outcome.predictors if unwrapped(it) == variable or variable.name in used):
            if variable.name in _columns_outside_prev([repeated]) or unwrapped(repeated) == variable:
                message = f"`{variable.label}` is the outcome, so it cannot explain itself. Remove it on the right."
                refuse(message, repeated.column)
        for name in (name for name in outcome.parameters if name in used):
            message = f"`{name}` is both a column and a parameter of the family. Rename the column."
            refuse(message, outcome.parameters[name].outcome.column)
        others = [other.variable for other in outcomes if other is not outcome]
        for other in (it for it in others if not it.name and len(used & _columns_outside_prev([it])) == 1):
            if len(_columns_outside_prev([other])) == 1:
                refuse(
                    f"`{other.label}` is computed, so an effect cannot be passed on through it to `{variable.label}`. "
                    'Send it as a column of its own, or for a log, give the column the family "lognormal".',
                    other.column,
                )
        needs[outcome.name] = [name for name in names if name in used]
    try:
        TopologicalSorter(needs).prepare()
    except CycleError as error:
        refuse(
            f"{listed(error.args[1][1:])} explain each other, which no joint distribution describes. Remove one path, "
            "or give them correlated residuals with `mvbind`."
        )


def check_keys(choice: ByOutcome, outcomes: list[OutcomeFormulas], field_name: str) -> None:
    known = [key for outcome in outcomes for key in outcome.keys]
    for key in (key for key in (choice if isinstance(choice, Mapping) else ()) if key not in known):
        hint = suggestion(key, known) or f" The outcomes are {listed([outcome.name for outcome in outcomes])}."
        refuse(f"`{field_name}` names `{key[:100]}`, which is no outcome.{hint}", field=field_name)


def by_outcome(formulas: list[Formula], columns: Collection[str], family: ByOutcome) -> list[OutcomeFormulas]:
    """The formula of a parameter belongs to the outcomes of the last formula before it."""
    outcomes, last = list[OutcomeFormulas](), list[OutcomeFormulas]()
    for formula in formulas:
        if (name := _parameter_of(formula, last, columns, family)) is None:
            outcomes += (last := list(_unbound(formula)))
        elif not last or name in last[0].parameters:
            message = f'An outcome\'s formula comes first, and then one for `{name}`, as in ["y ~ x", "{name} ~ x"].'
            refuse(message, formula.outcome.column)
        else:
            for outcome in last:
                outcome.parameters[name] = formula
    if len(outcomes) > MAX_OUTCOMES:
        refuse(f"The formulas have {len(outcomes):,} outcomes, and at most {MAX_OUTCOMES} can be fitted together.")
    _check_paths(outcomes)
    return outcomes
