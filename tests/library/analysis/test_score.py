"""Scores of new rows, and predictions given the outcomes before them, against closed forms and exact filters."""

import numpy as np
import pytest
from scipy import special, stats

from bayesd.analysis.prediction import PredictRequest, predict
from bayesd.analysis.score import ScoreRequest, score
from bayesd.core.errors import InputError
from tests.modelling import assert_mean, finished_job

NEARLY_ZERO = "c ~ normal(0, 1e-9); "
Y, NEW = [0.3, 1.1, 0.2, 1.9, 2.4], [4.0, None, 1.5, 2.5]


def scored(job, data, **options):
    return score(job.fitted, ScoreRequest(data=data, seed=1, **options))


@pytest.mark.parametrize(
    ("written", "distribution", "values"),
    [
        ("normal(c + 1, 2)", stats.norm(1, 2), [0.5, 4]),
        ("poisson(3 + c)", stats.poisson(3), [0, 4]),
        ("truncated(normal(c, 1), lower=0)", stats.halfnorm(), [0.5, 2]),
        ("categorical([0.2, 0.3 + 0 * c, 0.5])", stats.rv_discrete(values=([0, 1, 2], [0.2, 0.3, 0.5])), [0, 2]),
        ("beta_binomial(9, 2 + c, 3)", stats.betabinom(9, 2, 3), [1, 7]),
    ],
)
def test_a_score_is_the_log_density_and_its_cdf_splits_ties(written, distribution, values):
    found = scored(finished_job(f"{NEARLY_ZERO}y ~ {written}", {"y": values}), {"y": values})
    masses = distribution.pmf(values) if hasattr(distribution, "pmf") else None
    assert found.pointwise == pytest.approx(distribution.logpdf(values) if masses is None else np.log(masses), abs=1e-6)
    assert found.cdf == pytest.approx(
        distribution.cdf(values) - (0 if masses is None else masses / 2), abs=4.5 * 0.5 / 8000**0.5
    )
    assert found.elpd == pytest.approx(sum(found.pointwise))


def test_a_censored_row_is_scored_by_its_survival():
    job = finished_job(NEARLY_ZERO + "t ~ censored(exponential(2 + c), right=alive)", {"t": [1, 2], "alive": [0, 1]})
    found = scored(job, {"t": [1, 1], "alive": [1, 0]})
    assert found.pointwise == pytest.approx([-2, np.log(2) - 2])
    assert found.cdf == pytest.approx([1 - np.exp(-2) / 2, 1 - np.exp(-2)])
    with pytest.raises(InputError, match="no `alive`"):
        scored(job, {"t": [1]})


def test_new_effects_are_integrated_out_and_all_terms_of_a_row_count():
    text = "a[g] ~ normal(c, 2); y ~ normal(a[g], 1); z ~ normal(y, 1); target += -x"
    job = finished_job(NEARLY_ZERO + text, {"g": ["a"], "y": [1], "z": [1], "x": [1]})
    found = scored(job, {"g": "new", "y": [3, 0], "z": [2, None], "x": [0, 1]})
    assert found.pointwise == pytest.approx(
        stats.norm.logpdf([3, 0], 0, 5**0.5) + np.array([stats.norm.logpdf(1), -1]), abs=0.02
    )
    assert np.isnan(found.cdf).all()


def filtered(values, drift=0.7, noise=0.5):
    """Each row's predictive mean and sd under a local level, by the Kalman filter."""
    mean, variance, found = 0, 0, []
    for value in values:
        variance += drift**2
        found.append((mean, np.sqrt(variance + noise**2)))
        gain = 0 if value is None else variance / (variance + noise**2)
        mean, variance = mean + gain * ((value or 0) - mean), variance * (1 - gain)
    return np.array(found).T


@pytest.mark.parametrize(
    "walk",
    ["level[len(y)] ~ normal(prev(level, by=g), 0.7)", "z[len(y)] ~ normal(0, 0.7); level = prev(level, by=g) + z"],
)
def test_a_latent_series_is_scored_as_the_kalman_filter_does(walk):
    job = finished_job(f"{walk}; y ~ normal(level, 0.5)", {"y": Y * 2, "g": list("aaaaabbbbb")})
    data = {"y": [value for pair in zip(NEW, Y, strict=False) for value in pair], "g": list("ab") * 4}
    means, sds = np.stack([filtered(Y + NEW)[:, 5:], filtered(Y + Y[:4])[:, 5:]], -1).reshape(2, -1)
    values = np.array(data["y"], float)
    found = scored(job, data)
    np.testing.assert_allclose(np.array(found.pointwise, float), stats.norm.logpdf(values, means, sds), atol=0.15)
    np.testing.assert_allclose(np.array(found.cdf, float), stats.norm.cdf(values, means, sds), atol=0.02)
    with pytest.raises(InputError, match="`refit` and `append`"):
        predict(job.fitted, PredictRequest(data=data))


def test_a_hidden_markov_model_is_scored_by_the_forward_algorithm():
    transition, centres = np.array([[0.9, 0.1], [0.2, 0.8]]), np.array([0, 2])
    job = finished_job(
        NEARLY_ZERO + "s[len(y)] ~ markov(P); y ~ normal(c + 2 * s, 1)", {"y": Y, "P": transition.tolist()}
    )
    shares, exact = np.full(2, 0.5), []
    for value in [*Y, 3, -1, 0, 2.5]:
        logs = np.log(shares) + stats.norm.logpdf(value, centres)
        exact.append(special.logsumexp(logs))
        shares = special.softmax(logs) @ transition
    assert scored(job, {"y": [3, -1, 0, 2.5]}).pointwise == pytest.approx(exact[5:], abs=0.1)


def test_a_missing_outcome_is_simulated_given_the_later_ones_that_are_sent():
    job = finished_job(NEARLY_ZERO + "y ~ normal(c + 0.5 * prev(y) + 0.4 * prev(y, lag=2), 1)", {"y": [0, 0]})
    found = predict(job.fitted, PredictRequest(data={"y": [None, 2, None]}, seed=1))
    assert_mean(found.expected["y[2]"], 1 + 0.4 * 2 * 0.5 / 1.25)


@pytest.mark.parametrize(
    ("request_", "words"),
    [({}, "Send new rows"), ({"data": {"x": [1]}}, "with their outcomes `y`"), ({"data": {"y": [1]}}, "no `x`")],
)
def test_rows_without_outcomes_or_predictors_are_refused(request_, words):
    job = finished_job("b ~ normal(0, 1); y ~ normal(b * x, 1)", {"x": Y, "y": Y}, draws=100)
    with pytest.raises(InputError, match=words):
        score(job.fitted, ScoreRequest(**request_))


@pytest.mark.parametrize(
    ("lag", "shared_steps"), [(1, [[1, 1, 1], [1, 2, 2], [1, 2, 3]]), (2, [[1, 0, 1], [0, 1, 0], [1, 0, 2]])]
)
def test_a_new_groups_effect_is_learnt_along_with_its_latent_series(lag, shared_steps):
    text = f"a[g] ~ normal(0, 1); l[len(y)] ~ normal(prev(l, lag={lag}, by=g), 0.3); y ~ normal(a[g] + l, 0.5)"
    values, steps = [1.5, 2.0, 1.2], np.arange(1, 4)
    cov = 1 + 0.09 * np.array(shared_steps) + 0.25 * np.eye(3)
    joint = [stats.multivariate_normal.logpdf(values[:count], cov=cov[:count, :count]) for count in steps]
    found = scored(finished_job(text, {"y": Y, "g": ["a"] * 5}), {"y": values, "g": "new"})
    assert found.pointwise == pytest.approx(np.diff(joint, prepend=0), abs=4.5 * 1.5 / np.sqrt(1000))


def test_a_latent_series_is_scored_in_the_rows_that_a_condition_picks():
    text = "level[len(y)] ~ normal(prev(level), 0.7); y[seen == 1] ~ normal(level[seen == 1], 0.5)"
    found = scored(finished_job(text, {"y": Y, "seen": [1] * 5}), {"y": [4, 99, 1.5, 2.5], "seen": [1, 0, 1, 1]})
    exact = stats.norm.logpdf(np.array(NEW, float), *filtered(Y + NEW)[:, 5:])
    np.testing.assert_allclose(np.array(found.pointwise, float), exact, atol=0.15)


def test_categories_weigh_a_hidden_state():
    text = "s[len(y)] ~ markov(eye(2)); y ~ categorical(logit=transpose([c + 0 * s, log(4) * (2 * s - 1)]))"
    found = scored(finished_job(NEARLY_ZERO + text, {"y": [0, 1]}), {"y": [1, 0, 1]})
    assert np.exp(found.pointwise) == pytest.approx([0.5, 0.32, 0.5], abs=4.5 * 0.3 / np.sqrt(1000))


def test_a_fitted_time_is_scored_with_the_outcome_that_is_sent():
    job = finished_job(NEARLY_ZERO + "y ~ normal(c + 0.5 * prev(y), 1)", {"y": Y, "t": list(range(5))}, time="t")
    found = scored(job, {"t": [1, 3], "y": [2, None]})
    np.testing.assert_allclose(found.pointwise, [stats.norm.logpdf(2, Y[0] / 2), np.nan], atol=1e-6)


def test_single_numbers_and_one_of_two_tables_are_scored():
    job = finished_job(NEARLY_ZERO + "k ~ binomial(n, 0.3 + c)", {"k": 3, "n": 10}, draws=100)
    assert scored(job, {"k": [1, 4], "n": [5, 9]}).pointwise == pytest.approx(stats.binom.logpmf([1, 4], [5, 9], 0.3))
    job = finished_job(NEARLY_ZERO + "y ~ normal(c, 1); z ~ normal(c, 2)", {"y": Y, "z": Y[:2]}, draws=100)
    assert scored(job, {"y": [1], "z": [1, 2]}, y="z").pointwise == pytest.approx(stats.norm.logpdf([1, 2], 0, 2))


def test_a_category_that_the_fit_lacks_is_refused():
    with pytest.raises(InputError, match="no category 'c' in the fit, only `a`, `b`"):
        scored(finished_job("p[y] ~ dirichlet(1); y ~ categorical(p)", {"y": list("ab")}, draws=100), {"y": ["c"]})
