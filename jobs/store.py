"""Jobs' files. Each appears whole or not at all, and each attempt writes its own."""

from __future__ import annotations

import secrets
import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import BinaryIO

import fsspec

from jobs import FORMAT_VERSION
from jobs.records import Attempt

# JSON is wrapped and unwrapped as bytes, so that a large document is never parsed just to be passed on.
_ENVELOPE_START = b'{"format":%d,"content":' % FORMAT_VERSION


class Store:
    """Paths are made of the service's own ids and numbers, never of a client's text."""

    def __init__(self, url: str) -> None:
        self._files, self._root = fsspec.url_to_fs(url)

    def write_request(self, job_id: str, request: bytes) -> None:
        self._write_json(self._folder(job_id), "request.json", request)

    def read_request(self, job_id: str) -> bytes:
        return self._read_json(f"{self._folder(job_id)}/request.json")

    def writing_packed_request(self, job_id: str) -> AbstractContextManager[BinaryIO]:
        return self._writing(self._folder(job_id), "request.npz")

    def open_packed_request(self, job_id: str) -> BinaryIO:
        file: BinaryIO = self._files.open(f"{self._folder(job_id)}/request.npz", "rb")
        return file

    def write_inputs(self, job_id: str, inputs: bytes) -> None:
        self._write_json(self._folder(job_id), "inputs.json", inputs)

    def read_inputs(self, job_id: str) -> bytes:
        return self._read_json(f"{self._folder(job_id)}/inputs.json")

    def copy_chains(self, source: Attempt, job_id: str) -> None:
        """For a job that has no record yet, so that nothing can read half a copy."""
        self._files.cp_file(f"{self._attempt_folder(source)}/draws.nc", f"{self._folder(job_id)}/chains.nc")

    def open_chains(self, job_id: str) -> BinaryIO:
        file: BinaryIO = self._files.open(f"{self._folder(job_id)}/chains.nc", "rb")
        return file

    def write_result(self, attempt: Attempt, result: bytes) -> None:
        self._write_json(self._attempt_folder(attempt), "result.json", result)

    def read_result(self, attempt: Attempt) -> bytes:
        return self._read_json(f"{self._attempt_folder(attempt)}/result.json")

    def write_draws(self, attempt: Attempt, netcdf: BinaryIO) -> None:
        with self._writing(self._attempt_folder(attempt), "draws.nc") as file:
            shutil.copyfileobj(netcdf, file, 2**20)

    def open_draws(self, attempt: Attempt) -> BinaryIO:
        file: BinaryIO = self._files.open(f"{self._attempt_folder(attempt)}/draws.nc", "rb")
        return file

    def writing_checkpoint(self, attempt: Attempt) -> AbstractContextManager[BinaryIO]:
        return self._writing(self._checkpoint_folder(attempt.job_id), str(attempt.number))

    def open_checkpoint(self, job_id: str) -> BinaryIO | None:
        """That of the latest attempt that has one."""
        names = (path.rpartition("/")[2] for path in self._files.find(self._checkpoint_folder(job_id)))
        latest = max((int(name) for name in names if name.isdigit()), default=None)
        return None if latest is None else self._files.open(f"{self._checkpoint_folder(job_id)}/{latest}", "rb")

    def delete_checkpoints(self, job_id: str) -> None:
        self._delete(self._checkpoint_folder(job_id))

    def delete_attempt(self, attempt: Attempt) -> None:
        self._delete(self._attempt_folder(attempt))

    def delete_job(self, job_id: str) -> None:
        self._delete(self._folder(job_id))

    def probe(self) -> None:
        """Raise OSError unless the store can be written."""
        self._write(self._root, "format", b"%d\n" % FORMAT_VERSION)

    def _folder(self, job_id: str) -> str:
        return f"{self._root}/jobs/{job_id}"

    def _checkpoint_folder(self, job_id: str) -> str:
        return f"{self._folder(job_id)}/checkpoints"

    def _attempt_folder(self, attempt: Attempt) -> str:
        return f"{self._folder(attempt.job_id)}/attempt-{attempt.number}"

    def _write_json(self, folder: str, name: str, content: bytes) -> None:
        self._write(folder, name, b"".join((_ENVELOPE_START, content, b"}")))

    def _read_json(self, path: str) -> bytes:
        stored: bytes = self._files.cat_file(path)
        if not stored.startswith(_ENVELOPE_START):
            raise ValueError(f"{path} is not in storage format {FORMAT_VERSION}")
        return stored[len(_ENVELOPE_START) : -1]

    def _write(self, folder: str, name: str, content: bytes) -> None:
        with self._writing(folder, name) as file:
            file.write(content)

    @contextmanager
    def _writing(self, folder: str, name: str) -> Iterator[BinaryIO]:
        partial = f"{folder}/{name}.{secrets.token_hex(4)}.partial"
        self._files.makedirs(folder, exist_ok=True)
        try:
            with self._files.open(partial, "wb") as file:
                yield file
            self._files.mv(partial, f"{folder}/{name}")
        except BaseException:
            self._delete(partial)
            raise

    def _delete(self, path: str) -> None:
        with suppress(FileNotFoundError):
            self._files.rm(path, recursive=True)
