"""The Savage-Dickey ratio from a posterior's draws, by the conditional density of the tested parameters.

For tested `v` and common `u`, the Bayes factor is the posterior mean of nested(u) / integral of general(v, u) dv, where
both are unnormalised posteriors. That is the ratio of densities with Verdinelli and Wasserman's correction in it, and
it never needs the tested prior at the point, which at a bound may be zero or infinite.
"""

import math

import numpy as np
from scipy.special import expit, logit, logsumexp

from bayesd.compiler.distributions.supports import Interval
from bayesd.compiler.graph import elementwise as ew
from bayesd.compiler.graph.layout import gather, select
from bayesd.compiler.graph.node import Node, constant, rewrite
from bayesd.compiler.graph.program import Program
from bayesd.compiler.model.model import Model, Parameter, added
from bayesd.core.errors import InputError, listed
from bayesd.core.problem import Values
from bayesd.core.schema import ResultWarning, WarningCode
from bayesd.execution.deadline import at_once_or_as_job, estimated_seconds
from bayesd.inference.evidence.nesting import NestedMethod, SavageDickeyResult, nested_result, tested_values
from bayesd.posterior.diagnostics import effective_size
from bayesd.posterior.pareto import MAX_RELIABLE_K, smoothed

_MAX_TESTED = 6
_SECONDS = 0.4
_MIN_DRAWS = 100
_MAX_DRAWS = 40_000
_MIN_EFFECTIVE = 10
_MAX_REGRESSORS = 100
_INSTEAD = 'Send the model and data in place of `job`, or compare the two models in a job of "kind": "comparison".'

Tested = dict[Parameter, np.ndarray]


def _columns(model: Model, tested: Tested) -> np.ndarray:
    """Where the tested elements are in the unconstrained vector."""
    columns: list[int] = []
    for parameter, values in tested.items():
        part, given = model.slices[parameter], ~np.isnan(values)
        if parameter.distribution.event_rank and not (given.all() or parameter.distribution.given_elements(values)):
            message = f"Under `{parameter.distribution.name}`, `{parameter.name}` can only be tested whole."
            raise InputError(message, pointer="/at")
        support = parameter.distribution.support
        inside = support.contains(constant(values))
        if inside.is_constant and not np.logical_or(inside.value, False if given.all() else ~given).all():
            raise InputError(f"In `at`, `{parameter.name}` must be {support.describe()}.", pointer="/at")
        own = np.arange(part.start, part.stop)
        columns.extend(own if given.all() else own[given[parameter.is_free]])
    if len(columns) > _MAX_TESTED:
        message = f"`at` holds {len(columns)} numbers, and draws can test at most {_MAX_TESTED} together. {_INSTEAD}"
        raise InputError(message, pointer="/at")
    return np.array(columns)


def _nested_density(model: Model, tested: Tested) -> Node:
    """The density is a function of the general model's unconstrained vector, whose tested elements it ignores."""
    values: dict[Node, Node] = {}
    jacobians = []
    for parameter, part in model.slices.items():
        value, jacobian = parameter.constrain(gather(model.unconstrained, np.arange(part.start, part.stop)))
        if parameter in tested:
            given, fixed = ~np.isnan(tested[parameter]), constant(np.nan_to_num(tested[parameter]))
            value = fixed if given.all() else ew.where(given, fixed, value)
            jacobian = constant(0) if given.all() else ew.where(given, 0, jacobian)
        values[parameter.node], jacobian = rewrite([value, jacobian], values)
        jacobians.append(jacobian)
    at_node = {parameter.node: at for parameter, at in tested.items()}
    terms = [term.pointwise for term in model.likelihoods]
    for term in model.priors:
        if term.value not in at_node:
            terms.append(term.pointwise)
        elif (is_free := np.isnan(at_node[term.value])).any():
            rest = term.distribution.given_elements(at_node[term.value]) if term.distribution else None
            terms.append(
                rest.log_density(select(term.value, is_free)) if rest else ew.where(is_free, term.pointwise, 0)
            )
    return added(jacobians + rewrite(terms, values))


def _is_reached(model: Model, tested: Tested, points: np.ndarray, size: int) -> bool:
    """Whether draws lie on both sides of each value, unless it is a bound, and crowd around the point itself."""
    offsets = []
    for parameter, values in tested.items():
        support, given = parameter.distribution.support, ~np.isnan(values)
        bounds = [end for end in (support.lower, support.upper) if end] if isinstance(support, Interval) else []
        drawn, *ends = model.evaluate([parameter.node, *bounds], points)
        offset = drawn - values
        is_inside = (offset.min(axis=0) <= 0) & (offset.max(axis=0) >= 0)
        for end in ends:
            is_inside |= (end.min(axis=0) == values) & (end.max(axis=0) == values)
        if not (is_inside | ~given).all():
            return False
        offsets.append(offset.reshape(len(points), -1)[:, given.ravel()])
    joined = np.hstack(offsets)
    joined /= np.subtract(*np.quantile(joined, [0.75, 0.25], axis=0))
    if not np.isfinite(joined).all():
        return False
    precision = np.linalg.pinv(np.atleast_2d(np.cov(joined.T)), hermitian=True)
    distances = np.sqrt(np.abs((joined @ precision * joined).sum(axis=1)))
    # Where the density is even, a ball of half this radius holds 20 draws. In a gap or past an edge it holds none.
    radius = np.sort(distances)[min(20 * 2**size, len(points) - 1)]
    return bool((distances < radius / 2).sum() >= 4)


def _lattice(count: int, size: int) -> np.ndarray:
    """The most even of Korobov's lattices, without its origin. Under addition modulo 1 it is a group."""
    steps = np.arange(count)[:, None]
    lattices = [steps * [pow(base, axis, count) for axis in range(size)] % count / count for base in range(1, count)]
    return min(lattices, key=lambda x: np.prod(1 + 6 * (x * x - x + 1 / 6), axis=1).sum())[1:]


def _log_marginals(general: Program, points: np.ndarray, columns: np.ndarray, nodes: int) -> np.ndarray:
    """The general density at each draw, integrated over the tested elements.

    The rule is a lattice in the quantiles of a rough conditional density, shifted to pass through the draw. So the
    *reciprocal* of the integral is unbiased however coarse the rule is: with one node this is Chen's (1994) estimate.
    """
    deadline = at_once_or_as_job("comparison")
    own, others = points[:, columns], np.delete(points, columns, axis=1)
    centres = np.broadcast_to(own.mean(axis=0), own.shape)
    if 0 < others.shape[1] <= min(_MAX_REGRESSORS, len(points) / 20):
        others = (others - others.mean(axis=0)) / np.maximum(others.std(axis=0), 1e-300)
        centres = centres + others @ np.linalg.lstsq(others.T @ others, others.T @ (own - centres))[0]
    residuals = own - centres
    try:
        root = 0.7 * np.linalg.cholesky(residuals.T @ residuals / len(points))
    except np.linalg.LinAlgError:
        raise InputError("The chains did not move in what `at` tests. Run them until they converge.") from None

    def log_ratio(moved: np.ndarray, standard: np.ndarray) -> np.ndarray:
        deadline.is_over()
        log_values = general.batch(moved)[0] + (np.logaddexp(0, standard) + np.logaddexp(0, -standard)).sum(axis=1)
        return np.where(np.isfinite(log_values), log_values, -np.inf)

    standard = np.linalg.solve(root, residuals.T).T
    quantiles, sums, moved = expit(standard), log_ratio(points, standard), points.copy()
    for shift in _lattice(nodes, len(columns)):
        standard = logit((quantiles + shift) % 1)
        moved[:, columns] = centres + standard @ root.T
        sums = np.logaddexp(sums, log_ratio(moved, standard))
    return np.asarray(sums + np.log(np.diag(root)).sum() - math.log(nodes))


@np.errstate(all="ignore")
def savage_dickey_from_chains(model: Model, points: np.ndarray, at: Values) -> SavageDickeyResult:
    """`points` is (chain, draw, dimension), unconstrained."""
    tested = tested_values(model, at)
    columns, names = _columns(model, tested), listed(list(at))
    chains, length, dimension = points.shape
    if chains * length < _MIN_DRAWS or length < 4:
        message = f"The job has {chains * length} draws, and this needs {_MIN_DRAWS} or more. Run it for longer."
        raise InputError(message, pointer="/job")
    if not _is_reached(model, tested, points.reshape(-1, dimension), len(columns)):
        raise InputError(
            f"The draws do not reach this value of {names}, so the posterior's density there cannot be told from "
            f"them. {_INSTEAD}",
            pointer="/at",
        )

    general = Program([model.unconstrained], [model.log_density])
    nodes = (17, 31, 61)[min(len(columns), 3) - 1]
    seconds_each = (nodes + 1) * estimated_seconds(0, general.operations + dimension + 80 * len(columns))
    wanted = max(min(_SECONDS / seconds_each, _MAX_DRAWS), 2 * _MIN_DRAWS, 8 * chains)
    at_once_or_as_job("comparison").expect(wanted * seconds_each)
    kept = points[:, :: math.ceil(chains * length / wanted)].reshape(-1, dimension)
    nested = Program([model.unconstrained], [_nested_density(model, tested)]).batch(kept)[0]
    logs = np.where(np.isnan(nested), -np.inf, nested) - _log_marginals(general, kept, columns, nodes)
    if not math.isfinite(logs.max()):
        raise InputError(
            f"At this value of {names} the model's density is zero or not defined: the data rule it out, or it makes "
            "a scale zero. For a scale of zero, write `theta = mu + tau * z` with `z ~ normal(0, 1)`.",
            pointer="/at",
        )

    log_factor = float(logsumexp(logs)) - math.log(len(logs))
    weights = np.exp(logs - log_factor)
    spread = float(weights.std())
    effective = min(effective_size(weights.reshape(chains, -1).copy()), len(logs)) if spread > 1e-12 else len(logs)
    if not effective / (1 + spread**2) >= _MIN_EFFECTIVE:
        raise InputError(
            f"Too few independent draws reach this value of {names} to give the density there. Extend the job for "
            "more draws, or send the model and data in place of `job`.",
            pointer="/at",
        )
    warnings = model.warnings_at(kept)
    if spread > 1 and smoothed(logs[None], effective / len(logs))[1][0] > MAX_RELIABLE_K:
        message = f"A few draws carry much of the estimate at this value of {names}, so `error` may be too small. "
        warnings.append(ResultWarning(code=WarningCode.UNRELIABLE_EVIDENCE, message=message + _INSTEAD))
    error = spread / math.sqrt(effective)
    return nested_result(log_factor, error, NestedMethod.CONDITIONAL_DENSITY, model.observed, warnings)
