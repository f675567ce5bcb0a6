"""Sends each new row to the model of its label, where a model was fitted apart to the rows of each."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeVar

import numpy as np
from pydantic import Field

from bayesd.analysis.prediction import PredictRequest, PredictResult, predict
from bayesd.analysis.repeated_prediction import RepeatedPrediction
from bayesd.analysis.score import ScoreRequest, ScoreResult, score
from bayesd.core.errors import InputError, listed, suggestion
from bayesd.core.limits import LIMITS
from bayesd.core.long_run import random_seed, seed_of_part
from bayesd.core.schema import ResultWarning, WarningCode
from bayesd.datasets.rows import Layout, at_rows, by_column, label_text, rows_by_label
from bayesd.fitted.fits import Fit, Fits

_Request = TypeVar("_Request", PredictRequest, ScoreRequest)
_Result = TypeVar("_Result", PredictResult, ScoreResult)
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


def _predict(fit: Fit, request: PredictRequest) -> PredictResult:
    return predict(fit.model, request) if fit.cache is None else RepeatedPrediction(fit.model, fit.cache)(request)


def _score(fit: Fit, request: ScoreRequest) -> ScoreResult:
    return score(fit.model, request)


def _answer_of(fit: Fit, question: Callable[[Fit, _Request], _Result], request: _Request) -> _Result:
    answer = question(fit, request)
    answer.warnings[:0] = fit.warnings
    return answer


def check_labels(fits: Fits, labels: Iterable[str]) -> None:
    for label in (label for label in labels if not fits.parts.get(label)):
        hint = suggestion(label, fits.parts).strip() or "Refit with its rows."
        cause = "Its job has no result." if label in fits.parts else hint
        raise InputError(f"There is no fit for the `{fits.each}` {label[:100]!r}. {cause}", pointer="/data")


class _Parts:
    """The rows of each label. Without new rows, every part that has a fit is asked."""

    def __init__(self, fits: Fits, each: str, request: PredictRequest | ScoreRequest) -> None:
        self._fits, self._each, self._columns = fits, each, by_column(request.data)
        self.seed, self.warnings = random_seed() if request.seed is None else request.seed, list[ResultWarning]()
        columns, self._set = self._columns, dict(request.set)
        for name, cells in request.set.items() if columns or request.steps else ():
            if name == each or (request.data and isinstance(cells, list)):  # it must be shared out, as the data are
                columns[name] = self._set.pop(name)
        if isinstance(columns.get(each), str | int | float):
            count = max((len(it) for it in columns.values() if isinstance(it, list)), default=request.steps or 1)
            columns[each] = [label_text(columns[each])] * count
        self.rows = rows_by_label(columns, each, "/data") if columns else {label: [] for label in fits.fitted}
        check_labels(fits, self.rows)
        if not columns and (lost := [label for label, read in fits.parts.items() if not read]):
            message = f"No fit succeeded for {listed(lost)}."
            self.warnings.append(ResultWarning(code=WarningCode.NOT_PREDICTED, message=message))

    def answers(self, question: Callable[[Fit, _Request], _Result], request: _Request) -> Iterator[tuple[str, _Result]]:
        readers = self._fits.fitted
        for label, numbers in self.rows.items():
            fit = readers[label]()
            data = at_rows(self._columns, numbers, len(self._columns.get(self._each, ())), Layout(fit.model.tables))
            if request.steps and data.keys() == {self._each} - fit.model.spec.columns.keys():
                data = {}
            try:
                changes = {"data": data, "set": self._set, "seed": seed_of_part(self.seed, label)}
                answer = _answer_of(fit, question, request.model_copy(update=changes))
            except InputError as error:
                raise InputError(f"For `{label}`, counting only its rows: {error.message}", pointer="/data") from None
            self.warnings += [
                ResultWarning(code=it.code, message=f"For `{label}`: {it.message}")
                for it in answer.warnings[: max(_MAX_WARNINGS - len(self.warnings), 0)]
            ]
            yield label, answer


def score_by_part(fits: Fits, request: ScoreRequest) -> ScoreResult:
    if fits.each is None:
        return _answer_of(fits.first(), _score, request)
    parts = _Parts(fits, fits.each, request)
    pointwise, cdf = np.full((2, sum(map(len, parts.rows.values()))), np.nan)
    for label, answer in parts.answers(_score, request):
        pointwise[parts.rows[label]], cdf[parts.rows[label]] = answer.pointwise, answer.cdf
    return ScoreResult.of_rows(pointwise, ~np.isnan(pointwise), cdf, parts.seed, parts.warnings)


def predict_by_part(fits: Fits, request: PredictRequest) -> PredictResult:
    if fits.each is None:
        return _answer_of(fits.first(), _predict, request)
    parts = _Parts(fits, fits.each, request)
    rows, answers, size = parts.rows, dict[str, PredictResult](), 0
    for label, answer in parts.answers(_predict, request):
        answers[label] = answer
        if (size := size + len(answer.observations) + len(answer.quantities)) > LIMITS.max_predicted_values:
            message = f"That is over {LIMITS.max_predicted_values:,} values (the limit max_predicted_values)."
            raise InputError(f"{message} Ask for fewer rows or parts at a time.", pointer="/data")
    joined: dict[str, Any] = {}
    for field in ("expected", "observations", "categories"):
        by_row = [label for label in answers if request.steps in (None, len(rows[label]))]
        entries = [entry for label in by_row for entry in _renumbered(getattr(answers[label], field), rows[label])]
        joined[field] = {name: entry for _, name, entry in sorted(entries, key=lambda entry: entry[0])}
    if all(answer.time and len(answer.time) == len(rows[label]) for label, answer in answers.items()):
        pairs = (pair for label, answer in answers.items() for pair in zip(rows[label], answer.time or (), strict=True))
        joined["time"] = [time for _, time in sorted(pairs)]
    return PartedPrediction(**joined, quantities={}, parts=answers, seed=parts.seed, warnings=parts.warnings)
