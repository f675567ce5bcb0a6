"""Reads a formula into its terms, by the rules of R's `terms`. What stands inside a call is in the model language."""

from __future__ import annotations

import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import accumulate, pairwise
from typing import NamedTuple, NoReturn

from bayesd.compiler.language import syntax
from bayesd.compiler.language.functions import bind_arguments
from bayesd.compiler.language.parser import one_expression
from bayesd.compiler.language.printer import expression_text, quoted
from bayesd.core.errors import InputError, Place
from bayesd.core.limits import LIMITS

_TOKEN = re.compile(r"""`[^`\n]+`|"[^"\n]*"|'[^'\n]*'|[^\W\d][\w.]*|\d[\d.]*(?:[eE][+-]?\d+)?|\|\||\S""")
_NAME = re.compile(r"`[^`\n]+`|[^\W\d][\w.]*")
MAX_TERMS = 300
_MAX_DEPTH = 8
_HINTS = {
    ".": "Name each column.",
    "=": "The outcome and the predictors are separated by `~`.",
    "|": "A term for groups goes in brackets, as in `(1 | group)`.",
    "#": "A formula has no comments.",
    "~": 'Send several formulas as a list, as in ["y ~ x", "sigma ~ x"].',
}


def refuse(message: str, column: int | None = None, field: str = "formula") -> NoReturn:
    raise InputError(message, pointer=f"/{field}", place=Place(1, column) if column else None)


@contextmanager
def at_column(column: int) -> Iterator[None]:
    """Point errors of the language to this place in the formula, unless they are about another field."""
    try:
        yield
    except InputError as error:
        is_elsewhere = error.pointer.startswith(("/data", "/levels", "/priors"))
        error.pointer, error.place = (error.pointer, None) if is_elsewhere else ("/formula", Place(1, column))
        raise


@dataclass(frozen=True)
class Variable:
    """A column or a call, which R calls a variable of the formula. `label` is its part in the names of parameters."""

    text: str
    expression: syntax.Expression = field(compare=False)
    label: str = field(compare=False)
    column: int = field(compare=False)  # where it stands in the formula

    @classmethod
    def of(cls, expression: syntax.Expression, column: int, written: str | None = None) -> Variable:
        text = expression_text(expression)
        is_name = isinstance(expression, syntax.Name)
        return cls(text, expression, text.strip("`") if is_name else re.sub("[` ]", "", written or text), column)

    @property
    def function(self) -> str:
        return self.expression.function if isinstance(self.expression, syntax.Call) else ""

    @property
    def name(self) -> str | None:
        """The column that it is, if it is no more than that."""
        return self.expression.name if isinstance(self.expression, syntax.Name) else None

    @property
    def observed_name(self) -> str:
        """The name under which a model can observe it."""
        return self.name or re.sub(r"\W+", "_", self.text).strip("_")

    def arguments(self, *parameters: str) -> list[Variable | None]:
        """Match a call's arguments with these parameters, which are marked as those of the language's functions."""
        assert isinstance(self.expression, syntax.Call)
        with at_column(self.column):
            bound = bind_arguments(self.expression, parameters)
        return [argument and Variable.of(argument, self.column) for argument in bound]

    def only_argument(self, parameter: str = "x") -> Variable:
        (argument,) = self.arguments(parameter)
        assert argument
        return argument


Product = tuple[Variable, ...]  # an interaction; empty for the intercept


def label_of(product: Product) -> str:
    return ":".join(variable.label for variable in product)


class GroupTerm(NamedTuple):
    products: list[Product]
    groups: Product
    is_correlated: bool


@dataclass(eq=False)
class Formula:
    outcome: Variable
    additions: dict[str, Variable]  # such as `trials(n)`, by their functions
    products: list[Product]
    group_terms: list[GroupTerm]

    @property
    def predictors(self) -> list[Variable]:
        products = [*self.products, *(inner for term in self.group_terms for inner in (*term.products, term.groups))]
        return [variable for product in products for variable in product]


def _distinct(products: list[Product]) -> list[Product]:
    found: dict[frozenset[Variable], Product] = {}
    for product in products:
        found.setdefault(frozenset(product), tuple(dict.fromkeys(product)))
    if len(found) > MAX_TERMS:
        refuse(f"The formula has over {MAX_TERMS} terms. Use fewer interactions.")
    return list(found.values())


def _crossed(left: list[Product], right: list[Product]) -> list[Product]:
    return _distinct([a + b for a in left for b in right])


class _Reader:
    """As in R, `0` and `1` are no terms: wherever they stand, they switch the intercept off or on."""

    def __init__(self, text: str, start: int) -> None:
        """The formula is what stands in the text from `start` on."""
        self._text, self._matches, self._at = text, list(_TOKEN.finditer(text, start)), 0
        self._group_terms: list[GroupTerm] = []
        self._depth, self._has_intercept, self._is_subtracting = 0, True, False

    @property
    def _next(self) -> str:
        return self._matches[self._at][0] if self._at < len(self._matches) else ""

    @property
    def _column(self) -> int:
        return (self._matches[self._at].start() if self._next else len(self._text)) + 1

    def _takes(self, *tokens: str) -> str:
        token = self._next if self._next in tokens else ""
        self._at += bool(token)
        return token

    def _stop(self, wanted: str) -> NoReturn:
        found = f"`{self._next[:40]}` stands" if self._next else "The formula ends"
        hint = _HINTS.get(self._next, "A formula reads as `y ~ x + (1 | group)`; a name with spaces goes in backticks.")
        refuse(f"{found} where {wanted} is needed. {hint}", self._column)

    def formula(self) -> Formula:
        outcome, additions = self._variable(), dict[str, Variable]()
        while self._takes("+" if additions else "|"):
            if (addition := self._variable()).function in additions:
                refuse(f"`{addition.function}` is given twice. Join the two in one column.", addition.column)
            additions[addition.function] = addition
        if not self._takes("~"):
            self._stop("`~`")
        products = self._with_intercept()
        if self._next:
            self._stop("`+` or the end")
        return Formula(outcome, additions, products, self._group_terms)

    def _with_intercept(self) -> list[Product]:
        outer, self._has_intercept = self._has_intercept, True
        products = sorted(self._sum(), key=len)
        has_intercept, self._has_intercept = self._has_intercept, outer
        return [(), *products] if has_intercept else products

    def _sum(self) -> list[Product]:
        products, sign, outer = list[Product](), self._takes("+", "-") or "+", self._is_subtracting
        while sign:
            self._is_subtracting = outer != (sign == "-")
            if number := self._takes("0", "1"):
                self._has_intercept = (number == "1") != self._is_subtracting
            elif sign == "+":
                products = _distinct(products + self._product())
            else:
                removed = set(map(frozenset, self._product()))
                products = [product for product in products if frozenset(product) not in removed]
            sign = self._takes("+", "-")
        self._is_subtracting = outer
        return products

    def _operands(self, *sides: list[Product]) -> None:
        if not all(sides):
            refuse("A bracket that is crossed with others must hold a column. Remove it.", self._column)

    def _product(self) -> list[Product]:
        products = self._interaction()
        while operator := self._takes("*", "/"):
            self._operands(products, right := self._interaction())
            whole = tuple(variable for product in products for variable in product)
            more = right + _crossed(products, right) if operator == "*" else _crossed([whole], right)
            products = _distinct(products + more)
        return products

    def _interaction(self) -> list[Product]:
        products = self._power()
        while self._takes(":"):
            self._operands(products, right := self._power())
            products = _crossed(products, right)
        return products

    def _power(self) -> list[Product]:
        column, products = self._column, self._bracket() if self._takes("(") else list[Product]([(self._variable(),)])
        if not self._takes("^"):
            return products
        if len(products) < 2 or not (order := self._takes(*"23456789")):
            refuse("`^` crosses the terms of a sum, as in `(a + b + c)^2`. For a square, write `I(x^2)`.", column)
        base = products
        for _ in range(int(order) - 1):
            products = _distinct(products + _crossed(products, base))
        return products

    def _has_bar(self) -> bool:
        """Say whether the bracket that has just opened is a term for groups."""
        depth = 0
        for match in self._matches[self._at :]:
            depth += (match[0] == "(") - (match[0] == ")")
            if depth < 0 or (depth == 0 and match[0] in ("|", "||")):
                return depth == 0
        return False

    def _bracket(self) -> list[Product]:
        self._depth += 1
        if self._depth > _MAX_DEPTH:
            refuse(f"The formula's brackets nest over {_MAX_DEPTH} deep. Multiply some out.", self._column)
        products = self._group_term() if self._has_bar() else self._sum()
        if not self._takes(")"):
            self._stop("`)`")
        self._depth -= 1
        return products

    def _group_term(self) -> list[Product]:
        column, is_added = self._column - 1, self._depth == 1 and self._matches[self._at - 2][0] in ("+", "~")
        products = self._with_intercept()
        if not (bar := self._takes("|", "||")):
            self._stop("`|`")
        if not (groupings := [groups for groups in self._with_intercept() if groups]):
            refuse("After `|` must stand a column of groups, as in `(1 | school)`.", column)
        if self._next == "|":
            refuse("Effects cannot be correlated across formulas. Write `(1 | group)`, with one bar.", column)
        if not (products and is_added) or self._text[self._column :].lstrip()[:1] not in ("", "+", "-"):
            refuse("A term for groups is added on its own, as in `+ (1 + x | group)`.", column)
        self._group_terms += [GroupTerm(products, groups, bar == "|") for groups in groupings]
        return []

    def _variable(self) -> Variable:
        name, column = self._next, self._column
        if not _NAME.fullmatch(name):
            self._stop("a column's name")
        self._at += 1
        if not self._takes("("):
            return Variable.of(syntax.Name(Place(1, column), name.strip("`")), column)
        if name == "offset" and self._is_subtracting:
            refuse("An `offset` cannot be subtracted. Write `+ offset(-x)`.", column)
        code, depth = quoted(name.strip("`")) + "(", 1
        while depth:
            if self._next in ("", "#", ";", "~"):
                self._stop("`)`")
            depth += (self._next == "(") - (self._next == ")")
            has_space = self._matches[self._at].start() > self._matches[self._at - 1].end()
            code += " " * has_space + (
                quoted(self._next) if self._next[0].isalpha() and "." in self._next else self._next
            )
            self._at += 1
        with at_column(column), one_expression(code, "/formula") as expression:
            return Variable.of(expression, column, code)


def read_formulas(formulas: Sequence[str]) -> list[Formula]:
    """Columns are counted on through all of them, as if a space joined them. `place_in` undoes that."""
    text, ends = " ".join(formulas), list(accumulate(len(formula) + 1 for formula in formulas))
    if len(text) > LIMITS.max_model_characters:
        refuse(f"The formula is longer than {LIMITS.max_model_characters:,} (the limit max_model_characters).")
    return [_Reader(text[: end - 1], start).formula() for start, end in pairwise([0, *ends])]


def place_in(formulas: Sequence[str], column: int) -> Place:
    """Give a column's place with each formula as a line."""
    starts = [0, *accumulate(len(formula) + 1 for formula in formulas[:-1])]
    line = bisect_left(starts, column)
    return Place(line, column - starts[line - 1])
