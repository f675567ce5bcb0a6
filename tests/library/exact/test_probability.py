"""Bayes' rule, joint tables and the description of distributions, against closed forms and SciPy."""

import json
import math

import numpy as np
import pytest
from pytest import approx
from scipy import stats

from bayesd.compiler.distributions import FAMILIES
from bayesd.core.errors import InputError
from bayesd.exact.probability.describe import DistributionRequest, describe
from bayesd.exact.probability.tables import JointRequest, RuleRequest, bayes_rule, joint
from tests.families import ARRAY, SCALAR, assert_follows, example_of

SCALE = [[2.0, 0.3], [0.3, 1.0]]
NORMAL = {"type": "normal", "mu": 0, "sigma": 1}
JOINT = [
    {"type": "normal_gamma", "mu": 1, "lambda": 2, "alpha": 6, "beta": 4},
    {"type": "multi_normal_gamma", "mu": [1, -1], "precision": SCALE, "alpha": 6, "beta": 4},
    {"type": "normal_inv_wishart", "mu": [1, -1], "lambda": 2, "nu": 14, "scale": SCALE},
]


def described(distribution, **asked):
    return json.loads(describe(DistributionRequest(distribution=distribution, **asked)).model_dump_json())


def test_bayes_rule_survives_underflow_and_refuses_zero_evidence():
    found = bayes_rule(
        RuleRequest(prior={"a": 1e-200, "b": 1e-200, "c": 1}, likelihood={"c": 0, "b": 3e-200, "a": 1e-200})
    )
    assert found.posterior == approx({"a": 0.25, "b": 0.75, "c": 0})
    assert found.log_evidence == approx(math.log(4) - 400 * math.log(10))
    with pytest.raises(InputError, match="evidence is zero"):
        bayes_rule(RuleRequest(prior={"a": 1, "b": 0}, likelihood={"a": 0, "b": 1}))


def test_a_table_of_counts_gives_the_moments_of_its_rows():
    found = joint(JointRequest(x=[1e9, 1e9 + 1], y=[0, 1, 5], table=[[3, 2, 1], [0, 1, 3]]))
    x, y = [0] * 6 + [1] * 4, [0, 0, 0, 1, 1, 5, 1, 5, 5, 5]
    moments = np.cov(x, y, bias=True)
    assert (found.variances.x, found.covariance, found.variances.y) == approx(moments[np.triu_indices(2)])
    assert found.conditionals.y_given_x[1] == approx([0, 0.25, 0.75])
    assert found.conditionals.x_given_y[1] == approx([2 / 3, 1 / 3])
    assert [warning.code for warning in found.warnings] == ["rescaled"] and not found.independent
    assert joint(
        JointRequest(x=["a", "b"], y=[0, 1, 2], table=np.outer([0.3, 0.7], [0.1, 0.9, 0]).tolist())
    ).independent


@pytest.mark.parametrize("name", SCALAR)
def test_every_family_of_one_number_agrees_with_scipy(name):
    family, arguments = FAMILIES[name], example_of(name)
    twin = family.scipy(None, *arguments.values())
    points = twin.ppf([0.01, 0.4, 0.9]).tolist()
    found = described(
        {"type": name, **arguments}, pdf=points, cdf=points, quantiles=[0.01, 0.4, 0.9], sample=2000, seed=1
    )
    density, summary = twin.pmf if family.is_discrete else twin.pdf, found["summary"]
    assert found["pdf"] + found["cdf"] + found["quantiles"] == approx([*density(points), *twin.cdf(points), *points])
    assert summary["sd"] == (approx(twin.std()) if np.isfinite(twin.std()) else None)
    assert summary["interval"] == approx(twin.interval(0.95))
    assert_follows(np.array(found["sample"]), twin.cdf, np.array(points))
    ((low, high),) = summary["hdi"]
    if family.is_discrete:
        assert twin.cdf(high) - twin.cdf(low - 1) >= 0.95
    else:
        assert twin.cdf(high) - twin.cdf(low) == approx(0.95)
        assert low == twin.support()[0] or density(low) == approx(density(high))
    if name != "uniform":
        assert density(summary["mode"]) >= density(twin.ppf(np.linspace(0.001, 0.999, 200))).max() * (1 - 1e-12)


@pytest.mark.parametrize("spec", [{"type": n, **example_of(n)} for n in ARRAY if FAMILIES[n].event_rank] + JOINT)
def test_summaries_of_several_numbers_fit_their_draws(spec):
    found = described(spec, sample=2000, seed=1)
    draws = found["sample"]
    columns = {key: [draw[key] for draw in draws] for key in draws[0]} if spec in JOINT else {None: draws}
    for key, values in columns.items():
        summaries = [summary for name, summary in found["summary"].items() if key in (None, name.split("[")[0])]
        for summary, column in zip(summaries, np.reshape(values, (2000, -1)).T, strict=True):
            squares = (column - summary["mean"]) ** 2
            assert abs(column.mean() - summary["mean"]) <= 4.5 * stats.sem(column) + 1e-12
            assert abs(squares.mean() - summary["sd"] ** 2) <= 4.5 * stats.sem(squares) + 1e-12
    assert min(described(spec, pdf=draws[:2])["pdf"]) > 0


def test_densities_of_several_numbers():
    normal, cov, mu = stats.multivariate_normal, np.array([[0.3, 0.1], [0.1, 0.2]]), [0.5, -0.7]
    precision = stats.gamma(6, scale=1 / 4)
    for spec, point, expected in [
        (JOINT[0], {"mu": 0.5, "precision": 2}, precision.pdf(2) * stats.norm.pdf(0.5, 1, 0.5)),
        (
            JOINT[1],
            {"beta": mu, "sigma": 0.5},
            16 * precision.pdf(4) * normal.pdf(mu, [1, -1], np.linalg.inv(SCALE) / 4),
        ),
        (
            JOINT[2],
            {"mu": mu, "cov": cov.tolist()},
            stats.invwishart.pdf(cov, 14, SCALE) * normal.pdf(mu, [1, -1], cov / 2),
        ),
        ({"type": "wishart", "nu": 3, "scale": SCALE}, cov.tolist(), stats.wishart.pdf(cov, 3, SCALE)),
        ({"type": "wishart", "nu": 3, "scale": SCALE}, [[1, 2], [2, 1]], 0),
        ({"type": "dirichlet", "alpha": {"b": 2, "a": 5}}, {"a": 0.7, "b": 0.3}, stats.beta.pdf(0.7, 5, 2)),
        ({"type": "multinomial", "p": [0.2, 0.8], "n": 5}, [2, 3], stats.binom.pmf(2, 5, 0.2)),
    ]:
        assert described(spec, pdf=[point])["pdf"] == approx([expected])


def test_composed_distributions():
    tail = described({"type": "truncated", "D": NORMAL, "lower": 30})["summary"]
    twin = stats.truncnorm(30, np.inf)
    assert (tail["mean"], tail["mode"], *tail["hdi"][0]) == approx((twin.mean(), 30, 30, twin.ppf(0.95)), rel=1e-9)
    apart = described({"type": "mixture", "weights": [0.5, 0.5], "components": [NORMAL, NORMAL | {"mu": 100}]})[
        "summary"
    ]
    assert np.ravel(apart["hdi"]) == approx(np.add.outer([0, 100], stats.norm.interval(0.95)).ravel())
    assert (apart["mode"], apart["sd"]) == (None, approx(math.hypot(50, 1)))
    counts = described({"type": "beta_binomial", "n": 20, "a": 0.5, "b": 0.5}, level=0.4)["summary"]
    assert counts["hdi"] == [[0, 2], [18, 20]]


def test_the_returned_seed_repeats_a_sample():
    first = described(NORMAL, sample=3)
    assert described(NORMAL, sample=3, seed=first["seed"]) == first


@pytest.mark.parametrize(
    ("spec", "asked", "pointer"),
    [
        (NORMAL | {"sigma": 0}, {}, "/distribution/sigma"),
        ({"type": "truncated", "D": NORMAL | {"sigma": 0}}, {}, "/distribution/D/sigma"),
        ({"type": "gamma", "shape": 1, "rate": 1, "scale": 1}, {}, "/distribution"),
        ({"type": "wishart", "nu": 3, "scale": [[1], [0, 1]]}, {}, "/distribution/scale"),
        ({"type": "poisson", "rate": 1e15}, {}, "/distribution"),
        ({"type": "lkj_corr", "size": 50, "eta": 1}, {"sample": 1000}, "/sample"),
        (JOINT[0] | {"lambda": 0}, {}, "/distribution"),
        (JOINT[0], {"cdf": [0], "quantity": "sgima"}, "/quantity"),
        (NORMAL, {"pdf": [0, [1]]}, "/pdf/1"),
    ],
)
def test_faults_are_pointed_at(spec, asked, pointer):
    with pytest.raises(InputError) as raised:
        described(spec, **asked)
    assert raised.value.pointer == pointer


@pytest.mark.parametrize("size", [2, 3])
@pytest.mark.parametrize("eta", [1e-300, 1e-17, 1e17])
def test_correlations_with_an_extreme_eta_have_their_known_spread(size, eta):
    found = described({"type": "lkj_corr", "size": size, "eta": eta}, sample=2)
    assert list(found["summary"].values())[1]["sd"] == approx((2 * eta + size - 1) ** -0.5)
