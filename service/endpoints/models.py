"""Routes that take a model and answer at once."""

from bayesd.analysis.loo_comparison import loo_comparison
from bayesd.entry_points.bayes_factor import bayes_factor
from bayesd.entry_points.check import CheckResult, check
from bayesd.entry_points.fit import fit
from jobs.kinds import KINDS, McmcSpec
from service.endpoints.endpoint import Endpoint


def _check(request: McmcSpec) -> CheckResult:
    return check(request)


ENDPOINTS = [
    Endpoint(
        path="/v1/check",
        function=_check,
        tag="models",
        summary="Check a model",
        description=(
            "Gives a model's parameters, shapes, supports, observations and warnings, without fitting it. It also "
            "takes the whole body of an `mcmc` job."
        ),
        example={
            "model": ["a[arm] ~ normal(0, 5)", "sigma ~ half_normal(2)", "y ~ normal(a[arm], sigma)"],
            "data": {"arm": ["control", "control", "treated", "treated"], "y": [1.1, 0.7, 2.3, 1.9]},
        },
    ),
    Endpoint(
        path="/v1/fit",
        function=fit,
        tag="models",
        summary="Fit a model",
        description="The maximum of the posterior or of the likelihood, with errors from the curvature there.",
        example={name: value for name, value in (KINDS["fit"].example or {}).items() if name != "kind"},
    ),
    Endpoint(
        path="/v1/bayes-factor",
        function=bayes_factor,
        tag="models",
        summary="Compare models",
        description="Each model's evidence and probability, and the Bayes factor of every pair.",
        example={
            "models": {
                "biased": {"model": "p ~ uniform(0, 1); heads ~ binomial(n, p)"},
                "fair": {"model": "heads ~ binomial(n, 0.5)"},
            },
            "data": {"heads": 61, "n": 100},
        },
    ),
    Endpoint(
        path="/v1/loo-comparison",
        function=loo_comparison,
        tag="models",
        summary="Rank jobs by their predictions",
        description="Each job's expected log predictive density, difference from the best, and stacking weight.",
        example={"jobs": {"one": "JOB", "other": "JOB"}},
        is_question=True,
    ),
]
