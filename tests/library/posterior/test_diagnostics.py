"""Diagnostics against ArviZ, and summaries against known densities."""

import arviz as az
import numpy as np
import pytest
from scipy import signal, stats

from bayesd.posterior.diagnostics import energy_fraction
from bayesd.posterior.ranking import ranked
from bayesd.posterior.summary import Measures, summarise


def autoregressive(correlation, shape, seed=0):
    return signal.lfilter([1], [1, -correlation], np.random.default_rng(seed).normal(size=shape))


CHAINS = {
    "independent": autoregressive(0, (4, 1000)),
    "sticky": autoregressive(0.9, (4, 1000)),
    "antithetic": autoregressive(-0.5, (4, 1000)),
    "skewed": np.exp(autoregressive(0.5, (3, 600))),
    "shifted": autoregressive(0.3, (4, 400)) + np.array([[0], [0], [0], [2]]),
    "wider": autoregressive(0.3, (4, 400)) * [[1], [1], [1], [4]],
    "tied": np.round(autoregressive(0.6, (2, 800))),
}


@pytest.mark.parametrize("name", CHAINS)
def test_diagnostics_equal_arviz(name):
    draws = CHAINS[name]
    expected = [
        az.rhat(draws),
        az.ess(draws, method="bulk"),
        az.ess(draws, method="tail", prob=(0.05, 0.95)),
        az.mcse(draws),
    ]
    found = np.ravel(Measures(draws[None], 0.9).mixing)
    if name in ("skewed", "shifted"):  # there the error of the mean is skewed, which widens its MCSE
        assert 1 < found[3] / expected[3] < 1.5
        found, expected = found[:3], expected[:3]
    np.testing.assert_allclose(found, np.hstack(expected), rtol=1e-6)
    np.testing.assert_allclose(energy_fraction(draws), az.bfmi(draws))


@pytest.mark.parametrize("side", [1, -1])
def test_the_error_of_a_mean_covers_on_the_side_of_a_long_tail(side):
    """With the usual error, 1.5% of these means are more than three errors short."""
    long_tailed = stats.invgamma(2.5)
    scores = autoregressive(0.7, (2000, 4, 400)) * np.sqrt(1 - 0.7**2)
    grid = np.linspace(-6, 6, 1001)
    found = Measures(side * np.interp(scores, grid, long_tailed.ppf(stats.norm.cdf(grid))), 0.9)
    misses = (side * found.mean - long_tailed.mean()) / found.mixing.mcse
    assert 0.85 < np.sqrt(np.mean(misses**2)) < 1.1
    assert np.mean(misses < -3) < 0.008


def test_batching_a_very_slow_chain_keeps_its_ess():
    draws = autoregressive(0.997, (4, 200_000))
    assert Measures(draws[None], 0.9).mixing.ess_bulk[0] == pytest.approx(az.ess(draws), rel=0.05)


def test_a_constant_has_no_ess():
    (summary,) = summarise(np.full((1, 4, 100), 2.5), 0.9)
    assert np.isnan([summary.ess_bulk, summary.r_hat]).all()
    assert (summary.mean, summary.mode, summary.hdi, summary.mcse) == (2.5, 2.5, [(2.5, 2.5)], 0)


def summary_of(distribution, count=40_000, seed=0):
    return summarise(distribution.rvs((1, 4, count // 4), random_state=seed), 0.9)[0]


def test_the_mode_and_densest_region_of_a_skewed_density():
    summary = summary_of(stats.gamma(3))
    assert summary.mode == pytest.approx(2, abs=0.25)
    np.testing.assert_allclose(summary.hdi, [[0.441, 5.479]], atol=0.12)
    np.testing.assert_allclose(summary.interval, stats.gamma(3).interval(0.9), atol=0.1)


@pytest.mark.parametrize("side", [1, -1])
@pytest.mark.parametrize(
    ("distribution", "mode"),
    [
        (stats.invgamma(1), 1 / 2),
        (stats.invgamma(0.2), 1 / 1.2),
        (stats.lognorm(1.5), np.exp(-2.25)),
        (stats.betaprime(3, 0.5), 2 / 1.5),
        (stats.levy(), 1 / 3),
        (stats.cauchy(3), 3),
    ],
)
def test_a_long_tail_leaves_the_mode_at_the_peak(distribution, mode, side):
    found = summarise(side * distribution.rvs((20, 4, 4000), random_state=0), 0.95)
    assert np.median([distribution.pdf(side * each.mode) for each in found]) > 0.98 * distribution.pdf(mode)
    assert min(distribution.pdf(side * each.mode) for each in found) > 0.9 * distribution.pdf(mode)


@pytest.mark.parametrize(("distribution", "mode"), [(stats.bernoulli(0.65), 1), (stats.poisson(5.5), 5)])
def test_the_mode_of_a_count_is_its_commonest_value(distribution, mode):
    assert summary_of(distribution).mode == mode


def test_peaks_far_apart_keep_their_own_widths():
    rng = np.random.default_rng(0)
    (summary,) = summarise(rng.normal(size=(1, 4, 5000)) + rng.choice([-1e6, 1e6], (1, 4, 5000)), 0.9)
    np.testing.assert_allclose(summary.hdi, np.add([[-1e6], [1e6]], [-1.645, 1.645]), rtol=0, atol=0.15)
    assert abs(abs(summary.mode) - 1e6) < 0.3


def test_a_mode_on_a_bound_stays_there():
    assert summary_of(stats.expon()).mode < 0.01


def test_two_modes_give_two_pieces():
    rng = np.random.default_rng(0)
    (summary,) = summarise(rng.normal(size=(1, 4, 5000)) + rng.choice([-6, 6], (1, 4, 5000)), 0.9)
    np.testing.assert_allclose(summary.hdi, [[-7.645, -4.355], [4.355, 7.645]], atol=0.15)


@pytest.mark.parametrize("distribution", [stats.norm(), stats.uniform(), stats.cauchy(), stats.lognorm(1)])
def test_noise_seldom_splits_a_region(distribution):
    assert sum(len(summary_of(distribution, 2000, seed).hdi) > 1 for seed in range(100)) <= 2


def test_ranking_equals_a_sort_for_close_tied_and_undefined_values():
    rows = np.random.default_rng(0).normal(size=(5, 1000))
    rows[1] = 1 + 1e-14 * rows[1]
    rows[2] = rows[2].round()
    rows[3, :4] = np.inf, -np.inf, np.nan, -np.nan
    ordered, orders = ranked(rows)
    np.testing.assert_array_equal(ordered, np.sort(rows))
    np.testing.assert_array_equal(np.take_along_axis(rows, orders, 1), ordered)
    assert (np.sort(orders) == np.arange(1000)).all()


@pytest.mark.parametrize("draws", [500, 501])
def test_many_quantities_on_threads_equal_numpy_and_arviz(draws):
    values = np.random.default_rng(0).gamma(2, size=(100, 4, draws))
    found = Measures(values, 0.8, threads=2).summaries()
    rows = values.reshape(100, -1)
    expected = [rows.mean(1), rows.std(1, ddof=1), *np.quantile(rows, [0.5, 0.1, 0.9], axis=1)]
    np.testing.assert_allclose([[s.mean, s.sd, s.median, *s.interval] for s in found], np.transpose(expected))
    for at in (0, 50, 99):
        assert [found[at].r_hat, found[at].ess_bulk] == pytest.approx(
            np.hstack([az.rhat(values[at]), az.ess(values[at])])
        )
