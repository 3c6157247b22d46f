"""Schema evolution: a table takes new columns, and a wider type where new values need one.

A type is *wider* if it holds every value of the other, so the stored files needn't be rewritten.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from djoin.errors import InputError
from djoin.kernels.keys.domains import common_decimal, ticks_per_second
from djoin.messages import Message
from djoin.shuffle.exchange.spill import buffered
from djoin.storage.arrow_schema import name_described
from djoin.storage.arrow_tables import cast_column, cast_table


def value_type(type_: pa.DataType) -> pa.DataType:
    """Return the type of a dictionary's values, or any other type as it is."""
    return type_.value_type if pa.types.is_dictionary(type_) else type_


def wider_type(stored: pa.DataType, new: pa.DataType) -> pa.DataType:
    """Return the type to try for values that don't fit the stored one, or else that one itself.

    Integers stay integers, since floats would round the large ones. Times don't become
    nanoseconds, which reach only from 1677 to 2262.
    """
    types = pa.types
    if types.is_null(stored):
        return new
    if types.is_integer(stored) and types.is_integer(new):
        both = np.promote_types(stored.to_pandas_dtype(), new.to_pandas_dtype())
        if both.kind in "iu":
            return pa.from_numpy_dtype(both)
    if types.is_integer(stored):
        return stored if stored == pa.uint64() else pa.int64()
    if types.is_floating(stored):
        return pa.float64()
    if types.is_decimal(stored):
        return common_decimal(stored, new) or stored
    has_unit = hasattr(stored, "unit") and hasattr(new, "unit")
    if has_unit and ticks_per_second(stored) < min(10**6, ticks_per_second(new)):
        if types.is_timestamp(stored):
            return pa.timestamp("us", stored.tz)
        return pa.duration("us") if types.is_duration(stored) else pa.time64("us")
    return stored


@dataclass(frozen=True)
class TableSchema:
    """A table's columns. ``added`` names those that came after its first write.

    ``wider`` is ``wider_type``, or a stricter rule of the table's format.
    """

    table: str  # Its name, for messages.
    arrow: pa.Schema
    added: frozenset[str] = frozenset()
    wider: Callable[[pa.DataType, pa.DataType], pa.DataType] = wider_type

    def require_first_columns(self, names: Collection[str]) -> None:
        """Raise if rows to append lack a column of the first write, as they do after a rename."""
        for name in self.arrow.names:
            if name not in names and name not in self.added:
                cause = f"{self.table} has the column {name!r}, but the rows to add don't."
                raise InputError(Message(cause, "rename it back", "add it, with nulls if need be"))

    def require_distinct_names(self, names: Iterable[str]) -> None:
        """Raise if a new column differs from another only in letter case, which SQL ignores."""
        stored = set(self.arrow.names)
        known = {name.lower(): name for name in stored}
        for name in names:
            if name not in stored and (other := known.setdefault(name.lower(), name)) != name:
                cause = (
                    f"The new column {name!r} for {self.table} differs from {other!r} only in "
                    "letter case, so other programs would take one for the other."
                )
                raise InputError(Message(cause, "rename it"))

    def fitted(
        self, tables: Iterable[pa.Table], nbytes: int
    ) -> tuple[TableSchema, Iterable[pa.Table]]:
        """Return the schema that holds these rows too, and the rows in that schema.

        Where the values settle the schema, the rows wait for it, on disk beyond ``nbytes``.
        """
        tables, schema = iter(tables), self
        first = next(tables, None)
        rows: Iterable[pa.Table] = [] if first is None else chain([first], tables)
        if first is not None and any(map(self._may_change, first.schema)):
            held = buffered(rows, nbytes)
            for _, table in held:
                schema = schema._holding(table)
            rows = (table for _, table in held)
        return schema, (cast_table(table, schema.arrow, self.table) for table in rows)

    def _may_change(self, new: pa.Field) -> bool:
        if new.name not in self.arrow.names:
            return True
        stored = self.arrow.field(new.name).type
        # Objects give each table types of its own, so the first says nothing of the others.
        by_values = pa.types.is_decimal(stored) or pa.types.is_null(stored)
        return bool(by_values or (stored != new.type and self.wider(stored, new.type) != stored))

    def _holding(self, table: pa.Table) -> TableSchema:
        schema = self
        for new, column in zip(table.schema, table.columns, strict=True):
            if pa.types.is_dictionary(new.type) and column.null_count == len(column):
                new = new.with_type(pa.null())  # With no categories, its type is arbitrary.
            if new.name in schema.arrow.names:  # With the type that earlier rows have given it.
                stored = schema.arrow.field(new.name)
                if self._fits(column, stored):
                    continue
            if new.name in self.arrow.names:
                # Decimals don't widen a float32, since it would then no longer print as they do.
                is_fixed = pa.types.is_floating(stored.type) and pa.types.is_decimal(
                    value_type(new.type)
                )
                new = stored if is_fixed else stored.with_type(self.wider(stored.type, new.type))
                if not self._fits(column, new):  # The error is then about the type that it has.
                    cast_column(column, stored, self.table)
            schema = schema.with_field(new, table.schema)
        return schema

    def _fits(self, column: pa.ChunkedArray, field: pa.Field) -> bool:
        try:
            cast_column(column, field, self.table)
        except InputError:
            return False
        return True

    def merged(self, other: pa.Schema) -> TableSchema:
        """Return the schema in which to read the table once it has a file in this other one."""
        self.require_distinct_names(other.names)
        schema = self
        for new in other:
            if new.name in self.arrow.names:
                stored = self.arrow.field(new.name).type
                if stored == new.type or _is_within(new.type, stored):
                    continue
                if not _is_within(new.type, wider := wider_type(stored, new.type)):
                    raise InputError(
                        f"Column {new.name!r} is {stored} in some rows for {self.table}, and "
                        f"{new.type} in others. Give it one type."
                    )
                new = new.with_type(wider)
            schema = schema.with_field(new, other)
        return schema

    def with_field(self, field: pa.Field, source: pa.Schema) -> TableSchema:
        """Return the schema with a column added or retyped. ``source`` is where it came from."""
        at = self.arrow.get_field_index(field.name)
        arrow = self.arrow.append(field) if at < 0 else self.arrow.set(at, field)
        if recorded := arrow.pandas_metadata:
            columns = [x for x in recorded["columns"] if name_described(x) != field.name]
            recorded["columns"] = [*columns, _described(field, source)]
            arrow = arrow.with_metadata({"pandas": json.dumps(recorded)})
        return replace(self, arrow=arrow, added=self.added | {field.name} if at < 0 else self.added)


def _is_within(narrow: pa.DataType, wide: pa.DataType) -> bool:
    """Return whether one type is the other, or could have been widened to it."""
    if pa.types.is_null(narrow) or wide in (narrow, wider_type(narrow, wide)):
        return pa.types.is_null(narrow) or _family(narrow) == _family(wide)
    if pa.types.is_timestamp(narrow) and _family(narrow) == _family(wide):
        return ticks_per_second(narrow) < ticks_per_second(wide)  # Parquet has no seconds.
    return False


def _family(type_: pa.DataType) -> tuple[Any, ...]:
    tests = pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_timestamp
    return *(test(type_) for test in tests), getattr(type_, "tz", None)


def _described(field: pa.Field, source: pa.Schema) -> dict[str, Any]:
    """Return what pandas is to record of a column, which is its dtype if the type is unchanged."""
    plain = {"pandas_type": "object", "numpy_type": "object", "metadata": None}
    for column in (source.pandas_metadata or {}).get("columns", ()):
        if name_described(column) == field.name:
            return dict(column if source.field(field.name).type == field.type else column | plain)
    return {"name": field.name, "field_name": field.name, **plain}
