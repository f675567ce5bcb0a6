"""Predictions of a model that was fitted apart to the rows of each label."""

import re
from collections.abc import Callable, Mapping
from typing import Any

from pydantic import Field

from bayesd.analysis.finished import FinishedJob
from bayesd.analysis.prediction import PredictRequest, PredictResult, predict
from bayesd.core.errors import InputError, listed, suggestion
from bayesd.core.limits import LIMITS
from bayesd.core.schema import ResultWarning, WarningCode
from bayesd.datasets.rows import Layout, at_rows, by_column, label_text, rows_by_label

_MAX_WARNINGS = 50
_ELEMENT = re.compile(r"(.*)\[(\d+)((?:,.*)?)\]", re.S)


class PartedPrediction(PredictResult):
    parts: dict[str, PredictResult] | None = Field(
        None,
        description="Only for a job with `each`: each part's own answer, in which its rows count from 0.",
        exclude_if=lambda parts: parts is None,
    )


def _renumbered(entries: Mapping[str, Any], rows: list[int]) -> list[tuple[int, str, Any]]:
    """An element that belongs to no single row is found only under its part."""
    matches = ((_ELEMENT.fullmatch(name), entry) for name, entry in entries.items())
    return [
        (rows[int(at[2])], f"{at[1]}[{rows[int(at[2])]}{at[3]}]", entry)
        for at, entry in matches
        if at and int(at[2]) < len(rows)
    ]


def predict_by_part(
    request: PredictRequest, each: str, parts: Mapping[str, Callable[[], FinishedJob] | None], seed: int
) -> PartedPrediction:
    """A part that has no result is None. Without new rows, every part that has one is asked."""
    columns, warnings = by_column(request.data), []
    if columns or request.steps:  # what `set` gives row by row must be shared out too
        moved = {
            name: cells for name, cells in request.set.items() if name == each or (columns and isinstance(cells, list))
        }
        columns |= moved
        request = request.model_copy(update={"set": {name: request.set[name] for name in request.set.keys() - moved}})
    if isinstance(columns.get(each), str | int | float):
        count = max((len(cells) for cells in columns.values() if isinstance(cells, list)), default=request.steps or 1)
        columns[each] = [label_text(columns[each])] * count
    rows = rows_by_label(columns, each, "/data") if columns else {label: [] for label, part in parts.items() if part}
    if not columns and (lost := [label for label, part in parts.items() if not part]):
        warnings.append(ResultWarning(code=WarningCode.NOT_PREDICTED, message=f"No fit succeeded for {listed(lost)}."))
    answers, size = {}, 0
    for label in (label for label in rows if not parts.get(label)):
        cause = (
            "Its job has no result." if label in parts else suggestion(label, parts).strip() or "Refit with its rows."
        )
        raise InputError(f"There is no fit for the `{each}` {label[:100]!r}. {cause}", pointer="/data")
    for label, numbers in rows.items():
        opened = parts[label]
        assert opened
        job = opened()
        data = at_rows(columns, numbers, len(columns.get(each, ())), Layout(job.fitted.tables))
        if request.steps and data.keys() == {each} - job.fitted.spec.columns.keys():
            data = {}
        try:
            answers[label] = answer = predict(job.fitted, request.model_copy(update={"data": data}))
            answer.warnings[:0] = job.doubts
        except InputError as error:
            raise InputError(f"For `{label}`, counting only its rows: {error.message}", pointer="/data") from None
        if (size := size + len(answer.observations) + len(answer.quantities)) > LIMITS.max_predicted_values:
            message = f"That is over {LIMITS.max_predicted_values:,} values (the limit max_predicted_values)."
            raise InputError(f"{message} Ask for fewer rows or parts at a time.", pointer="/data")
        warnings += [
            ResultWarning(code=warning.code, message=f"For `{label}`: {warning.message}") for warning in answer.warnings
        ]
    joined: dict[str, Any] = {}
    for field in ("expected", "observations", "categories"):
        by_row = [label for label in answers if request.steps in (None, len(rows[label]))]
        entries = [entry for label in by_row for entry in _renumbered(getattr(answers[label], field), rows[label])]
        joined[field] = {name: entry for _, name, entry in sorted(entries, key=lambda entry: entry[0])}
    if all(answer.time and len(answer.time) == len(rows[label]) for label, answer in answers.items()):
        pairs = (pair for label, answer in answers.items() for pair in zip(rows[label], answer.time or (), strict=True))
        joined["time"] = [time for _, time in sorted(pairs)]
    seed = seed if request.seed is None else request.seed
    return PartedPrediction(**joined, quantities={}, parts=answers, seed=seed, warnings=warnings[:_MAX_WARNINGS])
