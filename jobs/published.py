"""An owner's published models. They exist only in the store, so they outlive their jobs and Redis.

A name's folder holds an index, and a folder for each version whose files never change. Writing the index is therefore
the one step that publishes, rolls back or deletes, and a reader sees all of such a change or none of it.
"""

import logging
import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Annotated, BinaryIO

from pydantic import AfterValidator, BaseModel, Field
from redis import Redis, RedisError

from bayesd.core.errors import InputError
from bayesd.core.schema import Request
from bayesd.fitted.archive import write_archive
from bayesd.fitted.fits import Fits
from bayesd.fitted.inputs import Signature, signature_of
from jobs.connection import CHANGED_CHANNEL
from jobs.damage import Damaged
from jobs.records import Idempotency
from jobs.settings import Settings
from jobs.store import Store

NAME_CHARACTERS = 100
NAME_RULE = f"must be up to {NAME_CHARACTERS} ASCII letters, digits, `-`, `_` and `.`, and not dots alone"
_CHARACTERS = frozenset("abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_.")
_LOCK_SECONDS = 10  # after which the lock of a killed process expires
_WRITING_SECONDS = 3600  # by then, a version's files are in the index or never will be
log = logging.getLogger(__name__)


def is_name(name: str) -> bool:
    """A name of dots alone could not be written in a URL."""
    return len(name) <= NAME_CHARACTERS and _CHARACTERS.issuperset(name) and bool(name.strip("."))


def _checked_name(name: str) -> str:
    if not is_name(name):
        raise ValueError(NAME_RULE)
    return name


ModelName = Annotated[str, AfterValidator(_checked_name)]


class Publishing(Request):
    publish: ModelName | None = Field(None, description="A name, under which the fit is published if it converges.")


class Version(BaseModel):
    number: int
    folder: str  # the time of writing and a random suffix, so that it is never used twice
    created_at: datetime
    job: str | None  # None if it was imported
    idempotency: Idempotency | None = None


class Index(BaseModel):
    name: str
    current: int
    last: int  # the highest number so far, as that of a deleted version is not used again
    versions: list[Version]

    def version(self, number: int | None) -> Version:
        """By default, the current one."""
        for version in reversed(self.versions):
            if version.number == (self.current if number is None else number):
                return version
        raise NoSuchModel(self.name, number)


class NoSuchModel(Exception):
    """Or it is another owner's, which a client must not be able to tell."""

    def __init__(self, name: str, version: int | None = None) -> None:
        super().__init__(
            f"There is no published model `{name[:NAME_CHARACTERS]}`. GET /v1/models lists the models."
            if version is None
            else f"The model `{name}` has no version {version}. GET /v1/models/{name} lists its versions."
        )


class Conflict(Exception):
    """The request is valid, but not in the present state of the job or the model."""


def change_message(owner: str, name: str) -> str:
    return f"model {owner} {name}"


@dataclass
class PublishedModels:
    store: Store
    redis: Redis
    settings: Settings
    owner: str

    def index(self, name: str) -> Index:
        with suppress(FileNotFoundError):
            if is_name(name):
                return Index.model_validate_json(self.store.read_model_index(self.owner, name))
        raise NoSuchModel(name)

    def _index_if_any(self, name: str) -> Index | None:
        try:
            return self.index(name)
        except NoSuchModel:
            return None

    def names(self) -> list[str]:
        """Some may be of models that are being written or deleted."""
        return sorted(self.store.model_names(self.owner))

    def signature(self, name: str, version: Version) -> Signature:
        with self._files_of(name, version.number, version.folder):
            return Signature.model_validate_json(self.store.read_signature(self.owner, name, version.folder))

    def open(self, name: str, number: int, folder: str) -> BinaryIO:
        with self._files_of(name, number, folder):
            return self.store.open_version(self.owner, name, folder)

    @contextmanager
    def _files_of(self, name: str, number: int, folder: str) -> Iterator[None]:
        """A version may be deleted between the reading of the index and that of its files."""
        try:
            yield
        except FileNotFoundError:
            is_listed = self.index(name).version(number).folder == folder
            raise (Damaged("model") if is_listed else NoSuchModel(name, number)) from None

    def repeated(self, name: str, idempotency: Idempotency | None) -> tuple[Index, Version] | None:
        """The version that was added with this key, if any. Raises if that was another request."""
        index = self._index_if_any(name) if idempotency else None
        for version in index.versions if index else ():
            if index and idempotency and version.idempotency and version.idempotency.key == idempotency.key:
                if version.idempotency != idempotency:
                    raise InputError(
                        f"This Idempotency-Key was used with another request, for version {version.number}. Send "
                        "that request again, or give a new key.",
                        pointer="/header/Idempotency-Key",
                    )
                return index, version
        return None

    def add(
        self, name: str, fits: Fits, job: str | None, idempotency: Idempotency | None = None
    ) -> tuple[Index, Version]:
        """Store the next version, and make it current."""
        folder, is_listed = f"{int(time.time()):x}-{secrets.token_hex(6)}", False
        try:
            with self.store.writing_version(self.owner, name, folder) as file:
                write_archive(fits, file)
            self.store.write_signature(self.owner, name, folder, signature_of(fits).model_dump_json().encode())
            with self._changing(name) as write:
                if earlier := self.repeated(name, idempotency):
                    return earlier
                self.check_quota(name)  # these files count already, so simultaneous requests cannot exceed it together
                index = self._index_if_any(name) or Index(name=name, current=0, last=0, versions=[])
                index.current = index.last = index.last + 1
                version = Version(
                    number=index.last, folder=folder, created_at=datetime.now(UTC), job=job, idempotency=idempotency
                )
                index.versions.append(version)
                is_listed = True  # a write that reports an error may still have happened
                write(index)
        finally:
            if not is_listed:
                with suppress(OSError):
                    self.store.delete_version(self.owner, name, folder)
        self._log("Version %d was published", name, version.number)
        return index, version

    def check_quota(self, name: str) -> None:
        index = self._index_if_any(name)
        for used, setting in (
            (0 if index else len({name, *self.names()}), "max_published_models"),
            (len(index.versions) + 1 if index else 1, "max_model_versions"),
            (self.store.model_bytes(self.owner), "max_published_bytes"),
        ):
            if used > (limit := getattr(self.settings, setting)):
                raise InputError(
                    f"With this version your published models would exceed their quota: the limit {setting} is "
                    f"{limit:,}. GET /v1/models lists them; DELETE the models or versions that you no longer need."
                )

    def make_current(self, name: str, number: int) -> Index:
        with self._changing(name) as write:
            index = self.index(name)
            index.current = index.version(number).number
            write(index)
        self._log("Version %d was made current", name, number)
        return index

    def delete_version(self, name: str, number: int) -> None:
        with self._changing(name) as write:
            index = self.index(name)
            if (version := index.version(number)).number == index.current:
                raise Conflict(
                    f"Version {number} is the current one. PUT another `version` first, or DELETE the whole model."
                )
            index.versions.remove(version)
            write(index)
        self._remove_files(name, [version.folder])
        self._log("Version %d was deleted", name, number)

    def delete(self, name: str) -> None:
        with self._changing(name):
            try:
                folders = [version.folder for version in self.index(name).versions]
            except Damaged:
                folders = self.store.version_folders(self.owner, name)
            self.store.delete_model_index(self.owner, name)
        self._remove_files(name, folders)
        self._log("All %d versions were deleted", name, len(folders))

    def remove_unlisted_files(self, name: str) -> None:
        """Remove what a killed process left behind."""
        folders = self.store.version_folders(self.owner, name)
        old = {folder for folder in folders if int(folder.partition("-")[0], 16) < time.time() - _WRITING_SECONDS}
        if old and (index := self._index_if_any(name)):
            old -= {version.folder for version in index.versions}
        self._remove_files(name, sorted(old))

    def _remove_files(self, name: str, folders: list[str]) -> None:
        with suppress(OSError):  # the sweep tries again
            for folder in folders:
                self.store.delete_version(self.owner, name, folder)

    @contextmanager
    def _changing(self, name: str) -> Iterator[Callable[[Index], None]]:
        """Exclude the owner's other changes, and afterwards tell the API processes to read the index again."""
        lock = self.redis.lock(
            f"bayesd:lock:models:{self.owner}", timeout=_LOCK_SECONDS, sleep=0.01, raise_on_release_error=False
        )

        def write(index: Index) -> None:
            lock.reacquire()  # raises if the lock has expired meanwhile
            self.store.write_model_index(self.owner, name, index.model_dump_json(exclude_defaults=True).encode())

        with lock:
            yield write
        with suppress(RedisError):  # they also read it by themselves, within a second
            self.redis.publish(CHANGED_CHANNEL, change_message(self.owner, name))

    def _log(self, event: str, name: str, number: int) -> None:
        log.info(f"{event}, of the model %s", number, name, extra={"owner": self.owner})
