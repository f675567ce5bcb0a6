"""Shrinks a lift towards those that experiments of its kind have."""

import math

import numpy as np
from scipy import special
from scipy.integrate import cumulative_trapezoid
from scipy.interpolate import PchipInterpolator

from bayesd.core.schema import ResultWarning, Summary, WarningCode
from bayesd.exact.conjugate.contrasts import Ratio
from bayesd.exact.conjugate.priors import NormalPrior
from bayesd.exact.univariate.closed_forms import ExactNormal

_ONE_SIGMA = 0.158655
_CONFLICT = 1e-3


def _summary(x: np.ndarray, densities: np.ndarray, level: float) -> Summary:
    masses = cumulative_trapezoid(densities, x, initial=0)
    weights, masses = densities / masses[-1], masses / masses[-1]
    mean, tails = np.trapezoid(x * weights, x), np.linspace(0, 1 - level, 401)
    lows, highs = np.interp([tails, tails + level], masses, x)
    best = np.argmin(highs - lows)
    return Summary(
        mean=mean,
        sd=math.sqrt(np.trapezoid((x - mean) ** 2 * weights, x)),
        median=np.interp(0.5, masses, x),
        mode=x[densities.argmax()],
        interval=(lows[200], highs[200]),
        hdi=[(lows[best], highs[best])],
    )


def shrunk_lift(name: str, lift: Ratio, prior: NormalPrior, level: float) -> tuple[Summary, list[ResultWarning]]:
    """Multiply the lift's density by the prior's. Far in its tail, where it is not known, take it as normal."""
    low, middle, high = map(lift.quantile, (_ONE_SIGMA, 0.5, 1 - _ONE_SIGMA))
    error = (high - low) / 2
    both = math.hypot(error, prior.sigma)
    normal = ExactNormal(prior.mu + (middle - prior.mu) * (prior.sigma / both) ** 2, error * prior.sigma / both)
    below = np.mean([lift.cdf(prior.mu + prior.sigma * score) for score in special.ndtri(np.arange(0.5, 16) / 16)])
    if min(below, 1 - below) < _CONFLICT / 2 and abs(middle - prior.mu) > -special.ndtri(_CONFLICT / 2) * both:
        message = (
            f"The measured lift of `{name}`, {middle:.3g}, is far beyond what `lift_prior` expects, and the shrunk one "
            "suits neither. Check the data, or widen the prior."
        )
        return normal.summary(level), [ResultWarning(code=WarningCode.PRIOR_CONFLICT, message=message)]
    reach = math.asinh((7 * prior.sigma + abs(normal.mu - prior.mu)) / normal.sigma)
    x = np.unique(
        np.clip(normal.mu + normal.sigma * np.sinh(np.linspace(-reach, reach, 301)), lift.bounds[0] + 1e-9, None)
    )
    fine = np.interp(np.arange(0, len(x) - 1, 0.05), np.arange(len(x)), x)
    logs = PchipInterpolator(x, np.clip([lift.log_pdf(point) for point in x.tolist()], -700, 700))(fine)
    logs -= ((fine - prior.mu) / prior.sigma) ** 2 / 2
    return _summary(fine, np.exp(np.maximum(logs - logs.max(), -200)), level), []
