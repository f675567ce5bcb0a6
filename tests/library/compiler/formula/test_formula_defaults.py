"""What a formula does unless told otherwise: its priors, its labels and its imputation."""

import re

import numpy as np
import pytest
from scipy import special, stats

from bayesd.compiler.formula.translation import translate
from bayesd.compiler.language.parser import parse
from bayesd.compiler.language.printer import statement_text
from bayesd.core.errors import InputError
from bayesd.core.problem import Problem
from bayesd.entry_points.check import check
from bayesd.entry_points.fit import fit
from bayesd.entry_points.savage_dickey import SavageDickeyRequest, savage_dickey
from bayesd.inference.evidence.from_chains import savage_dickey_from_chains
from bayesd.inference.fitting.schema import FitRequest
from benchmarks.random_formulas import outcomes_of
from tests.modelling import assert_mean, codes, finished_job, log_likelihood_at, model_of, sample

rng = np.random.default_rng(3)
ROWS = 200
year, x, g = rng.integers(2000, 2020, ROWS), rng.normal(size=ROWS), np.arange(ROWS) % 20
arm, treated, noise = rng.choice(["control", "new"], ROWS), rng.random(ROWS) < 0.5, rng.normal(size=ROWS)
is_new = arm == "new"
y = 0.3 * (year - 2010) + 0.9 * (year - 2010) * is_new + noise
COLUMNS = {"year": year, "x": x, "g": g, "arm": arm, "treated": treated, "y": y}


def data_with(**columns):
    return {name: np.asarray(column).tolist() for name, column in (COLUMNS | columns).items()}


def checked(formula, family=None, options=None, **columns):
    return check(Problem(formula=formula, family=family, data=data_with(**columns), **options or {}))


def sampled(formula, options=None, **columns):
    result = sample(None, data_with(**columns), formula=formula, **options or {})[0]
    assert result.converged
    return result.parameters


def assert_least_squares(found, outcome, **columns):
    best = np.linalg.lstsq(np.column_stack([np.ones(ROWS), *columns.values()]), outcome)[0]
    for name, value in zip(columns, best[1:], strict=True):
        assert abs(found[f"b_{name}"].mean - value) < 0.15 * found[f"b_{name}"].sd


@pytest.mark.parametrize("seed", range(8))
def test_a_random_formula_agrees_with_patsy_maximum_likelihood_and_its_invariances(seed):
    assert set(outcomes_of(seed)[1].values()) == {"ok"}


@pytest.mark.parametrize("priors", [{}, {"b_year:arm_new": "normal(1, 3)"}, {"b_Intercept": "normal(0, 5000)"}])
def test_an_interaction_far_from_zero_is_not_shrunk(priors):
    found = sampled("y ~ year * arm", {"priors": priors})
    assert_least_squares(found, y, **{"year": year, "arm_new": is_new, "year:arm_new": year * is_new})


def test_a_power_and_nearly_collinear_columns_are_not_shrunk():
    curve = -0.2 * (year - 2010) ** 2 + noise
    assert_least_squares(sampled("y ~ year + I(year^2)", y=curve), curve, **{"year": year, "I(year^2)": year**2})
    after = 10 * x + y / 10
    assert_least_squares(sampled("y ~ x + after", y=y + noise, after=after), y + noise, x=x, after=after)


def test_a_large_offset_does_not_pull_the_slope():
    assert_least_squares(sampled("y ~ x + offset(500 * x)"), y - 500 * x, x=x)


def test_group_slopes_do_not_depend_on_the_origin():
    slopes = np.random.default_rng(0).normal(0, 0.4, 20)
    outcome = slopes[g] * (year - 2010) + noise
    far, near = (sampled("y ~ year + (1 + year | g)", y=outcome, year=own) for own in (year, year - 2010))
    first, second = far["sd_g_year"], near["sd_g_year"]
    assert abs(first.mean - second.mean) < 4.5 * np.hypot(first.mcse, second.mcse)
    assert abs(first.mean - slopes.std(ddof=1)) < first.sd
    assert far["cor_g_Intercept_year"].mean < -0.999 and abs(near["cor_g_Intercept_year"].mean) < 0.5


def test_a_prior_for_a_scale_or_correlation_is_one_for_that_very_quantity():
    for priors, name in [({"sd": "normal(0, 1)"}, "sd_g_Intercept"), ({"cor": "normal(0, 1)"}, "cor_g_Intercept_year")]:
        assert name in checked("y ~ year + (1 + year | g)", options={"priors": priors}).parameters


@pytest.mark.parametrize("prior", ["normal(0, 5)", "uniform(-9, 9)", "truncated(student_t(3, 0, 5), lower=-9)"])
def test_a_prior_on_cutpoints_holds_at_the_means(prior):
    rating = np.digitize(0.13 * (year - 2010) + np.random.default_rng(0).logistic(size=ROWS), [-1, 0, 1])
    options = {"family": "ordinal", "priors": {"Intercept": prior}}
    far, near = (sampled("y ~ year", options, y=rating, year=own)["b_year"] for own in (year, year - year.mean()))
    assert abs(far.mean - near.mean) < 4.5 * np.hypot(far.mcse, near.mcse) and abs(far.mean - 0.13) < 3 * far.sd


@pytest.mark.parametrize(
    ("no", "yes", "options", "event"),
    [
        (["no"], ["Yes"], {}, "Yes"),
        (["no", "NO"], ["yes"] * 9 + ["Yes"], {}, "yes"),
        (["alive"], ["Dead"], {}, "Dead"),
        (["false"], ["TRUE"], {}, "TRUE"),
        (["Yes", "yes", "yes"], ["no"], {"levels": ["YES", "No"]}, "no"),
        ([2], [1], {"levels": {"y": [2, 1]}}, 1),
        ([True], [False], {"levels": [True, False]}, False),
    ],
)
def test_the_event_is_the_second_label_whatever_its_letter_case(no, yes, options, event):
    happened = x + noise > 0
    labels = np.where(happened, np.resize(yes, ROWS), np.resize(no, ROWS))
    found = fit(FitRequest(formula="y ~ x", family="auto", data=data_with(y=labels), **options))
    plain = fit(FitRequest(formula="y ~ x", family="bernoulli", data=data_with(y=1 * happened)))
    assert (found.event, type(found.event)) == (event, type(event))
    assert found.parameters["b_x"].estimate == pytest.approx(plain.parameters["b_x"].estimate, rel=1e-6)


@pytest.mark.parametrize(
    ("terms", "options", "names", "reference"),
    [
        ("treated", {}, "Intercept treated", {"treated": False}),
        ("0 + treated", {}, "treated_false treated_true", {"treated": False}),
        ("treated/x", {}, "Intercept treated treated_false:x treated_true:x", {"treated": False}),
        ("treated", {"levels": {"treated": [True, False]}}, "Intercept treated_false", {"treated": True}),
        ("0 + I(x > 0)", {}, "I(x>0)_false I(x>0)_true", {"I(x>0)": False}),
        ("drug", {}, "Intercept drug_Drug", {"drug": "control"}),
        ("smokes", {}, "Intercept smokes_yes", {"smokes": "No"}),
        ("dose", {"levels": {"dose": [10, 99, 0, 5]}}, "Intercept dose_0 dose_5", {"dose": 10}),
        ("(x - 1)", {}, "x", {}),
        ("x - (year - 1) + (0 + g)", {}, "x g", {}),
        ("(1 + x):arm", {}, "Intercept x:arm_control x:arm_new", {"arm": "control"}),
        ("(1 + x) * arm", {}, "Intercept x arm_new x:arm_new", {"arm": "control"}),
    ],
)
def test_terms_are_coded_as_in_r(terms, options, names, reference):
    smokes = np.where(treated, np.resize(["yes", "yes", "YES"], ROWS), "No")
    found = checked(
        f"y ~ {terms}", None, options, drug=np.where(is_new, "Drug", "control"), dose=g % 3 * 5, smokes=smokes
    )
    assert {name[2:] for name in found.parameters | found.derived if name.startswith("b_")} == set(names.split())
    assert found.reference == reference


def test_labels_that_differ_only_in_case_draw_a_warning():
    assert codes(checked("y ~ arm", arm=np.resize(["new", "New", "old"], ROWS))) == {"similar_labels"}


def test_an_array_is_in_alphabetical_order_unless_levels_are_given():
    text, data = "a[g] ~ normal(0, 1); b[per(k, g)] ~ normal(0, 1)", {"g": ["b", "C", "a"], "k": [1, 2, 3]}
    for levels, order in [(None, ("a", "b", "C")), ({"g": ["C", "a", "b"]}, ("C", "a", "b"))]:
        assert [it.axes[0].labels for it in model_of(text, data, levels=levels).parameters] == [order, order]


TIMES, ENDED = np.exp(x / 2), noise > -0.5
WEIBULL = stats.weibull_min(1.3, scale=np.exp(0.2))
RIGHT_CENSORED = np.where(ENDED, WEIBULL.logpdf(TIMES), WEIBULL.logsf(TIMES)).sum()
KIND = np.resize([0, 1, -1, 2], ROWS)
OF_EACH_KIND = np.choose(
    KIND + 1,
    [
        WEIBULL.logcdf(TIMES),
        WEIBULL.logpdf(TIMES),
        WEIBULL.logsf(TIMES),
        np.log(WEIBULL.cdf(2 * TIMES) - WEIBULL.cdf(TIMES)),
    ],
).sum()


@pytest.mark.parametrize(
    ("outcome", "status", "expected"),
    [
        ("Surv(t, s)", 1 * ENDED, RIGHT_CENSORED),
        ("Surv(t, s)", 1 + ENDED, RIGHT_CENSORED),
        ("Surv(time = t, event = s)", ENDED, RIGHT_CENSORED),
        ("Surv(t, s)", np.where(ENDED, "Yes", "no"), RIGHT_CENSORED),
        ("Surv(t, s)", np.ones(ROWS), WEIBULL.logpdf(TIMES).sum()),
        ("Surv(t / 2, t, s)", 1 + ENDED, RIGHT_CENSORED - WEIBULL.logsf(TIMES / 2).sum()),
        ("t | cens(s)", ~ENDED, RIGHT_CENSORED),
        ("t | cens(s, 2 * t)", KIND, OF_EACH_KIND),
        ("t | cens(s, 2 * t)", np.array(["left", "none", "right", "interval"])[KIND + 1], OF_EACH_KIND),
        ("t | cens(s) + trunc(lb = 0.1)", ~ENDED, RIGHT_CENSORED - ROWS * WEIBULL.logsf(0.1)),
    ],
)
def test_censoring_is_read_as_in_r(outcome, status, expected):
    data = data_with(t=TIMES, s=status)
    model = model_of(translate(Problem(formula=f"{outcome} ~ 1", family="weibull", data=data)).model, data)
    assert log_likelihood_at(model, 0.2, 1.3) == pytest.approx(expected, rel=1e-10)


@pytest.mark.parametrize(
    ("formula", "columns", "words"),
    [
        ("y | cens(treated) + cens(treated) ~ 1", {}, "`cens` is given twice"),
        ("y | cens(s) ~ 1", {"s": 1 + ENDED}, "write `Surv(time, status)`"),
        ("Surv(y, arm) ~ 1", {}, "`Surv` takes 0 and 1"),
        ("Surv(y, s) ~ 1", {"s": g % 3}, "`Surv` takes 0 and 1"),
        ("y ~ x - offset(year)", {}, "cannot be subtracted"),
        ("y ~ x:year + x:arm", {}, "Add the term `x`"),
        ("y ~ x + year + I(x - year)", {}, "repeats `x`, `year`"),
        ("y ~ x", {"x": np.append(1e155, x[1:])}, "change the column's units"),
        ("y ~ x", {"x": 1e-310 * x}, "change the column's units"),
        ("y ~ x", {"y": 1e155 * y}, "change the column's units"),
        ("y ~ x:year", {"x": 1e50 * x, "year": 1e50 * year}, "`x:year` reaches"),
    ],
)
def test_what_has_no_right_answer_is_refused(formula, columns, words):
    with pytest.raises(InputError, match=re.escape(words)):
        checked(formula, **columns)


@pytest.mark.parametrize("extreme", [1e155, 1e59, 1e-59, 1e-310, -1e308])
@pytest.mark.parametrize("is_whole_column", [True, False])
@pytest.mark.parametrize(
    "formula", ["v ~ x", "y ~ v * x", "y ~ s(v)", "y | se(v) ~ 1", "y ~ offset(v)", "y ~ x + (1 + v | g)"]
)
def test_an_extreme_number_is_fitted_or_refused(formula, extreme, is_whole_column):
    values = extreme * special.expit(noise) if is_whole_column else np.append(extreme, TIMES[1:])
    for family, link in [("normal", "identity"), ("normal", "inverse"), ("gamma", "log")]:
        try:
            assert checked(formula, family, {"link": link}, v=values, y=TIMES).dimension
        except InputError as error:
            assert error.pointer in ("/formula", "/model")


def test_overdispersed_counts_are_not_taken_for_poisson():
    assert checked("y ~ x", "auto", y=rng.negative_binomial(1, 0.1, ROWS)).family == "negative_binomial"


def with_nulls(values, is_missing):
    return np.where(is_missing, None, values)


def test_imputation_knows_that_groups_differ():
    own = np.random.default_rng(1)
    dose, is_missing = own.normal(0, 4, 20)[g] + x, own.random(ROWS) < 0.35
    outcome = dose + own.normal(0, 3, 20)[g] + 0.5 * noise
    slope = sampled("y ~ x + (1 | g)", {"missing": "impute"}, y=outcome, x=with_nulls(dose, is_missing))["b_x"]
    assert abs(slope.mean - 1) < 3 * slope.sd < 0.2


@pytest.mark.parametrize("kind", [float, bool, str])
def test_a_predictor_that_is_constant_within_groups_stays_so(kind):
    own = np.random.default_rng(1)
    size = own.normal(0, 1, 20) if kind is float else 1.0 * (own.random(20) < 0.5)
    sent = {float: size, bool: size > 0, str: np.where(size, "large", "empty")}[kind][g]
    outcome = 6 * size[g] + own.normal(0, 0.5, 20)[g] + noise
    is_missing = (own.random(ROWS) < 0.3) | (g == 7)
    found = sampled("y ~ size + (1 | g)", {"missing": "impute"}, y=outcome, size=with_nulls(sent, is_missing))
    slope, imputed = found["b_size_large" if kind is str else "b_size"], found["size_by_g[7]"]
    assert abs(slope.mean - 6) < 3 * slope.sd < 1.2
    assert abs(imputed.mean - size[7]) < 0.3 and not any(name.startswith("size[") for name in found)


DESIGN = np.column_stack([x, x + noise / 10, year])
CENTRED = DESIGN - DESIGN.mean(axis=0)
COV = 4 * np.linalg.inv(CENTRED.T @ CENTRED / ROWS)
JOINT = "[a, b, c] ~ g_prior(X, 2)"


def test_a_g_prior_has_zellners_covariance_and_conditionals():
    point, data = np.array([0.3, -1, 0.2]), data_with(X=DESIGN, w=DESIGN[:, 1])
    both = stats.multivariate_normal(cov=COV).logpdf(point)
    given_c = both - stats.norm(0, np.sqrt(COV[2, 2])).logpdf(0.2)
    for text, options, expected in [
        (JOINT, {}, both),
        (JOINT, {"fixed": {"c": 0.2}}, given_c),
        ("[a, b] ~ g_prior([x, w, year], 2, given=[0.2])", {}, given_c),
    ]:
        model = model_of(text, data, **options)
        assert model.evaluate([model.log_prior], point[None, : model.dimension])[0] == pytest.approx(expected)


def test_a_name_that_is_declared_with_others_is_a_parameter_like_any():
    outcome, text = 0.2 * x + noise, JOINT + "; y ~ normal((X - mean(X, axis=0)) @ [a, b, c], 1)"
    data, posterior = data_with(X=DESIGN, y=outcome), np.linalg.inv(np.linalg.inv(COV) + CENTRED.T @ CENTRED)
    mean = posterior @ CENTRED.T @ outcome
    exact = stats.norm(mean[2], np.sqrt(posterior[2, 2])).logpdf(0) - stats.norm(0, np.sqrt(COV[2, 2])).logpdf(0)
    job = finished_job(text, data, start={"b": 1})
    assert job.result["names"] == ["a", "b", "c"]
    assert_mean(sample(text, data)[0].parameters["b"], mean[1])
    for found in (
        savage_dickey(SavageDickeyRequest(model=text, data=data, at={"c": 0})),
        savage_dickey_from_chains(job.model, job.points, {"c": 0}),
    ):
        assert found.log_bayes_factor == pytest.approx(exact, abs=4.5 * found.error + 1e-6)


@pytest.mark.parametrize(
    "text",
    [
        "a = -x^2 - (b - c) * (d / e) / (f * g) + (-x)^-2^y + (a^b)^c",
        "`a b` = not (x < y < 3) == (z or w and not v)",
        "[a, `not`] ~ f(X[1:, None] @ [1e-07, 2.5][::2], g='say \"no\"')",
    ],
)
def test_the_printer_writes_what_was_parsed(text):
    assert statement_text(parse(text)[0]) == text
