"""The kind `imported`, whose job is finished as it is created."""

from typing import Literal

from pydantic import Field

from bayesd.core.errors import InputError
from jobs.spec import JobSpec, Plan, Sources


class ImportedSpec(JobSpec):
    """How another sampler's chains were read. Such a job comes only from POST /v1/jobs/import."""

    kind: Literal["imported"]
    options: dict[str, str | float] = Field(default_factory=dict)


def plan_import(_spec: ImportedSpec, _sources: Sources) -> Plan:
    raise InputError("Send the file of the chains to POST /v1/jobs/import.", pointer="/kind")
