"""The pointwise log likelihood at each draw, which ArviZ needs for `loo`. It is computed while it is written."""

import math
from typing import Any

import numpy as np

from bayesd.analysis.finished import FinishedJob
from bayesd.analysis.observations import Observations
from bayesd.compiler.graph.layout import Index, scatter
from bayesd.compiler.graph.node import Node
from bayesd.compiler.graph.program import Program
from bayesd.core.draws import Axis
from bayesd.core.errors import InputError
from bayesd.core.limits import LIMITS
from jobs.netcdf import Series, StoredDraws


class _Computed:
    """A lazy array with the axes chain, draw and observation."""

    dtype = np.dtype(float)

    def __init__(self, node: Node, parameters: dict[Node, list[Series]]) -> None:
        self._program, self._parameters = Program(list(parameters), [node]), list(parameters.values())
        self.shape = (*self._parameters[0][0].shape[:2], node.size)

    def __getitem__(self, key: Any) -> np.ndarray:
        if key == ():
            return np.array([self[chain, :] for chain in range(self.shape[0])])
        start, stop, _ = key[1].indices(self.shape[1])
        slabs = ([part.slab(key[0], start, stop - start) for part in parts] for parts in self._parameters)
        return self._program.batch(*(np.stack(parts, axis=-1) for parts in slabs))[0]


def log_likelihoods(job: FinishedJob, stored: StoredDraws, thin: int) -> dict[str, Series]:
    """The observations are those of the `loo` route, in its order."""
    observations = Observations(job.lowered)
    if not len(observations):
        raise InputError("The model observes nothing. Leave out `log_likelihood`.", pointer="/query/log_likelihood")
    series = stored.series((name for unknown in job.model.unknowns for name in unknown.reported_names), thin)
    parameters = {unknown.node: [series[name] for name in unknown.reported_names] for unknown in job.model.unknowns}
    observations.sum_out_discrete_unknowns()
    found, terms = {}, list(zip(observations.names, observations.terms, observations.of_terms, strict=True))
    for name, at in observations.by_name.items():
        parts = [
            (term.pointwise, Index(np.searchsorted(at, numbers))) for owner, term, numbers in terms if owner == name
        ]
        rows = tuple(observations.rows[at].tolist()) if name in observations.partial else None
        found[name] = Series((Axis(len(at), f"{name}_row", rows),), _Computed(scatter(parts, at.shape), parameters))
    if (count := sum(math.prod(group.shape) for group in found.values())) > LIMITS.max_stored_values:
        raise InputError(
            f"The log likelihood would hold {count:,} values; the limit max_stored_values is "
            f"{LIMITS.max_stored_values:,}. Give a larger `thin`, or use the job's `loo` route.",
            pointer="/query/thin",
        )
    return found
