"""The columns of which a smooth function is taken. Some of their rows may be unknown, as imputed ones are."""

from collections.abc import Callable, Sequence

import numpy as np

from bayesd.compiler.graph.kernels import matmul
from bayesd.compiler.graph.layout import Index, scatter
from bayesd.compiler.graph.node import Node, constant
from bayesd.compiler.graph.rows import rows_of
from bayesd.compiler.language import syntax
from bayesd.compiler.language.data import is_null
from bayesd.compiler.language.scope import Scope
from bayesd.compiler.language.values import Value
from bayesd.core.errors import InputError


def complete_rows(scope: Scope, written: Sequence[syntax.Expression], count: int, role: str) -> np.ndarray:
    """Say in which of `count` rows these expressions use no imputed value. They must use no parameter."""
    names = {name for expression in written for name in syntax.names_reached(scope.definitions, expression)}
    if any(name in scope.definitions and scope.definitions[name].operator == "~" for name in names):
        raise InputError(f"{role} cannot depend on parameters. Use columns of the data.")
    is_complete = np.ones(count, bool)
    for name in scope.table.imputed.intersection(names):
        is_complete &= ~is_null(scope.table.with_nulls(name)).reshape(count, -1).any(axis=1)
    return is_complete


class SmoothInputs:
    def __init__(self, scope: Scope, function: str, written: Sequence[syntax.Expression]) -> None:
        self._scope, self._written, self._role = scope, written, f"`x` of `{function}`"
        values = [scope.evaluate(expression) for expression in written]
        self.columns = [value.node for value in values]
        is_finite = all(np.isfinite(x.value).all() for x in self.columns if x.is_constant)
        if len({value.shape for value in values}) != 1 or len(values[0].shape) != 1 or not is_finite:
            raise InputError(f"{self._role} must be a column of finite numbers.")
        (self.rows,) = scope.axes_of(values[0].shape, values)
        self._is_known = np.full(self.rows.size, all(x.is_constant for x in self.columns))

    def known_values(self) -> list[np.ndarray]:
        """Give the fitted rows in which all columns are known."""
        if not self._is_known.all():
            self._is_known = complete_rows(self._scope, self._written, self.rows.size, self._role)
        return [values[0][self._is_known] for values in self._scope.trial_draws.evaluate(self.columns)]

    def ranges(self) -> np.ndarray:
        """Give the least and the greatest fitted value of each column."""
        ranges = np.array([[x.min(initial=np.inf), x.max(initial=-np.inf)] for x in self.known_values()])
        if not (ranges[:, 0] < ranges[:, 1]).all() or not np.isfinite(ranges).all():
            raise InputError(f"{self._role} has one value in all rows, so no curve can be fitted over it.")
        return ranges

    def curve(
        self, design: Callable[[Sequence[Node]], Node], coefficients: Node, apart: np.ndarray | bool = False
    ) -> Value:
        """Multiply the design matrix of these rows by the coefficients.

        That of the known rows is a constant, so the others, and any that are set `apart`, are computed separately.
        """
        is_plain = self._is_known & ~np.asarray(apart)
        if is_plain.all() or not is_plain.any():
            return Value(matmul(design(self.columns), coefficients), (self.rows,))
        plain, others = np.flatnonzero(is_plain), np.flatnonzero(~is_plain)
        stand_ins = np.where(is_plain, np.arange(self.rows.size), plain[0])
        known = [constant(values[0][stand_ins]) for values in self._scope.trial_draws.evaluate(self.columns)]
        rest = matmul(design([rows_of(x, others) for x in self.columns]), coefficients)
        whole = matmul(design(known) * is_plain[:, None], coefficients)
        return Value(whole + scatter([(rest, Index(others))], whole.shape), (self.rows,))
