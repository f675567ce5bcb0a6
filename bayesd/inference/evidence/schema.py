"""The request and the result of a long evidence run."""

from typing import Literal

from pydantic import Field

from bayesd.core.long_run import RunOptions, RunResult
from bayesd.core.problem import LabelCoding, Problem
from bayesd.core.schema import CallCount, ChainSummary, Integer, Number, Real, Result
from bayesd.inference.evidence.direct import EvidenceMethod
from bayesd.inference.evidence.sensitivity import PriorSensitivity


class EvidenceOptions(RunOptions):
    method: Literal["auto", "nested", "thermodynamic", "bridge"] = "auto"
    target_error: Number = Field(0.1, gt=0, description="The error of `log_evidence` to reach.")
    live_points: Integer | None = Field(
        None,
        ge=25,
        le=100_000,
        description="Points in each run of nested sampling or thermodynamic integration. By default 400 or more.",
    )


class EvidenceRequest(EvidenceOptions, Problem):
    pass


class CrossCheck(Result):
    """The same evidence by another method."""

    method: EvidenceMethod
    log_evidence: Real
    error: Real
    agrees: bool = Field(description="Whether it is within four errors of the result.")


class EvidenceDiagnostics(Result):
    """Each is null for a method that has no such thing."""

    likelihood_evaluations: int = 0
    modes: int | None = Field(None, description="Separate maxima found by optimisation from dispersed starts.")
    runs: int | None = None
    live_points: int | None = Field(None, description="Over all runs.")
    information: Real = Field(None, description="From prior to posterior, in nats.")
    insertion_p_value: Real = Field(None, description="That nested sampling's new points rank uniformly.")
    temperatures: int | None = None
    discretisation_error: Real = Field(None, description="The part of `error` that is due to the ladder.")
    overlap: Real = Field(None, description="Of the two densities that are bridged, from 0 to 1.")
    function_calls: CallCount = None
    failed_calls: CallCount = None


class EvidenceResult(LabelCoding, RunResult):
    log_evidence: Real
    error: Real = Field(description="One standard deviation of `log_evidence`.")
    method: EvidenceMethod = Field(description="The one that gave `log_evidence`.")
    cross_checks: list[CrossCheck]
    prior_sensitivity: dict[str, PriorSensitivity] = Field(description="By the name of a parameter.")
    parameters: dict[str, ChainSummary]
    diagnostics: EvidenceDiagnostics
    observed: list[str]
    dropped_rows: int
