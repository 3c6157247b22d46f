"""A ``str.contains`` that tests only the rows which hold the plain words of its pattern.

pandas starts a search for each row. One search through all rows' bytes is several times as fast,
and usually leaves it few.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from djoin.kernels.columns.arrays import contiguous, from_pandas
from djoin.kernels.columns.gather import RowSelection, gather
from djoin.kernels.columns.search import may_hold
from djoin.kernels.columns.select import rows_where

Contains = Callable[[pd.Series, str], pd.Series]

_SPECIAL = frozenset(r".^$*+?{}[]\|()")  # In a regular expression.
_FEWEST_ROWS, _MOST_WORDS, _LONGEST_WORD = 50_000, 2, 32


def searching_first(contains: Contains, args: Sequence[Any], options: Mapping[str, Any]) -> Any:
    """Return an equal function to ``str.contains``, given its arguments after the Series."""
    if len(args) != 1 or type(pattern := args[0]) is not str or not pattern.isprintable():
        return contains
    if not options.keys() <= {"regex", "na"}:
        return contains
    words = pattern.split(".*") if options.get("regex", True) else [pattern]
    if options.get("regex", True) and not all(map(_SPECIAL.isdisjoint, words)):
        return contains
    longest = sorted(filter(None, words), key=len)[-_MOST_WORDS:]
    needed = [word.encode()[:_LONGEST_WORD] for word in longest]
    return partial(_contains, contains, needed) if needed else contains


def _contains(contains: Contains, needed: list[bytes], values: pd.Series, pattern: str) -> Any:
    if len(values) < _FEWEST_ROWS or not isinstance(values.array, pd.arrays.ArrowStringArray):
        return contains(values, pattern)
    column = contiguous(from_pandas(values))
    flags = np.logical_and.reduce([may_hold(column, word) for word in needed])
    rows = rows_where(flags | values.isna().to_numpy() if column.null_count else flags)
    if 2 * len(rows) > len(values):
        return contains(values, pattern)
    some: pa.Array = gather(column, RowSelection.present(rows))
    found = contains(pd.Series(some, dtype=values.dtype), pattern)
    result = pd.Series(False, values.index, found.dtype)
    result.iloc[rows] = found.array
    return result
