"""Predictions against conjugate results, and the traps of evaluating a model on rows that it was not fitted to."""

import numpy as np
import pytest
from scipy import special, stats

from bayesd.analysis.prediction import PredictRequest, predict
from bayesd.core.errors import InputError
from tests.modelling import codes, finished_job, model_of, other_codes

RNG = np.random.default_rng(3)
X, W = RNG.uniform(0, 10, 20), RNG.normal(size=20)
Y = 1 + 0.5 * X + RNG.normal(0, 0.4, 20)
GROUP = list("abcd") * 5
DATA = {"x": X.tolist(), "w": W.tolist(), "y": Y.tolist(), "g": GROUP, "n": 20}


def fitted(model, data=DATA):
    return finished_job(model, data)


def ask(job, data):
    return predict(job.fitted, PredictRequest(data=data, seed=2))


def assert_follows(summary, distribution):
    assert abs(summary.mean - distribution.mean()) < 4 * summary.mcse
    assert summary.sd == pytest.approx(distribution.std(), rel=4.5 / np.sqrt(summary.ess_tail))


@pytest.mark.parametrize(
    "mean", ["a + b * x", "a + b * (x - mean(x)) / sd(x)", "a + b * (x - x[0])", "a + b * (x - sum(x) / n)"]
)
@pytest.mark.parametrize("new", [{"x": [14, 15]}, [{"x": 14, "y": None}], {"x": 14}, {"x": [14] * 20}])
def test_a_line_has_the_student_t_bands_of_the_reference_prior(mean, new):
    found = ask(fitted(f"a ~ flat(); b ~ flat(); l ~ flat(); mu = {mean}; y ~ normal(mu, exp(l))"), new)
    design, row = np.column_stack([np.ones(20), X]), np.array([1, 14])
    coefficients, squares, *_ = np.linalg.lstsq(design, Y)
    leverage, variance = row @ np.linalg.inv(design.T @ design) @ row, squares[0] / 18
    assert_follows(found.quantities["mu[0]"], stats.t(18, row @ coefficients, np.sqrt(variance * leverage)))
    assert_follows(found.observations["y[0]"], stats.t(18, row @ coefficients, np.sqrt(variance * (1 + leverage))))
    assert found.expected["y[0]"] == found.quantities["mu[0]"]


def test_counts_have_the_beta_binomial_predictive():
    found = ask(fitted("p ~ beta(2, 3); k ~ binomial(n, p)", {"k": 7, "n": 20}), {"n": 100})
    assert_follows(found.observations["k"], stats.betabinom(100, 9, 16))
    assert_follows(found.expected["k"], stats.beta(9, 16, scale=100))


@pytest.mark.parametrize("effects", ["a[g] ~ normal(m, 2)", "z[g] ~ normal(0, 1); a = m + 2 * z"])
def test_a_seen_group_keeps_its_effect_and_an_unseen_one_gets_the_populations(effects):
    job = fitted(f"m ~ flat(); {effects}; y ~ normal(a[g], 1)")
    found, means = ask(job, {"g": ["new", "c", "new"]}), Y.reshape(5, 4).mean(axis=0)
    assert_follows(found.expected["y[0]"], stats.norm(means.mean(), np.sqrt(4 + 4.2 / 4)))
    assert found.expected["y[0]"] == found.expected["y[2]"]
    assert found.expected["y[1]"].mean == pytest.approx(job.result["parameters"]["a[c]"]["mean"])
    assert codes(found) == {"unseen_label"}


def test_a_contrast_with_a_label_that_the_new_rows_lack():
    job = fitted('a[g] ~ normal(0, 9); gain = a[g] - a["a"]; y ~ normal(a[g], 1)')
    means = {label: job.result["parameters"][f"a[{label}]"]["mean"] for label in "ab"}
    assert ask(job, {"g": "b"}).quantities["gain[0]"].mean == pytest.approx(means["b"] - means["a"])


def test_a_transformed_or_censored_observation_needs_no_new_values():
    job = fitted("b ~ normal(0, 9); t = log(y); t ~ censored(normal(b * x, 1), right=w > 1)")
    assert list(ask(job, {"x": [1, 2]}).observations) == ["t[0]", "t[1]"]


def test_labels_are_predicted_as_probabilities():
    found = ask(fitted("p[c] ~ dirichlet(1); c ~ categorical(p)", {"c": ["u"] * 7 + ["v"]}), {})
    assert found.categories["c[0]"]["u"] == pytest.approx(0.8, abs=4.5 * np.sqrt(0.16 / 4000))


@pytest.mark.parametrize(
    ("new", "words"),
    [
        ({"x": [1, 2], "g": "a"}, "no `w`"),
        ({"X": [1]}, "Did you mean `x`"),
        ({"x": [1, 2], "w": [1, 2, 3]}, "one length"),
        ({"x": 1, "w": 1, "g": "e"}, "prior cannot give one"),
    ],
)
def test_faulty_rows_are_refused(new, words):
    job = fitted("a[g] ~ flat(); b[2] ~ flat(); y ~ normal(a[g] + b[0] * x + b[1] * w, 1)")
    with pytest.raises(InputError, match=words):
        ask(job, new)


WALK = "step[year] ~ normal(0, 3); level = cumsum(step); y ~ normal(level[year], 0.01)"
YEARS = {"year": [2020, 2021, 2022, 2023], "y": [1, 3, 2, 4]}


def test_a_walk_over_labels_goes_on_from_its_fitted_end():
    found = ask(fitted(WALK, YEARS), {"year": [2025, 2023, 2024]})
    for row, variance in enumerate([18, 0, 9]):
        assert_follows(found.expected[f"y[{row}]"], stats.norm(4, np.sqrt(variance + 1e-4)))
    assert list(found.quantities) == ["level[2023]", "level[2024]", "level[2025]"]


def test_shares_over_labels_keep_all_the_fitted_labels():
    job = fitted("a[g] ~ normal(0, 1); share = softmax(a); y ~ normal(10 * share[g], 1)")
    assert ask(job, {"g": "c"}).quantities["share[c]"].mean == pytest.approx(
        job.result["parameters"]["share[c]"]["mean"]
    )
    with pytest.raises(InputError, match="`softmax` takes the labels of `g` together"):
        ask(job, {"g": "e"})


@pytest.mark.parametrize(
    "unknowns",
    [
        "mu ~ normal(b * x, 0.5)",
        "z[len(x)] ~ normal(0, 1); mu = b * x + z / 2",
        "z[n] ~ normal(0, 0.5); mu = b * x + z",
    ],
)
@pytest.mark.parametrize("count", [1, 20])
def test_an_unknown_for_each_row_is_drawn_anew(unknowns, count):
    found = ask(fitted(f"b ~ flat(); {unknowns}; y ~ normal(mu, 0.2)"), {"x": [30] * count})
    assert_follows(found.expected["y[0]"], stats.norm(30 * X @ Y / (X @ X), np.sqrt(0.25 + 900 * 0.29 / (X @ X))))
    assert not other_codes(found)


KERNEL = "exp(-(x[:, None] - x)^2) + 0.01 * eye(len(x))"


@pytest.mark.parametrize(
    ("model", "new", "words"),
    [
        (f"z[len(x)] ~ normal(0, 1); y ~ normal(cholesky({KERNEL}) @ z, 1)", {"x": [1] * 20}, "no `z` for new rows"),
        (f"z[len(x)] ~ normal(0, 1); y ~ normal(cholesky({KERNEL}) @ z, 1)", {"x": [1, 2]}, "no `z` for new rows"),
        (
            f"f ~ multi_normal(0, precision={KERNEL}); y ~ normal(f, 1)",
            {"x": (X + 0.1).tolist()},
            "no `f` for new rows",
        ),
        ("a[g] ~ normal(0, 1); y ~ normal(cumsum(a[g]), 1)", {"g": "a"}, "`cumsum` takes the unknowns"),
        ("z[n] ~ normal(0, 9); target += -(z[1:] - z[:-1])^2; y ~ normal(z + x, 1)", {"x": 1}, "no `z` for new rows"),
        ("a[x] ~ normal(0, 1); c = cumsum(a); y ~ normal(c[x], 1)", {"x": 5}, "every step"),
        ("a[x] ~ normal(0, 1); y ~ normal(a + w, 1)", {"w": [1] * 20}, "by position"),
    ],
)
def test_a_row_that_the_model_does_not_define_is_refused(model, new, words):
    job = finished_job(model, DATA, chains=1)
    assert len(ask(job, {}).observations) == 20
    with pytest.raises(InputError, match=words):
        ask(job, new)


def test_a_group_keeps_its_fitted_predictor_and_a_new_one_needs_its_own():
    data = DATA | {"u": [1, 2, 3, 5] * 5}
    job = fitted("b ~ normal(0, 9); a[g] ~ normal(b * per(g, u), 0.1); y ~ normal(a[g], 1)", data)
    summaries = job.result["parameters"]
    assert ask(job, {"g": "c"}).expected["y[0]"].mean == pytest.approx(summaries["a[c]"]["mean"])
    new = ask(job, {"g": ["e", "a"], "u": [10, 1]}).expected["y[0]"]
    assert new.mean == pytest.approx(10 * summaries["b"]["mean"], abs=4.5 * 0.1 / np.sqrt(8000))
    with pytest.raises(InputError, match="needs its `u`"):
        ask(job, {"g": "e"})


def test_doubtful_rows_are_answered_with_a_warning():
    job = fitted('b[3] ~ normal(0, 9); y ~ normal(b[0] * x + b[1] * (w - mean(w)) + b[2] * (g == "b"), 1)')
    assert not ask(job, {"x": 1, "w": 1, "g": "a"}).warnings
    assert codes(ask(job, {"x": 1, "w": 1, "g": "B"})) == {"unseen_label"}
    assert codes(ask(job, {"x": 11, "w": 1, "g": "a"})) == {"extrapolated"}
    for new, words in (
        ({"x": [1] * 20, "g": "a"}, "no `w`"),
        ({"y": [None]}, "`y` holds only nulls"),
        ({"x": [1, None], "w": 1, "g": "a"}, "leave the row out"),
    ):
        with pytest.raises(InputError, match=words):
            ask(job, new)


def test_a_label_is_the_same_as_a_number_and_as_text():
    job = fitted("a[id] ~ normal(0, 9); y ~ normal(a[id], 1)", {"id": [308, 309], "y": [1, 5]})
    assert ask(job, {"id": "308"}) == ask(job, {"id": 308})


STEPS = "step[t] ~ normal(0, 1); level = cumsum(step); y ~ normal(level[t], 0.1)"


def test_a_measurement_of_a_new_rows_unknown_is_not_ignored():
    job = fitted("b ~ normal(0, 9); true[len(x)] ~ normal(5, 3); x ~ normal(true, 0.1); y ~ normal(b * true, 1)")
    with pytest.raises(InputError, match="`x` measures `true`"):
        ask(job, {"x": [1, 6]})


def test_a_walk_keeps_its_steps_and_their_order_or_says_so():
    with pytest.raises(InputError, match="would remove steps of `t`"):
        model_of(STEPS, {"t": [1, 2, 3], "y": [1, None, 3]}, missing="drop")
    assert model_of(STEPS, {"t": [1, 2, 2, 3], "y": [1, None, 2, None]}, missing="drop").dropped_rows == 2
    assert codes(model_of(STEPS, {"t": ["9", "10"], "y": [1, 2]})) == {"labels_by_position"}
    assert not model_of(STEPS, {"t": ["2020-09", "2020-10"], "y": [1, 2]}).warnings
    job = fitted(STEPS, {"t": [8, 9], "y": [1, 2]})
    assert ask(job, {"t": ["10", "11"]}).expected == ask(job, {"t": [10, 11]}).expected


@pytest.mark.parametrize(
    ("model", "new", "code"),
    [
        ("y ~ normal(b * x, 2); target += -log_sf(normal(b * x, 2), 0)", {"x": 0}, "ignored_term"),
        ("y ~ normal(70 * exp(b * x) / sum(exp(b * x)), 1)", {"x": [1, 2]}, "not_conditioned"),
        ("a[g] ~ normal(b * per(g, u), 1); y ~ normal(a[g], 1)", {"g": "a", "u": 5}, "not_conditioned"),
    ],
)
def test_what_a_prediction_leaves_as_it_was_draws_a_warning(model, new, code):
    assert other_codes(ask(fitted(f"b ~ normal(0, 1); {model}", DATA | {"u": [1, 2, 3, 5] * 5}), new)) == {code}


def test_new_rows_of_a_matrix_keep_its_columns():
    job = fitted("b[2] ~ normal(0, 9); y ~ normal(sum(X * b, axis=1), 1)", DATA | {"X": np.c_[X, W].tolist()})
    with pytest.raises(InputError, match="Send the same columns"):
        ask(job, {"X": [[5], [1]]})


def test_shares_for_each_row_follow_the_new_rows():
    job = fitted("b[g] ~ normal(0, 1); g ~ categorical(softmax(w[:, None] * b, axis=1))")
    found = ask(job, {"w": [3, 0]}).categories
    shares = special.softmax(3 * job.draws.variables["b"].values, axis=-1).mean(axis=(0, 1))
    assert list(found) == ["g[0]", "g[1]"]
    assert list(found["g[0]"].values()) == pytest.approx(shares, abs=4.5 * 0.5 / np.sqrt(8000))


def test_labels_that_are_matched_by_position_are_new_rows():
    job = fitted("a[g] ~ normal(0, 9); y ~ normal(a, 0.1)", {"g": list("abc"), "y": [1, 2, 3]})
    means = [summary.mean for summary in ask(job, {"g": ["b"]}).expected.values()]
    assert means == pytest.approx([job.result["parameters"]["a[b]"]["mean"]])


def test_new_rows_bring_a_covariance_of_their_own_size():
    job = fitted("b ~ normal(1, 1e-9); y ~ multi_normal(b * x, S)", DATA | {"S": np.eye(20).tolist()})
    assert_follows(ask(job, {"x": [1, 5], "S": [[1, 1], [1, 4]]}).observations["y[1]"], stats.norm(5, 2))


def test_fitted_outcomes_are_no_sent_measurements_of_a_gaussian_process():
    job = finished_job("f[len(x)] ~ gp(x, 1, 1); y ~ normal(f + 0.1 * prev(y), 1); w ~ normal(f, 1)", DATA, draws=100)
    assert list(ask(job, {"x": [1]}).expected) == ["y[0]", "w[0]"]
