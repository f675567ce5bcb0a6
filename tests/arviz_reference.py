"""ArviZ as a reference. Python 3.11 installs version 0 and later Pythons version 1, whose functions differ."""

import math
from typing import NamedTuple

import arviz
import numpy as np

IS_VERSION_0 = arviz.__version__.startswith("0.")


class Loo(NamedTuple):
    elpd: float
    se: float
    effective_parameters: float
    pareto_k: np.ndarray


def inference_data(**groups):
    if IS_VERSION_0:
        return arviz.InferenceData(**{name: arviz.dict_to_dataset(group) for name, group in groups.items()})
    return arviz.from_dict(groups)


def loo(data, relative_efficiency):
    """Leave one `y` out, by the conventions of version 0.

    There the Pareto tail's length is rounded up, draws that tie with its cutoff are not in it, and the variance is
    divided by n. Version 1 gets those tails through its `reff`.
    """
    if IS_VERSION_0:
        result = arviz.loo(data, pointwise=True, reff=relative_efficiency)
        return Loo(result.elpd_loo, result.se, result.p_loo, result.pareto_k.values)
    log_likelihood = np.concatenate(data.log_likelihood["y"].values)
    draws = len(log_likelihood)
    cutoffs = np.sort(log_likelihood, axis=0)[math.ceil(3 * math.sqrt(draws / relative_efficiency))]
    tail_lengths = (log_likelihood < cutoffs).sum(axis=0)
    pointwise, pareto_k = np.empty((2, len(tail_lengths)))
    for length in np.unique(tail_lengths):
        result, rows = arviz.loo(data, pointwise=True, reff=draws * (3 / (length + 0.5)) ** 2), tail_lengths == length
        pointwise[rows], pareto_k[rows] = result.elpd_i.values[rows], result.pareto_k.values[rows]
    elpd = pointwise.sum()
    return Loo(elpd, math.sqrt(len(pointwise) * pointwise.var()), result.elpd + result.p - elpd, pareto_k)


def compare(models):
    return arviz.compare(models) if IS_VERSION_0 else arviz.compare(models, round_to="none")


def power_scaling_sensitivity(data, component):
    return arviz.psens(data, component=component) if IS_VERSION_0 else arviz.psense(data, group=component)
