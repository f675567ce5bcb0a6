"""The tail fit behind Pareto-smoothed importance sampling."""

import numpy as np
import pytest

from bayesd.posterior.pareto import _sums_of_logs


@pytest.mark.parametrize("rate", [-1e200, -1e29, -3, -1e-14, 1e-14, 0.01, 0.998])
def test_the_pareto_fit_keeps_its_digits_at_any_rate(rate):
    excesses = np.sort(np.random.default_rng(0).random((3, 61)))
    found = _sums_of_logs(np.full((3, 1), float(rate)), excesses)
    np.testing.assert_allclose(found[:, 0], np.log1p(-rate * excesses).sum(axis=1), rtol=1e-11)
