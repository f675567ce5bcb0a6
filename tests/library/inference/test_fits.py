"""Fits against closed forms, SciPy's optimisers and NIST's certified values."""

import math

import numpy as np
import pytest
from scipy import optimize, special, stats

from bayesd.core.errors import InputError
from bayesd.entry_points.fit import fit, run_fit
from bayesd.execution.runtime import Runtime
from bayesd.inference.fitting.objective import Objective
from bayesd.inference.fitting.schema import FitJobRequest, FitRequest
from tests.modelling import codes, differences

RNG = np.random.default_rng(4)
X = np.linspace(0, 5, 30)
Y = 1.5 + 0.7 * X + RNG.normal(0, 0.4, 30)
LINE = {"x": X.tolist(), "y": Y.tolist()}
DESIGN = np.column_stack([np.ones(30), X])


def fitted(text, data=None, **options):
    return fit(FitRequest(model=text, data=data or {}, **options))


def test_a_line_has_the_errors_evidence_and_chi_squared_of_linear_algebra():
    result = fitted("b[2] ~ normal(0, 3); end = b[0] + 5 * b[1]; y ~ normal(b[0] + b[1] * x, 0.4)", LINE)
    precision = DESIGN.T @ DESIGN / 0.16 + np.eye(2) / 9
    covariance = np.linalg.inv(precision)
    mean = covariance @ DESIGN.T @ Y / 0.16
    assert (result.valid, result.warnings, result.names) == (True, [], ["b[0]", "b[1]"])
    np.testing.assert_allclose(result.gaussian.mean, mean, rtol=1e-9)
    np.testing.assert_allclose(result.covariance, covariance, rtol=1e-9)
    assert result.parameters["b[1]"].conditional_error == pytest.approx(precision[1, 1] ** -0.5)
    assert result.parameters["end"].error == pytest.approx(math.sqrt([1, 5] @ covariance @ [1, 5]))
    evidence = stats.multivariate_normal(cov=9 * DESIGN @ DESIGN.T + 0.16 * np.eye(30)).logpdf(Y)
    assert result.log_evidence == pytest.approx(evidence)
    squares = np.square((Y - DESIGN @ mean) / 0.4).sum()
    assert (result.chi_squared.value, result.chi_squared.p_value) == pytest.approx(
        (squares, stats.chi2.sf(squares, 28))
    )


@pytest.mark.parametrize("unit", [1e-9, 1, 1e9])
def test_units_and_an_unknown_sigma_cost_no_accuracy(unit):
    data = {"x": (X + 1e6).tolist(), "y": (Y * unit).tolist()}
    result = fitted("a ~ flat(); b ~ flat(); s ~ flat(lower=0); y ~ normal(a + b * x, s)", data)
    coefficients, (squares,), *_ = np.linalg.lstsq(DESIGN, Y)
    sigma = math.sqrt(squares / 30)
    slope, scale = result.parameters["b"], result.parameters["s"]
    assert (slope.estimate / unit, scale.estimate / unit) == pytest.approx((coefficients[1], sigma), rel=1e-6)
    assert slope.error / unit == pytest.approx(sigma / (X.std() * math.sqrt(30)), rel=1e-5)
    assert scale.error / unit == pytest.approx(sigma / math.sqrt(60), rel=1e-5)


@pytest.mark.parametrize("shift", [0, 1e6])
def test_logistic_regression_agrees_with_newtons_method(shift):
    outcomes = (np.random.default_rng(1).random(30) < special.expit(X - 2.5)) * 1
    best = optimize.root(lambda b: DESIGN.T @ (outcomes - special.expit(DESIGN @ b)), [0, 0], tol=1e-13).x
    p = special.expit(DESIGN @ best)
    error = np.linalg.inv(DESIGN.T * (p * (1 - p)) @ DESIGN)[1, 1] ** 0.5
    data = {"x": (X + shift).tolist(), "k": outcomes.tolist()}
    slope = fitted("a ~ flat(); b ~ flat(); k ~ bernoulli(logit=a + b * x)", data).parameters["b"]
    assert (slope.estimate, slope.error) == pytest.approx((best[1], error), rel=1e-5)


@pytest.mark.parametrize("start", [{"b1": 1, "b2": 1}, {"b1": 100, "b2": 0.75}, {}])
def test_nists_boxbod_is_found_from_a_poor_start_or_none(start):
    data = {"x": [1, 2, 3, 5, 7, 10], "y": [109, 149, 149, 191, 213, 224]}
    result = fitted("b1 ~ flat(); b2 ~ flat(); y ~ normal(b1 * (1 - exp(-b2 * x)), 17.088)", data, start=start)
    assert result.gaussian.mean == pytest.approx([213.80940889, 0.54723748542], rel=1e-7)


def test_no_jacobian_leaks_into_shares_or_matrices():
    counts = np.array([10, 30, 60])
    shares = fitted("p[3] ~ dirichlet(1); n ~ multinomial(p)", {"n": counts.tolist()})
    p = counts / 100
    np.testing.assert_allclose(shares.gaussian.mean, p, rtol=1e-7)
    np.testing.assert_allclose(shares.covariance, (np.diag(p) - np.outer(p, p)) / 100, rtol=1e-6)
    rows = np.column_stack([X, Y])
    matrix = fitted("C ~ inv_wishart(4, eye(2)); r ~ multi_normal(0, C)", {"r": rows.tolist()})
    np.testing.assert_allclose(matrix.gaussian.mean, ((np.eye(2) + rows.T @ rows) / 37).ravel(), rtol=1e-6)


def test_bounds_that_depend_on_parameters_and_fixed_elements():
    text = "a ~ flat(); b[2] ~ flat(lower=a); y ~ normal([a, b[0], b[1]], [1, 2, 3])"
    result = fitted(text, {"y": [1, 20, 30]}, fixed={"b[1]": 40})
    assert result.names == ["a", "b[0]"]
    np.testing.assert_allclose(result.covariance, np.diag([1, 4]), atol=1e-7)
    assert [result.parameters[name].estimate for name in ("a", "b[0]", "b[1]")] == pytest.approx([1, 20, 40])


def test_profile_intervals_are_where_the_likelihood_ratio_says():
    result = fitted("r ~ flat(lower=0); mean_wait = 1 / r; k ~ poisson(r)", {"k": 3}, profile=True)

    def excess(rate):
        return stats.poisson.logpmf(3, 3) - stats.poisson.logpmf(3, rate) - stats.chi2.ppf(0.95, 1) / 2

    ends = np.array([optimize.brentq(excess, 0.01, 3), optimize.brentq(excess, 3, 30)])
    assert result.parameters["r"].profile_interval == pytest.approx(ends, rel=1e-4)
    assert result.parameters["mean_wait"].profile_interval == pytest.approx(1 / ends[::-1], rel=1e-4)
    assert "near_bound" in codes(result)


def test_a_profile_refits_the_others_and_stops_at_a_bound():
    result = fitted("m ~ flat(); s ~ flat(lower=0); y ~ normal(m, s)", LINE, profile=True)
    reach = Y.std() * math.sqrt(math.expm1(stats.chi2.ppf(0.95, 1) / 30))
    assert result.parameters["m"].profile_interval == pytest.approx((Y.mean() - reach, Y.mean() + reach), rel=1e-5)
    bounded = fitted("m ~ flat(lower=0); y ~ normal(m, 1)", {"y": 1}, profile=True)
    assert bounded.parameters["m"].profile_interval == pytest.approx((0, 2.959964), abs=1e-4)


def test_modes_are_weighed_by_their_mass():
    text = "m ~ normal(1, 5); y ~ normal(m^2, 0.5)"
    result = fitted(text, {"y": 25}, modes=3)
    weights = stats.norm.pdf([5, -5], 1, 5)
    assert [mode.mean[0] for mode in result.modes] == pytest.approx([5, -5], abs=0.01)
    assert [mode.weight for mode in result.modes] == pytest.approx(weights / weights.sum(), abs=1e-3)
    assert result.log_evidence == pytest.approx(math.log(weights.sum() / 10), abs=1e-3)


@pytest.mark.parametrize(
    ("text", "code", "culprit"),
    [
        ("m ~ flat(upper=0); y ~ normal(m, 1)", "at_bound", "`m`"),
        ("p ~ uniform(0, 1); k = 0; k ~ binomial(5, p)", "at_bound", "`p`"),
        ("m ~ flat(); s ~ flat(lower=0); y[0] ~ normal(m, s)", "at_bound", "`s`"),
        ("p[3] ~ dirichlet(1); n = [0, 2, 3]; n ~ multinomial(p)", "at_bound", "`p`"),
        ("a ~ flat(); b ~ flat(); c ~ flat(); y ~ normal(a + b + c * x, 0.4)", "singular", "`a`, `b`."),
        ("a ~ flat(); b ~ flat(); y ~ normal(a * b * x, 1)", "singular", "`a`, `b`."),
        ("a ~ flat(); b ~ flat(); k = x > 2; k ~ bernoulli(inv_logit(a * b))", "singular", "`a`, `b`."),
        ("a ~ flat(); b ~ flat(); y ~ normal(a, 1); c = b", "singular", "`b`"),
        ("b ~ flat(); k = x > 2; k ~ bernoulli(logit=b * (x - 2))", "singular", "`b`"),
        ("a ~ flat(); target += a", "not_converged", "start"),
        ("top ~ flat(lower=0); y ~ uniform(0, top)", "not_converged", "wall"),
    ],
)
def test_an_invalid_fit_says_why_and_gives_no_errors(text, code, culprit):
    result = fitted(text, LINE)
    assert not result.valid
    assert culprit in {warning.code: warning.message for warning in result.warnings}[code]
    assert all(estimate.error is None or math.isnan(estimate.error) for estimate in result.parameters.values())
    assert result.covariance is None


def test_errors_are_not_rescaled_but_a_poor_fit_is_flagged():
    result = fitted("m ~ flat(); y ~ normal(m, 0.01)", LINE)
    assert result.parameters["m"].error == pytest.approx(0.01 / math.sqrt(30))
    assert codes(result) == {"poor_fit"}


def test_a_large_fit_is_sent_to_a_job_which_makes_it():
    with pytest.raises(InputError, match='"kind": "fit"'):
        fitted("b[2000] ~ normal(0, 1); target += -sum(b)^2")
    result, _ = run_fit(FitJobRequest(model="m ~ flat(); y ~ normal(m, 1)", data=LINE), Runtime())
    assert (result.converged, result.stop_reason) == (True, "converged")
    assert result.parameters["m"].estimate == pytest.approx(Y.mean())


def test_a_direction_that_is_not_fitted_costs_no_degree_of_freedom():
    result = fitted("a ~ flat(); b ~ flat(); y ~ normal(a + b, 1)", {"y": [1, 2, 4]})
    assert result.chi_squared.dof == 2
    assert result.chi_squared.p_value == pytest.approx(stats.chi2.sf(14 / 3, 2))


def test_a_likelihood_without_a_maximum_is_given_up_after_little_work(monkeypatch):
    steps, linearise = [], Objective.linearise
    monkeypatch.setattr(Objective, "linearise", lambda *args: steps.append(1) or linearise(*args))
    assert not fit(FitRequest(model="m ~ flat(); s ~ flat(lower=0); y ~ normal(m, s)", data={"y": 1.3})).valid
    assert len(steps) < 600


# Curves of NIST's hardest regressions, with the certified values as the truth, on simulated data.
KOWALIK = "b0 * (x^2 + x * b1) / (x^2 + x * b2 + b3)", lambda x, a, b, c, d: a * (x**2 + x * b) / (x**2 + x * c + d)
GROWTH = "b0 / (1 + exp(b1 - b2 * x))^(1 / b3)", lambda x, a, b, c, d: a / (1 + np.exp(b - c * x)) ** (1 / d)
VALLEY = "b0 * (b1 + x)^(-1 / b2)", lambda x, a, b, c: a * (b + x) ** (-1 / c)
BREAKDOWN = "b0 - b1 * exp(-b2 * x)", lambda x, a, b, c: a - b * np.exp(-c * x)
HARD_CURVES = {
    "far start": (*KOWALIK, 4 / np.arange(1, 65, 3), [0.193, 0.191, 0.123, 0.136], 0.002, [25, 39, 41.5, 39]),
    "in the data's units": (*GROWTH, np.arange(1.0, 16), [700, 5.28, 0.76, 1.28], 10, []),
    "bent valley": (*VALLEY, np.linspace(7.4, 12.3, 150), [-2523, 46.7, 0.932], 0.0002, [-2000, 50, 0.8]),
    "bent valley, no start": (*VALLEY, np.linspace(7.4, 12.3, 150), [-2523, 46.7, 0.932], 0.00185, []),
    "negative rate": (*BREAKDOWN, np.repeat([180.0, 225, 250, 275], 30), [2.59, 2e-7, -0.0577], 0.05, []),
}


@pytest.mark.parametrize(
    ("name", "is_noise_known"),
    [*((name, True) for name in HARD_CURVES), ("far start", False), ("bent valley, no start", False)],
)
def test_a_hard_curve_is_fitted_as_scipy_does_from_the_truth(name, is_noise_known):
    text, curve, x, truth, noise, start = HARD_CURVES[name]
    y = np.random.default_rng(0).normal(curve(x, *truth), noise)
    expected, covariance = optimize.curve_fit(curve, x, y, truth, maxfev=10_000)
    names = [f"b{at}" for at in range(len(truth))]
    priors = [f"{name} ~ flat()" for name in names] + [f"s = {noise}" if is_noise_known else "s ~ flat(lower=0)"]
    data = {"x": x.tolist(), "y": y.tolist()}
    result = fitted([*priors, f"y ~ normal({text}, s)"], data, start=dict(zip(names, start, strict=False)))
    assert result.valid
    found = [result.parameters[name].estimate for name in names]
    np.testing.assert_array_less(abs(found - expected), 0.01 * covariance.diagonal() ** 0.5)


@pytest.mark.parametrize("seed", range(10))
def test_an_asymptote_is_not_taken_for_a_maximum(seed):
    text, curve, x, truth, noise, start = HARD_CURVES["far start"]
    y = np.random.default_rng(seed).normal(curve(x, *truth), noise)
    model = [*(f"b{at} ~ flat()" for at in range(4)), "s ~ flat(lower=0)", f"y ~ normal({text}, s)"]
    result = fitted(model, {"x": x.tolist(), "y": y.tolist()}, start={f"b{at}": start[at] for at in range(4)})
    expected, covariance = optimize.curve_fit(curve, x, y, truth)
    assert result.parameters["b0"].estimate == pytest.approx(expected[0], abs=0.01 * covariance[0, 0] ** 0.5)


def test_a_table_that_is_read_at_its_own_values_has_the_curvature_of_finite_differences():
    y = np.array([0.3, 0.8, 1.5])
    result = fitted("v[3] ~ normal([0.4, 0.8, 1.6], 0.2); y ~ normal(interp(v, [0, 1, 2], v), 1)", {"y": y.tolist()})

    def cost(v):
        return (np.square((v - [0.4, 0.8, 1.6]) / 0.2) + np.square(y - np.interp(v, [0, 1, 2], v))).sum() / 2

    hessian = differences(lambda v: differences(cost, v), np.array(result.gaussian.mean))
    np.testing.assert_allclose(np.linalg.inv(result.covariance), hessian, atol=1e-5)
