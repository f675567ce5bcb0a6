"""Fits the density that a request's `prior_from` stands for, and puts a copy of it into the request."""

import math
from typing import Any, TypeVar

import numpy as np
from pydantic import BaseModel

from bayesd.analysis.carried_meaning import check_meanings, meanings_of
from bayesd.analysis.finished import FinishedJob, OpenJob
from bayesd.compiler.distributions.supports import Interval, Support
from bayesd.compiler.graph.node import inputs_of, placeholder
from bayesd.compiler.graph.program import Program
from bayesd.core.carried_prior import MAX_CARRIED, CarriedDensity, CarriedUnknown
from bayesd.core.draws import element_names
from bayesd.core.errors import InputError, listed, pointer_to, suggestion
from bayesd.core.problem import LabelCoding, Problem
from bayesd.posterior.fitted_density import distinguishability, fit_density

AnyRequest = TypeVar("AnyRequest", bound=BaseModel)
_MIN_DRAWS, _MAX_DRAWS = 400, 12_000
_MAX_DISTINGUISHABILITY = 0.04  # beyond three standard errors
_EDGE_WIDTH = 0.2  # in sds. The lowest hundredth of normal draws spans over one sd, and at a bound nearly nothing


def _edge(ordered: np.ndarray) -> float | None:
    """Give the bound at which these sorted draws begin, if they begin abruptly."""
    count = max(len(ordered) // 100, 15)
    span = ordered[count] - ordered[0]
    # Between separate modes the sd is large, so the width is also measured against the nearest fifth of the draws.
    is_abrupt = abs(span) < min(_EDGE_WIDTH * ordered.std(), 0.3 * abs(ordered[len(ordered) // 5] - ordered[0]))
    return (
        float(ordered[0] - max(abs(span) / count, 1e-9 * ordered.std()) * np.sign(ordered[-1] - ordered[0]))
        if is_abrupt
        else None
    )


def _support_of(job: FinishedJob, name: str, values: np.ndarray) -> Support:
    """It is the declared one. Bounds that are not declared, or that move, are taken from the draws."""
    unknown = next((it for it in job.model.unknowns if name in it.reported_names), None) if job.has_model else None
    support = unknown.distribution.support if unknown and not unknown.members else Interval()
    if not isinstance(support, Interval):
        value = placeholder(values.shape[1:])
        return support if inputs_of(support.unconstrain(value)) == {value} else Interval()
    ordered = np.sort(values.reshape(len(values), -1), axis=0).T
    bounds: list[float | None] = []
    for declared, ends, farthest in ((support.lower, ordered, min), (support.upper, ordered[:, ::-1], max)):
        is_known = declared and declared.is_constant and np.ptp(declared.value) == 0
        edges = [edge for column in ends if (edge := _edge(column)) is not None]
        if declared and is_known:
            bounds.append(float(declared.value.flat[0]))
        else:
            bounds.append(farthest(edges) if len(edges) == len(ends) else None)
    return Interval(*bounds)


def _free_numbers(job: FinishedJob, name: str) -> tuple[CarriedUnknown, np.ndarray]:
    if not (variable := job.draws.variables.get(name)):
        hint = suggestion(name, job.draws.variables) or f" It has {listed(list(job.draws.variables))}."
        raise InputError(f"The job has no unknown `{name[:100]}`.{hint}")
    values = variable.values[:, job.spaced(_MAX_DRAWS)].reshape(-1, *variable.values.shape[2:]).astype(float)
    if not np.isfinite(values).all() or (values % 1 == 0).all() or values[0].size > MAX_CARRIED:
        raise InputError(f"`{name}` must be continuous and finite, with at most {MAX_CARRIED} elements. Leave it out.")
    support, value = _support_of(job, name, values), placeholder(values.shape[1:])
    free = Program([value], [support.unconstrain(value)]).batch(values)[0].reshape(len(values), -1)
    # A draw may have been rounded onto its bound.
    free = free.clip(
        *(
            pick(free, axis=0, where=np.isfinite(free), initial=start)
            for pick, start in ((np.min, np.inf), (np.max, -np.inf))
        )
    )
    fields: dict[str, Any] = {"constraint": support.describe()}
    if isinstance(support, Interval):
        fields = {
            side: bound and bound.value.item() for side in ("lower", "upper") for bound in [getattr(support, side)]
        }
    return CarriedUnknown(elements=element_names(name, variable.axes), size=free.shape[1], **fields), free


@np.errstate(all="ignore")
def carried_density(job: FinishedJob, names: list[str]) -> CarriedDensity:
    if not job.result["converged"]:
        raise InputError("That job did not converge, so its draws are no prior. Follow its warnings, and run it again.")
    found = {name: _free_numbers(job, name) for name in names}
    points, rng = np.hstack([free for _, free in found.values()]), np.random.default_rng(0)
    count, size = points.shape
    if size > MAX_CARRIED or math.prod(job.draws.shape) < max(_MIN_DRAWS, 10 * size):
        raise InputError(
            f"These are {size} numbers with {count:,} draws. At most {MAX_CARRIED} can be carried over, and they need "
            f"{max(_MIN_DRAWS, 10 * size):,} draws. Name fewer, or extend the job."
        )
    if not points.std(axis=0).all() or np.linalg.eigvalsh(np.atleast_2d(np.corrcoef(points.T)))[0] < 1e-10:
        raise InputError("Some of these are constant, or follow from the others. Name only the free parameters.")
    area, error = distinguishability(points, rng)
    if not area < _MAX_DISTINGUISHABILITY + 3 * error:
        raise InputError(
            f"No density was found that describes the draws of {listed(names)}: those held out can be told from its "
            f"own {50 + 100 * area:.0f}% of the time. Extend the job, name fewer, or fit all the data in one model."
        )
    margins, mixture = fit_density(points, rng)
    arrays = {name: array.tolist() for name, array in (margins._asdict() | mixture._asdict()).items()}
    coding = LabelCoding(event=job.result.get("event"), reference=job.result.get("reference"))
    meanings = meanings_of(job.problem, job.fitted, coding, names) if job.has_model else {}
    return CarriedDensity(unknowns={name: it for name, (it, _) in found.items()}, meanings=meanings, **arrays)


def _uncentred(job: FinishedJob, names: list[str]) -> list[str]:
    """A formula's `Intercept` is at the mean of its own rows, so `b_Intercept` is carried over in its place."""
    known = job.draws.variables if job.has_model and job.problem.formula else {}
    return list(dict.fromkeys(f"b_{it}" if it.endswith("Intercept") and f"b_{it}" in known else it for it in names))


def with_carried_priors(request: AnyRequest, open_job: OpenJob, pointer: str = "") -> AnyRequest:
    """The models of a comparison may each have their own."""
    changes: dict[str, Any] = {}
    if (given := getattr(request, "prior_from", None)) and given.density is None:
        try:
            density = carried_density(job := open_job(given.job), _uncentred(job, given.names))
        except InputError as error:
            raise InputError(error.message, pointer=f"{pointer}/prior_from") from None
        changes["prior_from"] = given.model_copy(update={"density": density, "names": list(density.unknowns)})
    elif given and given.density.unknowns.keys() != set(given.names):
        raise InputError("`density` is for other `names`. Leave it out.", pointer=f"{pointer}/prior_from/density")
    if entries := getattr(request, "models", None):
        changes["models"] = {
            name: with_carried_priors(it, open_job, pointer_to("models", name)) for name, it in entries.items()
        }
    request = request.model_copy(update=changes) if changes else request
    return request if pointer else _checked(request)


def _checked(request: AnyRequest) -> AnyRequest:
    shared = {name: it for name, it in request if name in Problem.model_fields}
    for entry in (getattr(request, "models", None) or {"": request}).values():
        if (carried := getattr(entry, "prior_from", None)) and entry.has_model:
            own = {name: it for name, it in entry if name in Problem.model_fields.keys() & entry.model_fields_set}
            check_meanings(Problem.model_construct(**shared | own), carried.density)
    return request
