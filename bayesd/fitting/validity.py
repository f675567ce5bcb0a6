"""What to tell the user about a fit."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from bayesd.distributions.supports import Interval
from bayesd.errors import listed
from bayesd.fitting.chart import Chart
from bayesd.fitting.summit import Summit
from bayesd.schema import WarningCode

_FAR_OUT = 12.0


def on_edge(chart: Chart, summit: Summit) -> np.ndarray:
    """Coordinates on a bound, and those that have run far towards the edge of a simplex or the like."""
    edge = summit.on_bound.copy()
    for parameter, part in chart.model.slices.items():
        if not isinstance(parameter.distribution.support, Interval):
            edge[part] = summit.unconstrained[part] & (np.abs(summit.point[part]) > _FAR_OUT)
    return edge


def faults(chart: Chart, summit: Summit, sigmas: float) -> Iterator[tuple[WarningCode, str]]:
    edge = on_edge(chart, summit)
    if not summit.is_converged:
        yield (
            WarningCode.NOT_CONVERGED,
            "No maximum was reached: the estimates are only the best point found. Give a `start` near the answer. If "
            "the density has a kink, a wall or no maximum, sample it with an `mcmc` job instead.",
        )
    if edge.any():
        how = "The density grows without end towards" if summit.is_unbounded else "The maximum lies on"
        yield (
            WarningCode.AT_BOUND,
            f"{how} a bound of {listed(chart.names_of(edge))}, where a Gaussian does not describe it. Hold it still "
            "with `fixed`, or sample the posterior with an `mcmc` job.",
        )
    elif summit.unconstrained.any():
        names = chart.names_of(summit.unconstrained)
        cause = "nothing constrains" if summit.is_converged else "at the best point, it does not constrain"
        yield (
            WarningCode.SINGULAR,
            f"The curvature is singular: {cause} {'a combination of ' if names[1:] else ''}{listed(names)}. "
            "Hold one still with `fixed`, give it a prior, or remove it. If the data should settle it, give a `start`.",
        )
    if summit.is_valid:
        room = np.minimum(summit.point - chart.lower, chart.upper - summit.point)
        if (is_tight := room < sigmas * np.linalg.norm(summit.basis, axis=1)).any():
            yield (
                WarningCode.NEAR_BOUND,
                f"The interval of {listed(chart.names_of(is_tight))} crosses a bound, so the Gaussian and its evidence "
                'are rough. Ask for "profile": true, or sample with an `mcmc` job.',
            )
