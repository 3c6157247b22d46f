"""What the planner knows about the inputs and the machines. All of it comes from metadata."""

from collections.abc import Sequence
from dataclasses import dataclass

from djoin.kernels.columns.values import NULL, Key
from djoin.kernels.hash.table import HashTable
from djoin.plan.partitioners import Partitioner, RangePartitioner

# Copying this little to every worker is cheaper than any shuffle's tasks.
TINY_BYTES = 2**20


@dataclass(frozen=True)
class KeyRange:
    """The keys that one partition or row group may hold: ``low`` to ``high``, inclusive.

    ``low`` may be a prefix of a key, down to the empty tuple, which is below all keys.
    """

    low: Key
    high: Key
    number: int  # Its place among the input's partitions or row groups.
    label: str  # How a message names it.
    nbytes: int | None = None
    stray_nulls: bool = False  # It may also hold null keys, whatever ``high`` says.
    continues: bool = False  # It belongs to the same partition as the span before.
    file: str | None = None


@dataclass(frozen=True)
class InputStats:
    """One input, seen from the join's keys."""

    npartitions: int
    nbytes: int | None = None  # An estimate of the most that it takes in memory.
    partitioner: Partitioner | None = None
    sorted_within: bool = False  # Certain: djoin itself sorted each partition.
    key_ranges: Sequence[KeyRange] | None = None  # Those that may hold rows, in the input's order.
    filtered: bool = False  # It may be far smaller than ``nbytes``.
    rows: int = 0  # An estimate of the most that it has, where they take a hash table.


@dataclass(frozen=True)
class Resources:
    """The scheduler at hand and the ``djoin.*`` settings."""

    distributed: bool
    workers: int
    threads: int  # Over all workers.
    worker_memory: int  # The smallest worker's.
    partition_bytes: int
    broadcast_fraction: float
    exchange: str
    max_fan: int
    output_bytes: int | None = None

    @property
    def thread_memory(self) -> int:
        return self.worker_memory * self.workers // self.threads

    @property
    def target_bytes(self) -> int:
        """The input that one task should join. It needs several times that while it works."""
        return max(1, min(self.partition_bytes, self.thread_memory // 16))

    @property
    def task_limit(self) -> int:
        """The most input that the planner knowingly gives one task."""
        return self.thread_memory // 4

    @property
    def spill_above(self) -> int:
        """The input above which a task splits its rows again."""
        return min(self.thread_memory // 6, 8 * self.partition_bytes)

    @property
    def output_limit(self) -> int:
        """The most that a task may make by multiplying its rows."""
        return self.output_bytes or min(self.max_build_bytes, max(self.thread_memory // 4, 2**30))

    @property
    def max_build_bytes(self) -> int:
        return self.worker_memory // 2

    @property
    def largest_partition(self) -> int:
        return max(self.output_limit, self.max_build_bytes)

    @property
    def broadcast_limit(self) -> int:
        return int(self.worker_memory * self.broadcast_fraction)


def peak_build_bytes(nbytes: int, rows: int) -> int:
    """A broadcast side's peak: twice its rows while they are put together, then with its table."""
    return max(2 * nbytes, nbytes + HashTable.BYTES_PER_ROW * rows)


def open_ended(prefix: Key, width: int) -> Key:
    """The highest key of ``width`` columns that starts with the prefix."""
    return (*prefix, *[NULL] * width)[:width]


def range_spans(partitioner: RangePartitioner, width: int, nbytes: int | None) -> list[KeyRange]:
    """The spans of the first ``width`` key columns under a range partitioner."""
    edges = [(), *(cut[:width] for cut in partitioner._cuts()), ()]
    share = None if nbytes is None else nbytes // partitioner.n
    return [
        KeyRange(edges[i], open_ended(edges[i + 1], width), i, f"partition {i}", share)
        for i in range(partitioner.n)
    ]
