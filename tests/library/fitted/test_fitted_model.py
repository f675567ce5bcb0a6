"""What a fitted model keeps, and the questions whose answers depend on what a row is."""

import io
from zipfile import ZipFile

import numpy as np
import pytest
from scipy import integrate, special, stats

from bayesd.analysis.by_part import predict_by_part
from bayesd.analysis.check_curves import kaplan_meier
from bayesd.analysis.effects import EffectsRequest, effects
from bayesd.analysis.loo import loo
from bayesd.analysis.loo_comparison import LooComparisonRequest, loo_comparison
from bayesd.analysis.prediction import PredictRequest, predict
from bayesd.core.errors import InputError
from bayesd.core.problem import Problem
from bayesd.datasets.rows import at_rows, layout_of, with_new_rows
from bayesd.entry_points.cross_validation import CrossValidationRequest, folds_of, joined_folds, run_fold
from bayesd.execution.runtime import Runtime
from bayesd.fitted.fits import Fits
from bayesd.fitted.storage import save
from tests.modelling import assert_mean, codes, finished_job

NEARLY_ZERO = "c ~ normal(0, 1e-9); "
RNG = np.random.default_rng(4)
X, W = RNG.uniform(1, 3, 12), RNG.normal(size=12)
DATA = {"x": X.tolist(), "w": W.tolist(), "y": (X + W).tolist(), "m": W.tolist(), "g": list("abc") * 4, "k": [0, 1] * 6}


def known(text, data=DATA, **options):
    return finished_job(NEARLY_ZERO + text, data, **{"draws": 200} | options)


def ask(job, **request):
    return predict(job.fitted, PredictRequest(seed=1, **request))


def effect(job, column="x", values=(1, 2), **request):
    return effects(job, EffectsRequest(column=column, values=list(values), **request))


@pytest.mark.parametrize(
    "text",
    [
        "a[g] ~ normal(0, 1); y ~ normal(c + a[g] + (x - mean(x)) / sd(x) + bspline(x, 5)[:, 0], 1)",
        "y ~ normal(c + x + 0.5 * prev(y, by=g), 1); total = sum(c * x)",
    ],
)
def test_the_stored_model_does_not_grow_with_the_rows_and_needs_none_of_them(text):
    sizes = []
    for repeats in (1, 200):
        job = known(text, {name: column * repeats for name, column in DATA.items()}, draws=20)
        with ZipFile(file := io.BytesIO(), "w") as archive:
            save(job.fitted_with_rows, archive)
        sizes.append(len(file.getvalue()))
        assert job.fitted.spec.columns["x"].range == (X.min(), X.max())
        job.fitted.with_rows = None
        assert ask(job, data={"x": [2], "g": "a"}).expected["y[0]"].mean
    assert sizes[1] < sizes[0] + 100


@pytest.mark.parametrize(
    ("quantity", "expected"),
    [
        ("q = sum(w * mu) / sum(w)", (10 * 1 + 30 * 3) / 40),
        ("total = sum(w); part = sum(w * mu); q = part / total", 2.5),
        ("share = w / sum(w); q = share @ mu", 2.5),
        ("q = sum(mu) / len(mu)", 2),
        ("q = mean(c + x - mean(x))", 2 - X.mean()),
        ("q = max(mu)", X.max()),
        ("q = mu[0]", X[0]),
        ("q = c + sum(w)", W.sum()),
    ],
)
def test_averages_of_unknowns_run_over_the_new_rows_and_other_summaries_stay(quantity, expected):
    job = known(f"mu = c + x; y ~ normal(mu - mean(x), 1); {quantity}")
    assert ask(job, data={"x": [1, 3], "w": [10, 30]}).quantities["q"].mean == pytest.approx(expected)


def test_requested_quantities_are_computed_from_the_averages_over_groups():
    job = known("u[g] ~ normal(c, 3); p = inv_logit(-2 + 1.5 * x + u[g]); k ~ bernoulli(p)")
    found = ask(job, data={"x": [0, 1]}, groups="average", quantities={"ratio": "p[1] / p[0]"}).quantities["ratio"]
    low, high = (stats.norm(centre, 3).expect(special.expit) for centre in (-2, -0.5))
    assert (found.mean, found.sd) == pytest.approx((high / low, 0), abs=0.01)


def test_a_quantity_may_use_any_column_but_not_a_sent_outcome():
    job, data = known("y ~ normal(c + x, 1e-6)"), {"x": [1, 2], "price": [10, 3]}
    found = ask(job, data=data, quantities={"income": "sum(price * y)", "high": "sum(y[price > 5])"}).quantities
    assert [found["income"].mean, found["high"].mean] == pytest.approx([16, 1], abs=1e-4)
    assert ask(job, set={"x": 2}, quantities={"q": "sum(w * y)"}).quantities["q"].mean == pytest.approx(
        2 * W.sum(), abs=1e-4
    )
    with pytest.raises(InputError, match="`y` is an outcome that is sent"):
        ask(job, data=data | {"y": [1, 2]}, quantities={"error": "y - x"})


def test_an_outcome_does_not_enter_its_own_prediction():
    with pytest.raises(InputError, match="of the same row"):
        ask(known("x ~ normal(c + w, sqrt(x))"), data={"w": [1], "x": [2]})


def test_a_predictor_with_a_statement_is_simulated_where_it_is_not_sent():
    job = known("m ~ normal(c + x, 1); y ~ normal(2 * m, 1)", draws=1000)
    found = ask(job, data={"x": [3, 3], "m": [5, None]}).expected
    assert found["y[0]"].mean == pytest.approx(10)
    assert_mean(found["y[1]"], 6)


def test_a_formula_needs_its_imputed_predictor_and_the_labels_of_its_factors():
    job = finished_job(
        None, DATA | {"x": [None, *DATA["x"][1:]]}, formula="y ~ x + g + factor(k)", missing="impute", draws=100
    )
    assert list(ask(job, data={"x": [2, None], "g": "a", "k": 1}).expected) == ["y[0]", "y[1]"]
    for data, words in (
        ({"g": "a", "k": 1}, "no `x`"),
        ({"x": 2, "g": "d", "k": 1}, "`a`, `b`, `c`"),
        ({"x": 2, "g": "a", "k": 2}, "`0`, `1`"),
    ):
        with pytest.raises(InputError, match=words):
            ask(job, data=data)


def test_an_integral_may_hold_a_parameter_and_a_column():
    job = known("y ~ normal(integrate(1 / sqrt(c + 1 + u^3), u, 0, x), 1)")
    exact = integrate.quad(lambda u: (1 + u**3) ** -0.5, 0, 2)[0]
    found = ask(job, data={"x": [2]}, quantities={"q": "integrate(c + u, u, 0, x)"})
    assert [found.expected["y[0]"].mean, found.quantities["q[0]"].mean] == pytest.approx([exact, 2])
    assert effect(job).values[1].expected.mean == pytest.approx(exact)


@pytest.mark.parametrize(
    ("text", "request_", "difference"),
    [
        ("m ~ normal(c + 2 * x, 1); y ~ normal(x + 3 * m, 1)", {}, 7),
        ("m ~ normal(c + 2 * x, 1); y ~ normal(x + 3 * m, 1)", {"hold": ["m"]}, 1),
        ("m ~ normal(c + 2 * x, 1); y ~ normal(x + 3 * m, 1)", {"y": "m"}, 2),
        ("k ~ bernoulli(c + x / 4); y ~ normal(8 * k, 1)", {}, 2),
        ("y ~ normal(c + x + 0.5 * prev(y - x), 1)", {}, 1),
        ("y ~ normal(c + x + 0.5 * prev(y), 1)", {}, np.mean(2 - 0.5 ** np.arange(12))),
        ("y ~ normal(c + x + 0.5 * prev(y), 1)", {"hold": ["y"]}, 1),
        ("mu ~ normal(c + 3 * x, 1); y ~ normal(mu, 1)", {}, 3),
        ("y ~ normal(c + x * w, 1)", {"data": {"w": [1, 5], "x": 2, "N": [3, 1]}, "weights": "N"}, 2),
        ("y ~ normal(c + x * w, 1)", {"weights": "k"}, W[1::2].mean()),
    ],
)
def test_an_effect_is_the_total_one_unless_a_path_is_held(text, request_, difference):
    found = effect(known(text), **request_)
    for summary in (found.values[1].difference, found.slope):
        assert abs(summary.mean - difference) < 4.5 * np.nan_to_num(summary.mcse) + 1e-6


def test_ratios_compare_averages_and_the_slope_is_taken_at_the_rows():
    found = effect(known("k ~ bernoulli(logit=c + x + w)"))
    low, high, rows = (special.expit(x + W) for x in (1, 2, X))
    assert found.values[1].ratio.mean == pytest.approx(high.mean() / low.mean())
    assert found.values[1].odds_ratio.mean == pytest.approx(
        np.exp(special.logit(high.mean()) - special.logit(low.mean()))
    )
    assert found.slope.mean == pytest.approx(np.mean(rows * (1 - rows)))


def test_survival_is_averaged_without_the_late_entry():
    job = known("y ~ truncated(exponential(c + x), lower=entry)", {"x": X, "y": X + 1, "entry": X})
    assert effect(job, at_time=0.5).values[1].expected.mean == pytest.approx(np.exp(-1))


def test_each_column_of_an_outcome_has_its_own_effect():
    found = effect(known("Y = transpose([y, w]); Y ~ multi_normal(x[:, None] * [c + 2, -1], eye(2))")).values[1]
    assert found.expected is None
    assert {name: part.difference.mean for name, part in found.categories.items()} == pytest.approx({"0": 2, "1": -1})


def test_groups_of_an_effect_follow_the_outcomes_own_kept_rows():
    job = known(
        "m ~ normal(c, 1); y ~ normal(c + x * w, 1)",
        DATA | {"m": [None, *DATA["w"][1:]], "y": [*DATA["w"][:-1], None]},
        missing="drop",
    )
    differences = [entry.difference.mean for entry in effect(job, by="g").values[1::2]]
    assert differences == pytest.approx([W[:-1][at::3].mean() for at in range(3)])


@pytest.mark.parametrize(
    "terms",
    [
        "target += log_density(normal(a, 1), w); target += log_density(normal(a, 1), y)",
        "w ~ normal(a, 1); y ~ normal(a, 1)",
        "Y = transpose([w, y]); Y ~ normal(a, 1)",
        "w ~ normal(a, 1); target += log_density(normal(a, 1), y[k == 1]); y[k == 0] ~ normal(a, 1)",
    ],
)
def test_all_terms_of_a_row_are_left_out_together(terms):
    found, both = loo(finished_job(f"a ~ flat(); {terms}", DATA)), np.column_stack([W, DATA["y"]])
    exact = [
        stats.multivariate_normal.logpdf(both[at] - np.delete(both, at, 0).mean(), cov=np.eye(2) + 1 / 22)
        for at in range(12)
    ]
    assert len(next(iter(found.pointwise.values()))) == 12
    assert (found.elpd_loo, found.se) == pytest.approx((sum(exact), np.sqrt(12 * np.var(exact))), abs=0.15)


def test_a_class_that_a_rows_outcomes_share_is_summed_out_when_the_row_is_left_out():
    found = loo(known("z[len(y)] ~ bernoulli(0.3); w ~ normal(c + z, 0.2); y ~ normal(2 * z, 0.5)"))
    logs = [
        np.log(share) + stats.norm.logpdf(W, z, 0.2) + stats.norm.logpdf(DATA["y"], 2 * z, 0.5)
        for z, share in enumerate([0.7, 0.3])
    ]
    assert found.elpd_loo == pytest.approx(special.logsumexp(logs, axis=0).sum())


def test_a_panel_is_cross_validated_by_whole_series():
    problem = Problem(
        model=NEARLY_ZERO + "y ~ normal(c + 0.5 * prev(y, by=g), 1)",
        data=DATA | {"t": np.arange(12.0)[::-1] // 3},
        time="t",
    )
    request, y = CrossValidationRequest(job="id", seed=1, by="g"), np.array(DATA["y"])
    found = joined_folds(request, problem, [run_fold(request, problem, fold, Runtime()) for fold in range(3)])
    assert found.pointwise["y"] == pytest.approx(stats.norm.logpdf(y - 0.5 * np.append(y[3:], [0] * 3)))
    with pytest.raises(InputError, match="same throughout each series"):
        folds_of(request.model_copy(update={"by": "k"}), problem)


def test_kaplan_meier_counts_a_subject_from_its_entry():
    times, is_event, entries = (
        np.array([[1.0, 2, 3, 4]]),
        np.array([[True, True, False, True]]),
        np.array([0, 0, 1.5, 2.5]),
    )
    assert kaplan_meier(times, is_event, entries, np.array([1, 2, 3]))[0] == pytest.approx([1 / 2, 1 / 4, 1 / 4])


def test_a_lookup_table_is_no_column_though_it_is_as_long():
    data = {"price": [10, 20, 30], "item": [2, 0, 0], "y": [31, 9, 11], "z": [1, 2, 3], "n": 5}
    problem = Problem(model="b ~ flat(); y ~ normal(b * price[item] + mean(z), n)", data=data)
    assert layout_of(problem).tables == {"price", "n"}
    found = with_new_rows(problem, {"item": [1], "y": [19], "z": [0], "n": [2]}, append=True)
    assert found == {
        "price": [10, 20, 30],
        "item": [2, 0, 0, 1],
        "y": [31, 9, 11, 19],
        "z": [1, 2, 3, 0],
        "n": [5, 5, 5, 2],
    }


def test_appended_rows_of_a_series_need_their_dates():
    problem = Problem(
        model="b ~ flat(); y ~ normal(b * prev(y), 1)", data={"y": [1, 2], "d": ["2024-01-02", "2024-01-01"]}
    )
    with pytest.raises(InputError, match="lack the column `d`"):
        with_new_rows(problem, {"y": [3]}, append=True)


def means_of(summaries):
    return [summary.mean for summary in summaries.values()]


@pytest.mark.parametrize("request_", [{"data": {"x": [1, 2]}, "set": {"x": 5}}, {"data": {"x": 5, "y": [None, None]}}])
def test_a_column_that_is_overridden_or_empty_still_counts_the_rows(request_):
    assert means_of(ask(known("y ~ normal(c + x, 1)"), **request_).expected) == pytest.approx([5, 5])


@pytest.mark.parametrize(
    ("others", "quantities"),
    [
        ("", {"sum(N * y)": 10 + 90, "sum(y[k == 1])": 4, "mean(y)": 2, "y[2]": 3}),
        ("; y[k == 0] ~ normal(-1, 1e-6)", {"sum(N * y)": 10 - 20 + 90}),
    ],
)
def test_an_outcome_that_a_condition_picks_from_lines_up_with_other_columns(others, quantities):
    job = known(f"y[k == 1] ~ normal(c + x[k == 1], 1e-6){others}", DATA | {"y": np.where(DATA["k"], X, -1).tolist()})
    found = ask(job, data={"x": [1, 2, 3], "k": [1, 0, 1], "N": [10, 20, 30]}, quantities={q: q for q in quantities})
    assert means_of(found.quantities) == pytest.approx(list(quantities.values()), abs=1e-4)


def test_an_effect_leaves_out_the_labels_that_have_no_observed_row():
    found = effect(known('y[g != "b"] ~ normal(c + x[g != "b"], 1)'), by="g")
    assert [entry.by for entry in found.values] == list("aacc")
    assert "undefined_quantity" not in codes(found)


def test_groups_in_general_may_differ_in_a_group_level_predictor():
    job = known("a[g] ~ normal(c + 2 * per(g, u), 1); y ~ normal(a[g], 1)", DATA | {"u": [1, 2, 3] * 4})
    assert means_of(ask(job, data={"u": [1, 5, 1]}, groups="typical").expected) == pytest.approx([2, 10, 2])


def test_a_predictor_that_was_imputed_by_group_can_be_sent_and_set():
    job = finished_job(None, DATA | {"u": [1, 2, None] * 4}, formula="y ~ u + (1 | g)", missing="impute", draws=100)
    mean = {name: summary["mean"] for name, summary in job.result["parameters"].items()}
    found = ask(job, data={"g": "c", "u": [5]}).expected
    assert means_of(found) == pytest.approx([mean["b_Intercept"] + 5 * mean["b_u"] + mean["r_g_Intercept[c]"]])
    assert effect(job, "u").values[1].difference.mean == pytest.approx(mean["b_u"])


def test_the_effect_of_an_input_of_an_observed_gaussian_process_is_conditioned_on_the_fitted_rows():
    text = "y ~ multi_normal(c, exp(-(x[:, None] - x)^2) + eye(len(x)))"
    found = effect(known(text, {"x": [0, 10], "y": [2, 6]}), values=(0, 10))
    assert [entry.expected.mean for entry in found.values] == pytest.approx([1, 3])


def test_only_outcomes_that_share_a_class_are_left_out_under_one_name():
    text = "z[len(y)] ~ bernoulli(0.3); x ~ normal(c, 3); w ~ normal(z, 1); y ~ normal(x + z, 1)"
    found = loo(job := known(text))
    assert list(found.pointwise) == ["x", "w + y"]
    assert found.pointwise["x"] == pytest.approx(stats.norm.logpdf(X, 0, 3))
    jobs = {"classes": job, "plain": known("x ~ normal(c, 3); w ~ normal(0, 1); y ~ normal(x, 1)")}
    ranked = loo_comparison(LooComparisonRequest(jobs={name: name for name in jobs}), lambda name, **_: jobs[name])
    assert ranked.models["classes"].elpd_loo == pytest.approx(found.elpd_loo)


@pytest.mark.parametrize(
    ("text", "others", "part"),
    [
        ("z[n] ~ normal(0, 1); y ~ normal(z, 1)", {"n": 3}, {"n": 2}),
        ("a[g] ~ normal(0, 1); y ~ normal(a, 1)", {"g": list("pqr")}, {"g": list("pr")}),
        ("a ~ flat(); y ~ multi_normal(a, S)", {"S": np.diag([1, 2, 3]).tolist()}, {"S": [[1, 0], [0, 3]]}),
        ("a ~ flat(); y ~ normal(a, 1); total = a * sum(N)", {"N": [4, 5, 6]}, {"N": [4, 6]}),
        ("a ~ flat(); y ~ normal(a, 1); q = interp(a, y, N)", {"N": [4, 5, 6]}, {"N": [4, 5, 6]}),
        ("b[3] ~ normal(m, 1); y ~ normal(sum(b), 1)", {"m": [4, 5, 6]}, {"m": [4, 5, 6]}),
    ],
)
def test_a_part_has_what_a_separate_job_would_be_sent(text, others, part):
    data = {"y": [1, 2, 3]} | others
    assert at_rows(data, [0, 2], 3, layout_of(Problem(model=text, data=data))) == {"y": [1, 3]} | part


def test_appended_rows_are_counted_and_need_no_column_that_is_named_like_a_function():
    text = "z[n] ~ normal(0, 1); a[g] ~ flat(); y ~ exponential(rate=exp(z + a[g] + year(d)))"
    data = {"n": 2, "g": [1, 2], "y": [1, 2], "d": ["2024-01-01"] * 2, "year": [2024] * 2, "rate": [0, 0]}
    found = with_new_rows(Problem(model=text, data=data), {"g": ["2"], "y": [3], "d": "2024-01-01"}, append=True)
    assert found == {"n": 3, "g": [1, 2, 2], "y": [1, 2, 3], "d": ["2024-01-01"] * 3}


def test_an_effect_in_new_rows_continues_the_real_series_beside_an_equation():
    job = known("y ~ normal(x + 0.5 * prev(y) + ode(c, 0, t, t0=0), 1)", DATA | {"t": list(range(12))})
    found = effect(job, data={"t": [12], "x": [0]})
    assert found.values[0].expected.mean == pytest.approx(1 + 0.5 * DATA["y"][-1])


def test_one_value_stands_for_every_row_also_of_an_outcome_that_shares_no_column():
    found = ask(known("y ~ normal(c + x, 1); m ~ normal(c + w, 1)"), data={"x": [1, 2], "w": 3})
    assert means_of(found.expected) == pytest.approx([1, 2, 3, 3])


@pytest.mark.parametrize("fields", [({"g": list("aba")}, {"x": [1, 2, 3]}), ({"x": [1, 2, 3]}, {"g": "b"})])
def test_columns_that_are_set_go_to_the_parts_with_their_rows(fields):
    job, request = known("y ~ normal(c + x, 1)"), PredictRequest(data=fields[0], set=fields[1])
    found = predict_by_part(Fits("g", dict.fromkeys("ab", job.fits.first)), request)
    assert means_of(found.expected) == pytest.approx([1, 2, 3])
