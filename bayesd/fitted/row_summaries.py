"""The mean and intervals of an outcome in each of many rows, without ever holding the draws of all rows."""

from typing import Any

import numpy as np

from bayesd.compiler.distributions import Distribution
from bayesd.compiler.distributions.base import JointDraws
from bayesd.compiler.graph.layout import broadcast_to
from bayesd.compiler.graph.node import inputs_of
from bayesd.compiler.graph.row_slices import RowSlices
from bayesd.fitted.noise import CommonToRows
from bayesd.fitted.observations import Observation
from bayesd.fitted.simulation import valid_arguments
from bayesd.posterior.intervals import means_and_intervals

_VALUES_AT_ONCE = 1 << 16


def has_row_summaries(observation: Observation) -> bool:
    distribution = observation.distribution
    is_sampled_plainly = type(distribution).draw is Distribution.draw and not distribution.event_rank
    return is_sampled_plainly and len(observation.shape) == 1 and distribution.centre is not None


def row_summaries(observation: Observation, draws: JointDraws, level: float, rng: np.random.Generator) -> np.ndarray:
    """Give five numbers for each row: the expected value with its interval, and the interval of an observation.

    `draws` knows all that is simulated but the observations that nothing else uses.
    """
    distribution, (count,) = observation.distribution, observation.shape
    is_drawn = inputs_of(observation.simulated) <= draws.known.keys()
    nodes: list[Any] = [distribution.centre, *([observation.simulated] if is_drawn else distribution.nodes)]
    slices = RowSlices([broadcast_to(node, (count,)) for node in nodes], draws.evaluate)
    found, noise, step = np.empty((5, count)), CommonToRows(rng), max(_VALUES_AT_ONCE // draws.count, 1)
    for start in range(0, count, step):
        rows, size = slice(start, start + step), (min(step, count - start), draws.count)
        centres, *others = slices.at(rows)
        found[:3, rows] = means_and_intervals(centres, level)
        if distribution.is_yes_or_no:
            found[3:, rows] = np.where(
                np.isnan(found[0, rows]), np.nan, found[0, rows] > [[(1 + level) / 2], [(1 - level) / 2]]
            )
            continue
        noise.start_again()
        with valid_arguments(observation.name, distribution):
            simulated = others[0] if is_drawn else distribution.sample(noise, size, *others)
        found[3:, rows] = means_and_intervals(np.atleast_2d(simulated), level, is_discrete=distribution.is_discrete)[1:]
    return found
