"""A rolling-origin backtest: each fold is fitted to the rows before an origin, and forecasts the next steps."""

from __future__ import annotations

from typing import Any

import numpy as np

from bayesd.analysis.score import ScoreRequest, score
from bayesd.compiler.formula.lowering import LoweredProblem
from bayesd.compiler.language.dimensions import series_by_length
from bayesd.core.errors import InputError
from bayesd.core.problem import Problem
from bayesd.core.schema import ResultWarning
from bayesd.datasets.rows import at_rows, by_column, layout_of
from bayesd.fitted.model import FittedModel

MAX_HORIZON = 100
_USUAL_FOLDS = 10


def _steps_from_the_end(lowered: LoweredProblem) -> tuple[np.ndarray, np.ndarray]:
    """Give the series' rows by their numbers as sent, and for each how many steps follow it."""
    lowering = lowered.lowering
    uses = series_by_length(lowering.scope)
    if len(lowering.dimensions) != 1 or (dimension := lowering.dimensions[0]).size not in uses:
        raise InputError(
            "`horizon` needs one table of rows that form a series, as with `prev` or `ar`. Leave it out to hold out "
            "rows at random.",
            pointer="/horizon",
        )
    if dimension.order:
        ranks = np.unique(dimension.order.times, return_inverse=True)[1]
        is_sent = ~dimension.order.is_inserted
        return dimension.numbers[is_sent], (ranks.max() - ranks)[is_sent]
    groups = uses[dimension.size][0].groups
    return dimension.numbers, np.bincount(groups.codes)[groups.codes] - 1 - groups.numbering[1]


class Backtest:
    """The folds' forecasts do not overlap, and the last one ends with the data."""

    def __init__(self, lowered: LoweredProblem, problem: Problem, folds: int | None, horizon: int) -> None:
        self.lowered, self._problem, self.horizon = lowered, problem, horizon
        rows, following = _steps_from_the_end(lowered)
        self.rows, following = np.sort(rows), following[np.argsort(rows)]
        length = int(following.max()) + 1
        self.count = folds or max(min(_USUAL_FOLDS, length // 2 // horizon), 1)
        if self.count * horizon > length - 2:
            raise InputError(
                f"The series has {length:,} steps, and {self.count} forecasts of {horizon} leave too few to fit. Lower "
                "`horizon` or `folds`.",
                pointer="/horizon",
            )
        # Rows before the first origin get a negative fold.
        self.fold_of_rows, self.lead_of_rows = np.divmod(self.count * horizon - 1 - following, horizon)
        self._columns, self._layout = by_column(problem.data), layout_of(problem)
        self._length = lowered.lowering.dimensions[0].sent_size

    def _data(self, is_chosen: np.ndarray) -> dict[str, Any]:
        return at_rows(self._columns, self.rows[is_chosen].tolist(), self._length, self._layout)

    def training_problem(self, fold: int) -> Problem:
        return self._problem.model_copy(update={"data": self._data(self.fold_of_rows < fold)})

    def scores(self, fold: int, model: FittedModel, seed: int) -> tuple[np.ndarray, list[ResultWarning]]:
        """Give log predictive densities as (outcome, row). A row is scored without the outcomes since the origin."""
        densities, warnings = np.full((len(model.outcomes), len(self.rows)), np.nan), dict[str, ResultWarning]()
        for lead in np.unique(self.lead_of_rows[self.fold_of_rows == fold]):
            is_sent = (self.fold_of_rows == fold) & (self.lead_of_rows <= lead)
            is_scored = self.lead_of_rows[is_sent] == lead
            data = {name: cells for name, cells in self._data(is_sent).items() if name in model.spec.columns}
            data = {name: cells for name, cells in data.items() if name not in model.constants}
            for name in model.outcome_columns:
                data[name] = [cell if is_kept else None for cell, is_kept in zip(data[name], is_scored, strict=True)]
            for at, name in enumerate(model.outcomes):
                if any(cell is not None for column in model.columns_of(name) for cell in data[column]):
                    answer = score(model, ScoreRequest(data=data, y=name, seed=seed))
                    densities[at, np.flatnonzero(is_sent)[is_scored]] = np.array(answer.pointwise, float)[is_scored]
                    warnings |= {warning.message: warning for warning in answer.warnings}
        return densities, list(warnings.values())
