"""Routes that take a model and answer at once."""

from bayesd.check import CheckResult, check
from jobs.kinds import McmcSpec
from service.operations import Operation

OPERATIONS = [
    Operation(
        path="/v1/check",
        function=check,
        request=McmcSpec,
        result=CheckResult,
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
]
