"""From text to statements."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, lru_cache
from typing import Any, NoReturn

from lark import Lark, Token, Transformer, UnexpectedCharacters, UnexpectedToken
from lark.lark import PostLex

from bayesd.compiler.language import syntax
from bayesd.core.errors import InputError, Place
from bayesd.core.limits import LIMITS

_MAX_TO_REMEMBER = 2000  # characters
_CHARACTER_HINTS = {
    "`": "A name in backticks must be closed on its line.",
    '"': "Text must be closed on its line.",
    "'": "Text must be closed on its line.",
    "&": "Write `and`.",
    "|": "Write `or`.",
    "!": "Write `not`, or `!=`.",
    "\u2212": "Write a plain `-`.",
    "\u00d7": "Write `*`.",
}
_CLOSER = {"(": ")", "[": "]"}


def _place(token: Any) -> Place:
    return Place(token.line, token.column)


def _refuse(message: str, place: Place) -> NoReturn:
    raise InputError(message, pointer="/model", place=place)


class _Brackets(PostLex):
    """Lets a line continue inside brackets, and names the bracket that is left open."""

    def process(self, stream: Iterator[Token]) -> Iterator[Token]:
        # All at once: an open bracket must be reported before the parser trips over the next line.
        return iter(list(self._joined(stream)))

    def _joined(self, stream: Iterator[Token]) -> Iterator[Token]:
        opened: list[Token] = []
        for token in stream:
            if token in _CLOSER:
                opened.append(token)
            elif token in (")", "]") and opened:
                if _CLOSER[opened[-1]] != token:
                    _refuse(
                        f"This `{opened[-1]}` is closed by `{token}`. Add `{_CLOSER[opened[-1]]}`.", _place(opened[-1])
                    )
                opened.pop()
            elif opened and token in ("~", ";", "+="):
                break
            if token != "\n" or not opened:
                yield token
        if opened:
            _refuse(f"This `{opened[-1]}` is never closed. Add `{_CLOSER[opened[-1]]}`.", _place(opened[-1]))


class _Build(Transformer[Token, Any]):
    def start(self, statements: list[syntax.Statement]) -> list[syntax.Statement]:
        return statements

    def statement(self, parts: list[Any]) -> syntax.Statement:
        left, operator, right = parts
        if operator == "=" and isinstance(left, syntax.Call):
            names = tuple(argument.name for argument in left.positional if isinstance(argument, syntax.Name))
            if len(set(names)) != len(left.children()):
                _refuse("A function's arguments are names, each given once, as in `f(x, k) = k * x`.", left.place)
            return syntax.Statement(
                left.place, left.function, syntax.Name(left.place, left.function), "=", right, names
            )
        if operator == "~" and isinstance(left, syntax.Array):
            members = [item.name for item in left.items if isinstance(item, syntax.Name)]
            if len(members) < len(left.items):
                _refuse("A list on the left of `~` holds only names, as in `[a, b] ~ multi_normal(...)`.", left.place)
            name = f"[{', '.join(members if len(members) <= 3 else [*members[:2], '...'])}]"
            return syntax.Statement(left.place, name, left, "~", right)
        head = left.base if operator == "~" and isinstance(left, syntax.Subscript) else left
        if not isinstance(head, syntax.Name):
            advice = (
                "Name it first, as in `w = log(y)` and then `w ~ ...`." if operator == "~" else "Define whole arrays."
            )
            _refuse(f"The left of `{operator}` must be a name. {advice}", _place(operator))
        if operator == "+=" and head.name not in ("target", "prior"):
            _refuse(f"Only `target` and `prior` take `+=`. Write `{head.name} = ...`, once.", head.place)
        return syntax.Statement(head.place, head.name, left, str(operator), right)

    def chain(self, parts: list[Any], kind: type[syntax.OperatorChain] = syntax.OperatorChain) -> Any:
        if len(parts) == 1:
            return parts[0]
        return kind(parts[0].place, parts[0::2], [(str(token), _place(token)) for token in parts[1::2]])

    def comparison(self, parts: list[Any]) -> Any:
        return self.chain(parts, syntax.Comparison)

    def unary(self, parts: list[Any]) -> syntax.Unary:
        return syntax.Unary(_place(parts[0]), str(parts[0]), parts[1])

    def number(self, parts: list[Token]) -> syntax.Number:
        digits = parts[0].replace("_", "")
        return syntax.Number(_place(parts[0]), int(digits) if digits.isdigit() and len(digits) < 300 else float(digits))

    def text(self, parts: list[Token]) -> syntax.Text:
        return syntax.Text(_place(parts[0]), parts[0][1:-1])

    def name(self, parts: list[Token]) -> syntax.Name:
        return syntax.Name(_place(parts[0]), str(parts[0]).strip("`"))

    def keyword(self, parts: list[Any]) -> tuple[syntax.Name, syntax.Expression]:
        return parts[0], parts[2]

    def call(self, parts: list[Any]) -> syntax.Call:
        function, positional = parts[0], []
        named: dict[str, syntax.Expression] = {}
        for part in parts[1:]:
            if isinstance(part, tuple):
                if part[0].name in named:
                    _refuse(f"`{part[0].name}` is given twice. Remove one.", part[0].place)
                named[part[0].name] = part[1]
            elif named:
                _refuse("An argument without a name follows a named one. Name it, or put it first.", part.place)
            else:
                positional.append(part)
        return syntax.Call(function.place, function.name, positional, named)

    def index(self, parts: list[Any]) -> syntax.Subscript:
        items = [
            syntax.NewAxis(item.place) if isinstance(item, syntax.Name) and item.name == "None" else item
            for item in parts[2:]
        ]
        return syntax.Subscript(parts[0].place, parts[0], items)

    def slice(self, parts: list[Any]) -> syntax.Slice:
        return syntax.Slice(_place(parts[1]), (parts[0], parts[2], parts[-1]))

    def array(self, parts: list[Any]) -> syntax.Array:
        return syntax.Array(_place(parts[0]), parts[1:])


@cache
def _parser() -> Lark:
    return Lark.open(
        "grammar.lark", rel_to=__file__, parser="lalr", lexer="basic", postlex=_Brackets(), transformer=_Build()
    )


def _explain(error: UnexpectedToken) -> str:
    token = error.token
    if token.type in ("$END", "_BREAK"):
        if "TILDE" in error.accepts:
            return "A statement needs `~` (a distribution) or `=` (a definition)."
        return "The statement ends too soon. To continue it on the next line, put it in brackets."
    if token.type in ("NAME", "QUOTED_NAME", "NUMBER", "_OPEN"):
        return (
            f"`{token[:40]}` cannot follow what is before it. Put an operator such as `*` between them; "
            "a name with spaces goes in backticks."
        )
    return f"`{token[:40]}` cannot stand here. Check the expression before it for a missing or extra part."


def parse(model: str | list[str]) -> list[syntax.Statement]:
    text = model if isinstance(model, str) else "\n".join(model)
    if len(text) > LIMITS.max_model_characters:
        raise InputError(
            f"The model has {len(text):,} characters; the limit max_model_characters is "
            f"{LIMITS.max_model_characters:,}. Send numbers as data, and use arrays for repeated statements.",
            pointer="/model",
        )
    # A service that calls us sends the same short model again and again, with new data.
    return list(_recently_parsed(text, LIMITS.max_nesting) if len(text) <= _MAX_TO_REMEMBER else _parsed(text))


@lru_cache(maxsize=64)
def _recently_parsed(text: str, _max_nesting: int) -> tuple[syntax.Statement, ...]:
    return _parsed(text)


def _parsed(text: str) -> tuple[syntax.Statement, ...]:
    try:
        statements: Any = _parser().parse(text.removeprefix("\ufeff"))
    except UnexpectedCharacters as error:
        hint = _CHARACTER_HINTS.get(error.char, "Remove it; a name that holds it goes in backticks.")
        _refuse(f"The character {error.char!r} is not part of the language. {hint}", _place(error))
    except UnexpectedToken as error:
        _refuse(_explain(error), _place(error.token))
    if not statements:
        raise InputError("The model is empty. Write a statement such as `mu ~ normal(0, 1)`.", pointer="/model")
    return tuple(statements)


@contextmanager
def one_expression(text: str, pointer: str) -> Iterator[syntax.Expression]:
    """Errors, also those from evaluating it within this context, point into `text`."""
    head = "it = "
    try:
        statement, *others = parse(head + text)
        if others:
            raise InputError("One expression is needed here, such as `100 * theta^2`, and no statements.")
        yield statement.right
    except InputError as error:
        error.pointer = pointer
        if error.place and error.place.line == 1:
            error.place = Place(1, max(1, error.place.column - len(head)))
        raise
