"""Conjugate updates, and comparisons of arms."""

from collections.abc import Callable
from typing import Any

from bayesd.exact.conjugate import compare, items, multivariate, normal, proportions, rates, regression
from bayesd.exact.conjugate.arms import ArmsRequest
from service.endpoints.endpoint import Endpoint

# Loaded on import, because a comparison may run on the event loop and must not compile there.
compare.load_integrals()

_UPDATE = "Gives the exact posterior, which can be the next `prior`, with summaries, a prediction and the evidence."
_RANK = "Estimates the prior that the items share (empirical Bayes), and ranks them by their posteriors."
_COMPARE = "Gives each arm's probability of being best and expected loss, and its difference and lift over a `control`."


def _update(family: str, subject: str, function: Callable[..., Any], example: dict[str, Any], inline: bool) -> Endpoint:
    path = f"/v1/conjugate/{family}"
    return Endpoint(path, function, "Conjugate updates", f"Update {subject}", _UPDATE, example, inline)


def _few_arms(request: ArmsRequest[Any, Any]) -> bool:
    return len(request.arms) <= 3 and not isinstance(request, compare.RevenueArms)


def _compare(family: str, subject: str, function: Callable[..., Any], old: Any, new: Any) -> Endpoint:
    path, example = f"/v1/compare/{family}", {"arms": {"old": old, "new": new}, "control": "old"}
    return Endpoint(path, function, "Comparing arms", f"Compare {subject}", _COMPARE, example, _few_arms)


def _rank(family: str, subject: str, function: Callable[..., Any], **statistics: list[float]) -> Endpoint:
    example = {"ids": ["ash", "birch", "cedar", "elm", "fir"], **statistics}
    return Endpoint(f"/v1/rank/{family}", function, "Ranking items", f"Rank {subject}", _RANK, example)


ENDPOINTS = [
    _update(
        "binomial",
        "a proportion",
        proportions.update_binomial,
        {"data": {"successes": 140, "trials": 250}},
        inline=True,
    ),
    _update(
        "poisson",
        "a rate from a count",
        rates.update_poisson,
        {"data": {"count": 12, "exposure": 4}},
        inline=True,
    ),
    _update(
        "exponential",
        "a rate from waiting times",
        rates.update_exponential,
        {"data": {"events": 8, "total_time": 120}},
        inline=True,
    ),
    _update(
        "multinomial",
        "the shares of categories",
        proportions.update_multinomial,
        {"data": {"counts": {"red": 12, "green": 7, "blue": 1}}},
        inline=False,
    ),
    _update(
        "normal",
        "a mean, and a spread",
        normal.update_normal,
        {"data": {"n": 12, "mean": 4.7, "sd": 2.7}},
        inline=True,
    ),
    _update(
        "multivariate-normal",
        "means and a covariance",
        multivariate.update_multivariate,
        {"data": {"values": [[1, 2], [2, 1], [3, 5], [4, 4], [6, 7]]}},
        inline=False,
    ),
    _update(
        "regression",
        "a linear regression",
        regression.update_regression,
        {"data": {"x": [[1, 0], [1, 1], [1, 2], [1, 3]], "y": [1.1, 2.9, 5.2, 6.8]}, "new_x": [[1, 4]]},
        inline=False,
    ),
    _compare(
        "binomial",
        "proportions",
        compare.compare_binomial,
        {"successes": 120, "trials": 1000},
        {"successes": 145, "trials": 1000},
    ),
    _compare(
        "poisson",
        "rates from counts",
        compare.compare_poisson,
        {"count": 30, "exposure": 100},
        {"count": 45, "exposure": 110},
    ),
    _compare(
        "exponential",
        "rates from waiting times",
        compare.compare_exponential,
        {"events": 20, "total_time": 400},
        {"events": 25, "total_time": 380},
    ),
    _compare(
        "normal",
        "means",
        compare.compare_normal,
        {"n": 40, "mean": 10.2, "sd": 2.1},
        {"n": 42, "mean": 11.0, "sd": 2.4},
    ),
    _compare(
        "revenue",
        "revenue for each user",
        compare.compare_revenue,
        {"n": 2000, "buyers": 100, "mean_log": 3.5, "sd_log": 1.0},
        {"n": 2000, "buyers": 118, "mean_log": 3.55, "sd_log": 0.9},
    ),
    _rank("binomial", "proportions", items.rank_binomial, successes=[2, 90, 40, 7, 0], trials=[2, 100, 80, 10, 3]),
    _rank("poisson", "rates", items.rank_poisson, count=[2, 90, 40, 7, 0], exposure=[0.5, 30, 25, 2, 1]),
    _rank(
        "normal", "means", items.rank_normal, n=[2, 90, 40, 7, 3], mean=[5, 4.5, 3.9, 4.1, 2], sd=[0, 0.7, 1.1, 0.9, 1]
    ),
]
