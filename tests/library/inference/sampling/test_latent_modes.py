"""Factor and item-response models end in the mode that holds the mass, or in each mode by its share."""

import numpy as np
import pytest

from bayesd.inference.effects.nonlinearity import factors, has_linear_predictors
from bayesd.inference.effects.parameterization import standardised
from bayesd.inference.sampling import latent_modes
from bayesd.inference.sampling.chain import Start
from bayesd.inference.sampling.metric import Metric
from bayesd.inference.sampling.pilot import Pilot
from bayesd.inference.sampling.target import Target
from benchmarks.mirror_modes import CASES
from tests.modelling import assert_mean, codes, model_of, sample

BRIEF = {"draws": 30, "chains": 2, "warmup": 60}


def listed(case):
    return {name: values.tolist() for name, values in case.data.items()}


@pytest.mark.parametrize("name", ["one_factor", "two_pl", "three_factors", "hierarchical_two_pl", "scores_around_100"])
def test_loadings_have_the_signs_that_generated_the_data(name):
    for seed in range(3):
        case = CASES[name](np.random.default_rng(seed))
        result, _ = sample(case.model, listed(case), seed=seed, **BRIEF)
        assert all(result.parameters[loading].interval[0] * truth > 0 for loading, truth in case.signs.items())


@pytest.mark.parametrize("name", ["hierarchical_two_pl", "many_items"])
def test_the_right_mode_is_found_when_every_start_is_in_its_mirror_image(name):
    case = CASES[name](np.random.default_rng(0))
    answers = case.data["Y"] if "Y" in case.data else case.data["y"].reshape(-1, 12)
    totals = answers.sum(axis=1)
    items = answers.shape[1]
    start = {"theta": ((totals.mean() - totals) / totals.std()).tolist(), "a": [-1] * items, "b": [0] * items}
    result, _ = sample(case.model, listed(case), start=start, **BRIEF)
    assert result.parameters["a[1]"].interval[0] > 0


def test_positive_loadings_go_to_the_larger_of_two_opposed_sets_of_items():
    rng = np.random.default_rng(0)
    data = {"Y": rng.normal(np.outer(rng.normal(size=200), [1.2] * 4 + [-1] * 3), 0.9).tolist()}
    text = "a[7] ~ half_normal(1); s[7] ~ half_normal(2); f[len(Y)] ~ normal(0, 1); Y ~ normal(f[:, None] * a, s)"
    result, _ = sample(text, data, start={"a": [0.01] * 4 + [1] * 3, "s": [1.5] * 4 + [0.9] * 3}, **BRIEF)
    assert result.parameters["a[0]"].mean > 1 > 0.1 > result.parameters["a[6]"].mean


def test_a_sign_that_nothing_identifies_is_sampled_in_proportion():
    data = listed(CASES["two_pl"](np.random.default_rng(0)))
    text = "a[10] ~ normal(0, 1); b[10] ~ normal(0, 2); f[len(Y)] ~ normal(0, 1); up = a[0] > 0"
    result, _ = sample(text + "; Y ~ bernoulli(logit=f[:, None] * a - b)", {"Y": data["Y"]}, draws=500)
    assert result.converged and "multimodal" in codes(result)
    assert_mean(result.parameters["up"], 0.5)


def test_a_mirror_image_that_the_chains_cannot_reach_denies_convergence():
    case = CASES["hierarchical_two_pl"](np.random.default_rng(0))
    result, _ = sample(case.model.replace("m ~ half_normal(2)", "m ~ normal(0, 2)"), listed(case), draws=100)
    assert not result.converged
    assert "sign of a latent factor" in next(each.message for each in result.warnings if each.code == "multimodal")


def test_a_mirror_image_that_there_was_no_time_to_try_denies_convergence(monkeypatch):
    monkeypatch.setattr(latent_modes._PilotSearch, "from_mirror_images", lambda search: search.stop.fill(1))
    case = CASES["few_people"](np.random.default_rng(0))
    result, _ = sample(case.model, listed(case))
    assert not result.converged and "multimodal" in codes(result)


def test_a_pilot_weighs_a_mode_of_many_dimensions_to_within_one_nat():
    """The posteriors are normalised, so their masses are equal."""
    rng, stop, log_masses = np.random.default_rng(0), np.zeros(1, np.int64), []
    for text in ("x[2000] ~ normal(3, 0.01)", "x[2000] ~ normal(0, 5)", "x[2000] ~ gamma(200, 1)"):
        model = model_of(text)
        target = Target(standardised(model), "native")
        points = target.dispersed_points({}, 64, rng)[0][32:]  # those from the prior
        start = Start(points[0], Metric.diagonal(points.std(axis=0)))
        log_masses.append(Pilot.run(target, start, rng, stop).log_mass)
    assert np.ptp(log_masses) < 1


@pytest.mark.parametrize(
    "text",
    [
        "t ~ half_normal(1); z[g] ~ normal(0, 1); b ~ normal(0, 1); y ~ poisson(exp(b * x + t * z[g]))",
        "t[2] ~ half_normal(1); z[10, 2] ~ normal(0, 1); y ~ poisson(exp(t[0] * z[g, 0] + t[1] * z[g, 1] * x))",
        "t ~ half_normal(1); s[20] ~ half_cauchy(1); z[20] ~ normal(0, 1); y ~ poisson(exp(z * s * t))",
        "t[2] ~ half_normal(1); R ~ lkj_corr(2, 1); z[10, 2] ~ normal(0, 1); u = (z @ cholesky(R)) * t\n"
        "y ~ poisson(exp(u[g, 0] + u[g, 1] * x))",
    ],
)
def test_mixed_models_need_no_further_search(text):
    model = model_of(text, {"g": [*range(10)] * 2, "x": [*range(20)], "y": [1] * 20})
    assert not factors(model)
    assert has_linear_predictors(model, standardised(model).standardised)


def test_pilots_that_start_apart_find_a_better_mode_of_nonlinear_effects():
    """The effects are near 2 or near -2 together. One measurement of their mean makes the second negligible."""
    rng = np.random.default_rng(0)
    data = {"y": rng.normal(rng.normal(2, 0.1, 200) ** 2, 0.2).tolist(), "w": 3}
    text = "m ~ normal(0, 2); s ~ half_normal(0.1); u[200] ~ normal(m, s); y ~ normal(u^2, 0.2); w ~ normal(m, 1)"
    assert all(sample(text, data, seed=seed, **BRIEF)[0].parameters["m"].mean > 1.9 for seed in range(6))
