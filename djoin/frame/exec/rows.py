"""Late materialisation: steps pass on row numbers, and a column is gathered only when read."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa

from djoin.frame.schema.batch import as_column, as_series
from djoin.kernels.columns.arrays import (
    Column,
    Dtype,
    arrow_type,
    contiguous,
    is_arrow,
)
from djoin.kernels.columns.batch import Batch, column_bytes, gathered_bytes
from djoin.kernels.columns.gather import RowSelection, decode_dictionary, gather
from djoin.kernels.compiled import Array, fixed_values
from djoin.plan.logical import ColumnId
from djoin.plan.scalar.expressions import ColumnRef, Expression, FunctionCall, can_fail, evaluate
from djoin.runtime.build_side import BuildSide

MANY_ROWS = 50_000  # Fewer gain less from a shortcut than loading its kernel costs.


@dataclass(eq=False)
class Origin:
    """A batch that some of the columns come from, and the selections made from it, in turn.

    ``build`` is set if the batch is a build side, which all tasks of a worker share. ``unread`` is
    set if it has more columns in its file: it reads them for some rows, or for all if given None.
    """

    columns: Mapping[ColumnId, Column]
    length: int
    picks: Sequence[RowSelection] = ()
    build: BuildSide[Batch] | None = None
    unread: Callable[[Array | None], Mapping[ColumnId, Column]] | None = None

    @cached_property
    def selection(self) -> RowSelection | None:
        """The batch's row behind each of the rows, or None if they are all of its rows."""
        if len(self.picks) > 1:
            # From the last, since each selection is usually shorter than the one before.
            rows = self.picks[-1]
            for earlier in reversed(self.picks[:-1]):
                rows = earlier.at(rows)
            self.picks = [rows]
        return self.picks[0] if self.picks else None


@dataclass(frozen=True)
class Coded:
    """A column as some values, and the position of each row's value among them, or -1 for null."""

    values: Column
    positions: RowSelection


class Rows:
    """Some rows of a pipeline: the batches that they come from, and the assigned columns."""

    def __init__(
        self, origins: Sequence[Origin], length: int, assigned: Mapping[ColumnId, Expression]
    ) -> None:
        self.origins, self._length, self._assigned = origins, length, assigned
        self._gathered: dict[ColumnId, Column] = {}

    @staticmethod
    def of(columns: Sequence[ColumnId], batch: Batch) -> Rows:
        named = dict(zip(columns, batch.columns, strict=True))
        return Rows([Origin(named, len(batch))], len(batch), {})

    def __len__(self) -> int:
        return self._length

    @property
    def are_many(self) -> bool:
        return len(self) >= MANY_ROWS

    def take(self, rows: RowSelection | None) -> Rows:
        """Return these of the rows, none of which may be -1. None means all."""
        if rows is None:
            return self
        origins = [replace(origin, picks=[*origin.picks, rows]) for origin in self.origins]
        return Rows(origins, len(rows), self._assigned)

    def beside(self, origin: Origin) -> Rows:
        """Return the rows with the columns of another batch, which has a selection as long."""
        return Rows([*self.origins, origin], len(self), self._assigned)

    def with_column(self, column: ColumnId, expression: Expression) -> Rows:
        return Rows(self.origins, len(self), {**self._assigned, column: expression})

    def row_bytes(self) -> float:
        """Estimate the size of one row, were all of its columns gathered."""
        return sum(
            sum(map(column_bytes, origin.columns.values())) / max(1, origin.length)
            for origin in self.origins
        )

    def copied_bytes(self, expressions: Sequence[Expression]) -> int:
        """Estimate the memory that the values of these expressions would take beyond today's."""
        total = 0
        for expression in expressions:
            total += 0 if isinstance(expression, ColumnRef) else 8 * len(self)
            for column in expression.columns:
                if (origin := self.origin_of(column)) is None:
                    total += self.copied_bytes([self._assigned[column]])
                elif _is_coded_text(values := origin.columns[column], column.dtype):
                    texts = contiguous(values).dictionary
                    total += len(self) * (8 + texts.nbytes // max(1, len(texts)))
                elif origin.selection is not None:
                    total += gathered_bytes(values, origin.selection)
        return total

    def source_bytes(self) -> int:
        """Return the size of the batches that the rows come from."""
        return sum(column_bytes(x) for origin in self.origins for x in origin.columns.values())

    def origin_of(self, column: ColumnId) -> Origin | None:
        """Return the batch that a column comes from, or None if it is an assigned one."""
        return next((origin for origin in self.origins if column in origin.columns), None)

    def column(self, column: ColumnId) -> Column:
        """Return a column's values in its physical type."""
        if column not in self._gathered:
            origin = self.origin_of(column)
            if origin is None:
                values = self.values(self._assigned[column])
            else:
                values = _gathered(origin.columns[column], column.dtype, origin.selection)
            self._gathered[column] = values
        return self._gathered[column]

    def may_have_nulls(self, column: ColumnId) -> bool:
        """Return False if a column surely has no null or NaN, without gathering it."""
        origin = self.origin_of(column)
        if origin is None or origin.build or not is_arrow(values := origin.columns[column]):
            return True
        return bool(values.null_count or pa.types.is_floating(values.type))

    def batch(self, columns: Sequence[ColumnId]) -> Batch:
        return Batch([self.column(column) for column in columns], len(self))

    def dictionary(self, column: ColumnId) -> tuple[Column, Array] | None:
        """Return the entries and each row's code, for coded text with no nulls and many repeats."""
        origin = self.origin_of(column)
        if origin is None or not _is_coded_text(values := origin.columns[column], column.dtype):
            return None
        values = contiguous(values)
        if not self.are_many or 2 * len(values.dictionary) > len(self):
            return None
        codes = gather(values.indices.cast(pa.int32()), origin.selection)
        entries = values.dictionary.cast(pa.large_string())
        return None if codes.null_count else (entries, fixed_values(codes, np.int32))

    def coded(self, column: ColumnId) -> Coded | None:
        """Return a column as a dictionary, if it is already held as far fewer values than rows."""
        origin = self.origin_of(column)
        if origin is None:
            return None
        values, rows = origin.columns[column], origin.selection
        if _is_coded_text(values, column.dtype):
            values = contiguous(values)
            codes = gather(values.indices, rows).cast(pa.int64())
            codes = codes.fill_null(-1) if codes.null_count else codes
            dictionary = values.dictionary.cast(pa.large_string())
            return Coded(dictionary, RowSelection(fixed_values(codes, np.int64)))
        return Coded(values, rows) if rows is not None and 2 * origin.length < len(self) else None

    def values(self, expression: Expression) -> Column:
        """Return an expression's values in their physical type."""
        if isinstance(expression, ColumnRef):
            return self.column(expression.column)
        if (found := self._by_entry(expression)) is not None:
            return found
        tests: dict[FunctionCall, Column | None] = {}

        def is_by_entry(call: FunctionCall) -> bool:
            # Only a test's values are sure to come back from a column in the dtype that they had.
            is_test = call is not expression and call.dtype.kind == "b"
            tests[call] = self._by_entry(call) if is_test and len(expression.columns) > 1 else None
            return tests[call] is not None

        def series_of(part: ColumnRef | FunctionCall) -> pd.Series:
            values = self.column(part.column) if isinstance(part, ColumnRef) else tests[part]
            return as_series(values, part.dtype)

        return as_column(evaluate(expression, series_of, len(self), is_by_entry), expression.dtype)

    def _by_entry(self, expression: Expression) -> Column | None:
        """Return an expression's values, if it can be evaluated on a dictionary's entries alone."""
        # A dictionary may have entries that none of the rows has, on which a call could fail.
        may_be_coded = len(expression.columns) == 1 and not can_fail(expression)
        coded = self.coded(*expression.columns) if may_be_coded else None
        if coded is None or coded.positions.has_missing:
            return None
        found = evaluate(expression, lambda x: as_series(coded.values, x.dtype), len(coded.values))
        return gather(as_column(found, expression.dtype), coded.positions)


def _is_coded_text(values: Column, dtype: Dtype) -> bool:
    """Whether this is text that the reader has left as the file's dictionary had it."""
    is_dictionary = is_arrow(values) and pa.types.is_dictionary(values.type)
    return bool(is_dictionary and arrow_type(dtype) == pa.large_string())


def _gathered(values: Column, dtype: Dtype, rows: RowSelection | None) -> Column:
    if not _is_coded_text(values, dtype):
        return gather(values, rows)
    if rows is None and isinstance(values, pa.ChunkedArray):
        return pa.chunked_array(map(decode_dictionary, values.chunks), pa.large_string())
    return decode_dictionary(gather(values, rows))
