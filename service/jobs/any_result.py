"""One schema for the results of all kinds. Generated clients stumble over a choice of schemas."""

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
        dict.fromkeys(own for each in annotations for own in _choices(each) if own is not NoneType)
    )
    if all(get_origin(own) is dict for own in choices):
        common: Any = dict[str, _common_type(name.removesuffix("s"), [get_args(own)[1] for own in choices])]  # type: ignore[misc]
    elif all(map(_is_model, choices)) and (others or name.endswith("Part")):
        common = merged(name, choices)
    else:
        common = str if name.endswith("Method") else reduce(operator.or_, others, first)
    return common | None if any(NoneType in _choices(each) for each in annotations) else common


def merged(name: str, models: Sequence[type[BaseModel]], description: str | None = None) -> type[BaseModel]:
    """Give a model with every field of these. One that some lack is optional."""
    fields: dict[str, Any] = {}
    for key in dict.fromkeys(key for model in models for key in model.model_fields):
        own = [model.model_fields[key] for model in models if key in model.model_fields]
        title = "Job" + key.title().replace("_", "")
        is_required = len(own) == len(models) and not any(field.exclude_if for field in own)
        said = next((field.description for field in own if field.description), None)
        field = Field(description=said) if is_required else Field(default_factory=lambda: None, description=said)
        fields[key] = _common_type(title, [field.annotation for field in own]), field
    return create_model(name, __doc__=description, **fields)
