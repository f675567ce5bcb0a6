"""Work and memory grow no faster than the model. Work is counted in calls, never in seconds."""

import cProfile
import pstats
import tracemalloc

import numpy as np
import pytest

from bayesd.analysis.predictive_checks import predictive_checks
from bayesd.compiler.distributions.base import JointDraws
from bayesd.compiler.formula.translation import translate
from bayesd.core.errors import InputError
from bayesd.core.problem import Problem
from bayesd.datasets.read import read_table
from bayesd.datasets.schema import ReadingOptions
from tests.modelling import finished_job, model_of


def calls(function, *arguments):
    profile = cProfile.Profile()
    profile.runcall(function, *arguments)
    return pstats.Stats(profile).total_calls


def megabytes_to_refuse(words, function, *arguments):
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=words):
            function(*arguments)
        return tracemalloc.get_traced_memory()[1] / 1e6
    finally:
        tracemalloc.stop()


def nested(form, depth):
    text = "normal(0, 1)"
    for level in range(depth):
        text = form.format(text, level)
    return f"a ~ {text}"


def test_nested_mixtures_do_not_double_the_work_at_each_level():
    shallow, deep = (calls(model_of, nested("mixture([0.5, 0.5], {}, normal({}, 1))", depth)) for depth in (7, 14))
    assert deep < 2**3 * shallow


def test_nested_truncations_do_not_multiply_their_rounds_of_rejection():
    models = (model_of(nested("truncated({}, lower=5 + {})", depth)) for depth in (2, 4))
    shallow, deep = (calls(model.draw_prior, JointDraws(np.random.default_rng(0), 10)) for model in models)
    assert deep < 25 * shallow


def test_checks_grow_with_the_number_of_statements():
    def job(count):
        model = [f"m{at} ~ normal(0, 1); y{at} ~ normal(m{at}, 1)" for at in range(count)]
        return finished_job(model, {f"y{at}": [0, 1] for at in range(count)}, draws=20, warmup=20, chains=1)

    few, many = (calls(predictive_checks, job(count), 0.9, 1) for count in (10, 40))
    assert many < 4.4 * few


@pytest.mark.parametrize(
    "text", ["L = cholesky(eye(7000))", "v = solve(eye(7000), ones(7000))", "v ~ multi_normal(0, eye(7000))"]
)
def test_a_vast_matrix_is_refused_before_it_takes_room(text):
    assert megabytes_to_refuse("max_operations", model_of, text) < 10


def test_empty_lines_take_no_room():
    read_table(b"x\n1\n", ReadingOptions())  # the first file loads the models of encodings
    assert megabytes_to_refuse("no values", read_table, b"\n" * 200_000 + b"x\n", ReadingOptions()) < 4


def test_too_many_coefficients_levels_or_terms_are_refused_before_they_take_room():
    rows = np.arange(20_000)
    data = {"y": (rows / 7).tolist(), "g": (rows % 200).tolist(), "h": (rows // 100).tolist()}
    crossed = Problem(formula="y ~ factor(g):factor(h)", data=data)
    assert megabytes_to_refuse("over 300 coefficients", translate, crossed) < 10
    assert megabytes_to_refuse("20,000 distinct", translate, Problem(formula="y ~ 1", family="ordinal", data=data)) < 10
    text = "rate ~ gamma(2, 1); N[g] ~ truncated(poisson(rate), upper=1000000); y ~ binomial(N[g], 0.5)"
    assert megabytes_to_refuse("max_summed_terms", model_of, text, {"g": [1, 2, 3, 4] * 3, "y": [2] * 12}) < 100
