"""NUTS against closed forms, and the options of a run."""

import numpy as np
import pytest
from scipy import stats

from bayesd.execution.runtime import Runtime
from bayesd.inference.sampling import nuts
from bayesd.inference.sampling.chain import stranded
from bayesd.inference.sampling.metric import Metric, learn
from tests.modelling import assert_mean, codes, sample

SCHOOLS = {"y": [28, 8, -3, 7, -1, 1, 18, 12], "sigma": [15, 10, 16, 11, 9, 11, 10, 18]}
HIERARCHY = "mu ~ normal(0, 5); tau ~ half_cauchy(5); z[8] ~ normal(0, 1); y ~ normal(mu + tau * z, sigma)"


@pytest.mark.parametrize("engine", ["native", "numpy"])
def test_a_bounded_posterior_includes_its_jacobian(engine):
    result, _ = sample("p ~ uniform(0, 1); k ~ binomial(3, p)", {"k": 0}, runtime=Runtime(engine=engine))
    assert result.converged
    assert result.stop_reason == "converged"
    assert_mean(result.parameters["p"], 0.2)


def test_moments_of_a_skewed_target_hold_to_a_few_parts_in_a_thousand():
    text = "x[3] ~ gamma(2, 1); squared = x[0]^2; tail = x[1] > 6; t ~ student_t(9, 0, 1); t2 = t^2"
    result, _ = sample(text, draws=100_000)
    for name, truth in {"x[2]": 2, "squared": 6, "tail": stats.gamma.sf(6, 2), "t2": 9 / 7}.items():
        assert_mean(result.parameters[name], truth)


def test_reported_errors_are_calibrated():
    summaries = [sample("x ~ gamma(3, 1)", seed=seed)[0].parameters["x"] for seed in range(60)]
    chi_squared = sum(((summary.mean - 3) / summary.mcse) ** 2 for summary in summaries)
    assert 1e-4 < stats.chi2.cdf(chi_squared, len(summaries)) < 1 - 1e-4


@pytest.mark.parametrize("cheap", [np.inf, 0], ids=["leapfrog", "rotation"])
def test_a_correlated_and_badly_scaled_regression_needs_no_help(cheap, monkeypatch):
    monkeypatch.setattr(nuts, "_CHEAP_GRADIENT", cheap)
    rng = np.random.default_rng(0)
    design = np.column_stack([np.ones(60), 1e5 + np.arange(60), 1e-6 * rng.normal(size=60)])
    y = design @ [3e6, 2, 5e6] + rng.normal(size=60)
    result, _ = sample("b[3] ~ flat(); s ~ log_flat(); y ~ normal(X @ b, s)", {"X": design.tolist(), "y": y.tolist()})
    assert result.converged
    assert result.diagnostics.gradient_evaluations < 100_000
    norms = np.linalg.norm(design, axis=0)
    for at, truth in enumerate(np.linalg.lstsq(design / norms, y)[0] / norms):
        assert_mean(result.parameters[f"b[{at}]"], truth)


def test_adaptation_whitens_a_gaussian():
    rng = np.random.default_rng(0)
    factor = rng.normal(size=(6, 6)) * np.logspace(-4, 4, 6)[:, None]
    white = rng.normal(size=(20, 6))
    metric, _, misfit = learn(Metric.diagonal(np.ones(6)), white @ factor.T, -white @ np.linalg.inv(factor))
    assert misfit < 1.1
    np.testing.assert_allclose(np.log(np.linalg.svd(metric.whitened(factor.T), compute_uv=False)), 0, atol=0.15)


def test_one_seed_gives_the_same_draws_on_any_number_of_threads():
    one, three, other = (
        sample(HIERARCHY, SCHOOLS, seed=seed, runtime=Runtime(threads=threads))[1].variables["tau"].values
        for seed, threads in ((5, 1), (5, 3), (6, 1))
    )
    np.testing.assert_array_equal(one, three)
    assert not np.array_equal(one[:, :100], other[:, :100])


def test_set_lengths_are_honoured():
    result, draws = sample(HIERARCHY, SCHOOLS, chains=3, warmup=333, draws=701, thin=2)
    assert (result.diagnostics.warmup, result.stop_reason) == (333, "draws")
    assert draws.variables["z"].values.shape == (3, 701, 8)
    assert draws.statistics["diverging"].sum() == result.diagnostics.divergences
    assert result.parameters["mu"].mean == pytest.approx(draws.variables["mu"].values.mean())


def test_a_negligible_mode_does_not_hold_a_chain():
    result, _ = sample("mu ~ normal(3, 1); y ~ normal(mu^2, 0.5)", {"y": 25})
    assert result.converged
    assert result.parameters["mu"].interval[0] > 4


def test_a_run_out_of_time_gives_what_it_has():
    result, draws = sample(HIERARCHY, SCHOOLS, max_seconds=1e-6)
    assert (result.converged, result.stop_reason) == (False, "max_seconds")
    assert "out_of_time" in codes(result)
    assert np.isfinite(draws.variables["mu"].values).all()


def test_summaries_that_mislead_say_so():
    result, _ = sample("x ~ normal(0, 1); ratio = 1 / x^2; root = sqrt(x)")
    assert result.converged
    assert {"heavy_tails", "undefined_quantity"} <= codes(result)


def test_an_exception_from_the_report_stops_the_run():
    def report(phase, fraction):
        if phase == "sampling":
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        sample(HIERARCHY, SCHOOLS, thin=1_000_000, runtime=Runtime(report=report))


def test_only_a_chain_with_negligible_mass_counts_as_stranded():
    unit = np.random.default_rng(0).standard_normal((3, 500, 2))
    points = unit * np.array([1, 1, 1e9])[:, None, None]
    log_densities = -0.5 * np.square(unit).sum(axis=2) - np.array([0, 45, 45])[:, None]
    lost, best = stranded(points, log_densities)
    assert (lost.tolist(), best) == ([1], 0)


def test_a_nearly_gaussian_posterior_takes_one_step_a_draw_and_keeps_its_skew(monkeypatch):
    monkeypatch.setattr(nuts, "_CHEAP_GRADIENT", 0)
    text = "x[3] ~ gamma(150, 1); high = x[0] > 180; low = x[0] < 122; cubed = ((x[1] - 150) / 12)^3"
    result, draws = sample(text, draws=100_000)
    assert draws.statistics["n_steps"].mean() < 1.5
    distribution = stats.gamma(150)
    for name, truth in {
        "x[2]": 150,
        "high": distribution.sf(180),
        "low": distribution.cdf(122),
        "cubed": 300 / 12**3,
    }.items():
        assert_mean(result.parameters[name], truth)


def test_many_slightly_skewed_dimensions_take_two_steps_a_draw_so_that_squares_mix():
    text = "x[200] ~ gamma(300, 1); high = mean(x > 340); low = mean(x < 262); squared = (x[0] - 300)^2"
    result, draws = sample(text, draws=5000, keep=["high", "low", "squared"])
    assert draws.statistics["n_steps"].mean() < 2.7
    assert result.parameters["squared"].ess_bulk > 0.6 * 20_000
    distribution = stats.gamma(300)
    for name, truth in {"high": distribution.sf(340), "low": distribution.cdf(262), "squared": 300}.items():
        assert_mean(result.parameters[name], truth)


def test_steps_do_not_shrink_with_the_number_of_gaussian_dimensions():
    result, draws = sample("x[3000] ~ normal(3, 2); spread = mean((x - 3)^2)", draws=300, keep=["spread"])
    assert draws.statistics["n_steps"].mean() < 4
    assert_mean(result.parameters["spread"], 4)


def test_rotations_keep_the_tails_of_many_skewed_dimensions():
    text = "x[20] ~ gamma(6, 1); m = mean(x); high = mean(x > 13); low = mean(x < 1.8)"
    result, draws = sample(text, draws=20_000, keep=["m", "high", "low"])
    assert draws.statistics["step_size"].min() > 0.6
    for name, truth in {"m": 6, "high": stats.gamma.sf(13, 6), "low": stats.gamma.cdf(1.8, 6)}.items():
        assert_mean(result.parameters[name], truth)


def test_a_skewed_posterior_of_few_dimensions_grows_trees(monkeypatch):
    assert sample("x ~ normal(0, 1)")[1].statistics["n_steps"].mean() > 2  # as does one whose gradient costs nothing
    monkeypatch.setattr(nuts, "_CHEAP_GRADIENT", 0)
    for seed in range(10):
        assert sample("x ~ gamma(15, 1)", seed=seed)[1].statistics["n_steps"].mean(axis=1).min() > 1.5


def test_spare_threads_share_a_long_loop_without_changing_the_draws():
    rng = np.random.default_rng(0)
    data = {"X": rng.normal(size=(20_003, 10)), "y": 1.0 * rng.integers(0, 2, 20_003)}
    text, options = "b[10] ~ normal(0, 1); y ~ bernoulli(logit=X @ b)", {"chains": 2, "draws": 100}
    one, five = (sample(text, data, runtime=Runtime(threads=n), **options)[1].variables["b"].values for n in (1, 5))
    np.testing.assert_array_equal(one, five)
