"""Every setting, each read from a `BAYESD_*` variable. Importing this does not load NumPy."""

from __future__ import annotations

import os
from pathlib import Path

from pydantic import Field
from pydantic_settings import BaseSettings, SettingsConfigDict

from bayesd.limits import LIMITS, Limits
from bayesd.runtime import Engine

ENV_PREFIX = "BAYESD_"
_CORES = os.cpu_count() or 1
_BLAS_THREAD_VARIABLES = ("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")


class Settings(BaseSettings, Limits):
    model_config = SettingsConfigDict(env_prefix=ENV_PREFIX, env_ignore_empty=True)

    host: str = Field("127.0.0.1", description="The address to listen on")
    port: int = Field(8000, ge=0, le=65535, description="The port to listen on; 0 takes any free one")
    data_dir: Path = Field(Path("bayesd-data"), description="The folder for stored jobs and the private Redis")
    workers: int = Field(max(2, _CORES // 4), ge=0, description="Jobs that run at once; 0 serves the API alone")
    redis_url: str | None = Field(
        None, pattern="^(redis|rediss|unix)://", description="A Redis to share, in place of a private one"
    )
    storage_url: str | None = Field(None, description="Where jobs' files go, in place of the data folder")
    engine: Engine = Field("native", description="How workers evaluate a model")
    threads: int = Field(_CORES, ge=1, description="Threads that one job may use")
    calculators: int = Field(min(max(4, _CORES), 16), ge=1, description="Processes for the API's costly requests")
    max_body_bytes: int = Field(64 * 2**20, gt=0, description="Bytes of a request's body")
    max_batch_requests: int = Field(10_000, gt=0, description="Requests in a batch")
    max_batch_seconds: float = Field(20, gt=0, description="Seconds of work for a batch")
    max_check_seconds: float = Field(60, gt=0, description="Seconds to check a job before it is queued")
    max_wait_seconds: float = Field(30, gt=0, description="Seconds that a request waits for a free calculator")

    @property
    def storage_location(self) -> str:
        return self.storage_url or str(self.data_dir.absolute() / "store")

    def apply(self) -> None:
        """Make these the settings of this process and its children. Call it before NumPy is imported."""
        for name in Limits.model_fields:
            setattr(LIMITS, name, getattr(self, name))
        for name, value in self.model_dump(exclude_none=True).items():
            os.environ[ENV_PREFIX + name.upper()] = str(value)
        # Chains already fill the cores, and a BLAS thread pool does not survive a fork.
        os.environ.update(dict.fromkeys(_BLAS_THREAD_VARIABLES, "1"))
