"""A basis of B-splines."""

import math

import numpy as np
from scipy.interpolate import BSpline

from bayesd.compiler.graph import elementwise as ew
from bayesd.compiler.graph.budget import charge
from bayesd.compiler.graph.layout import reshape
from bayesd.compiler.graph.node import Node, constant
from bayesd.compiler.language import syntax
from bayesd.compiler.language.functions import function
from bayesd.compiler.language.rows import RowRule
from bayesd.compiler.language.scope import Scope
from bayesd.compiler.language.values import Value, plain
from bayesd.core.draws import Axis
from bayesd.core.errors import InputError
from bayesd.core.schema import WarningCode

_MAX_DEGREE = 10


def _at_unknown_places(scope: Scope, x: Node, ends: np.ndarray, columns: int, degree: int) -> Node:
    """Write the basis as a graph: on even knots, each B-spline is a sum of truncated powers of the distance."""
    (low, high), last = ends, columns - degree
    steps = reshape((x - low) / (high - low) * last, (x.size, 1))
    inside = ew.minimum(ew.maximum(steps, 0), last)
    scope.trace.beyond_splines.append(ew.absolute(steps - inside) > 1e-9)
    reach = (degree + 1) / 2 - ew.absolute(inside - (np.arange(columns) - (degree - 1) / 2))
    weights = [(-1) ** at * math.comb(degree + 1, at) / math.factorial(degree) for at in range(degree // 2 + 1)]
    basis = sum((weight * ew.maximum(reach - at, 0) ** degree for at, weight in enumerate(weights)), constant(0))
    slopes = BSpline(np.arange(-degree, columns + 1.0), np.eye(columns), degree)([0, last], nu=1)
    return basis + (steps - inside) * ew.where(steps < 0, slopes[0], slopes[1])


@function(
    "bspline(x, df, degree?)",
    "`df` columns of B-splines (cubic by default) that sum to 1, on even knots over the fitted range of `x`.",
    RowRule.EACH,
    takes_syntax=True,
)
def _bspline(scope: Scope, written: syntax.Expression, df: syntax.Expression, order: syntax.Expression | None) -> Value:
    x, columns = scope.evaluate(written), scope.evaluate(df).whole_number("`df`")
    degree = scope.evaluate(order).whole_number("`degree`") if order else 3
    if not 0 <= degree < min(columns, _MAX_DEGREE + 1):
        raise InputError(f"`bspline` needs a `degree` from 0 to {_MAX_DEGREE}, and a `df` above it.")
    if x.is_unknown and degree and len(x.shape) == 1 and (fitted := scope.fitted_state(written)):
        return Value(_at_unknown_places(scope, x.node, fitted.node.value, columns, degree), (x.axes[0], Axis(columns)))
    places = Value(x.node, x.axes).known("`x` of `bspline`")
    if places.ndim != 1 or not np.isfinite(places).all():
        raise InputError("`x` of `bspline` must be one column of finite numbers.")
    low, high = scope.learned(written, lambda: plain(np.array([places.min(), places.max()]))).node.value
    if not low < high:
        raise InputError("`x` of `bspline` has one value in all rows, so no curve can be fitted over it.")
    charge((len(places) + columns, columns))
    steps = (places - low) / (high - low) * (columns - degree)
    inside, knots = steps.clip(0, columns - degree), np.arange(-degree, columns + 1.0)
    basis = BSpline.design_matrix(inside, knots, degree).toarray()
    if (np.abs(steps - inside) > 1e-9).any():
        basis += (steps - inside)[:, None] * BSpline(knots, np.eye(columns), degree)(inside, nu=1) if degree else 0
        message = (
            f"A spline was fitted from {low:.6g} to {high:.6g}. Beyond that it goes on in a straight line, of which "
            "the data say nothing. Predict within that range, or fit a `gp`, whose band widens outside it."
        )
        scope.row_warnings[message] = WarningCode.EXTRAPOLATED
    return Value(constant(basis), (x.axes[0], Axis(columns)))
