"""Loose integers: those of a NumPy dtype, which pandas turns into floats if one is missing.

Dask says that such a column is of integers, whatever its partitions hold. A task keeps them as
Arrow integers with nulls, and as floats once pandas has computed with them.
"""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from djoin.kernels.columns.casts import cast_exactly

EXACT_IN_FLOAT = 2**53  # A float64 holds every integer up to this.


def may_be_loose(dtype: Any) -> bool:
    """Whether floats can stand for a dtype's values. Those of ``uint64`` never do in a task."""
    return isinstance(dtype, np.dtype) and dtype.kind in "iu" and dtype != np.uint64


def is_integers(column: Any) -> bool:
    return isinstance(column, pa.Array | pa.ChunkedArray) and pa.types.is_integer(column.type)


def is_floats(column: Any) -> bool:
    return isinstance(column, pa.Array | pa.ChunkedArray) and pa.types.is_floating(column.type)


def fit_floats(integers: Any) -> bool:
    """Whether float64 holds each of these integers, and tells it from its neighbours."""
    if integers.type.bit_width < 64:
        return True
    return all(abs(end.as_py() or 0) <= EXACT_IN_FLOAT for end in pc.min_max(integers).values())


def as_floats(integers: Any) -> Any:
    """Return integers as floats, or as they are if that would change one."""
    return integers.cast(pa.float64(), safe=False) if fit_floats(integers) else integers


def as_integers(column: Any) -> Any:
    """Return floats as integers, and any other column as it is. Raise ValueError for a fraction."""
    return cast_exactly(column, pa.int64()) if is_floats(column) else column


def in_one_type(columns: list[Any]) -> list[Any]:
    """Return the parts of one column of numbers in a type that holds all of their values."""
    if any(map(is_floats, columns)):
        if all(fit_floats(x) for x in columns if is_integers(x)):
            return [x.cast(pa.float64(), safe=False) for x in columns]
        columns = list(map(as_integers, columns))
    # A sum that its narrow type can't hold stays wide.
    widest = max((column.type for column in columns), key=lambda x: x.bit_width)
    return [column.cast(widest) for column in columns]
