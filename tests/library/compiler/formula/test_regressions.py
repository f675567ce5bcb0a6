"""Weights, several outcomes, special terms and survival models by formula, against closed forms and SciPy."""

import numpy as np
import pytest
from scipy import optimize, special, stats

from bayesd.analysis.effects import EffectsRequest, effects
from bayesd.analysis.folds import Folds
from bayesd.analysis.loo import loo
from bayesd.analysis.loo_comparison import LooComparisonRequest, loo_comparison
from bayesd.analysis.prediction import PredictRequest, predict
from bayesd.analysis.predictive_checks import predictive_checks
from bayesd.analysis.score import ScoreRequest, score
from bayesd.core.errors import InputError
from bayesd.core.problem import Problem
from bayesd.entry_points.fit import fit
from bayesd.entry_points.problem import model_of as model_of_problem
from bayesd.entry_points.problem import with_text
from bayesd.entry_points.stored_evidence import check_source
from bayesd.inference.fitting.schema import FitRequest
from bayesd.plots.forest import forest
from bayesd.plots.survival import survival
from tests.modelling import assert_mean, finished_job, log_likelihood_at, model_of, sample, value_of

rng = np.random.default_rng(5)
X, NOISE, OTHER = rng.normal(size=(3, 200))
COUNTS = rng.integers(0, 4, 200)


def lists(columns):
    return {name: np.asarray(column).tolist() for name, column in columns.items()}


def job_for(formula, options=None, **columns):
    problem = with_text(Problem(formula=formula, data=lists(columns), **options or {}))
    job = finished_job(**dict(problem), draws=None, target_ess=2000)
    assert job.result["converged"], job.result["warnings"]
    return job


def assert_near(summary, truth):
    """With weak priors and 200 rows, the posterior mean is that near to the maximum of the likelihood."""
    assert abs(summary["mean"] - truth) < 0.2 * summary["sd"] + 4.5 * summary["mcse"]


@pytest.mark.parametrize("written", ["normal(m, 2)", "poisson(exp(m))", "censored(exponential(exp(m)), right=y > 2)"])
def test_whole_weights_are_repeated_rows(written):
    y = np.array([1, 3, 2, 5])
    weighted = model_of(f"m ~ normal(0, 1); y ~ weighted({written}, w)", lists({"y": y, "w": [2, 0, 1, 3]}))
    repeated = model_of(f"m ~ normal(0, 1); y ~ {written}", lists({"y": np.repeat(y, [2, 0, 1, 3])}))
    assert log_likelihood_at(weighted, 0.3) == pytest.approx(log_likelihood_at(repeated, 0.3))


def test_weighted_group_effects_are_integrated_out_exactly():
    groups = np.arange(200) % 12
    data = lists({"y": NOISE + groups / 6, "g": groups, "w": COUNTS / 2})
    result, _ = sample("t ~ normal(0, 1e-9); a[g] ~ normal(t, 2); y ~ weighted(normal(a[g], 1), w)", data)
    precisions = 1 / 4 + np.bincount(groups, data["w"])
    means = np.bincount(groups, np.multiply(data["w"], data["y"])) / precisions
    for group in range(12):
        assert_mean(result.parameters[f"a[{group}]"], means[group])
        assert result.parameters[f"a[{group}]"].sd == pytest.approx(precisions[group] ** -0.5, rel=0.1)


def test_weights_count_in_fits_folds_checks_and_comparisons_but_not_in_predictions():
    y = X + NOISE
    data, repeated = {"y": y, "x": X, "w": COUNTS}, {"y": np.repeat(y, COUNTS), "x": np.repeat(X, COUNTS)}
    job, slope = job_for("y | weights(w) ~ x", **data), stats.linregress(repeated["x"], repeated["y"])
    assert_near(job.result["parameters"]["b_x"], slope.slope)
    best = fit(FitRequest(formula="y | weights(w) ~ x", data=lists(data))).parameters["b_x"]
    assert (best.estimate, best.error) == pytest.approx((slope.slope, slope.stderr), rel=0.01)
    checks = predictive_checks(job, 0.95, 1)
    assert checks.checks["y"]["sd"].observed == pytest.approx(repeated["y"].std())
    assert checks.r_squared.mean == pytest.approx(slope.rvalue**2, abs=0.01)
    folds = Folds(job.lowered, 2, None, 1)
    assert folds.training_model(0).likelihoods[0].weights.tolist() == COUNTS[folds.of_observations == 1].tolist()
    new = predict(job.fitted, PredictRequest(data={"x": [0]}, seed=1)).observations["y[0]"]
    assert new.sd == pytest.approx(job.result["parameters"]["sigma"]["mean"], rel=0.05)
    assert len(score(job.fitted, ScoreRequest(data={"x": [0], "y": [1]})).pointwise) == 1
    jobs = {"a": job, "b": job_for("y ~ x", **data)}
    with pytest.raises(InputError, match="different weights"):
        loo_comparison(LooComparisonRequest.model_construct(jobs={"a": "a", "b": "b"}), lambda id, **_: jobs[id])


def test_correlated_columns_have_the_joint_normal_density():
    correlations, scales = np.array([[1, 0.5, -0.3], [0.5, 1, 0.2], [-0.3, 0.2, 1]]), np.array([1, 2, 3])
    text = "m ~ normal(0, 1); [a, b, c] ~ correlated_normal([m, 2 * m, 1], [1, 2, 3], R)"
    model = model_of(text, lists({"a": X, "b": NOISE, "c": OTHER, "R": correlations}))
    joint = stats.multivariate_normal([0.3, 0.6, 1], correlations * np.outer(scales, scales))
    assert log_likelihood_at(model, 0.3) == pytest.approx(joint.logpdf(np.c_[X, NOISE, OTHER]).sum())


def test_correlated_outcomes_are_predicted_and_scored_jointly():
    a, b = X + NOISE, 0.8 * NOISE + 0.6 * OTHER - X
    job = job_for("mvbind(a, b) ~ x", a=a, b=b, x=X)
    found = job.result["parameters"]
    residuals = [y - np.polyval(np.polyfit(X, y, 1), X) for y in (a, b)]
    assert_near(found["rescor_a_b"], np.corrcoef(residuals)[0, 1] - 0.002)
    answer = predict(job.fitted, PredictRequest(data={"x": [0]}, draws=2000, seed=1))
    assert np.corrcoef(answer.draws["a[0]"], answer.draws["b[0]"])[0, 1] == pytest.approx(
        found["rescor_a_b"]["mean"], abs=0.03
    )
    assert answer.expected["b[0]"].sd == pytest.approx(found["b_b_Intercept"]["sd"], rel=0.05)
    joint = stats.multivariate_normal([found[f"b_{y}_Intercept"]["mean"] for y in "ab"], np.cov(residuals))
    scored = score(job.fitted, ScoreRequest(data={"x": [0], "a": [0.5], "b": [0.1]}, seed=1))
    assert scored.elpd == pytest.approx(joint.logpdf([0.5, 0.1]), abs=0.03)
    explained = predictive_checks(job, 0.95, 1).r_squared_by_outcome
    assert explained["b"].mean == pytest.approx(np.corrcoef(X, b)[0, 1] ** 2, abs=0.015)
    assert np.isfinite(loo(job).elpd_loo)
    assert effects(job, EffectsRequest(column="x", y="b")).slope.mean == pytest.approx(found["b_b_x"]["mean"], abs=0.01)


def test_correlated_series_stay_correlated_in_a_forecast():
    job = job_for("mvbind(a, b) ~ prev(a, 0)", a=NOISE, b=0.8 * NOISE + 0.6 * OTHER)
    draws = predict(job.fitted, PredictRequest(steps=3, draws=2000, seed=1)).draws
    expected = job.result["parameters"]["rescor_a_b"]["mean"]
    assert np.corrcoef(draws["a[2]"], draws["b[2]"])[0, 1] == pytest.approx(expected, abs=0.04)


def test_prior_only_samples_the_prior_and_refuses_what_needs_the_data():
    priors = {"b": "normal(1, 2)", "Intercept": "normal(20, 10)"}
    job = job_for("y ~ x + (1 | g)", {"prior_only": True, "priors": priors}, y=NOISE, x=X, g=COUNTS)
    slope = job.result["parameters"]["b_x"]
    assert abs(slope["mean"] - 1) < 4.5 * slope["mcse"]
    assert slope["sd"] == pytest.approx(2, rel=0.1)
    assert predictive_checks(job, 0.95, 1).checks["y"]["mean"].posterior.median == pytest.approx(20, abs=1.5)
    for question in (loo, check_source):
        with pytest.raises(InputError, match="prior_only"):
            question(job)
    with pytest.raises(InputError, match="improper"):
        model_of("m ~ flat(); y ~ normal(m, 1)", {"y": [1]}, prior_only=True)


def test_the_effect_of_a_column_that_is_measured_with_error_is_that_of_its_true_value():
    job = job_for("y ~ me(x, 0.7)", y=2 * X + NOISE / 2, x=X + 0.7 * OTHER)
    slope, answer = job.result["parameters"]["b_me_x"], effects(job, EffectsRequest(column="x", values=[0, 1]))
    assert abs(slope["mean"] - 2) < 3 * slope["sd"]
    assert answer.values[1].difference.mean == pytest.approx(slope["mean"], abs=0.03)
    expected = predict(job.fitted, PredictRequest(data={"x": [0, 1]}, quantities={}, seed=1)).expected
    attenuated = np.polyfit(X + 0.7 * OTHER, 2 * X + NOISE / 2, 1)[0]
    assert expected["y[1]"].mean - expected["y[0]"].mean == pytest.approx(attenuated, abs=0.1)


def test_odds_ratios_name_the_event_and_the_reference():
    arm, died = np.where(X > 0, "new", "control"), NOISE + (X > 0) > 0.5
    job = job_for("died ~ arm + age", {"family": "bernoulli"}, died=np.where(died, "yes", "no"), arm=arm, age=OTHER)
    ratio = job.result["odds_ratios"]["b_arm_new"]
    assert ratio["median"] == pytest.approx(np.exp(job.result["parameters"]["b_arm_new"]["median"]), rel=1e-3)
    assert ratio["sentence"].startswith("The odds that died is yes are multiplied by")
    assert "where arm is new and not control" in ratio["sentence"]
    (dots,) = (line for line in forest(job).axes[0].lines if line.get_marker() == "o")
    assert dots.get_xdata().tolist() == [it["median"] for it in job.result["odds_ratios"].values()]
    with pytest.raises(InputError, match="no time to an event"):
        survival(job)


def efron_estimate(start, stop, event, x):
    def loss(slope):
        risks, total = np.exp(slope * x), 0
        for time in np.unique(stop[event]):
            dying, at_risk = event & (stop == time), (start < time) & (stop >= time)
            shares = np.arange(dying.sum()) / dying.sum()
            total += np.log(risks[at_risk].sum() - shares * risks[dying].sum()).sum() - slope * x[dying].sum()
        return total

    return optimize.minimize_scalar(loss).x


@pytest.mark.parametrize("step", [0, 0.25])
def test_cox_agrees_with_the_partial_likelihood_under_ties_and_delayed_entry(step):
    own = np.random.default_rng(1)
    x, start = own.integers(0, 2, 500), own.integers(0, 3, 500) / 4
    times = np.sqrt(start**2 + own.exponential(size=500) * np.exp(-0.8 * x) * 2)
    stop = np.minimum(np.ceil(times / step) * step if step else times, 2)
    job = job_for("Surv(start, stop, died) ~ x", {"family": "cox"}, start=start, stop=stop, died=times < 2, x=x)
    assert_near(job.result["parameters"]["b_x"], efron_estimate(start, stop, times < 2, x))
    assert "hazard of the event (died is" in job.result["hazard_ratios"]["b_x"]["sentence"]
    curves = survival(job, "x").axes[0].lines
    for value, curve in enumerate(curves):
        surviving = effects(job, EffectsRequest(column="x", values=[value], at_time=1)).values[0].expected
        assert abs(surviving.mean - np.exp(-np.exp(0.8 * value) / 2)) < 4 * surviving.sd
        assert np.interp(1, *curve.get_data()) == pytest.approx(surviving.median, abs=0.005)
    assert len(survival(job).axes[0].lines) == 1


def test_the_cox_distribution_is_normalised_and_has_its_mean():
    written = "cox(0.3, [0.1, 0.3, 0.2, 0.15, 0.25], [0, 1, 3])"
    times = np.append(np.linspace(1e-9, 3, 3000, endpoint=False) + 5e-4, np.arange(3, 60, 1e-3) + 5e-4)  # midpoints
    density = np.exp(value_of(f"log_density({written}, t)", t=times.tolist()))
    assert density.sum() / 1000 == pytest.approx(1, abs=1e-5)
    job = finished_job(f"m ~ normal(0, 1); t ~ {written}", {"t": [1]})
    answer = predict(job.fitted, PredictRequest(seed=1))
    assert answer.expected["t[0]"].mean == pytest.approx(times @ density / 1000, rel=1e-4)
    assert_mean(answer.observations["t[0]"], answer.expected["t[0]"].mean)


def test_a_weibull_hazard_ratio_is_that_of_its_hazards():
    times = stats.weibull_min(2, scale=np.exp(0.5 * (X > 0))).ppf(special.ndtr(NOISE))
    result = job_for("Surv(t, event) ~ x", {"family": "weibull"}, t=times, event=[1] * 200, x=1 * (X > 0)).result
    for kind, truth in [("hazard_ratios", np.exp(-1)), ("time_ratios", np.exp(0.5))]:
        assert abs(result[kind]["b_x"]["mean"] - truth) < 3 * result[kind]["b_x"]["sd"]


def test_a_process_at_repeated_places_has_a_free_number_for_each_place():
    places, groups = np.tile(np.arange(12.0), 20), np.repeat(np.arange(20), 12)
    y = np.sin(places / 2) + X[groups] + 0.3 * np.random.default_rng(0).normal(size=240)
    text = "s ~ uniform(0.2999, 0.3001); u[g] ~ normal(0, s / 0.3); f[len(x)] ~ gp(x, 1, 2); y ~ normal(f + u[g], s)"
    data = lists({"x": places, "g": groups, "y": y})
    assert model_of(text, data).dimension == 33
    kernel = np.exp(-np.square(places[:, None] - places) / 8)
    means = kernel @ np.linalg.solve(kernel + (groups[:, None] == groups) + 0.09 * np.eye(240), y)
    result, _ = sample(text, data)
    assert result.converged
    for row in (0, 5, 17, 239):
        assert_mean(result.parameters[f"f[{row}]"], means[row])


@pytest.mark.parametrize(
    ("problem", "words"),
    [
        ({"model": "m ~ weighted(normal(0, 1), w)"}, "not in the data"),
        ({"model": "m ~ normal(0, 1); y ~ weighted(normal(0, 1), m)"}, "must be known"),
        ({"model": "m ~ normal(0, 1); y ~ weighted(normal(m, 1), [1, 2])"}, "one number for each"),
        ({"model": "m ~ normal(0, 1); y ~ truncated(weighted(normal(m, 1), w), lower=-9)"}, "directly after"),
        ({"model": "[y, x] ~ correlated_normal(0, 1, eye(2))"}, "a mean and a scale for each"),
        ({"model": "y ~ correlated_normal([0], [1], eye(1))"}, "a mean and a scale for each"),
        ({"formula": "y | weights(x) ~ 1"}, "at least 0"),
        ({"formula": "mvbind(y, w) ~ x", "family": {"w": "student_t"}}, "normal outcomes"),
        ({"formula": ["y ~ x", "phi ~ x"]}, "has no `phi`"),
        ({"formula": ["y ~ x", "x ~ y"]}, "explain each other"),
        ({"formula": "y ~ x + s(x)"}, "straight line already"),
        ({"formula": "y ~ mo(x)"}, "whole number"),
        ({"formula": "y ~ (s(x) | w)"}, "by = g"),
    ],
)
def test_what_has_no_meaning_is_refused(problem, words):
    with pytest.raises(InputError, match=words):
        model_of_problem(Problem(**problem, data=lists({"y": NOISE, "x": X, "w": COUNTS})))
