"""The machines that a join will run on, and the memory limits that follow from them."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Resources:
    """The workers and the ``djoin.*`` settings as they were when djoin was called.

    A local scheduler counts as one worker. Sizes are in bytes.
    """

    distributed: bool
    workers: int
    threads: int  # Over all workers.
    worker_memory: int  # The smallest worker's.
    partition_bytes: int
    broadcast_fraction: float
    exchange: str
    max_fan: int
    output_bytes: int | None = None  # djoin.output-limit, if it is set.
    exchange_directory: str | None = None

    @property
    def thread_memory(self) -> int:
        """One thread's share of its worker's memory."""
        return self.worker_memory * self.workers // self.threads

    @property
    def target_bytes(self) -> int:
        """The input that one task should join. It needs several times that while it works."""
        return max(1, min(self.partition_bytes, self.thread_memory // 16))

    @property
    def read_bytes(self) -> int:
        """The size to cut inputs to, counting all of their columns. A task holds it three times."""
        return self.target_bytes

    @property
    def merge_bytes(self) -> int:
        """The shards that an exchange merges at once. That takes three times as much.

        It doesn't shrink with the partitions, since each partition pays for each merged run.
        """
        return min(max(2**27, self.partition_bytes), self.thread_memory // 32)

    @property
    def task_limit(self) -> int:
        """The most input that the planner knowingly gives one task."""
        return self.thread_memory // 4

    @property
    def spill_above(self) -> int:
        """The input above which a shuffle's join task splits its rows again, on disk."""
        return min(self.thread_memory // 6, 8 * self.partition_bytes)

    @property
    def output_limit(self) -> int:
        """The most output that a task may make by multiplying its rows."""
        return self.output_bytes or min(self.max_build_bytes, max(self.thread_memory // 4, 2**30))

    @property
    def max_build_bytes(self) -> int:
        """The most that a broadcast side may take, with its index, even if the user forces it."""
        return self.worker_memory // 2

    @property
    def largest_partition(self) -> int:
        """The most rows, in bytes, that a task may join at once or return."""
        return max(self.output_limit, self.max_build_bytes)

    def most_held_shards(self, is_known: bool) -> int:
        """Return the most of a shuffle's shards that a local scheduler keeps in memory.

        It keeps more if the inputs' sizes are known, since it then knows that they fit.
        """
        partitions = 32 if is_known else 8
        return min(self.worker_memory // 4, max(partitions * self.partition_bytes, 2**24))

    @property
    def output_target(self) -> int:
        """The most output that the planner knowingly has one task make."""
        return self.worker_memory // 4

    @property
    def broadcast_limit(self) -> int:
        """The largest side that the planner chooses to broadcast."""
        return int(self.worker_memory * self.broadcast_fraction)
