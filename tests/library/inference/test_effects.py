"""Coordinates for group effects: an exact change of variables, that spares users the choice of form."""

import numpy as np
import pytest
from scipy import special, stats

from bayesd.compiler.distributions import FAMILIES
from bayesd.compiler.graph.elementwise import LOG_SQRT_2PI
from bayesd.compiler.graph.elimination import minimum_degree
from bayesd.compiler.graph.gradient import gradient
from bayesd.compiler.graph.node import constant, placeholder
from bayesd.compiler.graph.program import Program
from bayesd.compiler.graph.reductions import total
from bayesd.compiler.graph.sparse import SparseGaussian
from bayesd.compiler.native.function import CompiledFunction
from bayesd.entry_points.evidence import run_evidence
from bayesd.entry_points.mcmc import model_to_sample
from bayesd.execution.context import RunContext
from bayesd.execution.runtime import Runtime
from bayesd.inference.effects.parameterization import standardised
from bayesd.inference.evidence.schema import EvidenceRequest
from bayesd.inference.sampling.run import McmcRun
from bayesd.inference.sampling.schema import McmcRequest
from tests.library.compiler.graph.test_evaluators import random_model
from tests.modelling import assert_mean, differences, model_of, sample

TOP = "mu ~ normal(0, 5); tau ~ half_normal(2); "
CENTRED = TOP + "a[g] ~ normal(mu, tau); y ~ normal(a[g], e)"
NON_CENTRED = "z[g] ~ normal(0, 1); " + TOP + "a = mu + tau * z; y ~ normal(a[g], e)"
DATA = {"g": [0, 1, 2, 3, 0, 1], "y": [1, 2, 0, -1, 2, 3], "k": [1, 2, 0, 1, 2, 3], "e": 1, "up": [0, 0, 1, 2]}
SLOPES = "s[2] ~ half_normal(1); R ~ lkj_corr(2, 2); a[4, 2] ~ multi_normal([mu, 0], diag(s) @ R @ diag(s)); "
FORMS = [
    (CENTRED, {"a", "mu"}),
    (NON_CENTRED, {"z", "mu"}),
    (TOP + "z[g] ~ normal(0, 1); y ~ normal(mu + z[g] * tau, e)", {"z"}),
    (TOP + "a[3] ~ normal(mu, tau); s ~ half_normal(1); b[4] ~ normal(a[up], s); y ~ normal(b[g], e)", {"a", "b"}),
    (TOP + "w[4] ~ normal(0, 1); z[3] ~ normal(0, 1); y ~ normal(((mu + tau * z)[up] + tau * w)[g], e)", {"z", "w"}),
    (TOP + "s[2] ~ half_normal(1); a[4, 2] ~ normal(mu, s); y ~ normal(a[g, 0] * a[g, 1], e)", {"a"}),
    (TOP + "a[g] ~ flat(); target += sum(log_density(student_t(3, mu, tau), a)); y ~ normal(a[g], e)", {"a"}),
    (TOP + "p[4, 3] ~ dirichlet(tau * ones(3)); up ~ categorical(p)", {"p"}),
    (TOP + "a[4, 2] ~ multi_student_t(3, [mu, 0], tau * eye(2)); y ~ normal(a[g, 0] + a[g, 1] * k, 1)", {"a"}),
    (TOP + "a[g] ~ cauchy(mu, tau); k ~ poisson(log_rate=a[g])", {"a"}),
    (TOP + "a[g] ~ student_t(2 + tau, mu, tau); b[k] ~ laplace(0, tau); y ~ logistic(a[g] + b[k], e)", {"a", "b"}),
    (TOP + "a[g] ~ gamma(tau, exp(mu)); k ~ poisson(a[g])", {"a"}),
    (TOP + "a[g] ~ beta(tau, exp(mu)); k ~ binomial(3, a[g])", {"a"}),
    (TOP + SLOPES + "y ~ normal(a[g, 0] + a[g, 1] * k, tau)", {"a"}),
    (TOP + "local[4] ~ half_cauchy(tau); b[4] ~ normal(0, local); y ~ normal(mu + b[g], e)", {"b", "local"}),
]


@pytest.mark.parametrize(("text", "names"), FORMS)
def test_the_density_changes_by_the_jacobian_alone(text, names):
    rng, model = np.random.default_rng(0), model_of(text, DATA)
    space = standardised(model, may_integrate=False)
    assert {each.name for each in space.standardised} >= names
    space.refer_to(rng.normal(0, 0.5, model.dimension))
    native = CompiledFunction(space.point, space.log_density, gradient(space.log_density, space.point), "native")
    point = rng.normal(0, 0.7, model.dimension)
    original, jacobian = space.to_model(point[None]), differences(lambda x: space.to_model(x[None])[0], point)
    expected = Program([model.unconstrained], [model.log_density])(original[0])[0] + np.linalg.slogdet(jacobian)[1]
    assert native(point)[0] == pytest.approx(expected, abs=1e-6)
    np.testing.assert_allclose(native(point)[1], differences(lambda x: native(x)[0], point), atol=1e-6)
    np.testing.assert_allclose(space.from_model(original)[0], point, atol=1e-9)


@pytest.mark.parametrize("text", [CENTRED, NON_CENTRED])
def test_normal_effects_under_a_normal_likelihood_are_integrated_out(text):
    y, group = np.random.default_rng(0).normal(size=40), np.arange(40) % 20
    space = standardised(model_of(text, {"g": group.tolist(), "y": y.tolist(), "e": 1}))
    space.refer_to(np.zeros(space.model.dimension))
    assert space.integrated_size > 10
    point = np.append(np.log(0.7), np.ones(space.point.size - 1))
    covariance = 25 + 0.49 * np.equal.outer(group, group) + np.eye(40)
    of_tau = stats.halfnorm.logpdf(0.7, scale=2) + np.log(0.7) + stats.multivariate_normal(cov=covariance).logpdf(y)
    of_scores = -(space.point.size - 1) * (0.5 + LOG_SQRT_2PI)
    assert Program([space.point], [space.log_density])(point)[0] == pytest.approx(of_tau + of_scores, abs=1e-9)


@pytest.mark.parametrize("engine", ["native", "numpy"])
@pytest.mark.parametrize(("size", "border"), [(12, 0), (40, 9), (76, 35)])
def test_a_sparse_gaussian_is_the_dense_one(engine, size, border):
    rng, chances = np.random.default_rng(0), np.full((size, size), 0.25 if not border else 0.3 / size)
    chances[:border, : size - 3] = 0.8
    chances[:border, size - 3 :] = 1 / size
    links = np.triu(rng.normal(size=(size, size)) * (rng.random((size, size)) < chances), 1) * min(12 / size, 1)
    pattern = minimum_degree(size, *np.nonzero(links), 1e6, may_fill=True)
    assert not border or 0 < pattern.first_bordered < pattern.first_dense <= size - border
    order = np.argsort(pattern.rank[:-1])
    precision, side = (links + links.T + 6 * np.eye(size))[np.ix_(order, order)], rng.normal(size=size)
    rows, columns = np.nonzero(np.triu(precision))
    values = np.zeros(len(pattern.rows))
    values[pattern.positions(rows, columns)] = precision[rows, columns]
    values[pattern.positions(np.arange(size), np.full(size, size))] = side
    entries, scores = placeholder(values.shape), rng.normal(size=size)
    gaussian = SparseGaussian(entries, pattern)
    log_volume, drawn = CompiledFunction(
        entries, total(gaussian.log_volume), gaussian.value_at(constant(scores)), engine
    )(values)
    assert log_volume == pytest.approx(-np.linalg.slogdet(precision)[1] / 2)
    np.testing.assert_allclose(np.linalg.cholesky(precision).T @ (drawn - np.linalg.solve(precision, side)), scores)
    result = total(gaussian.log_volume + gaussian.value_at(constant(scores)) * side)
    function = CompiledFunction(entries, result, gradient(result, entries), engine)
    np.testing.assert_allclose(function(values)[1], differences(lambda x: function(x)[0], values), atol=1e-8)


@pytest.mark.parametrize("text", [CENTRED, NON_CENTRED])
@pytest.mark.parametrize("errors", [[0.01] * 12, [5.0] * 12, [0.01, 5.0] * 6], ids=["firm", "weak", "mixed"])
def test_either_form_samples_well_whatever_the_data(text, errors):
    y = np.random.default_rng(0).normal(1, np.hypot(1, errors))
    result, _ = sample(text, {"g": list(range(12)), "y": y.tolist(), "e": errors}, draws=1000)
    taus = np.linspace(0.005, 10, 1000)
    covariances = (25 + np.diag(tau**2 + np.square(errors)) for tau in taus)
    weights = stats.norm(0, 2).pdf(taus) * [stats.multivariate_normal(cov=each).pdf(y) for each in covariances]
    assert_mean(result.parameters["tau"], weights @ taus / weights.sum())
    assert result.converged
    assert result.parameters["tau"].ess_bulk / result.diagnostics.gradient_evaluations > 0.02


WEAK = {"y": [1.9, 0.6, 0.2, 1.4, 0.1, 0.9, 1.6, 1.1]}
EFFECTS = {
    "a[8] ~ student_t(4, 1, tau)": lambda tau: stats.t(4, 1, tau),
    "a[8] ~ cauchy(1, tau)": lambda tau: stats.cauchy(1, tau),
    "z[8] ~ laplace(0, 1); a = 1 + tau * z": lambda tau: stats.laplace(1, tau),
    "a[8] ~ lognormal(0, tau)": lambda tau: stats.lognorm(tau),
    "a[8] ~ gamma(1 / tau^2, 1 / tau^2)": lambda tau: stats.gamma(tau**-2, scale=tau**2),
    "p[8] ~ beta(1 / tau^2, 1 / tau^2); a = 2 * p": lambda tau: stats.beta(tau**-2, tau**-2, scale=2),
    "a[8] ~ flat(); prior += log_density(normal(1, tau), a)": lambda tau: stats.norm(1, tau),
}


def assert_both_ends_are_right(text, effect, **options):
    """The share of draws beyond each 2.5% point of `tau`, by quadrature over it and over each effect."""
    shares = (np.arange(1000) + 0.5) / 1000
    taus = stats.halfnorm(scale=0.7).ppf(shares)
    effects = effect(taus[:, None]).ppf((np.arange(200) + 0.5) / 200)
    log_weights = sum(np.log(stats.norm.pdf(y, effects).mean(axis=1)) for y in WEAK["y"])
    weights = special.softmax(log_weights)
    low, high = np.interp([0.025, 0.975], weights.cumsum() - weights / 2, taus)
    text = f"tau ~ half_normal(0.7); {text}; y ~ normal(a, 1); low = tau < {low}; high = tau > {high}"
    result, _ = sample(text, WEAK, **options)
    assert result.converged
    assert_mean(result.parameters["low"], 0.025)
    assert_mean(result.parameters["high"], 0.025)


@pytest.mark.parametrize("text", EFFECTS)
def test_both_ends_of_the_scale_are_reached_in_every_family(text):
    assert_both_ends_are_right(text, EFFECTS[text], target_ess=3000)


@pytest.mark.parametrize(
    "options", [{"method": "metropolis"}, {"runtime": Runtime(engine="numpy"), "target_ess": 200, "chains": 1}]
)
def test_effects_are_standardised_for_every_sampler_and_engine(options):
    assert_both_ends_are_right(*next(iter(EFFECTS.items())), **options)


def test_effects_that_are_partly_fixed():
    text, y = "tau ~ half_normal(1); a[4] ~ normal(0, tau); y ~ normal(a, 1)", [0.3, 1, -1, 2]
    result, _ = sample(text, {"y": y}, fixed={"a[0]": 0.5})
    taus = np.linspace(0.001, 6, 3000)
    weights = stats.norm.pdf(taus) * stats.norm.pdf(y[1:], 0, np.hypot(1, taus)[:, None]).prod(axis=1)
    weights *= stats.norm.pdf(0.5, 0, taus)
    assert_mean(result.parameters["tau"], weights @ taus / weights.sum())


def test_coefficients_that_the_data_tie_together():
    rng = np.random.default_rng(0)
    design = rng.normal(size=(40, 1)) + 0.1 * rng.normal(size=(40, 6))
    data = {"X": design.tolist(), "y": (design.sum(axis=1) + rng.normal(size=40)).tolist()}
    assert sample(TOP + "z[6] ~ normal(0, 1); y ~ normal(X @ (tau * z), 1)", data)[0].converged


@pytest.mark.parametrize("effects", ["u[g] ~ normal(0, tau)", "u[g] ~ normal(0, 0.3)"])
def test_a_predictor_in_its_own_units_needs_no_rescaling(effects):
    rng, group = np.random.default_rng(0), np.arange(400) % 200
    x = rng.normal(size=400)
    y = rng.poisson(np.exp(1 + 0.5 * x + rng.normal(0, 0.3, 200)[group]))
    text = f"a ~ normal(0, 2); b ~ normal(0, 100); tau ~ half_normal(1); {effects}; y ~ poisson(exp(a + b * x + u[g]))"
    plain, large = (
        sample(text, {"x": (x * unit).tolist(), "y": y.tolist(), "g": group.tolist()}, target_ess=300)[0]
        for unit in (1, 1e4)
    )
    assert large.converged
    one, other = plain.parameters["b"], large.parameters["b"]
    assert abs(one.mean - 1e4 * other.mean) < 4.5 * np.hypot(one.mcse, 1e4 * other.mcse)


@pytest.mark.parametrize("seed", range(20))
def test_random_models_keep_their_density_in_standardised_coordinates(seed):
    rng = np.random.default_rng(seed)
    model = random_model(rng)
    space = standardised(model, may_integrate=False)
    space.refer_to(rng.normal(0, 0.3, model.dimension))
    original = rng.normal(0, 0.3, (1, model.dimension))
    points = space.from_model(original)
    np.testing.assert_allclose(space.to_model(points), original, atol=1e-8)
    expected = Program([model.unconstrained], [model.log_density])(original[0])[0] + space.log_jacobian(points)[0]
    assert Program([space.point], [space.log_density])(points[0])[0] == pytest.approx(expected)


def test_the_mean_of_a_few_firm_effects_is_integrated_out_once_it_proves_a_funnel():
    y, taus = np.array([1.0, 1.1, 1.15]), np.geomspace(1e-4, 1e4, 4000)
    result, _ = sample(
        "mu ~ flat(); tau ~ half_cauchy(5); a[3] ~ normal(mu, tau); y ~ normal(a, 0.01); s = log(tau)",
        {"y": y.tolist()},
    )
    variances = taus**2 + 1e-4
    weights = taus * stats.cauchy.pdf(taus, 0, 5) * np.exp(-1.5 * y.var() / variances) / variances
    assert result.converged
    assert result.diagnostics.draws < 2000
    assert_mean(result.parameters["s"], weights @ np.log(taus) / weights.sum())


@pytest.mark.parametrize("name", [name for name, family in FAMILIES.items() if not family.is_discrete])
def test_every_family_can_describe_effects(name):
    written = {
        "truncated": "truncated(student_t(3, 0, h), lower=-1)",
        "ordered": "ordered(normal(0, h))",
        "mixture": "mixture([0.3, 0.7], normal(0, h), cauchy(1, h))",
        "censored": "normal(0, h)",
        "hurdle": "normal(0, h)",
        "zero_inflated": "normal(0, h)",
        "cox": "cox(log(h), [0.2, 0.3, 0.2, 0.3], [0, 2])",
        "gp": "gp([0, 1, 3], h, h)",
        "g_prior": "g_prior(eye(3), h, centred=0)",
        "icar": "icar([0, 1], [1, 2], h)",
        "zero_sum_normal": "zero_sum_normal(h)",
        "gev": "gev(0, h, 0.1)",
        "lkj_corr": "lkj_corr(3, h)",
        "log_flat": "lognormal(0, h)",
        "flat": "flat(lower=-h, upper=h)",
    }
    family = FAMILIES[name]
    arguments = (f"(1 + h / 9) * {np.asarray(each.example).tolist()}" for each in family.arguments.values())
    left = "a" if family.event_rank and not family.needs_statement else "a[3]"
    text = f"h ~ lognormal(0, 0.3); {left} ~ {written.get(name) or name + '(' + ', '.join(arguments) + ')'}"
    result, _ = sample(text + "; y ~ normal(a[1], 1e6)", {"y": [1, 2, 3]}, chains=1, draws=1000)
    power = 3 if name == "flat" else 0  # its density is 1, so each element weighs h by its range
    assert_mean(result.parameters["h"], np.exp((power + 0.5) * 0.3**2))


FUNNEL = "tau ~ half_normal(0.7); a[8] ~ student_t(4, 1, tau); y ~ normal(a, 1); low = tau < 0.03"


@pytest.mark.parametrize("method", ["auto", "nested"])
def test_an_evidence_job_reaches_the_neck_of_a_funnel(method):
    taus = stats.halfnorm(scale=0.7).ppf((np.arange(4000) + 0.5) / 4000)
    effects = 1 + taus[:, None] * stats.t(4).ppf((np.arange(200) + 0.5) / 200)
    weights = np.prod([stats.norm.pdf(y, effects).mean(axis=1) for y in WEAK["y"]], axis=0)
    result, _ = run_evidence(EvidenceRequest(model=FUNNEL, data=WEAK, method=method, seed=0), Runtime())
    assert result.converged
    assert abs(result.log_evidence - np.log(weights.mean())) < 4 * result.error
    assert_mean(result.parameters["low"], weights @ (taus < 0.03) / weights.sum())


def test_the_intercept_mixes_among_crossed_effects_that_are_too_many_to_factorise():
    rng = np.random.default_rng(0)
    s, d = rng.integers(0, 600, 15_000), rng.integers(0, 300, 15_000)
    y = rng.normal(0, 0.3, 600)[s] + rng.normal(0, 1, 300)[d] + rng.normal(3, 1, 15_000)
    text = "a ~ flat(); t[3] ~ half_normal(2); u[s] ~ normal(0, t[0]); v[d] ~ normal(0, t[1])\n"
    text += "y ~ normal(a + u[s] + v[d], t[2])"
    result, _ = sample(text, {"s": s.tolist(), "d": d.tolist(), "y": y.tolist()}, chains=2, draws=300)
    assert result.parameters["a"].ess_bulk > 300
    assert result.parameters["a"].sd == pytest.approx(np.sqrt(1 / 300 + 0.09 / 600), rel=0.15)


def item_responses(rng, items, persons):
    slopes, abilities = rng.lognormal(0, 0.6, (items, 1)), rng.normal(size=persons)
    return slopes * (abilities - rng.normal(0, 1.5, (items, 1)))


def test_effects_under_many_unknown_loadings_are_integrated_out():
    y = item_responses(np.random.default_rng(0), 15, 30)
    text = "a[15] ~ uniform(0, 2); s ~ half_normal(1); u[30] ~ normal(0, s); v[15] ~ normal(0, s); "
    space = standardised(model_of(text + "y ~ normal(a[:, None] * (u - v[:, None]), 1)", {"y": y}))
    space.refer_to(np.random.default_rng(1).normal(size=space.model.dimension))
    assert space.point.size == 16
    point = np.linspace(-1, 1, 16)
    a, s = 2 * special.expit(point[:15]), np.exp(point[15])
    design = np.repeat(a, 30)[:, None] * np.hstack([np.tile(np.eye(30), (15, 1)), -np.repeat(np.eye(15), 30, axis=0)])
    expected = stats.multivariate_normal(cov=s**2 * design @ design.T + np.eye(450)).logpdf(y.ravel())
    expected += stats.logistic.logpdf(point[:15]).sum() + stats.halfnorm.logpdf(s) + point[15]
    native = CompiledFunction.with_gradient(space.point, space.log_density, "native")
    assert native(point)[0] == pytest.approx(expected, abs=1e-8)
    np.testing.assert_allclose(native(point)[1], differences(lambda x: native(x)[0], point), atol=1e-6)


def test_a_pilot_chain_moves_the_reference_to_a_typical_scale():
    rng = np.random.default_rng(0)
    y = 1.0 * (rng.logistic(item_responses(rng, 12, 60)) > 0)
    text = "s[3] ~ half_normal(1); u[60] ~ normal(0, s[0]); a[12] ~ lognormal(0, s[1]); v[12] ~ normal(0, s[2]); "
    request = McmcRequest(
        model=text + "y ~ bernoulli(logit=a[:, None] * (u - v[:, None]))", data={"y": y}, seed=1, draws=200
    )
    with RunContext(Runtime(), 120) as context:
        run = McmcRun(request, context, model_to_sample(request))
        points = run.sample()[0].sample.model_points
    assert np.abs((run.target.space.reference - points.mean(axis=(0, 1))) / points.std(axis=(0, 1))).max() < 1.5
