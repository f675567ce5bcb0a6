"""Turns a dataset's categorical columns into a request's `levels`.

The client does the same for a data frame that it sends inline, in `bayesd_client.levels`. The two packages share no
code, so tests/client/test_uploads.py checks that they agree.
"""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from bayesd.compiler.formula.frame import unwrapped
from bayesd.compiler.formula.notation import read_formulas
from bayesd.compiler.language.data import truths_of
from bayesd.compiler.language.parser import parse
from bayesd.core.errors import InputError
from bayesd.core.problem import ModelOrFormula
from bayesd.datasets.rows import label_text


class Categories(NamedTuple):
    labels: list[Any]  # those that no row has are listed only if they are ordered
    is_ordered: bool

    @property
    def are_sorted(self) -> bool:
        """Whether they are as pandas makes them when it is given no order."""
        return not self.is_ordered and self.labels == sorted(self.labels)


class DatasetColumns(dict[str, np.ndarray]):
    """An opened dataset's arrays by name."""

    def __init__(self, arrays: Mapping[str, np.ndarray]) -> None:
        super().__init__(arrays)
        self.categories: dict[str, Categories] = {}
        self.unreadable: dict[str, str] = {}  # by name, why a column of the file was left out


class UsedNames(NamedTuple):
    everywhere: set[str]
    as_terms: set[str]  # a formula's outcome and predictors, without its grouping factors
    outcome: str | None = None  # if it is one column


def names_used_by(request: ModelOrFormula) -> UsedNames:
    with suppress(InputError):  # a syntax error is reported when the model is built
        if request.formula is None:
            sides = [side for statement in parse(request.text) for side in (statement.left, statement.right)]
            return UsedNames({use.name for side in sides for use in side.names()}, set())
        formulas = read_formulas(request.formulas)
        products = [product for formula in formulas for product in formula.products]
        products += [product for formula in formulas for term in formula.group_terms for product in term.products]
        outcomes = [variable for formula in formulas for variable in (formula.outcome, *formula.additions.values())]
        terms = [*outcomes, *(variable for product in products for variable in product)]
        predictors = [variable for formula in formulas for variable in formula.predictors]
        as_terms, others = ({use.name for it in part for use in it.expression.names()} for part in (terms, predictors))
        return UsedNames(as_terms | others, as_terms, unwrapped(formulas[0].outcome).name)
    return UsedNames(set(), set())


def _with_an_effect(categories: Mapping[str, Categories], used: UsedNames) -> dict[str, Categories]:
    """Sorted labels matter only in a formula's terms, and never for truth values, where "Yes" sorts before "no"."""
    return {
        name: found
        for name, found in categories.items()
        if name in used.everywhere
        and (not found.are_sorted or (name in used.as_terms and truths_of(np.array(found.labels, object)) is None))
    }


def _given_levels(levels: Any, used: UsedNames) -> dict[str, list[Any]] | None:
    """`levels` by column. None if they are a list for an outcome that is computed, and so has no name."""
    if isinstance(levels, list) and levels:
        return {used.outcome: levels} if used.outcome else None
    return levels or {}


def implied_fields(request: ModelOrFormula, categories: Mapping[str, Categories]) -> dict[str, Any]:
    """The `levels` and `family` that follow from the categorical columns. The request's own `levels` come first."""
    used = names_used_by(request)
    found, given = _with_an_effect(categories, used), _given_levels(request.levels, used)
    if not found or given is None:
        return {}
    fields: dict[str, Any] = {"levels": {name: column.labels for name, column in found.items()} | given}
    outcome = found.get(used.outcome or "") if used.outcome not in given else None
    if request.family == "auto" and outcome and len(outcome.labels) > 2 and not outcome.is_ordered:
        fields["family"] = "categorical"  # with `levels` alone, it would be taken for a rating
    return fields


def levels_of_refit(
    earlier: ModelOrFormula, requested: Any, categories: Mapping[str, Categories], *, append: bool
) -> dict[str, list[Any]] | None:
    """A refit keeps the earlier job's order of labels, and adds the new categories. None if nothing changes."""
    used = names_used_by(earlier)
    fitted, given = _given_levels(earlier.levels, used), _given_levels(requested, used)
    if not categories or fitted is None or given is None:
        return None
    levels = {} if append else {name: column.labels for name, column in _with_an_effect(categories, used).items()}
    for name, labels in fitted.items():
        if name in categories:
            known = set(map(label_text, labels))
            added = [label for label in categories[name].labels if label_text(label) not in known]
            levels[name] = categories[name].labels if added and categories[name].is_ordered else labels + added
        elif not given:
            levels[name] = labels
    return levels | given or None
