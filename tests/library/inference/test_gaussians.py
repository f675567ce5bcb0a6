"""Forecasts and Gaussian algebra, against closed forms."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from bayesd.core.errors import InputError
from bayesd.entry_points.forecast import forecast
from bayesd.inference.gaussian import algebra, schema
from tests.modelling import codes

LINE = "a ~ flat(); b ~ flat(); y ~ normal(a * x + b, 0.5)"
COVARIANCE = np.array([[2.0, 0.6], [0.6, 1.0]])


def fisher(model, fiducial, fixed=None, **data):
    return forecast(schema.FisherRequest(model=model, fiducial=fiducial, fixed=fixed or {}, data=data))


def product(*gaussians):
    return algebra.product(schema.ProductRequest(gaussians=list(gaussians)))


def gaussian(mean, names="ab", **matrix):
    return {"names": list(names), "mean": list(mean)} | {key: np.array(m).tolist() for key, m in matrix.items()}


@pytest.mark.parametrize("far", [0, 1e6, 1e9])
def test_a_far_predictor_costs_no_accuracy(far):
    result = fisher(f"{LINE}; middle = a * {far + 2} + b", {"a": 2, "b": 1}, x=(far + np.arange(5)).tolist())
    assert result.parameters["a"].error == pytest.approx(0.5 / np.sqrt(10), rel=1e-6)
    assert result.parameters["middle"].error == pytest.approx(0.5 / np.sqrt(5), rel=1e-6)
    assert result.parameters["b"].conditional_error == pytest.approx(0.5 / np.sqrt(5))
    assert (result.observed, result.warnings) == (["y"], [])


def test_priors_add_their_curvature_with_no_jacobian():
    result = fisher("rate ~ gamma(3, 1); y[10] ~ poisson(rate)", {"rate": 4})
    assert result.fisher == [[pytest.approx(10 / 4 + 2 / 16)]]


def test_singular_forecasts_combine():
    first, second = (fisher(LINE, {"a": 2, "b": 1}, x=[x] * 3) for x in (0.3, 7))
    assert codes(first) == {"singular"}
    assert "`a` +1, `b` -0.3" in first.warnings[0].message
    assert (first.covariance, first.parameters["a"].error) == (None, None)
    joined = product(first.gaussian.model_dump(), second.gaussian.model_dump())
    assert_allclose(joined.gaussian.covariance, fisher(LINE, {"a": 2, "b": 1}, x=[0.3, 7] * 3).covariance)
    assert joined.log_normalisation is None
    twice = product(*[first.gaussian.model_dump()] * 2)
    assert codes(twice) == {"singular"}
    assert_allclose(twice.gaussian.precision, 2 * np.array(first.fisher))


def test_negative_curvature_gives_no_gaussian():
    result = fisher("a ~ cauchy(0, 1); y ~ normal(a, 100)", {"a": 2})
    assert (result.gaussian, codes(result)) == (None, {"singular"})


def test_fixed_elements_and_whole_parameters():
    model = "s ~ log_flat(); b[2] ~ flat(); y ~ normal(b[0] + b[1] * x, s)"
    result = fisher(model, {"b": 1, "s": 9}, fixed={"b[0]": 3, "s": 2}, x=[3, 4])
    assert (result.names, result.parameters["b[1]"].error) == (["b[1]"], pytest.approx(2 / 5))


def test_shares_and_matrices_in_their_own_elements():
    shares = np.array([0.2, 0.5, 0.3])
    result = fisher("p[3] ~ dirichlet(1); y[50] ~ categorical(p)", {"p": shares.tolist()})
    assert_allclose([each.error for each in result.parameters.values()], np.sqrt(shares * (1 - shares) / 50))
    result = fisher("r ~ lkj_corr(2, 1); y[50, 2] ~ multi_normal(0, r)", {"r": [[1, 0.6], [0.6, 1]]})
    assert result.parameters["r[0,1]"].error == pytest.approx(0.64 / np.sqrt(50 * 1.36))


def test_observed_information_needs_data_and_warns():
    model = "rate ~ flat(0); t ~ censored(exponential(rate), right=[0, 0, 1])"
    result = fisher(model, {"rate": 0.5}, t=[1, 2, 3])
    assert (result.fisher, codes(result)) == ([[pytest.approx(2 / 0.25)]], {"observed_information"})
    with pytest.raises(InputError, match="no closed expected"):
        fisher(model, {"rate": 0.5})


def test_observed_information_is_whitened_too():
    model = "a ~ flat(); b ~ flat(); target += -0.5 * sum((a * x + b)^2)"
    assert fisher(model, {"a": 0, "b": 0}, x=[1e7, 1e7 + 1, 1e7 + 2]).parameters["a"].error == pytest.approx(0.5**0.5)
    assert "singular" in codes(fisher(model, {"a": 0, "b": 0}, x=[0.7] * 3))


@pytest.mark.parametrize(
    ("model", "fiducial", "message"),
    [
        (LINE, {"a": 1}, "`b` has no fiducial"),
        (LINE, {"a": 1, "b": 1, "c": 1}, "`c`"),
        ("a ~ half_normal(1); y ~ normal(a, 1)", {"a": -1}, "at least 0"),
        ("a ~ flat(); y ~ normal(0, a)", {"a": -1}, "invalid argument"),
        ("a ~ flat(); y ~ poisson(a)", {"a": 0}, "not finite"),
        ("a[2] ~ flat(); y ~ normal(a, 1)", {"a[0]": 0}, r"a\[1\]"),
        ("a[3000] ~ flat(); y ~ normal(a, 1)", {"a": 0}, "max_fit_parameters"),
        ("a[1900] ~ flat(); y ~ normal(a, 1)", {"a": 0}, "max_answer_seconds"),
    ],
)
def test_refusals(model, fiducial, message):
    with pytest.raises(InputError, match=message):
        fisher(model, fiducial, x=[1, 2])


@pytest.mark.parametrize("units", [np.ones(2), np.array([1e-12, 1e12])])
@pytest.mark.parametrize("form", ["covariance", "precision"])
def test_algebra_in_any_units(units, form):
    square = np.outer(units, units)
    matrix = COVARIANCE * square if form == "covariance" else np.linalg.inv(COVARIANCE) / square
    first = gaussian([1, 2] * units, **{form: matrix}) | {"weight": 0.5, "log_likelihood": -3}
    joined = product(first, gaussian([3 * units[1], 5], "bc", covariance=np.diag([units[1] ** 2, 4])))
    gain = COVARIANCE[1] / 2
    assert_allclose(joined.gaussian.mean, [*np.add([1, 2], gain) * units, 5])
    assert_allclose(np.array(joined.gaussian.covariance)[:2, :2], (COVARIANCE - 2 * np.outer(gain, gain)) * square)
    assert joined.log_normalisation == pytest.approx(stats.norm(0, np.sqrt(2)).logpdf(1) - np.log(units[1]))
    kept = algebra.marginal(schema.MarginalRequest(gaussian=first, keep=["b", "a"])).gaussian
    assert_allclose(kept.covariance, (COVARIANCE * square)[::-1, ::-1])
    given = algebra.conditional(schema.ConditionalRequest(gaussian=first, given={"b": 3 * units[1]})).gaussian
    assert_allclose([given.mean[0], given.covariance[0][0]], [1.6 * units[0], 1.64 * units[0] ** 2])
    region = algebra.region(schema.RegionRequest(gaussian=first, level=0.9))
    assert np.prod(region.ellipse.semi_axes) == pytest.approx(stats.chi2(2).ppf(0.9) * np.sqrt(1.64))


def test_the_ellipse_lies_along_the_major_axis():
    request = schema.RegionRequest(gaussian=gaussian([0, 0], covariance=[[5, -4], [-4, 5]]), level=1 - np.exp(-0.5))
    ellipse = algebra.region(request).ellipse
    assert_allclose([*ellipse.semi_axes, ellipse.angle], [3, 1, -np.pi / 4])


@pytest.mark.parametrize(
    "matrix",
    [
        {"covariance": [[1, 1], [1, 1]]},
        {"covariance": [[1, 0.5], [0, 1]]},
        {"precision": [[1e-24, 2], [2, 1e24]]},
        {"precision": [[-1e-30, 0], [0, 1]]},
    ],
)
def test_a_matrix_that_is_not_definite_is_refused(matrix):
    with pytest.raises(InputError, match="not positive definite"):
        product(gaussian([0, 0], **matrix))


def test_a_precision_of_zero_says_nothing():
    nothing = gaussian([9, 9], precision=np.zeros((2, 2)))
    assert_allclose(product(nothing, gaussian([1, 2], covariance=COVARIANCE)).gaussian.mean, [1, 2])
    assert codes(product(nothing)) == {"singular"}
