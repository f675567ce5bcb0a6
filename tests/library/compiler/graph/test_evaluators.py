"""NumPy and native code evaluate one graph alike, and its derivatives are right."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy import special

from bayesd.compiler.distributions.base import JointDraws
from bayesd.compiler.graph import elementwise as ew
from bayesd.compiler.graph.batching import vmap
from bayesd.compiler.graph.budget import metered
from bayesd.compiler.graph.gradient import gradient, push_forward
from bayesd.compiler.graph.kernels import matmul
from bayesd.compiler.graph.layout import gather
from bayesd.compiler.graph.node import ELEMENTWISE, Operation, constant, make, placeholder
from bayesd.compiler.graph.program import Program
from bayesd.compiler.native.emit import Emitter
from bayesd.compiler.native.function import CompiledFunction
from tests.modelling import assert_evaluators_agree, density_of, differences, model_of

UNARY = [
    "exp(tanh({}))", "log(1 + ({})^2)", "sqrt(2 + sin({}))", "softplus({})", "inv_logit({})", "cos({})", "atan({})",
    "erf({})", "lgamma(1 + softplus({}))", "(-{})", "normal_cdf({})", "expm1(sin({}))", "log1p(inv_logit({}))",
    "abs({} + 0.123)", "tanh({})^3", "(1.5 + sin({}))^-2",
]  # fmt: skip
BINARY = [
    "({} + {})", "({} - {})", "({} * {})", "({} / (2 + sin({})))", "logaddexp({}, {})", "(2 + sin({}))^cos({})",
    "maximum({}, {} + 0.37)", "minimum({}, {} - 0.21)", "atan2({}, 1 + softplus({}))",
]  # fmt: skip
LEAVES = {
    "scalar": ["a", "s", "b[0]", "b[-1]", "0.7", "M[1, 2]"],
    "rows": ["x", "e[g]", "b[k]", "X @ b", "X[:, 1] * s", "a * x", "M[0, k]"],
    "three": ["b", "M[0]", "[a, s, 1]", "b[::-1]", "x @ X / 9"],
    "matrix": ["M", "b * M[:, 0][:, None]", "[b, [s, a, a]]"],
}
CHANGES = {
    "scalar": [(f"{name}({{}})", kind) for name in ("mean", "max", "min", "logsumexp") for kind in ("rows", "matrix")]
    + [("sum({})", "three"), ("sd({} + [1, 2, 4])", "three"), ("({})[1]", "three"), ("mean(({})[1:])", "rows")],
    "rows": [("X @ ({})", "three"), ("({})[k]", "three"), ("x * ({})", "scalar"), ("softmax({})", "rows")],
    "three": [("sum({}, axis=0)", "matrix"), ("cumsum({})", "three"), ("max({}, axis=0)", "matrix")],
    "matrix": [("M * ({})", "three"), ("softmax({}, axis=1)", "matrix"), ("cumsum({}, axis=0)", "matrix")],
}
LIKELIHOODS = [
    "y ~ normal({}, s)", "y ~ student_t(3 + s, {}, 2)", "k ~ poisson(log_rate=tanh({}))", "k ~ binomial(4, logit={})",
    "k ~ negative_binomial(softplus({}), s)", "target += where(x > 0, {}, a)",
]  # fmt: skip


def random_expression(rng, kind, depth):
    choice = rng.integers(4) if depth else 3
    if choice == 0:
        return str(rng.choice(UNARY)).format(random_expression(rng, kind, depth - 1))
    if choice == 1:
        kinds = rng.permutation([kind, rng.choice([kind, "scalar"])])
        return str(rng.choice(BINARY)).format(*(random_expression(rng, k, depth - 1) for k in kinds))
    if choice == 2:
        form, inner = CHANGES[kind][rng.integers(len(CHANGES[kind]))]
        return "(" + form.format(random_expression(rng, inner, depth - 1)) + ")"
    return f"({rng.choice(LEAVES[kind])})"


def random_model(rng):
    rows = int(rng.choice([2, 3, 7, 8, 9, 16, 45, 203]))
    groups = rng.choice(list("abcd"), rows)
    data = {
        "x": rng.normal(size=rows).tolist(),
        "y": rng.normal(size=rows).tolist(),
        "X": rng.normal(size=(rows, 3)).tolist(),
        "k": rng.integers(3, size=rows).tolist(),
        "g": (np.sort(groups) if rng.random() < 0.5 else groups).tolist(),
    }
    lines = ["a ~ normal(0, 1)", "s ~ half_normal(2)", "b[3] ~ uniform(-s - 1, 2)", "e[g] ~ normal(a, s)"]
    lines += ["M[2, 3] ~ logistic(b, 1)", str(rng.choice(LIKELIHOODS)).format(random_expression(rng, "rows", 4))]
    lines += [f"target += {random_expression(rng, kind, 3)}" for kind in LEAVES]
    return model_of(lines, data)


@pytest.mark.parametrize("seed", range(60))
def test_random_models_agree_with_each_other_and_with_differences(seed):
    rng = np.random.default_rng(seed)
    model = random_model(rng)
    assert_evaluators_agree(model, rng.normal(0, 0.5, model.dimension), width=(2, 4, 8)[seed % 3])


@pytest.mark.parametrize("seed", range(10))
def test_batches_and_second_derivatives_of_random_models(seed):
    rng = np.random.default_rng(seed)
    model = random_model(rng)
    points, tangent = rng.normal(0, 0.5, (3, model.dimension)), placeholder(model.unconstrained.shape)
    slope = gradient(model.log_density, model.unconstrained)
    slopes = Program([model.unconstrained], [slope])
    np.testing.assert_allclose(slopes.batch(points)[0], [slopes(point)[0] for point in points], atol=1e-10)
    hessian = Program([model.unconstrained, tangent], [push_forward(slope, tangent, model.unconstrained)])
    expected = differences(lambda x: slopes(x)[0], points[0], 1e-5)
    np.testing.assert_allclose(
        hessian.batch(points[0], np.eye(model.dimension))[0], expected, atol=1e-6 * (1 + abs(expected).max())
    )


@pytest.fixture
def compilations(monkeypatch):
    made, compile_ = [], CompiledFunction.of_arguments
    monkeypatch.setattr(CompiledFunction, "of_arguments", lambda *given: made.append(given) or compile_(*given))
    return made


@pytest.mark.parametrize(("rows", "size", "expected"), [(100_000, 100, 1), (100_000, 7, 1), (100, 7, 0)])
def test_a_costly_graph_is_compiled_once_for_all_batches_of_draws(compilations, rows, size, expected):
    rng, slope, effects, shift = np.random.default_rng(0), placeholder(()), placeholder((2, 3)), placeholder(())
    x, groups = rng.normal(size=rows), rng.integers(6, size=rows)
    known = {slope: rng.normal(size=100), effects: rng.normal(size=(100, 2, 3)), shift: np.array([0.5])}
    outputs = [ew.inv_logit(slope * x + gather(effects, groups) + shift), ew.log(effects)]
    with metered() as spent:
        found = [batch.evaluate(outputs) for batch in JointDraws(rng, 100, known).batches(size)]
    shares, logs = map(np.concatenate, zip(*found, strict=True))
    predictor = np.outer(known[slope], x) + known[effects].reshape(100, 6)[:, groups] + 0.5
    np.testing.assert_allclose(shares, special.expit(predictor), rtol=1e-12)
    np.testing.assert_array_equal(np.isnan(logs), known[effects] < 0)
    assert (len(compilations), spent.nodes) == (expected, 0)


def test_matrix_arithmetic_at_many_draws_is_left_to_numpy(compilations):
    rng, slopes = np.random.default_rng(0), placeholder((300,))
    design, draws = rng.normal(size=(1000, 300)), rng.normal(size=(200, 300))
    (found,) = JointDraws(rng, 200, {slopes: draws}).evaluate([ew.tanh(matmul(constant(design), slopes))])
    np.testing.assert_allclose(found, np.tanh(draws @ design.T), atol=1e-12)
    assert not compilations


def test_the_gradient_check_catches_a_wrong_derivative(monkeypatch):
    monkeypatch.setattr(ew.sin, "partials", (lambda y, x: 1.001 * ew.cos(x),))
    with pytest.raises(AssertionError):
        assert_evaluators_agree(model_of("a ~ flat(); target += sin(a)"), np.array([0.3]))


EDGES = np.array(
    [0, 1, -1, 2, -3, 0.5, 1e-310, 1e-20, -1e-20, 30, -30, 709.7, -745, 800, -800, np.inf, -np.inf, np.nan]
)
PUBLIC = [name for name, op in ELEMENTWISE.items() if op.public or name == "power"]


@pytest.mark.parametrize("name", PUBLIC)
def test_each_function_matches_numpy_also_at_the_edges(name):
    op = ELEMENTWISE[name]
    rng = np.random.default_rng(0)
    edges = EDGES[np.isfinite(EDGES)] if name == "power" else EDGES
    columns = [np.append(grid, rng.normal(0, 3, 500)) for grid in np.meshgrid(*[edges] * len(op.partials))]
    x = placeholder((len(columns[0]),))
    _, native = CompiledFunction(x, constant(0), op(x, *columns[1:]), "native")(columns[0])
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(native, op.numpy(*columns), rtol=2e-13, atol=1e-300)


@pytest.mark.parametrize("name", PUBLIC)
def test_each_function_has_the_right_derivatives(name):
    arguments = ", ".join(["p > 0.3", "p", "q"][-len(ELEMENTWISE[name].partials) :])
    call = "p^q" if name == "power" else f"{name}({arguments})"
    model = model_of(f"p[5] ~ uniform(0, 1); q[5] ~ uniform(0, 1); target += {call}")
    assert_evaluators_agree(model, np.random.default_rng(0).normal(size=10))


@pytest.mark.parametrize(("op", "low", "high"), [(ew.exp, -700, 700), (ew.log, 0.01, 100), (ew.log1p, -0.9, 3)])
def test_vector_polynomials_are_good_to_the_last_digits(op, low, high):
    points = np.random.default_rng(0).uniform(low, high, 100_000)
    x = placeholder(points.shape)
    np.testing.assert_array_max_ulp(CompiledFunction(x, constant(0), op(x), "native")(points)[1], op.numpy(points), 3)


SIZES = 10 ** (np.random.default_rng(0).uniform(-1, 1, 20_000) * np.repeat([1, 3, 12, 100], 5000))


@pytest.mark.parametrize(
    ("op", "points", "rtol", "atol"),
    [
        (ew.sin, np.append(SIZES, -SIZES)[np.tile(SIZES < 1e14, 2)], 1e-15, 0),
        (ew.cos, np.append(SIZES, -SIZES)[np.tile(SIZES < 1e14, 2)], 1e-15, 0),
        (ew.positive_lgamma, np.append(SIZES, [0, np.inf, np.nan]), 1e-15, 1e-14),
        (ew.positive_digamma, np.append(SIZES, [0, np.inf, np.nan]), 1e-15, 1e-14),
        (ew.lgamma, np.append(SIZES, -SIZES), 1e-13, 5e-16),
        (
            ew.digamma,
            np.append(SIZES, -SIZES[np.abs(SIZES - np.rint(SIZES)) > 0.01]),
            1e-13,
            1e-13,
        ),  # SciPy's own limit
        (ew.erfcx, np.concatenate([SIZES, -SIZES, EDGES]), 2e-13, 0),
        (ew.log_normal_cdf, np.concatenate([SIZES, -SIZES, EDGES]), 3e-13, 1e-300),
    ],
    ids=lambda each: getattr(each, "name", ""),
)
def test_vector_special_functions_match_scipy_at_every_size(op, points, rtol, atol):
    x = placeholder(points.shape)
    np.testing.assert_allclose(
        CompiledFunction(x, constant(0), op(x), "native")(points)[1], op.numpy(points), rtol, atol
    )


@pytest.mark.parametrize(
    "term",
    [
        "where(x > 0, log(a * x), 0)",
        "where(x > 0, sqrt(a * x) / x, a)",
        "(x / a)^h",
        "1 / (1 + (a / x)^h)",
        "sqrt(a * x)",
        "inv_logit(h * (log(x) - log(a)))",
        "inv_logit(h * log(x / a))",
        "logaddexp(h * log(x), a)",
    ],
)
def test_a_zero_in_the_data_leaves_the_gradient_finite(term):
    model = model_of(f"a ~ exponential(1); h ~ exponential(1); target += {term}", {"x": [0, 0.5, 2]})
    assert_evaluators_agree(model, np.array([0.2, -0.4]))


def test_a_long_chain_of_statements_needs_no_recursion():
    lines = ["x0 ~ normal(0, 1)"] + [f"x{at + 1} = sin(x{at})" for at in range(2000)] + ["target += x2000"]
    assert np.isfinite(density_of(model_of(lines[::-1]))(np.array([0.5]))[1]).all()


def test_no_text_of_the_model_reaches_generated_code():
    model = model_of(
        "`secret name`[g] ~ normal(0, 1); y ~ normal(`secret name`[g], 1)", {"g": ["secret", "b"], "y": [1, 2]}
    )
    assert (
        "secret"
        not in Emitter(model.unconstrained, model.log_density, gradient(model.log_density, model.unconstrained), 4).ir
    )


def test_an_operation_without_a_rule_raises():
    class Unfinished(Operation):
        name = "unfinished"

    x = placeholder(())
    y = make(Unfinished(), [x], ())
    for transform in (gradient, lambda y, x: push_forward(y, x, x), lambda y, x: vmap(y, x, placeholder((2, 1)))):
        with pytest.raises(NotImplementedError, match="unfinished has no"):
            transform(y, x)


@pytest.mark.parametrize(("rows", "columns", "width"), [(1000, 9, 8), (1003, 40, 4), (1501, 13, 2)])
def test_a_tall_matrix_is_passed_over_in_tiles(rows, columns, width):
    rng = np.random.default_rng(rows)
    data = {
        "X": rng.normal(size=(rows, columns)),
        "y": 1.0 * rng.integers(0, 2, rows),
        "g": 1.0 * rng.integers(0, 5, rows),
    }
    text = f"b[{columns}] ~ normal(0, 1); a[g] ~ normal(0, 1); e = X @ b; y ~ bernoulli(logit=e + a[g] * mean(e))"
    model = model_of([text, "target += -sum((softmax(X @ exp(b)) @ X)^2)"], data)
    assert_evaluators_agree(model, rng.normal(0, 0.2, model.dimension), width)


@pytest.mark.parametrize(("rows", "width"), [(257, 8), (2001, 2), (20_011, 4), (32_000, 8)])
def test_long_loops_are_interleaved_and_shared_without_a_change_of_value(rows, width):
    rng = np.random.default_rng(rows)
    data = {"X": rng.normal(size=(rows, 11)), "y": rng.normal(size=rows), "g": 1.0 * rng.integers(0, 7, rows)}
    text = "b[11] ~ normal(0, 1); s ~ half_normal(1); a[g] ~ normal(0, 1); e = tanh(X @ b * s + a[g])"
    model = model_of([text, "y ~ student_t(4, e - mean(e), s)"], data)
    assert_evaluators_agree(model, point := rng.normal(0, 0.3, model.dimension), width)
    density, is_over = density_of(model, width=width), np.zeros(1, np.int64)
    assert bool(density.assist) == (rows > 10_000)
    points, never = point + rng.normal(0, 0.1, (100, len(point))), np.zeros(1, np.int64)
    alone = density.at_rows(points, never)
    with ThreadPoolExecutor(4) as pool:
        for _ in range(2 * bool(density.assist)):
            pool.submit(density.assist, is_over)
        together = list(pool.map(density.at_rows, [points] * 2, [never] * 2))
        is_over[0] = 1
    np.testing.assert_equal(together, [alone] * 2)


@pytest.mark.parametrize(
    "likelihood",
    [
        "share ~ beta(inv_logit(e) * s, s * (1 - inv_logit(e)))",
        "share ~ beta(s * exp(e), s)",
        "share ~ gamma(s * exp(e), rate=2 * s)",
        "k ~ negative_binomial(exp(e), s)",
        "k ~ beta_binomial(9, s * exp(e), s)",
    ],
)
def test_shortcuts_hold_or_give_way_at_every_size_of_shape(likelihood):
    rng = np.random.default_rng(0)
    data = {"x": rng.normal(size=1000), "share": rng.beta(3, 3, 1000), "k": 1.0 * rng.integers(0, 9, 1000)}
    model = model_of(f"b ~ normal(0, 1); s ~ log_flat(); e = b * x; {likelihood}", data)
    quick, general = CompiledFunction.with_gradient(model.unconstrained, model.log_density, "native"), density_of(model)
    assert quick.operations < general.operations
    for log_shape in np.linspace(-8, 40, 49):
        point = np.array([rng.normal(0, 0.3), log_shape])
        found, expected = (np.append(*each(point)) for each in (quick, general))
        np.testing.assert_allclose(found, expected, rtol=1e-11, atol=1e-7)


def test_lgamma_keeps_its_digits_beside_its_zeros():
    steps = np.append(2.0 ** -np.arange(6, 50), -(2.0 ** -np.arange(6, 50)))
    orders = np.arange(2, 12)
    at_one = -np.euler_gamma * steps + (special.zeta(orders) / orders * (-steps[:, None]) ** orders).sum(axis=1)
    x = placeholder(steps.shape)
    lgamma = CompiledFunction(x, constant(0), ew.lgamma(x), "native")
    np.testing.assert_allclose(lgamma(1 + steps)[1], at_one, rtol=2e-14)
    np.testing.assert_allclose(lgamma(2 + steps)[1], at_one + np.log1p(steps), rtol=2e-14)
