"""Dispersed starting points at which the density is finite."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NoReturn, cast

import numpy as np

from bayesd.compiler.distributions.base import JointDraws
from bayesd.compiler.graph.node import toposort
from bayesd.compiler.graph.program import Program
from bayesd.compiler.graph.reductions import total
from bayesd.compiler.model.given import given_values
from bayesd.compiler.model.model import Model, Parameter
from bayesd.compiler.model.solver_faults import refuse_unsolved, solutions_in
from bayesd.compiler.sequential.scan import Scan
from bayesd.core.errors import InputError, pointer_to

# Half-widths of the boxes that are tried in turn, in unconstrained space.
_RADII = (2, 2, 0.5, 5, 0.01, 10, 20, 100, 1e-5, 1e-10)
_REMOTE = 1e3  # times the size of a good log density
_MAX_TO_DRAW_OFTEN = 500  # a draw from a truncated prior can cost a hundred densities


def with_start(model: Model, points: np.ndarray, start: Mapping[str, Any], field: str = "start") -> np.ndarray:
    """The unconstrained points, with the given parameters moved to their values."""
    points = points.copy()
    nodes = [parameter.node for parameter in model.parameters]
    for parameter, wanted in given_values(model.parameters + _not_sampled(model), start, field).items():
        if parameter not in model.slices:
            continue
        if not parameter.is_transformed and parameter.fixed is None:
            part = points[:, model.slices[parameter]]
            part[:] = np.where(np.isnan(wanted.ravel()), part, wanted.ravel())
            continue
        values = dict(zip(nodes, model.evaluate(nodes, points), strict=True))
        values[parameter.node] = np.where(np.isnan(wanted), values[parameter.node], wanted)
        unconstrained = Program(nodes, [parameter.unconstrain()]).batch(*values.values())[0].reshape(len(points), -1)
        inside = Program(nodes, [parameter.distribution.support.contains(parameter.node)]).batch(*values.values())[0]
        if not (np.isfinite(unconstrained).all(axis=1) & inside.reshape(len(points), -1).all(axis=1)).any():
            raise InputError(
                f"In `{field}`, `{parameter.name}` must be {parameter.distribution.support.describe()}, "
                "and not on the edge. Move it inside.",
                pointer=pointer_to(field, parameter.name),
            )
        points[:, model.slices[parameter]] = unconstrained
    return points


def _not_sampled(model: Model) -> list[Parameter]:
    sampled = {parameter.node for parameter in model.parameters}
    return [unknown for unknown in model.unknowns if unknown.node not in sampled]


def _from_priors(model: Model, rng: np.random.Generator, fallback: np.ndarray) -> np.ndarray:
    """Draws from the priors; parameters with improper ones keep their values in `fallback`."""
    joint_draws = JointDraws(rng, len(fallback))
    improper = [parameter.node for parameter in model.parameters if not parameter.distribution.is_proper]
    if len(improper) < len(model.parameters):
        joint_draws.known.update(zip(improper, model.evaluate(improper, fallback), strict=True))
        with suppress(ValueError):  # NumPy refuses an argument that another draw made invalid
            model.draw_prior(joint_draws)
            return model.to_unconstrained([joint_draws.known[parameter.node] for parameter in model.parameters])
    return fallback


def draw_trial_values(parameters: Sequence[Parameter], joint_draws: JointDraws) -> None:
    """Draw those not known yet: from their priors, or where that fails from a box in unconstrained space."""
    for parameter in parameters:
        if parameter.node not in joint_draws.known and parameter.distribution.is_proper:
            with suppress(ValueError):
                joint_draws.known[parameter.node] = parameter.draw(joint_draws)
        if parameter.node not in joint_draws.known:
            unconstrained = joint_draws.rng.uniform(-2, 2, (joint_draws.count, parameter.free_size))
            joint_draws.known[parameter.node] = joint_draws.transformed(
                lambda node, p=parameter: p.constrain(node)[0], unconstrained
            )


def prior_points(model: Model, rng: np.random.Generator, count: int) -> np.ndarray:
    """Unconstrained draws from the priors, or where there are none to draw from, from a box."""
    draw_trial_values(model.parameters, joint_draws := JointDraws(rng, count))
    return model.to_unconstrained([joint_draws.known[parameter.node] for parameter in model.parameters])


def _candidates(model: Model, rng: np.random.Generator, count: int) -> Iterator[np.ndarray]:
    """Mirrored pairs in a box, so that a symmetric second mode is always met; then as many from the priors."""
    for attempt, radius in enumerate(_RADII):
        half = rng.uniform(-radius, radius, (-(-count // 4), 1, model.dimension))
        box = (half * [[1], [-1]]).reshape(-1, model.dimension)
        yield box
        if attempt == 0 or model.dimension <= _MAX_TO_DRAW_OFTEN:
            yield _from_priors(model, rng, box * rng.lognormal(0, 1, (len(box), 1)))


def finite_starts(
    model: Model,
    start: Mapping[str, Any],
    rng: np.random.Generator,
    count: int,
    log_densities: Callable[[np.ndarray], np.ndarray],
    enough: int | None = None,
) -> np.ndarray:
    """Up to `enough` points of finite density, from rounds of `count`. With none, names the statement at fault."""
    found, tried = np.empty((0, model.dimension)), []
    for points in _candidates(model, rng, count):
        tried.append(points := with_start(model, points, start))
        for part in np.split(points, [1]) if enough == 1 else [points]:  # the first usually does
            found = np.vstack([found, part[np.isfinite(part).all(axis=1) & np.isfinite(log_densities(part))]])
            if len(found) >= (enough or count):
                return found[: enough or count]
    if not len(found):
        _blame(model, np.vstack([points[:2] for points in tried]))
    return found


def is_remote(values: Any, good: float, dimension: int) -> Any:
    """Whether log densities lie so far below a good one that a gradient there says little of the way up."""
    return values < good - _REMOTE * (abs(good) + dimension)


def pulled_in(
    model: Model, start: Mapping[str, Any], points: np.ndarray, log_densities: Callable[[np.ndarray], np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """The points, and for each remote one another on its way to the origin; with the log densities of all.

    A coefficient of 1 is remote where its predictor is in the thousands and the link is exponential.
    """
    origin = with_start(model, 1e-12 * np.cos(np.arange(model.dimension))[None], start)
    good, *others = log_densities(np.vstack([origin, points]))
    values = np.array(others)
    remote = points[is_remote(values, good, model.dimension)]
    while len(remote):
        remote = origin + (remote - origin) / 8
        is_near = ~is_remote(own := log_densities(remote), good, model.dimension)
        points, values, remote = np.vstack([points, remote[is_near]]), np.append(values, own[is_near]), remote[~is_near]
    return points[np.isfinite(values)], values[np.isfinite(values)]


def _blame(model: Model, points: np.ndarray) -> NoReturn:
    refuse_unsolved(model.log_density, model.unconstrained, points)
    terms = model.priors + model.likelihoods
    totals = model.evaluate([total(term.pointwise) for term in terms], points)
    finite = [int(np.isfinite(values).sum()) for values in totals]
    if min(finite) == len(points):
        raise InputError(
            "The gradient of the density is not finite at any starting point. Look for sqrt, log or a power at zero, "
            "or give a `start`.",
            pointer="/model",
        )
    term = terms[int(np.argmin(finite))]
    values = model.evaluate([term.pointwise], points)[0]
    is_bad = ~np.isfinite(values).reshape(len(points), *term.pointwise.shape[:1], -1)
    rows = np.flatnonzero(is_bad.any(axis=-1).all(axis=0)).tolist() if term.pointwise.shape else []
    where = f" Row {rows[0]} (counting from 0) always fails." if rows else ""
    is_one_row = 0 < len(rows) < is_bad.shape[1] / 2
    raise InputError(
        f"The density of `{term.name}` is not finite at any starting point.{where} Check that scales are positive, "
        "that probabilities lie in [0, 1], that no log meets zero, that no log or sqrt meets a negative number and "
        f"that the data lie in the support{'' if is_one_row else '; or give a `start` where it is finite'}.",
        pointer="/model",
        place=term.place,
    )


def check_startable(model: Model, start: Mapping[str, Any]) -> None:
    density = Program([model.unconstrained], [model.log_density])

    if not model.dimension:
        given_values(model.unknowns, start, "start")
        if not np.isfinite(density(np.empty(0))[0]):
            _blame(model, np.empty((1, 0)))
        return
    for node in (node for node in toposort([model.log_density]) if isinstance(node.op, Scan)):
        cast("Scan", node.op).step.differentiated  # noqa: B018 (refuses now what would be too large in the job)
    # A refusal must be quick, so a costly density gets fewer tries.
    most = 8 if solutions_in([model.log_density]) else 64  # a solver spends its whole budget before it fails
    count = int(np.clip(2e7 / (density.operations + 2000 * len(density) + 1), 4, most))
    finite_starts(model, start, np.random.default_rng(0), count, lambda points: density.batch(points)[0], enough=1)
