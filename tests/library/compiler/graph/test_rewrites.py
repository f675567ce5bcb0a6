"""Each rewrite leaves the log density and its gradient as they were, on random data, and does make work less."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bayesd.compiler.graph import rewrites
from bayesd.compiler.graph.gradient import gradient
from bayesd.compiler.graph.program import Program
from bayesd.compiler.language.lowering import build_model
from bayesd.compiler.native.function import CompiledFunction
from bayesd.core.problem import Problem

PRIORS = """
a ~ normal(0, 1); b[3] ~ normal(0, 1); w[11] ~ normal(0, 1); s ~ half_normal(1); t ~ half_normal(1)
u[g] ~ normal(0, 1); v[h] ~ normal(0, 1); r[g] ~ half_normal(1)
"""
LINEAR = [
    "a",
    "b[0] * x",
    "X @ b",
    "W @ w",
    "u[g]",
    "t * u[g] * x",
    "v[h]",
    "exp(u[g]) / t",
    "-(x + a) / e",
    "b[1] * k",
]
CURVED = ["exp(a * k / 3)", "exp(u[g] * k / 3)", "sin(a * x)", "(x + a) * (x - b[2])"]
LIKELIHOODS = [
    "y ~ normal({}, s)",
    "y ~ normal({}, e)",
    "y ~ normal({}, r[g])",
    "y ~ normal({}, s * e)",
    "e ~ lognormal({}, s)",
    "k ~ poisson(log_rate=({}) / 9)",
    "coin ~ bernoulli(logit={})",
    "k ~ student_t(4, {}, s)",
    "y ~ censored(normal({}, s), right=coin, left=(k == 2) * (1 - coin))",
    "k ~ zero_inflated(0.3, poisson(log_rate=({}) / 9))",
    "target += -sum((y - ({}))^2)",
]


def table(seed, rows):
    rng = np.random.default_rng(seed)
    columns = {
        "x": rng.normal(size=rows),
        "y": rng.normal(size=rows),
        "e": rng.lognormal(size=rows),
        "k": rng.integers(3, size=rows),
        "coin": rng.integers(2, size=rows),
        "g": np.append(rng.integers(5, size=rows - 1), 7),  # one group has a single row
        "h": np.arange(rows) % 2,
        "X": rng.integers(2, size=(rows, 3)) * [1, 1, 0],  # a column of zeros
        "W": rng.normal(size=(rows, 11)),
    }
    return {name: values.tolist() for name, values in columns.items()}


def model_of(likelihood, data):
    return build_model(Problem(model=PRIORS + likelihood, data=data))


@pytest.mark.parametrize(
    "rules", [[rule] for rule in rewrites.RULES] + [rewrites.RULES], ids=lambda rules: rules[-1].__name__
)
@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    st.lists(st.sampled_from(LINEAR * 3 + CURVED), min_size=1, max_size=4),
    st.sampled_from(LIKELIHOODS),
    st.integers(0, 1000),
    st.sampled_from([40, 300, 1500]),
)
def test_density_and_gradient_are_unchanged(rules, terms, likelihood, seed, rows):
    model = model_of(likelihood.format(" + ".join(terms)), table(seed, rows))
    old, new = model.log_density, rewrites.optimize(model.log_density, rules)
    point = np.random.default_rng(seed).normal(size=model.dimension)
    expected = Program([model.unconstrained], [old, gradient(old, model.unconstrained)])(point)
    found = Program([model.unconstrained], [new, gradient(new, model.unconstrained)])(point)
    assert found[0] == pytest.approx(expected[0], rel=1e-11)
    np.testing.assert_allclose(found[1], expected[1], rtol=1e-9, atol=1e-11 * np.abs(expected[1]).max())


@pytest.mark.parametrize(
    "likelihood",
    [
        "y ~ normal(a + W @ w, s)",
        "y ~ normal(a + t * u[g] + v[h] * x, s)",
        "y ~ normal(a + X @ b, r[g])",
        "e ~ lognormal(u[g], s)",
        "coin ~ bernoulli(logit=u[g] + X @ b)",
        "k ~ poisson(exp(a + v[h]))",
    ],
)
def test_the_work_no_longer_grows_with_the_rows(likelihood):
    model = model_of(likelihood, table(0, 20_000))
    new = rewrites.optimize(model.log_density)
    assert Program([model.unconstrained], [new]).operations < 5000
    point = np.linspace(-1, 1, model.dimension)
    native = CompiledFunction(model.unconstrained, new, gradient(new, model.unconstrained), "native")(point)[0]
    assert native == pytest.approx(Program([model.unconstrained], [model.log_density])(point)[0], rel=1e-11)


@pytest.mark.parametrize("mean", ["a + b * x", "u[g] + b * x"])
def test_data_far_from_zero_keep_their_digits(mean):
    rng = np.random.default_rng(0)
    x = rng.normal(size=2000)
    data = {"x": x.tolist(), "y": (1e6 + x + rng.normal(0, 0.01, 2000)).tolist(), "g": [0, 1] * 1000}
    text = f"a ~ flat(); u[g] ~ flat(); b ~ flat(); y ~ normal({mean}, 0.01)"
    model = build_model(Problem(model=text, data=data))
    old, new = Program([model.unconstrained], [model.log_density, rewrites.optimize(model.log_density)])(
        [1e6, 1e6, 1e6, 1]
    )
    assert new == pytest.approx(old, abs=1e-4)
