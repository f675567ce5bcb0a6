"""Turns Pydantic's errors into sentences, one for each fault, with a pointer to where it is."""

from collections.abc import Mapping, Sequence
from types import NoneType, UnionType
from typing import Annotated, Any, NamedTuple, Union, get_args, get_origin

from pydantic import BaseModel, ValidationError

from bayesd.core.errors import InputError, pointer_to, suggestion

Keys = tuple[str | int, ...]
Error = Mapping[str, Any]

_MAX_FAULTS = 20
_MAX_KEY_CHARACTERS = 200
_EXPECTED = {
    "string_type": "text",
    "float_type": "a number",
    "float_parsing": "a number",
    "int_type": "a whole number",
    "int_parsing": "a whole number",
    "bool_type": "true or false",
    "list_type": "a list",
    "tuple_type": "a list",
    "dict_type": "an object",
    "model_type": "an object",
}


class InvalidRequest(Exception):
    def __init__(self, faults: list[InputError]) -> None:
        super().__init__(str(faults[0]))
        self.faults = faults


class _Site(NamedTuple):
    """Where in the body an error lies. Pydantic's own path also holds the names of union members."""

    keys: Keys
    union_at: Keys | None = None  # the outermost union on the way
    known_fields: tuple[str, ...] = ()  # where the last key is an unknown field


def body_faults(model: type[BaseModel], failure: ValidationError) -> list[InputError]:
    groups: dict[Keys, list[tuple[_Site, Error]]] = {}
    for error in failure.errors(include_url=False, include_input=False)[: 10 * _MAX_FAULTS]:
        site = _locate(model, error["loc"], ()) or _Site(error["loc"])
        groups.setdefault(site.keys if site.union_at is None else site.union_at, []).append((site, error))
    # A misspelt field also shows as a missing one, and the misspelling is the cause.
    ordered = sorted(groups.values(), key=lambda group: group[0][1]["type"] != "extra_forbidden")
    return [_fault(group) for group in ordered[:_MAX_FAULTS]]


def query_faults(errors: Sequence[Error]) -> list[InputError]:
    return [
        InputError(f"The parameter `{error['loc'][1]}` {_complaint([error])}", pointer=pointer_to(*error["loc"][:2]))
        for error in errors[:_MAX_FAULTS]
    ]


def unknown_name(what: str, name: str, known: Sequence[str]) -> str:
    listed = ", ".join(f"`{candidate}`" for candidate in known[:30]) + (" and more" if known[30:] else "")
    return f"Unknown {what} `{name[:_MAX_KEY_CHARACTERS]}`." + (suggestion(name, known) or f" Known are: {listed}.")


def _fault(group: list[tuple[_Site, Error]]) -> InputError:
    """Every member of a union reports errors. The member that matched furthest is taken to be the intended one."""

    def reach(entry: tuple[_Site, Error]) -> tuple[int, bool, list[int]]:
        keys = entry[0].keys
        return len(keys), entry[1]["type"] == "extra_forbidden", [key for key in keys if isinstance(key, int)]

    site = max(group, key=reach)[0]
    errors = [error for other, error in group if other.keys == site.keys]
    keys = [key[:_MAX_KEY_CHARACTERS] if isinstance(key, str) else key for key in site.keys]
    # Pydantic reports an error in a union's discriminator field at the whole object.
    tagged = next((error for error in errors if error["type"].startswith("union_tag_")), None)
    if tagged:
        keys.append(tagged["ctx"]["discriminator"].strip("'"))
    if errors[0]["type"] == "extra_forbidden":
        message = unknown_name("field", str(keys[-1]), site.known_fields)
    elif tagged and tagged["type"] == "union_tag_invalid":
        tags = [tag.strip("'") for tag in tagged["ctx"]["expected_tags"].split(", ")]
        message = unknown_name(str(keys[-1]), tagged["ctx"]["tag"], tags)
    else:
        path = "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in keys).removeprefix(".")
        message = f"`{path}` {_complaint(errors)}" if keys else f"The body {_complaint(errors)}"
    return InputError(message, pointer=pointer_to(*keys))


def _complaint(errors: list[Error]) -> str:
    """The end of a sentence whose subject is the faulty value."""
    error = next((error for error in errors if error["type"] not in _EXPECTED), None)
    if error is None:
        return f"must be {' or '.join(dict.fromkeys(_EXPECTED[error['type']] for error in errors))}."
    match error["type"]:
        case "missing" | "union_tag_not_found":
            return "is required."
        case "finite_number":
            return "must be a finite number, not NaN or Infinity."
        case "json_invalid":
            return f"is not valid JSON: {error['ctx']['error']}."
        case "value_error":
            complaint = str(error["ctx"]["error"])
            return complaint if complaint.endswith((".", "?")) else f"{complaint}."
    message: str = error["msg"]
    _, should, rest = message.partition(" should ")
    return f"must {rest}." if should else f"is not valid: {message}."


def _locate(annotation: Any, path: Keys, keys: Keys) -> _Site | None:
    """Follow Pydantic's `path` down a type that was reached by `keys`. None if the type has no such path."""
    if not path:
        return _Site(keys)
    step, rest = path[0], path[1:]
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return _locate(arguments[0], path, keys)
    if origin in (Union, UnionType):
        members = [member for member in arguments if member is not NoneType]
        if len(members) == 1:
            return _locate(members[0], path, keys)
        sites = (_locate(member, rest, keys) for member in [m for m in members if _is_named(m, step)] or members)
        return next((site._replace(union_at=keys) for site in sites if site), None)
    if origin is dict and isinstance(step, str):
        return _locate(arguments[1], rest, (*keys, step))
    if origin in (list, tuple) and isinstance(step, int):
        return _locate(arguments[0], rest, (*keys, step))
    if fields := _fields(annotation):
        if step in fields:
            return _locate(fields[str(step)], rest, (*keys, step))
        return None if rest else _Site((*keys, step), known_fields=tuple(fields))
    return None


def _is_named(member: Any, label: str | int) -> bool:
    """Pydantic names a model in a union by its class, or by its tag."""
    fields = _fields(member)
    return bool(fields) and (member.__name__ == label or any(label in get_args(field) for field in fields.values()))


def _fields(annotation: Any) -> dict[str, Any]:
    return {field.alias or name: field.annotation for name, field in getattr(annotation, "model_fields", {}).items()}
