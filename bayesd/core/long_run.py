"""What the requests and results of all long computations share."""

from __future__ import annotations

import hashlib
import platform
import secrets
from collections.abc import Collection
from enum import StrEnum
from functools import cache
from importlib.metadata import version
from typing import Any

from pydantic import Field, field_validator

from bayesd import __version__
from bayesd.core.limits import LIMITS
from bayesd.core.schema import INVALIDATING, Level, Number, Request, Result, ResultWarning, Seed


def random_seed() -> int:
    return secrets.randbelow(2**53)


@cache
def versions() -> dict[str, str]:
    libraries = {name: version(name) for name in ("numpy", "scipy", "numba", "llvmlite")}
    return {"bayesd": __version__, "python": platform.python_version()} | libraries


class RunOptions(Request):
    seed: Seed | None = None
    level: Level = 0.95
    max_seconds: Number = Field(120, gt=0, description="When time is up, the run ends with what it has.")

    @field_validator("max_seconds")
    @classmethod
    def _within_limit(cls, seconds: float) -> float:
        if seconds > LIMITS.max_run_seconds:
            raise ValueError(f"must be at most {LIMITS.max_run_seconds:g} (the limit max_run_seconds)")
        return seconds


class StopReason(StrEnum):
    CONVERGED = "converged"
    DRAWS = "draws"
    MAX_SECONDS = "max_seconds"
    NO_PROGRESS = "no_progress"


class Timings(Result):
    """Seconds. `warmup` includes all preparation after compiling."""

    compile: float = 0.0
    warmup: float = 0.0
    sampling: float = 0.0
    summary: float = 0.0
    store: float = 0.0


class RunResult(Result):
    converged: bool = Field(description="If false, do not rely on the numbers: `warnings` say why, and what to do.")
    warnings: list[ResultWarning]
    stop_reason: StopReason
    seed: int
    timings: Timings
    versions: dict[str, str] = Field(default_factory=versions)

    def model_post_init(self, _context: object) -> None:
        if any(warning.code in INVALIDATING for warning in self.warnings):
            self.converged = False


def seed_of_part(seed: int, name: str) -> int:
    """The seed follows the name, so that the order of the parts and the presence of others change nothing."""
    return int.from_bytes(hashlib.sha256(f"{seed}:{name}".encode()).digest()) % 2**53


def of_all_parts(parts: Collection[Any]) -> dict[str, Any]:
    """Give the verdict and the summed timings of a run that is made of these runs."""
    return {
        "converged": all(part.converged for part in parts),
        "stop_reason": max(
            (part.stop_reason for part in parts), key=list(StopReason).index, default=StopReason.NO_PROGRESS
        ),
        "timings": Timings(**{key: sum(getattr(part.timings, key) for part in parts) for key in Timings.model_fields}),
    }
