"""Rolling-origin backtests, against the forecasts of an autoregression with known coefficients."""

import numpy as np
import pytest
from scipy import stats

from bayesd.core.errors import InputError
from bayesd.core.problem import Problem
from bayesd.entry_points.backtest import backtest_of, joined_origins, run_origin
from bayesd.entry_points.cross_validation import CrossValidationRequest
from bayesd.execution.runtime import Runtime

Y = np.random.default_rng(3).normal(size=20).round(2)
DAYS = (np.datetime64("2025-01-01") + np.arange(20)).astype(str)
MODEL = "c ~ normal(0, 1e-6); y ~ normal(c + 0.8 * prev(y), 1)"


def request_for(**options):
    return CrossValidationRequest.model_construct(seed=1, **options)


@pytest.mark.parametrize("order", [np.arange(20), np.arange(20)[::-1]])
def test_each_row_is_forecast_from_its_origin_without_the_outcomes_in_between(order):
    problem, request = (
        Problem(model=MODEL, data={"y": Y[order].tolist(), "day": DAYS[order].tolist()}),
        request_for(horizon=3, folds=2),
    )
    result = joined_origins(request, problem, [run_origin(request, problem, fold, Runtime()) for fold in range(2)])
    steps = order[result.rows["y"]]
    leads = (steps - 14) % 3 + 1
    expected = stats.norm(0.8**leads * Y[steps - leads], np.sqrt((1 - 0.64**leads) / 0.36)).logpdf(Y[steps])
    assert sorted(steps) == list(range(14, 20))
    assert result.pointwise["y"] == pytest.approx(expected, abs=0.02)
    assert result.by_step == pytest.approx([expected[leads == lead].mean() for lead in (1, 2, 3)], abs=0.02)


@pytest.mark.parametrize(
    ("model", "horizon", "words"), [("c ~ normal(0, 1); y ~ normal(c, 1)", 1, "form a series"), (MODEL, 19, "too few")]
)
def test_a_backtest_needs_a_series_that_is_long_enough(model, horizon, words):
    with pytest.raises(InputError, match=words):
        backtest_of(request_for(horizon=horizon), Problem(model=model, data={"y": Y.tolist()}))
