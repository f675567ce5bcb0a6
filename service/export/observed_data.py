"""The observed values, for the group `observed_data` that ArviZ's predictive checks read."""

import numpy as np

from bayesd.analysis.finished import FinishedJob
from bayesd.compiler.language.scope import variate
from bayesd.core.draws import Axis
from jobs.netcdf import Constant


def observed_data(job: FinishedJob) -> dict[str, Constant]:
    """A missing value is NaN, a text label is its position among the categories, and rows keep their own numbers."""
    lowering, found = job.lowered.lowering, {}
    for name in job.lowered.outcomes:
        value, column = lowering.scope.values[name], lowering.imputed.get(name)
        distribution = next(
            term.distribution for term in lowering.likelihoods if term.name == name and term.distribution
        )
        known, is_missing = column.known_part(None, value) if column else (value, np.zeros(value.shape, bool))
        values = np.where(
            is_missing, np.nan, (variate(distribution, known) if known.is_text or known.levels else known).node.value
        )
        axes, dimension = value.axes, lowering.dimensions.of(value.axes[0]) if value.axes else None
        if dimension and dimension.size == axes[0].size and axes[0].labels is None:
            order, numbers = np.argsort(dimension.numbers), np.sort(dimension.numbers)
            rows = None if len(numbers) >= dimension.sent_size else tuple(numbers.tolist())
            values, axes = values[order], (Axis(len(order), f"{name}_row", rows), *axes[1:])
        found[name] = Constant(axes, values)
    return found
