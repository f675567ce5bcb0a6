"""Arms given by their sums, as a warehouse has them, and perhaps with a covariate or a denominator."""

import math
from collections.abc import Mapping
from typing import NamedTuple, Self

from pydantic import Field, model_validator
from scipy.special import cython_special as special

from bayesd.core.errors import InputError, listed, pointer_to
from bayesd.core.schema import Number, Request, ResultWarning, WarningCode
from bayesd.exact.conjugate.normal import NormalData
from bayesd.exact.conjugate.priors import NonNegative
from bayesd.exact.conjugate.schema import check_one_form, improper

_ROUNDING = 1e-6  # of sums that were written out with few digits
_CANCELLED = 1e-13
_IMBALANCE_P_VALUE = 0.001
_MAX_RELATIVE_ERROR = 0.1  # of a denominator's mean, for the delta method


class SecondColumn(Request):
    sum: Number
    sum_squares: NonNegative
    sum_products: Number = Field(description="Of each unit's value here and its value of the metric.")


def _about_mean(n: int, total: float, squares: float, whose: str = "a") -> float:
    rest = squares - total * (total / n) if n else 0.0
    if rest < -_ROUNDING * squares or (not n and (total or squares)):
        raise ValueError(f"has {whose} `sum_squares` that no {n} values with that `sum` have. Sum the squares of all")
    return rest if rest > _CANCELLED * squares else 0.0


class _Moments(NamedTuple):
    """Of the metric y and the second column x: means, and sums of products about them."""

    n: int
    y: float
    yy: float
    x: float = 0.0
    xx: float = 0.0
    xy: float = 0.0


class NormalArm(NormalData):
    sum: Number | None = None
    sum_squares: NonNegative | None = None
    covariate: SecondColumn | None = Field(None, description="The same units' values before the experiment.")
    denominator: SecondColumn | None = Field(None, description="To compare the ratio of the totals.")

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.sum is None and self.sum_squares is None:
            check_one_form(self, "n", "mean", *(() if self.sd is None else ("sd",)))
        elif self.mean is not None or self.sd is not None:
            raise ValueError("must have either `mean` and `sd`, or `sum` and `sum_squares`")
        else:
            check_one_form(self, "n", "sum", "sum_squares")
        if self.covariate and self.denominator:
            raise ValueError("can have a `covariate` or a `denominator`, but not both")
        if (self.covariate or self.denominator) and self.sum is None and not (self.has_spread or self.values):
            raise ValueError("must have an `sd`")
        if self.sum is not None or self.covariate or self.denominator:
            try:
                self.moments()
            except OverflowError:
                raise ValueError("has numbers too large to square. Change their units") from None
        return self

    def moments(self) -> _Moments:
        n, y, yy = self.statistics()
        if self.sum is not None:
            y, yy = self.sum / (n or 1), _about_mean(n, self.sum, self.sum_squares or 0)
        if not (second := self.covariate or self.denominator):
            return _Moments(n, y, yy)
        xx, xy = _about_mean(n, second.sum, second.sum_squares, "a second"), second.sum_products - second.sum * y
        if abs(xy) > math.sqrt(xx * yy) + _ROUNDING * math.sqrt(second.sum_squares * (yy + n * y * y)):
            raise ValueError("has a `sum_products` that gives a correlation beyond 1. Sum over the same units in each")
        return _Moments(n, y, yy, second.sum / (n or 1), xx, xy)


def _sample(n: int, mean: float, variance_of_mean: float) -> NormalData:
    return NormalData.model_construct(n=n, mean=mean, sd=math.sqrt(n * variance_of_mean), values=None)


class Samples:
    """Turns each arm into a plain sample whose mean has the same estimate, error and degrees of freedom.

    With a covariate, that error is conditional on the covariate's mean, and `shared_error` gives the rest.
    """

    def __init__(self, arms: Mapping[str, NormalArm], *, has_sigma: bool) -> None:
        self._arms, self.warnings = dict(sorted(arms.items())), list[ResultWarning]()
        for field in ("covariate", "denominator"):
            without = [name for name, arm in self._arms.items() if getattr(arm, field) is None]
            if 0 < len(without) < len(arms):
                message = f"Every arm needs a `{field}` if one has it, and {listed(without)} has none."
                raise InputError(message, pointer=pointer_to("arms", without[0]))
            if has_sigma and not without:
                raise InputError(f"With a `{field}` the spread is estimated. Leave out `sigma`.", pointer="/sigma")
        adjusted = [own for arm in self._arms.values() if arm.covariate and (own := arm.moments()).n]
        if self._has_covariate(adjusted):
            self._check_balance(adjusted)
        elif not self._within and any(own.x for own in adjusted):
            message = (
                "The sums show no spread in the covariate, so it is not used. If it is far from 0, subtract a constant."
            )
            self.warnings.append(ResultWarning(code=WarningCode.TOO_LITTLE_DATA, message=message))

    def _has_covariate(self, arms: list[_Moments]) -> bool:
        self._size, self._within = sum(arm.n for arm in arms), math.fsum(arm.xx for arm in arms)
        self._freedom = max(self._size - len(arms), 1)
        self._centre = math.fsum(arm.n * arm.x for arm in arms) / (self._size or 1)
        self._slope = math.fsum(arm.xy for arm in arms) / (self._within or 1)
        self._noise = math.fsum(arm.yy - self._slope * arm.xy for arm in arms) / max(self._size - len(arms) - 1, 1)
        return self._within > 0 and len(arms) > 1

    def _check_balance(self, arms: list[_Moments]) -> None:
        between = math.fsum(arm.n * (arm.x - self._centre) ** 2 for arm in arms)
        freedom = len(arms) - 1.0, float(self._size - len(arms))
        p_value = special.fdtrc(*freedom, between / freedom[0] / (self._within / freedom[1]))
        if p_value < _IMBALANCE_P_VALUE:
            message = (
                f"The covariate differs between the arms (p = {p_value:.2g}). If it was measured after the experiment "
                "began, adjusting for it hides the effect; if before, the assignment may be at fault."
            )
            self.warnings.append(ResultWarning(code=WarningCode.COVARIATE_IMBALANCE, message=message))

    def of(self, name: str) -> NormalData:
        arm = self._arms[name]
        if arm.sum is None and not (arm.covariate or arm.denominator):
            return arm
        own = arm.moments()
        if arm.denominator:
            return self._ratio(name, own)
        if arm.covariate and own.n > 2 and own.xx:
            return self._adjusted(own)
        if arm.covariate and self._within and own.yy:  # it has no slope of its own, so it takes the others'
            gap = own.x - self._centre
            variance = (own.yy + self._slope * (self._slope * own.xx - 2 * own.xy)) / (own.n * (own.n - 1))
            return _sample(own.n, own.y - self._slope * gap, max(variance, 0) + gap * gap * self._noise / self._within)
        return _sample(own.n, own.y, own.yy / max(own.n * (own.n - 1), 1))

    def shared_error(self, name: str) -> tuple[float, float] | None:
        """Give how far an arm's mean moves with one standard error of the covariate's, and the degrees of freedom."""
        if not (self._arms[name].covariate and self._within):
            return None
        moments = self._arms[name].moments()
        slope = moments.xy / moments.xx if moments.n > 2 and moments.xx else self._slope
        return slope * math.sqrt(self._within / self._freedom / self._size), self._freedom

    def _adjusted(self, own: _Moments) -> NormalData:
        """Give the arm's own regression line at the mean covariate of all units (Lin 2013)."""
        slope, gap = own.xy / own.xx, own.x - self._centre
        rest = own.yy - slope * own.xy
        variance = (rest > _CANCELLED * own.yy) * rest / (own.n - 2) * (1 / own.n + gap * gap / own.xx)
        return _sample(own.n - 1, own.y - slope * gap, variance)

    def _ratio(self, name: str, own: _Moments) -> NormalData:
        if not own.x:
            raise improper("the denominator sums to zero")
        ratio, pairs = own.y / own.x, max(own.n * (own.n - 1), 1)
        if math.sqrt(own.xx / pairs) > _MAX_RELATIVE_ERROR * abs(own.x):
            message = (
                f"The denominator of `{name}` varies so much that the ratio's interval is rough. Wait for more units."
            )
            self.warnings.append(ResultWarning(code=WarningCode.UNSTABLE_RATIO, message=message))
        rest = own.yy - 2 * ratio * own.xy + ratio * ratio * own.xx
        return _sample(own.n, ratio, (rest > _CANCELLED * own.yy) * rest / pairs / own.x**2)
