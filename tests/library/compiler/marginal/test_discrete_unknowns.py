"""Discrete unknowns, against enumerating all their values."""

import itertools
import math

import numpy as np
import pytest
from scipy import stats
from scipy.special import logsumexp

from bayesd.analysis.loo import loo
from bayesd.analysis.observations import Observations
from bayesd.analysis.prediction import PredictRequest, predict
from bayesd.analysis.predictive_checks import predictive_checks
from bayesd.analysis.query import QueryRequest, query
from bayesd.compiler.distributions.base import JointDraws
from bayesd.compiler.graph.program import Program
from bayesd.compiler.language.lowering import lower
from bayesd.core.errors import InputError
from bayesd.core.problem import Problem
from bayesd.entry_points.evidence import run_evidence
from bayesd.entry_points.fit import fit
from bayesd.execution.runtime import Runtime
from bayesd.inference.effects.parameterization import Parameterization
from bayesd.inference.evidence.schema import EvidenceRequest
from bayesd.inference.fitting.schema import FitRequest
from bayesd.inference.sampling.target import Target
from tests.modelling import assert_evaluators_agree, assert_mean, codes, differences, finished_job, model_of, sample

ROWS = 5
CONTINUOUS = "p ~ beta(2, 2); m[3] ~ normal(0, 1); P[2, 2] ~ dirichlet(2); M[2, 3] ~ normal(0, 1)"
# A declaration, the shape and values of its unknown `{0}`, and ways to make a column of it.
ROW_USES = ["{0}", "m[{0}]", "prev({0})", "M[{0}, c]", "where({0} == 1, p, x)", "m[{0}] * x", "{0}[::-1]", "M[{0}] @ m"]
CUT_USES = [
    "(row(y) < {0})",
    "where(x >= {0} - 2.5, m[0], m[1])",
    "(row(y) < {0}) + (row(y) <= {0})",
    "x[{0}]",
    "{0} * x",
]
UNKNOWNS = [
    ("{0}[len(y)] ~ bernoulli(p)", (ROWS,), [0, 1], [*ROW_USES, "cumsum({0})", "sum({0})", "softmax(p * {0})"]),
    ("{0}[len(y)] ~ bernoulli(logit=m[0] * x)", (ROWS,), [0, 1], ROW_USES),
    ("{0}[len(y)] ~ markov(P)", (ROWS,), [0, 1], ROW_USES),
    ("{0}[len(y)] ~ markov(P, initial=[p, 1 - p], by=g)", (ROWS,), [0, 1], ROW_USES),
    ("{0}[len(y)] ~ categorical(P[prev({0})])", (ROWS,), [0, 1], ROW_USES),
    ("{0}[len(y)] ~ bernoulli(p * prev({0}, 1, by=g))", (ROWS,), [0, 1], ROW_USES),
    ("{0}[g] ~ categorical(softmax(m))", (2,), [0, 1, 2], ["m[{0}[g]]", "{0}[g]", "(x < {0}[g] - 1)"]),
    ("{0}[g] ~ truncated(poisson(p), 1, 3)", (2,), [1, 2, 3], ["{0}[g]", "max({0})"]),
    ("{0} ~ discrete_uniform(0, 4)", (), range(5), CUT_USES),
    ("{0} ~ binomial(4, p)", (), range(5), [*CUT_USES, "solve(eye(5) + {0} * p, x)"]),
]
LIKELIHOODS = [
    "y ~ normal({0}, 1 + p)",
    "y ~ normal(m[0], exp({0}))",
    "y[1:] ~ student_t(3, ({0} + 0 * x)[1:], 1)",
    "c ~ poisson(({0})^2)",
    "c ~ binomial(2, inv_logit({0}))",
    "target += -sum((y - ({0}))^2) / 2",
    "a[len(y)] ~ normal({0}, 1); y ~ normal(a, 1)",
    "y ~ multi_normal({0} + 0 * x, eye(5) + p)",
]


def random_problem(rng):
    chosen = [UNKNOWNS[at] for at in rng.choice(len(UNKNOWNS), rng.integers(1, 3))]
    while math.prod(len(values) ** math.prod(shape) for _, shape, values, _ in chosen) > 200:
        chosen[-1] = UNKNOWNS[rng.integers(6, len(UNKNOWNS))]
    mean = " + ".join(rng.choice(uses).format(name) for name, (*_, uses) in zip("uv", chosen, strict=False))
    lines = [CONTINUOUS, *(each[0].format(name) for name, each in zip("uv", chosen, strict=False))]
    data = {"y": rng.normal(size=ROWS), "x": rng.normal(size=ROWS), "c": [0, 2, 0, 0, 1], "g": list("abaab")}
    states = [
        [np.reshape(own, shape) for own in itertools.product(values, repeat=math.prod(shape))]
        for _, shape, values, _ in chosen
    ]
    return Problem(model=[*lines, rng.choice(LIKELIHOODS).format(mean)], data=data), list(itertools.product(*states))


def enumerated(lowered, terms, point, states):
    """Each state's sum of these terms, evaluated as they are written."""
    model = lowered.model
    nodes = [each.node for each in model.parameters]
    known = dict(zip(nodes, model.evaluate(nodes, point[None]), strict=True))
    for name, values in zip("uv", zip(*states, strict=True), strict=False):
        known[lowered.scope.values[name].node] = np.array(values, float)
    logs = Program(list(known), [term.pointwise for term in terms]).batch(*known.values())
    return [np.nan_to_num(own.reshape(len(own), -1), nan=-np.inf, neginf=-np.inf) for own in logs]


@pytest.mark.parametrize("seed", range(70))
def test_the_sum_and_the_draws_are_those_of_enumeration(seed):
    problem, states = random_problem(rng := np.random.default_rng(seed))
    model = (lowered := lower(problem.model_copy(update={"time": False}))).model
    point = rng.normal(0, 0.7, model.dimension)
    priors, likelihoods = (enumerated(lowered, terms, point, states) for terms in (lowered.priors, lowered.likelihoods))
    log_priors = sum(own.sum(axis=1) for own in priors)
    joint = log_priors + sum(own.sum(axis=1) for own in likelihoods)
    found = Program([model.unconstrained], [model.log_prior, model.log_likelihood])(point)
    assert found[0] == pytest.approx(logsumexp(log_priors), abs=1e-9)
    assert sum(found) == pytest.approx(logsumexp(joint), abs=1e-9)
    if not np.isfinite(joint).any():
        return
    if seed % 2:
        assert_evaluators_agree(model, point)

    nodes, count = [each.node for each in model.parameters], 3000
    values = [np.repeat(own, count, axis=0) for own in model.evaluate(nodes, point[None])]
    masses = model.complete(joint_draws := JointDraws(rng, count, dict(zip(nodes, values, strict=True))))
    exact, is_state = np.exp(joint - logsumexp(joint)), True
    for name, own in zip("uv", zip(*states, strict=True), strict=False):
        (unknown,) = (each for each in model.unknowns if each.name == name)
        own = np.reshape(own, (len(states), -1))
        is_state &= (joint_draws.known[unknown.node].reshape(count, 1, -1) == own).all(axis=2)
        np.testing.assert_allclose(
            masses[unknown.node] / count, np.tensordot(exact, own[..., None] == unknown.values, 1), atol=1e-10
        )
    hits = is_state.sum(axis=0)
    assert hits.sum() == count
    assert (
        np.minimum(
            stats.binom.cdf(hits, count, exact.clip(0, 1)), stats.binom.sf(hits - 1, count, exact.clip(0, 1))
        ).min()
        > 1e-7
    )

    term = lowered.likelihoods[0]
    if term.distribution and term.pointwise.shape and (left_out := model.summation.left_out(term)):
        without = [
            logsumexp(log_priors + np.delete(likelihoods[0], row, 1).sum(axis=1)) for row in range(left_out.size)
        ]
        np.testing.assert_allclose(
            model.evaluate([left_out], point[None])[0][0], logsumexp(joint) - np.array(without), atol=1e-8
        )


def forward(y, transition, means):
    logs = np.full(len(means), -math.log(len(means))) + stats.norm.logpdf(y[0], means)
    for each in y[1:]:
        logs = logsumexp(logs[:, None] + np.log(transition), axis=0) + stats.norm.logpdf(each, means)
    return logsumexp(logs)


@np.errstate(divide="ignore")
def test_a_chain_keeps_a_state_whose_share_underflows_for_a_while():
    y, transition = np.repeat([40.0, 0], [10, 300]), [[0.9, 0.1], [0, 1]]
    model = model_of("m ~ flat(); s[len(y)] ~ markov(P); y ~ normal(m * s, 1)", {"y": y, "P": transition})
    expected = forward(y, np.array(transition), np.array([0, 40.0]))
    assert Program([model.unconstrained], [model.log_likelihood])(40.0)[0] == pytest.approx(expected, rel=1e-12)
    assert_evaluators_agree(model, np.array([40.0]))


@pytest.mark.parametrize(
    "text",
    [
        "k ~ discrete_uniform(1, len(y)); y ~ normal(where(row(y) < k, a, 0), 1)",
        "k ~ discrete_uniform(1, len(y)); y ~ normal(a * (x >= x[k - 1]), where(x < x[k - 1], 1, 2))",
        "s[len(y)] ~ markov([[0.9, 0.1], [0.2, 0.8]], by=g); y ~ normal(a * s, 1)",
    ],
)
def test_work_is_linear_in_the_rows(text):
    def operations(rows):
        data = {"y": np.sin(np.arange(rows)), "x": np.arange(rows) / 7, "g": np.arange(rows) % 3}
        model = model_of(f"a ~ normal(0, 1); {text}", data)
        return Program([model.unconstrained], [model.log_density]).operations

    assert operations(10_000) < 10.5 * operations(1000)


def test_two_change_points_cost_their_pairs_and_not_the_rows_too():
    def density(rows):
        text = "j ~ discrete_uniform(1, len(y) - 2); k ~ discrete_uniform(j + 1, len(y) - 1); a ~ flat(); t = row(y)"
        model = model_of([text, "y ~ normal(where(t < j, 0, where(t < k, a, -1)), 1)"], {"y": y[:rows]})
        return Program([model.unconstrained], [model.log_density])

    y, t = np.sin(np.arange(120.0)) + np.repeat([0, 2, -1, 0, 0, 0], 20), np.arange(60)
    logs = [
        stats.norm.logpdf(y[t], np.where(t < j, 0, np.where(t < k, 1.5, -1))).sum() - math.log(58 * (59 - j))
        for j, k in itertools.combinations(range(1, 60), 2)
    ]
    assert density(60)(1.5)[0] == pytest.approx(logsumexp(logs), rel=1e-12)
    assert density(120).operations < 4.2 * density(60).operations


COUNTS = np.array([4, 5, 3, 6, 2, 4, 1, 3, 0, 1, 2, 0, 1])
CHANGE = """early ~ exponential(1); late ~ exponential(1); k ~ discrete_uniform(1, 12)
n ~ poisson(where(row(n) < k, early, late))"""


def change_point_logs():
    def log_marginal(n):
        return (
            math.lgamma(n.sum() + 1) - (n.sum() + 1) * math.log(len(n) + 1) - sum(math.lgamma(each + 1) for each in n)
        )

    return np.array([log_marginal(COUNTS[:k]) + log_marginal(COUNTS[k:]) - math.log(12) for k in range(1, 13)])


@pytest.mark.parametrize("options", [{}, {"method": "metropolis"}, {"runtime": Runtime("numpy"), "draws": 400}])
def test_a_change_point_is_sampled_with_its_probabilities(options):
    result, _ = sample(CHANGE, {"n": COUNTS}, **options)
    exact = np.exp(change_point_logs() - logsumexp(change_point_logs()))
    assert result.converged
    assert result.names == ["early", "late"]
    assert_mean(result.parameters["k"], exact @ np.arange(1, 13))
    probabilities = result.parameters["k"].probabilities
    assert list(probabilities) == list(map(str, range(1, 13)))
    assert (np.abs([*probabilities.values()] - exact) < 4.5 * np.sqrt(exact / result.diagnostics.min_ess_bulk)).all()
    assert "probabilities" not in result.parameters["early"].model_dump()


@pytest.mark.parametrize("method", ["auto", "nested", "thermodynamic", "bridge"])
def test_the_evidence_of_a_change_point_and_of_a_prior_that_holds_a_switch(method):
    slab = "g ~ bernoulli(0.3); b ~ normal(0, where(g, 2, 0.2)); y ~ normal(b, 0.5)"
    of_slab = np.log([0.7, 0.3]) + stats.norm.logpdf(1.1, 0, np.hypot([0.2, 2], 0.5))
    for text, data, name, logs, values in (
        (CHANGE, {"n": COUNTS}, "k", change_point_logs(), np.arange(1, 13)),
        (slab, {"y": 1.1}, "g", of_slab, [0, 1]),
    ):
        result, _ = run_evidence(EvidenceRequest(model=text, data=data, method=method, seed=1), Runtime())
        assert abs(result.log_evidence - logsumexp(logs)) < 4 * result.error + 1e-9
        summary = result.parameters[name]
        assert abs(summary.mean - np.exp(logs - logsumexp(logs)) @ values) < 0.2 * summary.sd


def test_a_fit_of_a_hidden_markov_model_has_the_errors_of_its_hessian():
    y = np.repeat([0, 3, 0, 3], 15) + np.random.default_rng(0).normal(size=60)
    text = (
        "p ~ uniform(0, 1); m ~ flat(); s[len(y)] ~ markov([[p, 1 - p], [1 - p, p]]); y ~ normal(m * s, 1); n = sum(s)"
    )
    result = fit(FitRequest(model=text, data={"y": y}))

    def slope(point):
        return differences(lambda x: forward(y, np.where(np.eye(2), x[0], 1 - x[0]), np.array([0, x[1]])), point)

    best = np.array([result.parameters[name].estimate for name in "pm"])
    np.testing.assert_allclose(slope(best), 0, atol=1e-5)
    np.testing.assert_allclose(result.covariance, np.linalg.inv(-differences(slope, best)), rtol=1e-4)
    assert (result.parameters["s[20]"].estimate, result.parameters["s[5]"].estimate) == (1, 0)
    assert abs(result.parameters["n"].estimate - 30) < 3 * result.parameters["n"].error


def test_a_model_with_nothing_but_discrete_unknowns_is_answered_exactly():
    text = "ill ~ bernoulli(0.01); test ~ bernoulli([0.05, 0.9][ill])"
    job = finished_job(text, {"test": 1})
    assert job.result["parameters"]["ill"]["probabilities"]["1"] == pytest.approx(0.009 / (0.009 + 0.0495))
    assert_mean(query(job, QueryRequest(quantities={"x": "2 * ill"})).quantities["x"], 0.018 / 0.0585)
    result, _ = run_evidence(EvidenceRequest(model=text, data={"test": 1}), Runtime())
    assert result.log_evidence == pytest.approx(math.log(0.0585))


def test_labels_of_a_mixture_answer_as_the_mixture_does():
    y = np.random.default_rng(0).normal(np.repeat([0, 3], [25, 15]))
    shared = "w[2] ~ dirichlet(1); mu[2] ~ ordered(normal(0, 5)); "
    labelled = finished_job(shared + "z[len(y)] ~ categorical(w); y ~ normal(mu[z], 1)", {"y": y})
    model = model_of(shared + "y ~ mixture(w, normal(mu[0], 1), normal(mu[1], 1))", {"y": y})
    points = labelled.points[0, :5]
    (observations := Observations(labelled.lowered)).sum_out_discrete_unknowns()
    (term,) = observations.terms
    expected = model.evaluate([model.likelihoods[0].pointwise], points)
    np.testing.assert_allclose(labelled.model.evaluate([term.pointwise], points), expected, atol=1e-10)
    assert not loo(labelled).warnings
    assert not predictive_checks(labelled, 0.95, 1).warnings
    mean = query(labelled, QueryRequest(quantities={"m": "w @ mu"})).quantities["m"].mean
    assert_mean(predict(labelled.fitted, PredictRequest(steps=1, seed=1)).observations["y[0]"], mean)


def test_a_mixture_whose_labels_can_switch_is_told_so():
    y = np.random.default_rng(0).normal(np.repeat([0, 4], 20))
    result, _ = sample(
        "w[2] ~ dirichlet(1); mu[2] ~ normal(0, 5); z[len(y)] ~ categorical(w); y ~ normal(mu[z], 1)", {"y": y}
    )
    assert "multimodal" in codes(result)
    assert any("labels of the components can switch" in each.message for each in result.warnings)


def test_a_forecast_goes_on_from_each_units_last_state():
    data = {"y": [0, 9, 0, 9, 9, 0], "unit": list("ababba"), "P": [[0.9, 0.1], [0.3, 0.7]]}
    job = finished_job("s[len(y)] ~ markov(P, by=unit); y ~ normal(9 * s, 0.1)", data)
    found = predict(job.fitted, PredictRequest(data={"unit": list("abbc")}, seed=1)).expected
    for row, share in enumerate([0.1, 0.7, 0.7 * 0.7 + 0.3 * 0.1, 0.5]):
        assert_mean(found[f"y[{row}]"], 9 * share)


def test_an_observed_chain_of_labels_has_its_conjugate_posterior():
    weather = ["dry", "dry", "wet", "wet", "wet", "dry", "dry", "dry", "wet"]
    job = finished_job("P[w, w] ~ dirichlet(1); w ~ markov(P)", {"w": weather})
    summary = job.result["parameters"]["P[wet,wet]"]
    assert abs(summary["mean"] - 3 / 5) < 4.5 * summary["mcse"]
    assert predict(job.fitted, PredictRequest(steps=1, seed=1)).categories["w[0]"]["wet"] == pytest.approx(
        0.6, abs=0.025
    )


def test_known_labels_are_held_and_text_labels_index():
    text = 'p[kind] ~ dirichlet(1); c[3] ~ categorical(p); y ~ normal(per(kind, level)[c] + (c == "b"), 1)'
    data = {"kind": ["a", "b"], "level": [0, 1], "y": [0.5, 1, 3]}
    result, _ = sample(text, data, fixed={"p": [0.4, 0.6], "c[2]": 0})
    odds = 1.5 * stats.norm.pdf(0.5, 2) / stats.norm.pdf(0.5)
    assert result.parameters["c[0]"].probabilities == pytest.approx({"a": 1 / (1 + odds), "b": odds / (1 + odds)})
    assert result.parameters["c[2]"].probabilities == {"a": 1, "b": 0}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("z[40] ~ bernoulli(0.5)\ny ~ normal(sum(z), 1)", r"statements of `y`, on line 2, .* max_summed_terms"),
        ("z[40] ~ bernoulli(0.5)\ntarget += -(z[:, None] - z)^2", r"`target`, on line 2, .* `z` .* max_summed_terms"),
        ("k ~ discrete_uniform(0, 1e9); y ~ normal(k, 1)", "max_summed_terms"),
        ("z[200000] ~ bernoulli(0.5); n = sum(z)", "max_discrete_unknowns"),
        ("Y ~ bernoulli(0.5)", "nothing uses it. Did you mean `y`"),
        ("n ~ poisson(3); y ~ normal(n, 1)", "truncated"),
        ("a ~ uniform(1, 5); n ~ truncated(poisson(3), upper=a); y ~ normal(n, 1)", "known, finite bounds"),
        ("k ~ discrete_uniform(1, 3); m[3] ~ flat(); y ~ normal(m[k], 1)", "index here is out of range"),
        ("k ~ discrete_uniform(1, 3); a ~ uniform(0, k); y ~ normal(a, 1)", "range of `a`"),
        ("a ~ uniform(0, 1); y ~ normal(y[a], 1)", "continuous parameters"),
        ("s ~ markov([[1, 0], [0, 1]]); y ~ normal(s, 1)", r"s\[len\(y\)\]"),
        ("s[3] ~ markov([0.5, 0.5]); y ~ normal(s, 1)", "square"),
    ],
)
def test_what_cannot_be_summed_is_refused(text, message):
    with pytest.raises(InputError, match=message):
        model_of(text, {"y": [1, 2, 3]})


def test_no_chain_starts_where_a_component_collapses_onto_rounded_values():
    rng = np.random.default_rng(0)
    y = rng.normal(rng.choice([55, 80], 270, p=[0.35, 0.65]), 6).round().tolist()
    text = "w[2] ~ dirichlet(1); mu[2] ~ ordered(normal(70, 20)); s[2] ~ half_normal(10)\n"
    text += "y ~ mixture(w, normal(mu[0], s[0]), normal(mu[1], s[1]))"
    target = Target(Parameterization(model := model_of(text, {"y": y})), "native")
    starts = model.to_unconstrained(
        [np.array([[0.4, 0.6], [0.1, 0.9]]), np.array([[55, 80], [y[0], 99]]), np.array([[6, 6], [0.01, 20]])]
    )
    target._search(starts, model.dimension, 100, np.zeros(1, np.int64))
    assert len(target.modes.important) == 1 and not len(target.open_starts)
