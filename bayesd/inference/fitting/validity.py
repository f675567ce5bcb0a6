"""What to tell the user about a fit."""

from collections.abc import Iterator

import numpy as np

from bayesd.compiler.distributions.supports import Interval
from bayesd.core.errors import listed
from bayesd.core.schema import WarningCode
from bayesd.inference.fitting.maximum import Maximum
from bayesd.inference.fitting.parameterization import BoxParameterization

_FAR_OUT = 12.0


def on_edge(parameterization: BoxParameterization, maximum: Maximum) -> np.ndarray:
    """Coordinates on a bound, and those that have run far towards the edge of a simplex or the like."""
    edge = maximum.on_bound.copy()
    for parameter, part in parameterization.model.slices.items():
        if not isinstance(parameter.distribution.support, Interval):
            edge[part] = maximum.is_undetermined[part] & (np.abs(maximum.point[part]) > _FAR_OUT)
    return edge


def faults(parameterization: BoxParameterization, maximum: Maximum, sigmas: float) -> Iterator[tuple[WarningCode, str]]:
    edge = on_edge(parameterization, maximum)
    if not maximum.is_converged:
        yield (
            WarningCode.NOT_CONVERGED,
            "No maximum was reached: the estimates are only the best point found. Give a `start` near the answer. If "
            "the density has a kink, a wall or no maximum, sample it with an `mcmc` job instead.",
        )
    if edge.any():
        how = "The density grows without end towards" if maximum.is_unbounded else "The maximum lies on"
        yield (
            WarningCode.AT_BOUND,
            f"{how} a bound of {listed(parameterization.names_of(edge))}, where a Gaussian does not describe it. "
            f"{'Hold it still with `fixed`' if maximum.is_unbounded else 'Read its `profile_interval`'}, or sample the "
            "posterior with an `mcmc` job.",
        )
    elif maximum.is_undetermined.any():
        names = parameterization.names_of(maximum.is_undetermined)
        cause = "nothing constrains" if maximum.is_converged else "at the best point, it does not constrain"
        yield (
            WarningCode.SINGULAR,
            f"The curvature is singular: {cause} {'a combination of ' if names[1:] else ''}{listed(names)}. "
            "Hold one still with `fixed`, give it a prior, or remove it. If the data should settle it, give a `start`.",
        )
    if maximum.is_valid:
        room = np.minimum(maximum.point - parameterization.lower, parameterization.upper - maximum.point)
        if (is_tight := room < sigmas * np.linalg.norm(maximum.basis, axis=1)).any():
            yield (
                WarningCode.NEAR_BOUND,
                f"The interval of {listed(parameterization.names_of(is_tight))} crosses a bound, so the Gaussian "
                'and its evidence are rough. Ask for "profile": true, or sample with an `mcmc` job.',
            )
