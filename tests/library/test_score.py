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
    ("written", "law", "values"),
    [
        ("normal(c + 1, 2)", stats.norm(1, 2), [0.5, 4]),
        ("poisson(3 + c)", stats.poisson(3), [0, 4]),
        ("truncated(normal(c, 1), lower=0)", stats.halfnorm(), [0.5, 2]),
        ("categorical([0.2, 0.3 + 0 * c, 0.5])", stats.rv_discrete(values=([0, 1, 2], [0.2, 0.3, 0.5])), [0, 2]),
        ("beta_binomial(9, 2 + c, 3)", stats.betabinom(9, 2, 3), [1, 7]),
    ],
)
def test_a_score_is_the_log_density_and_its_cdf_splits_ties(written, law, values):
    found = scored(finished_job(f"{NEARLY_ZERO}y ~ {written}", {"y": values}), {"y": values})
    masses = law.pmf(values) if hasattr(law, "pmf") else None
    assert found.pointwise == pytest.approx(law.logpdf(values) if masses is None else np.log(masses), abs=1e-6)
    assert found.cdf == pytest.approx(
        law.cdf(values) - (0 if masses is None else masses / 2), abs=4.5 * 0.5 / 8000**0.5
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
