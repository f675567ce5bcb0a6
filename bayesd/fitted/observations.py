"""A model's observations in the rows of a prediction: which of their values are known, and which are asked for."""

from __future__ import annotations

import math
from copy import copy
from dataclasses import dataclass

import numpy as np

from bayesd.compiler.distributions import Distribution
from bayesd.compiler.distributions.base import JointDraws
from bayesd.compiler.graph.budget import charge
from bayesd.compiler.graph.layout import broadcast_shapes, positions_of
from bayesd.compiler.graph.node import Node, Shape
from bayesd.compiler.language import syntax
from bayesd.compiler.language.cycles import define_all
from bayesd.compiler.language.syntax import Statement
from bayesd.compiler.language.values import Axes, NotSent, Value
from bayesd.core.draws import Axis
from bayesd.fitted.scope import PredictionScope


@dataclass
class Known:
    """An observed name, with made-up values where `is_known` is false."""

    value: Value
    is_known: np.ndarray  # for each row
    is_sent: np.ndarray  # the known rows that are not taken from the fit
    is_revised: bool  # a fitted row is sent with another value than it had


def known_values(scope: PredictionScope, name: str) -> Known | None:
    """Give what is sent or fitted of an observed column, or of a quantity computed from columns."""
    model, rows = scope.model, scope.rows
    size = rows.layout(model.dimension_of_variable(name) or "").size
    is_known, is_sent, inner = np.ones(size, bool), np.ones(size, bool), copy(scope)
    inner.values, inner.failures = {}, {}
    names = model.graph.reached_from(syntax.Name(scope.place, name), through="=")
    for column in (column for column in names if column in model.spec.columns):
        if column in model.outcome_columns and column not in rows.sent and column not in model.values:
            return None
        inner.values[column], known = rows.partly_known(column)
        is_known &= True if known is None else known
    if not (is_known.any() or (model.spec.variables[name].is_imputation and name in rows.sent)):
        return None
    derived = [model.graph.definitions[name] for name in names if name in model.graph.definitions]
    if not is_known.all() and any(x for statement in derived for x in statement.right.first_arguments(["prev"])):
        raise NotSent(f"`{name}` is computed from earlier rows. Send its columns for every step, or for none.")
    define_all(inner, model.graph, derived)
    columns = model.columns_of(name)
    outcomes = [column for column in columns if column in model.outcome_columns] or columns
    for column in outcomes:
        is_sent &= rows.is_sent(column)
    return Known(inner.look_up(name), is_known, is_known & is_sent, any(map(rows.is_revised, outcomes)))


@dataclass
class Selection:
    """The values that a statement describes, and those of them that the answer has."""

    shape: Shape
    positions: np.ndarray | None = None  # the flat positions of the values in the observed name, unless they are all
    chosen: np.ndarray | None = None  # along their first axis, unless all are, in their order
    rows: np.ndarray | None = None  # the answer's row of each that is chosen, if they run over rows
    is_masked: bool = False

    @classmethod
    def of(cls, scope: PredictionScope, statement: Statement, distribution: Distribution) -> Selection:
        model, left = scope.model, statement.left
        axes, dimension = model.spec.variables[statement.name].axes, model.whole_dimension_of(statement.name)
        layout = scope.rows.layout(dimension) if dimension else None
        axes = (scope.rows.axis(dimension), *axes[1:]) if dimension else axes
        shape, positions = tuple(axis.size for axis in axes), None
        if isinstance(left, syntax.Subscript):
            shape = (positions := scope.positions_under(left, axes)).shape
        elif not layout:
            is_over_rows = model.dimension_of_variable(statement.name) and not scope.rows.are_fitted
            is_resized = is_over_rows or (
                any(axis.labels for axis in axes) and len(distribution.smallest_shape) == len(shape)
            )
            shape = distribution.smallest_shape if is_resized else broadcast_shapes(shape, distribution.smallest_shape)
        charge(shape)
        distribution.check_fits(shape, statement.name)
        if not (layout and shape):
            return cls(shape, positions)
        if positions is None:
            return cls(shape, None, layout.asked, np.arange(len(layout.asked_rows)))
        places = np.full(layout.size, -1)
        places[layout.asked_rows] = np.arange(len(layout.asked_rows))
        rows = places[positions.reshape(len(positions), -1)[:, 0] // math.prod(axis.size for axis in axes[1:])]
        chosen = None if layout.asked is None else np.argsort(rows, kind="stable")[(rows < 0).sum() :]
        rows = rows if chosen is None else rows[chosen]
        return cls(
            shape, positions, chosen, rows, statement.index[0] in model.masks and len(set(rows.tolist())) == len(rows)
        )

    @property
    def axes(self) -> Axes:
        """Those of the answer. Rows that a condition picks keep their numbers."""
        axes = tuple(map(Axis, self.shape))
        if self.rows is None:
            return axes
        return (
            Axis(len(self.rows), "row", tuple(self.rows.tolist())) if self.is_masked else Axis(len(self.rows)),
            *axes[1:],
        )

    def among(self, whole: Shape) -> np.ndarray:
        """Give the flat position of each value of the answer, in the observed name."""
        positions = positions_of(whole) if self.positions is None else self.positions
        return positions if self.chosen is None else positions[self.chosen]


@dataclass
class Observation:
    """One statement's values in the rows of the answer."""

    statement: Statement
    selection: Selection
    distribution: Distribution
    simulated: Node  # a category is its position
    known: Known | None
    is_joint: bool = False  # `distribution` is still that of all the statement's values, as they are one draw

    @property
    def name(self) -> str:
        return self.statement.name

    @property
    def axes(self) -> Axes:
        return self.selection.axes

    @property
    def shape(self) -> Shape:
        return self.simulated.shape

    def expected(self, draws: JointDraws) -> np.ndarray | None:
        """Give the mean at each draw, or the median where there is none."""
        means = self.distribution.expected(draws, self.selection.shape if self.is_joint else self.shape)
        return means if means is None or not self.is_joint else means[:, self.selection.chosen]
