"""The pieces that requests and results are made of."""

from enum import StrEnum
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field


def _whole(value: Any) -> Any:
    """JSON does not tell 3 from 3.0, so neither may we."""
    return int(value) if isinstance(value, float) and value.is_integer() else value


Number = Annotated[float, Field(strict=True, allow_inf_nan=False)]
WHOLE = BeforeValidator(_whole)
Count = Annotated[int, Field(strict=True, ge=0, lt=2**53), WHOLE]
# For a field that states its own bounds: those of an alias would override them.
Integer = Annotated[int, Field(strict=True), WHOLE]
Flag = Annotated[bool, Field(strict=True)]
Level = Annotated[Number, Field(gt=0, lt=1, description="The mass of every interval.")]
Seed = Annotated[Count, Field(description="Makes a random result repeatable. Drawn at random if left out.")]

# A number in a result: one that is not finite or not defined is sent as null.
Real = float | None


Probabilities = Annotated[
    dict[str, float] | None,
    Field(exclude_if=lambda given: given is None, description="Only for a discrete unknown: that of each value."),
]


CallCount = Annotated[
    int | None,
    Field(exclude_if=lambda count: count is None, description="Only for a model with an operator's function."),
]


class Request(BaseModel):
    model_config = ConfigDict(extra="forbid", protected_namespaces=())


class Result(BaseModel):
    model_config = ConfigDict(
        ser_json_inf_nan="null", json_schema_serialization_defaults_required=True, protected_namespaces=()
    )


class WarningCode(StrEnum):
    UNUSED_PARAMETER = "unused_parameter"
    NO_LIKELIHOOD = "no_likelihood"
    LABELS_BY_POSITION = "labels_by_position"
    ABSENT_LABEL = "absent_label"
    ROUNDED_LABELS = "rounded_labels"
    AMBIGUOUS_INDEX = "ambiguous_index"
    INEXACT_INTEGRAL = "inexact_integral"
    FAILED_INTEGRAL = "failed_integral"
    FAILED_CALLS = "failed_calls"
    AT_EDGE = "at_edge"
    BEYOND_EARLIER_DRAWS = "beyond_earlier_draws"
    BASIS_TOO_SMALL = "basis_too_small"
    INEXACT_SOLUTION = "inexact_solution"
    FAILED_SOLUTION = "failed_solution"
    MOVING_SWITCH = "moving_switch"
    MIXED_DOSES = "mixed_doses"
    HIGH_R_HAT = "high_r_hat"
    LOW_ESS = "low_ess"
    STUCK = "stuck"
    DIVERGENCES = "divergences"
    UNREACHED_TAIL = "unreached_tail"
    LOST_PRECISION = "lost_precision"
    LOW_E_BFMI = "low_e_bfmi"
    TREE_DEPTH = "tree_depth"
    MULTIMODAL = "multimodal"
    IMPROPER_POSTERIOR = "improper_posterior"
    HEAVY_TAILS = "heavy_tails"
    UNDEFINED_QUANTITY = "undefined_quantity"
    OUT_OF_TIME = "out_of_time"
    NOT_CONVERGED = "not_converged"
    AT_BOUND = "at_bound"
    NEAR_BOUND = "near_bound"
    SINGULAR = "singular"
    POOR_FIT = "poor_fit"
    OBSERVED_INFORMATION = "observed_information"
    UNRELIABLE_EVIDENCE = "unreliable_evidence"
    METHODS_DISAGREE = "methods_disagree"
    UNSEEN_LABEL = "unseen_label"
    NOT_PREDICTED = "not_predicted"
    NOT_CONDITIONED = "not_conditioned"
    EXTRAPOLATED = "extrapolated"
    SEPARATION = "separation"
    DEFAULT_PRIOR = "default_prior"
    WITHIN_ERROR = "within_error"
    JOINT_MAXIMUM = "joint_maximum"
    MOVING_SUPPORT = "moving_support"
    IGNORED_TERM = "ignored_term"
    DROPPED_ROWS = "dropped_rows"
    HIGH_PARETO_K = "high_pareto_k"
    PRIOR_SENSITIVE = "prior_sensitive"
    SAMPLE_RATIO = "sample_ratio"
    UNSTABLE_LIFT = "unstable_lift"
    UNSTABLE_RATIO = "unstable_ratio"
    TOO_LITTLE_DATA = "too_little_data"
    COVARIATE_IMBALANCE = "covariate_imbalance"
    DIFFERENT_SCALES = "different_scales"
    PRIOR_CONFLICT = "prior_conflict"
    FAILED_PARTS = "failed_parts"
    WARNED_PARTS = "warned_parts"
    NOT_PUBLISHED = "not_published"
    RESCALED = "rescaled"
    GUESSED_READING = "guessed_reading"
    RENAMED_COLUMN = "renamed_column"
    IGNORED_ROW = "ignored_row"
    IGNORED_COLUMN = "ignored_column"
    MIXED_COLUMN = "mixed_column"
    SIMILAR_LABELS = "similar_labels"


# With one of these, no run has converged and no fit is valid.
INVALIDATING = (WarningCode.FAILED_INTEGRAL, WarningCode.BEYOND_EARLIER_DRAWS, WarningCode.JOINT_MAXIMUM)


class ResultWarning(Result):
    """Why a result may mislead, and what to do about it."""

    code: WarningCode
    message: str


class Summary(Result):
    """What is known about one number."""

    mean: Real
    sd: Real
    median: Real
    mode: Real
    interval: tuple[Real, Real] = Field(description="The interval with equal tails.")
    hdi: list[tuple[Real, Real]] = Field(description="The densest region, which may come in pieces.")


class ChainSummary(Summary):
    """A summary estimated from chains, with the measures of how far to trust it."""

    mcse: Real = Field(description="The Monte Carlo standard error of `mean`.")
    ess_bulk: Real
    ess_tail: Real
    r_hat: Real
    probabilities: Probabilities = None
