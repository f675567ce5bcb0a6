"""A short run of simulation-based calibration; the long one is a benchmark."""

import numpy as np
import pytest

from benchmarks.calibration import MODELS, THIN, ranks, uniformity

LEVEL = 1e-4


@pytest.mark.parametrize("method", THIN)
@pytest.mark.parametrize("name", MODELS)
def test_ranks_are_uniform(name, method):
    assert uniformity(ranks(name, method, 12)) > LEVEL


@pytest.mark.parametrize("method", THIN)
def test_a_removed_jacobian_is_detected(method):
    assert uniformity(ranks("dependent bounds", method, 30, has_jacobian=False)) < LEVEL


@pytest.mark.parametrize("shapes", [(1, 2), (3, 3), (0.4, 0.4)], ids=["biased", "too wide", "too narrow"])
def test_the_judge_tells_wrong_ranks_from_uniform_ones(shapes):
    rng = np.random.default_rng(0)
    assert uniformity(rng.beta(*shapes, (200, 3))) < LEVEL < uniformity(rng.random((200, 3)))
