"""Stored files that are not as they were written."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from zipfile import BadZipFile


class Damaged(Exception):
    """A stored file is corrupt or lost. Unlike an OSError, this is permanent, so it is not retried."""

    def __init__(self, what: str) -> None:
        super().__init__(
            f"The stored {what} cannot be read: its file is damaged, lost, or from a later version. Restore the store "
            "from a backup, or DELETE it and send it again."
        )


@contextmanager
def decoding(what: str) -> Iterator[None]:
    """Report decoding errors as damage. Enter this only once the file is open, as h5py reports damage as an OSError."""
    try:
        yield
    except (ValueError, LookupError, EOFError, OSError, RuntimeError, BadZipFile, zlib.error) as error:
        raise Damaged(what) from error
