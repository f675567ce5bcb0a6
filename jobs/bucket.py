"""Files in an S3 bucket, where writes are atomic. Every failure is raised as an OSError."""

import asyncio
import os
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, BinaryIO

from aiohttp import ClientError
from botocore.exceptions import BotoCoreError
from botocore.parsers import ResponseParserError
from s3fs import S3FileSystem

_PART_BYTES = 16 * 2**20
_SLOWEST_BYTES_PER_SECOND = 2**18


class _Client(S3FileSystem):
    # The retries of s3fs multiply those of botocore. By default, a silent server would block a request for minutes.
    retries = 1
    connect_timeout = 2
    read_timeout = 5

    async def _call_s3(self, method: str, *more: Any, **arguments: Any) -> Any:
        """The read timeout starts once a body has been sent, so an upload needs a deadline of its own."""
        body = arguments.get("Body")
        seconds = None if body is None else self.read_timeout + len(body) / _SLOWEST_BYTES_PER_SECOND
        try:
            return await asyncio.wait_for(super()._call_s3(method, *more, **arguments), seconds)
        except TimeoutError:
            raise OSError(f"S3 did not answer {method} in time") from None


class Bucket:
    def __init__(self, root: str) -> None:
        self._root = root.rstrip("/")
        # A client's event loop does not survive a fork. The parent's client stays here, as collecting it in the
        # child would close connections that the parent still uses.
        self._clients: dict[int, _Client] = {}

    @contextmanager
    def writing(self, path: str) -> Iterator[BinaryIO]:
        # An s3fs file would publish what it holds when it is closed, even after an error.
        with tempfile.TemporaryFile() as file:
            yield file
            self.save(path, file)

    def write(self, path: str, content: bytes) -> None:
        with self._client() as client:
            client.pipe_file(self._key(path), content, chunksize=_PART_BYTES)

    def save(self, path: str, source: BinaryIO) -> None:
        source.flush()
        source.seek(0)
        with self._client() as client:
            client.put_file(_path_of(source), self._key(path), chunksize=_PART_BYTES)

    def copy(self, source: str, target: str) -> None:
        with self._client() as client:
            client.cp_file(self._key(source), self._key(target))

    def read(self, path: str) -> bytes:
        with self._client() as client:
            content: bytes = client.cat_file(self._key(path))
        return content

    def open(self, path: str) -> BinaryIO:
        """Open a local copy: h5py makes many small reads, under a lock that the client's thread may also need."""
        with ExitStack() as on_failure, self._client() as client:
            file = on_failure.enter_context(tempfile.TemporaryFile())
            client.get_file(self._key(path), _path_of(file))
            file.seek(0)
            on_failure.pop_all()
        return file

    def names(self, folder: str) -> list[str]:
        """The names in a folder, taken from the objects below it, because some servers still list an emptied folder."""
        prefix = f"{self._key(folder)}/"
        with self._client() as client:
            return list({key.removeprefix(prefix).partition("/")[0] for key in client.find(prefix)} - {""})

    def size(self, folder: str) -> int:
        with self._client() as client:
            return sum(entry["size"] for entry in client.find(self._key(folder), detail=True).values())

    def delete(self, folder: str) -> None:
        with self._client() as client:
            for key in client.find(self._key(folder)):
                client.rm_file(key)  # a bulk delete would not report the keys that it was refused

    def delete_if_empty(self, folder: str) -> None:
        """A bucket has no empty folders."""

    def _check_bucket(self, client: _Client) -> None:
        """s3fs reports a missing bucket as it does a missing file."""
        bucket = self._root.partition("/")[0]
        try:
            with suppress(PermissionError):  # the credentials may be limited to one prefix
                client.call_s3("head_bucket", Bucket=bucket)
        except FileNotFoundError:
            raise OSError(f"there is no bucket `{bucket}`") from None

    def _key(self, path: str) -> str:
        return f"{self._root}/{path}"

    @contextmanager
    def _client(self) -> Iterator[Any]:
        if (process := os.getpid()) not in self._clients:
            self._clients[process] = _Client(
                use_listings_cache=False,  # other machines write too
                skip_instance_cache=True,
                max_concurrency=2,
                config_kwargs={"retries": {"mode": "standard", "total_max_attempts": 2}},
            )
        try:
            try:
                yield self._clients[process]
            except FileNotFoundError:
                self._check_bucket(self._clients[process])
                raise
        except (BotoCoreError, ClientError, ResponseParserError) as error:
            raise OSError(f"S3 failed: {error}") from error


def _path_of(file: BinaryIO) -> str:
    """s3fs needs a path, but a temporary file has none, so that a killed process leaves nothing behind."""
    return f"/dev/fd/{file.fileno()}"
