"""Documents the bodies that routes parse themselves, which FastAPI cannot see."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from fastapi import FastAPI
from pydantic import BaseModel
from pydantic.json_schema import models_json_schema


def schema_of(*models: type[BaseModel]) -> dict[str, Any]:
    """The schema of any one of `models`. It carries its `$defs` until `share_definitions` moves them."""
    references, definitions = models_json_schema(
        [(model, "validation") for model in models], ref_template="#/components/schemas/{model}"
    )
    choices = list(references.values())
    return {"allOf" if len(choices) == 1 else "anyOf": choices} | definitions


def request_body(models: Sequence[type[BaseModel]], examples: Mapping[str, Any]) -> dict[str, Any]:
    """A route's `openapi_extra`."""
    content = {"schema": schema_of(*models), "examples": {name: {"value": body} for name, body in examples.items()}}
    return {"requestBody": {"required": True, "content": {"application/json": content}}}


def share_definitions(app: FastAPI) -> None:
    generate = app.openapi

    def openapi() -> dict[str, Any]:
        document = generate()
        _move_definitions(document["paths"], document["components"]["schemas"])
        return document

    app.openapi = openapi  # type: ignore[method-assign]  # FastAPI's documented way to extend the document


def _move_definitions(node: Any, shared: dict[str, Any]) -> None:
    if isinstance(node, dict):
        for name, definition in node.pop("$defs", {}).items():
            shared.setdefault(name, definition)
        for child in node.values():
            _move_definitions(child, shared)
