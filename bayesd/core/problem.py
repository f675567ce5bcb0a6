"""A model with its data: what every route that takes a model starts from."""

from typing import Annotated, Any, Literal

from pydantic import Field, StrictBool, StrictInt, WithJsonSchema

from bayesd.core.carried_prior import PriorFrom
from bayesd.core.schema import Flag, Number, Request, Result, ResultWarning, WarningCode

# Checked column by column, and only where the model names the column.
Column = Annotated[
    Any, WithJsonSchema({"description": "A number, boolean, text or null; a list of them; or a matrix."})
]
Data = dict[str, Column] | Annotated[list[dict[str, Column]], Field(fail_fast=True)]
DatasetId = Annotated[str, Field(max_length=100, description="An uploaded table's `id`. Its columns join `data`.")]
Datasets = Annotated[
    dict[str, DatasetId | None],
    Field(max_length=50, description="Several tables by name. A column `z` of `sn` is `sn.z`."),
]
ModelText = str | Annotated[list[str], Field(fail_fast=True)]
Missing = Literal["error", "drop", "impute"]
Names = Annotated[list[str], Field(fail_fast=True)]
Vector = Annotated[list[Number], Field(fail_fast=True)]
Matrix = Annotated[list[Vector], Field(fail_fast=True)]
Levels = Annotated[list[str | StrictBool | StrictInt | Number], Field(fail_fast=True, max_length=1_000_000)]
Time = Annotated[
    str | Literal[False] | None,
    Field(
        description=(
            "The column that orders the rows of a series; false takes them as they stand. By default, the dates."
        )
    ),
]
Values = dict[str, Number | Vector | Matrix]


Family = Literal[
    "auto",
    "normal",
    "student_t",
    "lognormal",
    "gamma",
    "beta",
    "weibull",
    "cox",
    "bernoulli",
    "binomial",
    "poisson",
    "negative_binomial",
    "ordinal",
    "categorical",
    "zero_inflated_poisson",
    "zero_inflated_negative_binomial",
    "hurdle_lognormal",
]
Link = Literal["identity", "log", "inverse", "sqrt", "logit", "probit", "cloglog"]


class ModelOrFormula(Request):
    model: ModelText | None = Field(None, description="The model's text, as one string or as a list of lines.")
    formula: str | Annotated[list[str], Field(fail_fast=True, min_length=1, max_length=200)] | None = Field(
        None,
        description=(
            "In place of `model`: a regression, such as `y ~ x + (1 | g)`. A list holds several outcomes, or a formula "
            "for another parameter of the family, such as `sigma ~ x`."
        ),
    )
    family: Family | dict[str, Family] | None = Field(
        None, description="Of a formula's outcome, or by outcome. By default `normal`; `auto` proposes one."
    )
    link: Link | dict[str, Link] | None = Field(None, description="In place of the family's usual one; or by outcome.")
    levels: Levels | dict[str, Levels] | None = Field(
        None,
        description=(
            "Labels in their order, the reference or lowest first: a list for a formula's outcome, or a list for each "
            "of some columns, which a formula then takes as factors."
        ),
    )
    priors: dict[str, str] = Field(
        default_factory=dict, max_length=1000, description='For a formula, by name or class: `{"b": "normal(0, 1)"}`.'
    )

    prior_from: PriorFrom | None = Field(None, description="Take the priors of some unknowns from an earlier job.")

    @property
    def levels_by_column(self) -> dict[str, Levels]:
        return self.levels if isinstance(self.levels, dict) else {}

    @property
    def text(self) -> str:
        return self.model if isinstance(self.model, str) else "\n".join(self.model or ())

    @property
    def formulas(self) -> list[str]:
        return [self.formula] if isinstance(self.formula, str) else self.formula or []

    @property
    def has_model(self) -> bool:
        return self.model is not None or self.formula is not None


PRIOR_ONLY = ResultWarning(
    code=WarningCode.NO_LIKELIHOOD, message="The data were left out of the fit, so this shows the prior alone."
)


class Problem(ModelOrFormula):
    data: Data = Field(default_factory=dict, description="Values by name, or a list of row objects.")
    dataset: DatasetId | None = None
    datasets: Datasets = Field(default_factory=dict)
    missing: Missing = Field("error", description="What a `null` in a named column does.")
    time: Time = None
    keep: Names = Field(default_factory=list, description="Derived arrays to report besides the default ones.")
    start: Values = Field(default_factory=dict, description="Starting values, by parameter or element name.")
    fixed: Values = Field(default_factory=dict, description="Parameters, or elements of them, to hold still.")
    prior_only: Flag = Field(False, description="Leave the likelihood out, for prior predictive checks.")
    observed: Names | None = Field(None, description="The names that must turn out to be observed: a safety check.")


class LabelCoding(Result):
    """How a formula has turned labels into numbers."""

    event: str | bool | int | float | dict[str, str | bool | int | float] | None = Field(
        None,
        exclude_if=lambda event: event is None,
        description=(
            "The label that counts as 1 in an outcome with two, or the status of an event. By outcome, if several "
            "have one."
        ),
    )
    reference: dict[str, str | bool | int | float] | None = Field(
        None,
        exclude_if=lambda reference: reference is None,
        description="For a formula: by column, the label that the others are compared with.",
    )
