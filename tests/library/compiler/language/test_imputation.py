"""Missing values as unknowns, against Gaussian conditioning and enumeration."""

import numpy as np
import pytest
from scipy import stats

from bayesd.analysis.loo import loo
from bayesd.analysis.prediction import PredictRequest, predict
from bayesd.analysis.predictive_checks import predictive_checks
from bayesd.analysis.query import QueryRequest, query
from bayesd.core.errors import InputError
from bayesd.entry_points.evidence import run_evidence
from bayesd.entry_points.fit import fit
from bayesd.execution.runtime import Runtime
from bayesd.inference.evidence.schema import EvidenceRequest
from bayesd.inference.fitting.schema import FitRequest
from bayesd.plots.predictive import predictive
from tests.modelling import assert_mean, codes, finished_job, model_of, sample

X, Y = [0.5, None, 1.4, -0.2, None, 0.9], [1.2, 2.5, None, 0.1, None, 2.2]
# Each model is linear in independent standard normals: m first, and then the noise of each value.
CHAIN = np.linalg.inv(np.eye(6) - 0.7 * np.eye(6, k=-1))
OF_X = np.hstack([np.ones((6, 1)), np.eye(6), np.zeros((6, 6))])
PAIR = np.vstack([OF_X, 2 * OF_X + 0.5 * np.eye(6, 13, 7)])
GAUSSIAN = [
    ("x ~ normal(m, 1); y ~ normal(2 * x, 0.5)", {"x": X, "y": Y}, PAIR),
    ("y ~ normal(m + 0.7 * prev(y), 1)", {"y": Y}, CHAIN @ OF_X),
    ("y[:3] ~ normal(m, 1); y[3:] ~ normal(m, 1)", {"y": Y}, OF_X),
    ("y ~ multi_normal(m, eye(6) + 1)", {"y": Y}, OF_X + np.eye(1, 13, 8)),
    (
        "Z ~ multi_normal([m, 2 * m], [[1, 2], [2, 4.25]])",
        {"Z": np.array([X, Y]).T.tolist()},
        PAIR.reshape(2, 6, 13).swapaxes(0, 1).reshape(12, 13),
    ),
]


@pytest.mark.parametrize(("text", "data", "loadings"), GAUSSIAN, ids=[each[0] for each in GAUSSIAN])
def test_gaps_and_evidence_are_those_of_the_joint_gaussian(text, data, loadings):
    values = np.concatenate([np.array(own, float).ravel() for own in data.values()])
    names = [f"{name}[{','.join(map(str, at))}]" for name, own in data.items() for at in np.ndindex(np.shape(own))]
    seen, text = loadings[~np.isnan(values)], f"m ~ normal(0, 1); {text}"
    gain = seen.T @ np.linalg.inv(seen @ seen.T)
    means, cov = gain @ values[~np.isnan(values)], np.eye(13) - gain @ seen
    job = finished_job(text, data, missing="impute")
    found = job.result["parameters"]
    assert list(found) == ["m", *np.array(names)[np.isnan(values)]]
    for summary, row in zip(found.values(), [np.eye(13)[0], *loadings[np.isnan(values)]], strict=True):
        assert abs(summary["mean"] - row @ means) < 4.5 * summary["mcse"]
        assert abs(summary["sd"] / np.sqrt(row @ cov @ row) - 1) < 4.5 / np.sqrt(2 * summary["ess_tail"])
    for method in ("auto", "nested"):
        result, _ = run_evidence(
            EvidenceRequest(model=text, data=data, missing="impute", method=method, seed=1), Runtime()
        )
        exact = stats.multivariate_normal(cov=seen @ seen.T).logpdf(values[~np.isnan(values)])
        assert abs(result.log_evidence - exact) < 4 * result.error + 1e-9
    checks = predictive_checks(job, 0.95, 1).checks
    assert all(checks[name]["mean"].observed == pytest.approx(np.nanmean(np.array(data[name], float))) for name in data)
    assert len(predict(job.fitted, PredictRequest()).observations) == len(values)
    assert predictive(job).axes


def test_questions_use_the_imputed_values_and_leave_out_only_seen_ones():
    job = finished_job(f"m ~ normal(0, 1); {GAUSSIAN[0][0]}", GAUSSIAN[0][1], missing="impute")
    missing = sum(job.result["parameters"][name]["mean"] for name in ("y[2]", "y[4]"))
    assert query(job, QueryRequest(quantities={"total": "sum(y)"})).quantities["total"].mean == pytest.approx(
        6 + missing
    )
    assert loo(job).rows == {"x": [0, 2, 3, 5], "y": [0, 1, 3, 5]}
    assert_mean(predict(job.fitted, PredictRequest(data={"x": [3]}, seed=1)).observations["y[0]"], 6)


def test_a_series_is_forecast_from_its_last_gap():
    job = finished_job("y ~ normal(0.5 * prev(y), 1)", {"y": [1, 4, None]}, missing="impute")
    assert_mean(predict(job.fitted, PredictRequest(steps=1, seed=1)).observations["y[0]"], 1)


def test_gaps_in_counts_that_nothing_uses_are_predictions():
    result, _ = sample("r ~ gamma(1, 1); n ~ poisson(r)", {"n": [3, None, 5]}, missing="impute")
    assert result.names == ["r"]
    assert_mean(result.parameters["n[1]"], 3)
    estimate = fit(FitRequest(model="r ~ gamma(1, 1); n ~ poisson(r)", data={"n": [3, None, 5]}, missing="impute"))
    assert estimate.parameters["r"].estimate == pytest.approx(8 / 3)
    assert "joint_maximum" not in codes(estimate)


@pytest.mark.parametrize(
    ("text", "low", "high"),
    [
        ("g ~ bernoulli(0.3); y ~ normal(2 * g, 1)", 0, 1),
        ("g ~ bernoulli(0.3); y ~ normal(2 * g, 1)", "no", "yes"),
        ('g ~ categorical([0.7, 0.3], levels=["m", "f"]); y ~ normal(2 * (g == "f"), 1)', "m", "f"),
        ("p[g] ~ dirichlet(1); a[g] ~ flat(); g ~ categorical(p); y ~ normal(a[g], 1)", "ant", "bee"),
        ("p[g] ~ dirichlet(1); a[g] ~ flat(); g ~ categorical(p); y ~ normal(a[g], 1)", 4, 9),
    ],
)
def test_a_missing_class_is_summed_out(text, low, high):
    fixed = {"p": [0.7, 0.3], "a": [0, 2]} if "p[g]" in text else {}
    result, _ = sample(text, {"g": [low, None, high], "y": [0, 1.5, 2]}, missing="impute", fixed=fixed)
    odds = 3 / 7 * stats.norm.pdf(1.5, 2) / stats.norm.pdf(1.5)
    assert result.parameters["g[1]"].probabilities == pytest.approx(
        {str(low): 1 / (1 + odds), str(high): odds / (1 + odds)}
    )


def test_a_rating_that_nobody_gave_can_be_imputed():
    text = 'r ~ ordered_logistic(0, [0, 1], levels=["low", "mid", "high"])'
    shares = sample(text, {"r": ["low", None, "high"]}, missing="impute")[0].parameters["r[1]"].probabilities
    assert abs(shares["mid"] - (stats.logistic.cdf(1) - 0.5)) < 4.5 * np.sqrt(0.18 / 4000)


def test_a_chain_with_gaps_is_a_hidden_one_there():
    result, _ = sample("s ~ markov([[0.9, 0.1], [0.3, 0.7]])", {"s": [0, None, 1]}, missing="impute")
    assert result.parameters["s[1]"].probabilities["1"] == pytest.approx(0.07 / 0.16)


def test_a_fit_says_that_it_does_not_average_over_gaps():
    result = fit(FitRequest(model=f"m ~ flat(); {GAUSSIAN[0][0]}", data=GAUSSIAN[0][1], missing="impute", method="ml"))
    assert "joint_maximum" in codes(result)
    assert result.parameters["x[4]"].estimate == pytest.approx(result.parameters["m"].estimate)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("y ~ normal(x, 1)", "Row 1 .* of `x` .* a statement of its own"),
        ("x[2:] ~ normal(x[:-2], 1)", "Row 1 .* no `~` describes"),
        ("n ~ poisson(2); y ~ normal(n, 1)", "truncated"),
        ("none ~ normal(0, 1)", "only nulls"),
        ("x ~ half_normal(1)", "row 3"),
    ],
)
def test_what_cannot_be_imputed_is_refused(text, message):
    with pytest.raises(InputError, match=message):
        model_of(text, {"x": X, "y": Y, "n": [1, None, 2, 0, 1, 1], "none": [None] * 6}, missing="impute")
