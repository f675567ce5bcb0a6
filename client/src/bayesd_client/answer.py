"""A response from the service, which can be converted to a data frame."""

from importlib import import_module
from typing import Any

_TABLES = ("parameters", "observations", "parts", "quantities", "values", "models", "arms", "items")


def _flat(fields: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    found: dict[str, Any] = {}
    for name, value in fields.items():
        if name == "interval":
            found[f"{prefix}lower"], found[f"{prefix}upper"] = value or (None, None)
        elif isinstance(value, dict):
            found |= _flat(value, f"{prefix}{name}.")
        else:
            found[prefix + name] = value
    return found


def pandas() -> Any:
    try:
        return import_module("pandas")
    except ModuleNotFoundError as error:
        raise ImportError("Data frames need pandas: pip install pandas") from error


class Answer(dict[str, Any]):
    """The JSON of an answer, as a dict."""

    def to_frame(self, field: str | None = None) -> Any:
        """One field as a pandas frame, by default the main one. An `interval` becomes `lower` and `upper`."""
        rows = self[field] if field else next((self[name] for name in _TABLES if self.get(name)), None)
        if rows is None:
            raise ValueError(f"This answer has no main table. Name one of its fields: {', '.join(self)}.")
        if rows is self.get("parts"):
            return pandas().concat({label: Answer(child).to_frame() for label, child in self["parts"].items()})
        if isinstance(rows, list):
            return pandas().DataFrame(map(_flat, rows))
        return pandas().DataFrame(map(_flat, rows.values()), index=list(rows))
