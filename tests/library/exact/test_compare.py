import numpy as np
import pytest
from scipy import special, stats

from bayesd.exact.conjugate import compare

JEFFREYS = {"type": "beta", "a": 0.5, "b": 0.5}


def run(family, *arms, **rest):
    request = getattr(compare, f"{family.title()}Arms")
    body = {"arms": {str(i): arm for i, arm in enumerate(arms)}, **rest}
    result = getattr(compare, f"compare_{family}")(request.model_validate(body))
    return list(result.arms.values()), [warning.code for warning in result.warnings]


def trials(successes, count):
    return {"successes": successes, "trials": count}


@pytest.mark.parametrize("counts", [(30, 45), (0, 3), (4, 0), (10**6, 10**6 + 2000), (900, 300), (2, 10**5)])
def test_a_ratio_of_rates_is_beta_prime(counts):
    (_, arm), _ = run("poisson", *({"count": count, "exposure": 2} for count in counts), control="0")
    ratio = stats.betaprime(counts[1] + 0.5, counts[0] + 0.5)
    assert arm.probability_best == pytest.approx(ratio.sf(1), rel=1e-6, abs=0)
    assert ratio.cdf(np.add(arm.lift.interval, 1)) == pytest.approx([0.025, 0.975], abs=1e-6)
    assert np.diff(ratio.cdf(np.add(arm.lift.hdi[0], 1))) == pytest.approx(0.95, abs=1e-6)
    assert arm.lift.mean == (pytest.approx(ratio.mean() - 1) if counts[0] else None)


def test_normal_arms_near_a_billion():
    arms = ({"n": 8, "mean": 1e9 + shift} for shift in (0, 1))
    (_, arm), _ = run("normal", *arms, sigma=2, control="0", rope=[0, 2], lower_is_better=True)
    assert arm.probability_beats_control == pytest.approx(special.ndtr(-1))
    assert arm.probability_in_rope == pytest.approx(1 - 2 * special.ndtr(-1))
    assert arm.expected_loss == pytest.approx(stats.norm.pdf(1) + special.ndtr(1))
    assert arm.difference.hdi == [pytest.approx(stats.norm.interval(0.95, 1))]


@pytest.mark.parametrize(
    ("family", "arms", "prior", "distributions"),
    [
        ("binomial", [trials(2, 2), trials(90, 100)], None, [stats.beta(3, 1), stats.beta(91, 11)]),
        ("binomial", [trials(0, 9), trials(0, 50)], JEFFREYS, [stats.beta(0.5, 9.5), stats.beta(0.5, 50.5)]),
        ("binomial", [trials(9, 9), trials(0, 5)], JEFFREYS, [stats.beta(9.5, 0.5), stats.beta(0.5, 5.5)]),
        ("binomial", [trials(0, 0), trials(0, 0)], None, [stats.uniform(), stats.uniform()]),
        ("binomial", [trials(10**9, 10**10), trials(0, 0)], JEFFREYS, [stats.beta(1e9, 9e9), stats.beta(0.5, 0.5)]),
        (
            "normal",
            [{"n": 9, "mean": 0.2, "sd": 3}, {"n": 4, "mean": 9, "sd": 2}],
            None,
            [stats.t(8, 0.2), stats.t(3, 9)],
        ),
    ],
)
def test_contrasts_match_draws(family, arms, prior, distributions):
    (_, arm), _ = run(family, *arms, prior=prior, control="0")
    size = 400_000
    control, other = (distribution.rvs(size, random_state=seed) for seed, distribution in enumerate(distributions))
    loss = np.maximum(control - other, 0)
    assert arm.expected_loss == pytest.approx(loss.mean(), abs=4 * loss.std() / np.sqrt(size))
    for summary, draws in ((arm.difference, other - control), (arm.lift, other / control - 1)):
        for p, pieces in ((0.95, [summary.interval]), (0.95, summary.hdi), (0.5, [(-np.inf, summary.median)])):
            inside = sum(np.mean((low <= draws) & (draws <= high)) for low, high in pieces)
            assert inside == pytest.approx(p, abs=4 * np.sqrt(p * (1 - p) / size))
        assert np.diff(summary.hdi).sum() <= np.diff(summary.interval)[0] * (1 + 1e-6)
        assert any(low <= summary.mode <= high for low, high in summary.hdi)


@pytest.mark.parametrize("sigma", [None, 2])
@pytest.mark.parametrize(("control", "mean"), [(-8, -6), (-8, -9), (-8, 3), (8, -3), (-0.3, 1), (-2, 0)])
def test_lift_has_the_sign_of_the_difference(control, mean, sigma):
    arms = ({"n": 16, "mean": each, "sd": 2} for each in (control, mean))
    (_, arm), codes = run("normal", *arms, sigma=sigma, control="0")
    noise, size = stats.norm(0, 0.5) if sigma else stats.t(15, 0, 0.5), 200_000
    x, y = np.array([[control], [mean]]) + noise.rvs((2, size), random_state=0)
    draws = np.sign(control) * (y / x - 1)
    for p, pieces in ((0.95, [arm.lift.interval]), (0.95, arm.lift.hdi), (0.5, [(-np.inf, arm.lift.median)])):
        inside = sum(np.mean((low <= draws) & (draws <= high)) for low, high in pieces)
        assert inside == pytest.approx(p, abs=4 * np.sqrt(p * (1 - p) / size))
    assert np.sign(arm.lift.median) == np.sign(arm.lift.mode) == np.sign(mean - control)
    assert codes == (["unstable_lift"] if abs(control) < 1 else [])


def test_a_u_shaped_difference_comes_in_pieces():
    (_, arm), _ = run("binomial", trials(10**9, 10**10), trials(0, 0), prior=JEFFREYS, control="0")
    gap = stats.beta.ppf([0.475, 0.525], 0.5, 0.5) - 0.1
    assert np.ravel(arm.difference.hdi) == pytest.approx([-0.1, *gap, 0.9], abs=2e-3)


def test_a_hundred_equal_arms():
    arms, _ = run("binomial", *[trials(0, 0)] * 100)
    assert [arm.probability_best for arm in arms] == pytest.approx([0.01] * 100)
    assert arms[0].expected_loss == pytest.approx(100 / 101 - 0.5)


@pytest.mark.parametrize(("size", "codes"), [(2050, []), (2400, ["sample_ratio"])])
def test_sample_ratio(size, codes):
    assert run("binomial", trials(5, 1000), trials(9, size), allocation={"0": 1, "1": 2})[1] == codes
