"""The description of a fitted model that is stored as JSON. It names no training row.

An expression is named by its position among all expressions of the model's text, with its functions written out.
"""

from functools import cached_property
from typing import Literal

from pydantic import BaseModel, ConfigDict

from bayesd.compiler.language.time_steps import TimeStep
from bayesd.core.draws import Axis, Label
from bayesd.core.schema import ResultWarning


class _Spec(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class ColumnSpec(_Spec):
    """A name of the data. One without a dimension is a constant or a lookup table, and is stored whole."""

    dimension: str | None
    kind: Literal["number", "boolean", "text", "date"]
    shape: tuple[int, ...]  # of one row, or of all of it if it has no dimension
    range: tuple[Label, Label] | None = None
    labels: tuple[Label, ...] | None = None  # if it has few
    is_compared: bool = False  # with a label or a code
    new_label: Label | None = None  # for a column of groups: a label that no fitted row has
    is_constant_in_series: bool = False
    true_value: str | None = None  # the quantity that it measures with error

    @cached_property
    def axis(self) -> Axis:
        """Its labels, which may be none."""
        return Axis(len(self.labels or ()), labels=self.labels or ())

    @property
    def example(self) -> Label:
        """A value that the column had."""
        return (self.labels or self.range or ("",))[0]


class TimeSpec(_Spec):
    column: str
    step: TimeStep
    by: int | None  # the expression that tells the series apart


class DimensionSpec(_Spec):
    size: int
    sent_size: int  # dimensions of one table have the same
    keeps_rows: bool  # a Gaussian process or an `ode` needs the fitted rows to predict new ones
    time: TimeSpec | None = None


class VariableSpec(_Spec):
    """A name on the left of `~`. An axis over rows has the name of its dimension as its one source."""

    axes: tuple[Axis, ...]
    labels: tuple[Label, ...] | None = None  # of its categories
    levels: tuple[Label, ...] | None = None  # the words for 0 and 1, if it is text that says no or yes
    is_series: bool = False  # its distribution depends on its own earlier rows
    is_gaussian_process: bool = False  # a kernel gives the covariance of fitted and new elements alike
    is_tied: bool = False  # something besides its prior describes its elements, so the prior cannot give new ones
    has_shared_prior: bool = False  # the fit has learnt what groups in general are like
    is_imputation: bool = False  # its statement only fills in a formula's predictor


class FactorSpec(_Spec):
    name: str
    expression: str
    labels: tuple[bool | Label, ...]


class ModelSpec(_Spec):
    text: str
    levels: dict[str, tuple[bool | Label, ...]]
    columns: dict[str, ColumnSpec]
    dimensions: dict[str, DimensionSpec]
    variables: dict[str, VariableSpec]
    factors: tuple[FactorSpec, ...]
    masks: frozenset[int]  # the indices that pick rows
    row_terms: frozenset[int]  # the `target +=` that have an element for each row
    other_terms: tuple[int, ...]  # the lines of the other `target +=` that use data
    dropped_rows: int
    warnings: tuple[ResultWarning, ...]  # for any prediction of new rows
