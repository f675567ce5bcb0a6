"""Predicts a block of a long table: a mean and intervals for each row, in place of whole summaries."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from bayesd.analysis.prediction import PredictRequest, names_of
from bayesd.analysis.table_quantities import TableQuantities, Totals
from bayesd.compiler.distributions.base import JointDraws
from bayesd.compiler.distributions.categories import Choice
from bayesd.compiler.graph.layout import broadcast_to
from bayesd.compiler.graph.node import Node
from bayesd.compiler.graph.rows import keys_of
from bayesd.compiler.language.syntax import Subscript
from bayesd.core.draws import Label
from bayesd.core.errors import InputError, listed
from bayesd.core.long_run import seed_of_part
from bayesd.core.schema import ResultWarning, WarningCode
from bayesd.fitted.answer_scope import AnswerScope
from bayesd.fitted.coupling import Coupling, Couplings, picks_by_position, strictest
from bayesd.fitted.inputs import time_columns
from bayesd.fitted.model import FittedModel
from bayesd.fitted.observations import Observation
from bayesd.fitted.prediction import predicted
from bayesd.fitted.predictor import Predictor
from bayesd.fitted.row_summaries import has_row_summaries, row_summaries
from bayesd.fitted.rows import PredictionRows
from bayesd.posterior.intervals import means_and_intervals

DRAWS = 1000  # a posterior is thinned to no fewer
_SHARE_HELD_BY_SLICES = 0.25  # only the effects of new groups are held whole
_EXPECTED, _ENDS = ("expected", "expected_lower", "expected_upper"), ("lower", "upper")


@dataclass
class BlockPrediction:
    columns: dict[str, np.ndarray | list[Any]] = field(default_factory=dict)
    totals: Totals = field(default_factory=dict)
    warnings: list[ResultWarning] = field(default_factory=list)


def _evenly(draws: np.ndarray, count: int) -> np.ndarray:
    """Take exactly so many draws, since the parts of a fit with `each` have different numbers."""
    return draws[np.arange(count) * len(draws) // count]


def _by_draw(values: np.ndarray) -> np.ndarray:
    return values.reshape(-1, *values.shape[2:])


class Block:
    """The rows in the request's `data`. With `is_whole`, no other block has rows of this model.

    With `has_parts`, other blocks have rows of other models, which totals run over too.
    """

    def __init__(
        self, model: FittedModel, request: PredictRequest, rows: int, *, is_whole: bool = False, has_parts: bool = False
    ) -> None:
        self._request, self._rows, self._is_whole = request, rows, is_whole
        self._predictor = predictor = Predictor(PredictionRows(model, request))
        self._scope, self._undefined = AnswerScope(predictor), dict[str, None]()
        self._quantities = TableQuantities(model, request.quantities, is_whole=is_whole and not has_parts)
        self._columns, self.terms, self._shared_out = self._quantities.evaluate(self._scope, rows)
        self._is_joint = bool(request.draws or any(term.function or is_whole for term in self.terms))
        self._observations = [
            it for it in predictor.observations if it.selection.rows is not None or it.shape[:1] == (rows,)
        ]
        if not (self._observations or request.quantities):
            raise InputError("The model has no outcome with a value for each row. Use `predict`, or `quantities`.")

    @property
    def _arguments(self) -> list[Node]:
        return [node for it in self._observations for node in it.distribution.nodes]

    @property
    def _is_by_slices(self) -> bool:
        """Whether the draws of a few rows at a time are enough, which is much quicker than holding those of all."""
        predictor, request = self._predictor, self._request
        needs_all = request.quantities or request.draws or request.groups == "average" or predictor.simulation.filters
        return not (needs_all or predictor.scope.trace.approximations) and all(
            map(has_row_summaries, self._observations)
        )

    @property
    def values_in_row(self) -> float:
        """Count the numbers of one draw that are held for each row."""
        if self._is_by_slices and not self._predictor.simulation.has_effects and keys_of(self._arguments) is not None:
            return _SHARE_HELD_BY_SLICES
        sizes = [math.prod(it.shape) * max(it.distribution.count - 1, 1) for it in self._observations]
        return max(sum(sizes) + sum(value.node.size for value in self._columns.values()), self._rows) / self._rows

    @property
    def has_quantities_of_one_model(self) -> bool:
        """Whether a quantity that is one number could not be combined with that of another model's rows."""
        scalars = {term.key.partition(" ")[2] for term in self.terms}
        is_nested = any(self._couplings_of_quantities(scalars))
        return is_nested or any(not term.function and not term.node.is_constant for term in self.terms)

    def _couplings_of_quantities(self, names: Iterable[str]) -> Iterator[Coupling]:
        expressions = [self._quantities.expressions[name] for name in names]
        return Couplings(self._scope, self._scope.runs_over_rows, self._scope.trace.masks).within(
            expressions, self._shared_out
        )

    @property
    def coupling(self) -> Coupling | None:
        return strictest(self._couplings())

    def _couplings(self) -> Iterator[Coupling]:
        predictor, requested = self._predictor, self._quantities.expressions.values()
        graph = predictor.plan.graph
        used = [side for it in self._observations for side in (it.statement.left, it.statement.right)]
        statements = [graph.definitions[it] for it in graph.reached_from(*used, *requested) if it in graph.definitions]
        used += [side for statement in statements for side in (statement.left, statement.right)]
        yield from Couplings(predictor.scope, predictor.scope.layout_of, predictor.model.masks).within(used)
        for left in (it.statement.left for it in predictor.observations):
            if isinstance(left, Subscript) and picks_by_position(left, predictor.model.masks):
                yield Coupling(f"the statement on line {left.place.line} picks them by position")
        yield from self._couplings_of_quantities(self._quantities.expressions)
        for step in predictor.simulation.steps if self._is_joint else ():
            if step.distribution.event_rank == len(step.node.shape):
                yield Coupling(f"their `{step.name}` is drawn jointly")

    @np.errstate(all="ignore")
    def predicted(self, seed: int, number: int) -> BlockPrediction:
        """`number` tells this block from the others."""
        predictor, simulation = self._predictor, self._predictor.simulation
        simulation.is_marginal = not (self._is_joint or self._is_whole)
        simulation.seed_of_groups = seed if self._is_joint and not self._is_whole else None
        self._result = result = BlockPrediction(warnings=predictor.warnings)
        if times := predictor.rows.times:
            result.columns |= {name: times for name in time_columns(predictor.model) if name not in predictor.rows.sent}
        rng = np.random.default_rng(seed_of_part(seed, str(number)))
        most = predictor.model.thinned_size(max(DRAWS, self._request.draws or 0))
        if self._is_by_slices:
            self._add_by_slices(simulation.posterior(self._arguments, most, rng), seed)
        else:
            self._add_from_draws(rng, most)
        if self._undefined:
            message = f"{listed(list(self._undefined))} is not finite in some rows. Predict nearer to the data."
            result.warnings.append(ResultWarning(code=WarningCode.UNDEFINED_QUANTITY, message=message))
        return result

    def _add_by_slices(self, posterior: JointDraws, seed: int) -> None:
        self._predictor.simulation.draw(posterior, with_final=False, is_typical=self._request.groups == "typical")
        for name, it in zip(names_of(self._observations), self._observations, strict=True):
            # With one seed, rows that are alike get the same answer in every block.
            summaries = row_summaries(it, posterior, self._request.level, np.random.default_rng(seed))
            self._add(name, _EXPECTED + _ENDS, summaries, it.selection.rows)

    def _add_from_draws(self, rng: np.random.Generator, most: int) -> None:
        shares = {
            at: broadcast_to(it.distribution.shares, (*it.shape, it.distribution.count))
            for at, it in enumerate(self._observations)
            if isinstance(it.distribution, Choice)
        }
        requested = [*(value.node for value in self._columns.values()), *(term.node for term in self.terms)]
        found = predicted(self._predictor, self._observations, rng, [*shares.values()], requested, self._scope, most)
        quantities = map(_by_draw, found.quantities)
        probabilities = dict(zip(shares, quantities, strict=False))
        for at, (name, it) in enumerate(zip(names_of(self._observations), self._observations, strict=True)):
            self._add_outcome(name, it, found.expected[at], _by_draw(found.observations[at]), probabilities.get(at))
        for (name, value), draws in zip(self._columns.items(), quantities, strict=False):
            for element, column in _elements(name, draws, value.axes[-1].keys):
                self._add(element, ("mean", *_ENDS), means_and_intervals(column.T, self._request.level))
                self._add_draws(element, column)
        for term, draws in zip(self.terms, quantities, strict=True):
            self._result.totals[term.key] = term.total(_evenly(draws, DRAWS))
        self._result.warnings += found.warnings

    def _add_outcome(
        self,
        name: str,
        observation: Observation,
        means: np.ndarray | None,
        draws: np.ndarray,
        shares: np.ndarray | None,
    ) -> None:
        distribution, rows, level = observation.distribution, observation.selection.rows, self._request.level
        expected = [] if means is None else _elements(name, _by_draw(means))
        if shares is not None and draws.ndim == 2:
            expected += _elements(name, shares, distribution.labels)
        for element, column in expected:
            self._add(element, _EXPECTED, means_and_intervals(column.T, level), rows)
        is_unordered = isinstance(distribution, Choice) and distribution.labels and means is None
        for element, column in _elements(
            name, distribution.numbers[draws.astype(int)] if isinstance(distribution, Choice) else draws
        ):
            if not is_unordered:
                self._add(
                    element, _ENDS, means_and_intervals(column.T, level, is_discrete=distribution.is_discrete)[1:], rows
                )
            self._add_draws(element, column, rows)

    def _add_draws(self, name: str, draws: np.ndarray, rows: np.ndarray | None = None) -> None:
        if (count := self._request.draws or 0) > len(draws):
            raise InputError(f"There are {len(draws):,} draws. Ask for fewer.", pointer="/draws")
        if count:
            self._add(name, tuple(f"draw_{at}" for at in range(count)), _evenly(draws, count), rows)

    def _add(self, name: str, suffixes: tuple[str, ...], columns: np.ndarray, rows: np.ndarray | None = None) -> None:
        """A statement that describes only some rows fills in those."""
        if not (is_finite := np.isfinite(columns)).all():
            self._undefined[name], columns = None, np.where(is_finite, columns, np.nan)
        for suffix, values in zip(suffixes, columns, strict=True):
            column = np.asarray(self._result.columns.setdefault(f"{name}_{suffix}", np.full(self._rows, np.nan)))
            if not np.isnan(column[... if rows is None else rows]).all():
                raise InputError(f"Two results would both be called `{name}_{suffix}`. Rename a quantity.")
            column[... if rows is None else rows] = values


def _elements(name: str, draws: np.ndarray, keys: tuple[Label, ...] | None = None) -> list[tuple[str, np.ndarray]]:
    """Give each column of an outcome of several columns apart, as (draw, row)."""
    if draws.ndim == 2:
        return [(name, draws)]
    return [(f"{name}_{key}", draws[..., at]) for at, key in enumerate(keys or range(draws.shape[-1]))]
