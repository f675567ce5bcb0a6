"""Picks out of a user's data what a model names, so that nothing else leaves the machine."""

import re
from collections.abc import Collection, Iterable, Mapping
from typing import Any

_WORD = re.compile(r"""`([^`\n]+)`|"[^"\n]*"|'[^'\n]*'|#.*|([^\W\d][\w.]*)""")
_NOT_AN_EFFECT = re.compile(r"^[^~]*~|\|[^)]*|offset\(.*?\)")


def names_in(text: str | Iterable[str] | None) -> list[str]:
    joined = text if isinstance(text, str) else "\n".join(text or ())
    return list(dict.fromkeys(name for match in _WORD.finditer(joined) if (name := match[1] or match[2])))


def named_by(request: Mapping[str, Any]) -> set[str]:
    entries = [request, *request.get("models", {}).values()]
    names = {name for entry in entries for field in ("model", "formula") for name in names_in(entry.get(field))}
    return names | set(request.get("observed") or ()) | ({request["each"]} if request.get("each") else set())


def predictors_in(formula: str, columns: Collection[str]) -> list[str]:
    return [name for name in names_in(_NOT_AN_EFFECT.sub("", formula)) if name in columns]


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
    return {name: own for name, own in as_columns(data).items() if name in names} if is_table(data) else data
