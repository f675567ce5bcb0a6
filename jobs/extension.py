"""Extends the chains of an `mcmc` job. The new job is an ordinary one, with a copy of the earlier draws."""

from typing import Any

from pydantic import Field

from bayesd.analysis.finished import FinishedJob
from bayesd.core.errors import InputError
from bayesd.core.schema import Integer, Number
from bayesd.entry_points.mcmc import model_to_sample
from jobs.kinds import McmcSpec
from jobs.published import Publishing
from jobs.spec import JobOptions, JobSpec, Plan


class Extension(JobOptions, Publishing):
    """How far to extend the chains. `seed`, `level`, `max_seconds` and `metadata` default to the earlier job's."""

    draws: Integer | None = Field(
        None, ge=1, le=10**9, description="More draws for each chain. By default, as many again as there are."
    )
    target_ess: Number | None = Field(None, ge=1, description="Without `draws`: sample until the ESS is this high.")


def plan_extension(extension: Extension, earlier: FinishedJob, spec: JobSpec) -> Plan:
    """Plan the new job from `spec`, which is the earlier job's request."""
    assert isinstance(spec, McmcSpec)
    if "function_calls" in earlier.result["diagnostics"] and earlier.result["method"] == "metropolis":
        raise InputError(
            "This job's proposal was not kept, so its chains cannot go on. Submit it with a higher `target_ess`."
        )
    rows, thin = (earlier.result["diagnostics"][name] for name in ("draws", "thin"))
    given = {name: value for name, value in extension if name in extension.model_fields_set and value is not None}
    until_converged = extension.draws is None and extension.target_ess is not None
    total = None if until_converged else rows + (extension.draws or rows)
    changes: dict[str, Any] = given | {"draws": total, "thin": thin, "publish": extension.publish}
    try:
        model_to_sample(spec.model_copy(update=changes | {"draws": total or rows + 1}))
    except InputError as error:
        if error.pointer != "/draws":
            raise
        raise InputError(f"{error.message} That includes the {rows:,} existing draws.", pointer="/draws") from None
    return Plan(spec.model_copy(update=changes), chains_of=earlier.id, extends=earlier.id)
