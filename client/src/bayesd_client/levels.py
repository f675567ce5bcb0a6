"""Tells a formula which columns are categorical, and the order of their categories, which JSON alone would lose."""

from typing import Any

from bayesd_client.columns import as_columns, is_table, names_in, predictors_in
from bayesd_client.stored import Json

_TRUTHS = ("yes", "no", "y", "n", "true", "false")


def _categories(column: Any) -> list[Any] | None:
    """Those of a Categorical of pandas or an Enum of Polars. Unused ones count only if the categories are ordered."""
    kind = getattr(column, "dtype", None)
    if type(kind).__name__ not in ("CategoricalDtype", "Enum"):
        return None
    categories = list(kind.categories)  # type: ignore[union-attr]
    is_default = not getattr(kind, "ordered", True) and all(
        str(category).casefold() in _TRUTHS for category in categories
    )
    if is_default and categories == sorted(categories):  # pandas would put "Yes" before "no"
        return None
    used = set(categories if getattr(kind, "ordered", True) else column)
    return [category for category in categories if category in used]


def with_levels(fields: Json, shared_data: Any) -> Json:
    """`levels` that the caller has given come first."""
    data, formula = fields.get("data", shared_data), fields.get("formula")
    if not isinstance(formula, str) or not is_table(data):
        return fields
    columns, left = as_columns(data), formula.partition("~")[0]
    outcome, names = left.strip(" `"), [*names_in(left), *predictors_in(formula, columns)]
    found = {name: order for name in names if (order := _categories(columns.get(name))) is not None}
    given = fields.get("levels") or {}
    if not found or not (isinstance(given, dict) or outcome in columns):
        return fields
    is_nominal = len(found.get(outcome, ())) > 2 and not getattr(columns[outcome].dtype, "ordered", True)
    family = {"family": "categorical"} if is_nominal and not given and fields.get("family") == "auto" else {}
    return fields | family | {"levels": found | (given if isinstance(given, dict) else {outcome: given})}
