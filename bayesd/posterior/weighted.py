"""Draws that have weights, as draws of equal weight that keep their order."""

import numpy as np

from bayesd.core.draws import Draws, Variable, element_names
from bayesd.core.schema import ChainSummary
from bayesd.posterior.summary import summaries_by_element


def evenly_resampled(weights: np.ndarray, count: int) -> np.ndarray:
    """Systematic resampling. The copies of a draw stay together, so the chains' ESS shows what the weights cost."""
    ends = np.cumsum(weights)
    return np.searchsorted(ends, (np.arange(count) + 0.5) / count * ends[-1]).clip(max=len(ends) - 1)


def at_positions(pooled: Draws, positions: np.ndarray) -> Draws:
    """Take the draws at these positions, which are (chain, draw), among all chains one after another."""

    def taken(values: np.ndarray) -> np.ndarray:
        return np.asarray(values.reshape(-1, *values.shape[2:])[positions])

    variables = {name: Variable(variable.axes, taken(variable.values)) for name, variable in pooled.variables.items()}
    return Draws(variables, {name: taken(values) for name, values in pooled.statistics.items()})


@np.errstate(all="ignore")
def weighted_summaries(pooled: Draws, weights: np.ndarray, resampled: Draws, level: float) -> dict[str, ChainSummary]:
    """The mean and the sd come from the weights themselves, and the rest from the resampled draws."""
    summaries, is_counted = summaries_by_element(resampled.variables, level), weights > 0
    shares = weights[is_counted] / weights.sum()
    for name, variable in pooled.variables.items() if np.ptp(weights) else ():
        columns = variable.values.reshape(len(weights), -1)[is_counted]
        means = shares @ columns
        sds = np.sqrt(shares @ np.square(columns - means))
        for element, mean, sd in zip(element_names(name, variable.axes), means.tolist(), sds.tolist(), strict=True):
            if summaries[element].sd:
                summaries[element].mean, summaries[element].sd = mean, sd
    return summaries
