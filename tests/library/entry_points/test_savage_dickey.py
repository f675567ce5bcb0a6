"""Nested Bayes factors against closed forms."""

import numpy as np
import pytest
from pytest import approx
from scipy import stats

from bayesd.core.errors import InputError
from bayesd.entry_points.savage_dickey import SavageDickeyRequest, savage_dickey

Y = np.array([0.9, 1.7, -0.2, 1.1])


def weighed(**request):
    return savage_dickey(SavageDickeyRequest(**request))


def test_far_in_the_tail():
    found = weighed(model="mu ~ normal(0, 1); y ~ normal(mu, 0.1)", data={"y": 3}, at={"mu": 0}, start={"mu": 1})
    assert found.log_bayes_factor == approx(stats.norm.logpdf(3, 0, 0.1) - stats.norm.logpdf(3, 0, 1.01**0.5), abs=1e-6)


def test_an_improper_prior_on_a_shared_parameter_cancels():
    model = "a ~ flat(); b ~ normal(0, 1); y ~ normal(a + b * x, 1)"
    found = weighed(model=model, data={"x": [-1, 1], "y": [0, 3]}, at={"b": 0})
    assert found.log_bayes_factor == approx(stats.norm.logpdf(0, 1, 3**-0.5) - stats.norm.logpdf(0), abs=1e-4)


def test_both_forms_correct_for_a_prior_that_depends_on_the_scale():
    nested, general = (stats.multivariate_t(np.zeros(4), 2 / 3 * (np.eye(4) + extra), 6).logpdf(Y) for extra in (0, 2))
    model = "tau ~ gamma(3, 2); mu ~ normal(0, 1 / sqrt(0.5 * tau)); y ~ normal(mu, 1 / sqrt(tau))"
    assert weighed(model=model, data={"y": Y.tolist()}, at={"mu": 0}).log_bayes_factor == approx(
        nested - general, abs=1e-4
    )
    mu = Y.sum() / 4.5
    beta = 2 + (Y @ Y - 4.5 * mu**2) / 2
    for form, name in [
        (lambda m, w, a, b: {"type": "normal_gamma", "mu": m, "lambda": w, "alpha": a, "beta": b}, "mu"),
        (
            lambda m, w, a, b: {"type": "normal_inv_wishart", "mu": m, "lambda": w, "nu": 2 * a, "scale": [[2 * b]]},
            "mu[0]",
        ),
    ]:
        found = weighed(prior=form(0, 0.5, 3, 2), posterior=form(mu, 4.5, 5, beta), at={name: 0})
        assert found.log_bayes_factor == approx(nested - general)


def test_one_coefficient_of_a_regression():
    x = np.array([[1, 0], [1, 1], [1, 2], [1, 4.0]])
    precision = np.eye(2) + x.T @ x
    mu = np.linalg.solve(precision, x.T @ Y)
    prior = {"type": "multi_normal_gamma", "mu": 0, "precision": np.eye(2).tolist(), "alpha": 3, "beta": 2}
    update = {
        "mu": mu.tolist(),
        "precision": precision.tolist(),
        "alpha": 5,
        "beta": 2 + (Y @ Y - mu @ precision @ mu) / 2,
    }
    nested, general = (
        stats.multivariate_t(np.zeros(4), 2 / 3 * (np.eye(4) + z @ z.T), 6).logpdf(Y) for z in (x[:, 1:], x)
    )
    assert weighed(prior=prior, posterior=prior | update, at={"beta[0]": 0}).log_bayes_factor == approx(
        nested - general
    )


def test_ratios_of_marginal_densities():
    found = weighed(prior={"type": "beta", "a": 1, "b": 1}, posterior={"type": "beta", "a": 8, "b": 4}, at={"p": 0.5})
    assert (found.bayes_factor, found.error, found.method) == (approx(stats.beta.pdf(0.5, 8, 4)), 0, "exact")
    prior, posterior = ({"type": "dirichlet", "alpha": alpha} for alpha in ([1, 1, 1, 1], [2, 3, 4, 5]))
    found = weighed(prior=prior, posterior=posterior, at={"p[2]": 0.3, "p[0]": 0.1})
    shares = [0.1, 0.3, 0.6]
    assert found.bayes_factor == approx(stats.dirichlet.pdf(shares, [2, 4, 8]) / stats.dirichlet.pdf(shares, [1, 1, 2]))


@pytest.mark.parametrize(
    ("priors", "at", "pointer", "words"),
    [
        ("s ~ log_flat()", {"s": 1}, "/model", "improper"),
        ("s ~ half_normal(1); prior += -s", {"s": 1}, "/model", "improper"),
        ("s ~ half_normal(1)", {"s": -1}, "/at/s", "In `at`"),
        ("s ~ half_normal(1)", {"t": 1}, "/at/t", "no free parameter"),
    ],
)
def test_refusals(priors, at, pointer, words):
    with pytest.raises(InputError, match=words) as raised:
        weighed(model=f"{priors}; y ~ normal(0, s)", data={"y": 1}, at=at)
    assert raised.value.pointer == pointer
