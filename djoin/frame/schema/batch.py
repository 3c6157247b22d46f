"""The conversions between a pandas partition and a batch of some of its fields."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api.internals import create_dataframe_from_blocks

from djoin.errors import InputError
from djoin.kernels.aggregate.groups import groups_by_values
from djoin.kernels.columns.arrays import (
    Column,
    Dtype,
    arrow_type,
    conform,
    contiguous,
    from_pandas,
    is_arrow,
    nullable,
    to_pandas,
)
from djoin.kernels.columns.batch import Batch
from djoin.kernels.columns.loose import fit_floats, is_floats, is_integers, may_be_loose
from djoin.kernels.compiled import fixed_values
from djoin.messages import Message, Phrase, Python
from djoin.plan.spec import Field, Level
from djoin.runtime.long_text import spillable
from djoin.storage.source import dtype_of, dtypes_of, empty_batch, values_of

_FEW_ROWS = 10_000


@dataclass(frozen=True)
class BatchSchema:
    """The fields that a batch's unnamed columns stand for. The first ``width`` are the key.

    If it ``is_lenient``, values that don't fit a field's dtype keep their own type. Code that Dask
    runs gets away with a false ``meta``, and so must code that djoin takes over.
    """

    owner: str  # Such as "the left side", for messages.
    fields: Sequence[Field]
    dtypes: Sequence[Dtype]
    width: int
    is_lenient: bool = False

    @staticmethod
    def of(
        owner: str, meta: pd.DataFrame, keys: Sequence[Field], rest: Iterable[Field]
    ) -> BatchSchema:
        fields = [*keys, *(field for field in dict.fromkeys(rest) if field not in keys)]
        dtypes = dtypes_of(meta)
        return BatchSchema(owner, fields, [dtypes[field] for field in fields], len(keys))

    def keys_only(self) -> BatchSchema:
        return replace(self, fields=self.fields[: self.width], dtypes=self.dtypes[: self.width])

    def batch(self, frame: pd.DataFrame) -> Batch:
        """Return these fields of a partition. Raise if their values don't fit their dtypes."""
        columns = []
        for field, dtype in zip(self.fields, self.dtypes, strict=True):
            values = values_of(frame, field)
            convert = conform_loosely if self.is_lenient else conform
            try:
                columns.append(convert(from_pandas(values), dtype))
            except ValueError as error:
                raise _misfit(f"{name_of(field)} of {self.owner}", dtype, error) from error
        return Batch(columns, len(frame))

    def empty(self) -> Batch:
        return empty_batch(self.dtypes)

    def concat(self, batches: Sequence[Batch]) -> Batch:
        return Batch.concat(batches) if batches else self.empty()


@dataclass(frozen=True)
class PandasConverter:
    """The step from physical columns to a pandas partition with a meta's labels and dtypes."""

    labels: pd.Index
    dtypes: Sequence[Dtype]
    level_names: Sequence[Any]
    level_dtypes: Sequence[Dtype]
    sorts_levels: bool = True  # Those of a ``MultiIndex``, even where that takes long.

    @staticmethod
    def of(meta: pd.DataFrame) -> PandasConverter:
        levels = [dtype_of(meta, level) for level in levels_of(meta)]
        return PandasConverter(meta.columns, list(meta.dtypes), list(meta.index.names), levels)

    def frame(
        self, columns: Sequence[Column], levels: Sequence[Column], length: int
    ) -> pd.DataFrame:
        """Return the partition. With no ``levels``, its index counts from 0."""
        blocks = []
        for i, dtype in enumerate(self.dtypes):
            values = spillable(_in_true_dtype(columns[i], dtype))
            blocks.append(
                (values[None] if isinstance(values, np.ndarray) else values, np.array([i]))
            )
        arrays = map(_in_true_dtype, levels, self.level_dtypes)
        indexes = [
            pd.Index(array, dtype=array.dtype, copy=False, name=name, tupleize_cols=False)
            for array, name in zip(arrays, self.level_names, strict=False)
        ] or [pd.RangeIndex(length)]
        index = indexes[0] if len(indexes) == 1 else self._multi_index(indexes)
        # Unlike the DataFrame constructor, this neither copies nor infers types for objects.
        return create_dataframe_from_blocks(blocks, index, self.labels.copy())

    def _multi_index(self, levels: Sequence[pd.Index]) -> pd.MultiIndex:
        if self.sorts_levels or len(levels[0]) <= _FEW_ROWS:
            return pd.MultiIndex.from_arrays(levels)
        codes, values = zip(*map(_factorized, levels), strict=True)
        return pd.MultiIndex(values, codes, names=self.level_names, verify_integrity=False)


def _factorized(level: pd.Index) -> tuple[Any, pd.Index]:
    """Return what ``factorize`` does, which is slow on text with many distinct values."""
    if not isinstance(level.array, pd.arrays.ArrowStringArray) or level.hasnans:
        return level.factorize()  # type: ignore[no-any-return]
    groups = groups_by_values([from_pandas(level)], len(level))
    is_unique = len(groups.first_rows) == len(level)
    return groups.ids, (level if is_unique else level.take(groups.first_rows)).rename(None)


def as_series(values: Column, dtype: Dtype) -> pd.Series:
    """Return a column as a Series to read, with no copy where pandas can use Arrow's memory."""
    if isinstance(dtype, np.dtype) and dtype.kind in "iufmM" and is_arrow(values):
        values = contiguous(values)
        if not values.null_count and values.type == arrow_type(dtype):
            return pd.Series(fixed_values(values, dtype), copy=False)
    array = _in_true_dtype(values, dtype)
    return pd.Series(array, dtype=array.dtype, copy=False)


def as_column(values: pd.Series | pd.Index, dtype: Dtype) -> Column:
    """Return values in the physical type of ``dtype``, or in their own if they need that."""
    return conform_loosely(from_pandas(values), dtype)


def conform_loosely(column: Column, dtype: Dtype) -> Column:
    """Convert a column to the physical type of ``dtype``, unless that can't hold its values."""
    if may_be_loose(dtype) and is_floats(column):
        return column.cast(pa.float64())
    try:
        return conform(column, dtype)
    except ValueError:
        return column


def require_kind(column: Column, dtype: Dtype, name: object) -> Column:
    """Return a column to compute with. Raise if a false ``meta`` hid its kind of value."""
    declared = arrow_type(dtype)
    if declared is None:
        return column
    is_number = pa.types.is_integer(declared) or pa.types.is_floating(declared)
    if is_number and (is_integers(column) or is_floats(column)):
        return column
    try:
        return conform(column, dtype)
    except ValueError as error:
        raise _misfit(f"column {str(name)!r}", dtype, error) from error


def _true_dtype(column: Column, dtype: Dtype) -> Dtype:
    """Return the dtype that pandas gives some values which were expected to have this one.

    It differs for a sum that its narrow integer can't hold, and for loose integers. Where floats
    would change those, it is a nullable dtype.
    """
    if not is_arrow(column) or dtype.kind not in "biuf" or isinstance(dtype, pd.ArrowDtype):
        return dtype
    if may_be_loose(dtype) and is_floats(column):
        return np.dtype(np.float64)
    if isinstance(dtype, np.dtype) and (column.null_count or dtype.kind == "f"):
        if is_integers(column) and not fit_floats(column):
            return nullable(np.dtype(column.type.to_pandas_dtype()))
        return dtype if dtype.kind == "f" else np.dtype(object if dtype.kind == "b" else np.float64)
    if pa.types.is_integer(column.type) and column.type.bit_width > 8 * dtype.itemsize:
        wide = np.dtype(column.type.to_pandas_dtype())
        return wide if isinstance(dtype, np.dtype) else nullable(wide)
    return dtype


def levels_of(meta: pd.DataFrame) -> list[Level]:
    return [Level(i) for i in range(meta.index.nlevels)]


def name_of(field: Field) -> str:
    """Return a field as messages name it."""
    if isinstance(field, Level):
        return f"index level {field.position}" if field.position else "the index"
    return f"column {field!r}"


def _in_true_dtype(column: Column, dtype: Dtype) -> Any:
    try:
        array = to_pandas(column, found := _true_dtype(column, dtype))
    except ValueError:  # The values kept their own type.
        values = column.to_pandas() if is_arrow(column) else pd.Series(column, dtype=column.dtype)
        return values.to_numpy(copy=True) if isinstance(values.dtype, np.dtype) else values.array
    if dtype.kind == "b" and found.kind == "O":  # pandas marks a missing Boolean with NaN.
        array[pd.isna(array)] = np.nan
    return array


def _misfit(what: str, dtype: Dtype, error: Exception) -> InputError:
    return InputError(
        Message(
            f"The frame's meta says that {what} is {dtype}, but a partition disagrees: {error}.",
            Phrase("correct {}", Python("meta=")),
            Phrase("convert it with {} first", Python(".astype")),
        )
    )
