"""Monotonic effects of ordered labels (Bürkner and Charpentier 2020)."""

import numpy as np

from bayesd.compiler.graph.kernels import matmul
from bayesd.compiler.graph.layout import gather
from bayesd.compiler.graph.lookup import take
from bayesd.compiler.graph.node import constant
from bayesd.compiler.language import syntax
from bayesd.compiler.language.functions import function
from bayesd.compiler.language.indexing import positions_in, unknown_positions
from bayesd.compiler.language.rows import RowRule
from bayesd.compiler.language.scope import Scope
from bayesd.compiler.language.values import Value
from bayesd.core.draws import Axis
from bayesd.core.errors import InputError


@function(
    "monotonic(x, shares, levels)",
    "Rises from 0 at the first of the `levels` to their number less 1 at the last. Each step takes one of the "
    "`shares`.",
    RowRule.EACH,
    takes_syntax=True,
)
def _monotonic(scope: Scope, written: syntax.Expression, steps: syntax.Expression, levels: syntax.Expression) -> Value:
    x, shares, labels = scope.evaluate(written), scope.evaluate(steps).node, scope.levels(levels)
    if shares.shape != (len(labels) - 1,):
        raise InputError(f"{len(labels)} `levels` need a vector of {len(labels) - 1} `shares`, one for each step.")
    axis = Axis(len(labels), x.column or "levels", labels)
    heights = matmul(constant(np.tri(len(labels), shares.size, -1) * shares.size), shares)
    return Value(
        take(heights, unknown_positions(axis, x)) if x.is_unknown else gather(heights, positions_in(axis, x)), x.axes
    )
