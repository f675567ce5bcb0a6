"""Effects, comparison by leave-one-out, cross-validation and check curves, against closed forms and ArviZ."""

import numpy as np
import pytest
from scipy import special, stats

from bayesd.analysis.check_curves import kaplan_meier
from bayesd.analysis.effects import EffectsRequest, effects
from bayesd.analysis.loo import loo
from bayesd.analysis.loo_comparison import LooComparisonRequest, loo_comparison
from bayesd.analysis.prediction import PredictRequest, predict
from bayesd.analysis.predictive_checks import predictive_checks
from bayesd.core.errors import InputError
from bayesd.core.problem import Problem
from bayesd.entry_points.cross_validation import CrossValidationRequest, folds_of, joined_folds, run_fold
from bayesd.execution.runtime import Runtime
from tests import arviz_reference
from tests.modelling import assert_mean, codes, finished_job

rng = np.random.default_rng(2)
x, arm = rng.uniform(1, 5, 150), rng.choice(["new", "old"], 150)
y = 3 + x + 0.15 * x**2 * (arm == "new") + rng.normal(0, 1, 150)
DATA = {"x": x.tolist(), "arm": arm.tolist(), "y": y.tolist(), "noise": rng.normal(size=150).tolist()}


def fitted(formula, data=DATA, **options):
    return finished_job(None, data, formula=formula, draws=1000, **options)


def draws_of(job, *names):
    return [job.draws.variables[name].values.reshape(-1, 1) for name in names]


def test_an_effect_is_the_mean_over_rows_in_the_outcomes_units():
    job = fitted("won ~ x + arm", DATA | {"won": (y > 6.5).tolist()}, family="bernoulli")
    a, b, old = draws_of(job, "b_Intercept", "b_x", "b_arm_old")
    found = effects(job, EffectsRequest(column="arm"))
    difference = (special.expit(a + b * x + old) - special.expit(a + b * x)).mean(axis=1)
    assert [each.value for each in found.values] == ["new", "old"] and not found.warnings
    assert found.values[1].difference.mean == pytest.approx(difference.mean())
    assert found.values[1].difference.sd == pytest.approx(difference.std(), rel=1e-3)
    assert "Where arm is old and not new" in found.sentence and "is lower by" in found.sentence


def test_an_effect_by_group_follows_transforms_and_warns_beyond_the_data():
    job = fitted("y ~ I(x^2) * arm")
    slope, change = (own.mean() for own in draws_of(job, "b_I(x^2)", "b_I(x^2):arm_old"))
    found = effects(job, EffectsRequest(column="x", values=[2, 6], by="arm"))
    assert [each.difference.mean for each in found.values] == pytest.approx([0, 32 * slope, 0, 32 * (slope + change)])
    assert codes(found) == {"extrapolated"}


def test_a_centred_column_keeps_its_centre_and_a_rating_gets_each_share():
    job = finished_job("b ~ normal(0, 5); s ~ half_normal(5); y ~ normal(7 + b * (x - mean(x)), s)", DATA)
    found = effects(job, EffectsRequest(column="x", values=[2, 3])).values[1]
    assert_mean(found.difference, job.result["parameters"]["b"]["mean"])
    rating = np.array(["low", "fair", "high"])[np.digitize(y, [5.5, 7.5])].tolist()
    job = fitted("rating ~ x", DATA | {"rating": rating}, family="ordinal", levels=["low", "fair", "high"])
    shares = effects(job, EffectsRequest(column="x")).values[-1].categories
    assert sum(each.expected.mean for each in shares.values()) == pytest.approx(1)
    assert shares["low"].difference.interval[1] < 0 < shares["high"].difference.interval[0]


@pytest.mark.parametrize(
    ("asked", "words"),
    [({"column": "X"}, "Did you mean `x`"), ({"column": "noise"}, "no effect"), ({"column": "x", "by": "y"}, "150")],
)
def test_an_effect_that_the_model_does_not_have_is_refused(asked, words):
    with pytest.raises(InputError, match=words):
        effects(fitted("y ~ x"), EffectsRequest(**asked))


def compare(jobs):
    return loo_comparison(LooComparisonRequest(jobs={name: name for name in jobs}), lambda name, **_: jobs[name])


def test_a_comparison_agrees_with_arviz():
    jobs = {"line": fitted("y ~ x"), "arm": fitted("y ~ arm"), "noise": fitted("y ~ noise")}
    theirs = {}
    for name, slope, column in [("line", "x", x), ("arm", "arm_old", arm == "old"), ("noise", "noise", DATA["noise"])]:
        a, b, sigma = (
            jobs[name].draws.variables[own].values[..., None] for own in ("b_Intercept", f"b_{slope}", "sigma")
        )
        groups = {"posterior": {"a": a}, "log_likelihood": {"y": stats.norm.logpdf(y, a + b * column, sigma)}}
        theirs[name] = arviz_reference.inference_data(**groups)
    table, found = arviz_reference.compare(theirs), compare(jobs)
    assert list(found.models) == list(table.index) and found.best == "line" and not found.warnings
    for name, own in found.models.items():
        row = table.loc[name]
        assert (own.se, own.difference_se) == pytest.approx((row["se"], row["dse"]), abs=0.06)
        assert -own.difference == pytest.approx(abs(row["elpd_diff"]), abs=0.06)
        assert own.weight == pytest.approx(row["weight"], abs=0.01)


def test_a_difference_within_its_error_is_said_to_be():
    assert codes(compare({"line": fitted("y ~ x"), "more": fitted("y ~ x + noise")})) == {"within_error"}


@pytest.mark.parametrize(
    ("formula", "data", "words"),
    [
        ("log(y) ~ x", DATA, "log transform"),
        ("sqrt(y) ~ x", DATA, "differ by a transform"),
        ("y ~ x", {name: own[::-1] for name, own in DATA.items()}, "another order"),
        ("y ~ x", {name: own[1:] for name, own in DATA.items()}, "150 and 149"),
    ],
)
def test_jobs_that_observed_different_values_are_not_compared(formula, data, words):
    with pytest.raises(InputError, match=words):
        compare({"one": fitted("y ~ x"), "other": fitted(formula, data)})


@pytest.mark.parametrize("options", [{"folds": 3}, {"by": "g"}])
def test_cross_validation_gives_the_exact_predictive_density(options):
    g = np.arange(24) % 4
    values = (y[:24] - 6) / 2 + g / 2
    text = "mu ~ normal(0, 2); a[g] ~ normal(mu, 1); y ~ normal(a[g], 1)"
    problem = Problem(model=text, data={"g": g.tolist(), "y": values.tolist()})
    request = CrossValidationRequest(job="id", seed=1, **options)
    folds = folds_of(request, problem)
    found = joined_folds(request, problem, [run_fold(request, problem, at, Runtime()) for at in range(folds.count)])
    covariance = 4 + (g[:, None] == g) + np.eye(24)
    for row, fold in enumerate(dealt := folds.of_observations):
        seen = dealt != fold
        weights = np.linalg.solve(covariance[np.ix_(seen, seen)], covariance[seen, row])
        exact = stats.norm.logpdf(values[row], weights @ values[seen], np.sqrt(6 - weights @ covariance[seen, row]))
        assert found.pointwise["y"][row] == pytest.approx(exact, abs=0.15)
    assert found.converged and found.folds == options.get("folds", 4)


def test_kaplan_meier_is_scipys():
    times, is_event, at = np.round(y), arm == "new", np.linspace(3, 12, 30)
    theirs = stats.ecdf(stats.CensoredData.right_censored(times, ~is_event)).sf.evaluate(at)
    np.testing.assert_allclose(kaplan_meier(times[None], is_event[None], np.full(len(y), -np.inf), at)[0], theirs)


TIMES, ENDS = rng.weibull(3, 300), rng.uniform(0.3, 2, 300)
COUNTS = rng.poisson(4, 300) * (rng.random(300) < 0.7)
WIDE = rng.uniform(-2, 2, 600)
SURVIVAL = {"y": np.minimum(TIMES, ENDS).tolist(), "c": (TIMES > ENDS).tolist()}
BENT = {"x": WIDE.tolist(), "y": (rng.random(600) < special.expit(WIDE**2 + WIDE - 1)).tolist()}


@pytest.mark.parametrize(
    ("kind", "data", "right", "wrong"),
    [
        (
            "kaplan_meier",
            SURVIVAL,
            ("y | cens(c) ~ 1", "weibull"),
            ("y | cens(c) ~ 1", "weibull", {"shape": "normal(1, 0.01)"}),
        ),
        ("rootogram", {"y": COUNTS.tolist()}, ("y ~ 1", "zero_inflated_poisson"), ("y ~ 1", "poisson")),
        ("calibration", BENT, ("y ~ x + I(x^2)", "bernoulli"), ("y ~ x", "bernoulli")),
    ],
)
def test_a_curve_tells_the_right_model_from_a_wrong_one(kind, data, right, wrong):
    def checked(formula, family, priors=None):
        return predictive_checks(fitted(formula, data, family=family, priors=priors or {}), 0.95, 1)

    good, bad = checked(*right), checked(*wrong)
    assert good.curves["y"].kind == kind and not good.warnings
    assert bad.curves["y"].p_value < 0.01 and bad.warnings


DOSES = {"t": [0, 2, 8] * 2, "id": list("aaabbb"), "dose": [100, 0, 0] * 2, "y": [None, 67, 20, None, 66, None]}


def test_what_lays_out_a_series_has_no_effect_and_its_unobserved_rows_may_be_null():
    text = "k ~ lognormal(-1.5, 0.5); A = ode(-k * A, 0, t, t0=0, by=id, jump=dose); y[t > 0] ~ normal(A[t > 0], 1)"
    for data in (DOSES, DOSES | {"y": [*DOSES["y"][:-1], 21]}):
        job = finished_job(text, data, missing="impute")
        assert job.result["converged"] and job.result["parameters"]["k"]["mean"] == pytest.approx(0.2, abs=0.01)
    for column in ("t", "id", "dose"):
        with pytest.raises(InputError, match="`predict`"):
            effects(job, EffectsRequest(column=column))


def test_a_rating_from_one_keeps_its_numbers_and_compares_with_other_families():
    data = {"o": [1, 2, 3, 4, 5] * 10, "x": [0, 1] * 25}
    job = fitted("o ~ x", data, family="ordinal")
    assert predict(job.fitted, PredictRequest(data={"x": [0]})).expected["o[0]"].mean == pytest.approx(3, abs=0.1)
    checked = predictive_checks(job, 0.95, 1)
    assert checked.checks["o"]["mean"].observed == 3 and checked.curves["o"].x == [1, 2, 3, 4, 5]
    assert "different_scales" in codes(compare({"ordinal": job, "normal": fitted("o ~ x", data)}))
    words = {"o": ["low", "mid", "high", "high"] * 12, "x": [0, 0, 0, 1] * 12}
    choice = fitted("o ~ x", words, family="categorical")
    assert (
        compare({"choice": choice, "rating": fitted("o ~ 1", words, family="ordinal", levels=words["o"][:3])}).best
        == "choice"
    )
    assert "o is high, which changes most, is higher" in effects(choice, EffectsRequest(column="x")).sentence


def test_a_censored_fit_is_not_compared_with_one_that_takes_the_limits_as_exact():
    with pytest.raises(InputError, match="Censor both alike"):
        compare({own: fitted(own, SURVIVAL, family="weibull") for own in ("y | cens(c) ~ 1", "y ~ 1")})


def test_a_formula_scores_its_outcome_alone_though_it_imputes_a_predictor():
    job = fitted("y ~ log(x)", DATA | {"x": [None] * 5 + DATA["x"][5:]}, missing="impute")
    assert list(loo(job).pointwise) == ["y"] and compare({"x": job, "none": fitted("y ~ 1")}).best == "x"
    request = CrossValidationRequest(job="id", seed=1, folds=2)
    assert list(run_fold(request, job.problem, 0, Runtime()).pointwise) == ["y"]


def test_leaving_out_a_row_that_a_slice_uses_draws_a_warning():
    assert "not_conditioned" in codes(loo(finished_job("b ~ normal(0, 1); y[1:] ~ normal(b * y[:-1], 3)", DATA)))


@pytest.mark.parametrize("seed", range(3))
def test_a_right_model_with_many_effects_is_found_calibrated(seed):
    rng = np.random.default_rng(seed)
    y = 1.0 * (rng.logistic(rng.normal(size=(200, 1)) - rng.normal(size=10)) > 0)
    text = "ability[200] ~ normal(0, 1); hard[10] ~ normal(0, 1); y ~ bernoulli(logit=ability[:, None] - hard)"
    found = predictive_checks(finished_job(text, {"y": y}, draws=400), 0.95, 1)
    assert found.curves["y"].p_value > 0.05
    np.testing.assert_allclose(found.curves["y"].observed, found.curves["y"].x, atol=4 * np.sqrt(0.25 / 200))


def test_rows_sorted_by_their_outcome_do_not_bend_a_calibration():
    data = {"y": [0] * 60 + [1] * 40 + [0] * 58 + [1] * 42, "arm": [0] * 100 + [1] * 100}
    found = predictive_checks(finished_job("p[arm] ~ beta(1, 1); y ~ bernoulli(p[arm])", data), 0.95, 1)
    assert not found.warnings
    np.testing.assert_allclose(found.curves["y"].observed, 0.41, atol=0.02)
