"""Stored files that are not as they were written."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from zipfile import BadZipFile


class Damaged(Exception):
    """Unlike an OSError, it does not pass with time."""

    def __init__(self, what: str) -> None:
        super().__init__(
            f"The stored {what} cannot be read: its file is damaged, lost, or from a later version. Restore the store "
            "from a backup, or DELETE it and send it again."
        )


@contextmanager
def decoding(what: str) -> Iterator[None]:
    """Enter this once the file is open, since h5py reports damage as an OSError too."""
    try:
        yield
    except (ValueError, LookupError, EOFError, OSError, RuntimeError, BadZipFile, zlib.error) as error:
        raise Damaged(what) from error
