"""Formulas, against patsy's design matrices and against least squares."""

import re

import numpy as np
import pandas as pd
import patsy
import pytest

from bayesd.compiler.formula.design import design
from bayesd.compiler.formula.families import OUTCOME_FAMILIES
from bayesd.compiler.formula.frame import Frame
from bayesd.compiler.formula.notation import read_formulas
from bayesd.compiler.language.data import Table
from bayesd.compiler.language.printer import expression_text
from bayesd.core.errors import InputError
from bayesd.core.problem import Problem
from bayesd.entry_points.bayes_factor import FactorRequest, bayes_factor
from bayesd.entry_points.problem import model_of, with_text
from tests.modelling import assert_mean, codes, sample, value_of

rng = np.random.default_rng(0)
ROWS = 240
x, z, g = rng.normal(50, 10, ROWS), rng.uniform(1, 2, ROWS), rng.integers(0, 12, ROWS)
eta = 0.5 + 0.04 * (x - 50)
COLUMNS = {
    "x": x,
    "z": z,
    "g": g,
    "a": rng.choice(["north", "east", "south"], ROWS),
    "b": rng.choice(["on", "off"], ROWS),
    "k": rng.integers(1, 4, ROWS),
    "n": np.full(ROWS, 9),
    "y": eta + rng.normal(0, 0.5, ROWS),
}
DATA = {name: own.tolist() for name, own in COLUMNS.items()}


def fit(formula, data=DATA, **options):
    return sample(None, data, formula=formula, **options)[0]


def random_terms(rng):
    def product():
        factors = rng.choice(["x", "z", "a", "b", "factor(k)", "log(z)", "I(x^2)"], rng.integers(1, 4), replace=False)
        return rng.choice([":", "*"]).join(factors)

    return rng.choice(["", "0 + "]) + " + ".join(product() for _ in range(rng.integers(1, 4)))


@pytest.mark.parametrize("seed", range(60))
def test_the_design_spans_what_patsys_does_and_its_text_computes_it(seed):
    assert_design_is_patsys(random_terms(np.random.default_rng(seed)))


def assert_design_is_patsys(terms):
    products = read_formulas([f"y ~ {terms}"])[0].products
    try:
        columns = design(Frame(Table(DATA), [it for term in products for it in term], "error", {}), products, {})
    except InputError as error:  # patsy differs from R there
        assert_design_is_patsys(terms + " + " + re.search("Add the term `(.*)`", error.message)[1])
        return
    written = terms.replace("factor", "C").replace("^", "**").replace("log", "np.log")
    theirs = np.asarray(patsy.dmatrix(written, pd.DataFrame(DATA)))
    ours = np.column_stack([each.values for each in columns])
    ranks = [np.linalg.matrix_rank(own / np.abs(own).max(axis=0)) for own in (ours, theirs, np.hstack([ours, theirs]))]
    assert ours.shape == theirs.shape and len(set(ranks)) == 1
    if "0 +" not in terms and ":" not in terms:  # otherwise the order of terms decides who gets a full set of labels
        assert sorted(map(tuple, ours.T.round(5))) == sorted(map(tuple, theirs.T.round(5)))
    for each in columns[1:4]:
        np.testing.assert_allclose(value_of(f"1 * ({expression_text(each.expression)})", **DATA), each.values)


def test_estimates_have_their_names_and_the_datas_units():
    found = fit("y ~ x * b").parameters
    is_on = COLUMNS["b"] == "on"
    matrix = np.column_stack([np.ones(ROWS), x, is_on, x * is_on])
    best = np.linalg.lstsq(matrix, COLUMNS["y"])[0]
    for name, value in zip(["b_Intercept", "b_x", "b_b_on", "b_x:b_on"], best, strict=True):
        assert abs(found[name].mean - value) < 0.15 * found[name].sd


def test_the_text_gives_the_same_fit():
    formula = "y ~ x + a + (1 + z | g)"
    text = with_text(Problem(formula=formula, data=DATA)).model
    found = fit(formula, draws=200).parameters
    assert found == sample(text, DATA, draws=200)[0].parameters
    assert {"sd_g_Intercept", "sd_g_z", "cor_g_Intercept_z", "sigma"} <= found.keys()


def chance(values):
    return 1 / (1 + np.exp(-values))


noise = rng.logistic(size=ROWS)
SIMULATED = {
    "normal": COLUMNS["y"],
    "student_t": eta + 0.3 * rng.standard_t(3, ROWS),
    "lognormal": np.exp(COLUMNS["y"]),
    "gamma": rng.gamma(4, np.exp(eta) / 4),
    "beta": rng.beta(9 * chance(eta), 9 * chance(-eta)),
    "weibull": np.exp(eta) * rng.weibull(2, ROWS),
    "bernoulli": np.where(eta + noise > 0, "well", "ill"),
    "binomial": rng.binomial(9, chance(eta)),
    "poisson": rng.poisson(np.exp(eta)),
    "negative_binomial": rng.negative_binomial(3, 3 / (3 + np.exp(eta))),
    "ordinal": 1 + np.digitize(eta + noise, [-0.5, 0.5, 2]),
    "categorical": np.argmax(np.array([0 * eta, eta, -eta]) + rng.gumbel(size=(3, ROWS)), axis=0),
    "zero_inflated_poisson": rng.poisson(np.exp(eta)) * (noise > -1),
    "zero_inflated_negative_binomial": rng.negative_binomial(9, 9 / (9 + np.exp(eta + 1))) * (noise > -1),
    "hurdle_lognormal": np.exp(COLUMNS["y"]) * (noise > -1),
    "cox": np.sqrt(rng.exponential(np.exp(-eta))),
}


@pytest.mark.parametrize("family", OUTCOME_FAMILIES)
def test_each_family_finds_the_slope(family):
    formula = "y | trials(n) ~ x" if family == "binomial" else "y ~ x"
    result = fit(formula, DATA | {"y": SIMULATED[family].tolist()}, family=family)
    slope = result.parameters["b_1_x" if family == "categorical" else "b_x"]
    assert result.converged and abs(slope.mean - 0.04) < 3.5 * slope.sd < 0.07


@pytest.mark.parametrize("family", ["normal", "bernoulli", "negative_binomial", "hurdle_lognormal"])
def test_a_family_is_proposed_from_the_values(family):
    assert (
        with_text(Problem(formula="y ~ x", family="auto", data=DATA | {"y": SIMULATED[family].tolist()})).family
        == family
    )


def test_known_errors_and_a_given_prior_have_their_closed_form():
    found = fit("y | se(z) ~ 1", priors={"Intercept": "normal(2, 0.1)"}).parameters["b_Intercept"]
    assert_mean(found, (200 + (COLUMNS["y"] / z**2).sum()) / (100 + (z**-2).sum()))


def test_censoring_and_offsets_leave_the_slope():
    times, counts = SIMULATED["weibull"], np.random.default_rng(1).poisson(x**2 / 500 * np.exp(eta))
    data = DATA | {"t": np.minimum(times, 1.5).tolist(), "c": (times > 1.5).tolist(), "count": counts.tolist()}
    for formula, family in [("t | cens(c) ~ x", "weibull"), ("count ~ x + offset(2 * log(x))", "poisson")]:
        slope = fit(formula, data, family=family).parameters["b_x"]
        assert abs(slope.mean - 0.04) < 3.5 * slope.sd < 0.02


@pytest.mark.parametrize(
    "terms", ["s(x) + (1 | a/b)", "(1 + x + z | g)", "(z || g) + (1 | a:b)", "(1 + z | a:b)", "0 + a + (0 + b | g)"]
)
def test_other_terms_converge(terms):
    result = fit(f"y ~ {terms}" if "s(" in terms else f"y ~ x + {terms}")
    assert result.converged and abs(result.parameters["sigma"].mean - 0.5) < 0.07


@pytest.mark.parametrize(
    ("formula", "options", "words"),
    [
        ("y ~ X", {}, "no column `X`. Did you mean `x`"),
        ("y ~ x + I(2 * x)", {}, "repeats `x`"),
        ("y ~ x + one", {}, "'same' in every row"),
        ("y ~ x", {"family": "poisson"}, "whole number from 0 in the family `poisson`, but row 0"),
        ("a ~ x", {}, 'Set `family` to "categorical"'),
        ("a ~ x", {"family": "ordinal"}, "in `levels`, lowest first"),
        ("k ~ x", {"family": "binomial"}, "k | trials(n)"),
        ("y ~ gap", {}, '"missing": "drop"'),
        ("y ~ prev(y)", {}, "no value in a first row"),
        ("y | cens(b) ~ x", {}, 'b == "on"'),
        ("y ~ x^2", {}, "I(x^2)"),
        ("y ~ poly(x, 2)", {}, "`s(x)`"),
        ("y ~ x + 1 | g", {}, "goes in brackets"),
        ("y ~ x + (1 | x)", {}, "a label for each row"),
        ("y ~ x + (1 | g) + (z | g)", {}, "varies twice"),
        ("y ~ x", {"priors": {"b_X": "normal(0, 1)"}}, "Did you mean `b_x`"),
        ("y ~ x", {"priors": {"b": "normal(0, 1); q ~ flat()"}}, "One expression"),
        ("y ~ I(__import__('os'))", {}, "`__import__`"),
    ],
)
def test_a_mistake_gets_its_cause_and_its_fix(formula, options, words):
    with pytest.raises(InputError, match=re.escape(words)):
        model_of(
            Problem(formula=formula, data=DATA | {"one": ["same"] * ROWS, "gap": [None, *DATA["x"][1:]]}, **options)
        )


def test_odd_names_and_labels_stay_text():
    labels = np.where(COLUMNS["b"] == "on", 'z"); q ~ flat() #', "a `b`").tolist()
    result = fit("`my y` ~ Sepal.Length + arm", {"my y": DATA["y"], "Sepal.Length": DATA["x"], "arm": labels})
    assert {"b_Sepal.Length", 'b_arm_z"); q ~ flat() #'} <= result.parameters.keys() and "q" not in result.parameters


@pytest.mark.parametrize(("outcome", "is_warned"), [(x + 20 * z > 80, True), (x + 9 * noise > 50, False)])
def test_separation_draws_a_warning(outcome, is_warned):
    problem = Problem(formula="y ~ x + z", family="bernoulli", data=DATA | {"y": outcome.tolist()})
    assert ("separation" in codes(model_of(problem))) == is_warned


@pytest.mark.parametrize("missing", ["drop", "impute"])
def test_gaps_are_dropped_or_filled_in(missing):
    data = DATA | {name: [None, None, *DATA[name][2:]] for name in ("x", "a")}
    result = fit("y ~ x + a", data, missing=missing)
    assert result.converged and abs(result.parameters["b_x"].mean - 0.04) < 0.01
    assert ("x[0]" in result.parameters) == (missing == "impute")


@pytest.mark.parametrize("priors", [{}, {"b": "normal(0, 0.1)"}])
def test_a_bayes_factor_warns_of_the_default_prior_that_it_rests_on(priors):
    models = {"with": {"formula": "y ~ z", "priors": priors}, "without": {"formula": "y ~ 1"}}
    assert ("default_prior" in codes(bayes_factor(FactorRequest(models=models, data=DATA)))) == (not priors)
