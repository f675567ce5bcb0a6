"""The order, spacing and forecast of a series that has a column of times."""

import re

import numpy as np
import pandas as pd
import pytest

from bayesd.analysis.prediction import PredictRequest, predict
from bayesd.analysis.query import QueryRequest, query
from bayesd.core.errors import InputError
from bayesd.plots.predictive import predictive
from tests.modelling import assert_mean, codes, finished_job, log_likelihood_at, model_of, value_of

WALK = "drift ~ normal(0, 10); y ~ normal(prev(y) + drift, 1)"
KNOWN = "c ~ normal(0, 1e-9); y ~ normal(c + 0.5 * prev(y), 1)"
Y = [3.0, 1.0, 4.0, 1.5, 9.0, 2.0, 6.0, 8.0]


def texts(times):
    return [str(time).removesuffix(" 00:00:00") for time in times]


def ask(job, **request):
    return predict(job.fitted, PredictRequest(seed=1, **request))


def means(summaries):
    return pytest.approx([summary.mean for summary in summaries.values()], abs=1e-6)


CALENDARS = {
    "days": texts(pd.date_range("2024-02-25", periods=12)),
    "weeks": texts(pd.date_range("2024-02-25", periods=12, freq="W")),
    "weekdays": texts(pd.bdate_range("2024-02-27", periods=12)),
    "month starts": texts(pd.date_range("2023-10-01", periods=12, freq="MS")),
    "month ends": texts(pd.date_range("2023-09-30", periods=12, freq="ME")),
    "the 30th": texts(pd.Timestamp("2023-10-30") + pd.DateOffset(months=at) for at in range(12)),
    "the 30th, to February": texts(pd.Timestamp("2023-07-30") + pd.DateOffset(months=at) for at in range(12)),
    "months": list(pd.period_range("2023-10", periods=12, freq="M").astype(str)),
    "quarter ends": texts(pd.date_range("2022-03-31", periods=12, freq="QE")),
    "years": texts(pd.date_range("2010-07-01", periods=12, freq="YS-JUL")),
    "hours": [time.isoformat() for time in pd.date_range("2024-03-30 20:00", periods=12, freq="h")],
    "hours with an offset": [
        it.isoformat() for it in pd.date_range("2024-03-30 22:00", periods=12, freq="h", tz="Europe/Berlin")
    ],
    "days over summer time": [it.isoformat() for it in pd.date_range("2024-03-27", periods=12, tz="Europe/Berlin")],
    "numbers": list(range(1990, 2050, 5)),
    "fractions": [at / 4 for at in range(12)],
}


@pytest.mark.parametrize("times", CALENDARS.values(), ids=CALENDARS)
def test_shuffled_rows_are_fitted_and_forecast_by_their_times(times):
    order = np.random.default_rng(0).permutation(8)
    data = {"t": [times[at] for at in order], "y": [Y[at] for at in order]}
    job = finished_job(KNOWN, data, draws=100, time=None if isinstance(times[0], str) else "t")
    assert ask(job, steps=4).time == times[8:]
    assert means(ask(job).expected) == [0.5 * [0, *Y][at] for at in order]
    assert means(ask(job, data={"t": [times[3], times[8], times[0]]}).expected) == [2, 4, 0]
    found = ask(job, data={"t": [times[10], times[8]]})
    assert found.time == [times[10], times[8]]
    assert_mean(found.observations["y[0]"], 1)
    with pytest.raises(InputError, match="no row at which") as caught:
        model_of(KNOWN, {"t": times[:2] + times[3:9], "y": Y}, time="t")
    read = pd.Timestamp if isinstance(times[0], str) else float
    named = re.search(r"`t` is (\S+)", caught.value.message)[1]
    assert read(named) == read(times[2]) or named[:19] == times[2][:19]  # a UTC offset may have changed since


def test_rounded_fractions_of_a_year_are_evenly_spaced():
    times = np.round(2020 + np.arange(8) / 12, 3).tolist()
    assert log_likelihood_at(model_of(WALK, {"t": times[::-1], "y": Y[::-1]}, time="t"), 1) == log_likelihood_at(
        model_of(WALK, {"y": Y}), 1
    )


DAYS = CALENDARS["days"]


@pytest.mark.parametrize(
    ("data", "options", "words"),
    [
        ({"d": DAYS[:4] * 2}, {}, "by="),
        ({"d": DAYS[:8], "e": DAYS[:8][::-1]}, {}, "differ in order or spacing"),
        ({"d": [*DAYS[:7], None]}, {}, "Row 7 .* has no `d`"),
        ({"t": [0, 2, 4, 6, 8, 10, 12, 15]}, {"time": "t"}, "not evenly spaced"),
        ({"year": list(range(8, 0, -1))}, {}, '"time": "year"'),
        ({"t": list("abcdefgh")}, {"time": "t"}, "numbers, or dates"),
        ({"when": DAYS[:8]}, {"time": "When"}, "Did you mean `when`"),
        ({"t": [*range(7), 10**7]}, {"time": "t", "missing": "impute"}, "too many to impute"),
    ],
)
def test_rows_without_one_order_and_spacing_are_refused(data, options, words):
    with pytest.raises(InputError, match=words):
        model_of(WALK, data | {"y": Y}, **options)
    assert model_of(WALK, data | {"y": Y}, time=False).dimension == 1


@pytest.mark.parametrize(
    "data", [{"d": DAYS[:8], "e": DAYS[2:10]}, {"down": list(range(8, 0, -1)), "up": list(range(8))}]
)
def test_columns_that_leave_no_doubt_need_no_time(data):
    assert log_likelihood_at(model_of(WALK, data | {"y": Y}), 1) == log_likelihood_at(model_of(WALK, {"y": Y}), 1)


def test_an_absent_step_is_a_missing_value_numbered_after_the_last_row():
    by_hand = finished_job(KNOWN, {"y": [*Y[:3], None, *Y[4:]]}, missing="impute")
    job = finished_job(KNOWN, {"y": Y[:3] + Y[4:], "d": DAYS[:3] + DAYS[4:8]}, missing="impute")
    assert job.result["parameters"]["y[7]"] == by_hand.result["parameters"]["y[3]"]
    with pytest.raises(InputError, match="its `x` is not known"):
        model_of(
            "b ~ flat(); y ~ normal(b * x + prev(y), 1)",
            {"y": Y[:3], "x": Y[:3], "t": [1, 2, 4]},
            time="t",
            missing="impute",
        )


def test_unknowns_of_sorted_rows_keep_the_rows_own_numbers():
    text = "level[len(y)] ~ normal(prev(level), 5); y ~ normal(level, 0.01); twice = 2 * level"
    job = finished_job(text, {"y": Y, "d": DAYS[:8][::-1]}, keep=["twice"], fixed={"level[1]": 1.5}, draws=200)
    expected = pytest.approx([Y[0], 1.5, *Y[2:]], abs=0.01)
    assert [job.result["parameters"][f"level[{row}]"]["mean"] for row in range(8)] == expected
    assert [job.result["parameters"][f"twice[{row}]"]["mean"] / 2 for row in range(8)] == expected
    assert [summary.mean for summary in ask(job).expected.values()] == expected
    assert query(job, QueryRequest(quantities={"d": "level[4] - y[0]"})).quantities["d"].mean == pytest.approx(
        6, abs=0.01
    )


@pytest.fixture(scope="module")
def panel():
    data = {
        "g": list("abababaa"),
        "d": [DAYS[at] for at in (0, 1, 1, 2, 2, 3, 3, 4)],
        "y": Y,
        "x": Y[::-1],
        "u": [1, 2] * 3 + [1, 1],
    }
    return finished_job("c ~ normal(0, 1e-9); s = u + 0.5 * prev(s, by=g); y ~ normal(c + s + x, 1)", data, draws=100)


def test_each_series_of_a_panel_is_forecast_from_its_own_end(panel):
    found = ask(panel, data={"g": ["b", "a", "new"], "d": [DAYS[5]] * 3, "x": [1, 2, 3], "u": [2, 1, 5]})
    assert means(found.expected) == [1 + 4 * (1 - 0.5**5), 2 + 2 * (1 - 0.5**6), 8]
    assert ask(panel, data={"g": list("aba"), "x": 1, "u": 1}).time == [DAYS[5], DAYS[4], DAYS[6]]


@pytest.mark.parametrize(
    ("data", "words"),
    [
        ({"g": "b", "d": DAYS[0]}, "before the first"),
        ({"g": "a", "d": f"{DAYS[6]}T12:00"}, "between two steps"),
        ({"g": "a", "d": [DAYS[6]] * 2}, "Two rows of one series"),
        ({"g": "a", "d": 7}, "time of the series"),
        ({"d": DAYS[6]}, "no `g`"),
        ({"g": "a", "d": "9024-01-01"}, "max_predicted_values"),
    ],
)
def test_a_time_that_is_no_step_of_the_series_is_refused(panel, data, words):
    with pytest.raises(InputError, match=words):
        ask(panel, data=data | {"x": 1, "u": 1})


def test_steps_are_not_skipped_if_a_column_carries_over():
    job = finished_job(
        "c ~ normal(0, 1e-9); y ~ normal(c + x + 0.5 * prev(y), 1)", {"y": Y, "x": Y, "d": DAYS[:8]}, draws=500
    )
    assert_mean(ask(job, data={"d": [DAYS[9]], "x": 2}).expected["y[0]"], 5)
    with pytest.raises(InputError, match="Send a row for every step"):
        ask(job, data={"d": [DAYS[9]], "x": [2]})


def test_a_timestamp_has_its_own_clock_and_its_place_in_utc():
    assert value_of("[hour(t), weekday(t), days(t)]", t="1970-01-02T01:00+02:00").tolist() == [1, 4, 23 / 24]


PROCESS = "f[len(x)] ~ gp(x, 5, 1); y ~ normal(f + 0.5 * prev(y), 0.01)"


@pytest.mark.parametrize(("restart", "last"), [(False, Y[-1]), (True, 0)])
def test_a_series_with_a_gaussian_process_stays_conditioned_on_the_fitted_rows(restart, last):
    job = finished_job(PROCESS, {"x": list(range(0, 80, 10)), "y": Y, "d": DAYS[:8]}, draws=200)
    found = ask(job, data={"x": [10]}, restart=restart)
    assert found.time == [DAYS[0 if restart else 8]]
    assert found.expected["y[0]"].mean == pytest.approx(Y[1] - 0.5 * Y[0] + 0.5 * last, abs=0.01)


def test_an_outcome_that_is_sent_at_a_fitted_time_takes_the_fitted_ones_place():
    data = {"d": DAYS[6:9], "y": [100, None, None]}
    job = finished_job(KNOWN, {"y": Y, "d": DAYS[:8]}, draws=100)
    assert means(ask(job, data=data).expected) == [Y[5] / 2, 50, Y[7] / 2]
    latent = finished_job("l[len(y)] ~ normal(prev(l), 1); y ~ normal(l, 1)", {"y": Y, "d": DAYS[:8]}, draws=100)
    assert ask(latent, data=data | {"y": [Y[6], None, None]}).time == DAYS[6:9]
    with pytest.raises(InputError, match="would change the latent series"):
        ask(latent, data=data)


def test_a_quantity_continues_the_series_or_says_that_it_does_not():
    job = finished_job(KNOWN, {"y": Y, "d": DAYS[:8]}, draws=500)
    found = ask(job, data={"d": [DAYS[9], DAYS[8]]}, quantities={"before": "prev(y)"})
    assert (found.quantities["before[1]"].mean, found.warnings) == (Y[-1], [])
    assert found.quantities["before[0]"] == found.observations["y[1]"]
    assert codes(ask(job, steps=3, quantities={"before": "prev(y, lag=2)"})) == {"not_conditioned"}


@pytest.mark.parametrize("column", [{"g": "a"}, {"d": DAYS[0]}])
def test_a_fitted_row_cannot_be_moved_within_the_series(panel, column):
    with pytest.raises(InputError, match="stands in its series"):
        ask(panel, set=column)


def test_categories_are_fed_back_through_a_comparison():
    text = 'c ~ normal(0, 1e-9); s ~ categorical(logit=transpose([0 * x, c + 50 * x * {}]), levels=["a", "b"])'
    data = {"s": list("abb"), "x": [0, 0, 1]}
    found = ask(finished_job(text.format('(2 * prev(s == "b") - 1)'), data, draws=100), data={"x": [-1, -1, 1]})
    assert [shares["b"] for shares in found.categories.values()] == [0, 1, 1]
    with pytest.raises(InputError, match="Compare it inside"):
        ask(finished_job(text.format('(prev(s, "a") == "b")'), data, draws=100), data={"x": [1, 1]})


def test_a_series_of_one_row_is_drawn_with_its_forecast():
    (axes,) = predictive(finished_job(KNOWN, {"y": Y[:1], "d": DAYS[:1]}, draws=100), steps=3).axes
    assert texts(pd.to_datetime(axes.lines[1].get_xdata())) == DAYS[1:4]
