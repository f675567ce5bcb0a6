"""Distributions built from others, and improper ones, written as a user would and held against SciPy."""

import math

import numpy as np
import pytest
from scipy import stats
from scipy.special import logsumexp

from bayesd.compiler.distributions.base import JointDraws
from tests.families import COMPOSED, IMPROPER, assert_follows, assert_normalised
from tests.modelling import assert_evaluators_agree, log_likelihood_at, model_of, value_of

A = 1.3  # where the parameter `a` is held for the comparison
GAMMA, NORMAL, POISSON, WIDE = stats.gamma(2.5, 0, 1 / A), stats.norm(A, 2), stats.poisson(A), stats.cauchy(0, A)
FLAGS = {"low": [1, 0, 0], "high": [0, 0, 1]}


def between(twin, lower, upper):
    """The log density and the CDF of a SciPy distribution cut to these limits, both included."""
    is_discrete = hasattr(twin, "pmf")
    below = twin.cdf(lower - is_discrete)
    mass = twin.cdf(upper) - below
    log_density = twin.logpmf if is_discrete else twin.logpdf
    return lambda x: log_density(x) - np.log(mass), lambda x: (twin.cdf(x) - below) / mass


def mixed(*parts):
    return (
        lambda x: logsumexp([np.log(weight) + twin.logpdf(x) for weight, twin in parts], axis=0),
        lambda x: sum(weight * twin.cdf(x) for weight, twin in parts),
    )


def of(twin):
    return twin.logpdf, twin.cdf


# The text, values in its support, and its log density and CDF.
WITH_CDF = [
    ("truncated(normal(a, 2), lower=0)", [0.1, 1, 4], *between(NORMAL, 0, np.inf)),
    ("truncated(normal(a, 2), upper=a + 1)", [-3, 1, 2], *between(NORMAL, -np.inf, A + 1)),
    ("truncated(gamma(2.5, a), lower=a / 2, upper=4)", [0.8, 2, 3.5], *between(GAMMA, A / 2, 4)),
    ("truncated(gamma(2.5, a), lower=-1, upper=4)", [0.8, 2, 3.5], *between(GAMMA, 0, 4)),
    ("truncated(normal(a, 2), lower=100)", [100.01, 100.03, 100.1], *of(stats.truncnorm(50 - A / 2, np.inf, A, 2))),
    ("truncated(normal(0, a), -90, -80)", [-80.05, -80.02, -80.01], *of(stats.truncnorm(-90 / A, -80 / A, 0, A))),
    ("truncated(normal(0, a), 80, 90)", [80.01, 80.02, 80.05], *of(stats.truncnorm(80 / A, 90 / A, 0, A))),
    ("truncated(truncated(normal(a, 2), lower=0), upper=3)", [0.1, 1, 2], *between(NORMAL, 0, 3)),
    ("truncated(poisson(a), lower=1)", [1, 2, 4], *between(POISSON, 1, np.inf)),
    ("truncated(poisson(a), lower=1.5, upper=4)", [2, 3, 4], *between(POISSON, 2, 4)),
    ("mixture([0.3, 0.7], normal(a, 2), cauchy(0, a))", [-4, 0, 3], *mixed((0.3, NORMAL), (0.7, WIDE))),
    (
        "mixture([a / 4, 0.5 - a / 4, 0.5], gamma(2.5, a), normal(a, 2), cauchy(0, a))",
        [-1, 0.5, 3],
        *mixed((A / 4, GAMMA), (0.5 - A / 4, NORMAL), (0.5, WIDE)),
    ),
    (
        "mixture([0.3, 0.7], poisson(0), poisson(a))",
        [0, 1, 3],
        lambda x: np.log(0.3 * (x == 0) + 0.7 * POISSON.pmf(x)),
        lambda x: 0.3 + 0.7 * POISSON.cdf(x),
    ),
    (
        "zero_inflated(a / 4, poisson(a))",
        [0, 1, 3],
        lambda x: np.log(A / 4 * (x == 0) + (1 - A / 4) * POISSON.pmf(x)),
        lambda x: A / 4 + (1 - A / 4) * POISSON.cdf(x),
    ),
    (
        "hurdle(a / 4, poisson(a))",
        [0, 1, 3],
        lambda x: np.log(np.where(x == 0, A / 4, (1 - A / 4) * POISSON.pmf(x) / POISSON.sf(0))),
        lambda x: 1 - (1 - A / 4) * POISSON.sf(x) / POISSON.sf(0),
    ),
    (
        "hurdle(a / 4, gamma(2.5, a))",
        [0, 0.5, 3],
        lambda x: np.log(np.where(x == 0, A / 4, (1 - A / 4) * GAMMA.pdf(x))),
        lambda x: A / 4 + (1 - A / 4) * GAMMA.cdf(x),
    ),
]
DENSITIES = [case[:3] for case in WITH_CDF] + [
    (
        "censored(gamma(2.5, a), left=low, right=high)",
        [0.5, 2, 3],
        lambda x: [GAMMA.logcdf(x[0]), GAMMA.logpdf(x[1]), GAMMA.logsf(x[2])],
    ),
    (
        "censored(poisson(a), left=low, right=high)",
        [1, 2, 3],
        lambda x: [POISSON.logcdf(x[0]), POISSON.logpmf(x[1]), POISSON.logsf(x[2] - 1)],
    ),
    (
        "censored(truncated(gamma(2.5, a), lower=[0, 1, 2]), right=high)",
        [0.5, 2, 3],
        lambda x: np.append(GAMMA.logpdf(x[:2]), GAMMA.logsf(x[2])) - GAMMA.logsf([0, 1, 2]),
    ),
    (
        "censored(gamma(2.5, a), right=high, upto=[1, 2, 0])",
        [0, 2, 3],
        lambda x: [GAMMA.logcdf(1), GAMMA.logpdf(2), GAMMA.logsf(3)],
    ),
    ("censored(poisson(a), upto=[2, 2, 5])", [1, 2, 3], lambda x: np.log(POISSON.cdf([2, 2, 5]) - POISSON.cdf(x - 1))),
    ("ordered(normal(a, 2))", [-1, 0.5, 3], lambda x: NORMAL.logpdf(x).sum() + math.log(6)),
    ("flat(lower=-a)", [-1, 0.5, 3], lambda x: 0),
    ("log_flat()", [0.5, 2, 3], lambda x: -np.log(x)),
]


def each(cases):
    return pytest.mark.parametrize("case", cases, ids=lambda case: case[0])


def test_every_family_outside_the_tables_has_a_case_here():
    assert set(COMPOSED + IMPROPER) == {text.partition("(")[0] for text, *_ in DENSITIES}


@each(DENSITIES)
def test_the_density_and_its_gradient(case):
    text, values, log_density = case
    model = model_of(f"a ~ flat(); y ~ {text}", {"y": values} | FLAGS)
    assert log_likelihood_at(model, A) == pytest.approx(np.sum(log_density(np.array(values))), rel=1e-9)
    assert_evaluators_agree(model, np.array([A]))


@each(WITH_CDF)
def test_both_tails_and_their_gradients(case):
    text, values, _, cdf = case
    below = cdf(np.array(values))
    for function, expected in (("log_cdf", below), ("log_sf", 1 - below)):
        np.testing.assert_allclose(np.exp(value_of(f"{function}({text}, y)", a=A, y=values)), expected, 1e-8, 1e-12)
        model = model_of(f"a ~ flat(); target += {function}({text}, y[:2])", {"y": values})
        assert_evaluators_agree(model, np.array([A]))


@each(WITH_CDF)
def test_draws_follow_the_distribution(case):
    text, values, _, cdf = case
    (term,) = model_of(f"y ~ {text}", {"y": values, "a": A}).likelihoods
    draws = term.distribution.draw(JointDraws(np.random.default_rng(0), 2000), (3,))
    assert_follows(draws.ravel(), cdf, np.array(values))


@pytest.mark.parametrize(
    ("text", "twin"), [("normal(1.3, 2)", NORMAL), ("gamma(2.5, 1.3)", GAMMA), ("beta(2, 3)", stats.beta(2, 3))]
)
def test_an_ordered_parameter_has_the_law_of_sorted_draws(text, twin):
    model, joint_draws = model_of(f"x[3] ~ ordered({text})"), JointDraws(np.random.default_rng(0), 5000)
    model.draw_prior(joint_draws)
    (draws,) = joint_draws.known.values()
    for rank in range(3):
        assert_follows(twin.cdf(draws[:, rank]), stats.beta(rank + 1, 3 - rank).cdf, np.linspace(0.1, 0.9, 9))
    assert_evaluators_agree(model, model.to_unconstrained([draws])[0])
    assert_normalised(model, model.to_unconstrained([draws]))
