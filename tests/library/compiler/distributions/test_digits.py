"""Densities and tails keep their digits at huge counts and shapes, far logits and narrow windows."""

import math
from decimal import Decimal, localcontext

import numpy as np
import pytest
from scipy import special, stats

from bayesd.compiler.distributions import FAMILIES
from bayesd.compiler.graph.gradient import gradient
from bayesd.compiler.graph.node import toposort
from bayesd.compiler.native.function import CompiledFunction
from tests.families import SCALAR, example_of
from tests.modelling import model_of, value_of


@pytest.fixture(autouse=True)
def seventy_digits():
    with localcontext(prec=70):
        yield


def lgamma(x):
    """Stirling's series, a hundred steps up."""
    z = Decimal(x) + 100
    series = (z - Decimal("0.5")) * z.ln() - z + Decimal(math.tau).ln() / 2 + 1 / (12 * z) - 1 / (360 * z**3)
    return series + 1 / (1260 * z**5) - math.prod(z - step for step in range(1, 101)).ln()


def gamma(x, shape, rate):
    return shape * rate.ln() + (shape - 1) * x.ln() - rate * x - lgamma(shape)


def dirichlet(shares, alphas):
    return sum((a - 1) * x.ln() - lgamma(a) for x, a in zip(shares, alphas, strict=True)) + lgamma(sum(alphas))


def multinomial(counts, shares):
    return sum(k * p.ln() - lgamma(k + 1) for k, p in zip(counts, shares, strict=True)) + lgamma(sum(counts) + 1)


def negative_binomial(k, mu, phi):
    return lgamma(k + phi) - lgamma(phi) - lgamma(k + 1) + phi * (phi / (phi + mu)).ln() + k * (mu / (phi + mu)).ln()


def beta_binomial(k, n, a, b):
    choose = lgamma(n + 1) - lgamma(k + 1) - lgamma(n - k + 1)
    return choose + lgamma(k + a) + lgamma(n - k + b) - lgamma(n + a + b) - lgamma(a) - lgamma(b) + lgamma(a + b)


def expit(u):
    return 1 / (1 + (-u).exp())


def both(p):
    return [p, 1 - p]


# Each is near its peak where u is 0, for any size s. `h` is s as a parameter, and `k` a count near it.
DENSITIES = {
    "poisson(s * exp(u)), k": lambda s, k, h, u: gamma(s * u.exp(), k + 1, Decimal(1)),
    "poisson(log_rate=log(s) + u), k": lambda s, k, h, u: gamma(s * u.exp(), k + 1, Decimal(1)),
    "binomial(2 * s, logit=u), k": lambda s, k, h, u: multinomial([k, 2 * s - k], both(expit(u))),
    "binomial(s, exp(u) / s / 4), 1": lambda s, k, h, u: multinomial([1, s - 1], both(u.exp() / s / 4)),
    "multinomial(softmax([u, 0, 0])), [k, s, s]": lambda s, k, h, u: multinomial(
        [k, s, s], [each / (2 + u.exp()) for each in (u.exp(), 1, 1)]
    ),
    "negative_binomial(s * exp(u), h), k": lambda s, k, h, u: negative_binomial(k, s * u.exp(), h),
    "negative_binomial(s * exp(u), 2), k": lambda s, k, h, u: negative_binomial(k, s * u.exp(), Decimal(2)),
    "negative_binomial(3 * exp(u), h), 5": lambda s, k, h, u: negative_binomial(5, 3 * u.exp(), h),
    "beta_binomial(2 * s, h, h * exp(u)), k": lambda s, k, h, u: beta_binomial(k, 2 * s, h, h * u.exp()),
    "beta_binomial(2 * s, 2, 3 * exp(u)), k": lambda s, k, h, u: beta_binomial(k, 2 * s, 2, 3 * u.exp()),
    "beta_binomial(9, h, h * exp(u)), 4": lambda s, k, h, u: beta_binomial(4, 9, h, h * u.exp()),
    "gamma(h, h / 7), 7 * exp(u)": lambda s, k, h, u: gamma(7 * u.exp(), h, h / 7),
    "gamma(s, s * exp(u)), 1": lambda s, k, h, u: gamma(Decimal(1), s, s * u.exp()),
    "gamma(1 / h, 2), exp(u)": lambda s, k, h, u: gamma(u.exp(), 1 / h, Decimal(2)),
    "inv_gamma(h, h), exp(u)": lambda s, k, h, u: gamma((-u).exp(), h, h) - 2 * u,
    "chi_squared(h), h * exp(u)": lambda s, k, h, u: gamma(h * u.exp(), h / 2, Decimal("0.5")),
    "beta(h, h), inv_logit(u)": lambda s, k, h, u: dirichlet(both(expit(u)), [h, h]),
    "beta(h * exp(u), 3 * h), 0.25": lambda s, k, h, u: dirichlet(both(Decimal("0.25")), [h * u.exp(), 3 * h]),
    "beta(h, 2), inv_logit(log(s) + u)": lambda s, k, h, u: dirichlet(both(expit(s.ln() + u)), [h, 2]),
    "dirichlet([h, h, h]), softmax([u, 0, 0])": lambda s, k, h, u: dirichlet(
        [each / (2 + u.exp()) for each in (u.exp(), 1, 1)], [h, h, h]
    ),
}


@pytest.mark.parametrize("size", [3, 2000, 1e6, 1e10, 1e15])
@pytest.mark.parametrize("arguments", DENSITIES)
def test_a_density_and_its_gradient_keep_their_digits(arguments, size):
    count = size + round(size**0.5)
    # Twice over, so that native code takes its vector form.
    text = f"u[2] ~ flat(); v ~ flat(); h = s * exp(v); target += log_density({arguments}) / 2"
    if "[" in arguments:
        text = text.replace("u[2]", "u").removesuffix(" / 2")
    model = model_of(text, {"s": size, "k": count})
    copies, height = model.dimension - 1, model.log_likelihood
    is_u = np.concatenate([np.full(each.node.size, each.name == "u") for each in model.parameters])

    def exact(u, v):
        return DENSITIES[arguments](Decimal(size), Decimal(count), Decimal(size) * v.exp(), u)

    step, v = Decimal("1e-22"), Decimal(0)
    for engine in ("native", "numpy"):
        function = CompiledFunction(model.unconstrained, height, gradient(height, model.unconstrained), engine)
        for u in map(Decimal, (-1.5 / size**0.5, 0.031, 2)):
            value, slope = function(np.where(is_u, float(u), 0))
            by_u = (exact(u + step, v) - exact(u - step, v)) / (2 * step)
            by_v = (exact(u, v + step) - exact(u, v - step)) / (2 * step)
            # One rounding of an argument moves the answer by 1e-16 of the root of the size.
            close = {"rel": 1e-6, "abs": 1e-6}
            assert value == pytest.approx(float(exact(u, v)), **close)
            assert slope[is_u] * copies == pytest.approx(float(by_u), **close)
            assert slope[~is_u] == pytest.approx(float(by_v), **close)


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("log_density(poisson(1e15), 1e15)", -math.log(math.tau * 1e15) / 2),
        ("log_density(binomial(1e15, 1e-15), 0)", -1),
        ("log_density(bernoulli(1e-20), 0)", -1e-20),
        ("log_density(beta(1, 1e20), 1e-20)", math.log(1e20) - 1),
        ("log_density(poisson([0, 1e15]), [0, 1e15])[0]", 0),
        ("log_density(gamma([1, 1e15], 3), 0)[0]", math.log(3)),
        ("log_density(bernoulli(logit=-800), 1)", -800),
        ("log_density(bernoulli(logit=800), 0)", -800),
        ("log_cdf(bernoulli(logit=50), 0)", -50),
        ("log_sf(bernoulli(logit=-800), 0)", -800),
        ("log_density(binomial(10, logit=50), 9)", math.log(10) - 50),
        ("log_sf(binomial(10, logit=-800), 0)", math.log(10) - 800),
        ("log_cdf(binomial(10, logit=800), 8)", math.log(45) - 1600),
        ("log_density(poisson(log_rate=-800), 2)", -1600 - math.log(2)),
        ("log_sf(poisson(log_rate=-800), 1)", -1600 - math.log(2)),
        ("log_density(truncated(poisson(log_rate=-800), lower=1), 2)", -800 - math.log(2)),
        ("log_cdf(gamma(2, 1e-200), 1e-200)", -800 * math.log(10) - math.log(2)),
        ("log_cdf(negative_binomial(1000, 1e20), 1)", math.log(1001) - 1000),
        ("log_cdf(binomial(1e15, 1e-12), 1)", math.log(1001) - 1000),
        ("log_density(log_uniform(1e15, 1e15 + 2), 1e15 + 1)", -math.log(2)),
    ],
)
def test_a_limit_has_its_closed_form(expression, expected):
    assert value_of(expression) == pytest.approx(expected, rel=1e-11, abs=0 if expected else 1e-14)


@pytest.mark.parametrize("score", [-30, -6, -4.45, -4, 0.5, 6])
@pytest.mark.parametrize("shape", [1e10, 1e14])
def test_the_tails_of_a_huge_shape_follow_the_cube_root_rule(shape, score):
    x = round(shape + score * shape**0.5)
    z = (math.expm1(math.log1p((x - shape) / shape) / 3) + 1 / (9 * shape)) * 3 * shape**0.5
    assert value_of(f"log_cdf(gamma({shape}, 1), {x})") == pytest.approx(special.log_ndtr(z), rel=1e-6)
    assert value_of(f"log_cdf(poisson({x}), {shape - 1})") == pytest.approx(special.log_ndtr(-z), rel=1e-6, abs=1e-15)


@pytest.mark.parametrize(
    ("term", "at", "height", "slope"),
    [
        ("log_sf(poisson(log_rate=u), 2)", -800, -2400 - math.log(6), 3),
        ("log_cdf(poisson(log_rate=u), 0)", 50, -math.exp(50), -math.exp(50)),
        ("log_cdf(binomial(10, logit=u), 8)", 800, math.log(45) - 1600, -2),
        ("log_cdf(binomial(1e15, logit=u), 0)", 0, -1e15 * math.log(2), -5e14),
        ("log_density(truncated(normal(u, 1), 1, 1 + 2^-40), 1)", 3, 40 * math.log(2), 0),
    ],
)
def test_a_far_tail_has_its_gradient(term, at, height, slope):
    model = model_of(f"u ~ flat(); target += {term}")
    for engine in ("native", "numpy"):
        function = CompiledFunction(
            model.unconstrained, model.log_likelihood, gradient(model.log_likelihood, model.unconstrained), engine
        )
        assert np.hstack(function(np.array([at], float))) == pytest.approx([height, slope], rel=1e-10, abs=1e-10)


CONTINUOUS = [name for name in SCALAR if not FAMILIES[name].is_discrete]


@pytest.mark.parametrize("name", CONTINUOUS)
def test_a_window_of_any_width_holds_the_integral_of_the_density(name):
    written = f"{name}({', '.join(map(str, example_of(name).values()))})"
    nodes, weights = np.polynomial.legendre.leggauss(8)
    lower, widths = 0.875, 2.0 ** -np.arange(6, 50, 2)
    heights = value_of(f"log_density({written}, x)", x=lower + widths[:, None] * (1 + nodes) / 2)
    expected = value_of(f"log_density({written}, {lower})") - np.log(np.exp(heights) @ weights * widths / 2)
    found = value_of(f"log_density(truncated({written}, {lower}, upper), {lower})", upper=lower + widths)
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-8)


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("log_density(truncated(normal(0, 1e15), 0, 1), 0.3)", 0),
        ("log_cdf(truncated(normal(0, 1e15), 0, 1), 0.3)", math.log(0.3)),
        ("log_sf(truncated(cauchy(0, 1e30), -1, 1), 0.5)", math.log(0.25)),
        ("log_cdf(truncated(normal(0, 1), lower=0), 1e-20)", math.log(2e-20 * stats.norm.pdf(0))),
        ("log_density(truncated(truncated(normal(0, 1e15), lower=0), -1, 2), 0.3)", -math.log(2)),
        ("log_density(truncated(poisson(1e15), 1e15, 1e15 + 3), 1e15)", -math.log(4)),
        ("log_density(truncated(truncated(poisson(1e15), lower=1), 1e15, 1e15 + 3.5), 1e15)", -math.log(4)),
        ("log_density(truncated(categorical([0.5, 1e-20, 3e-20, 0.5]), 1, 2), 1)", -math.log(4)),
        (
            "log_density(truncated(mixture([0.5, 0.5], normal(-20, 1), normal(20, 1)), -1, 1), 0)",
            stats.norm.logpdf(20) - stats.norm.logsf(19),
        ),
    ],
)
def test_a_narrow_window_has_its_closed_form(expression, expected):
    assert value_of(expression) == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize(
    ("likelihood", "expected"),
    [
        ("k ~ poisson(log_rate=b * x)", {"exp"}),
        ("k ~ binomial(1e12, logit=b * x)", {"softplus"}),
        ("w = k > 3; w ~ bernoulli(logit=b * x)", {"softplus"}),
        ("x ~ gamma(exp(b), 2)", set()),
        ("x ~ beta(exp(b), exp(b))", set()),
        ("x ~ gamma(exp(b), exp(b * x))", {"exp", "log_gamma_fall"}),
    ],
)
def test_ordinary_rows_pay_for_no_care(likelihood, expected):
    model = model_of(f"b ~ flat(); {likelihood}", {"x": np.linspace(0.1, 0.9, 50), "k": np.arange(50)})
    by_row = {node.op.name for node in toposort([model.log_likelihood]) if node.size > 1}
    assert by_row - {"constant", "add", "subtract", "multiply", "negative", "times", "where", "less"} == expected
