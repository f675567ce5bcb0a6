"""Nested Bayes factors from draws of known posteriors, against closed forms."""

import numpy as np
import pytest
from pytest import approx
from scipy import integrate, signal, special, stats

from bayesd.compiler.language.lowering import build_model
from bayesd.core.errors import InputError
from bayesd.core.problem import Problem
from bayesd.inference.evidence.from_chains import savage_dickey_from_chains

X = np.array([[1, 0.5, 0.1], [1, 1.5, -1], [1, 2, 0.7], [1, 3, 0.2], [1, 2.5, 1.5]])
Y = np.array([0.9, 1.7, -0.2, 1.1, 0.4])


def model_of(text, **data):
    return build_model(Problem(model=text, data={name: np.asarray(value).tolist() for name, value in data.items()}))


def normal_chains(seed, dimension, correlation=0.0, length=1000):
    noise = np.random.default_rng(seed).normal(size=(4, length + 200, dimension))
    return signal.lfilter([(1 - correlation**2) ** 0.5], [1, -correlation], noise, axis=1)[:, 200:]


def regression(seed, correlation=0.0):
    covariance = np.linalg.inv(X.T @ X + np.eye(3))
    points = covariance @ X.T @ Y + normal_chains(seed, 3, correlation) @ np.linalg.cholesky(covariance).T
    model = model_of("b[3] ~ normal(0, 1); y ~ normal(X @ b, 1)", X=X, y=Y)
    return model, points, covariance @ X.T @ Y, covariance


@pytest.mark.parametrize("tested", [[1], [0, 2], [0, 1, 2]])
def test_elements_of_a_regression(tested):
    model, points, mean, covariance = regression(1)
    found = savage_dickey_from_chains(model, points, {f"b[{at}]": 0 for at in tested})
    posterior = stats.multivariate_normal(mean[tested], covariance[np.ix_(tested, tested)])
    truth = posterior.logpdf(np.zeros(len(tested))) - len(tested) * stats.norm.logpdf(0)
    assert found.log_bayes_factor == approx(truth, abs=4 * found.error)
    assert found.error < 0.03


def test_errors_count_autocorrelation():
    scores = []
    for seed in range(60):
        model, points, mean, covariance = regression(seed, correlation=0.9)
        found = savage_dickey_from_chains(model, points, {"b[1]": 0.6})
        truth = stats.norm.logpdf(0.6, mean[1], covariance[1, 1] ** 0.5) - stats.norm.logpdf(0.6)
        scores.append((found.log_bayes_factor - truth) / found.error)
    assert np.sqrt(np.mean(np.square(scores))) == approx(1, abs=0.3)


@pytest.mark.parametrize("a", [0.5, 1, 2])
def test_a_probability_of_zero_whatever_the_prior_is_there(a):
    model = model_of(f"p ~ beta({a}, 1); k ~ binomial(10, p)", k=0)
    points = special.logit(np.random.default_rng(2).beta(a, 11, (4, 1000, 1)))
    found = savage_dickey_from_chains(model, points, {"p": 0})
    assert found.log_bayes_factor == approx(special.betaln(a, 1) - special.betaln(a, 11), abs=4 * found.error)
    assert found.error < 0.01


def test_a_group_scale_of_zero():
    def evidence(tau):
        return stats.norm.pdf(Y, 0, np.hypot(1, np.asarray(tau)[..., None])).prod(axis=-1)

    rng, grid = np.random.default_rng(3), np.linspace(0, 8, 20_001)
    mass = integrate.cumulative_trapezoid(evidence(grid) * stats.halfnorm.pdf(grid), grid, initial=0)
    tau = np.interp(rng.random((4, 1000, 1)), mass / mass[-1], grid)
    z = rng.normal(tau * Y / (1 + tau**2), (1 + tau**2) ** -0.5)
    model = model_of("tau ~ half_normal(1); z[5] ~ normal(0, 1); y ~ normal(tau * z, 1)", y=Y)
    points = model.to_unconstrained(
        [{"tau": tau.ravel(), "z": z.reshape(-1, 5)}[each.name] for each in model.parameters]
    )
    found = savage_dickey_from_chains(model, points.reshape(4, 1000, 6), {"tau": 0})
    assert found.log_bayes_factor == approx(np.log(evidence(0) / mass[-1]), abs=4 * found.error)
    assert found.error < 0.03


def test_a_prior_that_depends_on_the_scale_is_corrected_for():
    rng, centre = np.random.default_rng(4), Y.sum() / 5.5
    tau = rng.gamma(5.5, 1 / (2 + (Y @ Y - 5.5 * centre**2) / 2), (4, 1000))
    points = np.stack([np.log(tau), rng.normal(centre, (5.5 * tau) ** -0.5)], axis=-1)
    model = model_of("tau ~ gamma(3, 2); mu ~ normal(0, 1 / sqrt(0.5 * tau)); y ~ normal(mu, 1 / sqrt(tau))", y=Y)
    nested, general = (stats.multivariate_t(np.zeros(5), 2 / 3 * (np.eye(5) + extra), 6).logpdf(Y) for extra in (0, 2))
    found = savage_dickey_from_chains(model, points, {"mu": 0})
    assert found.log_bayes_factor == approx(nested - general, abs=4 * found.error)
    assert found.error < 0.015


@pytest.mark.parametrize(
    ("text", "place", "value", "cause"),
    [
        ("x ~ normal(0, 1); y ~ normal(x, 1)", lambda z: z, 6, "do not reach"),
        ("x ~ normal(0, 9); y ~ normal(abs(x), 1)", lambda z: np.vstack([z - 8, z + 8]), 0, "do not reach"),
        ("x ~ half_normal(9); y ~ normal(x, 1)", lambda z: np.log(8 + z), 0, "do not reach"),
        ("x ~ half_normal(1); y ~ normal(x, 1)", lambda z: z, -1, "must be"),
        ("x ~ half_normal(1); y ~ normal(0, x)", lambda z: np.log(abs(z)), 0, "zero or not defined"),
        ("x ~ flat(); y ~ normal(x, 1)", lambda z: z, 0, "improper"),
        ("x ~ normal(0, 1); y ~ normal(x, 1)", lambda z: z[:, :10], 0, "40 draws"),
    ],
)
def test_declines(text, place, value, cause):
    with pytest.raises(InputError, match=cause):
        savage_dickey_from_chains(model_of(text, y=8), place(normal_chains(5, 1)), {"x": value})
