"""Documents the bodies that routes parse themselves, and the API keys: FastAPI can see neither."""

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
    return {"allOf" if len(choices) == 1 else "anyOf": choices} | definitions


def request_body(models: Sequence[type[BaseModel]], examples: Mapping[str, Any]) -> dict[str, Any]:
    """A route's `openapi_extra`."""
    content = {"schema": schema_of(*models), "examples": {name: {"value": body} for name, body in examples.items()}}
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
