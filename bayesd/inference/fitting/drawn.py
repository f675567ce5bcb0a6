"""Estimates of the unknowns that a fit sums or integrates out, by drawing them under its Gaussian approximation."""

import numpy as np

from bayesd.compiler.distributions.base import JointDraws
from bayesd.compiler.graph.program import Program
from bayesd.compiler.model.model import added
from bayesd.execution.deadline import estimated_seconds
from bayesd.inference.fitting.maximum import Maximum
from bayesd.inference.fitting.parameterization import BoxParameterization
from bayesd.inference.fitting.schema import Estimate
from bayesd.posterior.posterior import probabilities_by_element

_MIN_DRAWS, _MAX_DRAWS = 100, 4000
_SECONDS = 0.5


def with_drawn(
    estimates: dict[str, Estimate], space: BoxParameterization, maximum: Maximum, level: float
) -> dict[str, Estimate]:
    """Add those to the others, in the model's order. A discrete unknown's estimate is its likeliest value."""
    model, rng = space.model, np.random.default_rng(0)
    if not model.drawn_afterwards:
        return estimates
    affordable = _SECONDS / estimated_seconds(0, sum(unknown.operations for unknown in model.drawn_afterwards))
    points = np.tile(maximum.point, (int(np.clip(affordable, _MIN_DRAWS, _MAX_DRAWS)), 1))
    if maximum.is_valid:
        moved = points + rng.standard_normal(points.shape) @ maximum.basis.T
        is_inside = ((space.lower < moved) & (moved < space.upper)).all(axis=1)
        (log_density,) = Program(
            [space.point], space.place([added(term.pointwise for term in model.likelihoods)])
        ).batch(moved)
        points = moved[is_usable] if (is_usable := is_inside & np.isfinite(log_density)).sum() > 1 else points
    nodes, drawn = (
        [parameter.node for parameter in model.parameters],
        [quantity for quantity in model.reported if model.is_drawn(quantity)],
    )
    joint_draws = JointDraws(
        rng, len(points), dict(zip(nodes, Program([space.point], space.place(nodes)).batch(points), strict=True))
    )
    probabilities = probabilities_by_element(model, model.complete(joint_draws))
    for quantity, draws in zip(drawn, joint_draws.evaluate([unknown.node for unknown in drawn]), strict=True):
        for name, column in zip(quantity.element_names, draws.reshape(len(draws), -1).T, strict=True):
            low, high = np.quantile(column, [(1 - level) / 2, (1 + level) / 2], method="nearest")
            distinct, counts = (
                np.unique(column, return_counts=True) if name in probabilities else ([column.mean()], [1])
            )
            estimates[name] = Estimate(
                estimate=distinct[np.argmax(counts)],
                error=column.std(ddof=1) if maximum.is_valid else None,
                conditional_error=None,
                interval=(low, high) if maximum.is_valid else None,
                at_bound=False,
                profile_interval=None,
                probabilities=probabilities.get(name),
            )
    return {name: estimates[name] for quantity in model.reported for name in quantity.element_names}
