"""Expected losses against closed forms."""

import math

import pytest
from pytest import approx
from scipy import special, stats

from bayesd.core.errors import InputError
from bayesd.entry_points.decide import DecideRequest, decide

NORMAL = {"type": "normal", "mu": 0, "sigma": 1}
CAUCHY = NORMAL | {"type": "cauchy"}
POISSON = {"type": "poisson", "rate": 3.5}


def decided(posterior, loss, **more):
    return decide(DecideRequest(posterior=posterior, loss=loss, **more))


@pytest.mark.parametrize(
    ("posterior", "loss", "estimate", "expected"),
    [
        (NORMAL | {"sigma": 2}, "squared", 0, 4),
        (NORMAL, "absolute", 0, math.sqrt(2 / math.pi)),
        (NORMAL, {"under": 3, "over": 1}, stats.norm.ppf(0.75), 4 * stats.norm.pdf(stats.norm.ppf(0.75))),
        ({"type": "exponential", "scale": 2}, "zero_one", 0, 1),
        (POISSON, "zero_one", 3, 1 - stats.poisson.pmf(3, 3.5)),
        (POISSON, "absolute", 3, stats.poisson(3.5).expect(lambda k: abs(k - 3))),
    ],
)
def test_estimates(posterior, loss, estimate, expected):
    found = decided(posterior, loss)
    assert (found.estimate, found.expected_loss, found.warnings) == (approx(estimate), approx(expected), [])


@pytest.mark.parametrize(
    ("posterior", "loss", "expected"),
    [
        (NORMAL, "abs(theta - 0.3) < 1e-6", 2e-6 * stats.norm.pdf(0.3)),
        (NORMAL, "theta > 20", stats.norm.sf(20)),
        (NORMAL, "1 / sqrt(abs(theta))", special.gamma(0.25) / 2**0.25 / math.sqrt(math.pi)),
        (NORMAL | {"sigma": 10}, "exp(theta)", math.exp(50)),
        (NORMAL | {"mu": 5, "sigma": 1e-7}, "maximum(theta - 5, 0)", 1e-7 / math.sqrt(2 * math.pi)),
        (CAUCHY, "sqrt(abs(theta))", math.sqrt(2)),
        (NORMAL | {"type": "student_t", "nu": 2.1}, "theta^2", 21),
        ({"type": "beta", "a": 0.5, "b": 0.5}, "-log(1 - theta)", math.log(4)),
        ({"type": "beta", "a": 2, "b": 2}, "1 / theta", 3),
        ({"type": "inv_gamma", "shape": 3, "scale": 2}, "theta > 1", stats.invgamma.sf(1, 3, scale=2)),
        (POISSON, "exp(theta)", math.exp(3.5 * (math.e - 1))),
    ],
)
def test_hard_integrals(posterior, loss, expected):
    found = decided(posterior, {"actions": {"act": loss}})
    assert (found.expected_loss, found.warnings) == (approx(expected, rel=1e-7, abs=0), [])


@pytest.mark.parametrize(
    ("posterior", "loss"),
    [
        (CAUCHY, "theta"),
        (NORMAL, "1 / (theta - 0.3)"),
        (NORMAL, "log(theta)"),
        (NORMAL | {"type": "student_t", "nu": 2}, "theta^2"),
        (NORMAL | {"type": "student_t", "nu": 30}, "exp(theta)"),
        ({"type": "uniform", "lower": 0, "upper": 1}, "1 / (1 - theta)"),
        ({"type": "negative_binomial", "mu": 3, "phi": 1}, "exp(theta)"),
    ],
)
def test_a_loss_without_an_expectation_is_not_chosen(posterior, loss):
    found = decided(posterior, {"actions": {"wild": loss, "safe": "7"}})
    assert math.isnan(found.actions["wild"]) and (found.action, found.expected_loss) == ("safe", approx(7))
    assert [warning.code for warning in found.warnings] == ["undefined_quantity"]


def test_an_unsettled_integral_says_so():
    assert [warning.code for warning in decided(CAUCHY, {"actions": {"a": "cos(theta)"}}).warnings] == [
        "inexact_integral"
    ]


def test_one_quantity_of_a_joint_posterior():
    posterior = {"type": "normal_gamma", "mu": 1, "lambda": 2, "alpha": 6, "beta": 4}
    found = decided(posterior, {"actions": {"square": "theta^2", "large": "theta > 1"}}, quantity="sigma")
    assert found.actions == approx({"square": 4 / 5, "large": stats.gamma.cdf(4, 6)})


@pytest.mark.parametrize(
    ("text", "column"), [("2 * thta", 5), ("theta; x = 1", None), ("theta $", 7), ("[1, 2]", None)]
)
def test_a_faulty_loss_is_pointed_at(text, column):
    with pytest.raises(InputError) as raised:
        decided(NORMAL, {"actions": {"a": text}})
    assert (raised.value.pointer, raised.value.place and raised.value.place.column) == ("/loss/actions/a", column)
