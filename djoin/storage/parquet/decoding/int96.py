"""INT96 timestamps, as Spark, Hive and Impala write them: nanoseconds, in any year.

Arrow reads them as 64-bit nanoseconds, which wrap around outside the years 1677 to 2262, or as
microseconds, which drop the rest. It reports neither, and the footer has no bounds to choose by.
So each column is read both ways, and the two readings show which of them is exact.
"""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import pyarrow as pa

from djoin.errors import InputError
from djoin.kernels.columns.arrays import Column, contiguous
from djoin.messages import Message
from djoin.storage.parquet.decoding.pages import read_columns
from djoin.storage.parquet.footers import Footer
from djoin.storage.paths.files import File
from djoin.storage.paths.remote import in_parallel
from djoin.storage.source import LEAVE_COLUMN_OUT

_SAMPLED_ROWS = 2**22
_SAMPLED_GROUPS = 64

# Takes the names of columns, and options of Arrow's reader.
_Read = Callable[..., dict[str, Column]]


class _Reading(NamedTuple):
    name: str
    column: Column  # In nanoseconds, unless it is far.
    is_far: bool  # Some value lies outside the years that nanoseconds reach.
    is_fine: bool  # Some value is no whole number of microseconds.


def exact_columns(file: File, read: _Read, names: Sequence[str]) -> dict[str, Column]:
    """Read INT96 columns, each in a unit that holds its values. Raise if neither does."""
    columns = {}
    for reading in _read_both_ways(read, names):
        if reading.is_far and reading.is_fine:
            cause = (
                f"Column {reading.name!r} of {file.path} has both nanoseconds and times outside "
                "the years 1677 to 2262, and no dtype holds both."
            )
            raise InputError(Message(cause, LEAVE_COLUMN_OUT))
        columns[reading.name] = reading.column
    return columns


def in_microseconds(footers: Mapping[File, Footer], wanted: Collection[str]) -> set[str]:
    """Return the wanted INT96 columns whose dtype is to be in microseconds.

    This reads a sample of the row groups, or all of them if they are small. A column stays in
    nanoseconds if the sample has any, or if all of its values were seen to fit.
    """
    names = {name for footer in footers.values() for name in footer.int96 if name in wanted}
    if not names:
        return set()
    groups = [
        (file, i, group.num_rows)
        for file, footer in footers.items()
        for i, group in enumerate(footer.groups)
        if group.num_rows and footer.int96 & names
    ]
    rows = sum(count for _, _, count in groups)
    sample = groups[:: 1 + max(rows // _SAMPLED_ROWS, len(groups) // _SAMPLED_GROUPS)]

    def read(group: tuple[File, int, int]) -> list[tuple[str, bool, bool]]:
        file, footer = group[0], footers[group[0]]
        read_group = partial(read_columns, file, footer, [group[1]])
        readings = _read_both_ways(read_group, list(footer.int96 & names))
        return [(x.name, x.is_far, x.is_fine) for x in readings]

    seen = [column for columns in in_parallel(read, sample) for column in columns]
    far = {name for name, is_far, _ in seen if is_far}
    fine = {name for name, _, is_fine in seen if is_fine}
    # Other files may hold the column in another type, which the sample leaves out.
    unseen = {name for f in footers.values() for name in names - f.int96 if name in f.leaves}
    return (names if len(sample) < len(groups) else far | unseen) - fine


def _read_both_ways(read: _Read, names: Sequence[str]) -> list[_Reading]:
    if not names:
        return []
    nanos, micros = (read(names, coerce_int96_timestamp_unit=unit) for unit in ("ns", "us"))
    readings = []
    for name in names:
        is_far, is_fine = _needs(nanos[name], micros[name])
        readings.append(_Reading(name, (micros if is_far else nanos)[name], is_far, is_fine))
    return readings


def _needs(nanos: Column, micros: Column) -> tuple[bool, bool]:
    """Return whether some value is too far off for nanoseconds, and whether one is too fine."""
    is_far = is_fine = False
    for fine, coarse in zip(_leaves(contiguous(nanos)), _leaves(contiguous(micros)), strict=True):
        if fine.type != coarse.type:
            ns, us = (x.drop_null().cast(pa.int64()).to_numpy() for x in (fine, coarse))
            # The product wraps around just as Arrow's reading did.
            is_fine |= bool((ns != us * 1000).any())
            is_far |= bool((ns // 1000 != us).any())
    return is_far, is_fine


def _leaves(column: pa.Array) -> Iterator[pa.Array]:
    """Yield the arrays of values inside a nested column, or any other column itself."""
    if not pa.types.is_nested(column.type):
        yield column
        return
    for child in column.flatten() if pa.types.is_struct(column.type) else [column.values]:
        yield from _leaves(child)
