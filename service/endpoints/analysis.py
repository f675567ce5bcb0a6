"""Questions to a job's draws."""

from pydantic import Field

from bayesd.analysis.by_part import PartedPrediction, predict_by_part, score_by_part
from bayesd.analysis.effects import EffectsRequest, EffectsResult, effects
from bayesd.analysis.finished import FinishedJob
from bayesd.analysis.loo import LooResult, loo
from bayesd.analysis.optimize import OptimizeRequest, OptimizeResult, optimize
from bayesd.analysis.outline import Outline, outline
from bayesd.analysis.power_scaling import SensitivityResult, sensitivity
from bayesd.analysis.prediction import PredictRequest
from bayesd.analysis.predictive_checks import ChecksResult, predictive_checks
from bayesd.analysis.query import QueryRequest, QueryResult, query
from bayesd.analysis.region import CredibleRegionRequest, CredibleRegionResult, region
from bayesd.analysis.score import ScoreRequest, ScoreResult
from service.endpoints.question import Question
from service.http.query_parameters import QueryParameters


class ChecksQuery(QueryParameters):
    level: float = Field(0.95, gt=0, lt=1, description="The mass of every interval.")
    seed: int | None = Field(None, ge=0, lt=2**53, description="By default, the job's.")


def _checks(job: FinishedJob, asked: ChecksQuery) -> ChecksResult:
    return predictive_checks(job, asked.level, job.result["seed"] if asked.seed is None else asked.seed)


QUESTIONS = [
    Question(
        name="outline",
        function=lambda job, _: outline(job),
        request=QueryParameters,
        result=Outline,
        summary="Outline what a job can be asked",
        description="Its model and outcomes, the columns that new rows need, and the effects that it has.",
    ),
    Question(
        name="query",
        function=query,
        request=QueryRequest,
        result=QueryResult,
        summary="Summarise expressions",
        description="Any expression in the model's names, over the draws. The mean of `a > b` is its probability.",
        example={
            "quantities": {"better": "a[treated] > a[control]", "effect_size": "(a[treated] - a[control]) / sigma"}
        },
    ),
    Question(
        name="region",
        function=region,
        request=CredibleRegionRequest,
        result=CredibleRegionResult,
        summary="Find a credible region",
        description="The densest regions of two quantities, as closed lines.",
        example={"x": "a[control]", "y": "a[treated]"},
    ),
    Question(
        name="predict",
        function=predict_by_part,
        takes_fits=True,
        request=PredictRequest,
        result=PartedPrediction,
        summary="Predict new rows",
        description="The expected value and the posterior predictive distribution of each new row.",
        example={"data": {"arm": ["treated"]}},
    ),
    Question(
        name="score",
        function=score_by_part,
        takes_fits=True,
        request=ScoreRequest,
        result=ScoreResult,
        summary="Score new rows",
        description="The log posterior predictive density of each new row's outcome, and its place in the prediction.",
        example={"data": {"arm": ["treated"], "y": [5.5]}},
    ),
    Question(
        name="effects",
        function=effects,
        request=EffectsRequest,
        result=EffectsResult,
        summary="Measure a column's effect",
        description="Sets a column to each value in all fitted rows, and compares the means of the expected outcome.",
        example={"column": "arm"},
    ),
    Question(
        name="optimize",
        function=optimize,
        takes_fits=True,
        request=OptimizeRequest,
        result=OptimizeResult,
        summary="Choose the best action",
        description="Chooses the values of some columns in new rows, to optimise an expression's posterior mean.",
        example={"data": {"arm": ["treated"]}, "choose": {"guess": [0, 10]}, "minimize": "sum((y - guess)^2)"},
    ),
    Question(
        name="checks",
        function=_checks,
        request=ChecksQuery,
        result=ChecksResult,
        summary="Check the model against its data",
        description="Compares statistics of the data with those of data simulated from the prior and the posterior.",
    ),
    Question(
        name="loo",
        function=lambda job, _: loo(job),
        request=QueryParameters,
        result=LooResult,
        summary="Cross-validate",
        description="Leave-one-out cross-validation by Pareto-smoothed importance sampling.",
    ),
    Question(
        name="sensitivity",
        function=lambda job, _: sensitivity(job),
        request=QueryParameters,
        result=SensitivityResult,
        summary="Measure the pull of the priors",
        description="How far each result leans on the priors and on the likelihood, by power-scaling.",
    ),
]
