"""The values of a formula's variables, in the rows that will be fitted: R's model frame."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from bayesd.compiler.formula.build import literal
from bayesd.compiler.formula.factors import Factor, factor_of
from bayesd.compiler.formula.notation import Variable, at_column, refuse
from bayesd.compiler.graph.layout import broadcast_to
from bayesd.compiler.language import syntax
from bayesd.compiler.language.data import Table, is_null
from bayesd.compiler.language.expressions import CONSTANTS, Evaluator
from bayesd.compiler.language.functions import FUNCTIONS
from bayesd.compiler.language.printer import expression_text
from bayesd.compiler.language.values import Value, alphabetical, plain
from bayesd.core.draws import Label
from bayesd.core.errors import InputError, listed, suggestion
from bayesd.core.problem import Missing

_TRANSPARENT = ("I", "factor")  # calls that have the values of their argument
_SMALLEST, _LARGEST = 1e-60, 1e60  # beyond these, the squares and products that a fit needs leave floating point
_WRITTEN_AS = {
    "poly": "Write `x + I(x^2)`, or `s(x)` for a smooth curve.",
    "scale": "Write `I((x - mean(x)) / sd(x))`, or just `x`: the priors are scaled already.",
    "cbind": "Write `successes | trials(n)`, or `mvbind(a, b)` for several outcomes.",
    "as.factor": "Write `factor(x)`.",
    "relevel": 'Give the reference first in `levels`, as in {"arm": ["placebo", "drug"]}.',
    "C": "Write `factor(x)`.",
    "bs": "Write `s(x)`.",
    "ns": "Write `s(x)`.",
    "te": "Write `s(x, z)`, which gives each column its own scale.",
    "t2": "Write `s(x, z)`, which gives each column its own scale.",
    "mi": 'Leave it out, and send "missing": "impute".',
    "strata": "Fit the strata apart with `each`.",
    "frailty": "Write `(1 | group)`.",
    "cluster": "Write `(1 | group)`.",
    "arma": "Write `ar(time, p = 2)`, or the model's text with `prev`.",
    "ma": "Write `ar(time, p = 2)`, or the model's text with `prev`.",
}


def unwrapped(variable: Variable) -> Variable:
    return unwrapped(variable.only_argument()) if variable.function in _TRANSPARENT else variable


def check_magnitude(label: str, values: np.ndarray, column: int) -> None:
    size = float(np.abs(values).max())
    if size and not _SMALLEST <= size <= _LARGEST:
        fault = "reaches" if size > 1 else "is at most"
        message = f"`{label}` {fault} {size:.3g} in size, and a formula takes {_SMALLEST:g} to {_LARGEST:g}."
        refuse(f"{message} Correct that value, or change the column's units.", column)


class Frame:
    """Rows with a null are left out of it, unless that is an error."""

    def __init__(
        self, table: Table, variables: Iterable[Variable], missing: Missing, levels: Mapping[str, Sequence[Label]]
    ) -> None:
        self.table, self.levels = table, levels
        self.variables = list(dict.fromkeys(variables))
        cells = {name: self.table.with_nulls(name) for variable in self.variables for name in self._checked(variable)}
        lengths = {name: len(column) for name, column in cells.items() if column.ndim}
        if len(set(lengths.values())) != 1:
            sizes = ", ".join(f"`{name}` has {size}" for name, size in list(lengths.items())[:6])
            refuse(f"A formula needs columns of one length. {sizes or 'Send a list for each'}.", field="data")
        nulls = {name: is_null(cells[name]).reshape(size, -1).any(axis=1) for name, size in lengths.items()}
        self.incomplete = [name for name, rows in nulls.items() if rows.any()] if missing == "impute" else []
        self.rows = np.flatnonzero(~np.any(list(nulls.values()), axis=0) | (missing == "error"))
        if missing != "error":
            if not len(self.rows):
                refuse("No row has a value in every column of the formula. Leave out the emptiest.", field="data")
            self.table.kept_rows = dict.fromkeys(lengths, self.rows)
        self._scope = Evaluator(self.table)
        self._values: dict[Variable, Value] = {}
        self.factors: dict[Variable, Factor] = {}  # those that have been asked for, and those of special terms
        self.ordered: dict[Variable, list[Label]] = {}  # the labels of the predictors that are taken in their order

    def columns_in(self, *variables: Variable) -> list[str]:
        names = (use.name for variable in variables for use in variable.expression.names())
        return [name for name in dict.fromkeys(names) if name in self.table.names or name not in CONSTANTS]

    def _checked(self, variable: Variable) -> list[str]:
        with at_column(variable.column):
            for call in (part for part in variable.expression.walk() if isinstance(part, syntax.Call)):
                if call.function == "prev" and len(call.positional) < 2 and "first" not in call.named:
                    raise InputError(
                        "`prev` has no value in a first row, and a 0 there would bend the fit. Give one, as in "
                        '`prev(x, 10)`; or send the earlier values as a column, with nulls and "missing": "drop".'
                    )
            for name in (name for name in self.columns_in(variable) if name not in self.table.names):
                known = self.table.names
                hint = suggestion(name, known) or f" The data have {listed(list(known)) or 'none'}."
                raise InputError(f"There is no column `{name}`.{hint}")
        return self.columns_in(variable)

    def evaluate(self, variable: Variable) -> Value:
        """Give its value as it is, which may be one number or a list of them."""
        if (variable := unwrapped(variable)).function not in ("", *FUNCTIONS):
            hint = _WRITTEN_AS.get(variable.function) or suggestion(variable.function, FUNCTIONS).strip()
            refuse(f"A formula has no function `{variable.function}` in this place. {hint}".strip(), variable.column)
        with at_column(variable.column):
            return self._scope.evaluate(variable.expression)

    def value(self, variable: Variable, *, may_be_scalar: bool = False) -> Value:
        """Give it with one element for each row."""
        if variable not in self._values:
            value = self.evaluate(variable)
            if may_be_scalar and not value.shape:
                value = replace(plain(broadcast_to(value.node, self.rows.shape)), is_condition=value.is_condition)
            if value.shape != self.rows.shape:
                refuse(
                    f"`{variable.label}` needs one value for each row, but has shape {value.shape}.", variable.column
                )
            self._values[variable] = value
        return self._values[variable]

    def numbers(self, variable: Variable, *, may_be_scalar: bool = False) -> np.ndarray:
        value = self.value(variable, may_be_scalar=may_be_scalar)
        if value.is_text and not value.truths:
            example = expression_text(literal(max(value.coded[0], key=alphabetical)))
            message = f"`{variable.label}` must be numbers, but holds text. A comparison gives 0 or 1"
            refuse(f"{message}, as `{variable.text} == {example}` does.", variable.column)
        numbers = value.node.value
        self.require(variable, np.isfinite(numbers), "finite", "Correct or remove that row.", numbers)
        check_magnitude(variable.label, numbers, variable.column)
        return numbers

    def require(self, variable: Variable, holds: np.ndarray, what: str, remedy: str, values: np.ndarray) -> None:
        if not holds.all():
            at = int(np.argmin(holds))
            message = f"`{variable.label}` must be {what}, but row {self.rows[at]} (counting from 0) is {values[at]:g}."
            refuse(f"{message} {remedy}", variable.column)

    def is_factor(self, variable: Variable) -> bool:
        value = self.value(variable)
        return variable.function == "factor" or value.is_text or value.is_condition or variable.name in self.levels

    def factor(self, variable: Variable, levels: Sequence[Label] | None = None) -> Factor:
        """Take it as labels. Under imputation, a label counts even if each of its rows has a missing value."""
        if variable not in self.factors:
            value, inner, others = self.value(variable), unwrapped(variable), list[Label]()
            if not value.is_text:
                self.require(variable, np.isfinite(value.node.value), "finite", "Correct that row.", value.node.value)
            if self.incomplete and inner.name in self.table.names and not self.table.has_long_integers(inner.label):
                cells = self.table.with_nulls(inner.label)
                others = list(plain(cells[~is_null(cells)]).coded[0])
            label = inner.label if variable.function == "factor" else variable.label
            with at_column(variable.column):
                self.factors[variable] = factor_of(
                    label,
                    inner,
                    value,
                    others,
                    levels or self.levels.get(inner.name or ""),
                    variable.function == "factor",
                )
        return self.factors[variable]

    def uses(self, variables: Iterable[Variable], names: Collection[str]) -> bool:
        return any(name in names for name in self.columns_in(*variables))
