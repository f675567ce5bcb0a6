"""Distributed lags, seasonal states, varying transitions, overlapping components and more columns than rows."""

import itertools
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import linalg, special, stats

from bayesd.analysis.prediction import PredictRequest, predict
from bayesd.compiler.graph.node import toposort
from bayesd.compiler.graph.program import Program
from bayesd.core.errors import InputError
from bayesd.core.limits import LIMITS
from bayesd.core.problem import Problem
from bayesd.entry_points.check import check
from bayesd.entry_points.fit import fit
from bayesd.entry_points.mcmc import run_mcmc
from bayesd.entry_points.problem import model_of as model_of_request
from bayesd.execution.context import RunContext
from bayesd.execution.runtime import Runtime
from bayesd.inference.effects.baseline_hazard import with_straight_hazards
from bayesd.inference.effects.nonlinearity import factors
from bayesd.inference.effects.parameterization import standardised
from bayesd.inference.fitting.schema import FitRequest
from bayesd.inference.sampling.adaptation import Adaptation
from bayesd.inference.sampling.jumps import JumpingChain
from bayesd.inference.sampling.schema import McmcRequest
from bayesd.inference.sampling.unordered import Unordered
from benchmarks.hard_models import hard_model
from tests.modelling import (
    assert_evaluators_agree,
    assert_mean,
    codes,
    finished_job,
    log_likelihood_at,
    model_of,
    sample,
    value_of,
)

RNG = np.random.default_rng(1)
RENEWAL = (
    "R ~ lognormal(0, 0.5); i = where(row(y, by=g) == 0, 20, {growth} * (prev(i, {first}, lags={lags}, by=g) @ w)); "
    "y ~ poisson(i + 1)"
)


def renewed(rate, groups, w, first, limit=np.inf):
    history, values = {}, []
    for group in groups:
        past = history.setdefault(group, [])
        lagged = np.array([*past[::-1], *[first] * len(w)][: len(w)])
        past.append(rate * np.exp(-past[-1] / limit) * lagged @ w if past else 20)
        values.append(past[-1])
    return np.array(values)


def test_lags_are_a_column_for_each_earlier_row():
    found = value_of("prev(x, -1, lags=2, by=g)", x=[1, 2, 3, 4, 5], g=list("abaab"))
    np.testing.assert_array_equal(found, [[-1, -1], [-1, -1], [1, -1], [3, 1], [2, -1]])


@pytest.mark.parametrize(("growth", "limit"), [("R", np.inf), ("R * exp(-prev(i, by=g) / 50)", 50)])
@pytest.mark.parametrize("first", [0, 2])
def test_a_renewal_equation_is_fitted_and_continued(growth, limit, first):
    groups, w = list("ab") * 12, np.array([0.4, 0.3, 0.2, 0.1])
    data = {"g": groups, "w": w.tolist(), "y": RNG.poisson(renewed(1.3, groups, w, first, limit) + 1).tolist()}
    model = model_of(text := RENEWAL.format(growth=growth, first=first, lags=4), data)
    expected = stats.poisson(renewed(1.2, groups, w, first, limit) + 1).logpmf(data["y"]).sum()
    assert log_likelihood_at(model, 1.2) == pytest.approx(expected)
    assert_evaluators_agree(model, np.array([0.1]))
    job = finished_job(text, data, draws=50)
    found = predict(job.fitted, PredictRequest(data={"g": list("bab")})).expected
    paths = [renewed(rate, [*groups, *"bab"], w, first, limit)[-3:] for rate in job.draws.variables["R"].values.flat]
    assert [it.mean for it in found.values()] == pytest.approx(np.mean(paths, axis=0) + 1, rel=1e-3)


def test_a_linear_graph_does_not_grow_with_the_lags():
    def size(lags):
        data = {"g": ["a"] * 90, "w": [1 / lags] * lags, "y": [3] * 90}
        return len(toposort([model_of(RENEWAL.format(growth="R", first=0, lags=lags), data).log_density]))

    assert size(65) == size(5)


def test_a_check_refuses_what_its_job_could_not_differentiate(monkeypatch):
    text = RENEWAL.format(growth="R * exp(-prev(i, by=g) / 50)", first=0, lags=65)
    problem = Problem(model=text, data={"g": ["a"] * 90, "w": [0.01] * 65, "y": [3] * 90})
    assert check(problem).dimension == 1
    monkeypatch.setattr(LIMITS, "max_graph_nodes", 700)
    with pytest.raises(InputError, match="max_graph_nodes"):
        check(problem)


def test_lags_need_rows_and_one_column():
    for text in (
        "a ~ normal(0, 1); i = a + prev(i, lags=2) @ [1, 1]; y ~ normal(i, 1)",
        "y ~ normal(prev(y, lag=1, lags=2), 1)",
    ):
        with pytest.raises(InputError, match=r"rows|not both"):
            model_of(text, {"y": [1, 2, 3]})


def test_a_level_and_a_season_are_integrated_out():
    rows, period = 48, 12
    y = np.cumsum(RNG.normal(0, 0.1, rows)) + np.sin(np.arange(rows) * np.pi / 6) + RNG.normal(0, 0.2, rows)
    text = [
        "s ~ uniform(0.05, 1); level[len(y)] ~ normal(prev(level), where(row(y) == 0, 2, 0.1))",
        "season[len(y)] ~ normal(where(row(y) < 11, 0, -sum(prev(season, lags=11), axis=1)), where(row(y) < 11, 1, "
        "0.02))",
        "y ~ normal(level + season, s)",
    ]
    assert standardised(model_of(text, {"y": y.tolist()})).integrated_size > rows
    walk = np.tri(rows) * np.r_[2, [0.1] * (rows - 1)]
    sums = np.tri(rows) - np.tri(rows, k=-period)
    sums[: period - 1] = np.eye(period - 1, rows)
    season = linalg.inv(sums) * np.r_[[1] * (period - 1), [0.02] * (rows - period + 1)]
    grid = np.linspace(0.05, 1, 96)
    logs = [
        stats.multivariate_normal(cov=walk @ walk.T + season @ season.T + s**2 * np.eye(rows)).logpdf(y) for s in grid
    ]
    result, _ = sample(text, {"y": y.tolist()})
    assert result.converged
    assert_mean(result.parameters["s"], special.softmax(logs) @ grid)


@pytest.mark.parametrize(
    "tables", ["transpose([1 - p, p]), transpose([p / 2, 1 - p / 2])", "[1 - p, p], [p / 2, 1 - p / 2]"]
)
def test_transitions_may_depend_on_a_column(tables):
    x, y = RNG.normal(size=7), RNG.normal(size=7)
    text = (
        f"b ~ normal(0, 1); p = inv_logit(b * x); s[len(y)] ~ markov({tables}, initial=[0.3, 0.7]); y ~ normal(2 * "
        "s, 1)"
    )
    model, p = model_of(text, data := {"x": x.tolist(), "y": y.tolist()}), special.expit(0.8 * x)
    into_one = np.array([p, 1 - p / 2])
    total = sum(
        (0.3, 0.7)[path[0]]
        * stats.bernoulli(into_one[path[:-1], np.arange(1, 7)]).pmf(path[1:]).prod()
        * stats.norm(2 * path).pdf(y).prod()
        for path in map(np.array, itertools.product((0, 1), repeat=7))
    )
    assert log_likelihood_at(model, 0.8) == pytest.approx(np.log(total))
    assert_evaluators_agree(model, np.array([0.8]))
    job = finished_job(text, data, draws=1000)
    b, last = job.draws.variables["b"].values, job.draws.variables["s"].values[..., -1]
    chance = np.where(last == 0, special.expit(2 * b), 1 - special.expit(2 * b) / 2)
    found = predict(job.fitted, PredictRequest(data={"x": [2, 0, 1]}, seed=1)).observations["y[0]"]
    assert abs(found.mean - 2 * chance.mean()) < 4 * found.sd / np.sqrt(4000)


MIXTURE = "w[3] ~ dirichlet({}); mu[3] ~ ordered(normal(0, 5)); z[len(y)] ~ categorical(w); y ~ normal(mu[z], 1)"


def gibbs_means(y, chains):
    """The last state of so many chains for MIXTURE without its order."""
    rng = np.random.default_rng(1)
    mu, weights = rng.normal(0, 2, (chains, 3)), np.ones((chains, 3))
    for _ in range(150):
        odds = (weights[:, None] * np.exp(-np.square(y[:, None] - mu[:, None]) / 2)).cumsum(axis=2)
        members = np.eye(3)[(rng.random((chains, len(y), 1)) * odds[..., -1:] > odds).sum(axis=2)]
        counts, precision = members.sum(axis=1), members.sum(axis=1) + 1 / 25
        mu, weights = rng.normal(y @ members / precision, precision**-0.5), rng.gamma(2 + counts)
    return mu


def test_sorted_draws_without_the_order_are_draws_with_it():
    data = {"y": (y := np.random.default_rng(1).normal([-1.5, 1.5] * 10)).tolist()}
    assert not Unordered.suits(model_of(MIXTURE.format("[1, 2, 3]"), data))
    space = Unordered(model := model_of(MIXTURE.format(2), data))
    points = RNG.normal(size=(5, model.dimension))
    np.testing.assert_allclose(space.to_model(space.from_model(points)), points, atol=1e-9)
    found, means = sample(MIXTURE.format(2), data)[0], np.sort(gibbs_means(y, 4000), axis=1)
    assert found.converged
    for at, column in enumerate(means.T):
        summary = found.parameters[f"mu[{at}]"]
        assert abs(summary.mean - column.mean()) < 4.5 * np.hypot(summary.mcse, stats.sem(column))


def test_coefficients_that_outnumber_the_rows_are_not_standardised_one_by_one():
    text = "z[100] ~ normal(0, 1); scale[100] ~ half_cauchy(1); y ~ bernoulli(logit=x @ (z * scale))"
    data = {"x": RNG.normal(size=(54, 100)).tolist(), "y": [0, 1] * 27}
    assert not standardised(model_of(text, data)).standardised
    centred = "scale[100] ~ half_cauchy(1); b[100] ~ normal(0, scale); y ~ bernoulli(logit=x @ b)"
    assert standardised(model_of(centred, data)).standardised


def test_a_nearly_empty_component_ranges_over_its_prior():
    """Given the others, its mean has the prior's long tail, so the exact posterior is a sum over a grid."""
    y = np.random.default_rng(2).normal(0, 1, 60)
    text = "w[2] ~ dirichlet(1); mu[2] ~ ordered(normal(0, 100)); y ~ mixture(w, normal(mu[0], 1), normal(mu[1], 1))"
    means = np.sinh(steps := np.linspace(-7, 7, 281))
    log_priors, densities = stats.norm(0, 100).logpdf(means) + np.log(np.cosh(steps)), stats.norm(means[:, None]).pdf(y)
    shares = special.expit(np.linspace(-12, 12, 97))
    with np.errstate(divide="ignore"):
        logs = [np.log(w * densities[:, None] + (1 - w) * densities).sum(axis=2) + np.log(w - w * w) for w in shares]
    masses = special.softmax(special.logsumexp(logs, axis=0) + log_priors[:, None] + log_priors)
    for seed in range(4):
        result, _ = sample(text, {"y": y.tolist()}, seed=seed)
        assert result.converged
        assert_mean(result.parameters["mu[1]"], (masses * np.maximum.outer(means, means)).sum())
        # A metric that suits only one order of the components needs thousands.
        assert result.diagnostics.gradient_evaluations < 1000 * result.diagnostics.chains * result.diagnostics.draws


def test_effects_beside_a_gaussian_process_are_integrated_out_with_it():
    x, g, t, y = RNG.uniform(0, 5, 18), np.arange(18) % 3, np.arange(18) // 9, RNG.normal(size=18)
    text = [
        "s ~ uniform(0.1, 2); f[len(x)] ~ gp(x, 1, 2); u[g] ~ normal(0.3, s)",
        "v[3, 2] ~ multi_normal([0, 1], s^2 * [[1, 0.6], [0.6, 2]]); y ~ normal(f + u[g] + x * v[g, t], 0.5)",
    ]
    data = {"x": x.tolist(), "g": g.tolist(), "t": t.tolist(), "y": y.tolist()}
    assert model_of(text, data).dimension == 1
    design = np.hstack([np.eye(3)[g], x[:, None] * np.eye(6)[2 * g + t]])
    centre, shape = np.r_[[0.3] * 3, [0, 1] * 3], linalg.block_diag(np.eye(3), *[[[1, 0.6], [0.6, 2]]] * 3)
    rest, grid = np.exp(-np.square(x[:, None] - x) / 8) + 0.25 * np.eye(18), np.linspace(0.1, 2, 200)
    covariances = [rest + s**2 * design @ shape @ design.T for s in grid]
    weights = special.softmax([stats.multivariate_normal(design @ centre, it).logpdf(y) for it in covariances])
    pulls = [
        s**2 * shape @ design.T @ linalg.solve(it, y - design @ centre) for s, it in zip(grid, covariances, strict=True)
    ]
    found = sample(text, data)[0].parameters
    assert_mean(found["s"], weights @ grid)
    for name, at in {"u[1]": 1, "v[0,1]": 4, "v[2,0]": 7}.items():
        assert_mean(found[name], centre[at] + (weights @ pulls)[at])


def test_groups_beside_a_gaussian_process_can_be_averaged_over():
    text = "tau ~ half_normal(2); u[g] ~ normal(0, tau); f[len(x)] ~ gp(x, 1, 1.5); y ~ normal(f + u[g], 0.3)"
    job = finished_job(text, {"x": [1, 2, 3, 4, 5, 6], "g": list("abcabc"), "y": [1, 0, 2, 1, 1, 3]}, draws=500)
    (found,) = predict(job.fitted, PredictRequest(data={"x": [3]}, groups="typical")).expected.values()
    assert found.mean == pytest.approx(job.draws.element("f[2]").mean(), abs=0.01)


def test_a_formula_with_hundreds_of_terms_is_standardised():
    columns = {f"x{at}": RNG.normal(size=40).tolist() for at in range(290)}
    formula, data = f"y ~ {' + '.join(columns)}", columns | {"y": RNG.normal(size=40).tolist()}
    assert standardised(
        model_of_request(Problem(formula=formula, data=data, priors={"b": "horseshoe(nonzero = 3)"}))
    ).standardised


def test_a_maximum_over_standard_scores_and_their_scale_is_not_valid():
    result = fit(
        FitRequest(model="tau ~ half_normal(5); z[4] ~ normal(0, 1); y ~ normal(tau * z, 1)", data={"y": [3, -2, 4, 1]})
    )
    assert not result.valid
    assert "joint_maximum" in codes(result)
    t, text = np.arange(30) / 10, "b[g] ~ normal(0, 9); k ~ normal(0, 1); y ~ normal(b[g] * exp(-k * t), 0.1)"
    data = {"t": t.tolist(), "g": list("abc") * 10, "y": ([1, 2, 3] * 10 * np.exp(-t)).tolist()}
    assert fit(FitRequest(model=text, data=data)).valid


def test_many_rows_of_a_short_process_and_effects_are_left_to_the_sparse_factorisation():
    case = hard_model(4)
    assert standardised(model_of(case.lines, case.data)).integrated_size > 80


def test_the_weights_of_two_smooth_terms_are_integrated_out():
    x, arm = RNG.uniform(0, 10, 120), RNG.random(120) < 0.5
    data = {"x": x.tolist(), "arm": arm.tolist(), "y": RNG.normal(np.where(arm, np.sin(x), x / 10), 0.3).tolist()}
    model = model_of_request(Problem(formula="y ~ arm + gp(x, by = arm, k = 48)", data=data))
    assert standardised(model).integrated_size > 90


def test_a_cox_model_of_many_rows_needs_few_gradients():
    x = (rng := np.random.default_rng(1)).normal(size=5000)
    data = {"x": x.tolist(), "time": rng.exponential(np.exp(rng.normal(-x / 2))).tolist(), "dead": [1, 1, 0, 1] * 1250}
    request = McmcRequest(formula="Surv(time, dead) ~ x", family="cox", data=data, seed=1)
    model = model_of_request(request)
    straight, points = with_straight_hazards(model), rng.normal(size=(3, model.dimension))
    moved = straight.to_unconstrained(model.evaluate([it.node for it in straight.parameters], points))
    assert not np.allclose(np.sort(moved), np.sort(points))
    (before,), (after,) = (
        Program([it.unconstrained], [it.log_density]).batch(at) for it, at in ((model, points), (straight, moved))
    )
    np.testing.assert_allclose(after, before)
    result = run_mcmc(request, Runtime())[0]
    assert result.converged
    assert result.diagnostics.gradient_evaluations < 100_000


def adaptation_of(text, data, context):
    request = McmcRequest(model=text, data=data)
    adaptation = Adaptation(request, context, model_of(text, data), np.random.default_rng(1), None)
    adaptation.start()
    return adaptation


def poor_verdict(ess, r_hat, *, has_jumped=False):
    sample = SimpleNamespace(is_exact=True, has_jumped=has_jumped, points=np.empty((4, 100, 1)))
    faults = dict.fromkeys(("runaways", "unreached_tails", "missed_modes", "has_high_curvature", "converged"), False)
    return SimpleNamespace(ess=ess, r_hat=r_hat, sample=sample, diverging=np.zeros((4, 500), bool), **faults)


def test_a_horseshoe_that_mixes_poorly_returns_to_its_written_form():
    case = hard_model(6)
    with RunContext(Runtime(), 600) as context:
        adaptation = adaptation_of(case.lines, case.data, context)
        assert adaptation.target.space.standardised
        assert not factors(adaptation.model)
        assert not adaptation.readapt(poor_verdict(600, 1.01))
        assert adaptation.readapt(poor_verdict(150, 1.01))
        assert not adaptation.target.space.standardised


def test_jumps_that_mix_worse_than_plain_chains_are_given_up_for_good():
    with RunContext(Runtime(), 600) as context:
        adaptation = adaptation_of("a ~ mixture([0.5, 0.5], normal(-2, 1), normal(2, 1))", {}, context)
        steps = [(poor_verdict(60, 1.06), True), (poor_verdict(90, 1.06, has_jumped=True), True)]
        steps += [(poor_verdict(30, 1.06, has_jumped=True), False), (poor_verdict(60, 1.06), False)]
        for verdict, jumps in steps:
            adaptation.readapt(verdict)
            assert isinstance(adaptation.chains[0], JumpingChain) == jumps


def test_a_prior_that_is_added_is_proper_and_a_huge_r_hat_is_short():
    text = "a ~ flat(); b ~ flat(); prior += log_density(cauchy(0, 1), a); prior += log_density(cauchy(0, 1), b)"
    result, _ = sample(f"{text}; y ~ normal(sin(50 * a) * b^3, 1e-6)", {"y": [1]}, draws=20, warmup=0)
    assert "improper_posterior" not in codes(result)
    (message,) = (warning.message for warning in result.warnings if warning.code == "high_r_hat")
    assert len(message.split("R-hat is ")[1].split(",")[0]) < 10


def test_compiling_ends_at_the_time_limit(service):
    lags = " + ".join(f"w[{lag}] * sqrt(prev(i, 1, {lag + 1}))" for lag in range(65))
    model = f"R ~ lognormal(0, 0.5); i = where(row(y) == 0, 20, R * ({lags})); y ~ poisson(i + 1)"
    request = {"kind": "mcmc", "model": model, "data": {"w": [0.01] * 65, "y": [3] * 90}, "max_seconds": 0.5}
    job = service.finish(service.submit(request))
    assert job["error"]["code"] == "timed_out"
    assert "still being compiled" in job["error"]["message"]
