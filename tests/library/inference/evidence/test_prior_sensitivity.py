"""Changes of the evidence with a prior's width, from draws of known posteriors, against closed forms and SciPy."""

import numpy as np
import pytest
from pytest import approx
from scipy import integrate, stats

from bayesd.compiler.language.lowering import build_model
from bayesd.core.problem import Problem
from bayesd.inference.evidence.sensitivity import prior_sensitivity


def found_for(text, draws, **problem):
    model = build_model(Problem(model=text, **problem))
    return prior_sensitivity(model, model.to_unconstrained([draws])[None])["x"]


def normal_draws(mean, sd, shape=2000, seed=0):
    return np.random.default_rng(seed).normal(mean, sd, shape)


@pytest.mark.parametrize(
    ("prior", "stretched"),
    [
        ("normal(0.2, 0.5)", lambda f: stats.norm(0.2, 0.5 * f)),
        ("cauchy(0, 1)", lambda f: stats.cauchy(0, f)),
        ("half_normal(1)", lambda f: stats.halfnorm(0, f)),
        ("exponential(scale=2)", lambda f: stats.expon(0, 2 * f)),
        ("gamma(1, 2)", lambda f: stats.expon(0, f / 2)),
        ("gamma(3, 5)", lambda f: stats.gamma(3 / f**2, 0, f**2 / 5)),
        ("inv_gamma(3, 2)", lambda f: stats.invgamma(3 / f**2, 0, 2 / f**2)),
        ("lognormal(0, 1)", lambda f: stats.lognorm(f)),
        ("beta(5, 5)", lambda f: stats.beta((11 / f**2 - 1) / 2, (11 / f**2 - 1) / 2)),
        ("truncated(normal(0, 1), -1, 2)", lambda f: stats.truncnorm(-1 / f, 2 / f, 0, f)),
        ("uniform(0, 2)", lambda f: stats.uniform(1 - f, 2 * f)),
        ("log_uniform(0.1, 10)", lambda f: stats.loguniform(10**-f, 10**f)),
    ],
)
def test_each_family_against_quadrature(prior, stretched):
    grid = np.linspace(0.1, 0.9, 40_001)
    masses = {
        f: integrate.cumulative_trapezoid(stretched(f).pdf(grid) * stats.norm.pdf(grid, 0.5, 0.05), grid, initial=0)
        for f in (0.5, 1, 2)
    }
    draws = np.interp(np.random.default_rng(1).random(2000), masses[1] / masses[1][-1], grid)
    found = found_for(f"x ~ {prior}; y ~ normal(x, 0.05)", draws, data={"y": 0.5})
    assert found.widened == approx(np.log(masses[2][-1] / masses[1][-1]), abs=4 * found.widened_error + 1e-6)
    assert found.narrowed == approx(np.log(masses[0.5][-1] / masses[1][-1]), abs=4 * found.narrowed_error + 1e-6)
    assert max(found.widened_error, found.narrowed_error) < 0.04


@pytest.mark.parametrize("prior", ["x[2] ~ normal(0, 3)", "x ~ multi_normal([0, 0], [[9, 0], [0, 9]])"])
def test_the_elements_of_a_parameter_change_together(prior):
    y = np.array([1.0, -2.0])
    found = found_for(f"{prior}; y ~ normal(x, 1)", normal_draws(0.9 * y, 0.9**0.5, (2000, 2)), data={"y": y.tolist()})
    narrow, same, wide = (stats.norm.logpdf(y, 0, np.hypot(1, sd)).sum() for sd in (1.5, 3, 6))
    assert found.widened == approx(wide - same, abs=4 * found.widened_error)
    assert found.narrowed == approx(narrow - same, abs=4 * found.narrowed_error)


def test_errors_count_resampled_copies():
    truth = stats.norm.logpdf(2, 0, np.hypot(1, 1.5)) - stats.norm.logpdf(2, 0, np.hypot(1, 3))
    scores = []
    for seed in range(100):
        draws = np.random.default_rng(seed).choice(normal_draws(1.8, 0.9**0.5, 200, seed + 100), 2000)
        found = found_for("x ~ normal(0, 3); y ~ normal(x, 1)", draws, data={"y": 2})
        scores.append((found.narrowed - truth) / found.narrowed_error)
    assert np.sqrt(np.mean(np.square(scores))) == approx(1, abs=0.25)


def test_a_posterior_that_touches_a_bound_cannot_be_widened():
    found = found_for("x ~ uniform(0, 1)", np.random.default_rng(2).random(2000))
    assert found.widened is None
    assert found.narrowed == approx(0, abs=4 * found.narrowed_error)


@pytest.mark.parametrize(
    ("text", "draws", "unknown"),
    [
        ("x[20] ~ normal(0, 1)", normal_draws(0, 1, (2000, 20)), {"widened", "narrowed"}),
        ("x ~ normal(0, 1); target += -(x - 12)^2 / 2", normal_draws(6, 0.5**0.5), {"widened", "narrowed"}),
        ("x ~ uniform(0, 100); target += -(x - 10)^2 / 2", normal_draws(10, 1), {"narrowed"}),
        ("x ~ beta(1, 1); target += -5000 * (x - 0.5)^2", normal_draws(0.5, 0.01), {"widened"}),
        ("x ~ chi_squared(3)", np.random.default_rng(3).chisquare(3, 2000), {"widened", "narrowed"}),
        ("x ~ normal(0, 1)", normal_draws(0, 1, 5), {"widened", "narrowed"}),
    ],
)
def test_what_reweighting_cannot_tell_is_null(text, draws, unknown):
    found = found_for(text, draws)
    assert {name for name in ("widened", "narrowed") if getattr(found, name) is None} == unknown
