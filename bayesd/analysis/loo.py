"""Leave-one-out cross-validation by Pareto-smoothed importance sampling (Vehtari, Gelman and Gabry, 2017)."""

import math
from collections.abc import Iterator

import numpy as np
from pydantic import Field

from bayesd.analysis.finished import FinishedJob
from bayesd.analysis.observations import observation_terms
from bayesd.compiler.distributions.base import Drawing
from bayesd.compiler.graph.layout import broadcast_to
from bayesd.compiler.graph.rows import on_rows
from bayesd.compiler.model.model import Term
from bayesd.core.errors import InputError, listed
from bayesd.core.limits import LIMITS
from bayesd.core.schema import Real, Result, ResultWarning, WarningCode
from bayesd.posterior.pareto import MAX_RELIABLE_K, smoothed

_MAX_DRAWS = 8000
_MIN_DRAWS = 400
_VALUES_IN_ALL = 200_000_000  # with many rows each has little weight, and needs fewer draws
_VALUES_AT_ONCE = 1 << 19


class LooResult(Result):
    elpd_loo: Real = Field(description="The expected log density of new observations. Higher is better.")
    se: Real
    p_loo: Real = Field(description="The effective number of parameters.")
    pointwise: dict[str, list[Real]] = Field(description="Each observation's part of `elpd_loo`, by observed name.")
    pareto_k: dict[str, list[Real]] = Field(description="Above `good_k`, an observation's part is not reliable.")
    good_k: float
    rows: dict[str, list[int]] = Field(description="Where rows were dropped or picked: the data's row for each entry.")
    warnings: list[ResultWarning]


def efficiency_of(job: FinishedJob) -> float:
    """The draws' mean ESS, as a share of their number."""
    sizes = [summary["ess_bulk"] for summary in job.result["parameters"].values() if summary["ess_bulk"]]
    return float(np.mean(sizes)) / math.prod(job.draws.shape) if sizes else 1.0


def _left_out(term: Term, drawing: Drawing, efficiency: float) -> Iterator[np.ndarray]:
    """Yield, for some observations at a time, their log densities when left out and when not, and their Pareto k."""
    is_by_row = term.distribution is not None  # else all rows may be computed together anyway
    step = max(_VALUES_AT_ONCE * (1 if is_by_row else 32) // drawing.count, 1)
    for start in range(0, term.pointwise.size, step):
        rows = np.arange(start, min(start + step, term.pointwise.size))
        node = broadcast_to(on_rows([term.pointwise], rows)[0], rows.shape)
        logs = np.ascontiguousarray(np.broadcast_to(drawing.evaluate([node])[0], (drawing.count, len(rows))).T)
        weights, shapes = smoothed(-logs, efficiency)
        top = logs.max(axis=1)
        relative = np.exp(logs - top[:, None])
        weighted = np.maximum(np.einsum("ij,ij->i", weights, relative), np.finfo(float).tiny)
        yield np.array([top + np.log(weighted), top + np.log(relative.mean(axis=1)), shapes])


def loo(job: FinishedJob) -> LooResult:
    terms, warnings = observation_terms(job.lowered)
    count = sum(term.pointwise.size for term in terms)
    if count < 2:
        raise InputError(
            "Leaving one out needs a likelihood with a term for each observation, but this has one term or none, as a "
            'single `multi_normal` has. Compare such models with a job of "kind": "comparison".'
        )
    if count > LIMITS.max_left_out_rows:
        raise InputError(
            f"There are {count:,} observations; the limit max_left_out_rows is {LIMITS.max_left_out_rows:,}. "
            'Compare models of so many rows with a job of "kind": "comparison".'
        )
    drawing = job.drawing(int(np.clip(_VALUES_IN_ALL / count, _MIN_DRAWS, _MAX_DRAWS)))
    if (draws := drawing.count) < 100:
        raise InputError("Leaving one out needs at least 100 draws. Run the job with more `draws`.")
    efficiency = efficiency_of(job) if draws == math.prod(job.draws.shape) else 1.0
    parts: dict[str, list[Real]] = {}
    shapes: dict[str, list[Real]] = {}
    rows: dict[str, list[int]] = {}
    within, good_k, doubtful = 0.0, min(1 - 1 / math.log10(draws), MAX_RELIABLE_K), []
    for term in terms:
        left_out, fitted, own_shapes = np.hstack([*_left_out(term, drawing, efficiency)])
        numbers = len(parts.get(term.name, [])) + np.arange(len(fitted)) if term.rows is None else term.rows
        doubtful += [f"{term.name}[{row}]" for row in numbers[own_shapes > good_k]]
        if term.rows is not None:
            rows.setdefault(term.name, []).extend(term.rows.tolist())
        parts.setdefault(term.name, []).extend(left_out.tolist())
        shapes.setdefault(term.name, []).extend(own_shapes.tolist())
        within += fitted.sum()
    pointwise = np.concatenate([np.array(own, float) for own in parts.values()])
    if doubtful:
        message = (
            f"Pareto k is above {good_k:.2f} for {listed(doubtful)}: each moves the posterior so far that "
            '`elpd_loo` is too high. A job of "kind": "cross_validation" refits without them, and needs no such '
            "shortcut. Also check them for errors, or use heavier tails, as `student_t` has."
        )
        warnings.append(ResultWarning(code=WarningCode.HIGH_PARETO_K, message=message))
    return LooResult(
        elpd_loo=pointwise.sum(),
        se=math.sqrt(count * pointwise.var()),
        p_loo=within - pointwise.sum(),
        pointwise=parts,
        pareto_k=shapes,
        good_k=good_k,
        rows={name: own for name, own in rows.items() if len(own) == len(parts[name])},
        warnings=job.doubts + warnings,
    )
