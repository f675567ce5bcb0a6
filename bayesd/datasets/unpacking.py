"""Unpacks an untrusted Parquet or Arrow IPC file, within the limits on a table's size."""

import base64
import re
import resource
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple, NoReturn

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from bayesd.core.limits import LIMITS
from bayesd.datasets.column_types import may_be_readable
from bayesd.datasets.formats import ARROW_FILE
from bayesd.datasets.ipc_survey import extent_of
from bayesd.datasets.schema import FileFormat, check_size, refuse

_FORMAT_NAMES = {FileFormat.PARQUET: "Parquet", FileFormat.ARROW: "Arrow IPC"}
_DELTA_ENCODINGS = {"DELTA_BYTE_ARRAY", "DELTA_LENGTH_BYTE_ARRAY"}  # pyarrow cannot read these into a dictionary
_PROCESS_STATUS = Path("/proc/self/status")
# Decoding holds a page and its values at once, and a growing buffer doubles.
_MEMORY_PER_UNPACKED_BYTE, _SPARE_MEMORY_BYTES = 3, 64 * 2**20


class Unpacked(NamedTuple):
    schema: pa.Schema  # as the writer declared it, with all of its columns
    columns: dict[int, pa.ChunkedArray]  # by position in the schema; without those of a type that is never readable
    rows: int


def unpack(content: bytes, file_format: FileFormat) -> Unpacked:
    name = _FORMAT_NAMES[file_format]
    try:
        with _memory_limited():
            unpacked = _parquet(content) if file_format is FileFormat.PARQUET else _ipc(content)
        for field in unpacked.schema:
            str(field)  # raises unless its name is UTF-8
        for column in unpacked.columns.values():
            column.validate(full=True)  # Arrow's functions trust the offsets and indices
            if len(column) != unpacked.rows:
                raise ValueError("its columns differ in length")
        return unpacked
    except MemoryError:
        _refuse_as_too_large("more than it declares")
    except pa.ArrowNotImplementedError as error:
        refuse(f"The {name} file uses a feature that cannot be read ({_reason(error)}). Convert or drop that column.")
    except (pa.ArrowException, OSError, ValueError, EOFError, LookupError, OverflowError, struct.error) as error:
        refuse(f"The file is damaged or incomplete, or is not {name} ({_reason(error)}). Write it and send it again.")


def _reason(error: Exception) -> str:
    return " ".join(str(error).split())[:200].rstrip(".")


def check_unpacked_bytes(size: int) -> None:
    if size > LIMITS.max_unpacked_bytes:
        _refuse_as_too_large(f"at least {size:,} bytes")


def _refuse_as_too_large(size: str) -> NoReturn:
    refuse(
        f"The file unpacks to {size}; the limit max_unpacked_bytes is {LIMITS.max_unpacked_bytes:,}. "
        "Write the rows and columns that you need into a new file."
    )


def _readable_positions(schema: pa.Schema) -> list[int]:
    check_size(0, len(schema))
    return [position for position, field in enumerate(schema) if may_be_readable(field.type)]


def _ipc(content: bytes) -> Unpacked:
    open_ipc = pa.ipc.open_file if content.startswith(ARROW_FILE) else pa.ipc.open_stream
    schema = open_ipc(content).schema
    positions, extent = _readable_positions(schema), extent_of(content)
    check_size(extent.rows, len(positions))
    check_unpacked_bytes(extent.unpacked_bytes)
    if not positions:
        return Unpacked(schema, {}, extent.rows)
    options = pa.ipc.IpcReadOptions(use_threads=False, included_fields=positions)
    table = open_ipc(content, options=options, memory_pool=pa.system_memory_pool()).read_all()
    return Unpacked(schema, dict(zip(positions, table.columns, strict=True)), extent.rows)


def _parquet(content: bytes) -> Unpacked:
    file = pq.ParquetFile(pa.BufferReader(content), pre_buffer=True, memory_pool=pa.system_memory_pool())
    metadata, schema = file.metadata, file.schema_arrow
    positions = _readable_positions(schema)
    names = {schema.field(position).name for position in positions}
    leaves = [leaf for leaf, path in enumerate(file.reader.column_paths) if path[0] in names]
    groups = [metadata.row_group(at) for at in range(metadata.num_row_groups)]
    rows = sum(group.num_rows for group in groups)
    check_size(rows, len(leaves))
    check_unpacked_bytes(sum(max(group.total_byte_size, 0) for group in groups))
    if rows <= 0 or not leaves:
        return Unpacked(schema, {}, max(rows, 0))
    # Asking pyarrow for the damaged metadata of a column chunk aborts the process. Buffering the chunks, to read one
    # row, parses the same metadata but raises an exception.
    next(file.reader.iter_batches(1, range(len(groups)), leaves, use_threads=False), None)
    chunks = {leaf: [group.column(leaf) for group in groups] for leaf in leaves}
    check_size(sum(chunk.num_values for leaf in leaves for chunk in chunks[leaf]), 1)  # with the elements of lists
    # Text is left in its dictionary, so that its length can be checked before any of it is repeated.
    as_dictionaries = [
        leaf
        for leaf in leaves
        if any(chunk.physical_type == "BYTE_ARRAY" and _has_dictionary(chunk) for chunk in chunks[leaf])
        and all(_DELTA_ENCODINGS.isdisjoint(chunk.encodings) for chunk in chunks[leaf])
    ]
    columns = _decoded(content, metadata, leaves, as_dictionaries)
    # DuckDB blanks the unused labels of an ENUM. pyarrow merges those entries, but leaves the indices as they were.
    misread = {leaf for leaf, column in zip(leaves, columns, strict=True) if not _has_valid_indices(column)}
    if misread:
        del columns
        columns = _decoded(content, metadata, leaves, [leaf for leaf in as_dictionaries if leaf not in misread])
    return Unpacked(_as_declared(schema, metadata), dict(zip(positions, columns, strict=True)), rows)


def _decoded(
    content: bytes, metadata: pq.FileMetaData, leaves: list[int], as_dictionaries: list[int]
) -> list[pa.ChunkedArray]:
    file = pq.ParquetFile(
        pa.BufferReader(content),
        metadata=metadata,
        read_dictionary=as_dictionaries,
        pre_buffer=False,
        coerce_int96_timestamp_unit="us",  # as nanoseconds, Spark's timestamps overflow outside 1678 to 2262
        page_checksum_verification=True,
        memory_pool=pa.system_memory_pool(),
    )
    columns = file.reader.read_all(column_indices=leaves, use_threads=False).columns
    # Where the file declares a dictionary but holds none, pyarrow makes one up, whose order means nothing.
    kept = set(as_dictionaries)
    return [
        column.cast(column.type.value_type) if pa.types.is_dictionary(column.type) and leaf not in kept else column
        for leaf, column in zip(leaves, columns, strict=True)
    ]


def _has_valid_indices(column: pa.ChunkedArray) -> bool:
    return not pa.types.is_dictionary(column.type) or all(
        (pc.max(chunk.indices).as_py() or 0) < max(len(chunk.dictionary), 1) for chunk in column.chunks
    )


def _has_dictionary(chunk: pq.ColumnChunkMetaData) -> bool:
    return any(encoding.endswith("DICTIONARY") for encoding in chunk.encodings)


def _as_declared(schema: pa.Schema, metadata: pq.FileMetaData) -> pa.Schema:
    """pyarrow restores a dictionary type only for text, but the Arrow schema in the file has it for numbers too."""
    if (stored := (metadata.metadata or {}).get(b"ARROW:schema")) is None:
        return schema
    declared = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(stored)))
    dictionaries = {field.name: field for field in declared if pa.types.is_dictionary(field.type)}
    return pa.schema([dictionaries.get(field.name, field) for field in schema], schema.metadata)


@contextmanager
def _memory_limited() -> Iterator[None]:
    """Make allocations fail well beyond the limit, on Linux.

    Parquet's declared sizes may be false, and they do not count the prefixes that its delta encoding repeats. The
    readers use the system's allocator, because Arrow's default one reserves gigabytes in advance.
    """
    if not _PROCESS_STATUS.exists():
        yield
        return
    used = int(re.findall(r"VmData:\s*(\d+) kB", _PROCESS_STATUS.read_text())[0]) * 1024
    allowed = used + _MEMORY_PER_UNPACKED_BYTE * LIMITS.max_unpacked_bytes + _SPARE_MEMORY_BYTES
    soft, hard = resource.getrlimit(resource.RLIMIT_DATA)
    resource.setrlimit(resource.RLIMIT_DATA, (allowed if soft == resource.RLIM_INFINITY else min(allowed, soft), hard))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, (soft, hard))
