"""Read some row groups of a Parquet file straight to Arrow."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from djoin.errors import InputError
from djoin.kernels.columns.arrays import Column, Dtype, arrow_type, conform
from djoin.kernels.columns.batch import Batch
from djoin.kernels.columns.gather import decode_dictionary
from djoin.kernels.columns.values import plain
from djoin.messages import Message
from djoin.plan.spec import Field
from djoin.storage.files import File
from djoin.storage.parquet import int96
from djoin.storage.parquet.footers import Footer, footer_of
from djoin.storage.parquet.pages import read_columns
from djoin.storage.source import LEAVE_COLUMN_OUT


@dataclass(frozen=True)
class RowGroups:
    """A fragment that is made of consecutive row groups of one file."""

    file: File
    groups: range
    names: Mapping[Field, str]  # Each field's name in the files. An unstored index has none.
    constants: Mapping[str, Any]  # The values that the file's key=value folders give.

    def read(self, fields: Sequence[Field], dtypes: Sequence[Dtype]) -> Batch:
        footer = footer_of(self.file)
        length = sum(footer.groups[i].num_rows for i in self.groups)
        names = [self.names.get(field) for field in fields]
        stored = self._stored_columns(
            footer, [n for n in dict.fromkeys(names) if n in footer.leaves]
        )
        columns = []
        for name, dtype in zip(names, dtypes, strict=True):
            column = stored[name] if name in stored else self._implicit_column(name, footer, length)
            if name in footer.int96 and getattr(arrow_type(dtype), "tz", None):
                column = column.cast(pa.timestamp(column.type.unit, "UTC"))  # It stores no zone.
            try:
                columns.append(conform(column, dtype))
            except ValueError as error:
                cause = f"Column {name!r} of {self.file.path} doesn't fit {dtype}: {error}."
                raise InputError(
                    Message(cause, "read that file by itself", LEAVE_COLUMN_OUT)
                ) from error
        return Batch(columns, length)

    def bounds(self, footer: Footer, group: int, name: str) -> tuple[Any, Any, bool] | None:
        """Return what ``Footer.bounds`` does, also for a column that a folder gives."""
        if name in self.constants:
            return plain(self.constants[name]), plain(self.constants[name]), False
        return footer.bounds(group, name)

    def _stored_columns(self, footer: Footer, names: Sequence[Any]) -> dict[Any, Column]:
        """Read columns that the file has, in the types of its footer's schema."""
        ordinary = [name for name in names if name not in footer.int96]
        # Arrow expands repeated text several times more slowly than ``decode_dictionary``.
        repeated = [name for name in ordinary if footer.is_low_cardinality(self.groups, name)]
        leaves = [footer.leaves[name][0] for name in repeated]
        columns = read_columns(self.file, footer, self.groups, ordinary, read_dictionary=leaves)
        for name in repeated:
            chunks = map(decode_dictionary, columns[name].chunks)
            columns[name] = pa.chunked_array(chunks, pa.large_string())
        for name in footer.enums.intersection(columns):
            columns[name] = columns[name].cast(pa.large_string())
        old_times = [name for name in names if name in footer.int96]
        return columns | int96.exact_columns(self.file, footer, self.groups, old_times)

    def _implicit_column(self, name: Any, footer: Footer, length: int) -> Column:
        """Make a column that the file doesn't store: a folder's value, the row index, or nulls."""
        if name in self.constants:
            return pa.repeat(self.constants[name], length)
        if not footer.counts_rows(name):
            return pa.nulls(length)
        first = sum(group.num_rows for group in footer.groups[: self.groups.start])
        positions, index = np.arange(first, first + length), footer.range_index
        return pa.array(index.get("start", 0) + index.get("step", 1) * positions)
