"""One schema for the results of all kinds, because generated clients handle a choice of schemas badly."""

import operator
from collections.abc import Sequence
from functools import reduce
from types import NoneType, UnionType
from typing import Any, Union, get_args, get_origin

from pydantic import BaseModel, Field, create_model


def _choices(annotation: Any) -> list[Any]:
    return list(get_args(annotation)) if get_origin(annotation) in (Union, UnionType) else [annotation]


def _is_model(annotation: Any) -> bool:
    return isinstance(annotation, type) and issubclass(annotation, BaseModel)


def _common_type(name: str, annotations: list[Any]) -> Any:
    *others, first = choices = list(
        dict.fromkeys(choice for annotation in annotations for choice in _choices(annotation) if choice is not NoneType)
    )
    if all(get_origin(choice) is dict for choice in choices):
        common: Any = dict[str, _common_type(name.removesuffix("s"), [get_args(choice)[1] for choice in choices])]  # type: ignore[misc]
    elif all(map(_is_model, choices)) and (others or name.endswith("Part")):
        common = merged(name, choices)
    else:
        common = str if name.endswith("Method") else reduce(operator.or_, others, first)
    return common | None if any(NoneType in _choices(annotation) for annotation in annotations) else common


def merged(name: str, models: Sequence[type[BaseModel]], description: str | None = None) -> type[BaseModel]:
    """A model with every field of these models. A field that some of them lack is optional."""
    fields: dict[str, Any] = {}
    for key in dict.fromkeys(key for model in models for key in model.model_fields):
        variants = [model.model_fields[key] for model in models if key in model.model_fields]
        title = "Job" + key.title().replace("_", "")
        is_required = len(variants) == len(models) and not any(field.exclude_if for field in variants)
        note = next((field.description for field in variants if field.description), None)
        field = Field(description=note) if is_required else Field(default_factory=lambda: None, description=note)
        fields[key] = _common_type(title, [field.annotation for field in variants]), field
    return create_model(name, __doc__=description, **fields)
