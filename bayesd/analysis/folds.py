"""Cross-validation by refitting: which observations each fold holds out, and how well they are predicted."""

from __future__ import annotations

import math

import numpy as np

from bayesd.analysis.observations import Observations, log_predictive_densities, series_in
from bayesd.compiler.distributions.base import JointDraws
from bayesd.compiler.formula.lowering import LoweredProblem
from bayesd.compiler.graph.budget import metered
from bayesd.compiler.language.data import is_null
from bayesd.compiler.language.lowering import Lowering
from bayesd.compiler.language.values import distinct
from bayesd.compiler.model.model import Model
from bayesd.core.errors import InputError, suggestion
from bayesd.core.schema import WarningCode

MAX_FOLDS = 500
_USUAL_FOLDS = 10


def groups_by(lowering: Lowering, by: str, rows: np.ndarray) -> np.ndarray:
    """Number the labels that a column has in these rows of the data as they were sent."""
    table = lowering.scope.table
    if by not in table.names:
        raise InputError(f"The job has no column `{by[:100]}`.{suggestion(by, table.names)}", pointer="/by")
    cells = table.exact(by) if table.has_long_integers(by) and not table.kept_rows else table.with_nulls(by)
    lengths = {len(table.with_nulls(dimension.name)) for dimension in lowering.dimensions}
    if cells.ndim == 1 and lengths == {len(cells)}:
        rows = np.argsort(lowering.orders[len(cells)].numbers)[rows] if by in table.moved else rows  # type: ignore[arg-type]
        if not is_null(cells[rows]).any():
            return distinct(cells[rows])[1]
    raise InputError(f"`{by}` must have a label in each row that is observed.", pointer="/by")


def _check_whole_series(lowering: Lowering, by: str) -> None:
    for series in lowering.scope.trace.series.values() if series_in(lowering) else ():
        rows, codes = series.value.axes[0], series.groups.codes
        dimension = lowering.dimensions.of(rows) if rows.labels is None else None
        labels = groups_by(lowering, by, dimension.numbers) if dimension and dimension.size == rows.size else None
        if labels is None or (labels != labels[np.unique(codes, return_index=True)[1][codes]]).any():
            raise InputError(
                f"A series runs through several labels of `{by}`, so its other rows would give away those that are "
                "held out. Give `by` a column that is the same throughout each series.",
                pointer="/by",
            )


class Folds:
    """The model stays whole, so that a group that is held out has its effects drawn from their prior."""

    def __init__(self, lowered: LoweredProblem, folds: int | None, by: str | None, seed: int) -> None:
        self.observations = observations = Observations(lowered, allows_series=by is not None)
        self.warnings = [warning for warning in observations.warnings if warning.code is not WarningCode.MOVING_SUPPORT]
        # The observations that are held out together.
        self.units = np.arange(len(observations)) if by is None else groups_by(lowered.lowering, by, observations.rows)
        if by is not None:
            _check_whole_series(lowered.lowering, by)
        if (count := self.units.max(initial=0) + 1) < 2:
            what = f"`{by}` has one label" if by else "The likelihood has no term for each row"
            raise InputError(
                f"{what}, so nothing is left to fit when a fold is held out.", pointer="/by" if by else "/job"
            )
        self.count = int(min(folds or (count if by else _USUAL_FOLDS), count))
        if self.count > MAX_FOLDS:
            message = f"`{by}` has {count:,} labels, and at most {MAX_FOLDS} fits are made. Give `folds` too."
            raise InputError(message, pointer="/by")
        self.of_observations = np.random.default_rng(seed).permutation(count)[self.units] % self.count

    def training_model(self, fold: int) -> Model:
        observations = self.observations
        kept = [term for term in observations.lowering.likelihoods if term not in observations.terms]
        for term, numbers in zip(observations.terms, observations.of_terms, strict=True):
            if len(at := np.flatnonzero(self.of_observations[numbers] != fold)):
                kept.append(term.at(at))
        with metered():
            return observations.lowering.model_observing(kept)

    def scores(self, fold: int, draws: JointDraws) -> tuple[np.ndarray, np.ndarray]:
        """Give the log predictive densities as (name, observation), and their Monte Carlo errors, within this fold."""
        densities, errors = np.zeros((len(self.observations.by_name), len(self.units))), np.zeros(len(self.units))
        for part, logs in self.observations.log_likelihoods(draws, np.flatnonzero(self.of_observations == fold)):
            densities[:, part] = log_predictive_densities(logs, 1 / draws.count)
            errors[part] = np.exp(logs.sum(axis=0) - densities[:, part].sum(axis=0)[:, None]).std(axis=1)
        return densities, errors / math.sqrt(draws.count)
