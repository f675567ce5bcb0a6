import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from bayesd.core.errors import InputError
from bayesd.exact.conjugate import multivariate, normal, proportions, rates, regression
from bayesd.exact.univariate import closed_forms

FAMILIES = {
    "binomial": (proportions.update_binomial, proportions.BinomialRequest),
    "multinomial": (proportions.update_multinomial, proportions.MultinomialRequest),
    "poisson": (rates.update_poisson, rates.PoissonRequest),
    "exponential": (rates.update_exponential, rates.ExponentialRequest),
    "normal": (normal.update_normal, normal.NormalRequest),
    "multivariate": (multivariate.update_multivariate, multivariate.MultivariateRequest),
    "regression": (regression.update_regression, regression.RegressionRequest),
}
SCALE = [[2, 0.3], [0.3, 1]]
REAL = st.floats(-50, 50)
PAIR = st.lists(REAL, min_size=2, max_size=2)
PROPER = [
    ("binomial", {"type": "beta", "a": 0.5, "b": 2}, {}, st.integers(0, 1)),
    ("multinomial", {"type": "dirichlet", "alpha": [1, 0.5, 3]}, {}, st.integers(0, 2)),
    ("multinomial", {"type": "dirichlet", "alpha": {"a": 1, "b": 2}}, {}, st.sampled_from("ab")),
    ("poisson", {"type": "gamma", "shape": 0.5, "scale": 2}, {}, st.integers(0, 10**6)),
    ("exponential", {"type": "gamma", "shape": 2, "rate": 3}, {}, st.floats(0, 100)),
    ("normal", {"type": "normal", "mu": 1, "sigma": 3}, {"sigma": 2}, REAL),
    ("normal", {"type": "normal_gamma", "mu": 1, "lambda": 2, "alpha": 3, "beta": 4}, {}, REAL),
    ("multivariate", {"type": "inv_wishart", "nu": 4, "scale": SCALE}, {"mu": [0, 1]}, PAIR),
    ("multivariate", {"type": "normal_inv_wishart", "mu": 0, "lambda": 2, "nu": 4, "scale": SCALE}, {}, PAIR),
    ("regression", {"type": "multi_normal_gamma", "mu": [1, 2], "precision": SCALE, "alpha": 2, "beta": 3}, {}, PAIR),
]


def update(family, data, **rest):
    function, request = FAMILIES[family]
    return function(request.model_validate({"data": data, **rest})).model_dump()


def numbers(posterior):
    parts = [part for name, part in posterior.items() if name != "type"]
    return np.concatenate([np.ravel(list(part.values()) if isinstance(part, dict) else part) for part in parts])


@pytest.mark.parametrize(("family", "prior", "known", "value"), PROPER)
@settings(max_examples=10, deadline=None, derandomize=True)
@given(source=st.data())
def test_batches_equal_one_update(family, prior, known, value, source):
    def after(values, prior):
        if family == "regression":
            return update(family, {"x": [[1, x] for x, _ in values], "y": [y for _, y in values]}, prior=prior)
        return update(family, {"values": values}, prior=prior, **known)

    early, late = (source.draw(st.lists(value, max_size=6)) for _ in range(2))
    first, whole = after(early, prior), after(early + late, prior)
    second = after(late, first["posterior"])
    assert numbers(second["posterior"]) == pytest.approx(numbers(whole["posterior"]), rel=1e-9, abs=1e-9)
    assert first["log_evidence"] + second["log_evidence"] == pytest.approx(whole["log_evidence"], rel=1e-9, abs=1e-8)


@pytest.mark.parametrize(
    ("distribution", "reference"),
    [
        (closed_forms.ExactBeta(91, 11), stats.beta(91, 11)),
        (closed_forms.ExactBeta(0.5, 0.7), stats.beta(0.5, 0.7)),
        (closed_forms.ExactGamma(2.5, 4), stats.gamma(2.5, scale=0.25)),
        (closed_forms.ExactGamma(2e6, 1), stats.gamma(2e6)),
        (closed_forms.ExactInverseGamma(3, 2), stats.invgamma(3, scale=2)),
        (closed_forms.Sigma(3, 4), stats.gengamma(3, -2, scale=2)),
        (closed_forms.ExactStudentT(4, 1, 2), stats.t(4, 1, 2)),
        (closed_forms.Lomax(3, 2), stats.lomax(3, scale=2)),
    ],
)
def test_summaries_match_scipy(distribution, reference):
    summary = distribution.summary(0.9)
    assert [summary.mean, summary.sd, summary.median] == pytest.approx(
        [reference.mean(), reference.std(), reference.median()]
    )
    assert summary.interval == pytest.approx(reference.interval(0.9))
    assert np.diff(reference.cdf(summary.hdi)).sum() == pytest.approx(0.9)
    inner = [end for piece in summary.hdi for end in piece if end not in distribution.bounds]
    assert reference.pdf(inner) == pytest.approx(np.exp(distribution.log_pdf(inner[0])), rel=1e-5)


@pytest.mark.parametrize(
    ("family", "data", "prior", "expected"),
    [
        ("binomial", {"successes": 3 * 10**9, "trials": 10**10}, None, -np.log(10**10 + 1)),
        (
            "multinomial",
            {"counts": [3, 0, 5]},
            {"type": "dirichlet", "alpha": [1, 2, 3]},
            stats.dirichlet_multinomial.logpmf([3, 0, 5], [1, 2, 3], 8),
        ),
        (
            "poisson",
            {"count": 7, "exposure": 2},
            {"type": "gamma", "shape": 3, "rate": 2},
            stats.nbinom.logpmf(7, 3, 0.5),
        ),
        (
            "exponential",
            {"values": [1.5]},
            {"type": "gamma", "shape": 3, "rate": 2},
            stats.lomax.logpdf(1.5, 3, scale=2),
        ),
        (
            "multivariate",
            {"values": [[1, 2]]},
            PROPER[8][1],
            stats.multivariate_t.logpdf([1, 2], [0, 0], np.array(SCALE) / 2, 3),
        ),
        ("regression", {"x": [[1, 0]], "y": [3]}, PROPER[9][1], stats.t.logpdf(3, 4, 1, np.sqrt(1.5 * (1 + 1 / 1.91)))),
    ],
)
def test_evidence(family, data, prior, expected):
    assert update(family, data, prior=prior)["log_evidence"] == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize(("count", "exposure"), [(0, 3), (12, 4), (5000, 0.5)])
def test_the_next_count_is_negative_binomial(count, exposure):
    predictive = update("poisson", {"count": count, "exposure": exposure})["predictive"]
    reference = stats.nbinom(count + 0.5, exposure / (1 + exposure))
    masses = reference.pmf(np.arange(20_000))
    order = np.argsort(-masses)
    densest = order[: np.searchsorted(np.cumsum(masses[order]), 0.95) + 1]
    assert predictive["interval"] == reference.interval(0.95)
    assert predictive["hdi"] == [(densest.min(), densest.max())]
    assert masses[int(predictive["mode"])] == pytest.approx(masses.max(), rel=1e-12)  # two counts may tie


def test_a_covariance_matches_draws():
    summary = update("multivariate", {"values": []}, mu=0, prior={"type": "inv_wishart", "nu": 12, "scale": SCALE})[
        "parameters"
    ]["cov[0,1]"]
    draws = np.linalg.inv(stats.wishart.rvs(12, np.linalg.inv(SCALE), size=20_000, random_state=0))[:, 0, 1]
    assert [summary["mean"], summary["sd"] ** 2] == pytest.approx([0.3 / 9, (11 * 0.09 + 9 * 2) / (10 * 81 * 7)])
    for p, point in zip((0.025, 0.5, 0.975), sorted([*summary["interval"], summary["median"]]), strict=True):
        assert np.mean(draws < point) == pytest.approx(p, abs=4 * np.sqrt(p * (1 - p) / len(draws)))


def test_a_predictor_far_from_zero_survives_batches():
    x, y = np.arange(10.0), [1.1, 2.9, 5.2, 6.8, 9.3, 10.9, 13.0, 15.4, 16.7, 19.1]
    rows, line = [[1, 1e9 + value] for value in x], stats.linregress(x, y)
    first = update("regression", {"x": rows[:5], "y": y[:5]})
    slope = update("regression", {"x": rows[5:], "y": y[5:]}, prior=first["posterior"])["parameters"]["beta[1]"]
    assert slope["interval"] == pytest.approx(stats.t.interval(0.95, 8, line.slope, line.stderr), rel=1e-6)


@pytest.mark.parametrize(
    ("family", "data"),
    [
        ("exponential", {"events": 0, "total_time": 5}),
        ("normal", {"values": [1]}),
        ("normal", {"values": [0.1, 0.1, 0.1]}),
        ("multivariate", {"values": [[1, 2], [2, 4], [4, 8], [5, 10]]}),
        ("regression", {"x": [[1, 2], [2, 4], [3, 6]], "y": [1, 2, 4]}),
        ("regression", {"x": [[1, 0], [1, 1], [1, 2]], "y": [1, 3, 5]}),
    ],
)
def test_an_improper_posterior_is_refused(family, data):
    with pytest.raises(InputError, match="improper"):
        update(family, data)
