"""From a syntax tree to text that parses to the same tree."""

import math
import re
from collections.abc import Iterable, Iterator

from bayesd.compiler.language import syntax
from bayesd.core.errors import InputError

_LINE_WIDTH = 110
_PRECEDENCE = {"or": 1, "and": 2, "+": 5, "-": 5, "*": 6, "/": 6, "%": 6, "@": 6, "^": 8, "**": 8}
_NOT, _COMPARISON, _SUM, _SIGN, _POWER, _ATOM = 3, 4, 5, 7, 8, 9

# None stands for a space at which a long line may be broken.
_Pieces = Iterator[str | None]


def quoted(name: str) -> str:
    """Write a name, in backticks if it needs them."""
    is_plain = re.fullmatch(r"[^\W\d]\w*(\.[^\W\d]\w*)*", name) and name not in ("and", "or", "not", "None")
    return name if is_plain else f"`{name}`"


def _text(value: str) -> str:
    if "\n" in value or ('"' in value and "'" in value):
        raise InputError(
            f"The label {value[:40]!r} has a line break or both kinds of quotes, so no model can name it. Rename it."
        )
    return f"'{value}'" if '"' in value else f'"{value}"'


def _number(value: float) -> str:
    if isinstance(value, int):
        return str(value)
    return "1e999" if math.isinf(value) else repr(value).removesuffix(".0")


def _precedence(expression: syntax.Expression) -> int:
    match expression:
        case syntax.Comparison():
            return _COMPARISON
        case syntax.OperatorChain():
            return _PRECEDENCE[expression.operators[0][0]]
        case syntax.Unary():
            return _NOT if expression.operator == "not" else _SIGN
    return _ATOM


def _operand(expression: syntax.Expression, lowest: int) -> _Pieces:
    """Add brackets if the expression binds less tightly than `lowest`."""
    needs_brackets = _precedence(expression) < lowest
    yield "(" * needs_brackets
    yield from _pieces(expression)
    yield ")" * needs_brackets


def _listed(opener: str, items: Iterable[_Pieces], closer: str) -> _Pieces:
    yield opener
    for at, item in enumerate(items):
        yield from (",", None) if at else ()
        yield from item
    yield closer


def _chain(chain: syntax.OperatorChain) -> _Pieces:
    level = _precedence(chain)
    yield from _operand(chain.operands[0], level + (level in (_COMPARISON, _POWER)))
    for (operator, _), operand in zip(chain.operators, chain.operands[1:], strict=True):
        yield from [operator] if level == _POWER else [None if level == _SUM else " ", f"{operator} "]
        yield from _operand(operand, _SIGN if level == _POWER else level + 1)


def _keyword(name: str, value: syntax.Expression) -> _Pieces:
    yield f"{quoted(name)}="
    yield from _pieces(value)


def _pieces(expression: syntax.Expression) -> _Pieces:
    match expression:
        case syntax.Name(name=name):
            yield quoted(name)
        case syntax.Number(value=number):
            yield _number(number)
        case syntax.Text(value=text):
            yield _text(text)
        case syntax.NewAxis():
            yield "None"
        case syntax.Unary(operator=operator, operand=operand):
            yield "not " if operator == "not" else operator
            yield from _operand(operand, _precedence(expression))
        case syntax.OperatorChain():
            yield from _chain(expression)
        case syntax.Array(items=items):
            yield from _listed("[", map(_pieces, items), "]")
        case syntax.Subscript(base=base, items=items):
            yield from _operand(base, _ATOM)
            yield from _listed("[", map(_pieces, items), "]")
        case syntax.Slice(bounds=bounds):
            yield ":".join((bound and expression_text(bound)) or "" for bound in bounds[: 3 if bounds[2] else 2])
        case syntax.Call(function=function, positional=positional, named=named):
            arguments = [*map(_pieces, positional), *(_keyword(name, value) for name, value in named.items())]
            yield from _listed(f"{quoted(function)}(", arguments, ")")


def expression_text(expression: syntax.Expression) -> str:
    """Write it on one line."""
    return "".join(" " if piece is None else piece for piece in _pieces(expression))


def _wrapped(pieces: Iterable[str | None]) -> list[str]:
    words = [""]
    for piece in pieces:
        words[-1:] = [words[-1], ""] if piece is None else [words[-1] + piece]
    lines = words[:1]
    for word in words[1:]:
        fits = len(lines[-1]) + len(word) < _LINE_WIDTH
        lines[-1:] = [f"{lines[-1]} {word}"] if fits else [lines[-1], f"    {word}"]
    return lines


def statement_text(statement: syntax.Statement) -> str:
    left = [*_pieces(statement.left), f" {statement.operator} "]
    lines = _wrapped([*left, *_pieces(statement.right)])
    if len(lines) > 1:  # a line continues only inside brackets
        lines = _wrapped([*left, *_operand(statement.right, _ATOM)])
    return "\n".join(lines)
