"""The long list of an ``isin``, as a hash table that is built once and not for each partition."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from djoin.kernels.columns.arrays import Dtype, arrow_type, contiguous, from_pandas, physical_type
from djoin.kernels.columns.batch import Batch
from djoin.kernels.columns.values import is_null, plain
from djoin.kernels.hash.table import HashTable
from djoin.kernels.keys.domains import domain_of
from djoin.kernels.keys.encoding import KeyEncoder

FEW_VALUES = 1000  # pandas hashes this many in less time than a kernel takes to load.


@dataclass(frozen=True, eq=False)
class ValueSet:
    """The listed values that aren't null, for a column of ``dtype``, and whether a null matches."""

    values: pa.Array
    dtype: Dtype
    matches_null: bool

    @staticmethod
    def of(listed: Any, dtype: Dtype) -> ValueSet | None:
        """Return the set of a list or an array, or None unless it has the column's kind of value.

        pandas has rules of its own for mixed kinds.
        """
        type_ = arrow_type(dtype)
        is_typed = not (isinstance(listed, list) or pd.api.types.is_object_dtype(listed))
        try:
            values = contiguous(pa.array(listed, from_pandas=True))
        except (pa.ArrowException, OverflowError):
            return None
        own = physical_type(values.type)
        if type_ is None or not _match_as_keys(dtype, type_, own, is_typed):
            return None
        matches_null = False
        if values.null_count:
            nulls = listed[pd.isna(listed)] if is_typed else list(filter(is_null, listed))
            matches_null = bool(pd.Series(dtype=dtype).reindex([0]).isin(nulls).iloc[0])
        return ValueSet(values.drop_null().cast(own), dtype, matches_null)

    @cached_property
    def ends(self) -> list[Any]:
        """The lowest and the highest value."""
        return [plain(end.as_py()) for end in pc.min_max(self.values).values()]

    @cached_property
    def _index(self) -> tuple[KeyEncoder, HashTable]:
        names = "the column", "the listed values"
        encoder = KeyEncoder([domain_of(arrow_type(self.dtype), self.values.type, names)])
        return encoder, HashTable(encoder.learn(Batch([self.values], len(self)))[0])

    def __len__(self) -> int:
        return len(self.values)

    def __sizeof__(self) -> int:
        return int(self.values.nbytes) + HashTable.BYTES_PER_ROW * len(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return ValueSet, (self.values, self.dtype, self.matches_null)  # Without the table.


def is_in_set(result: Dtype, values: pd.Series, wanted: ValueSet) -> pd.Series:
    """Return what ``Series.isin`` does, in the dtype ``result``."""
    encoder, table = wanted._index
    flags = table.probe(encoder.encode(Batch([from_pandas(values)], len(values)))).probe_matched()
    if wanted.matches_null:
        flags |= values.isna().to_numpy()
    return pd.Series(flags, values.index, result)


def _match_as_keys(dtype: Dtype, column: pa.DataType, listed: pa.DataType, is_typed: bool) -> bool:
    """Whether ``isin`` finds just the values that a join of these two types would."""
    if pa.types.is_integer(column):
        return bool(pa.types.is_integer(listed))
    # Arrow makes one type of Python's ints and floats, or of times with and without a zone.
    is_exact = is_typed and (dtype == np.float64 or pa.types.is_temporal(column))
    return bool(column == listed and (is_exact or column == pa.large_string()))
