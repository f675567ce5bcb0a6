"""The columns of a design matrix, each with its name and its expression in the language."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from itertools import combinations, product
from typing import NamedTuple, Protocol

import numpy as np

from bayesd.compiler.formula.build import product_of
from bayesd.compiler.formula.factors import Factor
from bayesd.compiler.formula.frame import Frame, check_magnitude, unwrapped
from bayesd.compiler.formula.notation import Product, Variable, label_of, refuse
from bayesd.compiler.graph.budget import charge
from bayesd.compiler.language.dates import moments_of
from bayesd.compiler.language.syntax import Expression

INTERCEPT = "Intercept"
MAX_COLUMNS = 300
_MAX_CROSSED_FACTORS = 6

LabelOrder = Callable[[Factor], Iterable[int]]


class StandIn(Protocol):
    """Known values in the place of a predictor that holds parameters."""

    label: str
    stand_in: Expression
    values: np.ndarray
    change: str


class Column(NamedTuple):
    name: str
    parts: tuple[Expression, ...]  # whose product it is; none for the intercept
    values: np.ndarray
    term: Product
    has_indicator: bool = False
    changes: tuple[str, ...] = ()  # for each part, in words, what raises it by 1

    @property
    def is_intercept(self) -> bool:
        return not self.parts

    @property
    def expression(self) -> Expression:
        return product_of(self.parts)

    @property
    def spread(self) -> float:
        """Give a typical change. An indicator changes by as much as a balanced one, however rare it is."""
        return 0.5 if np.isin(self.values, (0, 1)).all() else float(self.values.std() or abs(self.values[0]) or 1)


class Coefficient(NamedTuple):
    name: str
    prefix: str  # that tells the linear predictors of a model apart
    column: Column


def checked_factor(frame: Frame, variable: Variable) -> Factor:
    factor, text = frame.factor(variable), unwrapped(variable).text
    name, labels = factor.name, factor.labels
    if len(labels) < 2:
        refuse(f"`{name}` is {labels[0]!r} in every row, so it explains nothing. Remove it.", variable.column)
    is_meant = variable.function == "factor" or variable.name in frame.levels
    if not is_meant and moments_of(np.array(labels, object)) is not None:
        refuse(f"`{name}` holds dates. Write `days({text})` for a trend, or `factor({text})`.", variable.column)
    if len(labels) > MAX_COLUMNS or len(labels) == len(frame.rows) > 2:
        message = f"`{name}` has {len(labels):,} labels, too many for a coefficient each."
        refuse(
            f"{message} If it names groups, write `(1 | {text})`; if it holds numbers, send them as such.",
            variable.column,
        )
    return factor


def _indicator(factor: Factor, variable: Variable, at: int, *, is_contrast: bool) -> Column:
    name = factor.column_name(at, is_contrast=is_contrast)
    label, reference = (str(it).lower() if isinstance(it, bool) else it for it in (factor.labels[at], factor.labels[0]))
    change = f"where {factor.name} is {label}" + (f" and not {reference}" if is_contrast else "")
    return Column(name, (factor.test_for(factor.labels[at]),), 1.0 * (factor.codes == at), (variable,), True, (change,))


def _numeric(frame: Frame, variable: Variable, latent: StandIn | None) -> Column:
    if latent:
        return Column(latent.label, (latent.stand_in,), latent.values, (variable,), changes=(latent.change,))
    expression, change = unwrapped(variable).expression, f"for each rise of 1 in {unwrapped(variable).text}"
    return Column(variable.label, (expression,), frame.numbers(variable), (variable,), changes=(change,))


def _codings(factors: list[Variable], spanned: set[frozenset[Variable]]) -> list[dict[Variable, bool]]:
    """Give the blocks that span what a term adds to the earlier ones. A factor that is True has all its labels."""
    subsets = [subset for size in range(len(factors) + 1) for subset in combinations(factors, size)]
    blocks = [dict.fromkeys(subset, False) for subset in subsets if frozenset(subset) not in spanned]
    spanned.update(map(frozenset, subsets))
    while pair := next(
        ((a, b) for a, b in combinations(blocks, 2) if len(b) == len(a) + 1 and a.items() <= b.items()), None
    ):
        pair[1][(pair[1].keys() - pair[0].keys()).pop()] = True
        blocks.remove(pair[0])
    return blocks


def _check_margins(
    term: Product, factors: list[Variable], earlier: list[Product], spanned: set[frozenset[Variable]]
) -> None:
    """R drops a factor's first label if the rest of its term is inside any earlier one, even without being spanned."""
    for factor in factors:
        margin = tuple(variable for variable in term if variable != factor)
        inside = [other for other in earlier if margin and set(margin) <= set(other)]
        if inside and frozenset(factors) - {factor} not in spanned:
            refuse(
                f"Beside `{label_of(inside[0])}`, R would code `{label_of(term)}` so that the fit depends on the "
                f"reference label of `{factor.label}`. Add the term `{label_of(margin)}`.",
                term[0].column,
            )


def design(
    frame: Frame,
    terms: list[Product],
    latent: Mapping[Variable, StandIn],
    order: LabelOrder = lambda factor: range(len(factor.labels)),
) -> list[Column]:
    """A factor's labels are contrasted with the first, wherever the other terms span that one."""
    recipes: list[tuple[Product, tuple[Callable[[], Column], ...]]] = []  # nothing is computed until all are counted
    spanned: dict[frozenset[Variable], set[frozenset[Variable]]] = {}  # by the numeric variables
    for number, term in enumerate(terms):
        factors = {it: checked_factor(frame, it) for it in term if it not in latent and frame.is_factor(it)}
        if len(factors) > _MAX_CROSSED_FACTORS:
            refuse(f"An interaction can cross at most {_MAX_CROSSED_FACTORS} factors.", term[0].column)
        so_far = spanned.setdefault(frozenset(term).difference(factors), set())
        _check_margins(term, list(factors), terms[:number], so_far)
        for coding in _codings(list(factors), so_far):
            choices: list[list[Callable[[], Column]]] = []
            for variable in term:
                if variable not in factors:
                    choices.append([partial(_numeric, frame, variable, latent.get(variable))])
                elif variable in coding:
                    factor, is_contrast = factors[variable], not coding[variable]
                    labels = list(order(factor))[is_contrast:]
                    choices.append(
                        [partial(_indicator, factor, variable, at, is_contrast=is_contrast) for at in labels]
                    )
            if len(recipes) + math.prod(map(len, choices)) > MAX_COLUMNS:
                refuse(f"The formula has over {MAX_COLUMNS} coefficients. Make a column of labels a group: `(1 | g)`.")
            recipes += [(term, chosen[::-1]) for chosen in product(*choices[::-1])]
    charge((len(frame.rows), len(recipes)))
    return [_multiplied([make() for make in makers], term, len(frame.rows)) for term, makers in recipes]


def _multiplied(columns: list[Column], term: Product, rows: int) -> Column:
    if not columns:
        return Column(INTERCEPT, (), np.ones(rows), term)
    name = ":".join(column.name for column in columns)
    with np.errstate(over="ignore", invalid="ignore"):
        values = math.prod((column.values for column in columns[1:]), start=columns[0].values)
    check_magnitude(name, values, term[0].column)
    parts = tuple(part for column in columns for part in column.parts)
    changes = tuple(change for column in columns for change in column.changes)
    return Column(name, parts, values, term, any(column.has_indicator for column in columns), changes)
