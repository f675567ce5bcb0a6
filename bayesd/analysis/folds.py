"""Cross-validation by refitting: which observations each fold holds out, and how well they are predicted."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np
from scipy.special import logsumexp

from bayesd.analysis.observations import row_numbers, terms_by_row
from bayesd.compiler.distributions.base import Drawing
from bayesd.compiler.graph.budget import metered
from bayesd.compiler.graph.layout import broadcast_to, reshape, select
from bayesd.compiler.graph.rows import on_rows
from bayesd.compiler.language.data import is_null
from bayesd.compiler.language.lowering import Lowering
from bayesd.compiler.language.values import distinct
from bayesd.compiler.model.model import Model, Term
from bayesd.core.errors import InputError, suggestion
from bayesd.core.schema import WarningCode

MAX_FOLDS = 500
_USUAL_FOLDS = 10
_VALUES_AT_ONCE = 1 << 22


class Folds:
    """The model stays whole, so that a group that is held out has its effects drawn from their prior."""

    def __init__(self, lowered: Lowering, folds: int | None, by: str | None, seed: int) -> None:
        self._lowered, (self.terms, self.warnings) = lowered, terms_by_row(lowered)
        self.warnings = [each for each in self.warnings if each.code is not WarningCode.MOVING_SUPPORT]
        self.rows = rows = [row_numbers(lowered, term) for term in self.terms]
        units = np.concatenate([np.empty(0, int), *rows])
        labels, codes = distinct(1.0 * units if by is None else self._labels(by, units))
        if len(labels) < 2:
            what = f"`{by}` has one label" if by else "The likelihood has no term for each row"
            raise InputError(
                f"{what}, so nothing is left to fit when a fold is held out.", pointer="/by" if by else "/job"
            )
        self.count = min(folds or (len(labels) if by else _USUAL_FOLDS), len(labels))
        if self.count > MAX_FOLDS:
            message = f"`{by}` has {len(labels):,} labels, and at most {MAX_FOLDS} fits are made. Give `folds` too."
            raise InputError(message, pointer="/by")
        self.units = codes
        dealt = np.random.default_rng(seed).permutation(len(labels))[codes] % self.count
        self.of_terms = np.split(dealt, np.cumsum([len(own) for own in rows])[:-1])

    def _labels(self, by: str, rows: np.ndarray) -> np.ndarray:
        table = self._lowered.scope.table
        if by not in table.names:
            raise InputError(f"The job has no column `{by[:100]}`.{suggestion(by, table.names)}", pointer="/by")
        cells = table.exact(by) if table.has_long_integers(by) and not table.kept_rows else table.with_nulls(by)
        lengths = {len(table.with_nulls(name)) for term in self.terms for name in term.columns}
        if cells.ndim != 1 or lengths != {len(cells)} or is_null(cells[rows]).any():
            raise InputError(f"`{by}` must have a label in each row that is observed.", pointer="/by")
        return np.asarray(cells[rows])

    def training_model(self, fold: int) -> Model:
        scored = {term.name for term in self.terms}
        kept = [
            term
            for term in self._lowered.likelihoods
            if not term.uses_data or (term.distribution and term.name not in scored)
        ]
        for term, folds in zip(self.terms, self.of_terms, strict=True):
            if len(at := np.flatnonzero(folds != fold)):
                kept.append(_at(term, at, is_as_written=term in self._lowered.likelihoods))
        with metered():
            return self._lowered.model_observing(kept)

    def scores(self, fold: int, drawing: Drawing) -> list[np.ndarray]:
        """Give each term's log predictive densities and their Monte Carlo errors, as two rows, for this fold."""
        found = []
        for term, folds in zip(self.terms, self.of_terms, strict=True):
            held, parts = np.flatnonzero(folds == fold), [np.empty((2, 0))]
            for start in range(0, len(held), step := max(_VALUES_AT_ONCE // drawing.count, 1)):
                at = held[start : start + step]
                logs = drawing.evaluate([broadcast_to(on_rows([term.pointwise], at)[0], at.shape)])[0]
                means = logsumexp(logs, axis=0) - math.log(len(logs))
                parts.append(np.array([means, np.exp(logs - means).std(axis=0) / math.sqrt(len(logs))]))
            found.append(np.hstack(parts))
        return found


def _at(term: Term, positions: np.ndarray, *, is_as_written: bool) -> Term:
    """Keep the distribution if possible, since the sampler makes use of it."""
    law, value, shape = term.distribution, term.value, term.pointwise.shape
    if not (is_as_written and law and value and shape):
        return Term(term.name, term.place, broadcast_to(on_rows([term.pointwise], positions)[0], positions.shape))
    law, value = (
        law.at(positions, shape),
        select(reshape(value, (math.prod(shape), *value.shape[len(shape) :])), positions),
    )
    logs = broadcast_to(law.log_density_anywhere(value), positions.shape)
    return replace(term, pointwise=logs, distribution=law.observing(value), value=value, rows=None, gaps=None)
