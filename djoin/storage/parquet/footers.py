"""Read what a Parquet file's footer says about its row groups: bounds, nulls and sizes."""

import re
import uuid
from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from djoin.errors import InputError
from djoin.kernels.columns.arrays import physical_type
from djoin.kernels.columns.values import NULL, kind_of, plain
from djoin.kernels.keys.domains import kind_of_type
from djoin.plan.pruning import ValueRange
from djoin.storage.arrow_schema import is_unnamed_index
from djoin.storage.files import File
from djoin.storage.parquet.column_mapping import declared_fields
from djoin.storage.parquet.legacy_calendar import first_sure_day

_ROWS_TO_JUDGE_CODES = 10_000  # With fewer, the dictionary itself takes much of the space.
_ALL_NULL = ValueRange(NULL, NULL, may_hold_nulls=True)

# The encodings of text that Arrow can read as a dictionary.
_DICTIONARY_OR_PLAIN = {"PLAIN", "PLAIN_DICTIONARY", "RLE_DICTIONARY", "RLE", "BIT_PACKED"}
_BYTES = ("BYTE_ARRAY", "FIXED_LEN_BYTE_ARRAY")

# Writers that compared bytes and unsigned integers as signed: parquet-mr before 1.10 and
# parquet-cpp before 1.3. parquet-cpp, as Arrow called itself before 4.0, also misordered decimals.
_SIGNED_WRITERS = re.compile(
    r"parquet-mr(?! version (1\.\d\d|[2-9]))|parquet-cpp version 1\.[0-2]\."
)
_DECIMAL_MISORDERING_WRITER = "parquet-cpp version"

# In Thrift's compact encoding, the header of a list that is the next field of its struct.
_NEXT_FIELD_IS_A_LIST = b"\x19"


class Footer:
    """The metadata of one Parquet file. Methods take a row group's number and a column's name.

    Parquet stores a nested column as several *leaf* columns. ``leaves`` has their numbers for each
    column of ``schema``, and ``int96`` names the columns that have a leaf of that type. ``enums``
    names the text columns that Arrow reads as bytes. ``text_lengths`` keeps what ``sizes`` has
    measured, by row group and leaf.

    Given a ``table_schema``, the columns have the names that the table has for them, and those that
    it has dropped are left out. ``declared`` then has each column's field in that schema.
    """

    def __init__(self, reader: pq.ParquetReader, table_schema: bytes | None = None) -> None:
        self.metadata = metadata = reader.metadata
        self.groups = [metadata.row_group(i) for i in range(metadata.num_row_groups)]
        self.schema: pa.Schema = reader.schema_arrow
        self.leaves: dict[str, list[int]] = {}
        self.int96: set[str] = set()
        self.enums: set[str] = set()
        self.text_lengths: dict[tuple[int, int], float] = {}
        self._flat: dict[str, int] = {}  # The one leaf of each column that isn't nested.
        self._table_schema = table_schema
        self.declared: dict[str, pa.Field] = {}
        stored, names = metadata.schema, {name: name for name in self.schema.names}
        if table_schema is not None:
            found = declared_fields(self.schema, pa.ipc.read_schema(pa.py_buffer(table_schema)))
            self.declared = {field.name: field for field in found.values()}
            names = {name: field.name for name, field in found.items()}
            self.schema = pa.schema([self.schema.field(x).with_name(names[x]) for x in names])
        # A path as text wouldn't do: "a.b" may be a column's name, or a field of the struct "a".
        for i, (stored_name, *inner) in enumerate(reader.column_paths):
            if (name := names.get(stored_name)) is None:
                continue
            self.leaves.setdefault(name, []).append(i)
            leaf = stored.column(i)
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
        return _footer_from, (self.metadata, self._table_schema)

    @cached_property
    def noted(self) -> dict[bytes, bytes]:
        """The keys and values that the writer put in the footer."""
        return self.metadata.metadata or {}

    @cached_property
    def pandas_metadata(self) -> dict[str, Any]:
        """What pandas recorded of the frame that it wrote, which is empty for other writers."""
        return self.schema.pandas_metadata or {}

    @cached_property
    def range_index(self) -> dict[str, Any]:
        """The ``name``, ``start`` and ``step`` that pandas stores in place of a ``RangeIndex``."""
        described = self.pandas_metadata.get("index_columns", ())
        return next((level for level in described if isinstance(level, dict)), {})

    def reader(self, stream: Any, **options: Any) -> pq.ParquetReader:
        """Return Arrow's reader for the open file, which takes columns by their leaves."""
        return _reader(stream, metadata=self.metadata, **options)

    def counts_rows(self, name: str | None) -> bool:
        """Return whether a name stands for the file's ``RangeIndex``, which isn't stored."""
        if name in self.leaves or (name is not None and self._table_schema is not None):
            return False  # A Delta or Iceberg table has only columns, whatever their names.
        return name in (None, self.range_index.get("name")) or is_unnamed_index(name)

    def may_hold_nulls(self, name: str) -> bool:
        """Return False only if the schema or the statistics rule nulls out."""
        if name not in self.leaves:
            return not self.counts_rows(name) and any(group.num_rows for group in self.groups)
        found = (self._statistics(i, name) for i, group in enumerate(self.groups) if group.num_rows)
        counted = all(s is not None and s.has_null_count and not s.null_count for s in found)
        return not counted and bool(self.schema.field(name).nullable)

    def bounds(self, group: int, name: str) -> tuple[Any, Any, bool] | None:
        """Return a row group's ``value_range`` as a range of keys, in which nulls sort last.

        So the upper bound is ``NULL`` if any nulls are counted. The third item says whether there
        may be nulls all the same: the count may be missing, and it leaves out NaN.
        """
        found = self.value_range(group, name)
        if found is None or found.low is NULL:
            return found and (NULL, NULL, False)
        nulls = self._statistics(group, name).null_count
        is_float = isinstance(found.low, float)
        return found.low, NULL if nulls else found.high, nulls is None or is_float

    def value_range(self, group: int, name: str) -> ValueRange | None:
        """Return the range of a column's values in a row group, or None if it is unknown.

        This alone decides which statistics can be trusted. A writer may shorten or round the
        bounds, so they needn't be values of the column.
        """
        if name not in self.leaves:
            return None if self.counts_rows(name) else _ALL_NULL
        found, rows = self._statistics(group, name), self.groups[group].num_rows
        if found is None:
            return None
        nulls = found.null_count if found.has_null_count else None
        if nulls is not None and not 0 <= nulls <= rows:
            return None
        if not found.has_min_max:
            return _ALL_NULL if nulls == rows else None
        type_ = self.schema.field(name).type
        type_ = physical_type(type_.value_type if pa.types.is_dictionary(type_) else type_)
        if nulls == rows or not self._is_ordered_as_its_type(found, type_):
            return None
        declared = self.declared.get(name)
        if declared and kind_of_type(physical_type(declared.type)) != kind_of_type(type_):
            return None  # Such as dates in a column that has been widened to timestamps.
        low, high = _lowest_and_highest(found, type_)
        if low is NULL or high is NULL or low > high:
            return None
        day = first_sure_day(self.noted, type_, is_int96=False)
        if day and found.min.timetuple()[:3] < day.timetuple()[:3]:
            return None
        return ValueRange(low, high, nulls != 0 or isinstance(low, float))

    def distinct(self, group: int, name: str) -> int | None:
        """Estimate a column's distinct values in a row group, if they are few.

        A dictionary's codes take as many bits as its number of entries needs.
        """
        rows = self.groups[group].num_rows
        if name not in self.leaves or rows < _ROWS_TO_JUDGE_CODES:
            return None
        bits = 8 * self.stored_bytes(group, name) / rows
        has_codes = self.groups[group].column(self.leaves[name][0]).has_dictionary_page
        # Under one bit, the values come in runs, which hide their number.
        return int(2 ** round(bits)) if has_codes and 1 <= bits < 12 else None

    def is_low_cardinality(self, groups: Sequence[int], name: str) -> bool:
        """Return whether a column is text with few distinct values in these row groups.

        The sign is that it is stored in under two bytes a row, without a delta encoding.
        """
        if self.schema.field(name).type not in (pa.string(), pa.large_string()):
            return False
        chunks = [self.groups[i].column(self.leaves[name][0]) for i in groups]
        rows = sum(self.groups[i].num_rows for i in groups)
        return sum(chunk.total_uncompressed_size for chunk in chunks) < 2 * rows and all(
            _DICTIONARY_OR_PLAIN.issuperset(chunk.encodings) for chunk in chunks
        )

    def is_delta_categorical(self, groups: Sequence[int], name: str) -> bool:
        """Return whether a column is a categorical that Arrow can read only as large text."""
        if not pa.types.is_dictionary(self.schema.field(name).type):
            return False
        chunks = (self.groups[i].column(self.leaves[name][0]) for i in groups)
        return any(x.startswith("DELTA") for chunk in chunks for x in chunk.encodings)

    def stored_bytes(self, group: int, name: str) -> int:
        """Return a column's encoded size in a row group, before compression."""
        chunks = map(self.groups[group].column, self.leaves.get(name, ()))
        return sum(chunk.total_uncompressed_size for chunk in chunks)

    def is_nested(self, name: str) -> bool:
        return name not in self._flat

    def serialized(self) -> bytes:
        """Return the metadata as it is stored, for the fields that pyarrow doesn't show."""
        sink = pa.BufferOutputStream()
        self.metadata.write_metadata_file(sink)
        return bytes(sink.getvalue())

    def _statistics(self, group: int, name: str) -> Any:
        """Return a column's statistics in a row group, or None if it has none or is nested."""
        leaf = self._flat.get(name)
        return None if leaf is None else self.groups[group].column(leaf).statistics

    def _is_ordered_as_its_type(self, found: Any, type_: pa.DataType) -> bool:
        """Return whether the writer chose a column's bounds by the order of its values.

        The format first compared everything as signed. That is wrong for bytes and unsigned
        integers, whose bounds count only in a file that declares its column orders.
        """
        if found.physical_type == "INT96":
            return False
        if found.physical_type not in _BYTES and not pa.types.is_unsigned_integer(type_):
            return True
        writer = self.metadata.created_by or ""
        if pa.types.is_decimal(type_) and writer.startswith(_DECIMAL_MISORDERING_WRITER):
            return False
        return not _SIGNED_WRITERS.match(writer) and self._declares_column_orders

    @cached_property
    def _declares_column_orders(self) -> bool:
        # pyarrow doesn't show column_orders. In the footer's bytes it follows the writer's name.
        writer = (self.metadata.created_by or "").encode()
        after = self.serialized().rpartition(writer)[2] if writer else b""
        return after.startswith(_NEXT_FIELD_IS_A_LIST)


def _reader(stream: Any, **options: Any) -> pq.ParquetReader:
    reader = pq.ParquetReader()
    reader.open(stream, arrow_extensions_enabled=True, **options)
    return reader


def _footer_from(metadata: pq.FileMetaData, table_schema: bytes | None) -> Footer:
    return Footer(_reader(pa.BufferReader(b""), metadata=metadata), table_schema)


def _lowest_and_highest(found: Any, type_: pa.DataType) -> tuple[Any, Any]:
    """Return the statistics' bounds as plain values of the type, with ``NULL`` where that fails."""
    kind = "bytes" if pa.types.is_fixed_size_binary(type_) else kind_of_type(type_)
    try:
        if kind == "text":
            return found.min_raw.decode(), found.max_raw.decode()
        if kind == "UUID":
            return uuid.UUID(bytes=found.min_raw), uuid.UUID(bytes=found.max_raw)
        low, high = plain(found.min), plain(found.max)
    except (ValueError, OverflowError):  # Text cut inside a character, or a far-off date.
        return NULL, NULL
    # Durations, periods and 16-bit floats come back as they are stored, and times without their
    # nanoseconds.
    is_exact = kind_of(low) == kind and type_ != pa.time64("ns")
    return (low, high) if is_exact else (NULL, NULL)


@lru_cache(maxsize=256)
def footer_of(file: File) -> Footer:
    """Read a file's footer. It is cached, since every fragment of the file needs it again."""
    try:
        with file.open() as stream:
            return Footer(_reader(stream), file.table_schema)
    except InputError:
        raise
    except (pa.ArrowException, OSError, ValueError) as error:
        raise InputError(f"Can't read {file.path} as Parquet: {error}") from error
