"""Long evidence runs against closed forms and quadrature, judged in their own reported errors."""

import math

import numpy as np
import pytest
from scipy import integrate, special, stats

from bayesd.core.errors import InputError
from bayesd.entry_points.evidence import check_evidence, run_evidence
from bayesd.entry_points.mcmc import run_mcmc
from bayesd.execution.runtime import Runtime
from bayesd.inference.evidence import nested, population
from bayesd.inference.evidence.mixture import resembling
from bayesd.inference.evidence.schema import EvidenceRequest
from bayesd.inference.sampling.schema import McmcRequest
from tests.modelling import codes

METHODS = ["auto", "nested", "thermodynamic", "bridge"]
Y = np.random.default_rng(2).normal(size=40)
COIN = {"model": "p ~ beta(2, 3); k ~ binomial(50, p)", "data": {"k": 34}}
COIN_EVIDENCE = stats.betabinom(50, 2, 3).logpmf(34)


def means(count, prior_sd, sd):
    problem = {"model": f"x[{count}] ~ normal(0, {prior_sd}); y ~ normal(x, {sd})", "data": {"y": Y[:count].tolist()}}
    return problem, stats.norm(0, math.hypot(prior_sd, sd)).logpdf(Y[:count]).sum()


def groups():
    def given(tau):
        return stats.halfnorm(scale=2).pdf(tau) * stats.norm(0, math.hypot(tau, 0.5)).pdf(Y[:6]).prod()

    model = "tau ~ half_normal(2); z[6] ~ normal(0, 1); y ~ normal(tau * z, 0.5)"
    return {"model": model, "data": {"y": Y[:6].tolist()}}, math.log(integrate.quad(given, 0, 20, epsabs=0)[0])


def lumps(size, near, far):
    terms = f"sum(log_density(normal(-4, {near}), x)), log(3) + sum(log_density(normal(4, {far}), x))"
    return {"model": f"x[{size}] ~ uniform(-10, 10); target += logaddexp({terms})"}, math.log(4 / 20**size)


def eggbox():
    grid = np.cos((np.arange(600) + 0.5) / 600 * 5 * np.pi)
    model = "x[2] ~ uniform(0, 10 * pi); target += (2 + cos(x[0] / 2) * cos(x[1] / 2))^5"
    return {"model": model}, special.logsumexp((2 + np.outer(grid, grid)) ** 5) - 2 * math.log(600)


SMOOTH = {
    "coin": (COIN, COIN_EVIDENCE),
    "wide prior": means(2, 1000, 0.1),
    "groups": groups(),
    "simplex": (
        {"model": "p ~ dirichlet(a); k ~ multinomial(p)", "data": {"a": [0.5, 1, 2], "k": [0, 9, 4]}},
        stats.dirichlet_multinomial([0.5, 1, 2], 13).logpmf([0, 9, 4]),
    ),
    "ridge": (
        {"model": "x ~ normal(0, 1); y ~ uniform(-5, 45); target += log_density(normal(x^2, 0.1), y)"},
        -math.log(50),
    ),
}
ROUGH = {
    "modes": lumps(3, 0.3, 0.1),
    "eggbox": eggbox(),
    "plateau": ({"model": "x ~ uniform(0, 1); target += where(x < 0.1, log(21), 0)"}, math.log(3)),
    "small step": ({"model": "x ~ uniform(0, 1); target += where(x < 0.004, log(1001), 0)"}, math.log(5)),
    "mostly zero": ({"model": "x[2] ~ uniform(0, 1); target += sum(where(x < 0.05, 0, -inf))"}, 2 * math.log(0.05)),
}


def run(problem, runtime=None, chains=None, **options):
    return run_evidence(EvidenceRequest.model_validate({"seed": 1} | problem | options), runtime or Runtime(), chains)


def assert_right(result, truth, target=0.1):
    assert result.converged, result.warnings
    assert result.error <= target
    assert abs(result.log_evidence - truth) < 4 * result.error


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("name", SMOOTH)
def test_every_method_finds_the_evidence_of_a_smooth_posterior(name, method):
    problem, truth = SMOOTH[name]
    assert_right(run(problem, method=method)[0], truth)


@pytest.mark.parametrize("method", ["auto", "nested"])
@pytest.mark.parametrize("name", ROUGH)
def test_modes_plateaus_and_zeros(name, method):
    problem, truth = ROUGH[name]
    assert_right(run(problem, method=method)[0], truth)


@pytest.mark.parametrize("method", METHODS)
def test_forty_dimensions(method):
    problem, truth = means(40, 1, 0.7)
    assert_right(run(problem, method=method, target_error=0.2)[0], truth, 0.2)


def test_nested_sampling_of_many_correlated_dimensions_is_not_biased():
    """Few live points magnify the bias that arises if a point's proposals are fitted to its own copies."""
    covariance = 0.1 * 0.9 ** np.abs(np.subtract.outer(range(20), range(20)))
    problem = {"model": "x[20] ~ uniform(-7, 7); m ~ multi_normal(x, C)", "data": {"m": [0] * 20, "C": covariance}}
    results = [run(problem, method="nested", live_points=100, target_error=10, seed=seed)[0] for seed in range(6)]
    scores = [(result.log_evidence + 20 * math.log(14)) / result.error for result in results]
    assert abs(np.mean(scores)) < 3 / math.sqrt(len(scores))


@pytest.mark.parametrize("method", METHODS)
def test_errors_are_neither_too_small_nor_padded(method):
    results = [run(COIN, method=method, seed=seed)[0] for seed in range(30)]
    squares = sum(((result.log_evidence - COIN_EVIDENCE) / result.error) ** 2 for result in results)
    assert stats.chi2(30).ppf(0.0005) < squares < stats.chi2(30).ppf(0.9995)


@pytest.mark.parametrize("method", METHODS)
def test_a_smaller_target_is_reached_and_the_draws_are_the_posteriors(method):
    result, draws = run(COIN, method=method, target_error=0.02)
    assert_right(result, COIN_EVIDENCE, 0.02)
    spaced = draws.variables["p"].values.ravel()[::8]
    assert stats.kstest(spaced, stats.beta(36, 19).cdf).pvalue > 1e-3


def test_the_draws_reach_the_ends_of_a_curved_ridge(monkeypatch):
    """Here x is a standard normal."""
    monkeypatch.setattr("bayesd.inference.sampling.adaptation._MAX_STRAIGHTENINGS", 0)
    ridge = "x ~ normal(0, 1); y ~ uniform(-60, 60); target += log_density(normal(x^3 / 3, 0.15), y); square = x^2"
    squares = [run({"model": ridge}, seed=seed)[0].parameters["square"] for seed in range(8)]
    assert abs(np.mean([(each.mean - 1) / each.mcse for each in squares])) < 4 / math.sqrt(8)


def test_modes_get_their_shares_of_the_draws():
    values = run(lumps(3, 0.3, 0.1)[0])[1].variables["x"].values[:, :, 0]
    assert np.mean(values > 0) == pytest.approx(0.75, abs=4 * math.sqrt(0.75 * 0.25 / 500))


def test_a_mode_that_only_climbing_finds_is_counted_by_auto_and_reported_by_nested():
    problem, truth = lumps(4, 1, 0.001)
    problem["start"] = {"x": [4.001] * 4}
    result = run(problem)[0]
    assert_right(result, truth)
    assert codes(result) == {"methods_disagree"}
    missed = run(problem, method="nested")[0]
    assert not missed.converged
    assert "multimodal" in codes(missed)


def test_auto_cross_checks_and_thermodynamic_integration_shows_its_stepping_stones():
    assert [(check.method, check.agrees) for check in run(COIN)[0].cross_checks] == [("nested", True)]
    checks = run(COIN, method="thermodynamic")[0].cross_checks
    assert [check.method for check in checks] == ["stepping_stone", "bridge", "nested"]
    assert all(abs(check.log_evidence - COIN_EVIDENCE) < 4 * check.error for check in checks)


def test_points_that_are_not_moved_properly_fail_the_insertion_test(monkeypatch):
    moved = population.PopulationKernel.moved

    def biased(self, live, rows, guides, power, floor, stop):
        return moved(self, live, rows, guides, power, np.quantile(live.log_likelihoods[guides], 0.1), stop)

    monkeypatch.setattr(population.PopulationKernel, "moved", lambda *a: (biased if a[4] == 0 else moved)(*a))
    result = run(means(3, 10, 1)[0], method="nested")[0]
    assert not result.converged
    assert result.diagnostics.insertion_p_value < 1e-5
    assert nested.insertion_p_value([np.linspace(0, 1, 1000)]) > 0.99


def test_bridging_from_stored_chains():
    problem, truth = groups()
    chains = run_mcmc(McmcRequest.model_validate(problem | {"seed": 3}), Runtime())[1]
    result = run(problem, chains=chains)[0]
    assert result.method == "bridge"
    assert_right(result, truth)


@pytest.mark.parametrize("method", METHODS)
def test_threads_do_not_change_the_result(method):
    one, two = (run(COIN, Runtime(threads=threads), method=method, target_error=0.03)[0] for threads in (1, 2))
    assert (one.log_evidence, one.parameters) == (two.log_evidence, two.parameters)


@pytest.mark.parametrize("method", METHODS)
def test_a_run_that_is_out_of_time_says_so(method):
    result = run(means(40, 100, 0.01)[0], method=method, max_seconds=0.001)[0]
    assert (result.converged, result.stop_reason) == (False, "max_seconds")
    assert "out_of_time" in codes(result)


def test_the_numpy_engine_agrees():
    result = run(COIN, Runtime(engine="numpy"), method="bridge")[0]
    assert_right(result, COIN_EVIDENCE)


def test_without_parameters_the_evidence_is_exact():
    result, draws = run({"model": "k ~ binomial(10, 0.5)", "data": {"k": 3}})
    assert (result.method, result.error, draws) == ("exact", 0, None)
    assert result.log_evidence == pytest.approx(stats.binom(10, 0.5).logpmf(3))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"model": "a ~ flat(); y ~ normal(a, 1)", "data": {"y": 1}}, "improper"),
        ({"model": "a[400] ~ normal(0, 1)", "method": "nested"}, "max_population_parameters"),
        ({"model": "a[40] ~ normal(0, 1)", "live_points": 50}, "at least three times"),
    ],
)
def test_refusals(options, words):
    with pytest.raises(InputError, match=words):
        check_evidence(EvidenceRequest.model_validate(options))


def test_a_mixture_finds_separate_clouds_and_is_a_density():
    rng = np.random.default_rng(0)
    centres = np.array([[x, y] for x in range(3) for y in range(3)])
    mixture = resembling(centres[rng.integers(9, size=900)] + rng.normal(0, 0.03, (900, 2)))
    assert {tuple(centre) for centre in mixture.centres.round()} == {tuple(centre) for centre in centres}
    drawn = mixture.draw(rng, 50_000)
    ratios = np.exp(stats.norm(1, 0.03).logpdf(drawn).sum(axis=1) - mixture.log_density(drawn))
    assert abs(ratios.mean() - 1) < 4 * stats.sem(ratios)


@pytest.mark.parametrize("method", ["auto", "nested", "thermodynamic"])
@pytest.mark.parametrize(
    ("model", "y", "truth"),
    [
        (
            "r[3] ~ gamma(0.001, 0.001); y ~ poisson(r)",
            [3, 0, 5],
            stats.nbinom(0.001, 1 / 1001).logpmf([3, 0, 5]).sum(),
        ),
        ("p ~ beta(0.001, 0.001); y ~ binomial(10, p)", 10, stats.betabinom(10, 0.001, 0.001).logpmf(10)),
    ],
)
def test_prior_mass_beyond_floating_point_is_counted(model, y, truth, method):
    assert_right(run({"model": model, "data": {"y": y}}, method=method)[0], truth)


@pytest.mark.parametrize(("name", "has_pilot"), [("wide prior", True), ("ridge", False)])
def test_only_a_nearly_gaussian_posterior_is_left_to_a_pilot(name, has_pilot, monkeypatch):
    kinds, begin = set(), nested.NestedRun._begin
    monkeypatch.setattr(nested.NestedRun, "_begin", lambda run, *args: (kinds.add(type(run)), begin(run, *args)))
    assert_right(run(SMOOTH[name][0])[0], SMOOTH[name][1])
    assert kinds == {nested.PilotRun if has_pilot else nested.NestedRun}


def test_a_pilot_finds_the_broad_mass_under_a_gaussian_spike():
    terms = "sum(log_density(normal(0, 0.001), x)), log(9) + sum(log_density(normal(0, 1), x))"
    assert_right(run({"model": f"x[3] ~ uniform(-10, 10); target += logaddexp({terms})"})[0], math.log(10 / 20**3))
