"""Families of outcomes in predictions, checks and leave-one-out, and families of effects against dense algebra."""

import numpy as np
import pytest
from scipy import linalg, special, stats

from bayesd.analysis.loo import loo
from bayesd.analysis.prediction import PredictRequest, predict
from bayesd.analysis.predictive_checks import predictive_checks
from bayesd.compiler.distributions.base import JointDraws
from bayesd.core.errors import InputError
from bayesd.exact.probability.describe import DistributionRequest, describe
from bayesd.plots.predictive import predictive
from tests.modelling import assert_evaluators_agree, assert_mean, codes, finished_job, model_of, sample, value_of

X = np.linspace(-1, 1, 80)


@pytest.mark.parametrize(
    "family",
    [
        "ordered_logistic(a * x, [-1, 0.5])",
        "ordered_probit(a * x, [-1, 0.5, 1])",
        "zero_inflated(inv_logit(a * x), negative_binomial(3, 2))",
        "hurdle(0.3, poisson(exp(a * x)))",
        "hurdle(0.3, lognormal(a * x, 0.5))",
        "mixture([0.3, 0.7], gamma(2, 1), truncated(normal(a * x, 1), lower=0))",
        "skew_normal(a * x, 1, 4)",
        "gumbel(a * x, 1)",
        "gev(a * x, 1, -0.1)",
        "generalized_pareto(0, exp(a * x), 0.1)",
        "von_mises(a * x + 3, 4)",
        "inv_gaussian(exp(a * x), 3)",
        "log_logistic(exp(a * x), 5)",
        "geometric(inv_logit(a * x))",
    ],
)
def test_a_family_is_fitted_predicted_checked_and_left_out(family):
    (unknown,) = model_of(f"y ~ {family}", {"x": X, "a": 0.8, "y": np.ones(80)}).likelihoods
    (y,) = unknown.distribution.draw(JointDraws(np.random.default_rng(0), 1), X.shape)
    job = finished_job(f"a ~ normal(0, 2); y ~ {family}", {"x": X, "y": y}, draws=500)
    assert job.result["converged"]
    assert abs(job.result["parameters"]["a"]["mean"] - 0.8) < 4 * job.result["parameters"]["a"]["sd"]
    found = predict(job.fitted, PredictRequest(data={"x": [0.7]}, seed=1))
    assert_mean(found.observations["y[0]"], found.expected["y[0]"].mean)
    assert not predictive_checks(job, 0.95, 1).warnings
    assert 0.2 < loo(job).p_loo < 2.5
    assert predictive(job).axes


def test_choices_give_the_probability_of_each_label_or_code():
    y, levels = [0, 2, 1, 2, 2], ["low", "mid", "high"]
    shares = np.diff(special.expit(np.array([-1, 0.5]) - 0.3), prepend=0, append=1)
    for text, column, names in (
        ("ordered_logistic(a, [-1, 0.5])", y, "012"),
        ('ordered_logistic(a, [-1, 0.5], levels=["low", "mid", "high"])', [levels[at] for at in y], levels),
        ("ordered_logistic(a, [-1, 0.5], levels=[5, 3, 1])", [5 - 2 * at for at in y], "531"),
        (f"categorical(logit=log({shares.tolist()}) + a)", y, "012"),
    ):
        job = finished_job(f"a ~ normal(0.3, 1e-6); y ~ {text}", {"y": column})
        found = predict(job.fitted, PredictRequest(steps=1, seed=1)).categories["y[0]"]
        assert list(found) == list(names)
        assert (np.abs([*found.values()] - shares) < 4.5 * np.sqrt(shares / 8000)).all()


def test_an_amount_with_zeros_is_described():
    spec, positive = {"type": "hurdle", "p_zero": 0.3, "D": {"type": "gamma", "shape": 5, "rate": 1}}, stats.gamma(5)
    found = describe(DistributionRequest(distribution=spec, cdf=[-1, 0, 4], quantiles=[0.2, 0.65], pdf=[0, 4]))
    assert found.cdf == pytest.approx([0, 0.3, 0.3 + 0.7 * positive.cdf(4)])
    assert found.quantiles + found.pdf == pytest.approx([0, positive.median(), 0.3, 0.7 * positive.pdf(4)])
    assert (found.summary.mean, found.summary.sd**2) == pytest.approx((3.5, 0.7 * 30 - 3.5**2))
    assert found.summary.hdi[0] == (0, 0)
    assert 0.7 * np.ptp(positive.cdf(found.summary.hdi[1])) == pytest.approx(0.65)
    counts = describe(DistributionRequest(distribution=spec | {"D": {"type": "poisson", "rate": 500}})).summary
    assert counts.mean == pytest.approx(350)


def test_an_angle_is_the_same_in_either_convention():
    angles = np.array([6.1, 0.3, 5.8, 3.5])
    for own in (angles, (angles + np.pi) % (2 * np.pi) - np.pi):
        np.testing.assert_allclose(
            value_of("log_density(von_mises(0.2, 3), y)", y=own), stats.vonmises(3, 0.2).logpdf(angles)
        )


EDGES = {"from": list("aabbcdb"), "to": list("bcadded"), "area": list("abcde")}
LAPLACIAN = np.array([[2, -1, -1, 0, 0], [-1, 2, 0, -1, 0], [-1, 0, 2, -1, 0], [0, -1, -1, 3, -1], [0, 0, 0, -1, 1]])


@pytest.mark.parametrize(
    ("prior", "precision"), [("zero_sum_normal(s)", np.eye(5) - 0.2), ("icar(from, to, s)", LAPLACIAN)]
)
def test_effects_that_sum_to_zero_are_gaussian_on_their_plane(prior, precision):
    basis, y = linalg.null_space(np.ones((1, 5))), np.array([1.2, -0.3, 0.4, 2, -1.5])
    cov = 1.7**2 * np.linalg.pinv(precision, hermitian=True, rcond=1e-10)
    model = model_of(f"a[area] ~ {prior}", EDGES | {"s": 1.7})
    model.draw_prior(joint_draws := JointDraws(np.random.default_rng(0), 20_000))
    (draws,) = joint_draws.known.values()
    assert np.abs(np.cov(draws.T) - cov).max() < 4.5 * cov.max() * np.sqrt(2 / 20_000)
    points = model.to_unconstrained([draws[:3]])
    expected = stats.multivariate_normal(cov=basis.T @ cov @ basis).logpdf(draws[:3] @ basis)
    np.testing.assert_allclose(model.evaluate([model.priors[0].pointwise], points)[0], expected)
    np.testing.assert_allclose(np.linalg.norm(points, axis=1), np.linalg.norm(draws[:3], axis=1))

    text = f"s ~ half_normal(1); a[area] ~ {prior}; y ~ normal(a[area], 1)"
    assert_evaluators_agree(model_of(text, EDGES | {"y": y}), np.linspace(-1, 1, 5))
    scales = stats.halfnorm.ppf((np.arange(500) + 0.5) / 500)
    weights = np.array([stats.multivariate_normal(cov=cov * (s / 1.7) ** 2 + np.eye(5)).pdf(y) for s in scales])
    result, _ = sample(text, EDGES | {"y": y})
    assert result.converged
    assert "divergences" not in codes(result)
    assert_mean(result.parameters["s"], weights @ scales / weights.sum())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("y ~ ordered_logistic(0, [1, 0])", "increasing"),
        ("y ~ ordered_logistic(0, [1])", "at most 1"),
        ("g ~ ordered_probit(0, [0, 1])", "levels="),
        ('g ~ ordered_probit(0, [0, 1], levels=["a", "b"])', "2 labels, but the distribution has 3"),
        ('g ~ ordered_probit(0, [0], levels=["a", "B"])', "'b' is not a label"),
        ("y ~ hurdle(0.5, normal(0, 1))", "counts or positive"),
        ("y ~ truncated(hurdle(0.5, gamma(1, 1)), upper=9)", "inside"),
        ("y ~ censored(normal(0, 1), upto=y - 1)", "`upto` is below"),
        ("w = 90 * y; w ~ von_mises(0, 1)", "radians"),
        ("a[4] ~ icar([0, 1], [1, 2], 1)", "joins `3`"),
        ('a[g] ~ icar(["a"], ["c"], 1)', "without an index"),
    ],
)
def test_mistakes_are_named(text, message):
    with pytest.raises(InputError, match=message):
        model_of(text, {"y": [0, 1, 2], "g": list("aba")})
