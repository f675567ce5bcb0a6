"""Results on the edge of a table, a range or a prior."""

import numpy as np
import pytest
from scipy import interpolate, stats

from bayesd.entry_points.fit import fit
from bayesd.inference.fitting.schema import FitRequest
from tests.modelling import assert_evaluators_agree, codes, model_of, sample, value_of

GRID = {"xs": [0, 1, 3], "ys": [-1, 0.5], "table": [[1, 4], [0, 2], [7, -3]]}


def test_interp2_is_scipys_and_has_its_gradient():
    x, y = [0.2, 1, 2.9], [0.4, -1, -0.3]
    expected = interpolate.interpn((GRID["xs"], GRID["ys"]), np.array(GRID["table"]), np.transpose([x, y]))
    np.testing.assert_allclose(value_of("interp2(x, y, xs, ys, table)", x=x, y=y, **GRID), expected)
    model = model_of("a ~ normal(0, 1); b ~ normal(0, 1); y ~ normal(interp2(a, b, xs, ys, table), 1)", GRID | {"y": 1})
    assert_evaluators_agree(model, np.array([1.3, 0.2]))


def test_remainders_and_rounding():
    x = np.array([-7.5, -0.2, 2.5, 3.6, 14])
    for text, expected in {
        "x % 7": x % 7,
        "floor(x)": np.floor(x),
        "ceil(x)": np.ceil(x),
        "round(x)": x.round(),
    }.items():
        np.testing.assert_allclose(value_of(text, x=x.tolist()), expected)
    model = model_of("a ~ normal(0, 1); x ~ normal(x * a % 3 + floor(a) * round(x * a) + ceil(a), 1)", {"x": [1, -4]})
    assert_evaluators_agree(model, np.array([1.3]))


@pytest.mark.parametrize(
    ("model", "narrow", "wide"),
    [
        ("a ~ normal(0, 1); y ~ normal(interp(a, [-end, end], [0, 1]), 9)", 1, 9),
        ("a ~ normal(0, 1); y ~ normal(interp2(0, a, [-1, 1], [-end, end], [[0, 1], [1, 2]]), 9)", 1, 9),
        ("n ~ truncated(poisson(10), upper=end); y ~ binomial(n, 0.3)", 12, 40),
    ],
)
def test_draws_at_the_end_of_a_table_or_a_range_are_reported(model, narrow, wide):
    assert ["at_edge" in codes(sample(model, {"end": end, "y": 3})[0]) for end in (narrow, wide)] == [True, False]


def test_a_maximum_on_a_bound_has_an_upper_limit():
    result = fit(FitRequest(model="m ~ uniform(0, 50); y ~ normal(m, 1)", data={"y": -0.5}, profile=True))
    limit = np.sqrt(0.25 + stats.chi2(1).ppf(0.95)) - 0.5
    assert result.parameters["m"].at_bound
    assert result.parameters["m"].profile_interval == pytest.approx((0, limit), abs=1e-3)
