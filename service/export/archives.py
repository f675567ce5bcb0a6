"""Writes zip archives a piece at a time, and draws as NumPy's npz."""

import io
import re
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from bayesd.core.draws import Axis
from jobs.netcdf import Series

Member = tuple[str, Iterable[bytes]]

MAX_NAME_CHARACTERS = 60
_LABELS_PER_PIECE = 100


def as_npz(draws: Mapping[str, Series]) -> Iterator[bytes]:
    return zipped(_npz_members(draws), zipfile.ZIP_STORED)


def _npz_members(draws: Mapping[str, Series]) -> Iterator[Member]:
    # A key has no dot, so the names of the other arrays are never taken.
    keys = identifiers(list(draws))
    for key, series in zip(keys, draws.values(), strict=True):
        yield f"{key}.npy", _npy(series.shape, series.dtype, (slab for _, _, slab in series.slabs()))
        for position, axis in enumerate(series.axes):
            if axis.labels is not None:
                yield f"{key}.labels_{position}.npy", _labels(axis)
    names = np.array([keys, list(draws)]).T
    yield "bayesd.names.npy", _npy(names.shape, names.dtype, [names])


def _labels(axis: Axis) -> Iterator[bytes]:
    if (numbers := axis.numbers) is not None:
        return _npy(numbers.shape, numbers.dtype, [numbers])
    # NumPy pads every label to the longest, so converting all at once could take far more memory than the labels do.
    texts = [str(label) for label in axis.keys]
    pieces = (np.array(texts[at : at + _LABELS_PER_PIECE]) for at in range(0, len(texts), _LABELS_PER_PIECE))
    return _npy((len(texts),), np.array(max(texts, key=len)).dtype, pieces)


def _npy(shape: tuple[int, ...], dtype: np.dtype, pieces: Iterable[np.ndarray]) -> Iterator[bytes]:
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": dtype.str, "fortran_order": False, "shape": shape})
    yield header.getvalue()
    for piece in pieces:
        yield piece.astype(dtype, copy=False).tobytes()


def identifiers(names: list[str]) -> list[str]:
    """Distinct names made of letters, digits and `_`. Names that are already valid are unchanged."""
    stems = {name: "_".join(re.findall(r"\w+", name))[:MAX_NAME_CHARACTERS] or "_" for name in names}
    taken = {name for name, stem in stems.items() if name == stem}
    last_number: dict[str, int] = {}
    found = []
    for name in names:
        candidate = stem = stems[name]
        while name != stem and candidate in taken:
            last_number[stem] = last_number.get(stem, 0) + 1
            candidate = f"{stem}_{last_number[stem]}"
        taken.add(candidate)
        found.append(candidate)
    return found


class _Outbox(io.RawIOBase):
    """A write-only stream. It cannot seek, so `zipfile` never goes back to bytes that have been sent."""

    def __init__(self) -> None:
        self._pieces: list[bytes] = []

    def write(self, piece: Any) -> int:
        self._pieces.append(bytes(piece))
        return len(self._pieces[-1])

    def take(self) -> bytes:
        pieces, self._pieces = self._pieces, []
        return b"".join(pieces)


def zipped(members: Iterable[Member], compression: int) -> Iterator[bytes]:
    outbox = _Outbox()
    with zipfile.ZipFile(outbox, "w", compression, compresslevel=1) as archive:
        for name, pieces in members:
            with archive.open(name, "w", force_zip64=True) as member:
                for piece in pieces:
                    member.write(piece)
                    if ready := outbox.take():
                        yield ready
    yield outbox.take()
