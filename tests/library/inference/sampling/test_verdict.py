"""Posteriors that cannot be trusted are not called converged, and the remedy fits the model."""

import pytest

from bayesd.inference.sampling import run
from tests.modelling import assert_mean, codes, sample

# A funnel that no change of coordinates sees, since nothing in it is an effect.
FUNNEL = "v ~ normal(0, 3); x[9] ~ flat(); target += -0.5 * x^2 * exp(-v) - v / 2"


def message(result, code):
    return next(warning.message for warning in result.warnings if warning.code == code)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "text",
    [
        "a ~ flat(); b ~ flat(); y ~ normal(a + b, 1)",
        "a ~ log_flat(); b ~ log_flat(); y ~ normal(a * b, 1)",
        "b ~ flat(); w = y > 1.5; w ~ bernoulli(logit=b * (y - 1.5))",
    ],
)
def test_an_improper_posterior_is_given_up_early(text, seed):
    result, _ = sample(text, {"y": [1, 2, 3, 2]}, seed=seed)
    assert (result.converged, result.stop_reason) == (False, "no_progress")
    assert result.diagnostics.draws <= 10_000
    assert "improper_posterior" in codes(result)


@pytest.mark.parametrize(("sizes", "reason"), [([60, 180, 85], "converged"), ([60, 90, 85], "no_progress")])
def test_a_dip_from_a_fair_ess_does_not_end_the_run(sizes, reason, monkeypatch):
    remaining = iter(sizes)

    class Scripted(run.Verdict):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            if ess := next(remaining, None):
                self.ess, self.converged, self.needs_only_draws = ess, False, True

    monkeypatch.setattr(run, "Verdict", Scripted)
    assert sample("x ~ normal(0, 1)")[0].stop_reason == reason


@pytest.mark.parametrize("seed", range(4))
def test_a_funnel_whose_neck_is_never_reached_does_not_converge(seed):
    result, _ = sample(FUNNEL, seed=seed, warmup=1000, draws=20_000)
    assert not result.converged
    assert codes(result) & {"divergences", "unreached_tail"}


def test_split_steps_follow_a_funnel_into_its_neck():
    result, _ = sample(FUNNEL.replace("x[9]", "x[2]").replace("0, 3", "0, 2") + "; neck = v < -3.29")
    assert result.converged
    assert_mean(result.parameters["neck"], 0.05)


def test_chains_pass_freely_into_the_steep_ends_of_a_curved_ridge(monkeypatch):
    """Here x is a standard normal. With one step size, its ESS is about 700."""
    monkeypatch.setattr("bayesd.inference.sampling.adaptation._MAX_STRAIGHTENINGS", 0)
    ridge = "x ~ normal(0, 1); y ~ uniform(-5, 45); target += log_density(normal(x^2, 0.1), y)"
    result, draws = sample(ridge + "; at_end = abs(x) > 2.576", draws=20_000)
    assert result.parameters["x"].ess_bulk > 2000
    assert draws.element("at_end").any(axis=1).all()
    assert_mean(result.parameters["at_end"], 0.01)


def test_divergences_name_the_culprit_and_what_held_the_sampler_back():
    result, _ = sample(FUNNEL, target_accept=0.3, warmup=500, draws=2000)
    assert not result.converged
    assert "`v`" in message(result, "divergences")
    assert "Leave out `warmup`, `target_accept`" in message(result, "divergences")


def test_a_model_that_is_not_centred_is_not_told_to_be():
    text = "tau ~ half_cauchy(5); z[8] ~ normal(0, 1); k ~ poisson(exp(tau * z))"
    result, _ = sample(text, {"k": [0, 0, 0, 0, 1, 0, 0, 90]}, target_accept=0.1, warmup=200, draws=500)
    assert "* z" not in message(result, "divergences")


@pytest.mark.parametrize("method", ["nuts", "metropolis"])
@pytest.mark.parametrize("bound", [1e14, 1e15])
def test_draws_on_a_coarse_grid_do_not_converge(method, bound):
    result, _ = sample(
        f"b ~ uniform(-{bound}, {bound}); y ~ normal(b, 0.1)", {"y": [1.4, 1.6, 1.45, 1.55]}, method=method
    )
    assert not result.converged
    assert "`b`" in message(result, "lost_precision")


def test_chance_alone_does_not_fail_thousands_of_parameters():
    result, _ = sample("x[3000] ~ normal(0, 1)", draws=400)
    assert result.diagnostics.max_r_hat > 1.01
    assert result.converged


def test_a_chain_that_cannot_move_is_stuck():
    result, _ = sample("a ~ flat(); target += where(a == 1e40, 0, -inf)", start={"a": 1e40}, draws=100)
    assert not result.converged
    assert "stuck" in codes(result)
