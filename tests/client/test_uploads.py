"""An uploaded data frame means what the same frame means inline."""

import io
from datetime import datetime, timedelta, timezone

import numpy as np
import pandas as pd
import polars as pl
import pytest
from bayesd_client import ServiceError, uploading

ROWS = np.arange(24)
FRAME = pd.DataFrame(
    {
        "y": ROWS % 3 + np.sin(ROWS),
        "arm": pd.Categorical(["placebo", "drug"] * 12, ["unused", "placebo", "drug"]),
        "dose": pd.Categorical([10, 0, 5] * 8, [10, 99, 0, 5]),
        "site": pd.Categorical([1, 2, 3, 4] * 6),
        "ill": pd.Categorical(["Yes", "no", "no", "no"] * 6, ["Yes", "maybe", "no"]),
        "well": pd.Categorical(["yes", "no", "no"] * 8, ["yes", "no"]),
        "rating": pd.Categorical(["low", "high", "mid"] * 8, ["low", "mid", "high", "top"], ordered=True),
        "colour": pd.Categorical(["red", "blue", "green"] * 8),
        "band": pd.cut(ROWS % 5, [-1, 1, 10]),
        "day": pd.to_datetime(["2024-01-02", "2024-01-01"] * 12),
    }
)


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        ({"formula": "y ~ arm + dose"}, {"reference": {"arm": "placebo", "dose": 10}}),
        ({"formula": "y ~ site + band"}, {"reference": {"site": 1, "band": "(-1, 1]"}}),
        (
            {"formula": "y ~ arm + dose", "levels": {"arm": ["drug", "placebo"]}},
            {"reference": {"arm": "drug", "dose": 10}},
        ),
        ({"formula": "ill ~ y", "family": "auto"}, {"event": "Yes"}),
        ({"formula": "well ~ y", "family": "auto"}, {"event": "no"}),
        ({"formula": "arm ~ dose", "family": "auto", "levels": ["drug", "placebo"]}, {"event": "placebo"}),
        ({"formula": "rating ~ y", "family": "auto"}, {"family": "ordinal"}),
        ({"formula": "colour ~ y", "family": "auto"}, {"family": "categorical"}),
        (
            {"formula": "factor(colour) ~ arm", "family": "auto", "levels": {"arm": ["drug", "placebo"]}},
            {"family": "categorical"},
        ),
        ({"formula": "y ~ factor(day) + (1 | dose) + (1 | site)"}, {"reference": {"day": "2024-01-01"}}),
        ({"model": "a[rating] ~ normal(0, 1); y ~ normal(a[rating] + dose, 1)"}, {}),
    ],
    ids=lambda value: value.get("formula", "") or "",
)
def test_categories_mean_the_same_inline_and_uploaded(bayesd, model, expected):
    inline, uploaded = (bayesd.check(model, data) for data in (FRAME, bayesd.upload(FRAME)))
    assert uploaded == inline
    for field, value in expected.items():
        assert uploaded[field].items() >= value.items() if isinstance(value, dict) else uploaded[field] == value


def test_a_job_keeps_the_order_and_predicts_a_new_group(bayesd):
    text = "s ~ half_normal(1); a[rating] ~ normal(0, s); y ~ normal(a[rating], 1)"
    job = bayesd.sample(text, bayesd.upload(FRAME), seed=1)
    assert [name for name in job.parameters if name != "s"] == ["a[low]", "a[mid]", "a[high]"]
    assert job.request["levels"] == {"rating": ["low", "mid", "high", "top"]}
    assert len(job.predict({"rating": ["new", "top"]})["expected"]) == 2


def test_a_comparison_gives_the_shared_categories_to_each_model(bayesd):
    models = {"dose": {"formula": "y ~ dose"}, "arm": {"formula": "y ~ arm"}}
    jobs = [bayesd.compare(models, data, wait=False) for data in (FRAME, bayesd.upload(FRAME))]
    for job in jobs:
        job.cancel()
        assert [entry["levels"] for entry in job.request["models"].values()] == [
            {"dose": [10, 0, 5]},
            {"arm": ["placebo", "drug"]},
        ]


@pytest.mark.parametrize("append", [True, False])
def test_a_refit_keeps_its_reference_and_adds_new_categories(bayesd, append):
    frame = FRAME.assign(rating=FRAME["rating"].sort_values().array)  # or it would be the same factor as `dose`
    job = bayesd.regress("y ~ dose + rating", bayesd.upload(frame), seed=1)
    grades = ["low", "fair", "mid", "high", "top"]
    more = pd.DataFrame(
        {
            "y": FRAME["y"],
            "dose": pd.Categorical([7, 10] * 12),
            "rating": pd.Categorical(grades[:3] * 8, grades, ordered=True),
        }
    )
    for data in (more, bayesd.upload(more)):
        refit = job.refit(data, append=append, wait=False)
        assert refit.request["levels"] == {"dose": [10, 0, 5, 7], "rating": grades}
        refit.cancel()


def test_what_arrow_cannot_hold_is_converted_as_it_is_inline(bayesd):
    moments = [datetime(2024, 1, 1, 12, tzinfo=timezone(timedelta(hours=hours))) for hours in (1, 2)]
    table = {
        "when": moments,
        "quarter": pd.period_range("2024", periods=2, freq="Q"),
        "id": [10**25 + 1, None],
        "mixed": ["a", 1],
        "X": np.eye(2),
        "masked": np.ma.array([1.5, 2], mask=[True, False]),
        "enum": pl.Series(["b", "a"], dtype=pl.Enum(["b", "a"])),
    }
    dataset = bayesd.upload(table)
    job = bayesd.fit("m ~ normal(0, 1); masked ~ normal(m, 1)", dataset, missing="drop", wait=False)
    assert job.request["data"] == {
        "when": [moment.isoformat() for moment in moments],
        "quarter": ["2024Q1", "2024Q2"],
        "id": [10**25 + 1, None],
        "mixed": ["a", "1"],
        "X": [[1, 0], [0, 1]],
        "masked": [None, 2],
        "enum": ["b", "a"],
    }
    assert (dataset.assumed["format"], dataset.columns[-1]["levels"]) == ("arrow", ["b", "a"])


def test_a_polars_frame_needs_no_pyarrow(bayesd, monkeypatch):
    monkeypatch.setattr(uploading, "find_spec", lambda _: None)
    frame = pl.read_csv(io.StringIO(FRAME[["y", "arm", "site"]].to_csv(index=False)))
    frame = frame.cast({"arm": pl.Enum(["placebo", "drug"]), "site": pl.Int128})
    model = {"formula": "y ~ arm + site"}
    assert bayesd.check(model, bayesd.upload(frame)) == bayesd.check(model, frame)


def test_without_pyarrow_a_frame_goes_as_csv_unless_that_would_lose_something(bayesd, monkeypatch):
    monkeypatch.setattr(uploading, "find_spec", lambda _: None)
    assert bayesd.upload(FRAME[["y", "colour", "ill"]]).assumed["format"] == "csv"
    for name in ("arm", "site", "rating"):
        with pytest.raises(ValueError, match=f"categories of '{name}'"):
            bayesd.upload(FRAME[["y", name]])
    with pytest.raises(ValueError, match="keep 1 of the frame's 2 rows"):
        bayesd.upload({"y": [1, None], "z": [1, None]})


def test_a_column_that_was_left_out_cannot_become_a_parameter(bayesd):
    dataset = bayesd.upload({"x": [1.0, 2.0], "y": [1.0, np.inf]})
    assert bayesd.check("m ~ normal(0, 1); x ~ normal(m, 1)", dataset)["observed"] == ["x"]
    for request in ({"model": "y ~ normal(0, 1)"}, {"formula": "x ~ y"}):
        with pytest.raises(ServiceError, match="`y` cannot be used, because it holds an infinity"):
            bayesd.check(request, dataset)
        with pytest.raises(ServiceError, match="`y` cannot be used"):
            bayesd.compare({"a": request}, dataset)
