"""One observed quantity, the columns that it depends on, and its predictions for any values of them."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from bayesd.analysis.finished import FinishedJob
from bayesd.compiler.language import syntax
from bayesd.compiler.language.data import is_null, is_text
from bayesd.core.draws import Axis
from bayesd.core.errors import InputError, listed, suggestion
from bayesd.fitted.model import expressions_of
from bayesd.fitted.prediction import predicted
from bayesd.fitted.predictor import Predictor
from bayesd.fitted.rows import PredictionRows, RowsRequest

MAX_ROWS = 1000
_DRAWS = 2000
_PROBES = 7

Columns = dict[str, np.ndarray]


@dataclass
class Simulation:
    """Each is (draw, row)."""

    expected: np.ndarray | None
    new: np.ndarray


def typical(column: np.ndarray, is_label: bool) -> Any:
    """The commonest label, or a middle value that occurs."""
    if is_label:
        labels, counts = np.unique(column, return_counts=True)
        return labels[counts.argmax()]
    return np.quantile(column, 0.5, axis=0, method="lower")


class Outcome:
    def __init__(self, job: FinishedJob, name: str | None) -> None:
        terms = [term for term in job.model.observations if term.distribution and term.value]
        self.names = list(dict.fromkeys(term.name for term in terms))
        if not terms:
            raise InputError(
                "The model observes nothing with `~`, so it has no data to draw. See the trace and corner plots."
            )
        if name is not None and name not in self.names:
            hint = suggestion(name, self.names) or f" It observes {listed(self.names)}."
            raise InputError(f"The model does not observe `{name[:100]}`.{hint}", pointer="/y")
        self.job, self.name = job, name or next((it for it in self.names if it in job.lowered.outcomes), self.names[0])
        term = next(term for term in terms if term.name == self.name)
        assert term.value and term.distribution
        self._shape, self.distribution = term.shape, term.distribution
        self.values = np.full(math.prod(term.shape), np.nan)
        is_missing = np.zeros(term.shape, bool) if term.is_missing is None else term.is_missing
        self.values[~is_missing.ravel()] = term.seen((term.value.value / _trials(term.distribution))[None])[0]
        self.is_yes_or_no = term.distribution.is_yes_or_no
        self.is_of_trials = bool((trials := term.distribution.number_of_trials) and trials.is_constant)
        self.categories: tuple[Any, ...] | None = None
        self._rng = np.random.default_rng(job.result["seed"])

        lowering = job.lowered.lowering
        graph, table, alignment = lowering.graph, lowering.scope.table, lowering.scope.alignment
        statement = next(
            statement
            for statement in graph.observations
            if (statement.place, statement.name) == (term.place, term.name)
        )
        self._place, self.statements = term.place, sum(other.name == self.name for other in graph.observations)
        is_by_row = len(self._shape) == 1 and isinstance(statement.left, syntax.Name)
        self.dimension = lowering.dimensions.of(Axis(self._shape[0], sources=term.columns)) if is_by_row else None
        self.columns = (
            {name: table.exact(name) for name in self.dimension.columns}
            if self.dimension and (self.dimension.size,) == self._shape
            else {}
        )
        reached = graph.reached_from(statement.marginal or statement.right)
        self.predictors = [name for name in self.columns if name in reached and name != self.name]
        parts = expressions_of(graph)
        items = [item for part in parts if isinstance(part, syntax.Subscript) for item in part.items]
        picking = (item for item in items if not syntax.is_condition(item) and getattr(item, "function", "") != "len")
        indices = {use.name for item in picking for use in item.names()}
        self._has_dependent_rows = not term.columns.isdisjoint(alignment.dependent | alignment.ordered)
        definitions = (graph.definitions[name].right for name in reached if name in graph.definitions)
        keys = (
            key for part in (statement.right, *definitions) for key in (part, *part.first_arguments(["prev", "row"]))
        )
        uses = filter(None, map(lowering.scope.trace.series.get, keys if is_by_row else ()))
        over_rows = (use for use in uses if use.value.axes[0].labels is None and use.value.shape[:1] == self._shape)
        self.series = next((use.groups for use in over_rows), None)  # the groups of the rows, if they are a series
        is_complete = ~is_missing.ravel()
        for column in table.imputed.intersection(self.columns):
            is_complete &= ~is_null(table.with_nulls(column)).reshape(len(is_complete), -1).any(axis=1)
        # The rows that are drawn.
        self.complete = np.flatnonzero(is_complete if is_complete.any() else ~is_missing.ravel())
        self.sample = np.sort(self._rng.choice(self.complete, min(len(self.complete), MAX_ROWS), replace=False))
        factors = {factor.name for factor in job.lowered.factors}
        self.labels = {
            name
            for name, column in self.columns.items()
            if column.ndim == 1 and (is_text(column) or name in indices | factors or np.isin(column, (0, 1)).all())
        }

    @property
    def event(self) -> Any:
        return self.job.fitted_with_rows.event_of(self.name, self.distribution)

    def band(self, draws: np.ndarray) -> np.ndarray:
        """The lower end, the median and the upper end for each row, at the job's level."""
        return np.quantile(draws, [(1 - self.job.level) / 2, 0.5, (1 + self.job.level) / 2], axis=0)

    def share(self, of_what: str) -> str:
        return f"{100 * self.job.level:g}% {of_what}"

    def held(self, rows: np.ndarray, count: int) -> Columns:
        """So many copies of a row that is typical of these."""
        return {
            name: np.array([typical(column[rows], name in self.labels)] * count, column.dtype)
            for name, column in self.columns.items()
        }

    @cached_property
    def fitted(self) -> Simulation:
        """Simulate the rows of `sample`."""
        if len(self.sample) == len(self.values):
            return self.simulate({})
        if self.columns and len(self.values) > 10 * MAX_ROWS and not self._has_dependent_rows:
            return self.simulate({name: column[self.sample] for name, column in self.columns.items()})
        whole = self.simulate({})
        return Simulation(None if whole.expected is None else whole.expected[:, self.sample], whole.new[:, self.sample])

    @cached_property
    def influence(self) -> dict[str, float]:
        """How far each predictor moves the curve, for those that do: an error bar's column does not."""
        if not self.predictors or self.series:
            return {}
        rows = self.held(self.sample, _PROBES * len(self.predictors))
        for at, name in enumerate(self.predictors):
            column = self.columns[name][self.sample]
            order = np.argsort(column) if column.ndim == 1 else np.arange(len(column))
            places = np.linspace(0, len(order) - 1, _PROBES).astype(int)
            rows[name][at * _PROBES : (at + 1) * _PROBES] = column[order[places]]
        try:
            expected = self.simulate(rows).expected
        except InputError:  # the model is tied to its own rows, as with a parameter for each
            return {}
        if expected is None:
            return {}
        curves = np.median(expected, axis=0).reshape(-1, _PROBES)
        moves = np.ptp(curves, axis=1) > 1e-12 * np.abs(curves).max()
        return {name: curve.std() for name, curve, does in zip(self.predictors, curves, moves, strict=True) if does}

    def simulate(self, columns: Columns, steps: int | None = None) -> Simulation:
        """Without columns and steps, give the fitted rows in the model's order."""
        model = self.job.fitted_with_rows
        data = {name: column for name, column in columns.items() if name != self.name or name in model.predictors}
        request = RowsRequest.model_construct(
            data=data, steps=steps or (len(columns[self.name]) if columns and not data else None)
        )
        predictor = Predictor(PredictionRows(model, request))
        by_place = {
            observation.statement.place: observation
            for observation in predictor.observations
            if observation.name == self.name
        }
        if not (observation := by_place.get(self._place)):
            raise InputError(" ".join(warning.message for warning in predictor.warnings))
        found = predicted(predictor, [observation], self._rng, most_draws=_DRAWS)
        self.categories, chosen = observation.distribution.labels, observation.selection.chosen
        order = np.argsort(chosen) if predictor.rows.are_fitted and chosen is not None else np.s_[:]

        def by_row(values: np.ndarray) -> np.ndarray:
            return np.asarray(
                values.reshape(values.shape[0] * values.shape[1], -1) / np.ravel(_trials(observation.distribution))
            )[:, order]

        (expected,), (new,) = found.expected, found.observations
        return Simulation(
            None if expected is None or self.distribution.is_categorical else by_row(expected), by_row(new)
        )


def _trials(distribution: Any) -> np.ndarray:
    """Successes are drawn as shares, so that rows with different numbers of trials lie on one curve."""
    return (
        np.maximum(trials.value, 1) if (trials := distribution.number_of_trials) and trials.is_constant else np.ones(())
    )
