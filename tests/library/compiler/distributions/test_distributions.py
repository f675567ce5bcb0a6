"""One table of tests for every distribution of numbers: each is tested by being registered."""

import contextlib

import numpy as np
import pytest
from scipy import stats
from scipy.integrate import tanhsinh
from scipy.special import expit, log_expit, logsumexp

from bayesd.compiler.distributions import FAMILIES
from bayesd.compiler.distributions.base import JointDraws
from bayesd.compiler.distributions.supports import NON_NEGATIVE, POSITIVE, Counts
from bayesd.compiler.graph.gradient import gradient
from bayesd.compiler.graph.layout import gather
from bayesd.compiler.graph.node import constant, placeholder
from bayesd.compiler.graph.reductions import total
from bayesd.compiler.native.function import CompiledFunction
from bayesd.core.errors import InputError
from tests.families import SCALAR, assert_follows, example_of
from tests.modelling import differences, value_of

LEVELS = np.array([1e-6, 0.01, 0.2, 0.45, 0.7, 0.99, 1 - 1e-6])
METHODS = ["log_density_anywhere", "log_cdf", "log_sf"]


class Case:
    """A family at some arguments, beside its twin in SciPy."""

    def __init__(self, name, **changes):
        self.values = example_of(name) | changes
        self.ours = FAMILIES[name].bind([], {key: constant(value) for key, value in self.values.items()})
        self.twin = self.ours.scipy(*(node.value for node in self.ours.nodes))
        self.label = " ".join([name, *(f"{key}={value:g}" for key, value in changes.items())])
        self.is_discrete = self.ours.is_discrete

    def at(self, method, x):
        return np.broadcast_to(getattr(self.ours, method)(constant(x)).value, np.shape(x)).copy()

    def log_mass(self, x, end):
        """Between x and an end of the support, by summing the density in logs: so it cannot underflow."""
        if self.is_discrete:
            counts = np.arange(x + 1) if end <= x else np.arange(x + 1, min(end, x + 40_000) + 1)
            return logsumexp(self.at("log_density_anywhere", counts))
        if np.isfinite(end) and self.at("log_density_anywhere", end) == np.inf:  # numbers are too coarse near a pole
            return self.twin.logcdf(x) if end < x else self.twin.logsf(x)
        step = 0.125
        v = np.arange(-690, 690, step)
        if np.isinf(end):
            points, log_weights = x + np.sign(end) * np.exp(v), v
        else:
            points, log_weights = end + (x - end) * expit(v), np.log(abs(x - end)) + log_expit(v) + log_expit(-v)
        terms = self.at("log_density_anywhere", points) + log_weights
        return logsumexp(terms[np.isfinite(terms)]) + np.log(step)

    def far_points(self, end, direction):
        middle, spread = self.twin.median(), np.ptp(self.twin.ppf([0.1, 0.9]))
        if self.is_discrete:
            return [end - (direction > 0)] if np.isfinite(end) else np.round(middle + (spread + 1) * np.array([9, 2e3]))
        if np.isinf(end):
            return middle + direction * spread * np.array([5, 20, 1e3, 1e6, 1e20, 1e70])
        return end + (middle - end) * np.array([1e-2, 1e-8, 1e-30, 1e-150] if end == 0 else [1e-2])


def variations(name):
    """The example, and then each positive argument made small and large."""
    yield Case(name)
    for key, declared in FAMILIES[name].arguments.items():
        for factor in (0.3, 25) if declared.domain in (POSITIVE, NON_NEGATIVE) else ():
            with contextlib.suppress(InputError):
                yield Case(name, **{key: declared.example * factor})


CASES = [case for name in SCALAR for case in variations(name)] + [
    Case("gamma", shape=1e4),
    Case("poisson", rate=1e4),
    Case("binomial", n=10_000),
    Case("negative_binomial", phi=1e5),
    Case("student_t", nu=1e5),
    Case("beta", a=3e3, b=5e3),
]
every_case = pytest.mark.parametrize("case", CASES, ids=lambda case: case.label)


@every_case
def test_density_and_both_tails_match_scipy(case):
    x = case.twin.ppf(LEVELS)
    log_density = case.twin.logpmf if case.is_discrete else case.twin.logpdf
    for method, expected in zip(METHODS, (log_density, case.twin.logcdf, case.twin.logsf), strict=True):
        np.testing.assert_allclose(case.at(method, x), expected(x), rtol=1e-8, atol=1e-10, err_msg=method)


@pytest.mark.parametrize("name", SCALAR)
def test_the_density_adds_up_to_one(name):
    case = Case(name)
    lower, upper = case.twin.support()
    if case.is_discrete:
        mass = logsumexp(case.at("log_density_anywhere", np.arange(1000)))
    else:
        mass = tanhsinh(
            lambda x: case.at("log_density_anywhere", x),
            [lower, case.twin.median()],
            [case.twin.median(), upper],
            log=True,
        ).integral
    assert abs(logsumexp(mass)) < 1e-9


@every_case
def test_tails_hold_where_the_probability_underflows(case):
    for end, direction, small, large in zip(case.twin.support(), (-1, 1), METHODS[1:], METHODS[:0:-1], strict=True):
        x = np.array(case.far_points(end, direction), float)
        expected = np.array([case.log_mass(point, end) for point in x])
        np.testing.assert_allclose(case.at(small, x), expected, rtol=1e-9, atol=1e-9, err_msg=small)
        np.testing.assert_allclose(case.at(large, x), np.log1p(-np.exp(expected)), 1e-7, 1e-14, err_msg=large)
        assert (case.at(large, x) <= 0).all()


@pytest.mark.parametrize("name", SCALAR)
def test_outside_the_support_there_is_no_probability(name):
    case = Case(name)
    lower, upper = case.twin.support()
    x = np.array([-np.inf, lower - 0.5, upper + 0.5, np.inf])
    np.testing.assert_array_equal(case.at("log_cdf", x), [-np.inf, -np.inf, 0, 0])
    np.testing.assert_array_equal(case.at("log_sf", x), [0, 0, -np.inf, -np.inf])
    assert all(case.at("log_density_anywhere", point) == -np.inf for point in x[np.isfinite(x)])
    if case.is_discrete:
        assert case.at("log_density_anywhere", 0.5) == -np.inf
        assert case.at("log_cdf", 0.5) == case.at("log_cdf", 0)


@every_case
def test_draws_follow_the_distribution(case):
    draws = case.ours.draw(JointDraws(np.random.default_rng(0), 10_000), (2,))
    assert draws.shape == (10_000, 2)
    assert_follows(draws.ravel(), case.twin.cdf, case.twin.ppf(np.linspace(0.02, 0.98, 25)))
    assert abs(stats.spearmanr(draws).statistic) < 0.045


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("name", SCALAR)
def test_gradients_match_differences_on_both_evaluators(name, method):
    case = Case(name)
    ends = zip(case.twin.support(), (-1, 1), strict=True)
    far = [case.far_points(end, direction)[:3][-1] for end, direction in ends]
    x = np.append(case.twin.ppf(LEVELS[1:-1]), far)
    x = x[np.isfinite(case.at(method, x))]
    varied = {key: v for key, v in case.values.items() if not isinstance(case.ours.arguments[key].domain, Counts)}
    varied |= {} if case.is_discrete else {"x": x}
    # Every point has arguments of its own, varied in proportion, so that no large term hides a small one.
    change = placeholder((len(varied) * len(x),))
    rows = np.arange(change.size).reshape(-1, len(x))
    nodes = {key: constant(value) for key, value in (case.values | {"x": x}).items()}
    nodes |= {key: nodes[key] * (1 + gather(change, row)) for key, row in zip(varied, rows, strict=True)}
    at, values = nodes.pop("x"), case.at(method, x)
    weights = 1 / (1 + abs(values))
    result = total(getattr(FAMILIES[name](**nodes), method)(at) * weights)
    origin, slope = np.zeros(change.size), gradient(result, change)
    native, numpy = (CompiledFunction(change, result, slope, engine) for engine in ("native", "numpy"))
    expected = differences(lambda point: native(point)[0], origin, 2e-5)
    for value, found in (native(origin), numpy(origin)):
        assert value == pytest.approx(values @ weights, rel=1e-11)
        np.testing.assert_allclose(found, expected, rtol=1e-6, atol=1e-8)


@pytest.mark.parametrize(
    ("named", "plain"),
    [
        ("exponential(scale=4)", "exponential(0.25)"),
        ("gamma(3, scale=4)", "gamma(3, 0.25)"),
        ("bernoulli(logit=log(3))", "bernoulli(0.75)"),
        ("binomial(5, logit=log(3))", "binomial(5, 0.75)"),
        ("poisson(log_rate=log(3))", "poisson(3)"),
    ],
)
def test_an_alternative_argument_gives_the_same_distribution(named, plain):
    for function in ("log_density", "log_cdf", "log_sf"):
        np.testing.assert_allclose(*(value_of(f"{function}({text}, [0, 1, 3])") for text in (named, plain)))


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("log_sf(beta(0.01, 1), 1e-20)", np.log1p(-(1e-20**0.01))),
        ("log_cdf(negative_binomial(30, 1e15), 4)", stats.poisson.logcdf(4, 30)),
        ("log_cdf(student_t(1e15, 0, 1), -3)", stats.norm.logcdf(-3)),
        ("log_cdf(student_t(1, 0, 1), -1e200)", -np.log(np.pi * 1e200)),
        ("log_sf(binomial(5, 0), 2)", -np.inf),
        ("log_cdf(negative_binomial(0, 2), 2)", 0),
    ],
)
def test_tails_at_extreme_arguments_reach_their_limits(expression, expected):
    assert value_of(expression) == pytest.approx(expected, rel=1e-10)
