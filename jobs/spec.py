"""The options that every kind of job takes, and the plan that checking a job produces."""

from __future__ import annotations

import json
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Annotated, Any, BinaryIO

from pydantic import AfterValidator, BaseModel, Field

from bayesd.analysis.finished import OpenJob
from bayesd.core.long_run import RunOptions
from bayesd.core.schema import Number
from bayesd.fitted.fits import Fits
from jobs.published import PublishedModels

MAX_METADATA_BYTES = 4096


KeepSeconds = Annotated[Number, Field(gt=0, description="How long to keep it, in place of the retention period.")]


def _small_and_finite(metadata: dict[str, Any]) -> dict[str, Any]:
    try:
        size = len(json.dumps(metadata, allow_nan=False, ensure_ascii=False, separators=(",", ":")).encode())
    except ValueError:
        raise ValueError("must hold only finite numbers: write null for NaN or Infinity") from None
    if size > MAX_METADATA_BYTES:
        raise ValueError(f"must be at most {MAX_METADATA_BYTES} bytes as JSON, not {size}")
    return metadata


Metadata = Annotated[dict[str, Any], AfterValidator(_small_and_finite)]


class JobOptions(RunOptions):
    metadata: Metadata = Field(default_factory=dict, description="Your own small object, returned with the job.")
    callback_url: str | None = Field(None, max_length=2000, description="A URL that gets a POST when the job ends.")
    keep_seconds: KeepSeconds | None = None


class JobSpec(JobOptions):
    """The fields of every job's request. Each kind's spec combines them with the library's request."""

    kind: str


@dataclass
class Sources:
    """What of its owner's a new job may build on."""

    open_job: OpenJob
    fits_of_job: Callable[[str], Fits]
    open_arrow: Callable[[str], BinaryIO]  # takes a dataset's id
    models: PublishedModels
    opened: ExitStack  # which is closed once the job is stored


@dataclass
class Plan:
    """A checked job."""

    spec: JobSpec
    inputs: BaseModel | None = None  # a copy of what it needs from other jobs
    chains_of: str | None = None  # the job whose draws it needs a copy of
    extends: str | None = None  # the job whose chains it continues
    files: dict[str, Callable[[BinaryIO], None]] = field(default_factory=dict)  # writers of its working files
    parent: str | None = None  # the job that it refits
    # For a job that is finished already: whether it has converged, and what stores its result under its id.
    outcome: tuple[bool, Callable[[str], None]] | None = None
    parts: dict[str, Plan] = field(default_factory=dict)  # its child jobs, which run before it, by name
