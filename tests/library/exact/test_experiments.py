"""Experiments from sums, revenue and rankings, against simulation and least squares."""

import numpy as np
import pytest
from pydantic import ValidationError
from scipy import optimize, special, stats

from bayesd.core.errors import InputError
from bayesd.exact.conjugate import compare, items
from bayesd.exact.conjugate.contrasts import Difference, Ratio
from bayesd.exact.conjugate.tables import tabulate
from bayesd.exact.univariate.closed_forms import ExactBeta, ExactGamma, ExactStudentT
from tests.modelling import codes


def sums(y, **second):
    others = {name: {"sum": x.sum(), "sum_squares": x @ x, "sum_products": x @ y} for name, x in second.items()}
    return {"n": len(y), "sum": y.sum(), "sum_squares": y @ y, **others}


def normal(a, b, **options):
    return compare.compare_normal(
        compare.NormalArms(arms={"a": a, "b": b} | options.pop("more", {}), control="a", **options)
    )


def revenue(a, b):
    return compare.compare_revenue(compare.RevenueArms(arms={"a": a, "b": b}, control="a"))


def assert_covers(intervals, truths, level=0.95):
    low, high = np.transpose(intervals)
    assert abs(np.mean((low < truths) & (truths < high)) - level) < 3.5 * np.sqrt(level * (1 - level) / len(low))


@pytest.mark.parametrize("seed", range(24))
def test_the_series_gives_the_summary_that_quadrature_does(seed):
    rng = np.random.default_rng(seed)
    distributions = [
        lambda: ExactBeta(*10 ** rng.uniform(0.7, 4, 2)),
        lambda: ExactGamma(10 ** rng.uniform(0.7, 4), rng.uniform(1, 50)),
        lambda: ExactStudentT(10 ** rng.uniform(1.3, 4), rng.uniform(30, 50), rng.uniform(0.1, 1)),
    ]
    y, x = distributions[seed % 3](), distributions[seed % 3]()
    for kind in (Difference, Ratio):
        quick, slow = (kind(y, x, tabulate(y), tabulate(x)) for _ in range(2))
        slow.is_smooth = False
        found, expected = (
            [own.median, *own.interval, *own.hdi[0], own.mode] for own in (quick.summary(0.9), slow.summary(0.9))
        )
        assert found == pytest.approx(expected, abs=1e-4 * (expected[2] - expected[1]))


def test_sums_give_what_the_values_do():
    a, b = np.random.default_rng(0).normal(5, 2, (2, 30))
    found, expected = (
        own.arms["b"].difference for own in (normal(sums(a), sums(b)), normal({"values": list(a)}, {"values": list(b)}))
    )
    assert found.interval == pytest.approx(expected.interval)


@pytest.mark.parametrize(("effect", "factor"), [(0, 1), (0.3, 1), (0, 1.5)])
def test_a_covariate_narrows_intervals_that_still_cover(effect, factor):
    rng, found, plain = np.random.default_rng(1), [], []
    for _ in range(600):
        x = rng.normal(10, 1, (2, 200))
        y = 0.8 * x * [[1], [factor]] + rng.normal(0, 0.6, (2, 200)) + [[0], [effect]]
        found.append(normal(*(sums(y[at], covariate=x[at]) for at in (0, 1))).arms["b"].difference)
        plain.append(np.sqrt(y.var(axis=1, ddof=1).sum() / 200))
    assert_covers([own.interval for own in found], effect + 8 * (factor - 1))
    if factor == 1:  # the correlation is 0.8
        assert np.mean([own.sd for own in found]) / np.mean(plain) == pytest.approx(0.6, abs=0.01)


@pytest.mark.parametrize(
    ("sizes", "added", "factor", "sign"),
    [((1700, 300), 10, 1, 1), ((300, 1700), 0, 1.5, 1), ((12, 12), 10, 1, 1), ((200, 200), -10, 1, -1)],
)
def test_intervals_cover_with_a_close_covariate_and_a_large_lift(sizes, added, factor, sign):
    """The correlation is 0.995, and the control's mean 20. A third arm has another slope."""
    rng, found = np.random.default_rng(1), []
    for _ in range(400):
        a, b, c = (rng.normal(20, 10, size) for size in (*sizes, 100))
        arms = [
            sums(sign * (y + rng.normal(size=len(x))), covariate=x)
            for x, y in ((a, a), (b, factor * b + added), (c, -c))
        ]
        found.append(normal(*arms[:2], more={"c": arms[2]}).arms)
    difference = sign * (20 * (factor - 1) + added)
    assert_covers([arms["b"].lift.interval for arms in found], difference / 20)
    assert_covers([arms["b"].difference.interval for arms in found], difference)
    assert_covers([arms["a"].posterior.location().interval(0.95) for arms in found], sign * 20)


def test_a_covariate_gives_the_lift_and_the_chances_of_the_joint_posterior():
    rng, size = np.random.default_rng(0), 400_000
    xs = [rng.normal(4, 10, count) for count in (3000, 600)]
    ys = [slope * x + added + rng.normal(size=len(x)) for x, slope, added in zip(xs, (1, 1.5), (0, -1.9), strict=True)]
    pooled = np.concatenate(xs)
    at = np.column_stack([np.ones(size), rng.normal(pooled.mean(), stats.sem(pooled), size)])
    lines = [
        rng.multivariate_normal(*np.polyfit(x, y, 1, cov=True), size)[:, ::-1] for x, y in zip(xs, ys, strict=True)
    ]
    a, b = ((at * line).sum(axis=1) for line in lines)
    found = normal(*(sums(y, covariate=x) for x, y in zip(xs, ys, strict=True))).arms["b"]
    shares = [np.mean(b / a - 1 < end) for end in (found.lift.median, *found.lift.interval)]
    assert shares == pytest.approx([0.5, 0.025, 0.975], abs=4 * 0.5 / np.sqrt(size))
    assert found.probability_best == pytest.approx(np.mean(b > a), abs=4 * 0.5 / np.sqrt(size))


def test_a_covariate_that_the_treatment_moved_draws_a_warning():
    x, noise = np.random.default_rng(2).normal(size=(2, 2, 500))
    arms = [sums(x[at] + at + noise[at], covariate=x[at] + at) for at in (0, 1)]
    assert "covariate_imbalance" in codes(normal(*arms))


@pytest.mark.parametrize("lift", [0, 0.1])
def test_the_interval_of_a_ratio_covers_though_users_differ(lift):
    rng, found = np.random.default_rng(3), []
    for _ in range(600):
        views = 1.0 + rng.negative_binomial(1, 0.1, (2, 500))
        clicks = 1.0 * rng.binomial(views.astype(int), rng.beta(1, 9, (2, 500)) * [[1], [1 + lift]])
        found.append(normal(*(sums(clicks[at], denominator=views[at]) for at in (0, 1))).arms["b"].lift.interval)
    assert_covers(found, lift)


@pytest.mark.parametrize(("old", "new", "sigma"), [(20, 40, 0.3), (50, 0, 0.3), (300, 320, 100), (300, 330, 0.02)])
def test_a_lift_prior_weighs_the_lifts_by_its_density(old, new, sigma):
    arms = {"a": {"successes": old, "trials": 1000}, "b": {"successes": new, "trials": 1000}}
    prior, rng = {"type": "normal", "mu": 0, "sigma": sigma}, np.random.default_rng(0)
    found = compare.compare_binomial(compare.BinomialArms(arms=arms, control="a", lift_prior=prior)).arms["b"].lift
    lifts = rng.beta(1 + new, 1001 - new, 10**6) / rng.beta(1 + old, 1001 - old, 10**6) - 1
    weights = stats.norm.pdf(lifts, 0, sigma)
    shares = [np.average(lifts < at, weights=weights) for at in (found.median, *found.interval)]
    assert shares == pytest.approx([0.5, 0.025, 0.975], abs=2 * np.linalg.norm(weights) / weights.sum())


def test_a_lift_far_beyond_its_prior_draws_a_warning():
    a, b = ({"n": 10**6, "mean": mean, "sd": 100} for mean in (10, 15))
    assert codes(normal(a, b, lift_prior={"type": "normal", "mu": 0, "sigma": 0.01})) == {"prior_conflict"}


def test_an_arm_whose_covariate_is_constant_takes_the_others_slope():
    x, noise = np.tile([0.0, 0, 0, 1], 50), np.tile([1.0, -1], 100) * np.repeat([1, -1], 100)
    assert normal(sums(noise, covariate=0 * x), sums(x + noise, covariate=x)).arms[
        "b"
    ].difference.mean == pytest.approx(0)


def test_revenue_where_all_buy_at_nearly_one_price():
    a, b = ({"n": 200, "buyers": 200, "mean_log": 3.5, "sd_log": sd} for sd in (1, 1e-4))
    found, expected = (revenue(a, b | {"sd_log": sd}).arms["b"].difference.interval for sd in (1e-4, 0.03))
    assert found == pytest.approx(expected, abs=0.1)


@pytest.mark.parametrize("tiny", [{"values": [3]}, {"values": []}, {"n": 9, "sum": 0.9, "sum_squares": 0.09}])
def test_a_tiny_or_constant_arm_spoils_no_other(tiny):
    a, b = {"n": 40, "mean": 10, "sd": 2}, {"n": 44, "mean": 11, "sd": 2}
    found = normal(a, b, more={"c": tiny}, allocation=dict.fromkeys("abc", 1))
    assert found.arms["b"] == normal(a, b).arms["b"] and found.arms["c"].probability_best is None
    assert codes(found) == {"too_little_data", "sample_ratio"}
    sizes = [40, 44, tiny.get("n", len(tiny.get("values", ())))]
    assert found.sample_ratio_p_value == pytest.approx(stats.chisquare(sizes).pvalue)
    assert normal(tiny, b).arms["b"].probability_best is None


@pytest.mark.parametrize(
    ("arm", "words"),
    [
        ({"n": 10, "sum": 100, "sum_squares": 50}, "no 10 values"),
        ({"n": 10, "sum": 100}, "sum_squares"),
        (sums(np.arange(9.0), covariate=np.arange(9.0) % 4), "needs a `covariate`"),
        (sums(np.arange(9.0)) | {"covariate": {"sum": 0, "sum_squares": 1, "sum_products": 99}}, "beyond 1"),
    ],
)
def test_sums_that_cannot_be_are_refused(arm, words):
    with pytest.raises((InputError, ValidationError), match=words):
        normal(arm, sums(np.arange(5.0)))


@pytest.mark.parametrize(("buyers", "sd"), [(6, 1.0), (25, 0.01), (40, 2.0), (50_000, 0.7)])
def test_revenue_is_that_of_simulation(buyers, sd):
    rng, size, draws = np.random.default_rng(4), 400_000, []
    arms = [{"n": 10 * buyers, "buyers": buyers + at, "mean_log": 3.0, "sd_log": sd} for at in (0, 2)]
    for count in (arm["buyers"] for arm in arms):
        variance = (count - 1) * sd**2 / rng.chisquare(count - 1, size)
        logs = np.minimum(rng.normal(3, np.sqrt(variance / count)) + variance / 2, 300)
        draws.append(rng.beta(count + 1, 10 * buyers - count + 1, size) * np.exp(logs))
    (a, b), found, error = draws, revenue(*arms).arms["b"], 4 * 0.5 / np.sqrt(size)
    assert found.probability_best == pytest.approx(np.mean(b > a), abs=error)
    for own, values in ((found.posterior.per_user, b), (found.difference, b - a), (found.lift, b / a - 1)):
        assert [np.mean(values < at) for at in (own.median, *own.interval)] == pytest.approx(
            [0.5, 0.025, 0.975], abs=error
        )
    loss = np.maximum(a - b, 0)
    assert (found.expected_loss is None) == (buyers in (6, 40))
    assert found.expected_loss is None or abs(found.expected_loss - loss.mean()) < 4 * loss.std() / np.sqrt(size)


@pytest.mark.parametrize("mean_log", [-100, -30, 60, 100])
def test_the_lift_of_revenue_does_not_depend_on_the_currency(mean_log):
    def arms(mean_log):
        return [{"n": 2000, "buyers": buyers, "mean_log": mean_log, "sd_log": 1} for buyers in (100, 118)]

    found, expected = (revenue(*arms(at)).arms["b"] for at in (mean_log, 0))
    assert found.lift.interval == pytest.approx(expected.lift.interval)
    assert found.expected_loss == pytest.approx(np.exp(mean_log) * expected.expected_loss, rel=1e-4, abs=0)


@pytest.mark.parametrize("mean_log", [1e30, -1e30, 1e17, 800])
def test_a_mean_log_that_no_amounts_have_is_refused_by_name(mean_log):
    arm = {"n": 2000, "buyers": 100, "mean_log": 3.5, "sd_log": 1}
    with pytest.raises(InputError, match="natural logs") as refusal:
        revenue(arm, arm | {"mean_log": mean_log})
    assert refusal.value.pointer == "/arms/b"


def test_revenue_whose_amounts_differ_only_by_rounding_is_that_of_conversion():
    arms = [{"n": 2000, "buyers": buyers, "mean_log": 3.5, "sd_log": 1e-17} for buyers in (100, 118)]
    counts = {name: {"successes": arm["buyers"], "trials": 2000} for name, arm in zip("ab", arms, strict=True)}
    expected = compare.compare_binomial(compare.BinomialArms(arms=counts, control="a")).arms["b"].lift
    assert revenue(*arms).arms["b"].lift.interval == pytest.approx(expected.interval, abs=1e-4)


def test_revenue_with_no_buyers_and_a_boundless_prior_is_left_out():
    prior = {"log_amount": {"type": "normal_gamma", "mu": 1, "lambda": 1e-300, "alpha": 2, "beta": 2}}
    arms = {name: {"n": 2000, "buyers": 0} for name in "ab"}
    assert codes(compare.compare_revenue(compare.RevenueArms(arms=arms, prior=prior))) == {"too_little_data"}


def test_revenue_takes_values_and_leaves_out_an_arm_without_buyers():
    amounts = np.random.default_rng(5).lognormal(size=30)
    summary = {"n": 100, "buyers": 30, "mean_log": np.log(amounts).mean(), "sd_log": np.log(amounts).std(ddof=1)}
    assert revenue(summary, {"values": [*amounts, *[0] * 70]}).arms["b"].probability_best == pytest.approx(0.5)
    for few in ({"n": 100, "buyers": 0}, summary | {"buyers": 2}):
        assert codes(revenue(summary, few)) == {"too_little_data"}


def ranked(family, truths, sizes, rng, **options):
    means = truths + rng.normal(0, 2, len(sizes)) / np.sqrt(sizes)
    columns = {
        "binomial": lambda: {"successes": rng.binomial(sizes, truths), "trials": sizes},
        "poisson": lambda: {"count": rng.poisson(sizes * truths), "exposure": sizes},
        "normal": lambda: {"n": sizes, "mean": means, "sd": 2 * np.sqrt(rng.chisquare(sizes - 1) / (sizes - 1))},
    }[family]()
    request = getattr(items, f"{family.title()}Items")(
        ids=list(range(len(sizes))), **{name: own.tolist() for name, own in columns.items()}, **options
    )
    return request, getattr(items, f"rank_{family}")(request)


@pytest.mark.parametrize("family", ["binomial", "poisson", "normal"])
def test_the_intervals_of_ranked_items_cover(family):
    rng = np.random.default_rng(6)
    truths = rng.normal(5, 0.7, 3000) if family == "normal" else rng.beta(4, 12, 3000)
    found = ranked(family, truths, rng.integers(2, 80, 3000), rng)[1].items
    assert (np.diff([own["mean"] for own in found]) <= 0).all()
    assert_covers([own["interval"] for own in found], truths[[own["id"] for own in found]])


@pytest.mark.parametrize("seed", range(4))
def test_with_few_items_the_prior_is_averaged_over(seed):
    rng = np.random.default_rng(seed)
    request, found = ranked("binomial", rng.beta(4, 12, 6), rng.integers(2, 80, 6), rng)
    k, n = np.array([request.successes, request.trials])
    mean, spread = special.expit(np.linspace(-6, 4, 101))[:, None, None], np.geomspace(1e-4, 30, 80)[:, None]
    a, b = mean / spread**2, (1 - mean) / spread**2
    weights = stats.betabinom.pmf(k, n, a, b).prod(-1, keepdims=True) * mean * (1 - mean) * spread / (1 + spread**2)
    first, second = (
        (weights * stats.beta.moment(order, a + k, b + n - k)).sum((0, 1)) / weights.sum() for order in (1, 2)
    )
    for own in found.items:
        assert (own["mean"], own["sd"]) == pytest.approx(
            (first[own["id"]], np.sqrt(second - first**2)[own["id"]]), rel=2e-3
        )


def test_the_shared_prior_is_scipys_and_the_cautious_order_is_by_the_lower_end():
    rng = np.random.default_rng(7)
    request, found = ranked("binomial", rng.beta(8, 3, 2000), rng.integers(2, 80, 2000), rng, by="lower")
    best = optimize.minimize(
        lambda x: -stats.betabinom.logpmf(request.successes, request.trials, *np.exp(x)).sum(), [1, 1]
    )
    assert (found.prior.a, found.prior.b) == pytest.approx(np.exp(best.x), rel=0.01)
    assert (np.diff([own["interval"][0] for own in found.items]) <= 0).all()


@pytest.mark.parametrize("successes", [[10] * 6, [0] * 6, [100, 0] * 3])
def test_items_that_all_agree_or_are_all_extreme_keep_their_uncertainty(successes):
    found = items.rank_binomial(
        items.BinomialItems(ids=list("abcdefg"), successes=[*successes, 0], trials=[100] * 6 + [0])
    )
    new, old = (next(own for own in found.items if own["id"] == name) for name in "ga")
    assert new["sd"] > old["sd"] > 0.001 and old["mean"] == pytest.approx(successes[0] / 100, abs=0.01)
