"""What a caller must send to a fitted model, and what it predicts."""

from typing import Any, Literal

from pydantic import Field

from bayesd.core.draws import Label, label_key
from bayesd.core.schema import Result
from bayesd.fitted.fits import Fits
from bayesd.fitted.model import FittedModel


class InputColumn(Result):
    name: str
    type: Literal["number", "boolean", "text", "date"]
    required: bool = Field(description="False for a time, which is the next step by default, or another outcome.")
    is_group: bool = Field(description="Whether it labels groups, so that a new label can be predicted.")
    labels: list[Label] | None = Field(description="The fitted labels; null for numbers, or if there are very many.")
    range: list[Label] | None = Field(None, description="The lowest and the highest fitted value.")
    width: int | None = Field(None, description="For a matrix: the numbers in each row.")


class Signature(Result):
    inputs: list[InputColumn] = Field(description="The columns that a prediction takes.")
    outcomes: list[str] = Field(description="What it predicts.")
    outcome_columns: list[str] = Field(description="The model's other columns: what `score` needs beside the inputs.")
    each: str | None = Field(description="The column that sends each row to a model of its own.")


def time_columns(model: FittedModel) -> set[str]:
    return {dimension.time.column for dimension in model.spec.dimensions.values() if dimension.time}


def labels_of(model: FittedModel, name: str) -> tuple[Label, ...] | None:
    """A column of very many groups lists none itself, but their effects do."""
    column = model.spec.columns[name]
    axes = (
        axis for variable in model.spec.variables.values() for axis in variable.axes if column.new_label is not None
    )
    return column.labels or next((axis.labels for axis in axes if axis.name == name), None)


def inputs_of_model(model: FittedModel) -> list[InputColumn]:
    times = time_columns(model)
    optional = times | model.initial_conditions | {name for it in model.outcomes for name in model.columns_of(it)}
    return [
        InputColumn(
            name=name,
            type=column.kind,
            required=name not in optional,
            is_group=column.new_label is not None,
            labels=column.labels and list(column.labels),
            range=None if column.labels and column.new_label is not None else column.range and list(column.range),
            width=column.shape[0] if column.shape else None,
        )
        for name, column in model.spec.columns.items()
        if column.dimension and (name in model.predictors or name in times)
    ]


def _merged(columns: list[InputColumn]) -> InputColumn:
    """Describe a column of several parts."""
    alike = [column for column in columns if column.type == columns[0].type]
    labels = {label_key(label): label for column in alike for label in column.labels or ()}
    ends: list[Any] = [end for column in alike for end in column.range or ()]
    changes = {"labels": list(labels.values()) or None, "range": [min(ends), max(ends)] if ends else None}
    return columns[0].model_copy(update=changes)


def signature_of(fits: Fits) -> Signature:
    columns, outcomes, others = dict[str, list[InputColumn]](), dict[str, None](), dict[str, None]()
    for read in fits.fitted.values():
        model = read().model
        outcomes |= dict.fromkeys(model.outcomes)
        others |= {name: None for name, column in model.spec.columns.items() if column.dimension}
        for column in inputs_of_model(model):
            columns.setdefault(column.name, []).append(column)
    inputs = [_merged(parts) for name, parts in columns.items() if name != fits.each]
    if fits.each:
        labels: list[Label] = list(fits.fitted)
        inputs.insert(0, InputColumn(name=fits.each, type="text", required=True, is_group=False, labels=labels))
    outcome_columns = [name for name in others if name not in (*columns, fits.each)]
    return Signature(inputs=inputs, outcomes=list(outcomes), outcome_columns=outcome_columns, each=fits.each)


def example_row(model: FittedModel) -> dict[str, Any]:
    """Give data of one row, each of whose values the fit had. A series gets its next step."""
    row = {}
    for name in (column.name for column in inputs_of_model(model) if column.required):
        column = model.spec.columns[name]
        row[name] = [[column.example] * column.shape[0] if column.shape else column.example]
    return row
