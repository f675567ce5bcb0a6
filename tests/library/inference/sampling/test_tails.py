"""Runs on curved ridges and long tails go on until their Monte Carlo errors can be trusted."""

import numpy as np
import pytest

from bayesd.inference.effects.parameterization import standardised
from bayesd.inference.sampling import metropolis
from benchmarks.monte_carlo_errors import CASES
from tests.modelling import assert_mean, codes, model_of, sample


def test_metropolis_does_not_stop_short_of_the_ends_of_a_ridge():
    """Here x is a standard normal. Runs that stop as soon as they reach their ESS are over two errors too low."""
    ridge, scores = CASES["unbounded_cubic"].model, []
    for seed in range(3):
        result, _ = sample(ridge, method="metropolis", seed=seed)
        if result.converged:
            scores.append((result.parameters["square"].mean - 1) / result.parameters["square"].mcse)
    assert len(scores) == 3
    assert abs(np.mean(scores)) < 4 / np.sqrt(len(scores))


def test_a_slow_tail_raises_the_ess_that_is_needed_and_is_named():
    result, _ = sample(CASES["banana"].model, method="metropolis", draws=30_000)
    assert result.diagnostics.min_ess_tail > 400 and not result.converged
    assert "move slowly in a tail of `x`" in next(each.message for each in result.warnings if each.code == "low_ess")


def test_varied_steps_carry_a_random_walk_further_along_a_narrow_ridge(monkeypatch):
    def mean_squared_jump():
        draws = sample(CASES["parabola"].model, method="metropolis", draws=50_000, warmup=20_000)[1]
        return np.mean(np.diff(draws.element("x")) ** 2)

    varied = mean_squared_jump()
    monkeypatch.setattr(metropolis.MetropolisChain, "_tune_step", lambda chain, steps: steps)
    assert varied > 1.5 * mean_squared_jump()


def test_varied_steps_leave_the_posterior_unchanged():
    result, _ = sample(CASES["banana"].model + "; at_end = abs(x) > 2.576", method="metropolis", draws=200_000)
    assert_mean(result.parameters["at_end"], 0.01)


@pytest.mark.parametrize("method", ["nuts", "metropolis"])
def test_the_scale_of_three_groups_has_an_honest_error(method):
    case = CASES["three_groups"]
    assert not standardised(model_of(case.model, {"y": list(case.y)}), with_lone_mean=False).omits_mean
    results = [sample(case.model, {"y": list(case.y)}, method=method, seed=seed)[0] for seed in range(12)]
    assert all(result.converged and codes(result) <= {"heavy_tails"} for result in results)
    scores = [(result.parameters["tau"].mean - case.means["tau"]) / result.parameters["tau"].mcse for result in results]
    assert abs(np.mean(scores)) < 4 / np.sqrt(len(scores))
