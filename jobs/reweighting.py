"""The kind `reweighted`, which gets its own copy of the earlier job's draws."""

from typing import Literal

from pydantic import BaseModel

from bayesd.analysis.finished import FinishedJob, JobId
from bayesd.core.draws import Draws
from bayesd.core.problem import Problem
from bayesd.entry_points.reweight import ReweightRequest, added_terms
from jobs.spec import JobOptions, JobSpec, Plan, Sources


class Reweighting(JobOptions, ReweightRequest):
    """What to add to the job."""


class ReweightedSpec(JobSpec, ReweightRequest):
    """Reweight a job's draws by further observations or terms."""

    kind: Literal["reweighted"]
    job: JobId


class ReweightedInputs(BaseModel):
    problem: Problem | None  # None for chains that were imported
    converged: bool

    def source(self, spec: ReweightedSpec, draws: Draws) -> FinishedJob:
        def read_request() -> tuple[Problem | None, float]:
            return self.problem, spec.level

        return FinishedJob(spec.job, "reweighted", {"converged": self.converged}, read_request, lambda: draws)


def plan_reweighting(spec: ReweightedSpec, sources: Sources) -> Plan:
    source = sources.open_job(spec.job)
    added_terms(source, spec)
    inputs = ReweightedInputs(
        problem=source.problem if source.has_model else None, converged=source.result["converged"]
    )
    return Plan(spec, inputs, chains_of=source.id)
