"""Coordinates for group effects: an exact change of variables, that spares users the choice of form."""

import numpy as np
import pytest
from scipy import stats

from bayesd.graph.gradient import gradient
from bayesd.graph.program import Program
from bayesd.language.lowering import build_model
from bayesd.model.groups import GroupEffects, converted, regrouped
from bayesd.native.function import Function
from bayesd.problem import Problem
from bayesd.runtime import Runtime
from bayesd.sampling.run import run_mcmc
from bayesd.sampling.schema import McmcRequest

TOP = "mu ~ normal(0, 5); tau ~ half_normal(2); "
CENTRED = TOP + "a[g] ~ normal(mu, tau); y ~ normal(a[g], e)"
NON_CENTRED = "z[g] ~ normal(0, 1); " + TOP + "a = mu + tau * z; y ~ normal(a[g], e)"
DATA = {"g": [0, 1, 2, 3, 0, 1], "y": [1, 2, 0, -1, 2, 3], "e": 1, "up": [0, 0, 1, 2]}


@pytest.mark.parametrize(
    ("text", "names"),
    [
        (CENTRED, {"a"}),
        (NON_CENTRED, {"z"}),
        (TOP + "z[g] ~ normal(0, 1); y ~ normal(mu + z[g] * tau, e)", {"z"}),
        (TOP + "a[3] ~ normal(mu, tau); s ~ half_normal(1); b[4] ~ normal(a[up], s); y ~ normal(b[g], e)", {"a", "b"}),
        (
            TOP + "w[4] ~ normal(0, 1); z[3] ~ normal(0, 1); a = mu + tau * z; y ~ normal((a[up] + tau * w)[g], e)",
            {"z"},
        ),
        (TOP + "s[2] ~ half_normal(1); a[4, 2] ~ normal(mu, s); y ~ normal(a[g, 0] * a[g, 1], e)", {"a"}),
    ],
)
@pytest.mark.parametrize("seed", range(3))
def test_the_density_changes_by_the_jacobian_alone(text, names, seed):
    rng, written = np.random.default_rng(seed), build_model(Problem(model=text, data=DATA))
    model = regrouped(written)
    native = Function(model.free, model.log_density, gradient(model.log_density, model.free), "native")
    effects = [parameter for parameter in model.parameters if isinstance(parameter, GroupEffects)]
    assert {each.name for each in effects} >= names
    for each in effects:
        each.precision.detail[:] = rng.lognormal(size=each.node.shape)
        each.pull.detail[:] = rng.normal(size=each.node.shape)
    point, nudges = rng.normal(size=(1, model.dimension)), 1e-5 * np.eye(model.dimension)
    original = converted(point, model, written)
    jacobian = (converted(point + nudges, model, written) - converted(point - nudges, model, written)) / 2e-5
    expected = Program([written.free], [written.log_density])(original)[0] + np.linalg.slogdet(jacobian)[1]
    assert native(point[0])[0] == pytest.approx(expected, abs=1e-6)
    np.testing.assert_allclose(converted(original, written, model), point, atol=1e-9)


def sampled(text, data):
    return run_mcmc(McmcRequest(model=text, data=data, seed=1, draws=1000), Runtime())[0]


@pytest.mark.parametrize("text", [CENTRED, NON_CENTRED])
@pytest.mark.parametrize("errors", [[0.01] * 12, [5.0] * 12, [0.01, 5.0] * 6], ids=["firm", "weak", "mixed"])
def test_either_form_samples_well_whatever_the_data(text, errors):
    y = np.random.default_rng(0).normal(1, np.hypot(1, errors))
    result = sampled(text, {"g": list(range(12)), "y": y.tolist(), "e": errors})
    taus = np.linspace(0.005, 10, 1000)
    covariances = (25 + np.diag(tau**2 + np.square(errors)) for tau in taus)
    weights = stats.norm(0, 2).pdf(taus) * [stats.multivariate_normal(cov=each).pdf(y) for each in covariances]
    tau = result.parameters["tau"]
    assert abs(tau.mean - weights @ taus / weights.sum()) < 4 * tau.mcse
    assert result.converged
    assert tau.ess_bulk / result.diagnostics.gradient_evaluations > 0.02


def test_coefficients_that_the_data_tie_together_are_sampled_as_written():
    rng = np.random.default_rng(0)
    design = rng.normal(size=(40, 1)) + 0.1 * rng.normal(size=(40, 6))
    data = {"X": design.tolist(), "y": (design.sum(axis=1) + rng.normal(size=40)).tolist()}
    assert sampled(TOP + "z[6] ~ normal(0, 1); y ~ normal(X @ (tau * z), 1)", data).converged
