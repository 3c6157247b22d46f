"""What the planner knows about a join's inputs. All of it comes from metadata."""

import math
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass

from djoin.kernels.columns.values import NULL, Key
from djoin.kernels.hash.table import HashTable
from djoin.plan.estimates import Estimate
from djoin.plan.partitioners import Partitioner, RangePartitioner
from djoin.plan.spec import ByValues, Match

# Copying this little to every worker is cheaper than any shuffle's tasks.
TINY_BYTES = 2**20

_ROW_NUMBER_BYTES = 8
_FILTER_ERROR = 2  # Filters are taken to keep up to this many times the rows that are expected.

# A temporal index has a hash table of the groups, and the times and row numbers in order.
_TEMPORAL_INDEX_BYTES_PER_ROW = 80


@dataclass(frozen=True)
class KeyRange:
    """The keys that one partition or row group may hold: from ``low`` to ``high``, inclusive.

    ``low`` may be a prefix of a key, down to the empty tuple, which is below all keys.
    """

    low: Key
    high: Key
    number: int  # Its position among the input's partitions or row groups.
    label: str  # How a message names it.
    nbytes: int | None = None
    stray_nulls: bool = False  # It may also hold null keys, whatever ``high`` says.
    continues: bool = False  # It belongs to the same partition as the range before.
    file: str | None = None


@dataclass(frozen=True)
class InputStats:
    """The size of one input, and how its rows lie by the join's keys. None means unknown."""

    npartitions: int
    nbytes: int | None = None  # An estimate of its memory, should its filters keep every row.
    partitioner: Partitioner | None = None
    sorted_within: bool = False  # Each partition is surely sorted, since djoin sorted it.
    key_ranges: Sequence[KeyRange] | None = None  # Those that may hold rows, in the input's order.
    filtered: bool = False  # It may be far smaller than ``nbytes``.
    rows: int = 0  # Those of ``nbytes``, to size an index by. 0 for a bag.
    bound: int | None = None  # If it may be larger than ``nbytes``, a size that it can't exceed.
    largest_bytes: int = 0  # The largest partition, if they are files that could be cut finer.
    is_guess: bool = False  # It comes from a step that may give any number of rows.
    kept: float = 1.0  # The share of ``nbytes`` that its filters are likely to keep at most.
    is_shuffled: bool = False  # A shuffle made its partitions. Only a join by time asks.

    @property
    def likely_bytes(self) -> int | None:
        """The size that the input is likely not to exceed, after its filters."""
        return self.nbytes and math.ceil(self.nbytes * self.kept)

    def build_weight(self, match: Match) -> int:
        """Return the memory that the input is likely to take at most as a build side."""
        return peak_build_bytes(match, self.likely_bytes or 0, round(self.rows * self.kept))

    @property
    def max_bytes(self) -> int | None:
        """The size that the input is sure not to exceed."""
        return self.bound or self.nbytes


def sized(
    npartitions: int,
    estimate: Estimate | None,
    columns: Iterable[Hashable],
    filtered: bool,
    expected_rows: float | None = None,
) -> InputStats:
    """Return the statistics of an input of which these columns are read.

    ``expected_rows`` is how many pass all of its filters, once those are known.
    """
    if estimate is None:
        return InputStats(npartitions, filtered=filtered)
    width = estimate.row_bytes(columns) or _ROW_NUMBER_BYTES
    most = estimate.max_rows
    likely = min(estimate.unfiltered_rows, most)
    return InputStats(
        npartitions,
        round(likely * width),
        filtered=filtered or not estimate.is_bounded,
        rows=round(likely),
        bound=round(most * width) if most > likely else None,
        is_guess=not estimate.is_bounded,
        kept=_kept(expected_rows, likely),
    )


def _kept(expected_rows: float | None, rows: float) -> float:
    """Return the share of some rows that filters are likely to keep at most."""
    return 1.0 if expected_rows is None else min(1.0, _FILTER_ERROR * expected_rows / max(1, rows))


@dataclass(frozen=True)
class OutputStats:
    """The estimated size of a join's result, or 0 if it is unknown."""

    nbytes: int = 0
    unmultiplied_bytes: int = 0  # Of at most twice the inputs' rows.
    kept: float = 1.0  # The share of it that the filters below are likely to keep at most.

    @staticmethod
    def of(
        result: Estimate | None,
        inputs: Sequence[Estimate | None],
        columns: Iterable[Hashable],
        expected_rows: float | None = None,
    ) -> "OutputStats":
        if result is None:
            return OutputStats()
        rows, width = result.unfiltered_rows, result.row_bytes(columns)
        doubled = 2 * sum(found.unfiltered_rows for found in inputs if found)
        return OutputStats(
            round(rows * width), round(min(rows, doubled) * width), _kept(expected_rows, rows)
        )


def build_side_bytes(match: Match, nbytes: int, rows: int) -> int:
    """Return the memory that a frame's build side takes, with its index."""
    is_hashed = isinstance(match, ByValues)
    return nbytes + rows * (HashTable.BYTES_PER_ROW if is_hashed else _TEMPORAL_INDEX_BYTES_PER_ROW)


def peak_build_bytes(match: Match, nbytes: int, rows: int) -> int:
    """Return the most that it takes at any time. Concatenating its parts holds them twice."""
    return max(2 * nbytes, build_side_bytes(match, nbytes, rows))


def open_ended(prefix: Key, width: int) -> Key:
    """Return the highest key of ``width`` columns that starts with the prefix."""
    return (*prefix, *[NULL] * width)[:width]


def key_ranges_of(partitioner: RangePartitioner, width: int, nbytes: int | None) -> list[KeyRange]:
    """Return each partition's range of the first ``width`` key columns."""
    edges = [(), *(boundary[:width] for boundary in partitioner._boundary_keys()), ()]
    share = None if nbytes is None else nbytes // partitioner.n
    return [
        KeyRange(edges[i], open_ended(edges[i + 1], width), i, f"partition {i}", share)
        for i in range(partitioner.n)
    ]
