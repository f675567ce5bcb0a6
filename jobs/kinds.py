"""The table of job kinds. A kind is one row here and one task in `worker.tasks`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from bayesd.chains.imported import ImportedResult
from bayesd.core.long_run import RunResult
from bayesd.entry_points.comparison import ComparisonResult
from bayesd.entry_points.cross_validation import CrossValidationResult
from bayesd.entry_points.fit import check_fit
from bayesd.entry_points.mcmc import check_mcmc
from bayesd.entry_points.problem import with_text
from bayesd.entry_points.reweight import ReweightResult
from bayesd.inference.evidence.schema import EvidenceResult
from bayesd.inference.fitting.schema import FitJobRequest, FitJobResult
from bayesd.inference.sampling.schema import McmcRequest, McmcResult
from jobs.cross_validation import CrossValidationSpec, plan_cross_validation
from jobs.each import Each, plan_each
from jobs.evidence import ComparisonSpec, EvidenceSpec, plan_comparison, plan_evidence
from jobs.importing import ImportedSpec, plan_import
from jobs.prediction_spec import PredictionResult, PredictionSpec
from jobs.published import Publishing
from jobs.reweighting import ReweightedSpec, plan_reweighting
from jobs.spec import JobSpec, Plan, Sources

DEFAULT_KIND = "mcmc"


class McmcSpec(JobSpec, Each, Publishing, McmcRequest):
    """Sample a model's posterior."""

    kind: Literal["mcmc"] = "mcmc"


class FitSpec(JobSpec, Each, FitJobRequest):
    """A fit that is too large to answer at once."""

    kind: Literal["fit"]


@dataclass(frozen=True)
class Kind:
    spec: type[JobSpec]
    # Takes the spec, and raises InputError for every error that can be found before queueing.
    plan: Callable[[Any, Sources], Plan]
    result: type[RunResult]
    example: dict[str, Any] | None  # None for a kind that is not submitted as JSON
    reads_dataset: bool = False  # itself, a piece at a time. Otherwise its columns are put into `data`


def _once_checked(check: Callable[[Any], None]) -> Callable[[Any, Sources], Plan]:
    """The `plan` of a kind that needs nothing but its request."""

    def plan(spec: Any, _sources: Sources) -> Plan:
        if spec.each is not None:
            return plan_each(spec, check)
        check(spec := with_text(spec))
        return Plan(spec)

    return plan


def _plan_prediction(spec: PredictionSpec, sources: Sources) -> Plan:
    from jobs import prediction_plan  # which loads pyarrow, and the API process does without that

    return prediction_plan.plan_prediction(spec, sources)


KINDS: dict[str, Kind] = {
    "mcmc": Kind(
        spec=McmcSpec,
        plan=_once_checked(check_mcmc),
        result=McmcResult,
        example={
            "kind": "mcmc",
            "model": ["mu ~ normal(0, 10)", "sigma ~ half_normal(5)", "y ~ normal(mu, sigma)"],
            "data": {"y": [4.9, 5.6, 4.4, 5.1, 6.0, 5.3, 4.7, 5.4]},
            "seed": 1,
        },
    ),
    "fit": Kind(
        spec=FitSpec,
        plan=_once_checked(check_fit),
        result=FitJobResult,
        example={
            "kind": "fit",
            "model": ["height ~ flat()", "rate ~ flat(lower=0)", "y ~ normal(height * exp(-rate * t), 0.2)"],
            "data": {"t": [0, 1, 2, 3, 4, 5], "y": [9.9, 6.2, 3.6, 2.3, 1.2, 0.9]},
        },
    ),
    "evidence": Kind(
        spec=EvidenceSpec,
        plan=plan_evidence,
        result=EvidenceResult,
        example={
            "kind": "evidence",
            "model": ["mu ~ normal(0, 10)", "sigma ~ half_normal(5)", "y ~ normal(mu, sigma)"],
            "data": {"y": [4.9, 5.6, 4.4, 5.1, 6.0, 5.3, 4.7, 5.4]},
            "seed": 1,
        },
    ),
    "comparison": Kind(
        spec=ComparisonSpec,
        plan=plan_comparison,
        result=ComparisonResult,
        example={
            "kind": "comparison",
            "models": {
                "shifted": {"model": "mu ~ normal(0, 2); sigma ~ half_normal(2); y ~ normal(mu, sigma)"},
                "centred": {"model": "sigma ~ half_normal(2); y ~ normal(0, sigma)"},
            },
            "data": {"y": [0.9, 1.6, 0.4, 1.1, 2.0, 1.3, 0.7, 1.4]},
            "seed": 1,
        },
    ),
    "cross_validation": Kind(
        spec=CrossValidationSpec,
        plan=plan_cross_validation,
        result=CrossValidationResult,
        example={"kind": "cross_validation", "job": "JOB", "folds": 4, "seed": 1},
    ),
    "reweighted": Kind(
        spec=ReweightedSpec,
        plan=plan_reweighting,
        result=ReweightResult,
        example={"kind": "reweighted", "job": "JOB", "add": "sigma ~ lognormal(0, 1)"},
    ),
    "imported": Kind(spec=ImportedSpec, plan=plan_import, result=ImportedResult, example=None),
    "prediction": Kind(
        spec=PredictionSpec,
        plan=_plan_prediction,
        result=PredictionResult,
        example={
            "kind": "prediction",
            "job": "JOB",
            "data": {"id": [7, 8], "arm": ["control", "treated"]},
            "copy": ["id"],
        },
        reads_dataset=True,
    ),
}
