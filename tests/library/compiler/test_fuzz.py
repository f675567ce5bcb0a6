"""Whatever text and data arrive, the checker answers or refuses, and takes little memory to do it."""

import tracemalloc

import pytest

from bayesd.compiler.graph import elementwise as ew
from bayesd.core.errors import InputError
from bayesd.core.problem import Problem
from bayesd.entry_points.check import check
from benchmarks import fuzz
from tests.modelling import value_of

HANG_SECONDS = 60  # only a guard: speed is judged by the long run


def failures_of(seeds):
    fuzzer = fuzz.Fuzzer(HANG_SECONDS)
    for seed in seeds:
        fuzzer.run(seed)
    return fuzzer.failures, fuzzer.counts


def test_random_problems_are_answered_or_refused():
    failures, counts = failures_of(range(20))
    assert not failures
    assert min(counts["accepted"], counts["refused"]) > 100
    assert counts["compared"] >= 10


def test_the_fuzzer_notices_a_crash(monkeypatch):
    monkeypatch.setattr(fuzz, "check", lambda problem: 1 / 0)
    assert "ZeroDivisionError" in failures_of([0])[0][0]["error"]


def test_the_fuzzer_notices_evaluators_that_differ(monkeypatch):
    monkeypatch.setattr(ew.add, "native", lambda a, b: a + b * 1.0001)
    assert "differ" in failures_of(range(3))[0][0]["error"]


@pytest.mark.parametrize(
    "text",
    [
        pytest.param("a = " + "(1 + " * 5000 + "1" + ")" * 5000, id="brackets"),
        pytest.param("a = " + "-" * 5000 + "1", id="signs"),
        pytest.param("a = " + "exp(" * 5000 + "1" + ")" * 5000, id="calls"),
        pytest.param("a = " + "2^" * 5000 + "1", id="powers"),
        pytest.param("a = [1]" + "[:]" * 5000, id="indices"),
        pytest.param("a ~ " + "truncated(" * 5000 + "normal(0, 1)" + ")" * 5000, id="distributions"),
        "a[9^9^9^9] ~ normal(0, 1)",
        "a = zeros(9^9^9^9)",
        "a = eye(1000000)",
        "a = diag(ones(1000000))",
        "a = ones(1000000)[:, None] * cumsum(ones(1000000))",
        "a = ones(1000000)[:, None] @ ones(1000000)[None, :]",
        "a[1000000, 1000000] ~ normal(0, 1)",
        "a ~ lkj_corr(1000000, 1)",
        "a ~ normal(0, 1); target += log_cdf(beta_binomial(1e12, exp(a), 1), 3)",
    ],
)
def test_enormous_models_are_refused_before_memory_is_taken(text):
    tracemalloc.start()
    try:
        with pytest.raises(InputError):
            check(Problem(model=text))
        assert tracemalloc.get_traced_memory()[1] < 100e6
    finally:
        tracemalloc.stop()


def test_a_tower_of_powers_is_infinite():
    assert value_of("9^9^9^9") == float("inf")
