"""Two forms of an observation that are rewritten as plain `~` statements: weighted rows, and correlated columns."""

from collections.abc import Collection
from dataclasses import dataclass, replace

from bayesd.compiler.language.syntax import (
    Array,
    Call,
    Expression,
    Name,
    Number,
    OperatorChain,
    Statement,
    Subscript,
)
from bayesd.core.errors import InputError, located

WEIGHTED, CORRELATED = "weighted(D, weights)", "[a, b] ~ correlated_normal([mu_a, mu_b], [sigma_a, sigma_b], R)"


@dataclass(eq=False)
class CorrelatedMarginal(Call):
    """`normal(mu, sigma, factor)` for one of several columns. `factor` is the Cholesky factor of their correlations."""

    position: int = 0
    members: tuple[str, ...] = ()


def _is_call_of(expression: Expression, function: str) -> bool:
    return isinstance(expression, Call) and expression.function == function


def _with_weights(statement: Statement) -> Statement:
    if not _is_call_of(statement.right, "weighted"):
        return statement
    if len(arguments := statement.right.children()) != 2 or getattr(statement.right, "named", None):
        raise InputError(f"`weighted` takes two arguments, without names. Write {WEIGHTED}.")
    return replace(statement, right=arguments[0], weights=arguments[1])


def _conditionals(statement: Statement) -> list[Statement]:
    """Factorise the joint normal: each column is normal given the standardised residuals of those before it."""
    place, members, arguments = statement.place, statement.members, statement.right.children()
    are_lists = all(isinstance(it, Array) and len(it.items) == len(members) for it in arguments[:2])
    if len(arguments) != 3 or len(set(members)) < max(len(members), 2) or not are_lists:
        raise InputError(f"List each observed name once, with a mean and a scale for each, as in `{CORRELATED}`.")
    definitions: list[Statement] = []

    def defined(role: str, expression: Expression) -> str:
        name = f"_{role} of [{', '.join(members)}]"
        definitions.append(Statement(place, name, Name(place, name), "=", expression))
        return name

    def chain(first: Expression, *rest: str | Expression) -> Expression:
        operands = [first, *(part for part in rest if isinstance(part, Expression))]
        return OperatorChain(place, operands, [(part, place) for part in rest if isinstance(part, str)])

    means, scales = (
        [defined(f"{role} of {name}", item) for name, item in zip(members, given.children(), strict=True)]
        for role, given in zip(("mean", "scale"), arguments, strict=False)
    )
    factor = defined("Cholesky factor", Call(place, "cholesky", [arguments[2]], {}))
    identity = Call(place, "eye", [Number(place, len(members))], {})
    whitening = defined("whitening", Call(place, "solve", [Name(place, factor), identity], {}))

    def entry(row: int, column: int) -> Expression:
        return Subscript(place, Name(place, whitening), [Number(place, row), Number(place, column)])

    observations = []
    for at, name in enumerate(members):
        mean: Expression = Name(place, means[at])
        for earlier in range(at):
            residual = chain(Name(place, members[earlier]), "-", Name(place, means[earlier]))
            slope = chain(entry(at, earlier), "/", entry(at, at), "*", Name(place, scales[at]))
            mean = chain(mean, "-", chain(slope, "/", Name(place, scales[earlier]), "*", residual))
        conditional = Call(place, "normal", [mean, chain(Name(place, scales[at]), "/", entry(at, at))], {})
        parts: list[Expression] = [Name(place, it) for it in (means[at], scales[at], factor)]
        marginal = CorrelatedMarginal(place, "normal", parts, {}, at, members)
        observations.append(replace(statement, name=name, left=Name(place, name), right=conditional, marginal=marginal))
    return definitions + observations


def plain_statements(statement: Statement, known: Collection[str]) -> list[Statement]:
    """`known` are the names that can be observed: those in the data, and those that `=` defines."""
    if statement.operator != "~":
        return [statement]
    with located(statement.place):
        statement = _with_weights(statement)
        is_correlated = _is_call_of(statement.right, "correlated_normal")
        for name in (statement.members or [statement.name]) if is_correlated or statement.weights else ():
            if name not in known:
                function = "correlated_normal" if is_correlated else "weighted"
                raise InputError(f"`{function}` describes observations, but `{name}` is not in the data. Send it.")
        return _conditionals(statement) if is_correlated else [statement]
