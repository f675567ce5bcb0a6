"""The odds, hazard and time ratios of a formula's coefficients, each with its meaning in words."""

import numpy as np

from bayesd.compiler.formula.ratios import Ratio
from bayesd.core.draws import Draws
from bayesd.core.rounding import rounded
from bayesd.inference.sampling.schema import RatioSummary
from bayesd.posterior.summary import summarise


def ratio_draws(ratio: Ratio, draws: Draws) -> np.ndarray | None:
    """Give (chain, draw), or None if the job does not hold them, as when an earlier release wrote its model."""
    if not {ratio.coefficient, ratio.shape or ratio.coefficient} <= draws.variables.keys():
        return None
    factor = -draws.variables[ratio.shape].values if ratio.shape else 1
    with np.errstate(over="ignore"):
        return np.exp(factor * draws.variables[ratio.coefficient].values)


def ratio_summaries(ratios: list[Ratio], draws: Draws, level: float) -> dict[str, dict[str, RatioSummary]]:
    """Give the result's fields, by their names."""
    found: dict[str, dict[str, RatioSummary]] = {}
    for ratio in ratios:
        if (values := ratio_draws(ratio, draws)) is None:
            continue
        (summary,), sentence = summarise(values[None], level), ""
        if np.isfinite(numbers := np.array((summary.median, *summary.interval), float)).all():
            middle, low, high = numbers
            digit = min(high - low, middle) / 20
            middle, low, high = (rounded(number, min(digit, number / 20)) for number in (middle, low, high))
            sentence = (
                f"{ratio.subject} multiplied by {middle} ({100 * level:g}% interval: {low} to {high}) {ratio.when}."
            )
        found.setdefault(ratio.kind, {})[ratio.coefficient] = RatioSummary(**dict(summary), sentence=sentence)
    return found
