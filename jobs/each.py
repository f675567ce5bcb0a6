"""`each`: one model, fitted apart to the rows of each label. Every label is a part, and a job of its own."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, cast

from pydantic import Field

from bayesd.compiler.formula.translation import outcome_coding
from bayesd.compiler.language.lowering import lower
from bayesd.core.errors import InputError, listed
from bayesd.core.long_run import RunResult, of_all_parts, seed_of_part
from bayesd.core.problem import Problem
from bayesd.core.schema import ChainSummary, Request, Result, ResultWarning, WarningCode
from bayesd.datasets.rows import at_rows, by_column, rows_by_label
from bayesd.entry_points.problem import with_text
from bayesd.inference.fitting.schema import Estimate
from jobs.records import JobError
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
    shared = outcome_coding(spec) if spec.formula else {}  # so that the outcome means the same in all parts
    parts = {}
    for label, own in rows.items():
        metadata = {"part": label[:_LABEL_CHARACTERS]}
        data, seed = at_rows(columns, own, len(columns[spec.each])), seed_of_part(spec.seed, label)
        part = spec.model_copy(update=shared | {"data": data, "each": None, "seed": seed, "metadata": metadata})
        with suppress(InputError):
            part = with_text(part)
        parts[label] = Plan(part)
    faults = []
    for label in sorted(rows, key=lambda label: -len(rows[label]))[:_CHECKED]:
        try:
            check(part := with_text(cast("Problem", parts[label].spec)))
            if None in columns[spec.each] and ((tied := lower(part).scope.alignment).dependent or tied.ordered):
                message = f"A row has no `{spec.each}`, and dropping it would close a gap in a series. Give it a label."
                raise InputError(message, pointer="/each")
            return Plan(spec.model_copy(update={"family": shared["family"]} if spec.family else {}), parts=parts)
        except InputError as error:
            error.message = f"In the rows of `{label[:_LABEL_CHARACTERS]}`: {error.message}"
            faults.append(error)
    raise faults[0]


class PartResult(RunResult):
    method: str
    parameters: dict[str, ChainSummary | Estimate]


def joined_parts(spec: Any, ids: Mapping[str, str], outcomes: Mapping[str, PartResult | JobError]) -> EachResult:
    done = {label: own for label, own in outcomes.items() if isinstance(own, PartResult)}
    parts = {
        label: Part(job=ids[label], error=own)
        if isinstance(own, JobError)
        else Part(job=ids[label], converged=own.converged, parameters=own.parameters, warnings=own.warnings)
        for label, own in outcomes.items()
    }
    kinds = [
        (WarningCode.FAILED_PARTS, "have no result", [label for label in parts if label not in done]),
        (WarningCode.NOT_CONVERGED, "did not converge", [label for label, own in done.items() if not own.converged]),
        (
            WarningCode.WARNED_PARTS,
            "have warnings",
            [label for label, own in done.items() if own.converged and own.warnings],
        ),
    ]
    warnings = [
        ResultWarning(
            code=code, message=f"{len(labels):,} of {len(parts):,} parts {fate}: {listed(labels)}. See `parts`."
        )
        for code, fate, labels in kinds
        if labels
    ]
    coefficients = {frozenset(name for name in own.parameters if name.startswith("b_")) for own in done.values()}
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
    method = next((own.method for own in done.values()), "")
    return EachResult(method=method, parts=parts, seed=spec.seed, warnings=warnings, **run)
