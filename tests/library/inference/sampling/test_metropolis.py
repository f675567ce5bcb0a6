"""Metropolis-Hastings against closed forms."""

from ctypes import c_double

import numpy as np
import pytest
from scipy import integrate, stats

from bayesd.core.errors import InputError
from bayesd.entry_points.mcmc import check_mcmc
from bayesd.execution.runtime import Runtime
from bayesd.inference.modes import compiled
from bayesd.inference.sampling import metropolis_loop
from bayesd.inference.sampling.proposal import given_metric
from bayesd.inference.sampling.schema import McmcRequest
from tests.modelling import assert_mean, codes, model_of, sample

INDEPENDENCE = {"type": "independence"}
SKEWED = "x ~ gamma(2, 1); n ~ normal(x, 1); squared = (n - x)^2; tail = x > 4"
SKEWED_MEANS = {"x": 2, "squared": 1, "tail": stats.gamma.sf(4, 2)}


def walk(text, data=None, **options):
    return sample(text, data, method="metropolis", **options)


@pytest.mark.parametrize("engine", ["native", "numpy"])
def test_a_bounded_posterior_converges_unasked(engine):
    result, _ = walk("p ~ uniform(0, 1); k ~ binomial(3, p)", {"k": 0}, runtime=Runtime(engine=engine))
    assert (result.converged, result.stop_reason, result.method) == (True, "converged", "metropolis")
    assert_mean(result.parameters["p"], 0.2)


@pytest.mark.parametrize("kind", ["random_walk", "independence"])
@pytest.mark.parametrize("covariance", [None, [[4, 3], [3, 5]]])
def test_every_proposal_finds_the_moments_of_a_skewed_target(kind, covariance):
    result, _ = walk(SKEWED, proposal={"type": kind, "covariance": covariance}, draws=20_000, thin=5)
    assert result.converged
    for name, truth in SKEWED_MEANS.items():
        assert_mean(result.parameters[name], truth)


def test_leaving_out_the_hastings_correction_would_fail(monkeypatch):
    """The real loop, run as plain Python so that the correction can be taken out of it."""
    propose = metropolis_loop._propose
    for weight, is_right in ((1, True), (0, False)):
        with monkeypatch.context() as patched:
            patched.setattr(metropolis_loop, "run", metropolis_loop.run.py_func)
            patched.setattr(metropolis_loop, "_propose", lambda *args, weight=weight: weight * propose(*args))
            patched.setattr(metropolis_loop, "call", lambda _, x, *__: -0.5 * c_double.from_address(x).value ** 2)
            result, _ = walk("x ~ normal(0, 1); squared = x^2", proposal=INDEPENDENCE, draws=2000)
        squared = result.parameters["squared"]
        assert abs(squared.mean - 1) < 4.5 * squared.mcse if is_right else squared.mean < 1 - 10 * squared.mcse


def test_a_given_covariance_is_used_as_it_is_and_rejections_repeat_the_draw():
    result, draws = walk("x ~ normal(0, 3)", proposal={"covariance": [[81]]}, draws=20_000)
    moved = np.diff(draws.variables["x"].values) != 0
    np.testing.assert_array_equal(moved, draws.statistics["acceptance_rate"][:, 1:])
    assert result.diagnostics.acceptance_rate == pytest.approx(2 / np.pi * np.arctan(2 / 3), abs=0.01)


def test_a_given_covariance_is_on_the_users_scale_and_in_the_order_of_the_text():
    model = model_of("x ~ uniform(0, top); top ~ gamma(2, 1); p[3] ~ dirichlet(1); R ~ lkj_corr(2, 1)")
    rng = np.random.default_rng(0)
    root, point = rng.normal(size=(5, 5)), rng.normal(size=5)
    metric = given_metric(model, root @ root.T, point)
    nodes = {parameter.name: parameter.node for parameter in model.parameters}
    points = np.vstack([point, point + 1e-7 * metric.coloured(np.eye(5))])
    x, top, p, r = model.evaluate([nodes[name] for name in ("x", "top", "p", "R")], points)
    values = np.column_stack([x, top, p[:, :2], r[:, 0, 1]])
    steps = (values[1:] - values[0]) / 1e-7
    np.testing.assert_allclose(steps.T @ steps, root @ root.T, atol=1e-3)


@pytest.mark.parametrize("has_survey", [True, False])
def test_warm_up_learns_a_correlated_and_badly_scaled_covariance(has_survey, monkeypatch):
    monkeypatch.setattr(compiled, "MAX_DIMENSIONS", 150 * has_survey)
    size, rng = 20, np.random.default_rng(0)
    design = (rng.normal(size=(40, size)) + 10 * rng.normal(size=(40, 1))) * np.logspace(-3, 3, size)
    y = 30 * rng.normal(size=40)
    result, _ = walk("b[20] ~ flat(); y ~ normal(X @ b, 1)", {"X": design.tolist(), "y": y.tolist()})
    assert result.converged
    diagnostics = result.diagnostics
    assert diagnostics.thin == size
    assert diagnostics.step_size == pytest.approx([2.38 / np.sqrt(size)] * 4)
    assert diagnostics.min_ess_bulk / (4 * diagnostics.draws * size) > 0.15 / size  # half of the best possible
    for at, truth in enumerate(np.linalg.lstsq(design, y)[0]):
        assert_mean(result.parameters[f"b[{at}]"], truth)


def test_a_staircase_with_no_slope_is_sampled():
    result, _ = walk("x ~ flat(); target += where(x < 0 or x > 3, -inf, where(x < 1, log(4), 0))")
    assert result.converged
    assert_mean(result.parameters["x"], (4 * 0.5 + 2 * 2) / 6)


def test_a_gradient_that_is_nowhere_finite_does_not_matter():
    text = "x ~ normal(1, 1); target += sqrt(abs(x) - maximum(x, -x)) + (x > 0)"
    with pytest.raises(InputError, match="gradient"):
        sample(text)
    result, _ = walk(text)
    mass, first = (
        integrate.quad(lambda x, k=k: x**k * stats.norm.pdf(x, 1) * np.exp(1.0 * (x > 0)), -9, 11, points=[0])[0]
        for k in (0, 1)
    )
    assert result.converged
    assert_mean(result.parameters["x"], first / mass)


def test_the_chain_asks_for_no_gradients_and_keeps_to_the_plan():
    short, long = (walk(SKEWED, warmup=777, draws=draws, thin=3)[0].diagnostics for draws in (10, 1000))
    assert (long.warmup, long.draws, long.thin) == (777, 1000, 3)
    assert long.gradient_evaluations == short.gradient_evaluations
    assert long.density_evaluations - long.gradient_evaluations == 4 * (777 + 3000)


@pytest.mark.parametrize("warmup", [0, 1, 7])
def test_a_tiny_warm_up_is_kept_to(warmup):
    assert walk(SKEWED, warmup=warmup, draws=50, proposal=INDEPENDENCE)[0].diagnostics.warmup == warmup


def test_an_acceptance_rate_can_be_asked_for():
    result, _ = walk(SKEWED, target_accept=0.7, draws=5000)
    assert result.diagnostics.acceptance_rate == pytest.approx(0.7, abs=0.07)


@pytest.mark.parametrize("proposal", [None, INDEPENDENCE])
def test_threads_do_not_change_the_draws(proposal):
    one, three = (walk(SKEWED, proposal=proposal, runtime=Runtime(threads=count))[1] for count in (1, 3))
    np.testing.assert_array_equal(one.variables["x"].values, three.variables["x"].values)


def test_a_hopeless_proposal_is_blamed():
    result, _ = walk("x ~ normal(0, 1)", proposal={"covariance": [[1e30]]})
    assert not result.converged
    assert any(warning.code == "stuck" and "`proposal`" in warning.message for warning in result.warnings)


@pytest.mark.parametrize(
    ("text", "code"),
    [
        ("a ~ flat(); b ~ flat(); y ~ normal(a + b, 1)", "improper_posterior"),
        ("a ~ flat(); b ~ log_flat(); y ~ normal(a, 1)", "improper_posterior"),
    ],
)
@pytest.mark.parametrize("proposal", [None, {"covariance": [[1, 0], [0, 1]]}])
def test_untrustworthy_posteriors_are_not_called_converged(text, code, proposal):
    result, _ = walk(text, {"y": 4}, draws=2000, proposal=proposal)
    assert not result.converged
    assert code in codes(result)


def test_a_proposal_that_cannot_move_within_the_modes_is_not_called_converged():
    text, proposal = "a ~ normal(0, 10); b ~ normal(0, 1); y ~ normal(a^2, 0.001)", {"covariance": [[1, 0], [0, 1]]}
    result, _ = walk(text, {"y": 4}, draws=200, proposal=proposal)
    assert not result.converged
    assert "multimodal" in codes(result)


@pytest.mark.parametrize(
    ("options", "pointer", "words"),
    [
        ({"method": "nuts", "proposal": {}}, "/proposal", "Only Metropolis"),
        ({"proposal": INDEPENDENCE, "target_accept": 0.3}, "/target_accept", "no step"),
        ({"proposal": {"covariance": []}}, "/proposal/covariance", "2 rows of 2"),
        ({"proposal": {"covariance": [[1, 0], [0]]}}, "/proposal/covariance", "`x` .1., `n` .1."),
        ({"proposal": {"covariance": [[1, 0], [0.5, 1]]}}, "/proposal/covariance", "symmetric"),
        ({"proposal": {"covariance": [[1, 1], [1, 1]]}}, "/proposal/covariance", "positive definite"),
        ({"proposal": {"covariance": [[-1, 0], [0, 1]]}}, "/proposal/covariance", "positive definite"),
    ],
)
def test_bad_proposals_are_refused_before_queueing(options, pointer, words):
    with pytest.raises(InputError, match=words) as caught:
        check_mcmc(McmcRequest(**{"model": SKEWED, "method": "metropolis"} | options))
    assert caught.value.pointer == pointer
