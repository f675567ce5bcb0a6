"""Coordinates for a Cox model, whose data measure each share of the baseline hazard only times exp(intercept).

The last shares are seldom measured well. As they vary, the others and the intercept must follow along a narrow, curved
ridge. That ridge is straight if the intercept's coordinate has the mean log of some middle shares added to it.
"""

from dataclasses import replace

import numpy as np

from bayesd.compiler.distributions.composed import Wrapping
from bayesd.compiler.distributions.cox import Cox
from bayesd.compiler.distributions.structured import Simplex
from bayesd.compiler.graph import elementwise as ew
from bayesd.compiler.graph.gradient import push_forward
from bayesd.compiler.graph.layout import gather, repeated_scalar
from bayesd.compiler.graph.node import constant, inputs_of
from bayesd.compiler.graph.reductions import mean_over
from bayesd.compiler.model.model import Model, Parameter


def _is_intercept(parameter: Parameter, cox: Cox) -> bool:
    if parameter.node.shape or parameter.is_transformed or parameter.node not in inputs_of(cox.log_rate):
        return False
    slope = repeated_scalar(push_forward(cox.log_rate, constant(1), parameter.node))
    return bool(slope and slope.equals(1))


def with_straight_hazards(model: Model) -> Model:
    """Give the same posterior. Only its unconstrained coordinates may differ."""
    for term in model.likelihoods:
        cox = term.distribution
        while isinstance(cox, Wrapping):
            cox = cox.D
        if not isinstance(cox, Cox):
            continue
        shares = next((it for it in model.parameters if it.node is cox.weights and not it.is_centred), None)
        intercept = next((it for it in model.parameters if _is_intercept(it, cox)), None)
        if shares and intercept and isinstance(shares.distribution.support, Simplex):
            middle = np.arange(shares.node.size // 4, shares.node.size // 2 + 1)
            moved = replace(intercept, offset=-mean_over(ew.log(gather(shares.node, middle)), None))
            others = [moved if it is intercept else it for it in model.parameters if it is not shares]
            model = replace(model, parameters=[shares, *others])
    return model
