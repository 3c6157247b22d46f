"""Inputs cut exactly as a test says, and a plain Python oracle that shares no code with djoin."""

import datetime as dt
from collections import Counter
from decimal import Decimal
from fractions import Fraction
from itertools import pairwise, product

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

import djoin

HOWS = ["inner", "left", "right", "outer", "semi", "anti"]
STRATEGIES = ["auto", "shuffle", "broadcast-left", "broadcast-right", "aligned", "merge"]


def in_turns(step, *axes):
    """Every combination. One in ``step`` runs by default, and the others are exhaustive."""
    return [
        pytest.param(
            *(value for _, value in case),
            marks=[pytest.mark.exhaustive] if sum(i for i, _ in case) % step else [],
        )
        for case in product(*map(enumerate, axes))
    ]


def cut(frame, parts, rng=None):
    """A Dask frame of that many partitions, uneven and maybe empty if given a generator."""
    inner = np.arange(1, parts) * len(frame) // parts
    if rng is not None:
        inner = np.sort(rng.integers(0, len(frame) + 1, parts - 1))
    return from_parts([frame.iloc[a:b] for a, b in pairwise([0, *inner, len(frame)])])


def from_parts(parts, meta=None):
    with dask.config.set({"dataframe.convert-string": False}):
        meta = parts[0].iloc[:0] if meta is None else meta
        return dd.from_map(_part, range(len(parts)), parts=_Opaque(parts), meta=meta)


class _Opaque:
    def __init__(self, parts):
        self.parts, self.token = parts, np.random.default_rng().bytes(16)

    def __dask_tokenize__(self):
        return self.token


def _part(i, parts):
    return parts.parts[i]


def keyed(values, parts=1, dtype=None, **columns):
    return cut(pd.DataFrame({"k": pd.Series(values, dtype=dtype), **columns}), parts)


def partitions(*frames):
    """Each partition as its task made it: ``compute`` would hide faults of order or dtype."""
    found = dask.compute(*(frame.to_delayed() for frame in frames))
    return found[0] if len(frames) == 1 else found


def join_by(strategy, left, right, on="k", **options):
    """Join under a strategy, first laying the inputs out as it needs."""
    if strategy.startswith("broadcast-"):
        return djoin.join(left, right, on, broadcast=strategy.partition("-")[2], **options)
    if strategy == "aligned":
        left, right = (djoin.partition(x, on, djoin.HashPartitioner(3)) for x in (left, right))
    if strategy == "merge":
        left, right = djoin.sort(left, on, npartitions=3), djoin.sort(right, on, npartitions=2)
    return djoin.join(left, right, on, strategy=strategy, **options)


def parquet_reads(monkeypatch):
    """A list that gains each table that Arrow reads from a Parquet file, for djoin or for Dask."""
    tables = []

    class Reader(pq.ParquetReader):
        def read_all(self, *args, **options):
            tables.append(super().read_all(*args, **options))
            return tables[-1]

        def read_row_groups(self, *args, **options):
            tables.append(super().read_row_groups(*args, **options))
            return tables[-1]

    for module in (pq, pq.core):
        monkeypatch.setattr(module, "ParquetReader", Reader)
    return tables


def exact(value):
    """A value that Python compares as the contract says, or None for a null."""
    if isinstance(value, tuple):
        return tuple(map(exact, value))
    if pd.isna(value):
        return None
    if isinstance(value, np.datetime64 | dt.datetime | dt.timedelta):
        value = pd.Timedelta(value) if isinstance(value, dt.timedelta) else pd.Timestamp(value)
        return (
            int(value.asm8.view("i8")) * {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}[value.unit]
        )
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, float) and not value.is_integer():
        value = Decimal(repr(value))
    if isinstance(value, int | float | Decimal) and abs(value) != float("inf"):
        return Fraction(value)
    return value


def keys_of(frame, on):
    columns = [list(frame[label].array) for label in on]
    return [tuple(map(exact, key)) for key in zip(*columns, strict=True)]


def expected_pairs(left_keys, right_keys, how, nulls_equal=False):
    """The (left row, right row) pairs by nested loops, with None for a missing row."""
    pairs = [
        (i, j)
        for i, a in enumerate(left_keys)
        for j, b in enumerate(right_keys)
        if a == b and (nulls_equal or None not in a)
    ]
    lone_left = [(i, None) for i in range(len(left_keys)) if all(i != p[0] for p in pairs)]
    lone_right = [(None, j) for j in range(len(right_keys)) if all(j != p[1] for p in pairs)]
    return Counter(
        {
            "inner": pairs,
            "left": pairs + lone_left,
            "right": pairs + lone_right,
            "outer": pairs + lone_left + lone_right,
            "semi": {(i, None) for i, _ in pairs},
            "anti": lone_left,
        }[how]
    )


def nulls_last(key):
    return [(part is None, part if part is not None else 0) for part in key]


def rows(frame, *labels):
    """The rows of a computed or lazy frame as a multiset of tuples, with None for nulls."""
    parts = partitions(frame) if isinstance(frame, dd.DataFrame) else [frame]
    columns = (zip(*(part[x].array for x in labels or part.columns), strict=True) for part in parts)
    return Counter(
        tuple(None if pd.isna(v) else v for v in row) for part in columns for row in part
    )
