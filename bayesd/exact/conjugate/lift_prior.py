"""Shrinks a lift towards those that experiments of its kind have."""

import math

from bayesd.core.schema import ResultWarning, Summary, WarningCode
from bayesd.exact.conjugate.priors import NormalPrior
from bayesd.exact.conjugate.tables import Tabulable
from bayesd.exact.univariate.closed_forms import ExactNormal

_ONE_SIGMA = 0.158655
_MAX_RELATIVE_ERROR = 0.2  # of the control, beyond which a ratio is far from normal
_CONFLICT = 3.3  # standard deviations


def _estimate(law: Tabulable) -> tuple[float, float]:
    return law.quantile(0.5), (law.upper_quantile(_ONE_SIGMA) - law.quantile(_ONE_SIGMA)) / 2


def shrunk_lift(
    name: str, arm: Tabulable, control: Tabulable, prior: NormalPrior, level: float
) -> tuple[Summary | None, list[ResultWarning]]:
    """The measured lift is taken as normal, with the error of the delta method."""
    (y, y_error), (x, x_error) = _estimate(arm), _estimate(control)
    if x_error > _MAX_RELATIVE_ERROR * abs(x):
        message = f"The control is too uncertain for `lift_prior` to shrink the lift of `{name}`. Read `difference`."
        return None, [ResultWarning(code=WarningCode.UNSTABLE_LIFT, message=message)]
    lift, error = (y - x) / abs(x), math.hypot(y_error, y / x * x_error) / abs(x)
    both = math.hypot(error, prior.sigma)
    law = ExactNormal(prior.mu + (lift - prior.mu) * (prior.sigma / both) ** 2, error * prior.sigma / both)
    if abs(lift - prior.mu) < _CONFLICT * both:
        return law.summary(level), []
    message = (
        f"The measured lift of `{name}`, {lift:.3g}, is far beyond what `lift_prior` expects, and the shrunk one suits "
        "neither. Check the data, or widen the prior."
    )
    return law.summary(level), [ResultWarning(code=WarningCode.PRIOR_CONFLICT, message=message)]
