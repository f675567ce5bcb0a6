"""Fitted models with their draws as one zip, which needs no job: a published version, or its export.

`manifest.json` lists the parts. Each has a folder, named by its position, with `model.json` and numbered arrays.
"""

import operator
import zlib
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from functools import cache, lru_cache, partial
from typing import Any, BinaryIO
from zipfile import BadZipFile, ZipFile

from pydantic import BaseModel, Field, ValidationError

from bayesd.core.errors import InputError
from bayesd.core.limits import LIMITS
from bayesd.core.schema import ResultWarning
from bayesd.fitted.fits import Fit, Fits
from bayesd.fitted.storage import load, save, values_in_one_draw

FORMAT = 2  # the storage format in which this layout last changed
_MANIFEST = "manifest.json"
# Draws are thinned, though not below the minimum, so that the zip can be sent in a body of the default size.
_VALUES_IN_ALL, _MIN_DRAWS = 7_500_000, 1000
_MAX_MEMBERS = 500_000
_DECODING_ERRORS = (ValueError, LookupError, EOFError, RuntimeError, OverflowError, MemoryError, BadZipFile, zlib.error)


class UnreadableArchive(ValueError):
    """Its message says why."""


class _Format(BaseModel):
    format: int


class _Part(BaseModel):
    label: str
    is_fitted: bool = True
    warnings: list[ResultWarning] = []


class _Manifest(_Format):
    each: str | None
    parts: list[_Part] = Field(min_length=1)


def _check_size(archive: ZipFile) -> None:
    members = archive.infolist()
    if (size := sum(member.file_size for member in members)) > LIMITS.max_unpacked_bytes:
        raise InputError(
            f"The model takes {size:,} bytes or more; the limit max_unpacked_bytes is {LIMITS.max_unpacked_bytes:,}. "
            "Raise that limit, or fit a smaller model."
        )
    if len(members) > _MAX_MEMBERS:
        raise InputError(f"The model has {len(members):,} arrays, and may have {_MAX_MEMBERS:,}. Fit fewer parts.")


def write_archive(fits: Fits, file: BinaryIO) -> None:
    parts = []
    with ZipFile(file, "w") as archive:
        for at, (label, read) in enumerate(fits.parts.items()):
            parts.append(_Part(label=label, is_fitted=read is not None))
            if read:
                model, parts[-1].warnings, _ = read()
                affordable = _VALUES_IN_ALL / len(fits.parts) / max(values_in_one_draw(model), 1)
                save(model, archive, f"{at}/", model.thinned_size(_MIN_DRAWS, affordable))
                if file.tell() > LIMITS.max_unpacked_bytes:
                    break
        archive.writestr(_MANIFEST, _Manifest(format=FORMAT, each=fits.each, parts=parts).model_dump_json())
        _check_size(archive)


@contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except ValidationError as error:
        fault = error.errors(include_input=False)[0]
        raise UnreadableArchive(f"`{'.'.join(map(str, fault['loc']))[:100]}` in its JSON is not valid") from error
    except _DECODING_ERRORS as error:
        raise UnreadableArchive(str(error)[:200] or "an array is too large") from error


def _read_part(archive: ZipFile, at: int, part: _Part, shared_cache: dict[Hashable, Any]) -> Fit:
    with _reading():
        return Fit(load(archive, f"{at}/"), part.warnings, shared_cache)


def read_archive(file: BinaryIO, *, keeps_parts: bool = True) -> Fits:
    """A part is read from the file on first use, so that must stay open. Raises UnreadableArchive or InputError.

    Without `keeps_parts`, only those that were used last stay in memory.
    """
    with _reading():
        _check_size(archive := ZipFile(file))
        content = archive.read(_MANIFEST)
        if (found := _Format.model_validate_json(content).format) > FORMAT:
            raise InputError(
                f"The model is in format {found}, from a newer bayesd; this one reads up to format {FORMAT}. Upgrade "
                "this installation."
            )
        manifest = _Manifest.model_validate_json(content)
        labels = [part.label for part in manifest.parts]
        if not any(part.is_fitted for part in manifest.parts) or (manifest.each is None and labels != [""]):
            raise ValueError("its manifest lists no model")
    shared_cache, latest = dict[Hashable, Any](), lru_cache(2)(operator.call)
    readers = (partial(_read_part, archive, at, part, shared_cache) for at, part in enumerate(manifest.parts))
    return Fits(
        manifest.each,
        {
            part.label: (cache(read) if keeps_parts else partial(latest, read)) if part.is_fitted else None
            for part, read in zip(manifest.parts, readers, strict=True)
        },
    )
