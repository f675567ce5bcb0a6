"""Every setting, each read from a `BAYESD_*` variable. Importing this does not load NumPy."""

import ipaddress
import os
import re
from pathlib import Path
from typing import NamedTuple

from pydantic import Field, SecretStr, field_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from bayesd.core.limits import LIMITS, Limits
from bayesd.execution.runtime import Engine
from jobs.cores import usable_cores
from jobs.logs import LogFormat

ENV_PREFIX = "BAYESD_"
_CORES = usable_cores()
_BLAS_THREAD_VARIABLES = ("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")
_SECRET = re.compile(r"whsec_(?:[A-Za-z0-9+/]{4}){8,}(?:[A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?")
_MIN_KEY_CHARACTERS = 16
_OWNER_AND_KEY = re.compile(r"([\w.@-]{1,64}):([!-~]+?)(?::(read|metrics))?", re.ASCII)


class Grant(NamedTuple):
    owner: str
    scope: str | None = None  # None allows everything


class Settings(BaseSettings, Limits):
    model_config = SettingsConfigDict(env_prefix=ENV_PREFIX, env_ignore_empty=True, hide_input_in_errors=True)

    host: str = Field("127.0.0.1", description="The address to listen on")
    port: int = Field(8000, ge=0, le=65535, description="The port to listen on; 0 takes any free one")
    published_host: str | None = Field(None, description="In a container: the address at which the port is published")
    root_path: str = Field("", description="The path under which a proxy serves the API, such as /bayes")
    data_dir: Path = Field(Path("bayesd-data"), description="The folder for stored jobs and the private Redis")
    workers: int = Field(max(2, _CORES // 4), ge=0, description="Jobs that run at once; 0 serves the API alone")
    redis_url: str | None = Field(
        None, pattern="^(redis|rediss|unix)://", description="A Redis to share, in place of a private one"
    )
    redis_dir: Path | None = Field(None, description="The folder of a Redis on this machine, whose log is to be synced")
    storage_url: str | None = Field(None, description="Where jobs' files go, in place of the data folder")
    engine: Engine = Field("native", description="How workers evaluate a model")
    threads: int = Field(_CORES, ge=1, description="Threads that one job may use")
    calculators: int = Field(min(max(4, _CORES), 16), ge=1, description="Compute processes for costly requests")
    api_keys: SecretStr | None = Field(None, exclude=True, description="Who may call, as `owner:key,owner:key`")
    allow_open_access: bool = Field(False, description="Listen beyond loopback even without API keys")
    allowed_hosts: str | None = Field(None, description="More names for the `Host` header, with commas; `*` is any")
    log_format: LogFormat | None = Field(None, description="By default, text on a terminal and JSON elsewhere")
    max_requests_per_second: float = Field(10_000, gt=0, allow_inf_nan=False, description="An owner's request rate")
    checkpoint_seconds: float = Field(5, gt=0, description="Seconds between a running job's checkpoints")
    max_store_wait_seconds: float = Field(300, ge=0, description="Seconds that a job waits for a failing store")
    max_worker_memory_mb: int = Field(8192, gt=0, description="Megabytes of memory that one job's process may hold")
    max_body_bytes: int = Field(64 * 2**20, gt=0, description="Bytes of a request's body")
    max_batch_requests: int = Field(10_000, gt=0, description="Requests in a batch")
    max_batch_seconds: float = Field(20, gt=0, description="Seconds of work for a batch")
    max_question_seconds: float = Field(60, gt=0, description="Seconds of work for a question to a finished job")
    max_export_seconds: float = Field(240, gt=0, description="Seconds to build a download that evaluates the model")
    max_check_seconds: float = Field(60, gt=0, description="Seconds to check a job before it is queued")
    max_upload_seconds: float = Field(120, gt=0, description="Seconds to read and store an uploaded table")
    max_queued_jobs: int = Field(10_000, gt=0, description="Jobs that one owner may have in the queue")
    max_datasets: int = Field(10_000, gt=0, description="Datasets that one owner may keep")
    max_dataset_bytes: int = Field(20 * 2**30, gt=0, description="Bytes of the store that one owner's datasets take")
    max_published_models: int = Field(1_000, gt=0, description="Names under which one owner may publish")
    max_model_versions: int = Field(2_000, gt=0, description="Versions that one published model may keep")
    max_published_bytes: int = Field(20 * 2**30, gt=0, description="Bytes of one owner's published models")
    model_cache_mb: int = Field(256, ge=0, description="Megabytes of published models that a compute process holds")
    retention_seconds: float | None = Field(None, gt=0, description="Seconds for which jobs and datasets are kept")
    max_keep_seconds: float = Field(315_360_000, gt=0, description="The largest allowed `keep_seconds`")
    plugins: str | None = Field(None, description="The packages whose functions models may call, with commas")
    callback_hosts: str | None = Field(None, description="The hosts that callbacks may go to, with commas")
    callback_secret: SecretStr | None = Field(None, exclude=True, description="One secret to sign all callbacks with")
    max_backlog_seconds: float = Field(300, gt=0, description="Seconds that a submission waits to be checked")
    max_wait_seconds: float = Field(30, gt=0, description="Seconds that a request waits for a compute process")

    @field_validator("port", mode="before")
    @classmethod
    def _ignore_address(cls, port: object) -> object:
        """Kubernetes sets BAYESD_PORT=tcp://... in every container, once a Service is named bayesd."""
        return cls.model_fields["port"].default if str(port).startswith("tcp://") else port

    @field_validator("root_path")
    @classmethod
    def _check_root_path(cls, path: str) -> str:
        if not re.fullmatch(r"(?!/v1(/|$))(/[\w~-][\w.~-]*)*/?", path, re.ASCII):
            raise ValueError("give a path such as /bayes, which does not begin with /v1")
        return path.rstrip("/")

    @field_validator("api_keys")
    @classmethod
    def _check_keys(cls, keys: SecretStr | None) -> SecretStr | None:
        _grants_by_key(keys)
        return keys

    @field_validator("callback_secret")
    @classmethod
    def _check_secret(cls, secret: SecretStr | None) -> SecretStr | None:
        if secret and not _SECRET.fullmatch(secret.get_secret_value()):
            raise ValueError(
                "give `whsec_` and then at least 24 random bytes in base64, as `openssl rand -base64 32` writes"
            )
        return secret

    @property
    def grants_by_key(self) -> dict[str, Grant]:
        return _grants_by_key(self.api_keys)

    @property
    def reachable_at(self) -> str:
        """A container listens on all its addresses, but other machines reach only the one that is published."""
        return self.published_host or self.host

    @property
    def is_exposed_by_accident(self) -> bool:
        if self.api_keys or self.allow_open_access:
            return False
        try:
            return not ipaddress.ip_address(self.reachable_at).is_loopback
        except ValueError:
            return self.reachable_at != "localhost"

    @property
    def storage_location(self) -> str:
        return self.storage_url or str(self.data_dir.absolute() / "store")

    def apply(self) -> None:
        """Make these the settings of this process and its children. Call it before NumPy is imported."""
        for name in Limits.model_fields:
            setattr(LIMITS, name, getattr(self, name))
        for name, value in self.model_dump(exclude_none=True).items():
            os.environ[ENV_PREFIX + name.upper()] = str(value)
        for secret in ("API_KEYS", "CALLBACK_SECRET"):  # no child needs them
            os.environ.pop(ENV_PREFIX + secret, None)
        # Chains already fill the cores, and a BLAS thread pool does not survive a fork.
        os.environ.update(dict.fromkeys(_BLAS_THREAD_VARIABLES, "1"))


def _grants_by_key(keys: SecretStr | None) -> dict[str, Grant]:
    """Parse the API keys. An error names the entry by its position, because any part of it may be a key."""
    owners: dict[str, Grant] = {}
    for position, entry in enumerate(keys.get_secret_value().split(",") if keys else (), 1):
        match = _OWNER_AND_KEY.fullmatch(entry.strip())
        if not match:
            raise ValueError(
                f"entry {position} must be `owner:key[:scope]`, with an owner of up to 64 letters, digits and `_.@-`, "
                "and a key of ASCII characters without spaces or commas"
            )
        if len(match[2]) < _MIN_KEY_CHARACTERS:
            raise ValueError(
                f"entry {position} has a key of fewer than {_MIN_KEY_CHARACTERS} characters, which could be guessed; "
                "make one with `openssl rand -hex 32`"
            )
        if match[2] in owners:
            raise ValueError(f"entry {position} repeats an earlier key; give each entry its own")
        owners[match[2]] = Grant(match[1], match[3])
    return owners
