"""Documents the bodies that routes parse themselves, and the API keys: FastAPI can see neither."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from fastapi import FastAPI
from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

_BEARER = {"type": "http", "scheme": "bearer", "description": "Needed only if the service has BAYESD_API_KEYS set."}


def schema_of(*models: type[BaseModel]) -> dict[str, Any]:
    """The schema of any one of `models`. It carries its `$defs` until `complete_document` moves them."""
    inputs: Any = [(model, "validation") for model in models]
    references, definitions = models_json_schema(inputs, ref_template="#/components/schemas/{model}")
    choices = list(references.values())
    return (choices[0] if len(choices) == 1 else {"anyOf": choices}) | definitions


def schema_of_kinds(name: str, kinds: Mapping[str, type[BaseModel]], *, has_nulls: bool) -> dict[str, Any]:
    """One object schema with the fields of all kinds. It has no defaults, which generated clients would always send."""
    definitions = schema_of(*kinds.values())["$defs"]
    fields = {kind: definitions.pop(model.__name__)["properties"] for kind, model in kinds.items()}
    properties = {}
    for key in dict.fromkeys(key for kind_fields in fields.values() for key in kind_fields):
        having = {kind: kind_fields[key] for kind, kind_fields in fields.items() if key in kind_fields}
        properties[key] = merged = dict(next(iter(having.values())))
        notes = [merged.get("description"), f"For {', '.join(having)}." if len(having) < len(kinds) else None]
        if choices := [
            value
            for schema in having.values()
            for value in schema.get("enum", [schema["const"]] if "const" in schema else [])
        ]:
            properties[key] = merged = {"type": "string", "enum": list(dict.fromkeys(choices))}
        elif (default := merged.pop("default", None)) is not None:
            notes.append(f"By default {json.dumps(default)}.")
        if "anyOf" in merged and not has_nulls:
            types = [choice for choice in merged.pop("anyOf") if choice != {"type": "null"}]
            merged |= {"anyOf": types} if types[1:] else types[0]
        merged["description"] = " ".join(filter(None, notes))
    definitions[name] = {"type": "object", "title": name, "properties": properties, "additionalProperties": False}
    return {"$ref": f"#/components/schemas/{name}", "$defs": definitions}


def request_body(models: Sequence[type[BaseModel]] | dict[str, Any], examples: Mapping[str, Any]) -> dict[str, Any]:
    """A route's `openapi_extra`, from its models or from their schema."""
    content = {
        "schema": models if isinstance(models, dict) else schema_of(*models),
        "examples": {name: {"value": body} for name, body in examples.items()},
    }
    return {"requestBody": {"required": True, "content": {"application/json": content}}}


def complete_document(app: FastAPI, guarded: tuple[str, ...], refusals: Mapping[int | str, Any]) -> None:
    """Share the bodies' definitions, and show the key and the `refusals` on the paths that begin with `guarded`."""
    generate = app.openapi

    def openapi() -> dict[str, Any]:
        document = generate()
        document["components"]["securitySchemes"] = {"apiKey": _BEARER}
        for path, endpoints in document["paths"].items():
            for endpoint in endpoints.values() if path.startswith(guarded) else ():
                endpoint["security"] = [{"apiKey": []}]
                endpoint["responses"] |= {str(status): refusal for status, refusal in refusals.items()}
        _move_definitions(document["paths"], document["components"]["schemas"])
        return document

    app.openapi = openapi  # type: ignore[method-assign]  # FastAPI's documented way to extend the document


def _move_definitions(node: Any, shared: dict[str, Any]) -> None:
    if isinstance(node, dict):
        for name, definition in node.pop("$defs", {}).items():
            shared.setdefault(name, definition)
        for child in node.values():
            _move_definitions(child, shared)
