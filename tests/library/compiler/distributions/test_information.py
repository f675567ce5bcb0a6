"""Every family's expected information, against the variance of its score."""

import numpy as np
import pytest
from scipy import stats

from bayesd.compiler.distributions import FAMILIES
from bayesd.compiler.distributions.base import JointDraws
from bayesd.compiler.graph.program import Program
from bayesd.compiler.graph.reductions import total
from bayesd.core.errors import InputError
from bayesd.entry_points.forecast import forecast, model_to_forecast
from bayesd.inference.gaussian.fiducial import Fiducial
from bayesd.inference.gaussian.schema import FisherRequest
from tests.families import ARRAY, SCALAR, example_of

BOUNDS = {"lower", "upper", "minimum", "n", "size"}
ONLY_BOUNDS = ["uniform", "log_uniform", "discrete_uniform"]


def request_for(statement, fiducial, **data):
    return FisherRequest(model=[*(f"{name} ~ flat()" for name in fiducial), statement], fiducial=fiducial, data=data)


def moving_call(name):
    """Each argument moves with a parameter of its own, and all with one more, which tests the cross terms."""
    written, fiducial = [], {"every": 0.0}
    for key, example in example_of(name).items():
        if key in BOUNDS:
            written.append(str(example))
            continue
        fiducial[f"by_{key}"] = 0.0
        bend = {0: 1, 1: [1, -0.4, -0.6], 2: [[1, 0.3, 0], [0.3, -0.5, 0.2], [0, 0.2, 2]]}[np.ndim(example)]
        written.append(f"{example} + (by_{key} + every) * {bend}")
    return f"{name}({', '.join(written)})", fiducial


def assert_is_variance_of_score(request):
    point = Fiducial(request, model_to_forecast(request))
    (term,) = point.model.likelihoods
    known = {parameter.node: values[None] for parameter, values in point.values.items()}
    draws = term.distribution.draw(JointDraws(np.random.default_rng(3), 10_000, known), term.value.shape)
    x = term.value
    program = Program([point.offset, x], point.place([total(term.distribution.log_density(x))]))
    steps = 1e-5 * np.eye(len(point.names))
    scores = np.array([program.batch(step, draws)[0] - program.batch(-step, draws)[0] for step in steps]) / 2e-5
    products = scores[:, None] * scores
    assert (np.abs(forecast(request).fisher - products.mean(axis=-1)) <= 4.5 * stats.sem(products, axis=-1)).all()


@pytest.mark.parametrize("name", [name for name in ARRAY if not FAMILIES[name].needs_observed_total])
def test_arrays(name):
    call, fiducial = moving_call(name)
    left = {"categorical": "y[4]", "dirichlet": "y[2, 3]", "multi_normal": "y[2, 3]", "multi_student_t": "y[2, 3]"}
    assert_is_variance_of_score(request_for(f"{left.get(name, 'y')} ~ {call}", fiducial))


@pytest.mark.parametrize(
    "statement",
    [
        "y[3] ~ ordered(normal(a, b))",
        "y ~ multi_normal([a, b], precision=[[2, a], [a, b]])",
        "y ~ multi_normal(a, cholesky=[[2, 0], [a, b]])",
        "y[2] ~ bernoulli(logit=a * b)",
        "y ~ negative_binomial(a, 2)",
    ],
)
def test_other_forms(statement):
    assert_is_variance_of_score(request_for(statement, {"a": 0.4, "b": 1.3}))


def test_multinomial_takes_its_totals_from_the_data():
    request = request_for("y ~ multinomial([p, 1 - p])", {"p": 0.2}, y=[[3, 7], [20, 0]])
    assert forecast(request).fisher[0][0] == pytest.approx(30 / 0.16)
    with pytest.raises(InputError, match="totals"):
        forecast(request_for("y ~ multinomial([p, 1 - p])", {"p": 0.2}))


def by_scipy(name, arguments, lower=-np.inf, upper=np.inf):
    """The covariance of the score in the arguments that are no bounds, by differences of SciPy's density."""
    family, moving = FAMILIES[name], [key for key in arguments if key not in BOUNDS]

    def log_density(x, **changes):
        frozen = family.scipy(None, **arguments | changes)
        return frozen.logpmf(x) if family.is_discrete else frozen.logpdf(x)

    frozen = family.scipy(None, **arguments)
    if family.is_discrete:
        x = np.arange(
            max(lower, frozen.ppf(1e-15)), min(upper, frozen.mean() + 45 * frozen.std(), frozen.support()[1]) + 1
        )
        weights = frozen.pmf(x)
    else:
        tails = np.geomspace(1e-11, 0.5, 30)
        edges = np.unique(np.append(frozen.ppf(tails), frozen.isf(tails)).clip(lower, upper))
        shares, widths = np.polynomial.legendre.leggauss(12)
        x = (edges[:-1, None] + np.diff(edges)[:, None] * (shares + 1) / 2).ravel()
        weights = (np.diff(edges)[:, None] * widths).ravel() * frozen.pdf(x)
    scores = []
    for key in moving:
        step = 1e-5 * arguments[key]
        up, down = (log_density(x, **{key: arguments[key] + sign * step}) for sign in (1, -1))
        scores.append((up - down) / (2 * step))
    return np.atleast_2d(np.cov(scores, aweights=weights, bias=True))


def assert_agrees(name, arguments, **bounds):
    call = f"{name}({', '.join(str(value) if key in BOUNDS else key for key, value in arguments.items())})"
    if bounds:
        call = f"truncated({call}, {', '.join(f'{key}={value}' for key, value in bounds.items())})"
    fisher = forecast(request_for(f"y ~ {call}", {k: v for k, v in arguments.items() if k not in BOUNDS})).fisher
    expected = by_scipy(name, arguments, **bounds)
    scales = np.sqrt(np.outer(expected.diagonal(), expected.diagonal()))
    np.testing.assert_allclose(fisher / scales, expected / scales, atol=2e-6, rtol=0)


def test_families_whose_location_is_also_a_bound():
    assert_is_variance_of_score(request_for("y ~ generalized_pareto(0, b, a)", {"a": 0.2, "b": 1.3}))
    assert_is_variance_of_score(request_for("y ~ von_mises(a, b)", {"a": 0.2, "b": 1.3}))


@pytest.mark.parametrize("name", sorted(set(SCALAR) - {*ONLY_BOUNDS, "generalized_pareto", "von_mises"}))
def test_single_numbers_whole_and_truncated(name):
    assert_agrees(name, example_of(name))
    assert_agrees(name, example_of(name), lower={"bernoulli": 0, "beta": 0.2, "laplace": -1}.get(name, 1))


def test_far_tails_and_counts_too_many_to_add():
    assert_agrees("normal", {"mu": 0.3, "sigma": 1.7}, lower=-5, upper=-3)
    assert_agrees("negative_binomial", {"mu": 2000.0, "phi": 0.7})
    assert_agrees("beta_binomial", {"n": 20_000, "a": 0.6, "b": 0.8})
    assert_agrees("poisson", {"rate": 1e5}, upper=100_100)


@pytest.mark.parametrize(
    "call",
    [
        *(f"{name}(1, a)" for name in ONLY_BOUNDS),
        "generalized_pareto(a, 1, 0.1)",
        "pareto(a, 2)",
        "truncated(normal(a, 1), lower=a)",
    ],
)
def test_a_moving_bound_is_refused(call):
    with pytest.raises(InputError, match=r"bound .* depends on parameters"):
        forecast(request_for(f"y ~ {call}", {"a": 2}))
