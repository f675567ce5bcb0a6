"""A proposal as a request gives it: in the user's own parameters, while chains move in unconstrained space."""

import numpy as np

from bayesd.compiler.graph.gradient import pull_back
from bayesd.compiler.graph.node import placeholder
from bayesd.compiler.graph.program import Program
from bayesd.compiler.model.model import Model, Parameter
from bayesd.core.errors import InputError
from bayesd.core.matrices import is_definite, is_symmetric
from bayesd.inference.sampling.metric import Metric
from bayesd.inference.sampling.schema import McmcRequest

_POINTER = "/proposal/covariance"


def _in_text_order(model: Model) -> list[Parameter]:
    return sorted((parameter for parameter in model.parameters if parameter.free_size), key=lambda p: p.place)


def check_proposal(request: McmcRequest, model: Model) -> None:
    proposal = request.proposal
    if proposal is None:
        return
    if request.method != "metropolis":
        raise InputError(
            'Only Metropolis has a `proposal`. Remove it, or set `"method": "metropolis"`.', pointer="/proposal"
        )
    if request.target_accept and (proposal.type == "independence" or proposal.covariance is not None):
        raise InputError(
            "`target_accept` tunes a random walk whose covariance is learnt; this `proposal` has no step to tune. "
            "Remove one of the two.",
            pointer="/target_accept",
        )
    if proposal.covariance is not None:
        _check_covariance(proposal.covariance, model)


def _check_covariance(rows: list[list[float]], model: Model) -> None:
    size = model.dimension
    if len(rows) != size or any(len(row) != size for row in rows):
        counts = [f"`{parameter.name}` ({parameter.free_size})" for parameter in _in_text_order(model)]
        raise InputError(
            f"`covariance` must have {size} rows of {size} numbers, one for each free number of the parameters, in "
            f"this order: {', '.join(counts[:20])}{', ...' if len(counts) > 20 else ''}.",
            pointer=_POINTER,
        )
    matrix = np.array(rows)
    variances = matrix.diagonal()
    if not ((variances > 1e-200) & (variances < 1e200)).all():
        raise InputError(
            "`covariance` must be positive definite: its diagonal holds variances, between 1e-200 and 1e200.",
            pointer=_POINTER,
        )
    if not is_symmetric(matrix):
        raise InputError("`covariance` must be symmetric. Give the whole matrix, not a triangle.", pointer=_POINTER)
    if not is_definite(matrix):
        raise InputError(
            "`covariance` must be positive definite, but its correlations are too strong for that. Weaken them, or "
            "leave it out to have it learnt.",
            pointer=_POINTER,
        )


def _free_elements(slopes: np.ndarray) -> list[int]:
    """The first rows that the earlier ones do not determine: all but the last of a simplex, a matrix's upper half."""
    count, wanted = slopes.shape
    if count == wanted:
        return list(range(count))
    lengths = np.linalg.norm(slopes, axis=1, keepdims=True)
    # The slope of a constant, such as the diagonal of a correlation matrix, is rounding error.
    rest = slopes / np.maximum(lengths, 1e-12 * lengths.max()) * (lengths > 1e-14 * lengths.max())
    chosen = []
    for _ in range(wanted):
        left = np.linalg.norm(rest, axis=1)
        chosen.append(int(np.argmax(left > 1e-6 * left.max())))
        direction = rest[chosen[-1]] / left[chosen[-1]]
        rest = rest - np.outer(rest @ direction, direction)
    return chosen


def given_metric(model: Model, covariance: np.ndarray, point: np.ndarray) -> Metric | None:
    """The shape in unconstrained space that near `point` has this covariance in the user's parameters.

    None where the parameters overflow or underflow.
    """
    jacobian = []
    for parameter in _in_text_order(model):
        (value,) = model.on_unconstrained([parameter.node])
        weights = placeholder(value.shape)
        program = Program([model.unconstrained, weights], [pull_back(value, weights, model.unconstrained)])
        (slopes,) = program.batch(point, np.eye(value.size))
        with np.errstate(all="ignore"):
            jacobian.append(slopes[_free_elements(slopes[:, model.slices[parameter]])])
    try:
        return Metric.of_usable_factor(np.linalg.solve(np.vstack(jacobian), np.linalg.cholesky(covariance)))
    except np.linalg.LinAlgError:
        return None
