"""Partitioners, which are the rules that give each key a partition id."""

import operator
from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from itertools import pairwise
from typing import Any

import numpy as np

from djoin.errors import InputError, KeyTypeError, LayoutError
from djoin.kernels.columns.arrays import plain_values
from djoin.kernels.columns.batch import Batch
from djoin.kernels.columns.printed import printed_key
from djoin.kernels.columns.values import NULL, Key, as_key, format_key, holds_null, plain
from djoin.kernels.compiled import Array
from djoin.kernels.hash.buckets import buckets, partition_ids, value_hashes
from djoin.kernels.sort.ranges import range_partition_ids


class Partitioner(ABC):
    """A rule that puts each key in one of ``n`` partitions.

    Two inputs are aligned when their partitioners are equal. The methods start with an underscore
    because they are for djoin's own use, while the subclasses are public.
    """

    n: int

    @abstractmethod
    def _partition_ids(self, keys: Batch) -> Array:
        """Return the partition of each row of a batch that holds only the key columns."""

    def _partition_ids_of_values(self, keys: Sequence[Any]) -> Array:
        """Return the partition of each of a bag's keys, where a composite key is a tuple."""
        raise NotImplementedError

    def _describe(self) -> str:
        """Return a name with no key values in it, since plans are shown on the dashboard."""
        return f"{type(self).__name__} of {self.n} partitions"


@dataclass(frozen=True)
class HashPartitioner(Partitioner):
    """A partitioner that spreads keys over ``n`` partitions by a hash of their value.

    Null keys go to partition 0. A key of one integer, text, date or time column lands in the
    bucket that Iceberg's ``bucket[n]`` gives.

    >>> HashPartitioner(32)
    HashPartitioner(n=32)
    """

    n: int

    def __post_init__(self) -> None:
        object.__setattr__(self, "n", check_count(self.n, "HashPartitioner's n"))

    def _partition_ids(self, keys: Batch) -> Array:
        return buckets(keys.columns, self.n)

    def _partition_ids_of_values(self, keys: Sequence[Any]) -> Array:
        return partition_ids(value_hashes(keys)[0], self.n)

    def _describe(self) -> str:
        return f"HashPartitioner({self.n})"


@dataclass(frozen=True, init=False)
class RangePartitioner(Partitioner):
    """A partitioner that cuts the keys at ascending ``boundaries``.

    For a composite key each boundary is a tuple. A key equal to a boundary goes to the later
    partition, and null keys go to the last. In a frame, a float beside a decimal is the number
    that it prints as. The boundaries are sent with every task that partitions rows.

    >>> RangePartitioner([100, 200]).n
    3
    """

    boundaries: tuple[Any, ...] = field(compare=False)
    _printed: tuple[Key, ...] = field(repr=False)

    def __init__(self, boundaries: Iterable[Any]) -> None:
        if isinstance(boundaries, str | bytes) or not isinstance(boundaries, Iterable):
            raise InputError(f"RangePartitioner takes a list of boundaries, not {boundaries!r}.")
        cuts = [tuple(map(plain, b if isinstance(b, tuple | list) else [b])) for b in boundaries]
        if any(not cut or cut[0] is NULL for cut in cuts):
            raise InputError("A boundary can't be null: null keys go to the last partition.")
        object.__setattr__(self, "_printed", tuple(map(printed_key, cuts)))
        try:
            disorder = next((pair for pair in pairwise(self._printed) if pair[0] >= pair[1]), None)
        except TypeError as error:
            raise KeyTypeError(f"The boundaries can't be ordered: {error}.") from error
        if disorder:
            before, after = (format_key(cuts[self._printed.index(x)]) for x in disorder)
            raise InputError(f"Boundaries must ascend, but {after} follows {before}.")
        bare = (c[0] if len(c) == 1 and not isinstance(c[0], tuple) else c for c in cuts)
        object.__setattr__(self, "boundaries", tuple(bare))
        object.__setattr__(self, "n", len(cuts) + 1)

    def _boundary_keys(self) -> list[Key]:
        """Return the boundaries as tuples, also for a key of one column."""
        return [b if isinstance(b, tuple) else (b,) for b in self.boundaries]

    def _partition_ids(self, keys: Batch) -> Array:
        cuts = self._boundary_keys()
        if any(len(cut) != len(keys.columns) for cut in cuts):
            raise InputError(
                f"The key has {len(keys.columns)} column(s), so each boundary of the "
                "RangePartitioner needs as many values."
            )
        return range_partition_ids(keys, cuts)

    def _partition_ids_of_values(self, keys: Sequence[Any]) -> Array:
        cuts = self._boundary_keys()
        try:
            return np.fromiter((bisect_right(cuts, as_key(k)) for k in keys), np.int64, len(keys))
        except TypeError as error:
            raise KeyTypeError(f"Can't order the keys among the boundaries: {error}.") from error


@dataclass(frozen=True)
class CustomPartitioner(Partitioner):
    """A partitioner that puts each key in partition ``func(key)``, which must be in ``range(n)``.

    ``func`` gets a Python value, or a tuple for a composite key. A whole number arrives as
    ``int`` whatever its type, so that equal keys meet. Null keys go to partition 0, and
    ``func`` never sees them. It is sent with every task that partitions rows.

    >>> by_last_digit = CustomPartitioner(lambda user_id: user_id % 10, 10)
    """

    func: Callable[[Any], int]
    n: int

    def __post_init__(self) -> None:
        if not callable(self.func):
            raise InputError(f"CustomPartitioner takes a function first, not {self.func!r}.")
        object.__setattr__(self, "n", check_count(self.n, "CustomPartitioner's n"))

    def _partition_ids(self, keys: Batch) -> Array:
        rows = zip(*map(plain_values, keys.columns), strict=True)
        return np.fromiter(map(self._partition_id, rows), np.int64, len(keys))

    def _partition_ids_of_values(self, keys: Sequence[Any]) -> Array:
        return np.fromiter(map(self._partition_id, map(as_key, keys)), np.int64, len(keys))

    def _partition_id(self, key: Key) -> int:
        if holds_null(key):
            return 0
        key = tuple(map(_whole_as_int, key))
        found = self.func(key[0] if len(key) == 1 else key)
        if not (isinstance(found, int | np.integer | np.bool_) and 0 <= found < self.n):
            raise LayoutError(
                f"The CustomPartitioner gave {found!r} for the key {format_key(key)}. "
                f"It must give an integer from 0 to {self.n - 1}."
            )
        return int(found)


@dataclass(frozen=True)
class DescendingRanges(Partitioner):
    """The range partitioner of a sort in which some column descends."""

    boundaries: Sequence[Key]
    descending: Sequence[bool]

    def __post_init__(self) -> None:
        object.__setattr__(self, "n", len(self.boundaries) + 1)

    def _partition_ids(self, keys: Batch) -> Array:
        return range_partition_ids(keys, self.boundaries, self.descending)


@dataclass(frozen=True)
class RangesBySource:
    """The ranges of a sort that cuts within a key, by the input partition that each row is from.

    Each boundary is a key and such a partition's number. It isn't a partitioner, since a key alone
    doesn't say where its rows are.
    """

    boundaries: Sequence[Key]

    @property
    def n(self) -> int:
        return len(self.boundaries) + 1


def _whole_as_int(value: Any) -> Any:
    whole = (
        isinstance(value, float | Decimal) and abs(value) != float("inf") and value == int(value)
    )
    return int(value) if whole or isinstance(value, bool) else value


def check_count(value: Any, what: str) -> int:
    """Return a number of partitions as an ``int``. ``what`` names the argument in the error."""
    if isinstance(value, bool) or not hasattr(value, "__index__") or not 0 < value < 2**31:
        raise InputError(f"{what} must be a positive integer, not {value!r}.")
    return operator.index(value)
