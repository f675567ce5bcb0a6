"""What every kind of job takes, and what checking it leaves to be stored."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from typing import Annotated, Any

from pydantic import BaseModel, Field, field_validator

from bayesd.core.long_run import RunOptions
from bayesd.core.schema import Number

MAX_METADATA_BYTES = 4096


KeepSeconds = Annotated[Number, Field(gt=0, description="How long to keep it, in place of the retention period.")]


class JobOptions(RunOptions):
    metadata: dict[str, Any] = Field(default_factory=dict, description="Your own small object, returned with the job.")
    callback_url: str | None = Field(None, max_length=2000, description="Where the job's end is POSTed.")
    keep_seconds: KeepSeconds | None = None

    @field_validator("metadata")
    @classmethod
    def _small_and_finite(cls, metadata: dict[str, Any]) -> dict[str, Any]:
        try:
            size = len(json.dumps(metadata, allow_nan=False, ensure_ascii=False, separators=(",", ":")).encode())
        except ValueError:
            raise ValueError("must hold only finite numbers: write null for NaN or Infinity") from None
        if size > MAX_METADATA_BYTES:
            raise ValueError(f"must be at most {MAX_METADATA_BYTES} bytes as JSON, not {size}")
        return metadata


class JobSpec(JobOptions):
    """What every job's request has. A kind's spec joins this to the library's request."""

    kind: str


@dataclass
class Plan:
    """A checked job."""

    spec: JobSpec
    inputs: BaseModel | None = None  # its own copy of what it takes from other jobs
    chains_of: str | None = None  # the job whose draws it needs a copy of
    extends: str | None = None  # the job whose chains it continues
    parts: dict[str, Plan] = field(default_factory=dict)  # jobs that run before it, by name
