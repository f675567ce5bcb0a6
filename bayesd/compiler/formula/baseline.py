"""The baseline hazard of a Cox regression: where its knots stand, and how finely its times were recorded."""

import numpy as np

from bayesd.compiler.formula.build import Part, code, rounded
from bayesd.compiler.formula.limits import Limits
from bayesd.compiler.formula.model_text import ModelText
from bayesd.compiler.formula.notation import refuse

_MAX_INTERVALS = 12


def _resolution(times: np.ndarray, events: np.ndarray, starts: np.ndarray) -> float:
    """Give the usual step of the times if most events are tied, and else 0.

    To take tied times as exact would pull hazard ratios towards 1, as Breslow's approximation does.
    """
    _, at, counts = np.unique(events, return_inverse=True, return_counts=True)
    distinct = np.unique(np.concatenate([[0], times, starts]))
    if np.median(counts[at]) < 2 or len(distinct) < 2:
        return 0
    steps = np.diff(distinct)[np.maximum(np.searchsorted(distinct, events) - 1, 0)]
    step = float(np.quantile(steps, 0.5, method="lower"))
    return rounded(min(step, (times - starts)[starts > 0].min(initial=step)), step / 1e6)


def cox_baseline(limits: Limits, text: ModelText, suffix: str) -> dict[str, Part]:
    """Knots stand at quantiles of the events' times, and their number grows as the cube root of the events'."""
    times = limits.frame.numbers(limits.outcome)
    if not len(events := times[~limits.is_right_censored]):
        refuse(f"No row of `{limits.outcome.label}` has an event, so there is no hazard to estimate.")
    is_exact = limits.censored.keys() <= {"right"}
    resolution = _resolution(times, events, limits.starts) if is_exact else 0
    first = -resolution if events.min() == 0 else float(limits.starts.min())
    intervals = min(round(len(events) ** (1 / 3)), _MAX_INTERVALS)
    inner = np.quantile(events, np.arange(1, intervals) / intervals) - resolution / 2
    last = float(max(times.max(), limits.ends.max()))
    # Knots that are closer than the times can tell would leave weights that the data do not determine.
    knots = [first]
    for knot in (rounded(knot, (knot - first) / 1000) for knot in inner if knot > first):
        knots += [knot] if knots[-1] + resolution < knot < last - resolution else []
    text.comment("The baseline hazard: M-splines, whose weights are their shares of its integral up to the last knot")
    weights = text.declare(f"sbhaz{suffix}", code("dirichlet(1)"), "sbhaz", size=len(knots) + 3)
    return {"weights": weights, "knots": [*knots, last], "resolution": resolution}
