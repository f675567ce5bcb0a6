"""The kind `cross_validation`, whose parts each fit one fold."""

from typing import Literal

from pydantic import BaseModel

from bayesd.analysis.observations import Observations
from bayesd.core.errors import InputError
from bayesd.core.problem import Problem
from bayesd.entry_points.backtest import backtest_of
from bayesd.entry_points.cross_validation import CrossValidationRequest, folds_of
from bayesd.entry_points.problem import model_of
from bayesd.entry_points.stored_evidence import about_job
from jobs.spec import JobSpec, Plan, Sources


class CrossValidationSpec(JobSpec, CrossValidationRequest):
    """Refit a job's model with each fold of its rows held out, and score the predictions of those."""

    kind: Literal["cross_validation"]


class ProblemInputs(BaseModel):
    problem: Problem


def plan_cross_validation(spec: CrossValidationSpec, sources: Sources) -> Plan:
    """The parts read their whole's inputs, and find their fold in their metadata."""
    source = sources.open_job(spec.job)
    with about_job():
        source.check_is_posterior_of_model()
        if not source.model.unknowns:
            raise InputError(
                "The model has no unknowns, so refitting changes nothing. Its evidence is its score.", pointer="/job"
            )
        if spec.horizon:
            count = (backtest := backtest_of(spec, source.problem)).count
            Observations(source.lowered, allows_series=True)  # refuses what has no score for each row
            model_of(backtest.training_problem(0))
        else:
            count = (folds := folds_of(spec, source.problem)).count
            folds.training_model(0)
    parts = {str(fold): Plan(spec.model_copy(update={"metadata": {"fold": fold}})) for fold in range(count)}
    return Plan(spec, ProblemInputs(problem=source.problem), parts=parts)
