"""Check a footer against itself and its file. Each function raises ``ValueError`` with the cause.

A footer has no checksum, but it says most things twice: the rows are counted for the file, for each
row group and for each chunk, and each chunk repeats its column's type and name.
"""

from collections.abc import Sequence
from contextlib import suppress
from operator import itemgetter
from typing import Any

import pyarrow.parquet as pq

from djoin.storage.parquet.metadata import (
    DATA_OFFSET,
    DICTIONARY_OFFSET,
    PATH,
    SIZE,
    STORED_SIZE,
    TYPE,
    TYPES,
    VALUES,
    ChunkMetadata,
    FileMetadata,
    StoredChunk,
    dotted_path,
)
from djoin.storage.parquet.thrift import I32, STRUCT, ThriftCursor, number

# A count or a size is checked against the pages if it is large, and so is its ratio to their bytes.
_MANY_VALUES, _MANY_BYTES, _DENSE = 2**20, 2**26, 2**10
_WIDEST_UNSEEN_VALUE = 2**10
_MAGIC_BYTES = 4
_UNDERSTATED_BYTES = 100  # Early parquet-mr left a header out of a chunk's size.
_WIDTHS = {"BOOLEAN": 1, "INT32": 4, "FLOAT": 4, "INT64": 8, "DOUBLE": 8, "INT96": 12}
_STORED_TYPES = {name: bytes([2 * i]) for i, name in enumerate(TYPES)}
_CHECKED_FIELDS = itemgetter(TYPE, VALUES, DATA_OFFSET, DICTIONARY_OFFSET)


def check_file(
    metadata: FileMetadata, leaves: Sequence[pq.ColumnSchema], paths: Sequence[Sequence[str]]
) -> set[int]:
    """Check what is cheap enough to check for every chunk, and return the encrypted leaves."""
    rows = sum(group.num_rows for group in metadata.groups)
    # Early versions of parquet-rs left the file's count at 0.
    if metadata.num_rows not in (rows, 0):
        raise ValueError(f"it counts {metadata.num_rows:,} rows, and its row groups {rows:,}")
    if metadata.type_orders is not None and len(metadata.type_orders) != len(leaves):
        raise ValueError("its column orders aren't one for each column")
    types = tuple(_STORED_TYPES.get(leaf.physical_type) for leaf in leaves)
    is_flat = [not leaf.max_repetition_level for leaf in leaves]
    encrypted: set[int] = set()
    offsets: list[bytes] = []
    for group_number, (rows, chunks) in enumerate(metadata.groups):
        if len(chunks) != len(leaves) or rows < 0 or (rows > _MANY_VALUES and not leaves):
            raise ValueError(f"a row group has {rows:,} rows in {len(chunks):,} columns")
        agreed = None  # A stored count that has been seen to be that of the rows.
        for i, (type_, values, data, dictionary) in enumerate(map(_CHECKED_FIELDS, chunks)):
            if type_ is None:
                encrypted.add(i)
                continue
            if type_ != types[i]:
                raise ValueError(f"a chunk of {leaves[i].path!r} isn't of that column's type")
            if values != agreed:
                count = number(values)
                if count == rows:
                    agreed = values
                elif is_flat[i] or count < rows or not rows:
                    raise ValueError(f"{leaves[i].path!r} has {count:,} values for {rows:,} rows")
            if not group_number:
                _check_path(chunks[i], paths[i])
            if rows:
                offsets.append(data)
                if dictionary not in (None, b"\0", data):
                    offsets.append(dictionary)
    if len(set(offsets)) < len(offsets):
        raise ValueError("two of its chunks start at one place")
    return encrypted


def _check_path(chunk: StoredChunk, path: Sequence[str]) -> None:
    wanted, stored = ".".join(path).encode(), chunk[PATH]
    if stored[2:] != wanted and (found := dotted_path(chunk)) not in (wanted, b""):
        names = [x.decode(errors="replace") for x in (found, wanted)]
        raise ValueError("a chunk of {!r} stands where the schema has {!r}".format(*names))


def check_chunk(chunk: ChunkMetadata, leaf: pq.ColumnSchema, file_size: int) -> None:
    """Check the rest of a chunk's description, before any of it is used."""
    where, size = chunk.byte_range, chunk.total_uncompressed_size
    if chunk.compression == "UNKNOWN":
        raise ValueError(f"a chunk of {leaf.path!r} has an unknown codec")
    is_inside = _MAGIC_BYTES <= where.start < where.stop <= file_size
    if not (is_inside if chunk.num_values else 0 <= chunk.total_compressed_size <= file_size):
        raise ValueError(f"a chunk of {leaf.path!r} lies outside the file")
    if size < 0 or (chunk.compression == "UNCOMPRESSED" and size > chunk.total_compressed_size):
        raise ValueError(f"a chunk of {leaf.path!r} has sizes that don't fit its codec")
    is_wide = leaf.length > _WIDEST_UNSEEN_VALUE and leaf.physical_type == "FIXED_LEN_BYTE_ARRAY"
    if is_wide and leaf.length > size and chunk.num_values not in (0, chunk.statistics.nulls):
        raise ValueError(f"a chunk of {leaf.path!r} is shorter than one of its values")


def check_levels(chunk: ChunkMetadata, leaf: pq.ColumnSchema) -> None:
    """Check that a chunk was written with the schema's idea of where nulls may be.

    With any other, the bytes that mark the nulls would be read as values, or values as those.
    """
    levels = len(chunk.size_statistics.definition_levels)
    if levels not in (0, leaf.max_definition_level + 1) or (
        not leaf.max_definition_level and chunk.statistics.nulls
    ):
        raise ValueError(f"a chunk of {leaf.path!r} disagrees with the schema on its nulls")


def check_statistics(chunk: ChunkMetadata, leaf: pq.ColumnSchema) -> None:
    """Check that a chunk's statistics have the shapes that its column calls for."""
    (nulls, bounds, legacy_bounds), sizes = chunk.statistics, chunk.size_statistics
    is_text = leaf.physical_type == "BYTE_ARRAY"
    width = 0 if is_text else _WIDTHS.get(leaf.physical_type, leaf.length)
    if (
        any(end is not None and len(end) < width for end in bounds + legacy_bounds)
        or not 0 <= (nulls or 0) <= chunk.num_values
        or len(sizes.repetition_levels) not in (0, leaf.max_repetition_level + 1)
        or (sizes.text_bytes is not None and not is_text)
    ):
        raise ValueError(f"a chunk of {leaf.path!r} has statistics that can't be its own")


def check_large_claims(metadata: FileMetadata, stream: Any, file_size: int) -> None:
    """Read the pages' headers of each chunk that claims far more than its bytes would suggest.

    Plans and buffers are sized by the footer, so a false claim could fill the memory. A true one
    takes few bytes to check. Of the chunks that share a count, the largest answers for all.
    """
    for group in metadata.groups:
        # The length of a stored number shows cheaply that it is small.
        large = [x for x in group.chunks if len(x[VALUES] or b"") > 3 or len(x[SIZE] or b"") > 3]
        counted = set()
        for stored in sorted(large, key=lambda x: -number(x[STORED_SIZE])):
            values, most = number(stored[VALUES]), _DENSE * number(stored[STORED_SIZE])
            has_many = values not in counted and values > max(_MANY_VALUES, most)
            counted.add(values)
            if most > _DENSE * file_size:
                raise ValueError("a chunk is larger than the file")
            if has_many or number(stored[SIZE]) > max(_MANY_BYTES, most):
                _check_pages(ChunkMetadata(stored), stream)


def _check_pages(chunk: ChunkMetadata, stream: Any) -> None:
    stream.seek(chunk.byte_range.start)
    cursor = ThriftCursor(stream.read(len(chunk.byte_range) + _UNDERSTATED_BYTES))
    values = size = 0
    with suppress(ValueError, LookupError):  # The pages have ended.
        while values < chunk.num_values:
            header = cursor.struct()
            cursor.at += max(0, number(header[3, I32]))
            size += number(header[2, I32])
            if data_page := header.get((5, STRUCT), header.get((8, STRUCT))):
                values += number(ThriftCursor(data_page).struct()[1, I32])
    if values < chunk.num_values:
        raise ValueError(f"it claims {chunk.num_values:,} rows or values for pages of {values:,}")
    if chunk.total_uncompressed_size > max(_MANY_BYTES, 2 * size):
        raise ValueError(f"it claims {chunk.total_uncompressed_size:,} bytes for pages of {size:,}")


def check_pandas_metadata(recorded: Any) -> None:
    """Check that what pandas recorded of a frame has the parts that are read, in their types."""

    def has(found: Any, **types: Any) -> bool:
        return isinstance(found, dict) and all(
            isinstance(found.get(key), type_) for key, type_ in types.items()
        )

    def is_column(found: Any) -> bool:
        return has(found, numpy_type=str | None, metadata=dict | None) and "name" in found

    def is_level(found: Any) -> bool:
        return isinstance(found, str) or (has(found, start=int, step=int) and "name" in found)

    if recorded and not (
        has(recorded, columns=list, index_columns=list, column_indexes=list | None)
        and all(map(is_column, recorded["columns"]))
        and all(map(is_level, recorded["index_columns"]))
        and all(is_column(x) and "numpy_type" in x for x in recorded.get("column_indexes") or ())
    ):
        raise ValueError("what pandas recorded there is incomplete")
