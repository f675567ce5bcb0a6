"""`s(x)`: a penalised spline."""

import numpy as np

from bayesd.compiler.formula.build import code, rounded
from bayesd.compiler.formula.design import Column
from bayesd.compiler.formula.frame import Frame, unwrapped
from bayesd.compiler.formula.model_text import POSITIVE
from bayesd.compiler.formula.notation import Variable, at_column, refuse
from bayesd.compiler.formula.terms.base import PRIOR_WIDTH, PredictorContext, SpecialTerm, special_term
from bayesd.compiler.language.syntax import Expression

_USUAL_SIZE, _MAX_SIZE = 20, 200


@special_term("s")
class Smooth(SpecialTerm):
    """A P-spline: the second differences of its weights are normal (Lang and Brezger 2004)."""

    def __init__(self, frame: Frame, call: Variable, columns: list[Column]) -> None:
        x, z, by, k = call.arguments("x", "z?", "by=", "k=")
        assert x
        if z or by:
            refuse(
                "`s` takes one column, and perhaps `k`. For a curve in each group, fit them apart with `each`.",
                call.column,
            )
        for name in set(frame.columns_in(call)).intersection(frame.incomplete):
            refuse(f'Missing values of `{name}` cannot be imputed inside `s`. Send "missing": "drop".', call.column)
        self._x, distinct = x, len(np.unique(frame.numbers(x)))
        with at_column(call.column):
            self._size = frame.evaluate(k).whole_number("`k`") if k else min(_USUAL_SIZE, distinct + 2)
        if distinct < 4 or not 4 <= self._size <= _MAX_SIZE:
            message = f"`{call.label}` needs 4 distinct values, and a `k` from 4 to {_MAX_SIZE}."
            refuse(f"{message} For a line, write `{x.text}`.", call.column)
        if any(tuple(map(unwrapped, column.term)) == (unwrapped(x),) for column in columns):
            refuse(f"`{call.label}` holds a straight line already, which `{x.text}` repeats. Remove one.", call.column)

    def declare(self, context: PredictorContext) -> list[Expression]:
        text, name, step = context.text, context.prefix + self._x.label, context.scale.spread / self._size
        default = code("half_student_t(3, width)", width=rounded(2 * step))
        wiggliness = text.declare(f"sds_{name}", default, "sds", bounds=POSITIVE)
        weights = text.name(f"s_{name}")
        prior = code(
            "normal(2 * prev(w) - prev(w, lag=2), where(row(w) == 1, slope, sds))",
            w=weights,
            slope=rounded(4 * PRIOR_WIDTH * step),
            sds=wiggliness,
        )
        text.state_array(weights, [self._size], prior)
        basis = text.define(f"_basis_{name}", code("bspline(x, k)", x=unwrapped(self._x).expression, k=self._size))
        return [code("(basis - mean(basis, axis=0)) @ w", basis=basis, w=weights)]
