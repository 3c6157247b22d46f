"""Read what a Parquet file's footer says about its row groups: bounds, nulls and sizes."""

import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, lru_cache
from itertools import product
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from djoin.errors import DamagedFileError, InputError
from djoin.kernels.columns.arrays import physical_type
from djoin.kernels.columns.values import NULL
from djoin.kernels.keys.domains import kind_of_type
from djoin.messages import Message
from djoin.plan.scalar.pruning import ValueRange
from djoin.storage.arrow_schema import is_unnamed_index
from djoin.storage.parquet import consistency, writers
from djoin.storage.parquet.bounds import bound_of
from djoin.storage.parquet.column_mapping import declared_fields
from djoin.storage.parquet.legacy_calendar import first_sure_day
from djoin.storage.parquet.metadata import NULLS, TYPE, ChunkMetadata, file_metadata
from djoin.storage.paths.files import PARQUET_MAGIC, File
from djoin.storage.source import LEAVE_COLUMN_OUT

_ROWS_TO_JUDGE_CODES = 10_000  # With fewer, the dictionary itself takes much of the space.
_FEW_ENTRIES = 16  # The header of a dictionary's page could pass for so many.
_ALL_NULL = ValueRange(NULL, NULL, may_hold_nulls=True)

# The encodings of text that Arrow can read as a dictionary.
_DICTIONARY_OR_PLAIN = {"PLAIN", "PLAIN_DICTIONARY", "RLE_DICTIONARY", "RLE", "BIT_PACKED"}
_BYTES = ("BYTE_ARRAY", "FIXED_LEN_BYTE_ARRAY")

_ENCRYPTED_MAGIC = b"PARE"
_TRAILER = struct.Struct("<I4s")  # The footer's length, and the magic bytes.
_MOST_KEPT_CHUNKS = 1024  # A read asks for each several times, but a wide file has very many.
_TAIL_BYTES = 2**16  # Most footers take one request.
_LONGEST_LIST = 1_000_000  # Arrow's own limit.


class Footer:
    """The metadata of one Parquet file. Methods take a row group's number and a column's name.

    Parquet stores a nested column as several *leaf* columns. ``leaves`` has their numbers for each
    column of ``schema``, and ``int96`` names the columns that have a leaf of that type. ``enums``
    names the text columns that Arrow reads as bytes, and ``encrypted`` those that can't be read.
    ``text_lengths`` keeps what ``sizes`` has measured, by row group and leaf.

    ``metadata`` is pyarrow's view of the footer. Never ask it about a column chunk, since that
    aborts the process if the chunk is damaged or encrypted. Ask ``chunk``.

    Given a ``table_schema``, the columns have the names that the table has for them, and those that
    it has dropped are left out. ``declared`` then has each column's field in that schema.
    """

    def __init__(self, data: bytes, path: str, file_size: int, table_schema: bytes | None) -> None:
        self._data, self._path, self._file_size = data, path, file_size
        with _reporting_damage(path):
            self.stated = file_metadata(data)
            whole = pa.BufferReader(data + _TRAILER.pack(len(data), PARQUET_MAGIC))
            # Arrow allocates a list for the length that it claims, before it reads any item.
            reader = _reader(whole, thrift_container_size_limit=min(len(data), _LONGEST_LIST))
            self.metadata, paths = reader.metadata, reader.column_paths
            self.stored_leaves = list(map(self.metadata.schema.column, range(len(paths))))
            encrypted = consistency.check_file(self.stated, self.stored_leaves, paths)
            self.schema: pa.Schema = reader.schema_arrow
            names = {name: name for name in self.schema.names}
        self.groups = self.stated.groups
        self.leaves: dict[str, list[int]] = {}
        self.int96: set[str] = set()
        self.enums: set[str] = set()
        self.encrypted: set[str] = set()
        self.text_lengths: dict[tuple[int, int], float] = {}
        self._flat: dict[str, int] = {}  # The one leaf of each column that isn't nested.
        self._ranges: dict[tuple[int, str], ValueRange | None] = {}
        self._chunks: dict[tuple[int, int], ChunkMetadata] = {}
        self._table_schema = table_schema
        self.declared: dict[str, pa.Field] = {}
        if table_schema is not None:
            found = declared_fields(self.schema, pa.ipc.read_schema(pa.py_buffer(table_schema)))
            self.declared = {field.name: field for field in found.values()}
            names = {name: field.name for name, field in found.items()}
            self.schema = pa.schema([self.schema.field(x).with_name(names[x]) for x in names])
        # A path as text wouldn't do: "a.b" may be a column's name, or a field of the struct "a".
        for i, (stored_name, *inner) in enumerate(paths):
            if (name := names.get(stored_name)) is None:
                continue
            self.leaves.setdefault(name, []).append(i)
            leaf = self.stored_leaves[i]
            if i in encrypted:
                self.encrypted.add(name)
            if not inner and not leaf.max_repetition_level:
                self._flat[name] = i
            if (stored_as := leaf.physical_type) == "INT96":
                self.int96.add(name)
            elif stored_as == "BYTE_ARRAY" and name in self._flat and leaf.converted_type == "ENUM":
                self.enums.add(name)
        if self.enums:
            fields = [f.with_type(pa.string()) if f.name in self.enums else f for f in self.schema]
            self.schema = pa.schema(fields, self.schema.metadata)

    def __reduce__(self) -> tuple[Any, ...]:
        return Footer, (self._data, self._path, self._file_size, self._table_schema)

    @cached_property
    def noted(self) -> dict[bytes, bytes]:
        """The keys and values that the writer put in the footer."""
        return self.metadata.metadata or {}

    @cached_property
    def pandas_metadata(self) -> dict[str, Any]:
        """What pandas recorded of the frame that it wrote, which is empty for other writers."""
        with _reporting_damage(self._path):
            recorded = self.schema.pandas_metadata or {}
            consistency.check_pandas_metadata(recorded)
        return recorded

    @cached_property
    def range_index(self) -> dict[str, Any]:
        """The ``name``, ``start`` and ``step`` that pandas stores in place of a ``RangeIndex``."""
        described = self.pandas_metadata.get("index_columns", ())
        return next((level for level in described if isinstance(level, dict)), {})

    def reader(self, stream: Any, **options: Any) -> pq.ParquetReader:
        """Return Arrow's reader for the open file, which takes columns by their leaves."""
        return _reader(stream, metadata=self.metadata, **options)

    def chunk(self, group: int, leaf: int) -> ChunkMetadata:
        """Return the description of a leaf in a row group. Raise if it is damaged or encrypted."""
        if (known := self._chunks.get((group, leaf))) is not None:
            return known
        stored = self.groups[group].chunks[leaf]
        if stored[TYPE] is None:
            name = self.stored_leaves[leaf].path
            cause = f"Column {name!r} of {self._path} is encrypted, and djoin can't decrypt it."
            raise InputError(Message(cause, LEAVE_COLUMN_OUT))
        chunk = ChunkMetadata(stored)
        try:
            consistency.check_chunk(chunk, self.stored_leaves[leaf], self._file_size)
        except ValueError as error:
            raise _damaged(self._path, error) from error
        if len(self._chunks) >= _MOST_KEPT_CHUNKS:
            self._chunks.clear()
        self._chunks[group, leaf] = chunk
        return chunk

    def ranges_to_read(self, groups: Sequence[int], names: Sequence[str]) -> list[range]:
        """Return where some columns' chunks lie. Raise unless it is safe to read their pages."""
        leaves, ranges = [leaf for name in names for leaf in self.leaves[name]], []
        with _reporting_damage(self._path):
            for i, leaf in product(groups, leaves):
                consistency.check_levels(chunk := self.chunk(i, leaf), self.stored_leaves[leaf])
                ranges.append(chunk.byte_range)
        return ranges

    def check_every_chunk(self) -> None:
        """Raise if any chunk is encrypted or damaged, even in statistics that djoin ignores."""
        with _reporting_damage(self._path):
            for i, leaf in product(range(len(self.groups)), range(len(self.stored_leaves))):
                chunk = self.chunk(i, leaf)
                consistency.check_levels(chunk, self.stored_leaves[leaf])
                consistency.check_statistics(chunk, self.stored_leaves[leaf])

    def counts_rows(self, name: str | None) -> bool:
        """Return whether a name stands for the file's ``RangeIndex``, which isn't stored."""
        if name in self.leaves or (name is not None and self._table_schema is not None):
            return False  # A Delta or Iceberg table has only columns, whatever their names.
        return name in (None, self.range_index.get("name")) or is_unnamed_index(name)

    def may_hold_nulls(self, name: str) -> bool:
        """Return False only if the schema or the statistics rule nulls out."""
        if name not in self.leaves:
            return not self.counts_rows(name) and any(group.num_rows for group in self.groups)
        leaf = self._flat.get(name)
        counts = (
            None if leaf is None else x.chunks[leaf][NULLS] for x in self.groups if x.num_rows
        )
        counted = all(stored == b"\0" for stored in counts)
        return not counted and bool(self.schema.field(name).nullable)

    def has_nulls(self, name: str) -> bool:
        """Return True only if the statistics of a flat column count a null."""
        leaf = self._flat.get(name)
        counts = () if leaf is None else (group.chunks[leaf][NULLS] for group in self.groups)
        return any(stored not in (None, b"\0") for stored in counts)

    def bounds(self, group: int, name: str) -> tuple[Any, Any, bool] | None:
        """Return a row group's ``value_range`` as a range of keys, in which nulls sort last.

        So the upper bound is ``NULL`` if any nulls are counted. The third item says whether there
        may be nulls all the same: the count may be missing, and it leaves out NaN.
        """
        found = self.value_range(group, name)
        if found is None or found.low is NULL:
            return found and (NULL, NULL, False)
        stored = self.groups[group].chunks[self._flat[name]][NULLS]
        nulls = None if stored is None else stored != b"\0"
        is_float = isinstance(found.low, float)
        return found.low, NULL if nulls else found.high, nulls is None or is_float

    def value_range(self, group: int, name: str) -> ValueRange | None:
        """Return the range of a column's values in a row group, or None if it is unknown.

        This alone decides which statistics can be trusted. A writer may shorten or round the
        bounds, so they needn't be values of the column.
        """
        if (group, name) not in self._ranges:
            self._ranges[group, name] = self._value_range(group, name)
        return self._ranges[group, name]

    def _value_range(self, group: int, name: str) -> ValueRange | None:
        if name not in self.leaves:
            return None if self.counts_rows(name) else _ALL_NULL
        if (leaf := self._flat.get(name)) is None or name in self.encrypted:
            return None
        chunk, rows = self.chunk(group, leaf), self.groups[group].num_rows
        nulls, bounds, legacy_bounds = chunk.statistics
        levels = chunk.size_statistics.definition_levels
        if nulls is not None and (
            not 0 <= nulls <= rows or (levels and levels[-1] != rows - nulls)
        ):
            return None
        if nulls and not self.stored_leaves[leaf].max_definition_level:
            return None
        if None in bounds and None in legacy_bounds:
            return _ALL_NULL if nulls == rows else None
        type_ = self.schema.field(name).type
        type_ = physical_type(type_.value_type if pa.types.is_dictionary(type_) else type_)
        stated_twice = (
            pair for pair in zip(bounds, legacy_bounds, strict=True) if None not in pair
        )
        if nulls == rows or any(new != old for new, old in stated_twice):
            return None
        ends = legacy_bounds if self.stated.type_orders is None else bounds
        if not self._is_ordered_as_its_type(leaf, type_):
            return None
        declared = self.declared.get(name)
        if declared and kind_of_type(physical_type(declared.type)) != kind_of_type(type_):
            return None  # Such as dates in a column that has been widened to timestamps.
        low, high = (bound_of(end, self.stored_leaves[leaf].physical_type, type_) for end in ends)
        if low is NULL or high is NULL or low > high:
            return None
        day = first_sure_day(self.noted, type_, is_int96=False)
        if day and low.timetuple()[:3] < day.timetuple()[:3]:
            return None
        return ValueRange(low, high, nulls != 0 or isinstance(low, float))

    def distinct(self, group: int, name: str) -> int | None:
        """Estimate a column's distinct values in a row group, if they are few.

        A dictionary's codes take as many bits as its number of entries needs.
        """
        rows = self.groups[group].num_rows
        if name not in self.leaves or name in self.encrypted or rows < _ROWS_TO_JUDGE_CODES:
            return None
        bits = 8 * self.stored_bytes(group, name) / rows
        chunk = self.chunk(group, self.leaves[name][0])
        if not chunk.has_dictionary_page or bits >= 12:
            return None
        # Runs of equal values take fewer bits, but the dictionary still has a few bytes for each.
        is_text = self.stored_leaves[self.leaves[name][0]].physical_type in _BYTES
        longest = max(len(end or b"") for end in chunk.statistics.bounds) if is_text else 0
        entries = (chunk.data_page_offset - chunk.byte_range.start) // (4 + longest)
        if bits < 1:
            return entries if is_text and longest and entries > _FEW_ENTRIES else None
        return max(int(2 ** round(bits)), entries if entries > _FEW_ENTRIES else 0)

    def is_low_cardinality(self, groups: Sequence[int], name: str) -> bool:
        """Return whether a column is text with few distinct values in these row groups.

        The sign is that it is stored in under two bytes a row, without a delta encoding.
        """
        if self.schema.field(name).type not in (pa.string(), pa.large_string(), pa.string_view()):
            return False
        chunks = [self.chunk(i, self.leaves[name][0]) for i in groups]
        rows = sum(self.groups[i].num_rows for i in groups)
        return sum(chunk.total_uncompressed_size for chunk in chunks) < 2 * rows and all(
            _DICTIONARY_OR_PLAIN.issuperset(chunk.encodings) for chunk in chunks
        )

    def is_delta_categorical(self, groups: Sequence[int], name: str) -> bool:
        """Return whether a column is a categorical that Arrow can read only as large text."""
        if not pa.types.is_dictionary(self.schema.field(name).type):
            return False
        chunks = (self.chunk(i, self.leaves[name][0]) for i in groups)
        return any(x.startswith("DELTA") for chunk in chunks for x in chunk.encodings)

    def stored_bytes(self, group: int, name: str) -> int:
        """Return a column's encoded size in a row group, before compression."""
        chunks = (self.chunk(group, leaf) for leaf in self.leaves.get(name, ()))
        return sum(chunk.total_uncompressed_size for chunk in chunks)

    def is_nested(self, name: str) -> bool:
        return name not in self._flat

    def _is_ordered_as_its_type(self, leaf: int, type_: pa.DataType) -> bool:
        """Return whether the writer chose a column's bounds by the order of its values.

        The format first compared everything as signed. That is wrong for bytes and unsigned
        integers, whose bounds count only in a file that declares its column orders.
        """
        stored_as, orders = self.stored_leaves[leaf].physical_type, self.stated.type_orders
        if stored_as == "INT96" or (orders is not None and not orders[leaf]):
            return False
        if stored_as not in _BYTES and not pa.types.is_unsigned_integer(type_):
            return True
        is_decimal = pa.types.is_decimal(type_)
        return orders is not None and not writers.misorders(self.stated.writer, is_decimal)


def _reader(stream: Any, **options: Any) -> pq.ParquetReader:
    reader = pq.ParquetReader()
    reader.open(stream, arrow_extensions_enabled=True, **options)
    return reader


@contextmanager
def _reporting_damage(path: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except LookupError as error:
        raise _damaged(path, "it lacks a part that it must have") from error
    except (pa.ArrowException, OSError, ValueError) as error:
        raise _damaged(path, error) from error


def _damaged(path: str, cause: object) -> DamagedFileError:
    return DamagedFileError(f"{path} is damaged in its footer: {str(cause).strip().rstrip('.')}.")


def _stored_footer(stream: Any, size: int) -> bytes:
    stream.seek(max(0, size - _TAIL_BYTES))
    tail = bytes(stream.read(min(size, _TAIL_BYTES)))
    length, magic = _TRAILER.unpack(tail[-_TRAILER.size :].rjust(_TRAILER.size))
    if magic == _ENCRYPTED_MAGIC:
        raise ValueError("it is encrypted, and djoin can't decrypt it.")
    if magic != PARQUET_MAGIC or (length := length + _TRAILER.size) > size:
        raise ValueError("it doesn't end as Parquet does. It is cut short, or of another format.")
    if length > len(tail):
        stream.seek(size - length)
        tail = stream.read(length - len(tail)) + tail
    return tail[-length : -_TRAILER.size]


def read_footer(stream: Any, path: str, size: int, table_schema: bytes | None = None) -> Footer:
    """Read and check the footer of an open file of ``size`` bytes, whose name is ``path``."""
    footer = Footer(_stored_footer(stream, size), path, size, table_schema)
    with _reporting_damage(path):
        consistency.check_large_claims(footer.stated, stream, size)
    return footer


@lru_cache(maxsize=256)
def footer_of(file: File) -> Footer:
    """Read a file's footer. It is cached, since every fragment of the file needs it again."""
    try:
        with file.open() as stream:
            return read_footer(stream, file.path, file.size, file.table_schema)
    except InputError:
        raise
    except (pa.ArrowException, OSError, ValueError) as error:
        raise InputError(f"Can't read {file.path} as Parquet: {error}") from error
