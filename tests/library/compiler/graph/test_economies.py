"""Each saving of time leaves the log density as it was, and does save work."""

import numpy as np
import pytest
from scipy import stats

from bayesd.compiler.graph.layout import GATHER
from bayesd.compiler.graph.node import toposort
from bayesd.compiler.native.function import CompiledFunction
from bayesd.inference.effects.parameterization import Parameterization, standardised
from tests.modelling import density_of, model_of

ROWS = 400
RNG = np.random.default_rng(1)
X = RNG.uniform(0, 2, ROWS)
COVARIANCE = 0.02 * np.exp(-np.abs(X[:, None] - X)) + 0.01 * np.eye(ROWS)
CURVE = {
    "x": X,
    "y": RNG.multivariate_normal(np.sqrt(1 + X), COVARIANCE),
    "C": COVARIANCE,
    "P": np.linalg.inv(COVARIANCE),
}


def compiled(model, **options):
    space = Parameterization(model)
    return CompiledFunction.with_gradient(space.point, space.log_density, "native", **options)


def assert_same(function, model, point):
    for found, expected in zip(function(point), density_of(model, "numpy")(point), strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-7)


@pytest.mark.parametrize("matrix", ["C", "precision=P"])
def test_smooth_residuals_under_a_known_covariance_are_whitened_once(matrix):
    model = model_of(f"a ~ normal(0, 1); p ~ normal(0, 1); y ~ multi_normal(a + (1 + x)^(p / 4), {matrix})", CURVE)
    function = compiled(model)
    assert function.operations < ROWS**2 / 3
    # The last point lies far outside the subspace of the trial points.
    for a, p in [(0.01, 2), (-3, 5), (0, -400)]:
        assert_same(function, model, point := np.array([a, p]))
        likelihood = stats.multivariate_normal(a + (1 + X) ** (p / 4), COVARIANCE).logpdf(CURVE["y"])
        assert function(point)[0] == pytest.approx(likelihood + stats.norm.logpdf(point).sum(), rel=1e-9)


@pytest.mark.parametrize("mean", ["a * (x > p)", "a * (x > 1) * (p > 7)"])
def test_residuals_that_leave_the_subspace_are_whitened_in_full(mean):
    model = model_of(f"a ~ normal(0, 1); p ~ normal(0, 1); y ~ multi_normal({mean}, C)", CURVE)
    function = compiled(model)
    for p in (0.7, 8):
        assert_same(function, model, np.array([0.4, p]))


def test_rows_are_sorted_by_group_once_for_all_terms():
    data = {"g": RNG.integers(0, 30, 6000) * 1.0, "x": RNG.normal(size=6000), "y": RNG.poisson(2, 6000) * 1.0}
    model = model_of("b ~ normal(0, 1); u[g] ~ normal(0, 1); y ~ negative_binomial(exp(u[g] + b * x), 3)", data)
    (pick,) = (it for it in toposort(model.optimized_sums[1:]) if it.op is GATHER and it.size == 6000)
    assert (np.diff(pick.detail.positions) >= 0).all()
    assert_same(compiled(model), model, RNG.normal(size=31))


def test_a_function_is_optimised_once_enough_calls_are_expected():
    model = model_of("a ~ normal(0, 1); y ~ student_t(3, a * x, 1)", CURVE)
    function = compiled(model, expected_calls=10)
    addresses = [function.address]
    for calls in (20, 10**9, 10**10):
        assert_same(function, model, np.array([0.3]))
        function.expect_calls(calls)
        addresses.append(function.address)
    assert addresses[0] == addresses[1] != addresses[2] == addresses[3]


@pytest.mark.parametrize(("prior", "effects"), [("uniform(0, 1 - a)", 0), ("beta(2, 9 * a)", 1)])
def test_a_scalar_in_a_recurrence_needs_little_code(prior, effects):
    text = f"a ~ beta(1, 2); b ~ {prior}; v = 1 + a * prev(y)^2 + b * prev(v, 1); y ~ normal(0, sqrt(v))"
    space = standardised(model_of(text, {"y": CURVE["y"]}))
    assert len(space.standardised) == effects
    assert len(toposort([space.log_density])) < ROWS
