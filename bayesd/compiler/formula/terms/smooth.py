"""Smooth terms: `s(x)` and `s(x, z)`, penalised splines; and `gp(x)`, a Gaussian process."""

import math
from abc import abstractmethod
from typing import ClassVar, NamedTuple

import numpy as np

from bayesd.compiler.formula.build import call, code, literal, product_of, rounded, sum_of
from bayesd.compiler.formula.design import checked_factor
from bayesd.compiler.formula.frame import unwrapped
from bayesd.compiler.formula.model_text import POSITIVE
from bayesd.compiler.formula.notation import Variable, at_column, refuse
from bayesd.compiler.formula.terms.base import PRIOR_WIDTH, PredictorContext, SpecialTerm, Surroundings, written_as
from bayesd.compiler.formula.terms.basis_size import DetailTest
from bayesd.compiler.language.spectral import BANDWIDTH, LONGEST, frequencies_below, highest_frequency
from bayesd.compiler.language.syntax import Expression
from bayesd.core.schema import ResultWarning, WarningCode

# By the number of columns: the sizes on each axis that are tried in turn, and last the largest that `k` may be.
_SIZES = {1: (20, 30, 45, 70, 100, 200), 2: (8, 11, 15, 24)}
_MIN_SIZE = 4
_MAX_CURVES = 50
_STANDARD_NORMAL = code("normal(0, 1)")


class Curve(NamedTuple):
    """A smooth term has one; or with `by`, one for each label."""

    suffix: str  # of its parameters' names
    factors: list[Expression]  # that multiply it
    multiplier: np.ndarray  # their product
    typical: float = 1.0  # the size of that


class SmoothTerm(SpecialTerm):
    """Its resolution is measured by the size of the spline that has the same."""

    kind: ClassVar[str]
    parameters: ClassVar[tuple[str, ...]]

    def __init__(self, written: Variable, surroundings: Surroundings) -> None:
        *columns, by, k = written.arguments(*self.parameters, "by=", "k=")
        frame, self._written, self._columns = surroundings.frame, written, [it for it in columns if it]
        self._places = [frame.numbers(x) for x in self._columns]
        distinct = [len(np.unique(x)) for x in self._places]
        if min(distinct) < _MIN_SIZE or len(set(self._columns)) < len(self._columns):
            message = f"`{written.label}` needs different columns with {_MIN_SIZE} distinct values each."
            refuse(f"{message} For a line, write `{self._columns[np.argmin(distinct)].text}`.", written.column)
        self._by, self._curves = by, self._curves_by(by, surroundings)
        self._check_beside({frozenset(map(unwrapped, column.term)) for column in surroundings.columns})
        sizes = _SIZES[len(self._columns)]
        with at_column(written.column):
            asked = k and frame.evaluate(k).whole_number("`k`")
        if k and not (asked and _MIN_SIZE <= asked <= sizes[-1]):
            refuse(f"`k` of `{written.label}` must be from {_MIN_SIZE} to {sizes[-1]}.", written.column)
        tried = [self._spline_size(asked)] if asked else [min(size, max(distinct) + 2) for size in sizes[:-1]]
        size = self._adequate(tried, sizes, surroundings)
        self._k = asked or self._basis_size(size)
        self.description = f"{written.text}: {self.kind} with k = {self._k}"

    def _curves_by(self, by: Variable | None, surroundings: Surroundings) -> list[Curve]:
        frame = surroundings.frame
        if not by:
            return [Curve("", [], np.ones(len(frame.rows)))]
        if not frame.is_factor(by):
            if not (values := frame.numbers(by)).any():
                refuse(f"`{by.label}` is 0 in every row, so it explains nothing. Remove it.", by.column)
            return [Curve(f"_{by.label}", [unwrapped(by).expression], values, float(np.sqrt(np.square(values).mean())))]
        factor = frame.factors[self._written] = checked_factor(frame, by)
        if len(factor.labels) > _MAX_CURVES:
            message = f"`{by.label}` has {len(factor.labels):,} labels, and `by` takes {_MAX_CURVES}."
            refuse(f"{message} Fit them apart with `each`.", by.column)
        return [
            Curve(f"_{factor.column_name(at, is_contrast=False)}", [factor.test_for(label)], 1.0 * (factor.codes == at))
            for at, label in enumerate(factor.labels)
        ]

    def _adequate(self, tried: list[int], sizes: tuple[int, ...], surroundings: Surroundings) -> int:
        """Give the first of the `tried` sizes that leaves no detail in the residuals, or else the last."""
        if surroundings.outcome is None:
            return tried[0]
        curves = [curve for curve in self._curves if curve.multiplier.any()]
        tests = [DetailTest(surroundings, self._places, curve.multiplier / curve.typical) for curve in curves]
        for size in tried:
            if not (tests := [test for test in tests if test.finds_more(size, sizes)]):
                return size
        message = (
            f"`{self._written.text}` cannot follow all the detail in the data, so its curve is too smooth in places. "
            f"Give it a larger `k`, up to {sizes[-1]}; or give a jump, a cycle or correlated rows a term of their own."
        )
        surroundings.warnings.append(ResultWarning(code=WarningCode.BASIS_TOO_SMALL, message=message))
        return tried[-1]

    def _check_beside(self, ordinary: set[frozenset[Variable]]) -> None:
        """Look at the ordinary terms of the formula, each as the set of its variables."""

    def _basis_size(self, spline_size: int) -> int:
        return spline_size

    def _spline_size(self, k: int) -> int:
        return k

    @abstractmethod
    def _declare_curve(self, context: PredictorContext, name: str, spread: float) -> Expression: ...

    def declare(self, context: PredictorContext) -> list[Expression]:
        terms = []
        for curve in self._curves:
            name = context.prefix + "_".join(x.label for x in self._columns) + curve.suffix
            value = self._declare_curve(context, name, context.scale.spread / curve.typical)
            terms.append(product_of([*curve.factors, context.text.define(f"_{self._written.function}_{name}", value)]))
        return terms


@written_as("s")
class Spline(SmoothTerm):
    """A P-spline, whose weights have normal second differences along each column (Eilers and Marx 1996).

    As in mgcv it is centred, unless a number multiplies it.
    """

    kind, parameters = "a penalised spline", ("x", "z?")

    def _check_beside(self, ordinary: set[frozenset[Variable]]) -> None:
        by = [unwrapped(self._by)] if self._by else []
        is_scaled = bool(by) and len(self._curves) == 1
        self._needs_constant = is_scaled and frozenset(by) not in ordinary
        for x in (x for x in self._columns if frozenset([unwrapped(x), *by]) in ordinary):
            repeated = ":".join(it.text for it in (x, *by))
            message = f"`{self._written.label}` holds a straight line already, which `{repeated}` repeats. Remove one."
            refuse(message, self._written.column)

    def _declare_curve(self, context: PredictorContext, name: str, spread: float) -> Expression:
        text, count = context.text, len(self._columns)
        # A line over an even spread of values rises by sqrt(12) standard deviations, and a product by 12.
        rises = [rounded(PRIOR_WIDTH * spread * np.ptp(x) / x.std()) for x in self._places]
        widths = rises[0] if count == 1 else [*rises[::-1], rounded(math.prod(rises) / (PRIOR_WIDTH * spread))]
        linear = text.declare(f"bs_{name}", call("normal", 0, widths), *context.classes("bs"), size=(0, 3)[count - 1])
        step = 2 * spread / min(self._k, _SIZES[1][0]) if count == 1 else spread
        default = code("half_student_t(3, s)", s=rounded(step))
        sds = text.declare(f"sds_{name}", default, *context.classes("sds"), bounds=POSITIVE, size=(0, 2)[count - 1])
        scores = text.declare_array(f"zs_{name}", [self._k**count - 2**count], _STANDARD_NORMAL)
        columns = [unwrapped(x).expression for x in self._columns]
        curve = call("pspline", columns[0] if count == 1 else literal(columns), linear, sds, scores)
        if not self._needs_constant:
            return curve
        return sum_of([text.declare(f"mean_{name}", call("normal", 0, rounded(PRIOR_WIDTH * spread))), curve])


@written_as("gp")
class GaussianProcess(SmoothTerm):
    kind, parameters = "a Gaussian process by its spectrum", ("x",)

    def _basis_size(self, spline_size: int) -> int:
        return 2 * math.ceil(frequencies_below(math.pi * spline_size))

    def _spline_size(self, k: int) -> int:
        return max(round(highest_frequency(k / 2) / math.pi), _MIN_SIZE)

    def _declare_curve(self, context: PredictorContext, name: str, spread: float) -> Expression:
        text, width, pairs = context.text, float(np.ptp(self._places[0])), math.ceil(self._k / 2)
        default = code("half_student_t(3, s)", s=rounded(spread))
        amplitude = text.declare(f"sdgp_{name}", default, *context.classes("sdgp"), bounds=POSITIVE)
        # 98% of the prior lies among the length scales that the basis can represent.
        shortest, longest = np.log([min(BANDWIDTH / highest_frequency(pairs), LONGEST / 4) * width, LONGEST * width])
        default = call("lognormal", rounded((shortest + longest) / 2, 0.01), rounded((longest - shortest) / 4.65))
        length = text.declare(f"lscale_{name}", default, *context.classes("lscale"), bounds=POSITIVE)
        scores = text.declare_array(f"zgp_{name}", [2 * pairs], _STANDARD_NORMAL)
        return call("spectral_gp", unwrapped(self._columns[0]).expression, amplitude, length, scores)
