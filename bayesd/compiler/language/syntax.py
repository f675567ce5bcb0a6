"""The syntax tree."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field

from bayesd.core.errors import InputError, Place
from bayesd.core.limits import LIMITS


@dataclass(eq=False)
class Expression:
    place: Place
    depth: int = field(init=False, repr=False)

    def __post_init__(self) -> None:
        self.depth = 1 + max((child.depth for child in self.children()), default=0)
        if self.depth > LIMITS.max_nesting:
            raise InputError(
                f"Expressions nest more than {LIMITS.max_nesting} deep (the limit max_nesting). "
                "Name the inner parts in statements of their own.",
                pointer="/model",
                place=self.place,
            )

    def children(self) -> list[Expression]:
        return []

    def walk(self) -> Iterator[Expression]:
        yield self
        for child in self.children():
            yield from child.walk()

    def names(self) -> Iterator[Name]:
        """Every use of a name that is defined outside this expression."""
        for child in self.children():
            yield from child.names()

    def first_arguments(self, functions: Collection[str]) -> Iterator[Expression]:
        """Those of all calls of these functions, which name it `x` or `rate`."""
        for part in self.walk():
            if isinstance(part, Call) and part.function in functions:
                yield from part.positional[:1] or [part.named[key] for key in ("x", "rate") if key in part.named]


@dataclass(eq=False)
class Number(Expression):
    value: float  # an `int` if it is written as one, so that a long label keeps its digits


@dataclass(eq=False)
class Text(Expression):
    value: str


@dataclass(eq=False)
class Name(Expression):
    name: str

    def names(self) -> Iterator[Name]:
        yield self


@dataclass(eq=False)
class Array(Expression):
    items: list[Expression]

    def children(self) -> list[Expression]:
        return self.items


@dataclass(eq=False)
class Unary(Expression):
    operator: str
    operand: Expression

    def children(self) -> list[Expression]:
        return [self.operand]


@dataclass(eq=False)
class OperatorChain(Expression):
    """Operators of one precedence, applied from the left. Flat, so that a long sum is not deep."""

    operands: list[Expression]
    operators: list[tuple[str, Place]]

    def children(self) -> list[Expression]:
        return self.operands


class Comparison(OperatorChain):
    """`a < b < c` means `a < b and b < c`."""


def is_condition(expression: Expression) -> bool:
    """Whether its outermost operator makes it one."""
    if isinstance(expression, OperatorChain):
        return isinstance(expression, Comparison) or expression.operators[0][0] in ("and", "or")
    return isinstance(expression, Unary) and expression.operator == "not"


@dataclass(eq=False)
class Call(Expression):
    function: str
    positional: list[Expression]
    named: dict[str, Expression]

    def children(self) -> list[Expression]:
        return [*self.positional, *self.named.values()]

    @property
    def _integrand_and_variable(self) -> list[Expression | None]:
        given = dict(zip(("expression", "u"), self.positional, strict=False)) | self.named
        return [given.get("expression"), given.get("u")]

    @property
    def variable(self) -> Name | None:
        """The variable of an integral."""
        variable = self._integrand_and_variable[1] if self.function == "integrate" else None
        return variable if isinstance(variable, Name) else None

    def binds(self, child: Expression) -> bool:
        return child in self._integrand_and_variable

    def names(self) -> Iterator[Name]:
        variable = self.variable
        for child in self.children():
            hidden = variable.name if variable and self.binds(child) else None
            yield from (use for use in child.names() if use.name != hidden)


@dataclass(eq=False)
class Slice(Expression):
    bounds: tuple[Expression | None, ...]  # start, stop, step

    def children(self) -> list[Expression]:
        return [bound for bound in self.bounds if bound]


class NewAxis(Expression):
    pass


@dataclass(eq=False)
class Subscript(Expression):
    base: Expression
    items: list[Expression]

    def children(self) -> list[Expression]:
        return [self.base, *self.items]


@dataclass(eq=False)
class Statement:
    """`name[items] operator right`, where the operator is `~`, `=` or `+=`."""

    place: Place
    name: str
    left: Name | Subscript | Array  # an array lists names that share a joint distribution
    operator: str
    right: Expression
    arguments: tuple[str, ...] | None = None  # if it defines a function
    weights: Expression | None = None  # that multiply the log likelihood of each row
    marginal: Expression | None = None  # where `right` is conditional on the outcomes that it is correlated with

    @property
    def index(self) -> list[Expression]:
        """What stands in the brackets on the left."""
        return self.left.items if isinstance(self.left, Subscript) else []

    @property
    def sides(self) -> list[Expression]:
        """All its expressions."""
        return [part for part in (self.left, self.right, self.weights, self.marginal) if part]

    @property
    def members(self) -> tuple[str, ...]:
        """The names that it declares together, as in `[a, b] ~ multi_normal(...)`."""
        return tuple(name.name for name in self.left.names()) if isinstance(self.left, Array) else ()


def names_reached(definitions: Mapping[str, Statement], expression: Expression) -> set[str]:
    """The names that an expression uses, directly or through derived names."""
    reached, waiting = set[str](), [expression]
    while waiting:
        names = {use.name for use in waiting.pop().names()} - reached
        reached |= names
        waiting += [definitions[name].right for name in names & definitions.keys() if definitions[name].operator == "="]
    return reached
