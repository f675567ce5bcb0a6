"""Jobs, fits and evidence find the same modes, and weigh them as quadrature does."""

import numpy as np
import pytest
from scipy import special, stats

from bayesd.entry_points.bayes_factor import FactorRequest, bayes_factor
from bayesd.entry_points.evidence import run_evidence
from bayesd.execution.runtime import Runtime
from bayesd.inference.evidence.schema import EvidenceRequest
from bayesd.inference.modes.scan import scan
from tests.modelling import assert_mean, codes, sample

WAVE = (
    "f ~ uniform(0.05, 2); c[2] ~ normal(0, 1); y ~ normal(c[0] * sin(2 * pi * f * t) + c[1] * cos(2 * pi * f * t), 1)"
)


def wave(amplitude):
    """Data, a grid of frequencies, and the log evidence of each cell with the amplitudes integrated out."""
    rng = np.random.default_rng(0)
    t = rng.uniform(-40, 40, 40)
    y = amplitude * np.sin(2 * np.pi * 0.83 * t + 1) + rng.normal(size=40)
    grid = 0.05 + 1.95 * (np.arange(20_000) + 0.5) / 20_000
    design = np.stack([each(2 * np.pi * grid[:, None] * t) for each in (np.sin, np.cos)], axis=1)
    precision, side = design @ design.mT + np.eye(2), design @ y
    gain = (side * np.linalg.solve(precision, side[..., None])[..., 0]).sum(axis=1) - np.linalg.slogdet(precision)[1]
    return {"t": t.tolist(), "y": y.tolist()}, grid, stats.norm.logpdf(y).sum() + gain / 2 - np.log(len(grid))


@pytest.mark.parametrize("seed", range(4))
def test_a_job_finds_the_one_period_that_matters(seed):
    data, grid, log_masses = wave(3)
    result, _ = sample(WAVE, data, seed=seed)
    assert result.converged
    assert_mean(result.parameters["f"], special.softmax(log_masses) @ grid)


def test_a_faint_signal_is_spread_over_its_many_peaks():
    data, grid, log_masses = wave(0.8)
    result, _ = sample(WAVE + "; near = abs(f - 0.83) < 0.01", data, target_ess=500)
    weights = special.softmax(log_masses)
    assert result.converged
    assert_mean(result.parameters["f"], weights @ grid)
    assert_mean(result.parameters["near"], weights @ (np.abs(grid - 0.83) < 0.01))


def test_a_period_is_found_under_a_likelihood_with_kinks():
    result, _ = sample(WAVE.replace("y ~ normal", "y ~ laplace"), wave(3)[0])
    assert result.converged
    assert result.parameters["f"].interval[0] < 0.83 < result.parameters["f"].interval[1] < 0.835


def test_a_bayes_factor_finds_the_narrow_peak():
    data, _, log_masses = wave(3)
    request = FactorRequest(models={"wave": {"model": WAVE}, "none": {"model": "y ~ normal(0, 1)"}}, data=data)
    found = bayes_factor(request).models["wave"]
    assert abs(found.log_evidence - special.logsumexp(log_masses)) < 4 * found.error


@pytest.mark.parametrize("method", ["nuts", "metropolis"])
@pytest.mark.parametrize("chains", [1, 4])
def test_separate_modes_are_sampled_in_proportion(method, chains):
    text = "mu ~ normal(3, 5); y ~ normal(mu^2, 0.5); positive = mu > 0"
    result, _ = sample(text, {"y": 25}, chains=chains, method=method)
    grid = np.linspace(-6, 6, 20_000)
    weights = stats.norm.pdf(grid, 3, 5) * stats.norm.pdf(25, grid**2, 0.5)
    assert result.converged
    assert_mean(result.parameters["positive"], weights @ (grid > 0) / weights.sum())
    assert "`mu`" in next(warning.message for warning in result.warnings if warning.code == "multimodal")


def test_modes_too_many_to_list_deny_convergence():
    result, _ = sample("x[12] ~ normal(0.5, 5); y ~ normal(x^2, 0.5)", {"y": [25] * 12}, draws=200)
    assert not result.converged
    assert "multimodal" in codes(result)


@pytest.mark.parametrize(("points", "is_resolved"), [(100_000, True), (2000, False)])
def test_a_scan_refines_until_it_has_resolved_every_peak(points, is_resolved):
    def log_density(x):
        return np.cos(5000 * (x - 0.3)) - np.abs(x - 0.3)

    rng = np.random.default_rng(0)
    found = scan(log_density, np.sort(rng.random(1000)), points, rng)
    assert found.is_resolved is is_resolved
    assert not is_resolved or (len(found.peaks) > 790 and abs(found.peaks[0] - 0.3) < 0.02)


@pytest.mark.parametrize("method", ["nested", "thermodynamic"])
def test_a_passage_from_the_prior_that_goes_wrong_is_shown_by_the_bridge(method):
    counts, alpha = [5, 3, 0, 9], [0.001] * 4
    problem = {"model": "p ~ dirichlet(alpha); counts ~ multinomial(p)", "data": {"alpha": alpha, "counts": counts}}
    result, _ = run_evidence(EvidenceRequest(**problem, method=method, seed=0, target_error=0.05), Runtime())
    truth = stats.dirichlet_multinomial.logpmf(counts, alpha, 17)
    bridge = next(each for each in result.cross_checks if each.method == "bridge")
    assert abs(bridge.log_evidence - truth) < 4 * bridge.error
    assert abs(result.log_evidence - truth) < 3 * result.error or not result.converged


def test_mirrored_modes_beside_effects_that_are_not_normal():
    rng, group = np.random.default_rng(0), np.arange(60) % 5
    x = rng.normal(size=60)
    data = {"g": group.tolist(), "x": (x + group).tolist(), "y": rng.poisson(5 * np.exp(0.8 * (x + group))).tolist()}
    text = "k ~ lognormal(1, 0.5); u[g] ~ gamma(k, 1); r ~ normal(0, 1); y ~ poisson(u[g] * exp(r^2 * x)); up = r > 0"
    result, _ = sample(text, data)
    assert result.converged
    assert_mean(result.parameters["up"], 0.5)


def test_jumps_take_their_shape_from_the_draws_where_the_curvature_misleads():
    text = "r ~ normal(0, 1); y ~ normal(r^2, 0.1); x[6] ~ normal(0, 1); up = r > 0"
    # A narrow spike on one side holds no mass, but sets the curvature of that mode.
    result, _ = sample(text + "; target += up * 0.5 * exp(-sum(x^2) / 0.002)", {"y": 2})
    assert result.converged
    assert_mean(result.parameters["up"], 0.5)
