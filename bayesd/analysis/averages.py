"""The expected outcome averaged over rows, with one column set to a value in all of them: the g-formula."""

from __future__ import annotations

from collections.abc import Collection
from copy import copy
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeGuard

import numpy as np
from scipy.sparse import csr_array

from bayesd.compiler.distributions.base import Distribution, JointDraws
from bayesd.compiler.distributions.categories import Choice
from bayesd.compiler.distributions.composed import Truncated
from bayesd.compiler.distributions.ordinal import Ordinal
from bayesd.compiler.graph import elementwise as ew
from bayesd.compiler.graph.layout import broadcast_to
from bayesd.compiler.graph.node import constant, inputs_of
from bayesd.compiler.graph.program import work_of
from bayesd.compiler.language.functions import FUNCTIONS
from bayesd.compiler.language.values import Value
from bayesd.core.errors import InputError, listed, suggestion
from bayesd.core.problem import Data
from bayesd.core.schema import ResultWarning, WarningCode
from bayesd.fitted.model import FittedModel
from bayesd.fitted.observations import Observation
from bayesd.fitted.predictor import Predictor
from bayesd.fitted.rows import PredictionRows, RowsRequest
from bayesd.fitted.simulation import by_draw, valid_arguments

_MAX_GROUPS = 50
_MAX_DRAWS, _MIN_DRAWS, _REPEATS = 4000, 200, 16
_VALUES_IN_ALL = 1e8
_BESIDE_THE_POINT = (WarningCode.DROPPED_ROWS, WarningCode.NOT_PREDICTED)


@dataclass
class Population:
    """The rows to average over. Without `data` they are the fitted ones."""

    data: Data
    by: str | None = None
    weights: str | None = None


def moved_by(model: FittedModel, column: str, held: Collection[str] = ()) -> list[str]:
    """List the outcomes that the column moves, directly or through other outcomes that are not held."""
    inputs: dict[str, set[str]] = {name: set() for name in model.outcomes if name != column}
    for statement in (statement for statement in model.graph.observations if statement.name in inputs):
        inputs[statement.name].update(model.graph.reached_from(statement.right, *statement.index))
    moved = {column}
    while more := {name for name in inputs if name not in moved and inputs[name] & (moved - set(held))}:
        moved |= more
    return [name for name in inputs if name in moved]


def _outcome_of(model: FittedModel, column: str, asked: str | None) -> str:
    """By default it is the first that the column moves, and that moves no other."""
    moved = moved_by(model, column)
    if asked is not None and asked not in model.outcomes:
        raise InputError(
            f"The model does not observe `{asked[:100]}`.{suggestion(asked, model.outcomes)}", pointer="/y"
        )
    if not moved or (asked and asked not in moved):
        outcomes = [asked] if asked else [name for name in model.outcomes if name != column]
        others = [name for name in model.spec.columns if name in model.predictors and name != column]
        message = (
            f"The model gives `{column}` no effect on {listed(outcomes) or 'anything that it observes with `~`'}. "
            f"Add it to the model, or choose from {listed(others) or 'other columns'}."
        )
        raise InputError(message, pointer="/column")
    return asked or next((name for name in moved if not moved_by(model, name)), moved[0])


def _check_can_be_set(model: FittedModel, column: str) -> None:
    if column not in model.spec.columns:
        message = (
            f"The model uses no column `{column[:100]}`, so it has no effect.{suggestion(column, model.spec.columns)}"
        )
        raise InputError(message, pointer="/column")
    if model.spec.columns[column].shape[not model.spec.columns[column].dimension :]:
        raise InputError(f"`{column}` is a matrix. Send its columns apart to set one of them.", pointer="/column")
    equations = map(FUNCTIONS["ode"].bind, model.calls_of("ode"))
    arguments = [part for _, _, t, _, _, jump in equations for part in (t, jump) if part]
    times = [dimension.time.column for dimension in model.spec.dimensions.values() if dimension.time]
    if column in (*times, *model.labels_of_series, *model.graph.reached_from(*arguments, through="=")):
        message = (
            f"`{column}` gives the rows of a series their groups, times or jumps, so one value in all of them has no "
            "meaning. Send each plan that you want to compare to `predict`."
        )
        raise InputError(message, pointer="/column")


def _has_late_entry(distribution: Distribution) -> TypeGuard[Truncated]:
    return isinstance(distribution, Truncated) and distribution.upper.equals(np.inf) and bool(distribution.lower.shape)


def _sums_by_group(weights: csr_array, measures: np.ndarray) -> np.ndarray:
    """Turn (draw, row, measure) into (draw, group, measure). Transposing many rows would take longer than adding."""
    draws, rows, count = measures.shape
    if rows > draws:
        return np.array([weights @ one for one in measures])
    return np.asarray(weights @ measures.transpose(1, 0, 2).reshape(rows, -1)).reshape(-1, draws, count).swapaxes(0, 1)


class Averages:
    """An average is (group, measure, chain, draw). The first measure is the outcome's; any others are `categories`."""

    def __init__(
        self,
        model: FittedModel,
        column: str | None,
        population: Population,
        seed: int,
        outcome: str | None = None,
        hold: Collection[str] = (),
        times: Collection[float] = (),
    ) -> None:
        """With `times`, the measures are the probabilities of surviving beyond each.

        Without a column, the rows stay as they are.
        """
        if column is not None:
            _check_can_be_set(model, column)
            model, outcome = model.without_measurement_error(column), _outcome_of(model, column, outcome)
        for name in set(hold) - set(model.observed):
            raise InputError(
                f"`hold` takes observed names, and `{name[:100]}` is none.{suggestion(name, model.observed)}",
                pointer="/hold",
            )
        self.model, self.column, self.population = model, column or "", population
        self._seed, self._times = seed, times
        self.outcome, self.warnings = outcome or model.outcomes[0], dict[str, ResultWarning]()
        self._simulated = [name for name in moved_by(model, self.column, hold) if name not in hold]
        self.mediators = [name for name in self._simulated if self.outcome in moved_by(model, name)]
        self.groups_with_rows: set[int] = set()  # in others, the outcome is not observed or the weights are zero
        self._dimension, self._most = model.whole_dimension_of(self.outcome), 0
        if times and self.outcome not in model.spec.columns:
            raise InputError(
                f"`{self.outcome}` is computed from a column, so it is no time. Observe the times themselves.",
                pointer="/at_time",
            )
        if times and isinstance(longest := (model.spec.columns[self.outcome].range or ("",))[-1], int | float):
            message = f"No fitted row was followed beyond {longest:g}, so later survival rests on the model's form."
            if max(times) > longest:
                self.warnings[message] = ResultWarning(code=WarningCode.EXTRAPOLATED, message=message)

    @cached_property
    def _rows(self) -> PredictionRows:
        placeholder = {self.column: self.model.spec.columns[self.column].example} if self.population.data else {}
        return PredictionRows(self.model, RowsRequest(data=self.population.data, set=placeholder))

    def _column(self, name: str, pointer: str, rows: PredictionRows | None = None) -> Value:
        rows, column = rows or self._rows, self.model.spec.columns.get(name)
        value: Value | None
        try:
            if column and column.dimension == self._dimension and self._dimension:
                value = rows.column(name).rows(rows.layout(self._dimension).asked_rows)
            else:
                value = rows.other_column(name, self._dimension)
        except InputError as error:
            raise InputError(error.message, pointer=pointer) from None
        if not value:
            raise InputError(
                f"The rows have no column `{name[:100]}`.{suggestion(name, self.model.spec.columns)}", pointer=pointer
            )
        if not self._dimension or value.shape != rows.layout(self._dimension).asked_rows.shape:
            raise InputError(f"`{name}` must have a value in each row of `{self.outcome}`.", pointer=pointer)
        return value

    @cached_property
    def groups(self) -> tuple[list[Any], np.ndarray | None]:
        """The labels of `by`, and that of each row."""
        if (by := self.population.by) is None:
            return [None], None
        if (value := self._column(by, "/by")).is_unknown:
            raise InputError(f"`{by}` has missing values. It must have a label in each row.", pointer="/by")
        labels, codes = value.coded
        if len(labels) > _MAX_GROUPS:
            message = f"`{by}` has {len(labels):,} values, and `by` takes {_MAX_GROUPS}. Group them in another column."
            raise InputError(message, pointer="/by")
        return list(map(bool, labels) if value.is_condition and not value.is_text else labels), codes

    @cached_property
    def _weights(self) -> np.ndarray | None:
        if (name := self.population.weights) is None:
            return None
        value = self._column(name, "/weights")
        if value.is_text or value.is_unknown or value.node.value.min() < 0 or not value.node.value.any():
            raise InputError(f"`{name}` must be known numbers, none negative and not all zero.", pointer="/weights")
        return value.node.value

    def _weights_by_group(self, observation: Observation) -> csr_array:
        rows, (labels, codes) = observation.selection.rows, self.groups
        rows = np.arange(observation.shape[0] if observation.shape else 1) if rows is None else rows
        weights = np.ones(len(rows)) if self._weights is None else self._weights[rows]
        groups = np.zeros(len(rows), int) if codes is None else codes[rows]
        return csr_array((weights, (groups, np.arange(len(rows)))), (len(labels), len(rows)))

    def _measures(self, observation: Observation, draws: JointDraws) -> np.ndarray:
        """Give (draw, row, measure)."""
        distribution, shape = observation.distribution, observation.shape
        if self._times:
            while _has_late_entry(distribution):
                distribution = distribution.D  # late entry is a fact of the study, not of survival
            survival = [broadcast_to(ew.exp(distribution.log_sf(constant(time))), shape) for time in self._times]
            means = np.stack(np.broadcast_arrays(*draws.evaluate(survival)), axis=-1)
        elif isinstance(distribution, Choice):
            (shares,) = draws.evaluate([broadcast_to(distribution.shares, (*shape, distribution.count))])
            overall = shares @ distribution.numbers[:, None] if isinstance(distribution, Ordinal) else shares[..., -1:]
            means = np.concatenate([overall, shares], -1)
        else:
            with valid_arguments(observation.name, distribution):
                found = observation.expected(draws)
                means = distribution.draw(draws, shape) if found is None else found
            # No one number sums up an outcome of several columns.
            means = np.insert(means, 0, np.nan, axis=-1) if len(shape) == 2 else means[..., None]
        by_row = means.reshape(len(means), shape[0] if shape else 1, -1, means.shape[-1])
        return np.asarray(by_row[:, :, 0] if by_row.shape[2] == 1 else by_row.mean(axis=2))

    def _predictor_at(self, value: Any) -> Predictor:
        """A list has a value for each row."""
        if not self.column:
            return Predictor(self._rows)
        column = self.model.spec.columns[self.column]
        is_text = column.kind in ("text", "date")
        if not isinstance(value, list) and isinstance(value, str) != is_text and column.new_label is None:
            holds = "text" if column.kind == "text" else f"{column.kind}s"
            raise InputError(f"`{self.column}` holds {holds}, so {value!r} is no value for it.", pointer="/values")
        setting = np.full(column.shape, value, object).tolist() if column.shape else value
        request = RowsRequest(data=self.population.data, set={self.column: setting})
        predictor = Predictor(PredictionRows(self.model, request), self._simulated)
        for warning in () if isinstance(value, list) else predictor.warnings:
            if warning.code not in _BESIDE_THE_POINT:
                self.warnings[warning.message] = warning
        return predictor

    @np.errstate(all="ignore")
    def at(self, value: Any, evaluations: int) -> np.ndarray:
        """Every value gets the same random numbers. The first of so many `evaluations` sets the number of draws."""
        predictor = self._predictor_at(value)
        observations = [observation for observation in predictor.observations if observation.name == self.outcome]
        if not observations:
            raise InputError(" ".join(warning.message for warning in predictor.warnings), pointer="/values")
        self.observation, simulation = observations[0], predictor.simulation
        self.is_simulated = simulation.has_effects or not self._has_closed_mean(predictor)
        nodes = [node for observation in observations for node in observation.distribution.nodes]
        effects = [node for step in simulation.steps if not step.is_final for node in step.distribution.nodes]
        size = sum(observation.simulated.size for observation in observations)
        repeats = _REPEATS if self.is_simulated else 1
        work = (work_of([*nodes, *effects]) / 4 + size) * repeats
        self._most = self._most or int(np.clip(_VALUES_IN_ALL / work / evaluations, _MIN_DRAWS, _MAX_DRAWS))
        posterior = simulation.posterior(nodes, self._most, np.random.default_rng(self._seed))
        weights = list(map(self._weights_by_group, observations))
        totals = np.sum([matrix.sum(axis=1) for matrix in weights], axis=0)
        self.groups_with_rows.update(np.flatnonzero(totals).tolist())

        def averaged(draws: JointDraws) -> list[np.ndarray]:
            measures = (self._measures(observation, draws) for observation in observations)
            sums = sum(map(_sums_by_group, weights, measures))
            return [by_draw(sums / totals[:, None], draws, repeats).mean(axis=1)]

        (means,) = simulation.repeated(posterior, repeats, averaged, size * max(len(self._times), 1), with_final=False)
        return means.transpose(1, 2, 0).reshape(*means.shape[1:], predictor.model.shape[0], -1)

    def _has_closed_mean(self, predictor: Predictor) -> bool:
        distribution = self.observation.distribution
        if self._times or isinstance(distribution, Choice) or distribution.centre:
            return True
        draws = predictor.simulation.posterior(distribution.nodes, 1, np.random.default_rng(0))
        with valid_arguments(self.outcome, distribution):
            return self.observation.expected(draws) is not None

    def slope(self, evaluations: int) -> np.ndarray | None:
        """Give the average derivative over all rows as they are, by central differences; None if it has none."""
        try:
            rows = PredictionRows(self.model, RowsRequest(data=self.population.data))
            value = self._column(self.column, "/column", rows)
            if value.is_unknown:  # a missing value is taken at its posterior mean
                draws = self.model.with_rows().posterior(inputs_of(value.node), _MIN_DRAWS, np.random.default_rng(0))
                value = Value(constant(draws.evaluate([value.node])[0].mean(axis=0)), value.axes)
            cells = value.node.value
            step = (0.02 if self.is_simulated else 1e-4) * (cells.std() or abs(cells[0]) or 1)  # simulation is noisy
            step = min(step, cells.min() / 10) if cells.min() > 0 else step
            overall = copy(self)
            overall.groups, overall.groups_with_rows = ([None], None), set()
            above, below = (overall.at((cells + shift).tolist(), evaluations) for shift in (step, -step))
            return np.asarray((above - below) / (2 * step))
        except InputError:
            return None

    @property
    def distribution(self) -> Distribution:
        return self.observation.distribution

    @property
    def categories(self) -> list[str]:
        if self._times:
            return []
        if isinstance(self.distribution, Choice):
            return list(map(str, self.distribution.labels or range(self.distribution.count)))
        has_columns = len(self.observation.shape) == 2
        return list(map(str, self.model.spec.variables[self.outcome].axes[1].keys)) if has_columns else []

    @property
    def is_yes_or_no(self) -> bool:
        return self.distribution.count == 2 and not self._times and not isinstance(self.distribution, Ordinal)

    @property
    def has_one_measure(self) -> bool:
        """Whether one number sums the outcome up, though it may have categories."""
        is_one_probability = self.is_yes_or_no and len(self.observation.shape) < 2
        return not self.categories or isinstance(self.distribution, Ordinal) or is_one_probability

    @property
    def measure(self) -> str:
        distribution, name = self.distribution, self.outcome
        if self._times:
            return f"the probability that {name} exceeds {next(iter(self._times)):g}"
        if isinstance(distribution, Ordinal):
            is_text = distribution.labels and isinstance(distribution.labels[0], str)
            return f"the mean {'position, from 0, of' if is_text else 'of'} {name}"
        if isinstance(distribution, Choice) or distribution.is_yes_or_no:
            return f"the probability that {name} is {self.model.event_of(name, distribution)}"
        return f"the mean of {name}"
