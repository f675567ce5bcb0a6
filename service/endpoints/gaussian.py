"""Forecasts, Gaussian algebra and the t-test."""

from bayesd.entry_points.forecast import forecast
from bayesd.inference.evidence.t_test import t_test
from bayesd.inference.gaussian import algebra
from service.endpoints.endpoint import Endpoint

_GAUSSIAN = {"names": ["a", "b"], "mean": [1.0, 2.0], "covariance": [[2.0, 0.6], [0.6, 1.0]]}

ENDPOINTS = [
    Endpoint(
        path="/v1/fisher",
        function=forecast,
        tag="gaussians",
        summary="Forecast errors",
        description=(
            "The errors that an experiment would give, from its Fisher information and the priors' curvature."
        ),
        example={
            "model": ["a ~ flat()", "b ~ flat()", "y ~ normal(a * x + b, 0.5)"],
            "data": {"x": [1, 2, 3, 4, 5]},
            "fiducial": {"a": 2, "b": 1},
        },
    ),
    Endpoint(
        path="/v1/gaussian/product",
        function=algebra.product,
        tag="gaussians",
        summary="Multiply Gaussians",
        description="Combines independent results, matched by name. Precisions may be singular.",
        example={"gaussians": [_GAUSSIAN, {"names": ["b"], "mean": [2.5], "precision": [[4.0]]}]},
    ),
    Endpoint(
        path="/v1/gaussian/marginal",
        function=algebra.marginal,
        tag="gaussians",
        summary="Marginalise a Gaussian",
        description="The marginal distribution of some of the parameters.",
        example={"gaussian": _GAUSSIAN, "keep": ["a"]},
    ),
    Endpoint(
        path="/v1/gaussian/conditional",
        function=algebra.conditional,
        tag="gaussians",
        summary="Condition a Gaussian",
        description="The conditional distribution of the other parameters, given the values of some.",
        example={"gaussian": _GAUSSIAN, "given": {"b": 3}},
    ),
    Endpoint(
        path="/v1/gaussian/region",
        function=algebra.region,
        tag="gaussians",
        summary="Find a joint region",
        description="The rise in chi-squared that encloses `level`, and in two dimensions its ellipse.",
        example={"gaussian": _GAUSSIAN, "level": 0.9},
    ),
    Endpoint(
        path="/v1/bayes-factor/t-test",
        function=t_test,
        tag="models",
        summary="Test for a difference in means",
        description="The Bayes factor of an effect over none, for one sample, pairs, or two samples of equal variance.",
        example={"x": [5.1, 4.9, 6.2, 5.8, 6.0], "y": {"n": 12, "mean": 4.7, "sd": 0.6}},
    ),
]
