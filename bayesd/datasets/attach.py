"""Copies a stored table's columns into a request's `data`, so that later code need not know about datasets."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

from pydantic import BaseModel

from bayesd.core.errors import InputError, pointer_to
from bayesd.core.problem import ModelOrFormula
from bayesd.datasets.categories import DatasetColumns, implied_fields, names_used_by
from bayesd.datasets.rows import by_column

AnyRequest = TypeVar("AnyRequest", bound=BaseModel)
# Takes the id of one of the caller's datasets.
OpenDataset = Callable[[str], DatasetColumns]


def no_datasets(dataset_id: str) -> DatasetColumns:
    """The `OpenDataset` of a caller who has no store."""
    raise InputError("No datasets are kept here. Send the values in `data`.", pointer="/dataset")


def with_datasets(request: AnyRequest, open_dataset: OpenDataset) -> AnyRequest:
    return _attached(request, open_dataset, "", DatasetColumns({}))


def _columns_of(request: BaseModel, open_dataset: OpenDataset, pointer: str) -> DatasetColumns | None:
    dataset_id = getattr(request, "dataset", None)
    named = {prefix: it for prefix, it in getattr(request, "datasets", {}).items() if it is not None}
    if not named:
        return None if dataset_id is None else open_dataset(dataset_id)
    joined = DatasetColumns({})
    for prefix, table_id in [*([] if dataset_id is None else [(None, dataset_id)]), *named.items()]:
        if prefix is not None and not prefix.isidentifier():
            message = f"`{prefix[:100]}` cannot begin a name. Use letters, digits and `_`, with a letter first."
            raise InputError(message, pointer=pointer + pointer_to("datasets", prefix))
        table, start = open_dataset(table_id), "" if prefix is None else f"{prefix}."
        for whole, part in (
            (joined, table),
            (joined.unreadable, table.unreadable),
            (joined.categories, table.categories),
        ):
            cast("dict[str, Any]", whole).update({start + name: it for name, it in part.items()})
    return joined


def _attached(request: AnyRequest, open_dataset: OpenDataset, pointer: str, shared: DatasetColumns) -> AnyRequest:
    """`shared` is the dataset of the comparison that this request is an entry of."""
    changes: dict[str, Any] = {}
    columns, data = DatasetColumns({}), getattr(request, "data", None) or {}
    if (opened := _columns_of(request, open_dataset, pointer)) is not None:
        columns, data = opened, by_column(data) if isinstance(data, list) else data
        for name in data.keys() & columns.keys():
            message = f"`{name}` is both in `data` and a column of the dataset. Rename or remove the one in `data`."
            raise InputError(message, pointer=pointer + pointer_to("data", name))
        changes = {"data": columns | data, "dataset": None}
        if named := getattr(request, "datasets", None):
            changes["datasets"] = dict.fromkeys(named)
    if entries := getattr(request, "models", None):
        changes["models"] = {
            name: _attached(entry, open_dataset, pointer_to("models", name), columns) for name, entry in entries.items()
        }
    if isinstance(request, ModelOrFormula):
        replaced = changes.get("data", data if isinstance(data, dict) else {})
        if unreadable := shared.unreadable | columns.unreadable:
            # In a model's text, a name without data would silently become a parameter.
            for name in sorted(names_used_by(request).everywhere.intersection(unreadable).difference(replaced)):
                message = f"The dataset's column `{name}` cannot be used, because it {unreadable[name]}."
                raise InputError(message, pointer=f"{pointer if name in columns.unreadable else ''}/dataset")
        inherited = {name: found for name, found in shared.categories.items() if name not in replaced}
        if categories := inherited | columns.categories:
            changes |= implied_fields(request, categories)
    return request.model_copy(update=changes) if changes else request
