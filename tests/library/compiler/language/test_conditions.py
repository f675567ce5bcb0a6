"""A condition as an index picks rows, or one of two elements for each row."""

import numpy as np
import pytest
from scipy import stats

from bayesd.analysis.loo import loo
from bayesd.analysis.prediction import PredictRequest, predict
from bayesd.analysis.predictive_checks import predictive_checks
from bayesd.analysis.query import QueryRequest, query
from bayesd.core.errors import InputError
from bayesd.plots.predictive import predictive
from tests.modelling import codes, finished_job, log_likelihood_at, model_of, other_codes, value_of

X, Y = np.arange(1.0, 7), np.array([1, 2, 10, 11, 1.5, 12])
FLAG, M = np.array([False, False, True, True, False, True]), np.arange(36.0).reshape(6, 6)
DATA = {"arm": list("ccttct"), "x": X.tolist(), "y": Y.tolist(), "flag": FLAG.tolist(), "M": M.tolist(), "b": [5, 7]}
DATA |= {"one": FLAG.astype(int).tolist(), "site": list("qprsut")}


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ('y[arm == "t"]', Y[FLAG]),
        ("y[flag]", Y[FLAG]),
        ("y[not one]", Y[~FLAG]),
        ("y[flag and x > 3 or x == 1]", Y[FLAG & (X > 3) | (X == 1)]),
        ("y[1 < x < 4]", Y[1:3]),
        ("y[named]; named = other; other = x > 4", Y[4:]),
        ("y[1:][flag[1:]]", Y[FLAG]),
        ("y[flag][x[flag] > 3]", Y[[3, 5]]),
        ('arm[x > 3] == "t"', FLAG[3:]),
        ("y[x == 3]", [10]),
        ("M[flag]", M[FLAG]),
        ("M[flag, 1]", M[FLAG, 1]),
        ("M[1:, flag]", M[1:, FLAG]),
        ("M[flag, x < 3]", M[np.ix_(FLAG, X < 3)]),
        ("M[M > 32]", M[M > 32]),
        ("y[flag, None]", Y[FLAG, None]),
        ("b[x > 2]", np.where(X > 2, 7, 5)),
        ("b[M > 2]", np.where(M > 2, 7, 5)),
        ("b[3 > 2]", 7),
        ("M[:2][flag, 0]", 6 * FLAG),
        ("M[0, :3][(x > 2) + (x > 4)]", [0, 0, 1, 1, 2, 2]),
        ("per(flag, one)[flag]", FLAG),
        ('per(arm, one)[per(arm, flag)]["t"]', 1),
        ('per(site, y)[per(site, x) > 2]["u"]', 1.5),
    ],
)
def test_an_index_gives_what_numpy_does(expression, expected):
    model = model_of(f"value = {expression}", DATA, keep=["value"])
    np.testing.assert_array_equal(model.reported[0].node.value, np.array(expected, float), strict=True)
    assert codes(model) == {"no_likelihood"}


def test_booleans_count_in_row_objects_and_arrays():
    rows = [{"y": y, "flag": flag} for y, flag in zip(DATA["y"], DATA["flag"], strict=True)]
    for data in (rows, {"y": Y, "flag": FLAG}, {"y": Y, "flag": FLAG.astype(object)}):
        assert model_of("v = sum(y[flag])", data, keep=["v"]).reported[0].node.value == 33


def test_an_index_of_zeros_and_ones_picks_positions_and_draws_a_warning():
    model = model_of("v = y[one]", DATA, keep=["v"])
    np.testing.assert_array_equal(model.reported[0].node.value, Y[1 * FLAG])
    assert "ambiguous_index" in codes(model)


@pytest.mark.parametrize("rows", [2, 3])
def test_a_fit_on_two_rows_means_what_one_on_three_does(rows):
    data = {"y": [1, 11, 12][:rows], "seen": [1, 0, 0][:rows], "start": [5, 7]}
    text = "b[2] ~ normal(start, 1); v = sum((2 * y)[seen == 1]); w = b[seen == 1]; y[seen == 1] ~ normal(b[0], 1)"
    model = model_of(text, data, keep=["v", "w"])
    assert {quantity.name: quantity.node.shape for quantity in model.reported}["w"] == (rows,)
    assert (model.reported[1].node.value, model.observations[0].value.value.tolist()) == (2, [1])


def test_one_of_two_elements_may_be_picked_by_a_parameter():
    model = model_of("k ~ flat(); y ~ normal(b[x > k], 1)", DATA)
    assert log_likelihood_at(model, 2.5) == pytest.approx(stats.norm.logpdf(Y, np.where(X > 2.5, 7, 5)).sum())


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('y[arm == "T"] ~ normal(0, 1)', "holds in no row.*Did you mean `t`"),
        ("v = y[1:][flag]", r"shape \(5,\), not \(6,\)"),
        ("m ~ flat(); v = y[y > m]", "cannot depend on parameters"),
        ("v = M[flag, [0, 1, 2]]", "two steps"),
        ("a[arm] ~ flat(); v = a[flag]", "labelled by `arm`"),
        ("a[site] ~ flat(); v = a[flag]", "labelled by `site`"),
        ("y[one] ~ normal(0, 1)", "column == 1"),
        ("y[flag] ~ normal(0, 1); y[x > 4] ~ normal(0, 1)", "observed twice"),
    ],
)
def test_what_has_no_reading_is_refused(text, words):
    with pytest.raises(InputError, match=words):
        model_of(text, DATA)


@pytest.mark.parametrize("gap", ["y", "x", "flag"])
@pytest.mark.parametrize("condition", ["flag", "flag == 1", "named"])
def test_a_dropped_row_leaves_the_condition_too(condition, gap):
    data = DATA | {gap: [*DATA[gap][:3], None, *DATA[gap][4:]]}
    text = f"named = flag; m ~ flat(); y[{condition}] ~ normal(m * x[{condition}], 1)"
    model = model_of(text, data, missing="drop")
    assert (model.dropped_rows, model.likelihoods[0].rows.tolist()) == (1, [2, 5])
    assert log_likelihood_at(model, 2) == pytest.approx(stats.norm.logpdf([10, 12], [6, 12]).sum())


@pytest.fixture(scope="module")
def job():
    text = "m ~ flat(); s ~ flat(); mu = s * x; y[flag] ~ normal(mu[flag], 1); y[not flag] ~ normal(m, 1)"
    return finished_job(text, DATA)


SLOPE = X[FLAG] @ Y[FLAG] / (X[FLAG] @ X[FLAG])


@pytest.mark.parametrize(
    ("data", "means"),
    [
        ({}, np.where(FLAG, SLOPE * X, 1.5)),
        ({"flag": [False, True], "x": [1, 10]}, [1.5, 10 * SLOPE]),
        ({"flag": [1, 0, 1], "x": [2, 0, 3]}, [2 * SLOPE, 1.5, 3 * SLOPE]),
        ({"flag": False, "x": [1, 10]}, [1.5, 1.5]),
    ],
)
def test_each_new_row_is_predicted_by_its_own_statement(job, data, means):
    result = predict(job.fitted, PredictRequest(data=data, seed=1))
    assert result.observations.keys() == result.expected.keys() == {f"y[{row}]" for row in range(len(means))}
    assert not other_codes(result)
    for row, mean in enumerate(means):
        assert abs(result.expected[f"y[{row}]"].mean - mean) < 4.5 * result.expected[f"y[{row}]"].mcse


def test_two_new_rows_pick_between_two_elements_as_the_fit_did():
    job = finished_job("c[2] ~ flat(); y ~ normal(c[x > 2], 1)", DATA)
    for summary in predict(job.fitted, PredictRequest(data={"x": [8, 9]})).expected.values():
        assert abs(summary.mean - Y[2:].mean()) < 4.5 * summary.mcse
    assert predictive(job).axes[0].get_xlabel() == "x"


def test_questions_follow_the_picked_rows(job):
    answer = query(job, QueryRequest(quantities={"picked": 'mean(y[arm == "t"])', "unclear": "y[1 * (x > 3)]"}))
    assert (answer.quantities["picked"].mean, codes(answer)) == (11, {"ambiguous_index"})
    left_out = loo(job)
    assert left_out.rows == {"y": [0, 1, 2, 3, 4, 5]}
    assert left_out.pointwise["y"][4] == pytest.approx(stats.norm.logpdf(0, 0, 1.5**0.5), abs=0.03)
    assert predictive_checks(job, 0.9, 1).checks["y"]["mean"].observed == Y.mean()
    assert "the rows of the first" in predictive(job).texts[0].get_text().replace("\n", " ")


def test_a_text_index_is_no_condition():
    with pytest.raises(InputError, match="cannot be indexed by text"):
        value_of("y[arm]", **DATA)


SMOKERS = {"smokes": ["yes", "No", "yes", "No", "No"], "y": [4, 1, 6, 2, 3]}


@pytest.mark.parametrize(
    ("expression", "expected"),
    [("sum(y * smokes)", 10), ("sum(y[smokes])", 10), ("sum(y[not smokes])", 6), ("sum([1, 10][smokes])", 23)]
    + [(f"sum(y[smokes == {yes}])", 10) for yes in ("1", '"yes"')],
)
def test_yes_and_no_are_conditions(expression, expected):
    assert value_of(expression, **SMOKERS) == expected


def test_yes_and_no_are_labels_too():
    job = finished_job("a[smokes] ~ flat(); gain = a[1] - a[0]; y ~ normal(a[smokes], 1)", SMOKERS)
    assert list(job.result["parameters"]) == ["a[No]", "a[yes]", "gain"]
    gain = job.result["parameters"]["gain"]
    assert gain["mean"] == pytest.approx(3, abs=4.5 * gain["mcse"])
    by_word, by_truth = (predict(job.fitted, PredictRequest(data={"smokes": [yes]}, seed=1)) for yes in ("yes", True))
    assert by_word == by_truth and not by_word.warnings
    assert by_word.expected["y[0]"].mean == pytest.approx(job.result["parameters"]["a[yes]"]["mean"])
