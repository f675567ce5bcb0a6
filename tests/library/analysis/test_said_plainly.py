"""Sentences, outlines and plots say what the fit found, and predictions use all that is sent."""

import numpy as np
import pytest

from bayesd.analysis.effects import EffectsRequest, effects
from bayesd.analysis.loo import loo
from bayesd.analysis.loo_comparison import LooComparisonRequest, loo_comparison
from bayesd.analysis.outline import outline
from bayesd.analysis.prediction import PredictRequest, predict
from bayesd.core.errors import InputError
from bayesd.plots.predictive import predictive
from bayesd.plots.report import report
from tests.modelling import codes, finished_job

RNG = np.random.default_rng(1)
X, G = np.linspace(0, 10, 100), np.arange(100) % 5
DATA = {"x": X, "g": G, "y": RNG.normal(9 - (X - 5) ** 2 / 3 + 2 * G, 0.5), "m": RNG.normal(X), "e": 0.2 + G / 10}
DATA = {name: values.tolist() for name, values in DATA.items()} | {"well": RNG.choice(["dead", "ok"], 100).tolist()}


def fit(formula, data=DATA, **options):
    return finished_job(None, data, formula=formula, draws=300, **options)


def said(job, column, **options):
    return effects(job, EffectsRequest(column=column, **options)).sentence


@pytest.fixture(scope="module")
def humped():
    return fit("y ~ x + I(x^2) + factor(g)")


def test_a_sentence_has_each_label_and_both_sides_of_a_hump(humped):
    assert all(f"Where g is {label} and not 0" in said(humped, "g") for label in range(1, 5))
    rise, fall = said(humped, "x").split("Where")[1:]
    assert "x is 5.051 and not 1.01" in rise and "higher by 5." in rise
    assert "and not 5.051" in fall and "lower by 5." in fall
    assert said(humped, "x") in report(humped)


def test_each_group_has_its_own_band_and_points(humped):
    axes = predictive(humped).axes[0]
    curves, dots = ([line for line in axes.lines if (line.get_gid() == "data") == is_data] for is_data in (False, True))
    assert len(curves) == len(dots) == 5
    for curve, points in zip(curves, dots, strict=True):
        x, y = points.get_data()
        assert curve.get_color() == points.get_color() and abs(np.mean(y - np.interp(x, *curve.get_data()))) < 0.1


def test_an_outline_names_the_event_the_columns_and_each_effect():
    job = fit(["m ~ x", "well ~ x + m + (1 | g)"], family={"m": "normal", "well": "bernoulli"})
    found = outline(job)
    assert found.events == {"well": "ok"} and set(found.columns) == {"x", "g"} and found.columns["g"].is_group
    assert [(it.column, it.y) for it in found.effects if it.is_main] == [("x", "m"), ("x", "well"), ("m", "well")]
    assert "with m following it" in said(job, "x", y="well")


def test_fits_that_differ_in_their_event_are_ranked():
    jobs = {
        name: fit("well ~ x", family="bernoulli", levels=order)
        for name, order in {"a": None, "b": ["ok", "dead"]}.items()
    }
    found = loo_comparison(LooComparisonRequest(jobs={"a": "a", "b": "b"}), lambda name, **_: jobs[name])
    assert all(abs(model.difference) < 0.5 for model in found.models.values())


def test_a_measured_predictor_is_plotted_as_a_number():
    assert predictive(fit("m ~ me(x, e)")).axes[0].get_xlabel() == "x"


def test_one_row_may_lack_an_imputed_predictor():
    job = fit("m ~ x + g", DATA | {"x": [None, *DATA["x"][1:]]}, missing="impute")
    alone, among = (
        predict(job.fitted, PredictRequest(data={"x": x, "g": [1] * len(x)}, seed=1)).observations["m[0]"]
        for x in ([None], [None, 2])
    )
    assert (alone.mean, alone.sd) == pytest.approx((among.mean, among.sd), abs=0.4)


def test_a_sent_outcome_is_not_ignored_by_its_correlated_one():
    with pytest.raises(InputError, match="would be ignored"):
        predict(fit("mvbind(y, m) ~ x").fitted, PredictRequest(data={"x": [1], "y": [3]}))


def test_answers_from_the_prior_alone_or_beyond_the_follow_up_say_so():
    job = fit("y ~ x", prior_only=True)
    assert "no_likelihood" in codes(predict(job.fitted, PredictRequest(data={"x": [1]})))
    assert "no_likelihood" in codes(effects(job, EffectsRequest(column="x")))
    times = fit("Surv(e, g > 0) ~ x", family="weibull")
    assert outline(times).survival_times == ["e"]
    found = [codes(effects(times, EffectsRequest(column="x", at_time=time))) for time in (0.5, 5)]
    assert found == [set(), {"extrapolated"}]


def test_the_rows_of_two_datasets_are_apart_though_they_are_as_many():
    model = "a ~ normal(0, 9); sn.y ~ normal(a, 1); bao.y ~ normal(a, 1)"
    tables = ({"sn.y": [1, 2, 3], "bao.y": y} for y in ([1, 2, 4], [4, 2, 1]))
    first, second = (loo(finished_job(model, data, datasets={"sn": None, "bao": None})) for data in tables)
    assert (first.elpd_loo, first.se) == pytest.approx((second.elpd_loo, second.se), abs=0.1)
