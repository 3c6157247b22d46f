"""What a footer says of its row groups and their column chunks, read without pyarrow.

pyarrow aborts the process when Python asks it about a chunk that is damaged or encrypted, so djoin
never does. A footer may describe many thousands of chunks. One regular expression finds the fields
of those that are laid out as usual, and they are decoded only for the chunks that are looked at.

The ids of the fields are those of the format's ``parquet.thrift``.
"""

import re
from functools import cache, lru_cache
from typing import Any, NamedTuple, TypeAlias

from djoin.storage.parquet.thrift import (
    BINARY,
    FALSE,
    I32,
    I64,
    INTEGER,
    LIST,
    SHORT_BINARY,
    STRUCT,
    TRUE,
    ThriftCursor,
    binary,
    header_of,
    number,
    numbers,
)

# The fields of a chunk as they are stored, with None for each that is absent: a match or a tuple.
StoredChunk: TypeAlias = Any
# Their positions, as groups of the match. All are None in a chunk that is encrypted.
TYPE, _ENCODINGS, PATH, _CODEC, VALUES, SIZE, STORED_SIZE = range(1, 8)
DATA_OFFSET, DICTIONARY_OFFSET, _STATISTICS, NULLS, _SIZE_STATISTICS = range(8, 13)

# The names of the format's numbers.
TYPES = (
    *("BOOLEAN", "INT32", "INT64", "INT96", "FLOAT", "DOUBLE"),
    *("BYTE_ARRAY", "FIXED_LEN_BYTE_ARRAY"),
)
_CODEC_NAMES = dict(
    enumerate(["UNCOMPRESSED", "SNAPPY", "GZIP", "LZO", "BROTLI", "LZ4", "ZSTD", "LZ4_RAW"])
)
_ENCODING_NAMES = {
    0: "PLAIN",
    2: "PLAIN_DICTIONARY",
    3: "RLE",
    4: "BIT_PACKED",
    5: "DELTA_BINARY_PACKED",
    6: "DELTA_LENGTH_BYTE_ARRAY",
    7: "DELTA_BYTE_ARRAY",
    8: "RLE_DICTIONARY",
    9: "BYTE_STREAM_SPLIT",
}
_TYPE_ORDER = b"\x1c\x00\x00"  # The column order by which values compare as their type's do.
_USUAL_REPETITION = re.compile(rb"(?:\x15[\x00-\x7f]\x25|\x35)[\x00\x02\x04]")
_NO_FIELDS = b"\x00"


class RowGroupMetadata(NamedTuple):
    """A row group's number of rows, and its chunk of each leaf column."""

    num_rows: int
    chunks: list[StoredChunk]


class FileMetadata(NamedTuple):
    """A file's number of rows, its row groups, and the name of the program that wrote it.

    ``type_orders`` says for each leaf whether its bounds follow the order of its type. It is None
    if the file declares no column orders.
    """

    num_rows: int
    groups: list[RowGroupMetadata]
    writer: str
    type_orders: list[bool] | None


class ChunkStatistics(NamedTuple):
    """A chunk's count of nulls, and its lowest and highest value as bytes, or None for each.

    The format first had only ``legacy_bounds``, for which everything was compared as signed.
    """

    nulls: int | None
    bounds: tuple[bytes | None, ...]
    legacy_bounds: tuple[bytes | None, ...]


class SizeStatistics(NamedTuple):
    """The total length of a chunk's text, and its number of values at each level."""

    text_bytes: int | None
    repetition_levels: list[int]
    definition_levels: list[int]


class ChunkMetadata:
    """The description of one leaf column in one row group, under the format's names."""

    def __init__(self, stored: StoredChunk) -> None:
        self._stored = stored
        self.num_values = number(stored[VALUES])
        self.compression = _CODEC_NAMES.get(number(stored[_CODEC]), "UNKNOWN")
        self.encodings = _encodings(stored[_ENCODINGS])
        self.total_uncompressed_size = number(stored[SIZE])
        self.total_compressed_size = number(stored[STORED_SIZE])
        self.data_page_offset = start = number(stored[DATA_OFFSET])
        self.has_dictionary_page = stored[DICTIONARY_OFFSET] is not None
        if self.has_dictionary_page and 0 < (offset := number(stored[DICTIONARY_OFFSET])) < start:
            start = offset  # Some writers give 0 for none.
        self.byte_range = range(start, start + self.total_compressed_size)

    @property
    def statistics(self) -> ChunkStatistics:
        found = ThriftCursor(self._stored[_STATISTICS] or _NO_FIELDS).struct()
        ends = [binary(x) if (x := found.get((id_, BINARY))) else None for id_ in (6, 5, 2, 1)]
        nulls = found.get((3, I64))
        return ChunkStatistics(number(nulls) if nulls else None, (*ends[:2],), (*ends[2:],))

    @property
    def size_statistics(self) -> SizeStatistics:
        return _size_statistics(self._stored[_SIZE_STATISTICS] or _NO_FIELDS)


def file_metadata(footer: bytes) -> FileMetadata:
    """Read a footer. Raise ``ValueError``, ``IndexError`` or ``KeyError`` if it is malformed."""
    cursor, groups, orders, rest = ThriftCursor(footer), [], None, {}
    for field in cursor.fields():
        if field == (2, LIST):
            _check_repetitions(cursor)
        elif field == (4, LIST):
            groups = [_row_group(cursor) for _ in range(cursor.list_of(STRUCT))]
        elif field == (7, LIST):
            orders = [cursor.take(STRUCT) == _TYPE_ORDER for _ in range(cursor.list_of(STRUCT))]
        else:
            rest[field] = cursor.take(field[1])
    writer = binary(rest.get((6, BINARY), b"\0")).decode(errors="replace")
    return FileMetadata(number(rest[3, I64]), groups, writer, orders)


def dotted_path(chunk: StoredChunk) -> bytes:
    """Return the names that lead to a chunk's column, with points between them."""
    cursor = ThriftCursor(chunk[PATH])
    return b".".join(binary(cursor.take(BINARY)) for _ in range(cursor.list_of(BINARY)))


def _check_repetitions(cursor: ThriftCursor) -> None:
    """Read past the schema. Raise unless each of its fields is required, optional or repeated.

    Arrow takes any other for required, and then reads the marks of nulls as values.
    """
    for i in range(cursor.list_of(STRUCT)):
        element = cursor.take(STRUCT)
        is_known = not i or _USUAL_REPETITION.match(element)  # The root needs none.
        if not (is_known or number(ThriftCursor(element).struct()[3, I32]) in range(3)):
            raise ValueError("a column is neither required, optional nor repeated")


def _row_group(cursor: ThriftCursor) -> RowGroupMetadata:
    chunks, rest, match, data = [], {}, _usual_chunk().match, cursor.data
    for field in cursor.fields():
        if field != (1, LIST):
            rest[field] = cursor.take(field[1])
            continue
        for _ in range(cursor.list_of(STRUCT)):
            if found := match(data, cursor.at):
                cursor.at = found.end()
            chunks.append(found or _any_chunk(cursor))
    return RowGroupMetadata(number(rest[3, I64]), chunks)


def _any_chunk(cursor: ThriftCursor) -> StoredChunk:
    """Read a chunk field by field, and return what a match of ``_usual_chunk`` would hold."""
    found, is_encrypted = {}, False
    for field in cursor.fields():
        is_encrypted |= field == (8, STRUCT)
        if field == (3, STRUCT):
            found = cursor.struct()
        else:
            cursor.take(field[1])
    if is_encrypted:
        return (None,) * (_SIZE_STATISTICS + 1)
    statistics = found.get((12, STRUCT))
    stored = (
        None,
        *(found[1, I32], found[2, LIST], found.get((3, LIST), b"\x08"), found[4, I32]),
        *(found[5, I64], found[6, I64], found[7, I64], found[9, I64], found.get((11, I64))),
        *(statistics, ThriftCursor(statistics or _NO_FIELDS).struct().get((3, I64))),
        found.get((16, STRUCT)),
    )
    # These are decoded later, when it would be too late to find that their items aren't numbers.
    _encodings(stored[_ENCODINGS])
    _size_statistics(stored[_SIZE_STATISTICS] or _NO_FIELDS)
    return stored


@cache
def _usual_chunk() -> re.Pattern[bytes]:
    """Return a pattern for a ``ColumnChunk`` as common writers store it, with short bounds."""

    def list_of(type_: int, item: bytes) -> bytes:
        lists = (rb"\x%x%x%b" % (n, type_, item * n) for n in range(8))
        return b"(?:%b)" % b"|".join(lists)

    pattern = rb"""
        \x26 %(int)b \x1c                                 # An offset, and then the ColumnMetaData
        \x15 (%(int)b) \x19 (%(i32s)b)                    # 1: type, 2: encodings
        \x19 (\x18 %(bytes)b | %(names)b (?: (?!\x15) %(bytes)b ){2,14})  # 3: path
        \x15 (%(int)b)                                    # 4: codec
        \x16 (%(int)b) \x16 (%(int)b) \x16 (%(int)b)      # 5: values, 6 and 7: sizes
        \x26 (%(int)b) (?: \x26 (%(int)b) | (?![\x16\x26]) )  # 9 and 11: the offsets of pages
        (?: (?(9)\x1c|\x3c) (                             # 12: statistics
            (?: \x18 %(bytes)b \x18 %(bytes)b \x16 | \x36 ) (%(int)b)
            (?: [\x18\x28] %(bytes)b | %(flag)b | %(i64)b %(int)b )* \x00
        ) | (?! (?(9)\x1c|\x3c) ) )
        (?: %(list)b %(structs)b (?: \x15 %(int)b \x15 %(int)b \x15 %(int)b \x00 )* | )  # 13
        (?: %(i64)b %(int)b (?: \x15 %(int)b | ) | )      # 14 and 15: where its Bloom filter is
        (?: %(struct)b ( (?: \x16 %(int)b | ) (?: %(list)b %(i64s)b )* \x00 ) | )  # 16: more sizes
        \x00 (?: %(number)b %(int)b )* \x00               # Where the indexes of its pages are
    """
    parts = {
        b"int": b"(?:%b)" % INTEGER,
        b"bytes": SHORT_BINARY,
        b"i32s": list_of(I32, rb"[\x00-\x7f]"),
        b"i64s": list_of(I64, INTEGER),
        # The first byte of a list of up to 14 items, or of a field.
        b"names": rb"(?![\x18\xf8])" + header_of(BINARY),
        b"structs": rb"(?!\xfc)" + header_of(STRUCT),
        b"flag": header_of(TRUE, FALSE),
        b"i64": header_of(I64),
        b"number": header_of(I32, I64),
        b"list": header_of(LIST),
        b"struct": header_of(STRUCT),
    }
    return re.compile(pattern % parts, re.DOTALL | re.VERBOSE)


@lru_cache(maxsize=64)
def _encodings(stored: bytes) -> frozenset[str]:
    return frozenset(_ENCODING_NAMES.get(x, "UNKNOWN") for x in numbers(stored))


@lru_cache(maxsize=64)
def _size_statistics(stored: bytes) -> SizeStatistics:
    found = ThriftCursor(stored).struct()
    text, levels = found.get((1, I64)), (found.get((id_, LIST), b"\0") for id_ in (2, 3))
    return SizeStatistics(number(text) if text else None, *map(numbers, levels))
