"""The public ``diff``, which finds the rows that differ between two versions of a table."""

import math
import numbers
from decimal import Decimal

import dask.dataframe as dd

from djoin.api.hints import FrameKey, FrameLike
from djoin.errors import InputError
from djoin.frame.diff import diff as diff_frames
from djoin.kernels.columns.printed import as_printed
from djoin.kernels.columns.values import plain


def diff(
    old: FrameLike,
    new: FrameLike,
    on: FrameKey,
    *,
    columns: FrameKey | None = None,
    tolerance: float | Decimal = 0,
) -> dd.DataFrame:
    """Compare two tables by key, and return a lazy frame with a row for each key that differs.

    The result has the key, ``change`` (``added``, ``removed`` or ``changed``), and ``NAME_old`` and
    ``NAME_new`` for each compared column. Values compare as the keys of ``join`` do, but null
    equals null, in the key too. A key that repeats raises ``ValidationError``.

    Parameters
    ----------
    old, new
        Dask or pandas DataFrames, Arrow tables, paths or URLs. Two that have one layout are
        compared with no shuffle.
    on
        The key: a column or index level, or a list of them.
    columns
        The columns to compare. By default they are all that both sides have. If each side has one
        that the other lacks, it may have been renamed, and this must be given.
    tolerance
        How far apart two numbers may be, as they print, and still be equal.

    Examples
    --------
    >>> import pandas as pd
    >>> old = pd.DataFrame({"id": [1, 2, 3], "stock": [5, 8, 2]})
    >>> new = pd.DataFrame({"id": [1, 2, 4], "stock": [5, 7, 9]})
    >>> diff(old, new, on="id").compute().sort_values("id", ignore_index=True)
       id   change  stock_old  stock_new
    0   2  changed          8          7
    1   3  removed          2       <NA>
    2   4    added       <NA>          9
    """
    number = plain(tolerance)
    is_number = isinstance(number, numbers.Real | Decimal) and not isinstance(number, bool)
    if not (is_number and 0 <= float(number) < math.inf):
        raise InputError(f"tolerance must be a number of 0 or more, not {tolerance!r}.")
    return diff_frames((old, new), on, columns, plain(as_printed(tolerance)))
