"""Models compared by long runs, one for each: how their results are joined."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from bayesd.analysis.finished import FinishedJob
from bayesd.core.long_run import RunResult, StopReason, Timings, of_all_parts
from bayesd.entry_points.bayes_factor import FactorRequest, FactorResult, WeighedModel, weigh
from bayesd.entry_points.stored_evidence import stored_evidence
from bayesd.inference.evidence.direct import Evidence
from bayesd.inference.evidence.schema import EvidenceOptions
from bayesd.inference.evidence.sensitivity import PriorSensitivity


class ComparisonRequest(EvidenceOptions, FactorRequest):
    pass


class ComparedModel(WeighedModel):
    job: str | None = Field(description="The `evidence` job that has this model's draws and diagnostics.")
    converged: bool
    prior_sensitivity: dict[str, PriorSensitivity] = Field(description="By the name of a parameter.")


class ComparisonResult(RunResult, FactorResult):
    """`timings` are summed over the models that were run."""

    models: dict[str, ComparedModel]  # type: ignore[assignment]
    method: Literal["auto", "nested", "thermodynamic", "bridge"] = Field(description="As asked for.")


class Finding(BaseModel):
    """All that a comparison needs of one model."""

    model_config = ConfigDict(ser_json_inf_nan="constants")

    evidence: Evidence
    job: str | None = None
    converged: bool = True
    stop_reason: StopReason = StopReason.CONVERGED
    observed: list[str] | None = None
    prior_sensitivity: dict[str, PriorSensitivity] = {}
    timings: Timings = Timings()

    @classmethod
    def of(cls, job: FinishedJob) -> Finding:
        return cls.model_validate(job.result | {"evidence": stored_evidence(job), "job": job.id})


def joined(request: ComparisonRequest, findings: Mapping[str, Finding]) -> ComparisonResult:
    assert request.seed is not None
    factors = weigh(
        request,
        {name: finding.evidence for name, finding in findings.items()},
        {name: finding.observed for name, finding in findings.items() if finding.observed is not None},
    )
    models = {
        name: ComparedModel(
            **dict(model),
            job=findings[name].job,
            converged=findings[name].converged,
            prior_sensitivity=findings[name].prior_sensitivity,
        )
        for name, model in factors.models.items()
    }
    fields = dict(factors) | {"models": models} | of_all_parts(findings.values())
    return ComparisonResult(**fields, method=request.method, seed=request.seed)
