"""The language's functions of distributions, and its interpolation and integration."""

import numpy as np

from bayesd.compiler.graph.interpolation import interpolate, interpolate_table
from bayesd.compiler.graph.layout import broadcast_shapes, broadcast_to, gather
from bayesd.compiler.graph.node import Node, placeholder
from bayesd.compiler.graph.quadrature import Integral
from bayesd.compiler.language import syntax
from bayesd.compiler.language.functions import function
from bayesd.compiler.language.rows import RowRule
from bayesd.compiler.language.scope import Scope, variate
from bayesd.compiler.language.values import Value, merged_axes, plain
from bayesd.compiler.model.approximations import Leak, Quadrature
from bayesd.core.errors import InputError, located

_AIM = 1e-10  # with room to spare, since the posterior may be harder than the trial values


def _add_of_distribution(name: str, method: str, meaning: str) -> None:
    def apply(scope: Scope, written: syntax.Expression, at: syntax.Expression) -> Value:
        x = scope.evaluate(at)
        distribution, arguments = scope.distribution(written, x.axes)
        x = variate(distribution, x)
        shape = broadcast_shapes(x.shape, distribution.smallest_shape)
        if distribution.event_rank:
            distribution.check_fits(x.shape[-distribution.event_rank :] and shape, "x")
        axes = scope.axes_under(distribution, shape, [x, *arguments])
        if x.node.is_constant:
            scope.note_observed(axes, distribution)
        axes = axes[: len(shape) - distribution.event_rank]
        node = getattr(distribution, method)(broadcast_to(x.node, shape) if distribution.event_rank else x.node)
        return Value(broadcast_to(node, shape[: len(axes)]), axes)

    function(f"{name}(D, x)", meaning, RowRule.EACH, takes_syntax=True)(apply)


_add_of_distribution("log_density", "log_density_anywhere", "The log density or log probability of x under `D`.")
_add_of_distribution("log_cdf", "log_cdf", "log P(X <= x), accurate far into the tail.")
_add_of_distribution("log_sf", "log_sf", "log P(X > x), accurate far into the tail.")


@function(
    "interp(x, xs, ys)",
    "Straight lines between the points, at x; level beyond the ends. `xs` must increase.",
    RowRule.EACH,
)
def _interp(scope: Scope, x: Value, xs: Value, ys: Value) -> Value:
    if len(xs.shape) != 1 or xs.shape != ys.shape or xs.shape[0] < 2:
        raise InputError(f"`interp` needs `xs` and `ys` of one length, two or more, not {xs.shape} and {ys.shape}.")
    _check_knots(scope, "xs", "interp", x, xs)
    scope.combine([xs.axes[0], ys.axes[0]], RowRule.MIXES, "interp")
    return Value(interpolate(x.node, xs.node, ys.node), x.axes)


@function(
    "interp2(x, y, xs, ys, table)",
    "The same in two dimensions. `table` has a row for each of `xs`, and a column for each of `ys`.",
    RowRule.EACH,
)
def _interp2(scope: Scope, x: Value, y: Value, xs: Value, ys: Value, table: Value) -> Value:
    if len(xs.shape) != 1 or len(ys.shape) != 1 or table.shape != xs.shape + ys.shape or min(table.shape) < 2:
        raise InputError(
            "`table` of `interp2` needs a row for each of `xs` and a column for each of `ys`, two or more of each. "
            f"Its shape is {table.shape}, and theirs are {xs.shape} and {ys.shape}."
        )
    _check_knots(scope, "xs", "interp2", x, xs)
    _check_knots(scope, "ys", "interp2", y, ys)
    scope.combine([xs.axes[0], ys.axes[0], *table.axes], RowRule.MIXES, "interp2")

    def interpolated(*places: Node) -> Node:
        first, second = (broadcast_to(it, broadcast_shapes(x.shape, y.shape)) for it in places)
        return interpolate_table(first, second, xs.node, ys.node, table.node)

    return scope.elementwise(interpolated, x, y)


def _check_knots(scope: Scope, name: str, function_name: str, x: Value, knots: Value) -> None:
    if knots.node.is_constant:
        is_wrong = ~(np.isfinite(knots.node.value) & np.append(True, knots.node.value[1:] > knots.node.value[:-1]))
        if is_wrong.any():
            raise InputError(
                f"`{name}` of `{function_name}` must be finite and increase, but row {np.argmax(is_wrong)} (counting "
                "from 0) does not. Sort the table, and merge repeated values."
            )
    if x.is_unknown:
        is_beyond = (x.node < gather(knots.node, 0)) | (x.node > gather(knots.node, knots.node.size - 1))
        fault = f"look beyond `{name}` of the `{function_name}` {{where}}, which holds its end value there"
        scope.trace.approximations.append(
            Leak(scope.place, is_beyond, f"{fault}. Extend the table, or narrow the priors.")
        )


@function(
    "integrate(expression, u, lower, upper)",
    "The integral over the variable named by `u`.",
    RowRule.EACH,
    takes_syntax=True,
)
def _integrate(scope: Scope, expression: syntax.Expression, name: syntax.Expression, *ends: syntax.Expression) -> Value:
    if not isinstance(name, syntax.Name):
        with located(name.place):
            raise InputError("The second argument of `integrate` names its variable, as in integrate(u^2, u, 0, 1).")
    lower, upper = map(scope.evaluate, ends)
    shape = broadcast_shapes(lower.shape, upper.shape)
    axes = merged_axes(shape, [lower.axes, upper.axes])
    limits = [lower.node, upper.node]
    if shape and all(limit.is_constant and np.isfinite(limit.value).all() for limit in limits):
        variable = plain(placeholder(()))
        integrand = scope.evaluate_with(name.name, variable, expression)
        is_one_function = not integrand.shape
    else:
        is_one_function = False
    if not is_one_function:
        variable = Value(placeholder(shape), axes)
        integrand = scope.evaluate_with(name.name, variable, expression)
    integral = Integral(integrand.node, variable.node, *limits)
    order = _enough_points(scope, integral)
    if not scope.bound:  # an inner integral is judged as part of the outer one's value
        scope.trace.approximations.append(Quadrature(expression.place, integral, order))
    return Value(integral.estimate(order), merged_axes(integral.shape, [axes, integrand.axes]))


def _enough_points(scope: Scope, integral: Integral) -> int:
    """The least order that does at nearly all trial values of the parameters."""
    if scope.bound:
        return integral.orders[0] if integral.is_running else integral.orders[:3][-1]
    for order in integral.orders:
        (errors,) = scope.trial_values().evaluate([integral.relative_error(order)])
        worst = errors.reshape(len(errors), -1).max(axis=1)
        if (worst > _AIM).sum() <= np.isfinite(worst).sum() // 8:
            break
    return order
