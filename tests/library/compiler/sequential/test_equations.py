"""Differential equations against SciPy's solvers and closed forms."""

import numpy as np
import pytest
from scipy import integrate, linalg, optimize, special

from bayesd.analysis.prediction import PredictRequest, predict
from bayesd.compiler.graph.gradient import gradient, push_forward
from bayesd.compiler.graph.node import constant
from bayesd.compiler.graph.program import Program
from bayesd.compiler.model.starts import check_startable
from bayesd.core.errors import InputError
from bayesd.entry_points.fit import fit
from bayesd.inference.fitting.schema import FitRequest
from tests.modelling import codes, density_of, differences, finished_job, model_of, other_codes, sample

T = np.array([3, 0, 1, 1, 8, 5.5, 12])
DATA = {
    "t": T.tolist(),
    "y": [1.0] * 7,
    "g": list("abababa"),
    "dose": [0, 2, 0, 1, 0, 0, 0],
    "x": [1, 2, 3, 4, 5, 6, 7],
}


def solved(text, data=DATA):
    return model_of(text, data, keep=["u"]).reported[0].node.value


def by_scipy(rates, initial, times):
    grid, back = np.unique(times, return_inverse=True)
    solution = integrate.solve_ivp(rates, (0, grid[-1]), initial, "LSODA", grid, rtol=1e-12, atol=1e-22)
    return solution.y[0][back]


def robertson(_t, u):
    flows = 0.04 * u[1] - 1e4 * u[0] * u[2], 3e7 * u[0] ** 2
    return [flows[0] - flows[1], -flows[0], flows[1]]


@pytest.mark.parametrize(
    ("text", "rates", "initial", "stretch"),
    [
        (
            "u = ode((1 - 0.1 * v) * u, 30, t, t0=0); v = ode((0.05 * u - 1) * v, 4, t, t0=0)",
            lambda t, u: [(1 - 0.1 * u[1]) * u[0], (0.05 * u[0] - 1) * u[1]],
            [30, 4],
            1,
        ),
        (
            "new = 2 * s * u / 1e9; s = ode(-new, 1e9, t, t0=0); u = ode(new - u, 1e-3, t, t0=0)",
            lambda t, u: [2e-9 * u[0] * u[1] - u[0], -2e-9 * u[0] * u[1]],
            [1e-3, 1e9],
            3,
        ),
        ("w = 2 + sin(t); u = ode(w - u, 0, t, t0=0)", lambda t, u: [2 + np.sin(t) - u[0]], [0], 1),
        ("u = ode(-u^2, 1, t, t0=0) / 1", lambda t, u: [-(u[0] ** 2)], [1], 1e6),
        ("u = ode(1e6 * (2 + cos(t) - u), 1, t, t0=0)", lambda t, u: [1e6 * (2 + np.cos(t) - u[0])], [1], 1),
        (
            "f = 0.04 * a - 1e4 * u * c; a = ode(-f, 1, t, t0=0); u = ode(f - 3e7 * u^2, 0, t, t0=0)\n"
            "c = ode(3e7 * u^2, 0, t, t0=0)",
            robertson,
            [0, 1, 0],
            1e4,
        ),
    ],
)
def test_a_solution_is_scipys(text, rates, initial, stretch):
    found = solved(text, {"t": (stretch * T).tolist()})
    np.testing.assert_allclose(found, by_scipy(rates, initial, stretch * T), rtol=1e-5)


@pytest.mark.parametrize(
    "matrix", [[[-3, 0], [1, -3]], [[0, 9], [-9, -0.1]], [[-1e6, 1], [1e6, -1.2]], [[-7, 0], [0, 1]]]
)
def test_a_linear_system_is_its_matrix_exponential(matrix):
    (a, b), (c, d) = matrix
    found = solved(f"u = ode({a} * u + {b} * v, 1, t, t0=0); v = ode({c} * u + {d} * v, 2, t, t0=0)")
    np.testing.assert_allclose(found, [linalg.expm(t * np.array(matrix))[0] @ [1, 2] for t in T], rtol=1e-7)


@pytest.mark.parametrize("decay", ["-u", "-abs(u)"])  # by the closed form, and by the solver
def test_a_dose_comes_just_after_its_row_is_read(decay):
    found = solved(f"u = ode({decay}, 0, t, t0=0, jump=dose)", {"t": [1, 0, 1, 2, 1], "dose": [1, 2, 0, 9, 3]})
    np.testing.assert_allclose(found, [2 / np.e, 0, 2 / np.e + 1, (2 / np.e + 4) / np.e, 2 / np.e + 1], rtol=1e-6)


def test_a_column_holds_until_the_next_row_of_its_group():
    found = solved("u = ode(x, 10 * x, t, t0=[1, 0][1 * (g == 'b')], by=g)")
    np.testing.assert_allclose(found, [36, 20, 30, 22, 41, 40, 61])


def test_a_column_that_changes_needs_a_row_at_the_start():
    with pytest.raises(InputError, match=r"`x` changes from row to row.*Add a row at `t0`"):
        solved("u = ode(x, 0, t, t0=-1, by=g)")
    np.testing.assert_allclose(solved("u = ode(g == 'a', 0, t, t0=-1, by=g)"), [4, 0, 2, 0, 9, 0, 13])


@pytest.mark.parametrize(
    ("rate", "area"),
    [
        ("where(t > 70 and t < 70.01, 100, 0)", 1),
        ("abs(t - 70) < 0.5", 1),
        ("interp(t, [69.9, 70, 70.1], [0, 10, 0])", 1),
        ("exp(-((t - 70) / 0.01)^2)", 0.01 * np.sqrt(np.pi)),
        ("exp(-(t - 70) * (t - 70) * 1e4)", 0.01 * np.sqrt(np.pi)),
        ("exp(-((t - 70) / 0.01)^4)", 0.02 * special.gamma(1.25)),
        ("1 / cosh(100 * (t - 70))^2", 0.02),
        ("inv_logit(1000 * (t - 70)) - inv_logit(1000 * (t - 70.5))", 0.5),
        ("exp(-(log(t + 1e-9) - 4)^2 * 1e6)", np.exp(4 + 2.5e-7) * np.sqrt(np.pi) / 1000),
        ("exp(4e4 * (log(t / 70) + 1 - t / 70))", 70 * np.exp(4e4 + special.gammaln(40001) - 40001 * np.log(4e4))),
        ("(t / 2)^100 * exp(50 * (2 - t))", 2 * np.exp(100 + special.gammaln(101) - 101 * np.log(100))),
        ("interp(sqrt(t), [7.99, 8, 8.01], [0, 10, 0])", 1.6),
    ],
)
def test_a_short_pulse_is_not_passed_over(rate, area):
    assert solved(f"u = ode({rate}, 1, t, t0=0)", {"t": [1, 1000]})[1] == pytest.approx(1 + area, rel=1e-6)


@pytest.mark.parametrize(
    ("rate", "share"),
    [
        ("exp(20000 * (sin(2 * pi * t / 10) - 1))", special.i0e(20000)),
        ("cos(2 * pi * (t - 3) / 10) > 0.9999", np.arccos(0.9999) / np.pi),
    ],
)
def test_none_of_a_hundred_periodic_pulses_is_passed_over(rate, share):
    assert solved(f"u = ode({rate}, 0, t, t0=0)", {"t": [1000]})[0] / (10 * share) == pytest.approx(100, abs=0.1)


def test_a_pulse_is_found_where_a_parameter_puts_it():
    text = "peak ~ flat(); u = ode(exp(-((t - peak) / 0.01)^2) - u / 100, 0, t, t0=0); target += u[0]"
    value, (slope,) = density_of(model_of(text, {"t": [100]}))(np.array([37.0]))
    left = 0.01 * np.sqrt(np.pi) * np.exp(-0.63)
    assert value == pytest.approx(left, rel=1e-6)
    assert slope == pytest.approx(left / 100, abs=1e-5)  # the sensitivity swings by 1 within the pulse


@pytest.mark.parametrize(
    "text",
    [
        "u = ode((a - b * v) * u, 1, t, t0=0); v = ode((u - 1) * v, a, t, t0=0)",
        "v = ode(-a * v, 0, t, t0=0, by=g, jump=b * dose); u = ode(a * v - b * u + 0.1, a, t, t0=0, by=g)",
        "k[g] ~ normal(0, 1); u = ode(sin(a * t) - k[g]^2 * u / (b + x), b, t, t0=1 * (g == 'a'), by=g, jump=dose)",
        "u = ode(interp(t, [0, 5, 9], [a, b, 0]) - u, 1, t, t0=0)",
        "u = ode(1e5 * (v^2 - u), 1, t, t0=0); v = ode(a - b * u, 1, t, t0=0)",
    ],
)
@pytest.mark.parametrize("engine", ["native", "numpy"])
def test_first_and_second_derivatives_equal_finite_differences(text, engine):
    model = model_of(f"a ~ normal(0, 1); b ~ normal(0, 1); {text}; y ~ normal(u, 1)", DATA)
    x, density = model.unconstrained, density_of(model, engine)
    point, tangent = np.random.default_rng(0).uniform(0.3, 0.7, (2, model.dimension))
    expected = differences(lambda at: density(at)[0], point, 2e-3)
    np.testing.assert_allclose(density(point)[1], expected, atol=1e-4 * np.abs(expected).max())
    expected = tangent @ differences(lambda at: density(at)[1], point, 2e-3)
    (found,) = Program([x], [push_forward(gradient(model.log_density, x), constant(tangent), x)])(point)
    np.testing.assert_allclose(found, expected, atol=1e-3 * np.abs(expected).max())


def test_a_fit_has_the_errors_of_the_closed_form():
    def logistic(t, r, size):
        return size / (1 + (size - 1) * np.exp(-r * t))

    t = np.arange(1, 15.0)
    y = np.random.default_rng(1).normal(logistic(t, 0.7, 40), 1.5)
    text = "r ~ flat(); size ~ flat(); u = ode(r * u * (1 - u / size), 1, t, t0=0); y ~ normal(u, 1.5)"
    found = fit(FitRequest(model=text, data={"t": t.tolist(), "y": y.tolist()}))
    best = optimize.curve_fit(logistic, t, y, [0.7, 40])[0]

    def slope(at):
        return differences(lambda own: np.square((y - logistic(t, *own)) / 1.5).sum() / 2, at)

    errors = np.sqrt(np.diag(np.linalg.inv(differences(slope, best))))
    assert [each.estimate for each in found.parameters.values()] == pytest.approx(best, rel=1e-5)
    assert [each.error for each in found.parameters.values()] == pytest.approx(errors, rel=1e-4)
    assert not other_codes(found)


@pytest.fixture(scope="module")
def dosed():
    text = "k ~ normal(0.1, 1e-7); u = ode(-k * x * u, 0, t, t0=0, by=g, jump=dose); y ~ normal(u, 1e3)"
    data = {"t": [0, 10, 20, 0, 5], "dose": [1, 2, 0, 5, 0], "g": list("aaabb"), "y": [0] * 5, "x": [1] * 5}
    return finished_job(text, data)


@pytest.mark.parametrize(
    ("request_", "expected", "warnings"),
    [
        ({"t": [30, 10, 5]}, [np.exp(-3) + 2 * np.exp(-2), np.exp(-1), np.exp(-0.5)], set()),
        ({"t": [30, 5], "dose": 0}, [np.exp(-3) + 2 * np.exp(-2), np.exp(-0.5)], set()),
        ({"t": [0, 20], "dose": [3, 0]}, [0, 3 * np.exp(-2)], {"mixed_doses"}),
        (
            {"t": [20, 30], "dose": [3, 0]},
            np.array([1, 1 / np.e]) * (np.exp(-2) + 2 / np.e + np.array([0, 3])),
            {"mixed_doses"},
        ),
        ({"t": [5, 15], "x": 2}, [np.exp(-0.5), np.exp(-2.5)], {"mixed_doses"}),
        ({"t": [20, 30], "dose": [3, 0], "restart": True}, [0, 3 / np.e], set()),
        ({"t": [1, 2], "dose": [3, 0], "g": "c"}, [0, 3 * np.exp(-0.1)], {"unseen_label"}),
    ],
)
def test_fitted_doses_count_until_new_ones_take_over(dosed, request_, expected, warnings):
    data = {"g": "a", "x": 1} | request_
    found = predict(dosed.fitted, PredictRequest(restart=data.pop("restart", False), data=data, seed=1))
    assert [each.mean for each in found.expected.values()] == pytest.approx(expected, rel=1e-5)
    assert other_codes(found) == warnings


def test_a_prediction_may_change_an_initial_value_or_leave_it_out():
    text = "k ~ normal(0.1, 1e-7); u = ode(-k * u, dose, t, t0=0, by=g); y ~ normal(u, 1e3)"
    job = finished_job(text, {"t": [1, 2, 1], "dose": [4, 4, 6], "g": list("aab"), "y": [0] * 3})
    for data, dose in (({}, 6), ({"dose": 9}, 9)):
        found = predict(job.fitted, PredictRequest(data={"t": [10], "g": "b"} | data, seed=1))
        assert found.expected["y[0]"].mean == pytest.approx(dose / np.e, rel=1e-5)


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        ("u = ode(-u, 1, t)", "needs `t0`"),
        ("u = ode(-u, 1, t, t0=2)", "lies before `t0`"),
        ("u = ode(-u, 1, t + k, t0=0)", "cannot depend on parameters"),
        ("u = ode(-u, u, t, t0=0)", "cycle"),
        ("u = ode(-v, 1, t, t0=0); v = ode(u, 1, t, t0=0, by=g)", "the same `t`"),
        ("u = ode(-mean(u), 1, t, t0=0)", "needed whole"),
        ("u = ode(-u[0], 1, t, t0=0)", "across its rows"),
        ("u = ode(-u, [1, 2], t, t0=0)", "one for each row"),
        ("u = ode(u^2, 2 + k^2, t, t0=0)", "blows up"),
        ("v = ode(v^2, 2, t, t0=0); u = v + k", "blows up"),
        ("u = ode(u^2 + 0 * v, 2, t, t0=0); v = ode(1e6 * (k - v), 0, t, t0=0)", "blows up"),
        ("u = ode(1e9 * v, k, t, t0=0); v = ode(-1e9 * sin(u), 1, t, t0=0)", "steps between two rows"),
    ],
)
def test_what_cannot_be_solved_is_refused_with_its_line(text, fault):
    with pytest.raises(InputError, match=fault) as caught:
        check_startable(model_of(f"k ~ normal(0, 1)\n{text}\ny ~ normal(u, 1)", DATA), {})
    assert caught.value.place.line == 2


def test_a_solver_that_fails_beside_the_posterior_is_reported():
    text = "k ~ uniform(0, 2); u = ode(k * u^2, 1, t, t0=0); y ~ normal(1 / u, 5)"
    result = sample(text, {"t": [1], "y": [1]}, draws=200, warmup=100)[0]
    assert "failed_solution" in codes(result)


def test_an_error_of_the_solver_that_matters_is_reported():
    text = "u = ode(10 * (v - u), k, t, t0=0); v = ode(u * (28 - w) - v, 1, t, t0=0)"
    text += "; w = ode(u * v - 8 / 3 * w, 1, t, t0=0)"
    for end, expected in ((2, set()), (60, {"inexact_solution"})):
        model = model_of(f"k ~ normal(1, 1); {text}; y ~ normal(u, 1)", {"t": [end], "y": [0]})
        assert {each.code for each in model.warnings_at(np.ones((1, 1)))} == expected


def test_a_switch_that_moves_with_a_parameter_is_reported():
    assert codes(model_of("k ~ normal(3, 1); u = ode(t > k, 0, t, t0=0); y ~ normal(u, 1)", DATA)) == {"moving_switch"}


def test_only_rows_that_change_nothing_are_dropped():
    data, text = DATA | {"y": [1, 1, None, 1, 1, 1, 1]}, "k ~ normal(0, 1); y ~ normal(ode({}), 1)"
    assert model_of(text.format("k, 0, t, t0=0"), data, missing="drop").dropped_rows == 1
    for arguments in ("k * x, 0, t, t0=0", "k, 0, t, t0=0, jump=dose"):
        with pytest.raises(InputError, match="cannot be dropped"):
            model_of(text.format(arguments), data, missing="drop")
