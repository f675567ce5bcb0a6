"""The files of jobs, datasets and published models. Writes are atomic, and each attempt writes separate files."""

from __future__ import annotations

import re
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import TYPE_CHECKING, BinaryIO, cast

from jobs import FORMAT_VERSION
from jobs.checksums import adding_checksum, unwrap_json, verified, wrap_json
from jobs.folder import Folder
from jobs.records import Attempt

if TYPE_CHECKING:
    from jobs.bucket import Bucket

_MOST_BYTES_IN_MEMORY = 2**21
_TOP_FOLDERS = ("jobs", "datasets", "models")


class Store:
    """Paths are made of the service's own ids and numbers. A client's text is written in hexadecimal.

    Failures are OSErrors, but a file that does not match its checksum is `Damaged`.
    """

    def __init__(self, url: str) -> None:
        self._files = _files_at(url)

    def write_request(self, job_id: str, request: bytes) -> None:
        self._write_json(f"{_folder(job_id)}/request.json", request)

    def read_request(self, job_id: str) -> bytes:
        return self._read_json(f"{_folder(job_id)}/request.json")

    def writing_packed_request(self, job_id: str) -> AbstractContextManager[BinaryIO]:
        return self._writing(f"{_folder(job_id)}/request.npz")

    def open_packed_request(self, job_id: str) -> BinaryIO:
        return self._open(f"{_folder(job_id)}/request.npz")

    def write_inputs(self, job_id: str, inputs: bytes) -> None:
        self._write_json(f"{_folder(job_id)}/inputs.json", inputs)

    def read_inputs(self, job_id: str) -> bytes:
        return self._read_json(f"{_folder(job_id)}/inputs.json")

    def copy_chains(self, source: Attempt, job_id: str) -> None:
        self._files.copy(f"{_attempt_folder(source)}/draws.nc", f"{_folder(job_id)}/chains.nc")

    def open_chains(self, job_id: str) -> BinaryIO:
        return self._open(f"{_folder(job_id)}/chains.nc")

    def write_result(self, attempt: Attempt, result: bytes) -> None:
        self._write_json(f"{_attempt_folder(attempt)}/result.json", result)

    def read_result(self, attempt: Attempt) -> bytes:
        return self._read_json(f"{_attempt_folder(attempt)}/result.json")

    @contextmanager
    def writing_draws(self, attempt: Attempt) -> Iterator[BinaryIO]:
        """Build the file apart, because HDF5 makes many small writes and does not recover from a failed one."""
        with tempfile.SpooledTemporaryFile(_MOST_BYTES_IN_MEMORY) as spooled:
            file = cast(BinaryIO, spooled)
            with adding_checksum(file) as content:
                yield content
            self._files.save(f"{_attempt_folder(attempt)}/draws.nc", file)

    def open_draws(self, attempt: Attempt) -> BinaryIO:
        return self._open(f"{_attempt_folder(attempt)}/draws.nc")

    def write_model(self, attempt: Attempt, content: bytes) -> None:
        with self._writing(f"{_attempt_folder(attempt)}/model.zip") as file:
            file.write(content)

    def open_model(self, attempt: Attempt) -> BinaryIO:
        return self._open(f"{_attempt_folder(attempt)}/model.zip")

    def writing_table(self, attempt: Attempt) -> AbstractContextManager[BinaryIO]:
        return self._writing(f"{_attempt_folder(attempt)}/table/rows")

    def open_table(self, attempt: Attempt) -> BinaryIO:
        return self._open(f"{_attempt_folder(attempt)}/table/rows")

    def delete_table(self, attempt: Attempt) -> None:
        self._files.delete(f"{_attempt_folder(attempt)}/table")

    def writing_working_file(self, job_id: str, name: str) -> AbstractContextManager[BinaryIO]:
        """A file that a job needs only until it has ended."""
        return self._writing(f"{_folder(job_id)}/working/{name}")

    def open_working_file(self, job_id: str, name: str) -> BinaryIO:
        return self._open(f"{_folder(job_id)}/working/{name}")

    def delete_working_files(self, job_id: str) -> None:
        self._files.delete(f"{_folder(job_id)}/working")

    def writing_checkpoint(self, attempt: Attempt) -> AbstractContextManager[BinaryIO]:
        return self._writing(f"{_checkpoint_folder(attempt.job_id)}/{attempt.number}")

    def open_checkpoint(self, job_id: str) -> BinaryIO | None:
        """The checkpoint of the latest attempt that has one."""
        folder = _checkpoint_folder(job_id)
        numbers = [int(name) for name in self._files.names(folder) if name.isdigit()]
        return self._open(f"{folder}/{max(numbers)}") if numbers else None

    def delete_checkpoints(self, job_id: str) -> None:
        self._files.delete(_checkpoint_folder(job_id))

    def delete_attempt(self, attempt: Attempt) -> None:
        """Delete an attempt's files, except its checkpoint, which the next attempt needs."""
        self._files.delete(_attempt_folder(attempt))

    def delete_job(self, job_id: str) -> None:
        self._files.delete(_folder(job_id))

    def writing_columns(self, owner: str, dataset_id: str) -> AbstractContextManager[BinaryIO]:
        return self._writing(_dataset_file(owner, dataset_id, "arrow"))

    def open_columns(self, owner: str, dataset_id: str) -> BinaryIO:
        return self._open(_dataset_file(owner, dataset_id, "arrow"), "dataset")

    def open_format_1_columns(self, owner: str, dataset_id: str) -> BinaryIO:
        return self._open(_dataset_file(owner, dataset_id, "npz"), "dataset")

    def write_dataset(self, owner: str, dataset_id: str, description: bytes) -> None:
        self._write_json(_dataset_file(owner, dataset_id, "json"), description)

    def read_dataset(self, owner: str, dataset_id: str) -> bytes:
        return self._read_json(_dataset_file(owner, dataset_id, "json"), "dataset")

    def dataset_ids(self, owner: str) -> set[str]:
        return set(self._files.names(_datasets_folder(owner)))

    def dataset_owners(self) -> list[str]:
        return self._decoded_names("datasets")

    def _decoded_names(self, folder: str) -> list[str]:
        names = [name for name in self._files.names(folder) if re.fullmatch("([0-7][0-9a-f])+", name)]
        return [bytes.fromhex(name).decode() for name in names]

    def size(self) -> int:
        return sum(map(self._files.size, _TOP_FOLDERS))

    def dataset_bytes(self, owner: str) -> int:
        return self._files.size(_datasets_folder(owner))

    def delete_dataset(self, owner: str, dataset_id: str) -> None:
        self._files.delete(f"{_datasets_folder(owner)}/{dataset_id}")

    def model_owners(self) -> list[str]:
        return self._decoded_names("models")

    def model_names(self, owner: str) -> list[str]:
        return self._decoded_names(_models_folder(owner))

    def model_bytes(self, owner: str) -> int:
        return self._files.size(_models_folder(owner))

    def write_model_index(self, owner: str, name: str, index: bytes) -> None:
        self._write_json(f"{_model_folder(owner, name)}/index/index.json", index)

    def read_model_index(self, owner: str, name: str) -> bytes:
        return self._read_json(f"{_model_folder(owner, name)}/index/index.json", "model")

    def delete_model_index(self, owner: str, name: str) -> None:
        self._files.delete(f"{_model_folder(owner, name)}/index")

    def version_folders(self, owner: str, name: str) -> list[str]:
        return [it for it in self._files.names(_model_folder(owner, name)) if re.fullmatch("[0-9a-f]+-[0-9a-f]+", it)]

    def writing_version(self, owner: str, name: str, folder: str) -> AbstractContextManager[BinaryIO]:
        return self._writing(f"{_model_folder(owner, name)}/{folder}/model.zip")

    def open_version(self, owner: str, name: str, folder: str) -> BinaryIO:
        return self._open(f"{_model_folder(owner, name)}/{folder}/model.zip", "model")

    def write_signature(self, owner: str, name: str, folder: str, signature: bytes) -> None:
        self._write_json(f"{_model_folder(owner, name)}/{folder}/signature.json", signature)

    def read_signature(self, owner: str, name: str, folder: str) -> bytes:
        return self._read_json(f"{_model_folder(owner, name)}/{folder}/signature.json", "model")

    def delete_version(self, owner: str, name: str, folder: str) -> None:
        self._files.delete(f"{_model_folder(owner, name)}/{folder}")
        self._files.delete_if_empty(_model_folder(owner, name))

    def make_private(self) -> None:
        """Restrict folders that were made with wider permissions.

        The root is left alone, as it may hold other things.
        """
        if isinstance(self._files, Folder):
            for name in _TOP_FOLDERS:
                self._files.make_private(name)

    def probe(self) -> None:
        """Raise OSError unless the store can be written."""
        self._files.write("format", b"%d\n" % FORMAT_VERSION)

    def job_ids(self) -> list[str]:
        return [name for name in self._files.names("jobs") if name.isalnum()]

    def check_in_use(self) -> None:
        """Raise OSError unless an API has written here.

        Being writable is not enough, as a misspelt folder would be too.
        """
        try:
            self._files.read("format")
        except FileNotFoundError:
            if not self.job_ids():
                raise OSError("no API has used it. Give the API and the workers the same store") from None

    def _write_json(self, path: str, content: bytes) -> None:
        self._files.write(path, wrap_json(content))

    def _read_json(self, path: str, what: str = "job") -> bytes:
        return unwrap_json(self._files.read(path), what)

    @contextmanager
    def _writing(self, path: str) -> Iterator[BinaryIO]:
        with self._files.writing(path) as file, adding_checksum(file) as content:
            yield content

    def _open(self, path: str, what: str = "job") -> BinaryIO:
        return verified(self._files.open(path), what)


def _files_at(url: str) -> Folder | Bucket:
    if url.startswith("s3://"):
        from jobs.bucket import Bucket

        return Bucket(url.removeprefix("s3://"))
    return Folder(url.removeprefix("file://"))


def _folder(job_id: str) -> str:
    return f"jobs/{job_id}"


def _datasets_folder(owner: str) -> str:
    """The owner is written in hexadecimal, because it may be called `..`, and some file systems ignore letter case."""
    return f"datasets/{owner.encode().hex()}"


def _models_folder(owner: str) -> str:
    return f"models/{owner.encode().hex()}"


def _model_folder(owner: str, name: str) -> str:
    return f"{_models_folder(owner)}/{name.encode().hex()}"


def _dataset_file(owner: str, dataset_id: str, suffix: str) -> str:
    return f"{_datasets_folder(owner)}/{dataset_id}/{dataset_id}.{suffix}"


def _attempt_folder(attempt: Attempt) -> str:
    return f"{_folder(attempt.job_id)}/attempt-{attempt.number}"


def _checkpoint_folder(job_id: str) -> str:
    return f"{_folder(job_id)}/checkpoints"
