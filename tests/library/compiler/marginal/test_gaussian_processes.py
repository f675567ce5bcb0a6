"""Gaussian processes and splines, against dense algebra."""

import numpy as np
import pytest
from scipy import special, stats
from scipy.interpolate import BSpline

from bayesd.analysis.loo import loo
from bayesd.analysis.prediction import PredictRequest, predict
from bayesd.analysis.predictive_checks import predictive_checks
from bayesd.core.errors import InputError
from bayesd.entry_points.evidence import run_evidence
from bayesd.entry_points.fit import fit
from bayesd.execution.runtime import Runtime
from bayesd.inference.evidence.schema import EvidenceRequest
from bayesd.inference.fitting.schema import FitRequest
from bayesd.plots.predictive import predictive
from tests.modelling import (
    assert_evaluators_agree,
    assert_mean,
    codes,
    differences,
    finished_job,
    log_likelihood_at,
    model_of,
    other_codes,
    value_of,
)

X = np.append(np.random.default_rng(0).uniform(0, 6, 39), 2.0)
X[0] = 2.0
Y = np.sin(X) + 0.3 * np.random.default_rng(1).normal(size=40)
DATA, NEW = {"x": X, "y": Y}, np.array([2.0, 3.3, 9])


def squared_exponential(a, b, length=1.2):
    return np.exp(-0.5 * ((a[:, None] - b) / length) ** 2)


def matern(nu):
    scaled = np.sqrt(2 * nu) * np.abs(X[:, None] - X) / 1.2 + 1e-30
    return 2 ** (1 - nu) / special.gamma(nu) * scaled**nu * special.kv(nu, scaled)


@pytest.mark.parametrize(
    ("call", "correlation"),
    [
        ("x, a, l", squared_exponential(X, X)),
        ('x, a, l, kernel="matern12"', matern(0.5)),
        ('x, a, l, kernel="matern32"', matern(1.5)),
        ('x, a, l, kernel="matern52"', matern(2.5)),
        ('x, a, l, kernel="periodic", period=2.5', np.exp(-2 * (np.sin(np.pi * (X[:, None] - X) / 2.5) / 1.2) ** 2)),
        ("transpose([x, y]), a, [l, 2]", squared_exponential(X, X) * squared_exponential(Y, Y, 2)),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_curve_under_normal_noise_is_integrated_out(call, correlation):
    model = model_of(f"a ~ flat(); l ~ flat(); s ~ flat(); f[len(x)] ~ gp({call}); y ~ normal(s + x * f, s)", DATA)
    cov = 0.8**2 * np.outer(X, X) * (correlation + 1e-8 * np.eye(40)) + 0.09 * np.eye(40)
    assert model.dimension == 3
    assert log_likelihood_at(model, 0.8, 1.2, 0.3) == pytest.approx(stats.multivariate_normal(cov=cov).logpdf(Y - 0.3))
    assert_evaluators_agree(model, np.array([0.8, 1.2, 0.3]))


def posterior_at(new, noise=0.09):
    cross, cov = squared_exponential(new, X), squared_exponential(X, X) + noise * np.eye(40)
    return cross @ np.linalg.solve(cov, Y), np.sqrt(1 - np.diag(cross @ np.linalg.solve(cov, cross.T)))


KERNEL = "l ~ normal(1.2, 1e-5); _K = exp(-0.5 * ((x[:, None] - x) / l)^2)"


@pytest.mark.parametrize(
    "text",
    [
        "f[len(x)] ~ gp(x, 1, 1.2); y ~ normal(f, 0.3)",
        "f ~ gp(x, sqrt(0.5), 1.2); g ~ gp(x, sqrt(0.5), 1.2); y ~ normal(f + g, 0.3)",
        "f[x] ~ gp(per(x, x), 1, 1.2); y ~ normal(f[x], 0.3)",
        "f ~ gp(x, 1, 1.2); y ~ student_t(1e6, f, 0.3)",
        f"{KERNEL}; f[len(x)] ~ multi_normal(0, _K + 1e-8 * eye(len(x))); y ~ normal(f, 0.3)",
        f"{KERNEL}; f ~ multi_normal(0, _K + 1e-8 * eye(len(x))); y ~ normal(f, 0.3)",
        f"{KERNEL}; y ~ multi_normal(0, _K + 0.09 * eye(len(y)))",
    ],
)
def test_a_prediction_is_conditioned_on_the_fitted_rows(text):
    job, (means, sds) = finished_job(text, DATA, draws=500), posterior_at(NEW)
    found = predict(job.fitted, PredictRequest(data={"x": NEW}, seed=1))
    assert not other_codes(found)
    for row, (mean, sd) in enumerate(zip(means, np.hypot(sds, 0.3), strict=True)):
        summary = found.observations[f"y[{row}]"]
        assert_mean(summary, mean)
        assert abs(summary.sd / sd - 1) < 4.5 / np.sqrt(2 * summary.ess_tail)
    afresh = predict(job.fitted, PredictRequest(data={"x": NEW}, restart=True, seed=1))
    if "per(" not in text:
        assert_mean(afresh.observations["y[0]"], 0)


def test_a_gaussian_process_works_in_fits_evidence_checks_and_plots():
    text = "l ~ lognormal(0, 0.5); f[len(x)] ~ gp(x, 1, l); y ~ normal(f, 0.3)"

    def log_likelihood(length):
        return stats.multivariate_normal(cov=squared_exponential(X, X, length) + (0.09 + 1e-8) * np.eye(40)).logpdf(Y)

    result = fit(FitRequest(model=text, data=DATA, method="ml"))
    best = np.array([result.parameters["l"].estimate])
    curvature = differences(lambda at: differences(lambda own: log_likelihood(own[0]), at, 1e-2), best, 1e-2)
    assert result.parameters["l"].error == pytest.approx((-curvature.item()) ** -0.5, rel=1e-4)
    assert result.names == ["l"]
    assert abs(result.parameters["f[0]"].estimate - np.sin(2)) < 3 * result.parameters["f[0]"].error
    logs = [log_likelihood(length) for length in stats.lognorm(0.5).ppf((np.arange(400) + 0.5) / 400)]
    evidence, _ = run_evidence(EvidenceRequest(model=text, data=DATA, seed=1), Runtime())
    assert abs(evidence.log_evidence - special.logsumexp(logs, b=1 / 400)) < 4 * evidence.error + 1e-3
    job = finished_job(text, DATA, draws=1000, start={"f": 0})
    assert 3 < loo(job).p_loo < 9
    assert not predictive_checks(job, 0.95, 1).warnings
    assert predictive(job).axes[0].get_xlabel() == "x"


def test_a_latent_curve_has_the_gradient_of_its_differences():
    model = model_of(
        'l ~ lognormal(0, 1); f ~ gp(x, 1, l, kernel="matern32"); n ~ poisson(exp(f))',
        {"x": X + np.arange(40), "n": X.round()},
    )
    assert_evaluators_agree(model, np.random.default_rng(0).normal(0, 0.5, 41))


@pytest.mark.parametrize("degree", [0, 1, 3])
def test_the_spline_basis_is_scipys(degree):
    step = np.ptp(X) / (9 - degree)
    knots = X.min() + step * np.arange(-degree, 10)
    inner = X.max() > X
    found = value_of(f"bspline(x, 9, degree={degree})", x=X)
    np.testing.assert_allclose(found[inner], BSpline.design_matrix(X[inner], knots, degree).toarray(), atol=1e-12)
    np.testing.assert_allclose(found.sum(axis=1), 1)


def test_a_spline_keeps_its_knots_and_warns_beyond_them():
    job = finished_job("s ~ half_normal(1); w[9] ~ normal(prev(w), s); y ~ normal(bspline(x, 9) @ w, 0.3)", DATA)
    fitted, few = (predict(job.fitted, PredictRequest(data=data, seed=1)) for data in ({}, {"x": X[:3]}))
    assert few.expected["y[2]"].mean == pytest.approx(fitted.expected["y[2]"].mean)
    assert not few.warnings
    assert codes(predict(job.fitted, PredictRequest(data={"x": NEW}))) == {"extrapolated"}
    assert 3 < loo(job).p_loo < 9


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('f ~ gp(x, 1, 1, kernel="matern3")', "matern32"),
        ('f ~ gp(x, 1, 1, kernel="periodic")', "`period`"),
        ("f ~ gp(x, 1, 0)", "`length`"),
        ("f ~ gp(cumsum(ones(4000)), 1, 1)", "max_gp_rows.*bspline"),
        ("b = bspline(x, 3)", "`df` above"),
        ("b = bspline(0 * x, 5)", "one value"),
    ],
)
def test_mistakes_are_named(text, message):
    with pytest.raises(InputError, match=message):
        model_of(text, DATA)
