"""Tells the service which columns are categorical, and the order of their categories, which JSON alone would lose.

For an uploaded table, the service applies the same rules itself, in `bayesd.datasets.categories`.
"""

from typing import Any, NamedTuple

from bayesd_client.columns import as_columns, formulas_in, is_table, names_in, predictors_in
from bayesd_client.encoding import plain
from bayesd_client.stored import Json

_TRUTHS = ("yes", "no", "y", "n", "true", "false")


class Categories(NamedTuple):
    labels: list[Any]  # those that no row has are listed only if they are ordered
    is_ordered: bool

    @property
    def are_sorted(self) -> bool:
        """Whether they are as pandas makes them when it is given no order."""
        return not self.is_ordered and self.labels == sorted(self.labels, key=lambda x: (isinstance(x, str), x))

    @property
    def are_truth_values(self) -> bool:
        return all(str(label).casefold() in _TRUTHS for label in self.labels)

    @property
    def are_alphabetical_text(self) -> bool:
        """Whether plain text would mean the same."""
        if not (self.are_sorted and all(isinstance(label, str | bool) for label in self.labels)):
            return False
        return self.are_truth_values or self.labels == sorted(self.labels, key=str.casefold)


def categories_of(column: Any) -> Categories | None:
    """Those of a Categorical of pandas or an Enum of Polars."""
    kind = getattr(column, "dtype", None)
    if type(kind).__name__ not in ("CategoricalDtype", "Enum"):
        return None
    categories, is_ordered = list(kind.categories), getattr(kind, "ordered", True)  # type: ignore[union-attr]
    used = set(categories if is_ordered else column.unique())
    return Categories(plain([category for category in categories if category in used], ""), is_ordered)


def _outcome(fields: Json) -> str:
    left = "".join(formulas_in(fields)[:1]).partition("~")[0].strip()
    return (left[len("factor(") : -1] if left.startswith("factor(") else left).strip(" `")


def _with_an_effect(fields: Json, columns: Json) -> dict[str, Categories]:
    """Sorted labels matter only in a formula's terms, and never for truth values, where "Yes" sorts before "no"."""
    formulas = formulas_in(fields)
    terms = {*names_in(formula.partition("~")[0] for formula in formulas), *predictors_in(fields, columns)}
    return {
        name: found
        for name in names_in(formulas or fields.get("model"))
        if (found := categories_of(columns.get(name)))
        and (not found.are_sorted or (name in terms and not found.are_truth_values))
    }


def _given_levels(levels: Any, outcome: str, columns: Json) -> Json | None:
    """`levels` by column. None if they are a list for an outcome that is computed, and so has no name."""
    if levels is None or isinstance(levels, dict):
        return levels or {}
    return {outcome: levels} if outcome in columns else None


def with_levels(fields: Json, shared_data: Any) -> Json:
    """`levels` that the caller has given come first."""
    tables = [as_columns(data) for data in (shared_data, fields.get("data")) if is_table(data)]
    columns, outcome = {name: column for table in tables for name, column in table.items()}, _outcome(fields)
    found, given = _with_an_effect(fields, columns), _given_levels(fields.get("levels"), outcome, columns)
    if not found or given is None:
        return fields
    is_nominal = outcome in found.keys() - given and len(found[outcome].labels) > 2 and not found[outcome].is_ordered
    family = {"family": "categorical"} if is_nominal and fields.get("family") == "auto" else {}
    return fields | family | {"levels": {name: column.labels for name, column in found.items()} | given}


def levels_of_refit(earlier: Json, requested: Any, data: Any, *, append: bool) -> Json:
    """A refit keeps the earlier job's order of labels, and adds the new categories. Gives the request's fields."""
    columns, outcome = as_columns(data) if is_table(data) else {}, _outcome(earlier)
    categories = {name: found for name, column in columns.items() if (found := categories_of(column))}
    fitted, given = (_given_levels(levels, outcome, columns) for levels in (earlier.get("levels"), requested))
    if not categories or fitted is None or given is None:
        return {}
    levels = {} if append else {name: column.labels for name, column in _with_an_effect(earlier, columns).items()}
    for name, labels in fitted.items():
        if name in categories:
            known = set(labels)
            added = [label for label in categories[name].labels if label not in known]
            levels[name] = categories[name].labels if added and categories[name].is_ordered else labels + added
        elif not given:
            levels[name] = labels
    return {"levels": levels | given} if levels else {}
