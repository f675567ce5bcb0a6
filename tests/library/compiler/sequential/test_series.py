"""Recurrences against loops written out, and forecasts against a Kalman filter and closed forms."""

import re
from pathlib import Path

import numpy as np
import pytest
from scipy import signal, stats

from bayesd.analysis.loo import loo
from bayesd.analysis.prediction import PredictRequest, predict
from bayesd.analysis.predictive_checks import predictive_checks
from bayesd.analysis.query import QueryRequest, query
from bayesd.compiler.distributions.base import JointDraws
from bayesd.compiler.graph.gradient import gradient, push_forward
from bayesd.compiler.graph.node import constant, toposort
from bayesd.compiler.graph.program import Program
from bayesd.core.errors import InputError
from bayesd.entry_points.evidence import run_evidence
from bayesd.execution.runtime import Runtime
from bayesd.inference.evidence.schema import EvidenceRequest
from benchmarks.generated import fitted
from benchmarks.series_models import KINDS, series_model
from tests.modelling import (
    assert_evaluators_agree,
    assert_mean,
    differences,
    finished_job,
    model_of,
    other_codes,
    sample,
    value_of,
)

RNG = np.random.default_rng(5)
X, G = RNG.uniform(0.2, 1, 12), list("abbaacabbcaa")
WALK = RNG.normal(np.cumsum(RNG.normal(0, 0.7, 30)), 1)
AR = signal.lfilter([1], [1, -0.6], RNG.normal(size=60))
DATA = {"x": X.tolist(), "g": G, "y": RNG.normal(size=12).tolist(), "M": RNG.normal(size=(12, 2)).tolist()}
LEVEL = "level[len(y)] ~ normal(prev(level), where(row(y) == 0, 3, 0.7)); y ~ normal(level, 1)"


def ask(job, **request):
    return predict(job.fitted, PredictRequest(seed=2, **request))


def assert_normal(summary, mean, sd):
    assert_mean(summary, mean)
    assert summary.sd == pytest.approx(sd, rel=4.5 / np.sqrt(summary.ess_tail))


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("prev(x)", [0, 1, 2, 3, 4]),
        ("prev(x, -1, 2)", [-1, -1, 1, 2, 3]),
        ("prev(x, lag=9)", [0] * 5),
        ("prev(x, 10 * x, by=g)", [10, 20, 1, 3, 2]),
        ("prev(prev(x))", [0, 0, 1, 2, 3]),
        ("row(x, by=g)", [0, 0, 1, 2, 1]),
        ('prev(g, "none") == g', [0, 0, 0, 1, 0]),
        ("prev(x[:, None] * [1, 10], [7, 8])[:, 1]", [8, 10, 20, 30, 40]),
        ("prev(per(g, g == 'a'), 5)", [5, 1]),
    ],
)
def test_prev_and_row_look_up_the_table(expression, expected):
    assert value_of(expression, x=[1, 2, 3, 4, 5], g=list("abaab")).tolist() == expected


def looped(step, lag=1, by="a" * 12, first=0.0):
    seen, values = {}, []
    for x, label in zip(X, by, strict=True):
        own = seen.setdefault(label, [])
        own.append(step(own[-lag] if len(own) >= lag else first, x))
        values.append(own[-1])
    return values


@pytest.mark.parametrize(
    ("definition", "expected"),
    [
        ("x + prev(v)", np.cumsum(X)),
        ("x + 0.5 * prev(v, 2, by=g)", looped(lambda v, x: x + v / 2, by=G, first=2)),
        ("x * prev(v, 1, 3)", looped(lambda v, x: x * v, 3, first=1)),
        ("1 + prev(v, by=g)", looped(lambda v, x: v + 1, by=G)),
        ("3 * x * prev(v, 0.3) * (1 - prev(v, 0.3))", looped(lambda v, x: 3 * x * v * (1 - v), first=0.3)),
        ("where(prev(v) > 1, 0, prev(v) + x)", looped(lambda v, x: 0 if v > 1 else v + x)),
        ("x + 0.5 * prev(v) - 0.2 * prev(prev(v))", signal.lfilter([1], [1, -0.5, 0.2], X)),
        ("x + interp(prev(v), [0, 1, 2], [1, 0, 1])", looped(lambda v, x: x + np.interp(v, [0, 1, 2], [1, 0, 1]))),
    ],
)
def test_a_recurrence_is_its_loop(definition, expected):
    (v,) = model_of(f"v = {definition}", DATA, keep=["v"]).reported
    np.testing.assert_allclose(v.node.value, expected, rtol=1e-12)


@pytest.mark.parametrize(
    "text",
    [
        "nu = a * prev(y, b) + b * prev(e); e = y - nu; y ~ normal(nu, 1)",
        "v = where(row(y) == 0, 1, a^2 + prev(y)^2 + b^2 * prev(v)); y ~ normal(0, sqrt(v))",
        "v = x + a * prev(v, b, 2, by=g) + b * prev(w); w = a * v - prev(w, by=g); y ~ normal(w, 1)",
        "v = tanh(a * prev(v, b, by=g) + b * x); y ~ normal(v, 1)",
        "v = sin(prev(w, lag=2)) * a + x; w = b * v * prev(v, 1); y ~ normal(v + w, 1)",
        "S = M + prev(S, zeros(12, 2)) @ [[a, 0.1], [b, 0.3]]; y ~ normal(S[:, 0], 1)",
        "S = softmax(M + prev(S, zeros(12, 2)) * [a, b], axis=1); y ~ normal(S[:, 0], 1)",
        "h[len(y)] ~ student_t(4, a * prev(h, by=g), exp(b)); y ~ normal(h, 1)",
    ],
)
def test_first_and_second_derivatives_equal_finite_differences(text):
    model = model_of(f"a ~ normal(0, 1); b ~ normal(0, 1); {text}", DATA)
    x, rng = model.unconstrained, np.random.default_rng(0)
    point, tangent = rng.uniform(0.1, 0.7, (2, model.dimension))
    assert_evaluators_agree(model, point)
    slope = gradient(model.log_density, x)
    expected = tangent @ differences(lambda at: Program([x], [slope])(at)[0], point)
    (found,) = Program([x], [push_forward(slope, constant(tangent), x)])(point)
    np.testing.assert_allclose(found, expected, rtol=1e-6, atol=1e-7)


@pytest.mark.parametrize("step", ["x + a * prev(v)", "tanh(x + a * prev(v))"])
def test_the_graph_does_not_grow_with_the_rows(step):
    def nodes(rows):
        model = model_of(f"a ~ normal(0, 1); v = {step}; x ~ normal(v, 1)", {"x": np.sin(np.arange(rows)).tolist()})
        return len(toposort([gradient(model.log_density, model.unconstrained)]))

    assert nodes(100) == nodes(20_000)


def kalman(y, drift=0.7, noise=1.0):
    """The last level's mean and variance, and the log evidence."""
    mean, variance, evidence = 0.0, 9 - drift**2, 0.0
    for value in y:
        variance += drift**2
        evidence += stats.norm.logpdf(value, mean, np.sqrt(variance + noise**2))
        gain = variance / (variance + noise**2)
        mean, variance = mean + gain * (value - mean), (1 - gain) * variance
    return mean, variance, evidence


@pytest.fixture(scope="module")
def level():
    return finished_job(LEVEL, {"y": WALK.tolist()})


def test_a_forecast_is_the_kalman_filters(level):
    mean, variance, _ = kalman(WALK)
    found = ask(level, steps=6, quantities={"total": "sum(y)", "rise": "level[5] - level[0]"}, draws=50)
    for step in (0, 5):
        assert_normal(found.observations[f"y[{step}]"], mean, np.sqrt(variance + 0.49 * (step + 1) + 1))
    assert_normal(found.quantities["total"], 6 * mean, np.sqrt(36 * variance + 0.49 * 91 + 6))
    assert_normal(found.quantities["rise"], 0, 0.7 * np.sqrt(5))
    np.testing.assert_allclose(np.sum([found.draws[f"y[{at}]"] for at in range(6)], axis=0), found.draws["total"])
    assert len(found.draws["total"]) == 50
    assert not other_codes(found)


def test_a_restart_begins_at_first(level):
    assert_normal(ask(level, steps=2, restart=True).expected["y[1]"], 0, np.sqrt(9.49))


@pytest.mark.parametrize(
    "labels", [list(range(1990, 2022)), [f"{2000 + at // 12}-{at % 12 + 1:02}-01" for at in range(32)]]
)
def test_a_walk_over_labels_goes_on_to_the_next_ones(labels):
    text = "level[t] ~ normal(prev(level), where(row(level) == 0, 3, 0.7)); y ~ normal(level[t], 1)"
    job, (mean, variance, _) = finished_job(text, {"y": WALK[::-1].tolist(), "t": labels[29::-1]}), kalman(WALK)
    assert_normal(ask(job, data={"t": labels[30:]}).expected["y[1]"], mean, np.sqrt(variance + 0.98))
    with pytest.raises(InputError, match="every step"):
        ask(job, data={"t": labels[31:]})


@pytest.mark.parametrize("method", ["auto", "thermodynamic"])
def test_the_evidence_of_a_walk_is_the_kalman_filters(method):
    request = EvidenceRequest(model=LEVEL, data={"y": WALK[:6].tolist()}, method=method, seed=1)
    result = run_evidence(request, Runtime())[0]
    assert abs(result.log_evidence - kalman(WALK[:6])[2]) < 4 * result.error + 1e-6


@pytest.mark.parametrize("drift", [0.01, 30])
@pytest.mark.parametrize(
    "walk",
    [
        "level[len(y)] ~ normal(prev(level), where(row(y) == 0, 3, drift))",
        "z[len(y)] ~ normal(0, 1); level = prev(level) + where(row(y) == 0, 3, drift) * z",
    ],
)
def test_a_walk_converges_whether_its_steps_are_small_or_large(walk, drift):
    rng = np.random.default_rng(1)
    y = rng.normal(np.cumsum(np.append(0, rng.normal(0, drift, 39))))
    result = sample(f"drift ~ half_normal({3 * drift}); {walk}; y ~ normal(level, 1)", {"y": y.tolist()})[0]
    grid = np.linspace(0, 12 * drift, 400)
    weights = np.exp((logs := kalman(y, grid)[2] + stats.norm.logpdf(grid, 0, 3 * drift)) - logs.max())
    assert result.converged
    assert_mean(result.parameters["drift"], np.trapezoid(weights * grid) / np.trapezoid(weights))


def test_coupled_unknowns_are_drawn_from_their_prior_row_by_row():
    text = "m = 0.5 * prev(b); a[4] ~ normal(m, 1); b[4] ~ truncated(normal(a, 2), lower=-50)"
    model, joint_draws = model_of(text), JointDraws(np.random.default_rng(0), 20_000)
    model.draw_prior(joint_draws)
    (b,) = (joint_draws.known[each.node] for each in model.parameters if each.name == "b")
    np.testing.assert_allclose(b.var(axis=0), 5 * np.cumsum(0.25 ** np.arange(4)), rtol=4.5 * np.sqrt(2 / 20_000))


@pytest.mark.parametrize(
    "text",
    [
        "w ~ normal(c + 0.6 * prev(w) + 0.3 * prev(e), 1); e = w - c - 0.6 * prev(w) - 0.3 * prev(e)",
        "nu = c + 0.6 * prev(w, 0 * mean(w)) + 0.3 * prev(w - nu); w ~ normal(nu, 1 + 0 * row(w))",
    ],
)
@pytest.mark.parametrize("is_derived", [False, True])
def test_observations_are_fed_back_into_a_forecast(text, is_derived):
    data = {"y": np.exp(AR).tolist()} if is_derived else {"w": AR.tolist()}
    job = finished_job(f"c ~ normal(0, 1e-6); {'w = log(y); ' * is_derived}{text}", data)
    found, ahead = ask(job, steps=3), 0.6 * AR[-1] + 0.3 * signal.lfilter([1, -0.6], [1, 0.3], AR)[-1]
    assert_normal(found.observations["w[0]"], ahead, 1)
    assert_normal(found.observations["w[2]"], 0.36 * ahead, np.sqrt(1 + 0.81 + 0.81 * 0.36))
    assert ask(job).expected["w[1]"].mean == pytest.approx(0.9 * AR[0], abs=1e-4)


def test_each_group_goes_on_from_its_own_last_row():
    job = finished_job("c ~ normal(0, 1e-6); v = x + 0.5 * prev(v, by=g); y ~ normal(v + c + row(x, by=g), 1)", DATA)
    found, last = ask(job, data={"g": list("cdc"), "x": [1, 1, 0]}), looped(lambda v, x: x + v / 2, by=G)[9]
    expected = [1 + last / 2 + 2, 1, 0.5 + last / 4 + 3]
    assert [found.expected[f"y[{at}]"].mean for at in range(3)] == pytest.approx(expected, abs=1e-4)
    assert other_codes(found) == {"unseen_label"}
    with pytest.raises(InputError, match=r"no `[xg]`"):
        ask(job, steps=12)


def test_checks_simulate_the_whole_series():
    """Replicates of one step each would follow the data, and so never miss their mean."""
    job = finished_job("c ~ normal(0, 1e-6); y ~ normal(c + prev(y), 1)", {"y": WALK.tolist()})
    low, high = predictive_checks(job, 0.95, 1).checks["y"]["mean"].posterior.interval
    assert high - low == pytest.approx(2 * 1.96 * np.sqrt((np.arange(1, 31) ** 2).sum()) / 30, rel=0.1)


def test_leave_one_out_is_refused_for_a_series(level):
    with pytest.raises(InputError, match="does not apply"):
        loo(level)


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        ("u = x + v; v = u + prev(v)", r"cycle: .*prev\("),
        ("v = 1 + prev(v)", "needs a value with rows"),
        ("v = x + prev(v) - mean(prev(v))", "across its rows"),
        ("h[12] ~ normal(prev(h - mean(h)), 1)", "across its rows"),
        ("h[12] ~ uniform(prev(h), 5)", "bound of `h`"),
        ("h ~ normal(prev(h), 1)", "needs a size"),
        ("v = prev(x, lag=0)", "at least 1"),
        ("v = prev(x, [1, 2])", "do not match"),
        ("v = prev(x, by=[1, 2])", "label for each"),
        ("v = prev(g)", "text for the first row"),
        ("f(x) = 1 + f(x)", "`f` calls itself"),
        ("f(x) = h(x); h(x) = f(x)", "calls itself through `h`"),
        ("f(x, k) = x; v = f(1)", r"Write f\(x, k\)"),
        ("f(x, 2) = x", "arguments are names"),
        ("f(x) = x; f(z) = z", "defined twice"),
        ("f0(x) = x + x; " + "; ".join(f"f{n + 1}(x) = f{n}(x) + f{n}(x)" for n in range(30)), "max_graph_nodes"),
        ("v = days(g)", "where a date is needed"),
        ("v = days('2023-02-30')", "where a date is needed"),
    ],
)
def test_what_has_no_meaning_is_refused_with_its_line(text, fault):
    with pytest.raises(InputError, match=fault) as caught:
        model_of(f"\n{text}", DATA)
    assert caught.value.place.line == 2


def test_a_row_of_a_series_is_not_dropped():
    with pytest.raises(InputError, match="takes them in order"):
        model_of(LEVEL, {"y": [1, None, 3]}, missing="drop")


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("hill(2, n=3, k=1); hill(x, k, n) = x^n / (k^n + x^n)", 8 / 9),
        ("f(1); f(x) = h(2) + x; h(z) = z * x; x = 10", 21),
        ("exp(exp(2)); exp(x) = x + 1", 4),
        ("log_density(truncated(normal(normal(1), 1)), 2); normal(x) = 2 * x", stats.norm.logpdf(0)),
        ("f(u); u = 3; f(k) = integrate(k * u, u, 0, 1)", 1.5),
        ("integrate(f(u), u, 0, 1); u = 3; f(k) = k * u", 1.5),
        ("days('1970-01-02T12:00')", 1.5),
        ("100 * weekday('2024-02-29') + month('2024-02-29') + year('1969-12-31') / 1e4", 302.1969),
        ("('2024-01-31' < '2024-02-01T08:00') + ('2024-01-31' == '2024-01-31T00:00')", 2),
    ],
)
def test_functions_and_dates_have_their_values(expression, expected):
    assert value_of(expression) == pytest.approx(expected)


def test_a_query_may_call_the_models_functions():
    job = finished_job("twice(x) = 2 * x; a ~ normal(1, 1)", {})
    assert_normal(query(job, QueryRequest(quantities={"b": "twice(a)"})).quantities["b"], 2, 2)


@pytest.mark.parametrize(("groups", "centre"), [("typical", np.exp(0.3)), ("average", np.exp(0.3 + 0.5**2 / 2))])
def test_a_group_that_is_left_out_is_typical_or_averaged_over(groups, centre):
    text = "m ~ normal(0.3, 1e-6); a[g] ~ normal(m, 0.5); line = a[g] + x; y ~ normal(exp(a[g]) + x, 1)"
    found = ask(finished_job(text, DATA), data={"x": [0, 1]}, groups=groups)
    assert abs(found.expected["y[0]"].mean - centre) < 4.5 * found.expected["y[0]"].mcse + 1e-5
    assert found.quantities["line[1]"].sd < 1e-5
    assert not other_codes(found)


def test_groups_without_a_shared_prior_have_no_typical_one():
    with pytest.raises(InputError, match="prior that groups share"):
        ask(finished_job("a[g] ~ normal(0, 9); y ~ normal(a[g] + x, 1)", DATA), data={"x": [0]}, groups="typical")


EXAMPLES = re.findall(
    r"^\| [^|]+ \| `(.*prev.*)` \|$", (Path(__file__).parents[4] / "docs/time.md").read_text(), re.MULTILINE
)


@pytest.mark.parametrize("text", EXAMPLES)
def test_the_documented_series_have_a_density(text):
    priors = "mu ~ normal(0, 1); " + "".join(
        f"{name} ~ beta(2, 2); " for name in ["phi", "theta", "sigma", "w", "a", "b"]
    )
    model = model_of(priors + text, DATA | {"group": G})
    assert_evaluators_agree(model, np.full(model.dimension, 0.1))


@pytest.mark.parametrize("number", range(len(KINDS)))
def test_a_generated_series_converges_and_is_forecast(number):
    run = fitted(number, generate=series_model)
    assert run["converged"]
    assert "forecast total" in run["ranks"]
