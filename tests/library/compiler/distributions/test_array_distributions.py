"""One table of tests for every distribution of vectors or matrices, or with such an argument."""

import numpy as np
import pytest
from scipy import stats

from bayesd.compiler.distributions import FAMILIES
from bayesd.compiler.distributions.base import JointDraws
from bayesd.compiler.distributions.supports import Counts
from bayesd.compiler.graph.node import constant
from tests.families import ARRAY, assert_follows, assert_normalised, example_of
from tests.modelling import assert_evaluators_agree, model_of, value_of

CONTINUOUS = [name for name in ARRAY if not FAMILIES[name].is_discrete]
WITHOUT_TWIN = ["lkj_corr"]
WITH_TWIN = [name for name in ARRAY if name not in WITHOUT_TWIN]
COUNTS = constant([4, 0, 3])


def distribution_of(name, **changes):
    arguments = {key: constant(value) for key, value in (example_of(name) | changes).items()}
    distribution = FAMILIES[name].bind([], arguments)
    return distribution.observing(COUNTS) if distribution.is_discrete and distribution.event_rank else distribution


def to_scipy(distribution):
    return distribution.scipy(*(node.value for node in distribution.nodes))


def draws_of(distribution, count):
    return distribution.draw(JointDraws(np.random.default_rng(0), count), distribution.smallest_shape)


@pytest.mark.parametrize("name", WITH_TWIN)
def test_the_density_matches_scipy(name):
    distribution = distribution_of(name)
    twin = to_scipy(distribution)
    expected = twin.logpmf if distribution.is_discrete else twin.logpdf
    draws = draws_of(distribution, 8)
    for x in draws:
        assert distribution.log_density_anywhere(constant(x)).value == pytest.approx(expected(x), rel=1e-11)
    if distribution.event_rank < 2:
        in_rows = distribution.log_density_anywhere(constant(draws)).value
        np.testing.assert_allclose(in_rows, [expected(x) for x in draws], rtol=1e-11)


@pytest.mark.parametrize("name", WITH_TWIN)
def test_draws_match_those_of_scipy_along_many_directions(name):
    distribution, rng, count = distribution_of(name), np.random.default_rng(1), 10_000
    ours = draws_of(distribution, count).reshape(count, -1)
    if name == "dirichlet_multinomial":  # SciPy has its density alone
        theirs = rng.multinomial(7, rng.dirichlet(distribution.alpha.value, count))
    else:
        theirs = to_scipy(distribution).rvs(size=count, random_state=rng).reshape(count, -1)
    for direction in [*np.eye(ours.shape[1]), *rng.normal(size=(5, ours.shape[1]))]:
        assert stats.ks_2samp(ours @ direction, theirs @ direction, method="asymp").pvalue > 1e-5


@pytest.mark.parametrize(
    ("name", "changes"),
    [(name, {}) for name in CONTINUOUS] + [("lkj_corr", {"size": n, "eta": 0.8}) for n in (2, 3, 4)],
)
def test_the_density_with_its_jacobian_adds_up_to_one(name, changes):
    model = model_of(f"x ~ {name}({', '.join(example_of(name))})", example_of(name) | changes)
    draws = draws_of(distribution_of(name, **changes), 2000)
    free = model.to_unconstrained([draws])
    np.testing.assert_allclose(model.evaluate([model.parameters[0].node], free)[0], draws, atol=1e-9)
    assert_normalised(model, free)


@pytest.mark.parametrize(("size", "eta"), [(2, 1), (3, 0.6), (5, 2.5)])
def test_each_lkj_correlation_has_its_beta_law(size, eta):
    draws = draws_of(distribution_of("lkj_corr", size=size, eta=eta), 10_000)
    distribution = stats.beta(eta - 1 + size / 2, eta - 1 + size / 2, -1, 2)
    for row, column in zip(*np.tril_indices(size, -1), strict=True):
        assert_follows(draws[:, row, column], distribution.cdf, np.linspace(-0.8, 0.8, 9))


def test_the_lkj_density_is_a_power_of_the_determinant():
    distribution = distribution_of("lkj_corr", size=4, eta=2.5)
    draws = draws_of(distribution, 5)
    densities = [distribution.log_density(constant(x)).value for x in draws]
    assert np.ptp(densities - 1.5 * np.linalg.slogdet(draws)[1]) < 1e-11


@pytest.mark.parametrize("name", ARRAY)
def test_gradients_in_the_value_and_in_every_argument(name):
    distribution = distribution_of(name)
    data, lines, arguments = example_of(name), [], []
    for key, declared in distribution.arguments.items():
        # Each of these forms keeps the argument valid while all of its elements move.
        change = f"`change of {key}`"
        if isinstance(declared.domain, Counts):
            arguments.append(key)
        elif declared.rank == 2:
            size = len(data[key])
            lines.append(f"{change}[{size}, {size}] ~ normal(0, 1)")
            arguments.append(f"{key} + {change} @ transpose({change})")
        elif declared.rank == 1:
            lines.append(f"{change}[{len(data[key])}] ~ normal(0, 1)")
            arguments.append(f"{key} + {change} / 9" if key == "cutpoints" else f"softmax({change}) * sum({key})")
        else:
            lines.append(f"{change} ~ normal(0, 1)")
            arguments.append(f"{key} + exp({change})")
    if distribution.is_discrete:
        data["x"] = draws_of(distribution, 3).tolist()
    model = model_of([*lines, f"x ~ {name}({', '.join(arguments)})"], data)
    assert_evaluators_agree(model, np.random.default_rng(0).normal(0, 0.5, model.dimension))


@pytest.mark.parametrize("form", ["precision=solve(cov, eye(3))", "cholesky=cholesky(cov)"])
def test_other_forms_of_a_covariance_give_the_same_distribution(form):
    data, twin = example_of("multi_normal"), to_scipy(distribution_of("multi_normal"))
    assert value_of(f"log_density(multi_normal(mu, {form}), [1, 2, 0])", **data) == pytest.approx(
        twin.logpdf([1, 2, 0])
    )
    (parameter,) = model_of(f"x ~ multi_normal(mu, {form})", data).parameters
    white = np.linalg.solve(np.linalg.cholesky(twin.cov), (draws_of(parameter.distribution, 10_000) - twin.mean).T)
    np.testing.assert_allclose(white @ white.T / 10_000, np.eye(3), atol=4.5 * np.sqrt(2 / 10_000))


def test_the_tails_of_categorical():
    p, x = [0.2, 0.5, 0.3], [-1, 0, 1.5, 2]
    np.testing.assert_allclose(np.exp(value_of("log_cdf(categorical(p), x)", p=p, x=x)), [0, 0.2, 0.7, 1])
    np.testing.assert_allclose(np.exp(value_of("log_sf(categorical(p), x)", p=p, x=x)), [1, 0.8, 0.3, 0])
