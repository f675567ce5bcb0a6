"""The published versions that a compute process holds in memory."""

import os
from collections import OrderedDict
from typing import BinaryIO

from bayesd.fitted.archive import read_archive
from bayesd.fitted.fits import Fits
from jobs.published import PublishedModels

_SMALLEST_ENTRY = 2**20  # which also bounds the number of open files


class ModelCache:
    """The versions that this process has used last. Their files never change, so an entry cannot be out of date."""

    def __init__(self, megabytes: int) -> None:
        self._room = megabytes * 2**20
        self._entries: OrderedDict[str, tuple[Fits, BinaryIO, int]] = OrderedDict()

    def fits(self, models: PublishedModels, name: str, number: int, folder: str) -> Fits:
        if folder in self._entries:
            self._entries.move_to_end(folder)
            return self._entries[folder][0]
        file = models.open(name, number, folder)
        size = max(file.seek(0, os.SEEK_END), _SMALLEST_ENTRY)
        while self._entries and self._room < size:
            _, old_file, old_size = self._entries.popitem(last=False)[1]
            old_file.close()
            self._room += old_size
        self._entries[folder], self._room = (fits := read_archive(file), file, size), self._room - size
        return fits
