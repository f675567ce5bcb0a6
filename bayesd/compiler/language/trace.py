"""What evaluating a model's expressions shows about them, beside their values."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from bayesd.compiler.graph.node import Node
from bayesd.compiler.language.rows import Sources
from bayesd.compiler.language.syntax import Expression
from bayesd.compiler.language.values import Axes, Value
from bayesd.compiler.model.approximations import Approximation
from bayesd.core.draws import Axis
from bayesd.core.errors import InputError, Place


class Groups(NamedTuple):
    axis: Axis  # with their labels
    codes: np.ndarray  # the group of each row

    @property
    def numbering(self) -> tuple[np.ndarray, np.ndarray]:
        """The rows in the order of their groups, and the number of each row within its group."""
        order, numbers = np.argsort(self.codes, kind="stable"), np.empty(len(self.codes), np.int64)
        numbers[order] = np.arange(len(order)) - np.searchsorted(self.codes[order], self.codes[order])
        return order, numbers


class Series(NamedTuple):
    """One use of `prev`, `row` or `markov`, which looks `lag` rows back in `value`."""

    value: Value
    groups: Groups
    lag: int
    by: Expression | None


@dataclass
class Trace:
    axes: dict[Expression, Axes] = field(default_factory=dict)
    combined: dict[Place, list[Axis]] = field(default_factory=dict)  # the axes that a sum or the like runs over
    masks: set[Expression] = field(default_factory=set)  # the indices that pick rows
    series: dict[Expression, Series] = field(default_factory=dict)  # by `x` of `prev` and `row`, or by the chain
    learned: dict[Expression, Value] = field(default_factory=dict)  # the state of transforms, such as a spline's range
    integrated_rows: set[str] = field(default_factory=set)  # the sources of the rows that an `ode` is solved over
    compared: set[str] = field(default_factory=set)  # the columns that are compared with a label or a code
    label_sources: dict[str | None, Sources] = field(default_factory=dict)  # the columns behind each labelled axis
    # Columns of labels with one row for each label, not in sorted order. Matching their arrays by position is a trap.
    shuffled_labels: set[str] = field(default_factory=set)
    literal_sizes: set[str] = field(default_factory=set)  # the sources that are declared by a number, as `b[2]` is
    beyond_splines: list[Node] = field(default_factory=list)  # true where an unknown leaves a spline's fitted range
    approximations: list[Approximation] = field(default_factory=list)
    # Reasons not to fit these rows. A job that an earlier release fitted to them must still open.
    objections: list[InputError] = field(default_factory=list)
