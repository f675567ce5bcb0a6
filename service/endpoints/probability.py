"""Bayes' rule, tables, distributions and decisions."""

from bayesd.entry_points.decide import decide
from bayesd.entry_points.stored_evidence import savage_dickey_of_any
from bayesd.exact.probability.describe import describe
from bayesd.exact.probability.tables import bayes_rule, joint
from service.endpoints.endpoint import Endpoint

ENDPOINTS = [
    Endpoint(
        path="/v1/bayes-rule",
        function=bayes_rule,
        tag="probability",
        summary="Apply Bayes' rule",
        description="The probability of each of several hypotheses, after data of a known likelihood under each.",
        example={"prior": {"spam": 0.2, "genuine": 0.8}, "likelihood": {"spam": 0.6, "genuine": 0.05}},
        inline=True,
    ),
    Endpoint(
        path="/v1/joint",
        function=joint,
        tag="probability",
        summary="Read a joint table",
        description="The marginals, conditionals and moments of two variables, and whether they are independent.",
        example={"x": [0, 1], "y": [0, 1, 2], "table": [[0.3, 0.2, 0.1], [0.05, 0.15, 0.2]]},
        inline=True,
    ),
    Endpoint(
        path="/v1/distribution",
        function=describe,
        tag="probability",
        summary="Describe a distribution",
        description="A summary, and whichever densities, cumulative probabilities, quantiles and draws are asked for.",
        example={"distribution": {"type": "gamma", "shape": 3, "rate": 2}, "cdf": [1], "quantiles": [0.9], "sample": 3},
    ),
    Endpoint(
        path="/v1/decide",
        function=decide,
        tag="probability",
        summary="Decide under a loss",
        description="The estimate or the action with the least expected loss under a posterior.",
        example={
            "posterior": {"type": "beta", "a": 4, "b": 60},
            "loss": {"actions": {"ship": "1000 * maximum(theta - 0.05, 0)", "inspect": "15"}},
        },
    ),
    Endpoint(
        path="/v1/bayes-factor/savage-dickey",
        function=savage_dickey_of_any,
        tag="models",
        summary="Test a value of a parameter",
        description="The Bayes factor of a model with `at` held fixed, over the model in which it is free.",
        example={"model": "p ~ beta(2, 2); heads ~ binomial(n, p)", "data": {"heads": 61, "n": 100}, "at": {"p": 0.5}},
    ),
]
