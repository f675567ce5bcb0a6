"""What models mean, and what is said about those that mean nothing."""

import math

import numpy as np
import pytest
from scipy import special, stats

from bayesd.core.errors import InputError
from bayesd.core.problem import Problem
from bayesd.entry_points.check import check
from tests.modelling import codes, log_likelihood_at, model_of, value_of

X = np.array([[1.0, 2, 4], [3, 0, 5]])
DATA = {"X": X.tolist(), "v": [3, 1, 2], "i": [2, 0], "arm": ["t", "c", "t"], "N": 2, "flag": [True, False]}


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("-N^2 + 2^3^2 * 2", 1020),
        ("2 ** -1 + (-3)^2 + (-2)^3", 1.5),
        ("1_000 + .5 + 1e-1 + 2.", 1002.6),
        ("10 - 3 - 2 + 8 / 4 / 2", 6),
        ("1 < N < 3", 1),
        ("3 > N > 2", 0),
        ("not N == 2 or 1 and 0", 0),
        ("pi + (inf > 1e308)", math.pi + 1),
        ("X @ v", X @ [3, 1, 2]),
        ("i @ X", [2, 4, 8]),
        ("v @ v", 14),
        ("X[:, N]", [4, 5]),
        ("X[1]", X[1]),
        ("v[N - 1:]", [1, 2]),
        ("v[:-1] + v[-1]", [5, 3]),
        ("v[i]", [2, 3]),
        ("X[1 * flag, i]", [5, 1]),
        ("i[:, None] * v", [[6, 2, 4], [0, 0, 0]]),
        ("[[1, 2], i]", [[1, 2], [2, 0]]),
        ('arm == "t"', [1, 0, 1]),
        ("arm[1:] != 'c'", [0, 1]),
        ("sum(X, axis=0)", X.sum(axis=0)),
        ("mean(X, axis=-1)", X.mean(axis=1)),
        ("sd(X, axis=1)", X.std(axis=1, ddof=1)),
        ("min(X, axis=0) + max(v)", X.min(axis=0) + 3),
        ("cumsum(X, axis=0)", X.cumsum(axis=0)),
        ("logsumexp(1000 * X, axis=1)", special.logsumexp(1000 * X, axis=1)),
        ("logsumexp([-inf, -inf])", -np.inf),
        ("softmax(X, axis=0)", special.softmax(X, axis=0)),
        ("len(X) + len(arm)", 5),
        ("where(v > 1, v, -v)", [3, -1, 2]),
    ],
)
def test_expressions_mean_what_they_do_in_numpy(expression, expected):
    np.testing.assert_allclose(value_of(expression, **DATA), expected)


def test_layout_order_and_names_are_free():
    text = "`mass (g)` ~ normal(μ,  # a comment\n   lambda); beta ~ beta(1, 1)\r\n\nμ = 2 * beta; lambda = pi + 1;pi=1"
    model = model_of(text, {"mass (g)": [1, 2]})
    assert log_likelihood_at(model, 0.25) == pytest.approx(stats.norm.logpdf([1, 2], 0.5, 2).sum())


def test_slices_and_quantities_of_the_data_can_be_observed():
    y = np.array([1.0, 2, 5])
    model = model_of("r ~ flat(); w = log(y); w[1:] ~ normal(r * w[:-1], 1); w[0] ~ normal(0, 2)", {"y": y.tolist()})
    expected = stats.norm.logpdf(np.log(y), [0, 0, 0.5 * np.log(2)], [2, 1, 1]).sum()
    assert log_likelihood_at(model, 0.5) == pytest.approx(expected)
    assert model.observed == ["w"]


def test_labels_are_sorted_survive_arithmetic_and_index_by_value():
    data = {"g": [30, 10, 30, 2], "y": [1, 2, 3, 4]}
    model = model_of("z[g] ~ flat(); a = 2 * z; _b = z; d = a[30] - a[2]; mu = a[g]; y ~ normal(mu, 1)", data)
    names = [name for quantity in model.reported for name in quantity.element_names]
    assert names == ["z[2]", "z[10]", "z[30]", "a[2]", "a[10]", "a[30]", "d"]
    assert log_likelihood_at(model, [1, 2, 3]) == pytest.approx(stats.norm.logpdf([1, 2, 3, 4], [6, 4, 6, 2]).sum())


def test_check_describes_the_model():
    result = check(Problem(model="s ~ flat(lower=0); a[arm, N] ~ normal(0, s); v ~ normal(a[arm, 0], 1)", data=DATA))
    assert result.parameters["a"].labels == [["c", "t"], None]
    assert result.parameters["s"].support == "at least 0"
    assert (result.dimension, result.proper, result.observed, result.warnings) == (5, False, ["v"], [])


def test_a_misspelt_observation_draws_a_warning_with_the_nearest_column():
    result = check(Problem(model="m ~ normal(0, 1); hieght ~ normal(m, 1)", data={"height": [1], "age": [2]}))
    assert codes(result) == {"unused_parameter", "no_likelihood"}
    assert "`height`" in result.warnings[0].message


def test_matching_a_labelled_array_by_position_draws_a_warning():
    text = "t[g] ~ normal(0, 1); y ~ normal(t, 1)"
    assert codes(check(Problem(model=text, data={"g": ["b", "a"], "y": [1, 2]}))) == {"labels_by_position"}
    assert not codes(check(Problem(model=text, data={"g": ["a", "b"], "y": [1, 2]})))


@pytest.mark.parametrize(
    ("text", "place", "words"),
    [
        ("slope ~ flat()\nv ~ normal(slop, 1)", (2, 12), "Did you mean `slope`"),
        ("a ~ Normal(0, 1)", (1, 5), "Did you mean `normal`"),
        ("a ~ normal(0, 1\nb ~ flat()", (1, 11), "never closed"),
        ("a ~ normal(0, 1]", (1, 11), "closed by `]`"),
        ("a ~ normal(2 N, 1)", (1, 14), "operator"),
        ("a = 1 +\n 2", (1, 8), "ends too soon"),
        ("a + 1", (1, 5), "needs `~`"),
        ("a = open('f').read()", (1, 14), "'.'"),
        ("a ~ normal(0)", (1, 5), "needs `sigma`"),
        ("a ~ normal(0, sigm=1)", (1, 5), "Did you mean `sigma`"),
        ("a ~ normal(0, -1)", (1, 5), "above 0, but it is -1"),
        ("a ~ gamma(1, 2, scale=3)", (1, 5), "two forms"),
        ("a ~ uniform(2, 1)", (1, 5), "below `upper`"),
        ("a ~ poisson(2)", (1, 1), "too many values"),
        ("a = b; b = a", (1, 1), "cycle"),
        ("a ~ flat()\na ~ flat()", (2, 1), "twice"),
        ("v ~ normal(0, 1); v[1:] ~ normal(0, 2)", (1, 19), "observed twice"),
        ("v = 3", (1, 1), "in the data"),
        ("log(v) ~ normal(0, 1)", (1, 8), "w = log(y)"),
        ("a ~ flat(); w = a * v; w ~ normal(0, 1)", (1, 24), "log_density"),
        ("a = v + i", (1, 7), "(3,) and (2,)"),
        ("v ~ normal(v[:, None], 1)", (1, 1), "shape (3,), but the arguments of `normal` have shape (3, 1)"),
        ("a = X * i", (1, 7), "use `@`. `X` has shape (2, 3)"),
        ("v ~ bernoulli_logit(0)", (1, 5), "bernoulli(logit=...)"),
        ("a = X @ i", (1, 7), "(2, 3) and (2,)"),
        ("a[3] ~ flat(); b = a[v]", (1, 20), "counting starts at 0"),
        ("a = v[:7]", (1, 5), "out of range"),
        ("a = v[0.5]", (1, 5), "whole number"),
        ("a ~ flat(); b = v[a]", (1, 17), "cannot depend on continuous parameters"),
        ("a[arm] ~ flat(); b = a[0]", (1, 22), "not by position"),
        ("a[arm] ~ flat(); b[i] ~ flat(); c = a + b", (1, 39), "labels differ"),
        ("a = arm * 2", (1, 9), "`arm` is text"),
        ("a = max(v, 1)", (1, 5), "`maximum`"),
        ("a = X[:, :, None]", (1, 5), "two dimensions"),
        ("p ~ beta(1, 1); v ~ binomial(2, p)", (1, 17), "row 0 (counting from 0) is 3"),
        ("a ~ normal(0, 1)\nv ~ normal(log(-1 - a^2), 1)", (2, 1), "not finite at any starting point"),
    ],
)
def test_errors_name_the_place_and_the_cause(text, place, words):
    with pytest.raises(InputError) as caught:
        check(Problem(model=text, data=DATA))
    assert words in caught.value.message
    assert (caught.value.pointer, caught.value.place) == ("/model", place)


@pytest.mark.parametrize(
    ("column", "pointer", "words"),
    [
        ([1, None], "/data/y/1", "null"),
        ([1, math.nan], "/data/y/1", "not a finite number"),
        ([[1, 2], [3, math.inf]], "/data/y/1/1", "not a finite number"),
        ([1, 10**400], "/data/y/1", "too large"),
        ([1, "NA"], "/data/y/1", "'NA'"),
        ([[1, 2], [3]], "/data/y/1", "same number"),
        ([[[1]]], "/data/y/0/0", "nested"),
        ([], "/data/y", "empty"),
    ],
)
def test_bad_data_is_refused_only_where_the_model_names_it(column, pointer, words):
    with pytest.raises(InputError, match=words) as caught:
        model_of("y ~ normal(0, 1)", {"y": column})
    assert caught.value.pointer == pointer
    assert model_of("x ~ normal(0, 1)", {"x": 1, "y": column}).observed == ["x"]


@pytest.mark.parametrize(
    ("options", "pointer"),
    [
        ({"keep": ["nu"]}, "/keep/0"),
        ({"observed": ["y"]}, "/observed"),
        ({"start": {"sigm": 1}}, "/start/sigm"),
        ({"start": {"sigma": -1}}, "/start/sigma"),
        ({"start": {"sigma": [1, 2]}}, "/start/sigma"),
    ],
)
def test_options_that_do_not_fit_the_model_are_refused(options, pointer):
    with pytest.raises(InputError) as caught:
        check(Problem(model="sigma ~ exponential(1); v ~ normal(0, sigma)", data=DATA, **options))
    assert caught.value.pointer == pointer


def test_a_start_rescues_a_density_that_is_finite_only_far_away():
    problem = {"model": "a ~ flat(); y ~ uniform(a - 1, a + 1)", "data": {"y": 12345.0}}
    with pytest.raises(InputError, match="`start`"):
        check(Problem(**problem))
    assert check(Problem(**problem, start={"a": 12345.5})).dimension == 1


def test_comparing_with_text_that_no_row_has_draws_a_warning():
    result = check(Problem(model='b ~ normal(0, 1); v ~ normal(b * (arm == "T"), 1)', data=DATA))
    assert codes(result) == {"absent_label"}
    assert "Did you mean `t`" in result.warnings[0].message
