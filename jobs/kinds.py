"""The table of job kinds. A kind is one row here and one task in `worker.tasks`."""

from __future__ import annotations

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from pydantic import Field, field_validator

from bayesd.evidence.check import check_evidence
from bayesd.evidence.schema import EvidenceRequest, EvidenceResult
from bayesd.fitting.fit import check_fit
from bayesd.fitting.schema import FitJobRequest, FitJobResult
from bayesd.long_run import RunOptions, RunResult
from bayesd.sampling.check import check_mcmc
from bayesd.sampling.schema import McmcRequest, McmcResult

DEFAULT_KIND = "mcmc"
MAX_METADATA_BYTES = 4096


class JobSpec(RunOptions):
    """What every job's request has. A kind's spec joins this to the library's request."""

    kind: str
    metadata: dict[str, Any] = Field(default_factory=dict, description="Your own small object, returned with the job.")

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


class McmcSpec(JobSpec, McmcRequest):
    """Sample a model's posterior."""

    kind: Literal["mcmc"] = "mcmc"


class FitSpec(JobSpec, FitJobRequest):
    """A fit that is too large to answer at once."""

    kind: Literal["fit"]


class EvidenceSpec(JobSpec, EvidenceRequest):
    """Compute a model's evidence."""

    kind: Literal["evidence"]


@dataclass(frozen=True)
class Kind:
    spec: type[JobSpec]
    check: Callable[[Any], None]  # takes the spec, and raises InputError for whatever can be found before queueing
    result: type[RunResult]
    example: dict[str, Any]


KINDS: dict[str, Kind] = {
    "mcmc": Kind(
        spec=McmcSpec,
        check=check_mcmc,
        result=McmcResult,
        example={
            "kind": "mcmc",
            "model": ["mu ~ normal(0, 10)", "sigma ~ half_normal(5)", "y ~ normal(mu, sigma)"],
            "data": {"y": [4.9, 5.6, 4.4, 5.1, 6.0, 5.3, 4.7, 5.4]},
            "seed": 1,
        },
    ),
    "fit": Kind(
        spec=FitSpec,
        check=check_fit,
        result=FitJobResult,
        example={
            "kind": "fit",
            "model": ["height ~ flat()", "rate ~ flat(lower=0)", "y ~ normal(height * exp(-rate * t), 0.2)"],
            "data": {"t": [0, 1, 2, 3, 4, 5], "y": [9.9, 6.2, 3.6, 2.3, 1.2, 0.9]},
        },
    ),
    "evidence": Kind(
        spec=EvidenceSpec,
        check=check_evidence,
        result=EvidenceResult,
        example={
            "kind": "evidence",
            "model": ["mu ~ normal(0, 10)", "sigma ~ half_normal(5)", "y ~ normal(mu, sigma)"],
            "data": {"y": [4.9, 5.6, 4.4, 5.1, 6.0, 5.3, 4.7, 5.4]},
            "seed": 1,
        },
    ),
}
