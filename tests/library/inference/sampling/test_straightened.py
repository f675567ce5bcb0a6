"""Curved ridges are sampled in coordinates in which they are straight, where a polynomial can follow them."""

import numpy as np
import pytest
from scipy import special, stats

from bayesd.inference.effects.parameterization import Parameterization
from bayesd.inference.effects.shears import fit_shears, restored_rows, straightened_rows
from bayesd.inference.sampling import adaptation
from bayesd.inference.sampling.straightened import shears_of
from bayesd.inference.sampling.target import Target
from tests.modelling import assert_mean, model_of, sample

# As in cosmology, the data fix only a magnitude less the logarithm of a rate. The rate keeps its uniform prior.
DEGENERATE = "H ~ uniform(50, 100); M ~ uniform(-30, -10); target += log_density(normal(M - 5 * log10(H), 0.003), -28)"


def shears_for(points, is_bounded=(False, False)):
    return fit_shears(points, np.full(len(points), 1 / len(points)), np.array(is_bounded))


def test_a_narrow_ridge_between_bounds_takes_a_fraction_of_the_gradients(monkeypatch):
    result, _ = sample(DEGENERATE)
    assert result.converged
    assert_mean(result.parameters["H"], 75)
    assert_mean(result.parameters["M"], stats.uniform(50, 50).expect(lambda rate: 5 * np.log10(rate)) - 28)
    monkeypatch.setattr(adaptation, "_MAX_STRAIGHTENINGS", 0)
    curved, _ = sample(DEGENERATE, draws=2000)
    assert result.diagnostics.gradient_evaluations < curved.diagnostics.gradient_evaluations / 2


def test_shears_undo_each_other_and_keep_volumes():
    x, noise = np.random.default_rng(0).normal(size=(2, 500))
    points = np.column_stack([x, special.logit(0.2 + 0.04 * x**2 + 0.002 * noise)])
    shears = shears_for(points, (False, True))
    assert straightened_rows(shears, points)[:, 1].std() < 0.02
    far = 3 * points[:20]
    np.testing.assert_allclose(restored_rows(shears, straightened_rows(shears, far)), far, atol=1e-9)
    slopes = [
        straightened_rows(shears, far + step) - straightened_rows(shears, far - step) for step in 1e-6 * np.eye(2)
    ]
    np.testing.assert_allclose(np.linalg.det(np.stack(slopes, axis=1) / 2e-6), 1, atol=1e-4)


def test_a_correlated_gaussian_is_left_alone():
    assert not shears_for(np.random.default_rng(0).multivariate_normal([0, 0], [[1, 0.999], [0.999, 1]], 500))


@pytest.mark.parametrize("seed", range(5))
def test_the_coordinate_that_stays_clear_of_its_bounds_is_the_one_moved(seed):
    rng = np.random.default_rng(seed)
    share = rng.uniform(0.2, 0.8, 500)
    points = np.column_stack([special.logit(share), np.log(1 + share) + rng.normal(0, 3e-4, 500)])
    assert shears_for(points, (True, False))[0].coordinate == 1


@pytest.mark.parametrize(("curve", "function", "is_kept"), [("x^2", np.square, True), ("exp(x)", np.exp, False)])
def test_a_polynomial_that_fits_only_the_bulk_is_refused(curve, function, is_kept):
    """Under such a one, the mean of the exponential came out 1.3 Monte Carlo errors too low on average."""
    model = model_of(f"x ~ normal(0, 1); y ~ normal(0, 10000); target += log_density(normal({curve}, 0.1), y)")
    x, noise = np.random.default_rng(0).normal(size=(2, 2000))
    points = np.column_stack([x, function(x) + 0.1 * noise])
    assert shears_for(points)
    assert bool(shears_of(Target(Parameterization(model), "native", 100), points[None])) == is_kept
