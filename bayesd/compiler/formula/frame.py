"""The values of a formula's factors, in the rows that will be fitted."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from bayesd.compiler.formula.notation import Factor, refuse
from bayesd.compiler.language import syntax
from bayesd.compiler.language.data import Table, is_null, is_text, truths_of
from bayesd.compiler.language.expressions import CONSTANTS, Scope
from bayesd.compiler.language.functions import FUNCTIONS
from bayesd.compiler.language.parser import one_expression
from bayesd.compiler.language.values import distinct
from bayesd.core.draws import Label
from bayesd.core.errors import InputError, Place, listed, suggestion
from bayesd.core.problem import Data, Missing

# Calls that are the formula's own, and stand for their first argument.
WRAPPERS = ("I", "factor", "offset", "s", "trials", "cens", "se")
_WRITTEN_AS = {
    "poly": "Write `x + I(x^2)`, or `s(x)` for a smooth curve.",
    "scale": "Write `I((x - mean(x)) / sd(x))`, or just `x`: the priors are scaled already.",
    "cbind": "Write `successes | trials(n)`.",
    "Surv": "Write `time | cens(1 - status)`, where `status` is 1 for an event.",
    "as.factor": "Write `factor(x)`.",
    "C": "Write `factor(x)`.",
    "bs": "Write `s(x)`.",
    "ns": "Write `s(x)`.",
}


class Evaluated(NamedTuple):
    code: str  # in the language
    values: np.ndarray  # numbers or text
    is_condition: bool

    @property
    def is_text(self) -> bool:
        return is_text(self.values)

    @property
    def levels(self) -> tuple[Label, ...]:
        return distinct(self.values)[0]

    @property
    def operand(self) -> str:
        with one_expression(self.code, "/formula") as expression:
            return f"({self.code})" if isinstance(expression, syntax.OperatorChain | syntax.Unary) else self.code


def literal(label: Label) -> str:
    if not isinstance(label, str):
        return repr(label)
    if "\n" in label or ('"' in label and "'" in label):
        refuse(
            f"The label {label[:40]!r} has a line break or both kinds of quotes, so no model can name it. Rename it."
        )
    return f"'{label}'" if '"' in label else f'"{label}"'


@contextmanager
def _about(factor: Factor) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        if not error.pointer.startswith("/data"):
            error.pointer, error.place = "/formula", Place(1, factor.column)
        else:
            error.place = None
        raise


def code_of(factor: Factor) -> str:
    if factor.function == "s" and re.search(r",\s*(?!k\s*=)\w+\s*(=|$)", factor.code) and "(" not in factor.code:
        refuse(
            "`s` takes one column, and perhaps `k`. For a curve in each group, fit them apart with `each`.",
            factor.column,
        )
    if factor.function in WRAPPERS:
        return re.sub(r",\s*k\s*=\s*\d+$", "", factor.code) if factor.function == "s" else factor.code
    if factor.function and factor.function not in FUNCTIONS:
        hint = _WRITTEN_AS.get(factor.function) or suggestion(factor.function, [*FUNCTIONS, *WRAPPERS]).strip()
        refuse(f"A formula has no function `{factor.function}`. {hint}".strip(), factor.column)
    return factor.written


class Frame:
    """Rows with a null are left out of it, unless that is an error."""

    def __init__(self, data: Data, factors: list[Factor], missing: Missing) -> None:
        self.table, self.columns = Table(data), dict[Factor, list[str]]()
        for factor in factors:
            with _about(factor), one_expression(code_of(factor), "/formula") as expression:
                for call in (part for part in expression.walk() if isinstance(part, syntax.Call)):
                    if call.function == "prev" and len(call.positional) < 2 and "first" not in call.named:
                        raise InputError(
                            "`prev` has no value in a first row, and a 0 there would bend the fit. Give one, as in "
                            '`prev(x, 10)`; or send the earlier values as a column, with nulls and "missing": "drop".'
                        )
                self.columns[factor] = [
                    use.name for use in expression.names() if use.name in self.table.names or use.name not in CONSTANTS
                ]
                for name in (name for name in self.columns[factor] if name not in self.table.names):
                    hint = (
                        suggestion(name, self.table.names)
                        or f" The data have {listed(list(self.table.names)) or 'none'}."
                    )
                    raise InputError(f"There is no column `{name}`.{hint}")
        cells = {name: self.table.with_nulls(name) for names in self.columns.values() for name in names}
        lengths = {name: len(own) for name, own in cells.items() if own.ndim}
        if len(set(lengths.values())) != 1:
            sizes = ", ".join(f"`{name}` has {size}" for name, size in list(lengths.items())[:6])
            refuse(f"A formula needs columns of one length. {sizes or 'Send a list for each'}.", field="data")
        gaps = {name: is_null(cells[name]).reshape(size, -1).any(axis=1) for name, size in lengths.items()}
        self.gapped = [name for name, own in gaps.items() if own.any()] if missing == "impute" else []
        self.rows = np.flatnonzero(~np.any(list(gaps.values()), axis=0) | (missing == "error"))
        if missing != "error":
            if not len(self.rows):
                refuse("No row has a value in every column of the formula. Leave out the emptiest.", field="data")
            self.table.kept_rows = dict.fromkeys(lengths, self.rows)
        self._scope = Scope(self.table)

    def __getitem__(self, factor: Factor) -> Evaluated:
        with _about(factor), one_expression(code := code_of(factor), "/formula") as expression:
            value = self._scope.evaluate(expression)
            if value.shape != self.rows.shape and (value.shape or factor.function not in ("trials", "se", "offset")):
                raise InputError(f"`{factor.label}` must have one value for each row, but has shape {value.shape}.")
            values = np.broadcast_to(value.labels(""), self.rows.shape)
            if not value.is_text:
                self.require(
                    factor,
                    np.isfinite(value.known("") + np.zeros(len(values))),
                    "finite",
                    "Correct or remove that row.",
                    values,
                )
        return Evaluated(code, values, value.is_condition)

    def numbers(self, factor: Factor) -> np.ndarray:
        own = self[factor]
        if own.is_text and (truths := truths_of(own.values)) is not None:
            return truths
        if own.is_text:
            message = f"`{factor.label}` must be numbers, but holds text. A comparison gives 0 or 1"
            refuse(f"{message}, as `{own.code} == {literal(max(own.levels))}` does.", factor.column)
        return own.values.astype(float)

    def require(self, factor: Factor, holds: np.ndarray, what: str, mend: str, values: np.ndarray) -> None:
        if not holds.all():
            at = int(np.argmin(holds))
            message = f"`{factor.label}` must be {what}, but row {self.rows[at]} (counting from 0) is {values[at]:g}."
            refuse(f"{message} {mend}", factor.column)

    def labels(self, factor: Factor) -> tuple[Label, ...]:
        """Under imputation, a label counts also if each of its rows has a gap."""
        if self.gapped and (name := code_of(factor).strip("`")) in self.table.names:
            cells = self.table.with_nulls(name)
            if not self.table.has_long_integers(name):
                return distinct(cells[~is_null(cells)])[0]
        return self[factor].levels
