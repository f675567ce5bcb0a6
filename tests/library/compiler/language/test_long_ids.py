"""Integers above 2^53 are labels, and keep every digit."""

import io

import numpy as np
import openpyxl
import pytest

from bayesd.analysis.prediction import PredictRequest, predict
from bayesd.analysis.query import QueryRequest, query
from bayesd.core.draws import Axis
from bayesd.datasets.read import read_table
from bayesd.datasets.schema import ReadingOptions
from bayesd.plots.predictive import predictive
from tests.modelling import codes, finished_job, model_of, value_of

A, B = 1500000000000000001, 1500000000000000002
MODEL = "a[user] ~ normal(0, 100); y ~ normal(a[user], 0.01)"
DATA = {"user": [B, A, B, A], "y": [9, 1, 9, 1]}


def from_csv(ids):
    return read_table("".join(f"{cell},x\n" for cell in ["user", *ids]).encode(), ReadingOptions()).columns["user"]


def from_workbook(ids):
    book, file = openpyxl.Workbook(), io.BytesIO()
    for cell in ["user", *ids]:
        book.active.append([cell])
    book.save(file)
    return read_table(file.getvalue(), ReadingOptions()).columns["user"]


@pytest.mark.parametrize(
    "ids", [[A, B], [2**53, 2**53 + 1], [-B, -A, 7], [3, 2**64 - 2, 2**64 - 1], [10**30, 10**30 + 1]]
)
@pytest.mark.parametrize("read", [list, from_csv, lambda ids: from_workbook(map(str, ids))])
def test_ids_name_elements_exactly(ids, read):
    model = model_of("a[user] ~ flat()", {"user": read(ids[::-1])})
    assert model.parameters[0].element_names == [f"a[{each}]" for each in ids]
    assert "rounded_labels" not in codes(model)


@pytest.mark.parametrize(
    "data", [[{"user": A}, {"user": B}], {"user": np.array([A, B])}, {"user": np.array([A, B], np.uint64)}]
)
def test_row_objects_and_integer_arrays_are_exact_too(data):
    assert model_of("a[user] ~ flat()", data).parameters[0].axes[0].labels == (A, B)


@pytest.mark.parametrize("spelt", [int, str])
@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        (f"user == {A}", [0, 1, 0, 1]),
        (f'user != "{A}"', [1, 0, 1, 0]),
        ("user == chosen", [1, 0, 1, 0]),
        (f"named[1:] == {B}; named = user", [0, 1, 0]),
        (f"per(user, y)[{B}]", 9),
        (f'per(user, y)["{A}"]', 1),
        (f"per(user, y)[[{B}, {A}]]", [9, 1]),
        ("per(user, y)[user[y > 5]]", [9, 9]),
        (f"per(y, user)[9] == {A}", 0),
    ],
)
def test_a_model_tells_ids_apart_as_numbers_or_as_text(expression, expected, spelt):
    data = DATA | {"user": list(map(spelt, DATA["user"])), "chosen": B}
    np.testing.assert_array_equal(value_of(expression, **data), expected)


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        (f"user > {A}", [1, 0, 1, 0]),
        ("user - user[1]", [1, 0, 1, 0]),
        (f"per(-user, y)[-{B}]", 9),
        ("user / 1e18", [1.5] * 4),
    ],
)
def test_long_integers_are_still_numbers(expression, expected):
    np.testing.assert_array_equal(value_of(expression, **DATA), expected)


@pytest.mark.parametrize("read", [lambda ids: list(map(float, ids)), from_workbook])
def test_ids_that_arrive_rounded_draw_a_warning(read):
    assert "rounded_labels" in codes(model_of("a[user] ~ flat()", {"user": read([2**53, 2**53 + 1])}))


def test_fixed_and_dropped_rows_keep_ids():
    data = {"user": [B, None, A, B + 1], "y": [9, 1, 1, None]}
    (parameter,) = model_of(MODEL, data, missing="drop", fixed={f"a[{B}]": 3}).parameters
    assert (parameter.axes[0].labels, parameter.is_free.tolist()) == ((A, B), [True, False])


def test_questions_keep_ids():
    job = finished_job(MODEL, DATA, start={f"a[{B}]": 9})
    gap = query(job, QueryRequest(quantities={"gap": f"a[{B}] - a[{A}]"})).quantities["gap"]
    assert abs(gap.mean - 8) < 4.5 * gap.mcse
    for users in ([B, A, B + 1], [str(B), str(A), str(B + 1)]):
        result = predict(job.fitted, PredictRequest(data={"user": users}))
        assert [round(result.expected[f"y[{row}]"].mean) for row in (0, 1)] == [9, 1]
        assert [f"for `{B + 1}`," in warning.message for warning in result.warnings] == [True]
    assert [label.get_text()[-1] for label in predictive(job).axes[0].get_xticklabels()] == ["1", "2"]


def test_a_long_timestamp_is_plotted_as_a_number():
    data = {"t": [A + step * 10**17 for step in range(4)], "y": [1, 2, 3, 4], "x": [1, 0, 2, 4]}
    job = finished_job("b[2] ~ normal(0, 9); y ~ normal(b[0] * t / 1e18 + b[1] * x, 1)", data)
    assert [predictive(job, x).axes[0].get_xlabel() for x in "tx"] == ["t", "x"]


@pytest.mark.parametrize(
    ("labels", "fits"), [((A, B), True), ((0.5, 2), True), ((-1, 2**63 + 1), False), ((0.5, A), False)]
)
def test_labels_are_exported_as_numbers_only_if_those_are_exact(labels, fits):
    assert (Axis(2, "user", labels).numbers is not None) == fits
