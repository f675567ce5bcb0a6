"""Picks out of a user's data what a model names, so that nothing else leaves the machine."""

import itertools
import numbers
import operator
import re
from collections.abc import Collection, Iterable, Mapping
from typing import Any

_WORD = re.compile(r"""`([^`\n]+)`|"[^"\n]*"|'[^'\n]*'|#.*|([^\W\d][\w.]*)""")
_DATE = re.compile(r"\d{4}-\d\d(-\d\d([T ].*)?)?$")
_CELLS_TO_JUDGE = 10_000
_NOT_AN_EFFECT = re.compile(r"^[^~]*~|\|[^)]*|\b(?:offset|ar)\(.*?\)|\bme\((?P<x>[^,]*),.*?\)")


def names_in(text: str | Iterable[str] | None) -> list[str]:
    joined = text if isinstance(text, str) else "\n".join(text or ())
    return list(dict.fromkeys(name for match in _WORD.finditer(joined) if (name := match[1] or match[2])))


def named_by(request: Mapping[str, Any]) -> set[str]:
    entries = [request, *request.get("models", {}).values()]
    names = {name for entry in entries for field in ("model", "formula") for name in names_in(entry.get(field))}
    return (
        names
        | set(request.get("observed") or ())
        | {request[field] for field in ("each", "time") if request.get(field)}
    )


def _may_be_time(column: Any) -> bool:
    """Say whether it holds dates, or numbers that only rise or only fall."""
    cells = (
        list(itertools.islice(column, _CELLS_TO_JUDGE))
        if isinstance(column, Iterable) and not isinstance(column, str)
        else []
    )
    if any(_DATE.match(str(cell)) for cell in cells[:100]):
        return all(_DATE.match(str(cell)) or cell is None or cell != cell or str(cell) == "NaT" for cell in cells[:100])
    if len(cells) < 2 or not all(isinstance(cell, numbers.Real) for cell in cells):
        return False
    return any(all(map(compare, cells, cells[1:])) for compare in (operator.lt, operator.gt))


def times_for(request: Mapping[str, Any], data: Any) -> set[str]:
    """The columns from which the service finds the order of a series, unless the request says it."""
    if request.get("time") is not None or not is_table(data) or named_by(request).isdisjoint(("prev", "row", "markov")):
        return set()
    return {name for name, column in as_columns(data).items() if _may_be_time(column)}


def formulas_in(fields: Mapping[str, Any]) -> list[str]:
    formula = fields.get("formula")
    return [formula] if isinstance(formula, str) else list(formula or ())


def predictors_in(fields: Mapping[str, Any], columns: Collection[str]) -> list[str]:
    return [
        name for name in names_in(_NOT_AN_EFFECT.sub(r"\g<x>", it) for it in formulas_in(fields)) if name in columns
    ]


def as_columns(data: Any) -> dict[str, Any]:
    """`data` is a mapping, a data frame, a structured array or a list of rows."""
    if isinstance(data, list | tuple):
        return {name: [row.get(name) for row in data] for name in dict.fromkeys(key for row in data for key in row)}
    names = list(data if isinstance(data, Mapping) else data.columns if is_frame(data) else data.dtype.names)
    if len({str(name) for name in names}) < len(names):
        raise ValueError("/data has two columns with the same name. Rename one.")
    return {str(name): data[name] for name in names}


def is_frame(data: Any) -> bool:
    return hasattr(type(data), "columns")


def is_table(data: Any) -> bool:
    if isinstance(data, list | tuple):
        return all(isinstance(row, Mapping) for row in data)
    return isinstance(data, Mapping) or is_frame(data) or bool(getattr(getattr(data, "dtype", None), "names", None))


def only(names: Collection[str], data: Any) -> Any:
    """What is no table is left for the service to explain."""
    return {name: column for name, column in as_columns(data).items() if name in names} if is_table(data) else data
