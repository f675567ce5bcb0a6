"""A model with its data: what every route that takes a model starts from."""

from typing import Annotated, Any, Literal

from pydantic import Field, WithJsonSchema

from bayesd.core.schema import Number, Request

_CELL: dict[str, Any] = {"type": ["number", "boolean", "string", "null"]}
_ROW = {"type": "array", "items": _CELL}
# Checked column by column, and only where the model names the column.
Column = Annotated[Any, WithJsonSchema({"anyOf": [_CELL, {"type": "array", "items": {"anyOf": [_CELL, _ROW]}}]})]
Data = dict[str, Column] | Annotated[list[dict[str, Column]], Field(fail_fast=True)]
DatasetId = Annotated[str, Field(max_length=100, description="An uploaded table's `id`. Its columns join `data`.")]
ModelText = str | Annotated[list[str], Field(fail_fast=True)]
Missing = Literal["error", "drop", "impute"]
Names = Annotated[list[str], Field(fail_fast=True)]
Vector = Annotated[list[Number], Field(fail_fast=True)]
Matrix = Annotated[list[Vector], Field(fail_fast=True)]
Values = dict[str, Number | Vector | Matrix]


class Problem(Request):
    model: ModelText = Field(description="The model's text, as one string or as a list of lines.")
    data: Data = Field(default_factory=dict, description="Values by name, or a list of row objects.")
    dataset: DatasetId | None = None
    missing: Missing = Field("error", description="What a `null` in a named column does.")
    keep: Names = Field(default_factory=list, description="Derived arrays to report besides the default ones.")
    start: Values = Field(default_factory=dict, description="Starting values, by parameter or element name.")
    fixed: Values = Field(default_factory=dict, description="Parameters, or elements of them, to hold still.")
    observed: Names | None = Field(None, description="The names that must turn out to be observed: a safety check.")
