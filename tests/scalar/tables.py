"""A frame with a column of each flat dtype, and the means to translate steps on it."""

import datetime as dt
from decimal import Decimal

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa

from djoin.compat.fixes.meta import with_true_meta
from djoin.frame.scalar.row_expressions import Translator
from djoin.plan.scalar.expressions import ColumnRef, evaluate

ROWS = 12


def drawn(seed):
    """The first rows have no nulls and no zeros, so that some batches differ from the whole."""
    rng = np.random.default_rng(seed)

    def column(values, dtype, nulls=True):
        picks = [0, 1, *rng.integers(0, len(values), ROWS - 3), len(values) - 1]
        holes = {2, int(rng.integers(2, ROWS - 1))} if nulls else ()
        return pd.Series(
            [None if i in holes else values[x] for i, x in enumerate(picks)], dtype=dtype
        )

    days = [dt.date(2024, 2, 29), dt.date(1999, 12, 31), dt.date(2026, 1, 1)]
    times = [pd.Timestamp(day) for day in days] + [pd.Timestamp("2026-03-29 02:30:05")]
    words = ["ash", "Elm ", "", "é7"]
    return pd.DataFrame(
        {
            "i": column([3, 7, -2, 100, 0], "int64", False),
            "small": column([1, 5, -128, 127, 0], "int8", False),
            "x": column([1.5, 2.25, -0.0, np.inf, -7.125, 0.0], "float64"),
            "narrow": column([0.1, 2.0, -3.5], "float32"),
            "n": column([4, 7, -9, 0], "Int64"),
            "a": column([4, 7, -9, 0], "int64[pyarrow]"),
            "b": column([True, True, False], "bool", False),
            "maybe": column([True, True, False], "boolean"),
            "s": column(words, "str"),
            "two words": column(words, "string[pyarrow]"),
            "digits": column(["1", "22", "-3"], "str", False),
            "iso": column([str(day) for day in days], "str"),
            "t": column(times, "datetime64[us]"),
            "whole": column(times, "datetime64[ns]", False),
            "z": column(times, "datetime64[us]").dt.tz_localize("Asia/Tokyo"),
            "span": column([pd.Timedelta("1D"), pd.Timedelta("36h")], "timedelta64[us]"),
            "day": column(days, pd.ArrowDtype(pa.date32())),
            "m": column(
                list(map(Decimal, ["1.25", "7", "-0.05"])), pd.ArrowDtype(pa.decimal128(9, 2))
            ),
            "c": column(["ash", "elm", "oak"], pd.CategoricalDtype(["oak", "elm", "ash"])),
        }
    )


def lazily(frame):
    """The frame as Dask's, with its text in the dtypes that it has."""
    return dd.from_map(frame.iloc.__getitem__, [slice(None)], meta=frame[:0])


def expression_of(collection):
    return with_true_meta(collection.expr)


def translator_of(frame, takes_failing=True):
    def column_of(owner, label):
        return ColumnRef(label, frame[label].dtype) if label in frame else None

    return Translator(column_of, lambda ref: frame[ref.column].hasnans, takes_failing)


def in_batches(expression, frame):
    """Evaluate on several batches, each of which must have the expression's dtype."""
    parts = []
    for start, stop in (0, 0), (0, 2), (2, 3), (3, len(frame)):
        batch = frame[start:stop].reset_index(drop=True)
        parts.append(evaluate(expression, lambda x, rows=batch: rows[x.column], len(batch)))
        assert parts[-1].dtype == expression.dtype
    return pd.concat(parts, ignore_index=True)
