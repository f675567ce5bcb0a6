"""Reads a formula into its terms. What stands inside a call is left as text, for the language to read."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import NamedTuple, NoReturn

from bayesd.core.errors import InputError, Place
from bayesd.core.limits import LIMITS

_TOKEN = re.compile(r"""`[^`\n]+`|"[^"\n]*"|'[^'\n]*'|[^\W\d][\w.]*|\d[\d.]*(?:[eE][+-]?\d+)?|\|\||\S""")
_NAME = re.compile(r"`[^`\n]+`|[^\W\d][\w.]*")
MAX_TERMS = 300
_HINTS = {
    ".": "Name each column.",
    "=": "The outcome and the predictors are parted by `~`.",
    "|": "A term for groups goes in brackets, as in `(1 | group)`.",
    "#": "A formula has no comments.",
}


def refuse(message: str, column: int | None = None, field: str = "formula") -> NoReturn:
    raise InputError(message, pointer=f"/{field}", place=Place(1, column) if column else None)


@dataclass(frozen=True)
class Factor:
    """A column, or a call. `code` is the column or the call's arguments, as the language writes them."""

    function: str
    code: str
    column: int = field(compare=False)

    @property
    def written(self) -> str:
        return f"{self.function}({self.code})" if self.function else self.code

    @property
    def label(self) -> str:
        return self.written.replace("`", "").replace(" ", "") if self.function else self.code.strip("`")


Product = tuple[Factor, ...]  # empty for the intercept


class GroupTerm(NamedTuple):
    products: list[Product]
    groups: Product
    is_correlated: bool


@dataclass
class Formula:
    outcome: Factor
    additions: dict[str, Factor]
    products: list[Product]
    group_terms: list[GroupTerm]


def quoted(name: str) -> str:
    is_plain = re.fullmatch(r"[^\W\d]\w*", name) and name not in ("and", "or", "not")
    return name if is_plain else "`" + re.sub(r"[`\n]", "_", name) + "`"


def _distinct(products: list[Product]) -> list[Product]:
    found: dict[frozenset[Factor], Product] = {}
    for each in products:
        found.setdefault(frozenset(each), tuple(dict.fromkeys(each)))
    if len(found) > MAX_TERMS:
        refuse(f"The formula has over {MAX_TERMS} terms. Use fewer interactions.")
    return list(found.values())


def _crossed(left: list[Product], right: list[Product]) -> list[Product]:
    return _distinct([a + b for a in left for b in right])


class _Reader:
    def __init__(self, text: str) -> None:
        self._text, self._matches, self._at = text, list(_TOKEN.finditer(text)), 0
        self._group_terms: list[GroupTerm] = []
        self._depth = 0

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
        outcome, additions = self._factor(), dict[str, Factor]()
        while self._takes("+" if additions else "|"):
            addition = self._factor()
            additions[addition.function] = addition
        if not self._takes("~"):
            self._stop("`~`")
        products = self._sum(has_intercept=True)
        if self._next:
            self._stop("`+` or the end")
        return Formula(outcome, additions, products, self._group_terms)

    def _sum(self, *, has_intercept: bool) -> list[Product]:
        products: list[Product] = [()] * has_intercept
        sign = self._takes("+", "-") or "+"
        while sign:
            if number := self._takes("0", "1"):
                own, is_added = list[Product]([()]), (sign == "+") == (number == "1")
            else:
                own, is_added = self._product(), sign == "+"
            removed = {frozenset(each) for each in own}
            products = _distinct(products + own) if is_added else [p for p in products if frozenset(p) not in removed]
            sign = self._takes("+", "-")
        return sorted(products, key=len)

    def _product(self) -> list[Product]:
        products = self._interaction()
        while operator := self._takes("*", "/"):
            right, whole = self._interaction(), tuple(factor for each in products for factor in each)
            more = right + _crossed(products, right) if operator == "*" else _crossed([whole], right)
            products = _distinct(products + more)
        return products

    def _interaction(self) -> list[Product]:
        products = self._power()
        while self._takes(":"):
            products = _crossed(products, self._power())
        return products

    def _power(self) -> list[Product]:
        column, products = self._column, self._bracket() if self._takes("(") else list[Product]([(self._factor(),)])
        if not self._takes("^"):
            return products
        if len(products) < 2 or not (order := self._takes(*"23456789")):
            refuse("`^` crosses the terms of a sum, as in `(a + b + c)^2`. For a square, write `I(x^2)`.", column)
        base = products
        for _ in range(int(order) - 1):
            products = _distinct(products + _crossed(products, base))
        return products

    def _bracket(self) -> list[Product]:
        start, known, self._depth = self._at, len(self._group_terms), self._depth + 1
        if self._depth > 8:
            refuse("The formula's brackets nest over 8 deep. Multiply some out.", self._column)
        products = self._sum(has_intercept=False)
        if self._next in ("|", "||"):
            self._at, is_alone = start, self._depth == 1 and self._matches[start - 2][0] in ("+", "~")
            products, bar = self._sum(has_intercept=True), self._takes("|", "||")
            is_alone &= len(self._group_terms) == known
            self._group_terms += [GroupTerm(products, own, bar == "|") for own in self._sum(has_intercept=False)]
            if not (products and is_alone) or self._text[self._column :].lstrip()[:1] not in ("", "+", "-"):
                refuse(
                    "A term for groups is added on its own, as in `+ (1 + x | group)`.", self._matches[start].start()
                )
            products = []
        if not self._takes(")"):
            self._stop("`)`")
        self._depth -= 1
        return products

    def _factor(self) -> Factor:
        name, column = self._next, self._column
        if not _NAME.fullmatch(name):
            self._stop("a column's name")
        self._at += 1
        if not self._takes("("):
            return Factor("", quoted(name.strip("`")), column)
        code, depth = "", 1
        while depth := depth + (self._next == "(") - (self._next == ")"):
            if self._next in ("", "#", ";", "~"):
                self._stop("`)`")
            has_space = code and self._matches[self._at].start() > self._matches[self._at - 1].end()
            code += " " * bool(has_space) + (
                quoted(self._next) if "." in self._next and self._next[0].isalpha() else self._next
            )
            self._at += 1
        self._at += 1
        return Factor(name, code, column)


def read_formula(text: str) -> Formula:
    if len(text) > LIMITS.max_model_characters:
        refuse(f"The formula is longer than {LIMITS.max_model_characters:,} (the limit max_model_characters).")
    return _Reader(text).formula()
