"""`each`: one model, fitted apart to the rows of each label. Every label has a child job."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from pydantic import Field

from bayesd.compiler.formula.translation import outcome_coding
from bayesd.core.errors import InputError, listed
from bayesd.core.long_run import RunResult, of_all_parts, seed_of_part
from bayesd.core.schema import ChainSummary, Request, Result, ResultWarning, WarningCode
from bayesd.datasets.rows import Layout, at_rows, by_column, layout_of, rows_by_label
from bayesd.entry_points.problem import with_text
from bayesd.inference.fitting.schema import Estimate
from jobs.records import JobError
from jobs.requests import SharedTables
from jobs.spec import Plan

MAX_PARTS = 5000
_CHECKED = 3  # a fault in this many of the largest parts is taken for one of the request
_LABEL_CHARACTERS = 200


class Each(Request):
    each: str | None = Field(None, description="A column. The model is fitted apart to the rows of each of its labels.")


class Part(Result):
    job: str
    converged: bool | None = None
    parameters: dict[str, ChainSummary | Estimate] | None = None
    warnings: list[ResultWarning] = Field(default_factory=list)
    error: JobError | None = None


class EachResult(RunResult):
    """It has converged if every part has."""

    method: str
    parts: dict[str, Part]


def plan_each(spec: Any, check: Callable[[Any], None]) -> Plan:
    """The faults of other parts than the largest are found by their workers."""
    columns = by_column(spec.data)
    rows = rows_by_label(columns, spec.each, "/each", drops_nulls=spec.missing == "drop")
    if not 0 < len(rows) <= MAX_PARTS:
        message = f"`{spec.each}` has {len(rows):,} labels, and a job takes 1 to {MAX_PARTS:,}. Send several jobs."
        raise InputError(message, pointer="/each")
    coding = outcome_coding(spec) if spec.formula else {}  # so that the outcome means the same in all child jobs
    largest, count = sorted(rows, key=lambda label: -len(rows[label]))[:_CHECKED], len(columns[spec.each])
    layout = layout_of(spec.model_copy(update={"data": at_rows(columns, rows[largest[0]], count, Layout())}), spec)
    layout = layout._replace(tables=set(layout.tables) - {spec.each})
    if None in columns[spec.each] and layout.has_dependent_rows:
        message = f"A row has no `{spec.each}`, and dropping it would close a gap in a series. Give it a label."
        raise InputError(message, pointer="/each")
    children = {}
    for label, numbers in rows.items():
        data, seed = at_rows(columns, numbers, count, layout), seed_of_part(spec.seed, label)
        changes = {"data": data, "each": None, "seed": seed, "metadata": {"part": label[:_LABEL_CHARACTERS]}}
        children[label] = spec.model_copy(update=coding | changes)
        with suppress(InputError):
            children[label] = with_text(children[label])
    faults = []
    for label in largest:
        try:
            check(with_text(children[label]))
            break
        except InputError as error:
            error.message = f"In the rows of `{label[:_LABEL_CHARACTERS]}`: {error.message}"
            faults.append(error)
    else:
        raise faults[0]
    shared = {
        name: cells
        for name, cells in children[label].data.items()
        if cells is columns[name] and isinstance(cells, list)
    }
    for child in children.values():
        child.data = {name: cells for name, cells in child.data.items() if name not in shared}
    parent = spec.model_copy(update={"family": coding["family"]} if spec.family else {})
    return Plan(
        parent,
        SharedTables(tables=shared) if shared else None,
        parts={label: Plan(child) for label, child in children.items()},
    )


class PartResult(RunResult):
    method: str
    parameters: dict[str, ChainSummary | Estimate]


def joined_parts(spec: Any, ids: Mapping[str, str], outcomes: Mapping[str, PartResult | JobError]) -> EachResult:
    done = {label: child for label, child in outcomes.items() if isinstance(child, PartResult)}
    parts = {
        label: Part(job=ids[label], error=child)
        if isinstance(child, JobError)
        else Part(job=ids[label], converged=child.converged, parameters=child.parameters, warnings=child.warnings)
        for label, child in outcomes.items()
    }
    kinds = [
        (WarningCode.FAILED_PARTS, "have no result", [label for label in parts if label not in done]),
        (
            WarningCode.NOT_CONVERGED,
            "did not converge",
            [label for label, child in done.items() if not child.converged],
        ),
        (
            WarningCode.WARNED_PARTS,
            "have warnings",
            [label for label, child in done.items() if child.converged and child.warnings],
        ),
    ]
    warnings = [
        ResultWarning(
            code=code, message=f"{len(labels):,} of {len(parts):,} parts {fate}: {listed(labels)}. See `parts`."
        )
        for code, fate, labels in kinds
        if labels
    ]
    coefficients = {frozenset(name for name in child.parameters if name.startswith("b_")) for child in done.values()}
    if spec.formula and len(coefficients) > 1:
        message = (
            "Some parts lack labels that others have, so a coefficient may be measured against another first label. "
            "Compare parts by their `effects`."
        )
        warnings.append(ResultWarning(code=WarningCode.ABSENT_LABEL, message=message))
    if dropped := by_column(spec.data)[spec.each].count(None):
        message = f"Rows without a `{spec.each}` were dropped: {dropped:,}."
        warnings.append(ResultWarning(code=WarningCode.DROPPED_ROWS, message=message))
    run = of_all_parts(done.values())
    run["converged"] &= len(done) == len(parts)
    method = next((child.method for child in done.values()), "")
    return EachResult(method=method, parts=parts, seed=spec.seed, warnings=warnings, **run)
