"""Read what a Parquet file's footer says about its row groups: bounds, nulls and sizes."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from djoin.errors import InputError
from djoin.kernels.columns.values import NULL, plain
from djoin.storage.files import File

_SAMPLED_GROUPS = 16


class Footer:
    """The metadata of one Parquet file. Methods take a row group's number and a column's name."""

    def __init__(self, metadata: pq.FileMetaData) -> None:
        self.metadata = metadata
        self.schema: pa.Schema = metadata.schema.to_arrow_schema()
        self.groups = [metadata.row_group(i) for i in range(metadata.num_row_groups)]
        self._paths = [metadata.schema.column(i).path for i in range(metadata.num_columns)]

    def __reduce__(self) -> tuple[Any, ...]:
        return Footer, (self.metadata,)

    def statistics(self, group: int, name: str) -> Any:
        """Return a column's statistics in a row group, or None if it has none or is nested."""
        if name not in self._paths:
            return None
        return self.groups[group].column(self._paths.index(name)).statistics

    def may_hold_nulls(self, name: str) -> bool:
        """Return False only if the schema or the statistics rule nulls out."""
        if not self.schema.field(name).nullable:
            return False
        found = (self.statistics(i, name) for i, group in enumerate(self.groups) if group.num_rows)
        return any(s is None or not s.has_null_count or s.null_count for s in found)

    def bounds(self, group: int, name: str) -> tuple[Any, Any, bool] | None:
        """Return a column's lowest and highest value in a row group, or None if unknown.

        Nulls sort last, so the highest is ``NULL`` if any are counted. The third item says whether
        there may be nulls all the same: the count may be missing, and it leaves out NaN.
        """
        found = self.statistics(group, name)
        if found is None:
            return None
        nulls = found.null_count if found.has_null_count else None
        if nulls == self.groups[group].num_rows:
            return NULL, NULL, False
        if not found.has_min_max:
            return None
        try:
            low, high = plain(found.min), plain(found.max)
        except (ValueError, OverflowError):  # Text cut inside a character, or a far-off date.
            return None
        type_ = self.schema.field(name).type
        if low is NULL or high is NULL or type_ == pa.float16() or pa.types.is_duration(type_):
            return None  # These types' statistics don't come back as their values.
        return low, NULL if nulls else high, nulls is None or isinstance(low, float)

    def is_low_cardinality(self, groups: range, name: str) -> bool:
        """Return whether a column is text with few distinct values in these row groups.

        The sign is that it is stored in under two bytes a row, which only a dictionary achieves.
        """
        rows = sum(self.groups[i].num_rows for i in groups)
        is_text = self.schema.field(name).type in (pa.string(), pa.large_string())
        return is_text and sum(self.stored_bytes(i, name) for i in groups) < 2 * rows

    def stored_bytes(self, group: int, name: str) -> int:
        """Return a column's encoded size in a row group, before compression."""
        chunks = (
            self.groups[group].column(i)
            for i, path in enumerate(self._paths)
            if path == name or path.startswith(f"{name}.")
        )
        return sum(chunk.total_uncompressed_size for chunk in chunks)


@lru_cache(maxsize=256)
def footer_of(file: File) -> Footer:
    """Read a file's footer. It is cached, since every fragment of the file needs it again."""
    try:
        with file.open() as stream:
            return Footer(pq.read_metadata(stream))
    except InputError:
        raise
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"Can't read {file.path} as Parquet: {error}") from error


def row_bytes(footers: Sequence[Footer], field: pa.Field) -> float:
    """Estimate the memory that one value of a column takes.

    For text and other types of varying width, this is judged from a few row groups.
    """
    if pa.types.is_primitive(field.type) or pa.types.is_decimal(field.type):
        return float(field.type.bit_width / 8)
    if pa.types.is_dictionary(field.type):
        return 4.0
    groups = [(f, i) for f in footers for i, group in enumerate(f.groups) if group.num_rows]
    rows = size = 0
    for footer, i in groups[:: max(1, len(groups) // _SAMPLED_GROUPS)]:
        count = footer.groups[i].num_rows
        # Dictionary pages hide the length of repeated text, but the bounds are examples of it.
        examples = [v for v in footer.bounds(i, field.name) or () if isinstance(v, str | bytes)]
        size += max(footer.stored_bytes(i, field.name), count * sum(map(len, examples)) // 2)
        rows += count
    return 8 + size / max(rows, 1)
