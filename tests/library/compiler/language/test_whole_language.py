"""Matrices, integrals, fixed parameters and missing rows, against NumPy and SciPy."""

import math

import numpy as np
import pytest
from scipy import integrate, special, stats

from bayesd.analysis.query import QueryRequest, query
from bayesd.compiler.graph.gradient import gradient
from bayesd.compiler.graph.layout import select
from bayesd.compiler.graph.program import Program
from bayesd.core.errors import InputError
from bayesd.core.problem import Problem
from bayesd.entry_points.check import check
from tests.modelling import (
    assert_evaluators_agree,
    codes,
    differences,
    finished_job,
    log_likelihood_at,
    model_of,
    sample,
    value_of,
)

A = np.array([[2.0, 0.6, -0.3], [0.6, 1.0, 0.2], [-0.3, 0.2, 1.5]])
DATA = {
    "A": A.tolist(),
    "v": [0.3, 1.1, 2.0],
    "Y": [[0.1, 0.5, -1], [2, 0.3, 0.7]],
    "g": ["b", "a", "b"],
    "u": [5, 7, 5],
    "n": [3, 0, 2],
}
V = np.array(DATA["v"])


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("cholesky(A)", np.linalg.cholesky(A)),
        ("solve(A, transpose(Y))", np.linalg.solve(A, np.transpose(DATA["Y"]))),
        ("diag(diag(A)) + eye(3) + zeros(3) + ones(3, 3)", np.diag(np.diag(A)) + np.eye(3) + 1),
        ('per(g, u)["a"] + per(g, u)[g]', [12, 14, 12]),
        ("interp([-1, 0.5, 1.1, 9], v, u)", np.interp([-1, 0.5, 1.1, 9], V, DATA["u"])),
        ("integrate(u^2, u, 0, v)", V**3 / 3),
        ("integrate(t^2, t, v, 1)", (1 - V**3) / 3),
        ("integrate(t^n, t, 0, v)", V ** np.array([4, 1, 3]) / [4, 1, 3]),
        ("integrate(sum(v * t^n), t, 0, 1)", V @ [1 / 4, 1, 1 / 3]),
        ("integrate(v @ [1, t, t^2], t, 0, 1)", V @ [1, 1 / 2, 1 / 3]),
        ("integrate(integrate(s * t, s, 0, t), t, 0, 2)", 2),
        ("integrate(sin(t), t, 0, 100)", 1 - math.cos(100)),
        ("integrate(exp(-t^2), t, -inf, inf)", math.sqrt(math.pi)),
        ("integrate(exp(-t), t, v, inf)", np.exp(-V)),
        ("integrate(exp(t), t, -inf, 0)", 1),
        ("log_density(multi_normal(v, A), Y)", stats.multivariate_normal(V, A).logpdf(DATA["Y"])),
        ("log_density(multi_normal(0, precision=A), v)", stats.multivariate_normal(cov=np.linalg.inv(A)).logpdf(V)),
        ("log_density(multi_normal(0, cholesky=cholesky(A)), v)", stats.multivariate_normal(cov=A).logpdf(V)),
        ("log_density(normal(v, 1), [[0], [1]])", stats.norm.logpdf([[0], [1]], V)),
        ("log_sf(normal(0, 1), 100)", special.log_ndtr(-100)),
        ("log_density(truncated(normal(0, 1), lower=40, upper=41), 40.1)", stats.truncnorm.logpdf(40.1, 40, 41)),
    ],
)
def test_functions_agree_with_numpy_and_scipy(expression, expected):
    np.testing.assert_allclose(value_of(expression, **DATA), expected, rtol=1e-8)


MODELS = [
    "C ~ inv_wishart(5, A); m[3] ~ normal(0, 1); Y ~ multi_normal(m, C)",
    "P ~ wishart(5, A); Y ~ multi_normal(0, precision=P)",
    "R ~ lkj_corr(3, 2); s[3] ~ exponential(1); b[g, 3] ~ multi_normal(0, diag(s) @ R @ diag(s)); Y ~ normal(b, 1)",
    "R ~ lkj_corr(3, 2); s[3] ~ exponential(1); Y ~ multi_normal(0, cholesky=s[:, None] * cholesky(R))",
    "r ~ gamma(2, 1); v ~ multi_student_t(r + 1, 0, exp(-(v[:, None] - v)^2 / r) + eye(3))",
    "p[2, 3] ~ dirichlet(v); n ~ multinomial(p[0]); k = [2, 0]; k ~ categorical(p)",
    "m[3] ~ ordered(gamma(2, 1)); w[3] ~ beta(2, 2); v ~ mixture([w, 1 - w], normal(m[0], 1), lognormal(m[2], m[1]))",
    "m[2, 3] ~ ordered(truncated(normal(0, 1), upper=1)); Y ~ normal(m, 1)",
    "M[3, 3] ~ normal(0, 1); x[3] ~ normal(0, 1); v ~ normal(solve(M + 4 * A, x) + solve(A, x), 1)",
    "x[3] ~ normal(1, 1); h[3] ~ normal(0, 1); v ~ normal(interp(x + 1, v, h) + interp(v, cumsum(exp(x)) - 1, h), 1)",
    "k ~ exponential(1); v ~ normal(integrate(exp(-k * t), t, 0, v) + integrate(sin(t * n), t, -k, v), 1)",
    "k ~ exponential(1); v ~ censored(truncated(weibull(k, 2), lower=v / 2), right=n == 0, left=n == 3)",
]


@pytest.mark.parametrize("text", MODELS)
def test_first_and_second_derivatives_hold_on_both_evaluators(text):
    model = model_of(text, DATA)
    point = np.random.default_rng(1).uniform(-1, 1, model.dimension)
    assert_evaluators_agree(model, point)
    slope = gradient(model.log_density, model.unconstrained)
    first_row = Program([model.unconstrained], [gradient(select(slope, 0), model.unconstrained)])(point)[0]
    expected = differences(lambda x: Program([model.unconstrained], [slope])(x)[0][0], point)
    np.testing.assert_allclose(first_row, expected, atol=1e-6 * (1 + np.abs(expected).max()))
    nodes = [parameter.node for parameter in model.parameters]
    np.testing.assert_allclose(model.to_unconstrained(model.evaluate(nodes, point[None]))[0], point, atol=1e-10)


@pytest.mark.parametrize(
    ("prior", "independent"),
    [
        ("x[4] ~ dirichlet(1)", lambda x: x[:-1]),
        ("x[3] ~ ordered(uniform(0, 2))", lambda x: x),
        ("x[3] ~ ordered(flat(upper=2))", lambda x: x),
        ("x ~ wishart(4, A)", lambda x: x[np.tril_indices(3)]),
        ("x ~ lkj_corr(4, 1)", lambda x: x[np.tril_indices(4, -1)]),
    ],
)
def test_log_jacobians_are_those_of_the_transforms(prior, independent):
    model = model_of(prior, DATA)
    point = np.random.default_rng(2).uniform(-1, 1, model.dimension)
    jacobian = differences(lambda z: independent(model.evaluate([model.parameters[0].node], z[None])[0][0]), point)
    assert Program([model.unconstrained], [model.log_jacobian])(point)[0] == pytest.approx(
        np.linalg.slogdet(jacobian)[1]
    )


def test_a_distance_integral_is_good_to_1e_8_and_a_jump_draws_a_warning():
    z = [0.01, 0.4, 1.5, 1100]
    model = model_of("m ~ uniform(0.1, 1); target += integrate((m * (1 + u)^3 + 1 - m)^-0.5, u, 0, z)", {"z": z})
    expected = sum(integrate.quad(lambda u: (0.3 * (1 + u) ** 3 + 0.7) ** -0.5, 0, end, epsrel=1e-12)[0] for end in z)
    assert log_likelihood_at(model, 0.3) == pytest.approx(expected, rel=1e-8)
    assert not model.warnings_at(np.zeros((1, 1)))
    jumping = model_of("m ~ uniform(0, 1); target += integrate(u > m, u, 0, 1.3)")
    assert [warning.code for warning in jumping.warnings_at(np.zeros((1, 1)))] == ["inexact_integral"]


@pytest.mark.parametrize("peak", [100, 300, 5000])
def test_a_peak_that_the_rule_misses_denies_convergence(peak):
    result, _ = sample(f"a ~ normal(0, 1); y ~ normal(a * integrate(exp(-(u - {peak})^2), u, 0, inf), 1)", {"y": 1})
    assert not result.converged
    assert "failed_integral" in codes(result)


def test_categories_can_be_labels():
    model = model_of("p[g] ~ dirichlet(1); g ~ categorical(p)", DATA)
    assert log_likelihood_at(model, [0.2, 0.8]) == pytest.approx(math.log(0.8 * 0.2 * 0.8))


def test_fixed_parameters_and_elements_leave_the_model_with_their_priors():
    text = "s ~ exponential(1); b[3] ~ gamma(2, 1); v ~ normal(b, s)"
    model = model_of(text, DATA, fixed={"s": 2, "b[1]": 0})
    assert model.dimension == 2
    b = np.array([0.5, 1.5])
    expected = stats.gamma.logpdf(b, 2).sum() + np.log(b).sum() + stats.norm.logpdf(V, [0.5, 0, 1.5], 2).sum()
    assert Program([model.unconstrained], [model.log_density])(np.log(b))[0] == pytest.approx(expected)
    for fixed in ({"s": -1}, {"t": 1}, {"b[1]": -1}, {"b[3]": 1}):
        with pytest.raises(InputError) as caught:
            model_of(text, DATA, fixed=fixed)
        assert caught.value.pointer == f"/fixed/{next(iter(fixed))}"


GAPS = {
    "y": [1, None, 3, 4],
    "x": [1, 2, None, 5],
    "g": ["a", "b", "a", "c"],
    "w": [7, 8, 9, 10],
    "C": np.eye(4).tolist(),
}


def test_rows_are_dropped_only_from_the_columns_beside_a_null():
    text = "a[g] ~ flat(); z = x - mean(x); y ~ normal(a[g] + z, 1); w ~ normal(0, 9)"
    model = model_of(text, GAPS, missing="drop")
    assert (model.dropped_rows, model.parameters[0].axes[0].labels) == (2, ("a", "c"))
    expected = stats.norm.logpdf([1, 4], [-2, 3]).sum() + stats.norm.logpdf(GAPS["w"], 0, 9).sum()
    assert log_likelihood_at(model, [0, 1]) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("y[1:] ~ normal(y[:-1], 1)", "not independent"),
        ("y ~ multi_normal(0, C)", "not independent"),
        ("y ~ normal(cumsum(w), 1)", "not independent"),
        ("m ~ normal(mean(x), 1); w ~ normal(m, 1)", "is null"),
    ],
)
def test_rows_that_cannot_be_dropped_are_refused(text, words):
    with pytest.raises(InputError, match=words):
        model_of(text, GAPS, missing="drop")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("v ~ multi_normal(0, -A)", "positive definite"),
        ("v ~ multi_normal(0, eye(2))", r"\(3,\).*\(2, 2\)"),
        ("s ~ exponential(1); v ~ multi_normal(0, s)", "square matrix"),
        ("p ~ dirichlet(1)", r"p\[3\]"),
        ("n ~ multinomial([0.5, 0.2, 0.2])", "sum to 1"),
        ("n ~ categorical([0.5, 0.3, 0.2])", "counting starts at 0"),
        ("C ~ wishart(1, A)", "above 2"),
        ("x ~ truncated(exponential(1), upper=-1)", "no mass"),
        ("x ~ censored(normal(0, 1), right=1)", "only be observed"),
        ("v ~ mixture([0.5, 0.5], normal(0, 1))", "1 distributions"),
        ("a = per(g, v)", "rows 0 and 2"),
        ("a = interp(1, u, v)", "row 2"),
        ("a = integrate(v, 2, 0, 1)", "names its variable"),
    ],
)
def test_misuse_is_named(text, words):
    with pytest.raises(InputError, match=words):
        check(Problem(model=text, data=DATA))


def test_an_inaccurate_integral_is_reported_without_a_sampler_and_in_a_query():
    spiky = "integrate(1 / sqrt(abs(u - 0.3 * k)), u, 0, 1)"
    result = sample(f"k ~ discrete_uniform(1, 3); y ~ normal({spiky}, 1)", {"y": 2})[0]
    assert not result.converged and codes(result) == {"failed_integral"}
    answer = query(finished_job("k ~ uniform(1, 3)", {}), QueryRequest(quantities={"area": spiky}))
    assert codes(answer) == {"failed_integral"}
