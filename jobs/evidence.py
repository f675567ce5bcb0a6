"""The kinds `evidence` and `comparison`, which build on other jobs."""

from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, model_validator

from bayesd.analysis.finished import FinishedJob, JobId
from bayesd.core.long_run import Timings, seed_of_part
from bayesd.core.problem import Problem
from bayesd.core.schema import ResultWarning
from bayesd.entry_points.bayes_factor import about_model, known_evidences, opened_jobs, prior_warnings, proper_models
from bayesd.entry_points.comparison import ComparisonRequest, Finding
from bayesd.entry_points.evidence import check_evidence
from bayesd.entry_points.problem import with_text
from bayesd.entry_points.stored_evidence import check_source
from bayesd.inference.evidence.schema import EvidenceOptions, EvidenceRequest
from jobs.published import Publishing
from jobs.spec import JobSpec, Plan, Sources

_NAME_CHARACTERS_IN_METADATA = 200


class EvidenceSpec(JobSpec, Publishing, EvidenceRequest):
    """Compute a model's evidence: of a Problem, or from the chains of an `mcmc` or `evidence` job."""

    kind: Literal["evidence"]
    job: JobId | None = None

    @model_validator(mode="after")
    def _of_one_kind(self) -> Self:
        if self.has_model == (self.job is not None):
            raise ValueError("must have exactly one of `model` (or `formula`) and `job`")
        if self.job is None:
            return self
        for name in (*Problem.model_fields, "live_points"):
            if getattr(self, name) not in (None, type(self).model_fields[name].get_default(call_default_factory=True)):
                raise ValueError(f"cannot have `{name}` beside `job`, whose problem and chains are used as they are")
        if self.method not in ("auto", "bridge"):
            raise ValueError(f"cannot have the method `{self.method}` beside `job`: send the problem itself for that")
        return self


class ComparisonSpec(JobSpec, ComparisonRequest):
    """Compare models. Each is run as a child `evidence` job, and the options apply to each child."""

    kind: Literal["comparison"]


class BridgeInputs(BaseModel):
    problem: Problem
    doubts: list[ResultWarning]
    has_chains: bool  # a model without parameters has none


class ComparisonInputs(BaseModel):
    model_config = ConfigDict(ser_json_inf_nan="constants")

    known: dict[str, Finding]
    doubts: list[ResultWarning] = []


def plan_evidence(spec: EvidenceSpec, sources: Sources) -> Plan:
    if spec.job is None:
        check_evidence(spec := with_text(spec))
        return Plan(spec)
    source = sources.open_job(spec.job)
    check_source(source)
    return _bridge_from(source, spec)


def _bridge_from(source: FinishedJob, spec: EvidenceSpec) -> Plan:
    inputs = BridgeInputs(
        problem=source.problem, doubts=source.convergence_warnings, has_chains=source.model.dimension > 0
    )
    return Plan(spec, inputs, chains_of=source.id if inputs.has_chains else None)


def plan_comparison(spec: ComparisonSpec, sources: Sources) -> Plan:
    jobs = opened_jobs(spec, sources.open_job)
    warnings = prior_warnings(spec, jobs, proper_models(spec, jobs))
    known = {
        name: Finding.of(jobs[name]).model_copy(update={"timings": Timings()})
        if name in jobs
        else Finding(evidence=evidence)
        for name, evidence in known_evidences(spec, jobs).items()
    }
    children = {name: _plan_child(spec, name, jobs.get(name)) for name in spec.models if name not in known}
    return Plan(spec, ComparisonInputs(known=known, doubts=warnings), parts=children)


def _plan_child(parent: ComparisonSpec, name: str, source: FinishedJob | None) -> Plan:
    assert parent.seed is not None
    fields: dict[str, Any] = {option: getattr(parent, option) for option in EvidenceOptions.model_fields} | {
        "kind": "evidence",
        "seed": seed_of_part(parent.seed, name),
        "metadata": {"model": name[:_NAME_CHARACTERS_IN_METADATA]},
    }
    if source is not None:
        fields |= {"job": source.id, "method": "bridge", "live_points": None}
        return _bridge_from(source, EvidenceSpec.model_construct(**fields))
    with about_model(parent, name):
        spec = EvidenceSpec.model_construct(**fields, **dict(with_text(parent.problem_of(name))))
        check_evidence(spec)
    return Plan(spec)
