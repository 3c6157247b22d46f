"""An input of a join, as the tasks that give its partitions as batches."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from djoin.compat.tasks import Task
from djoin.frame.schema.batch import BatchSchema


@dataclass(frozen=True)
class JoinInput:
    """The partitions of one input, and the fields to read from them."""

    schema: BatchSchema
    npartitions: int
    reader: Callable[[BatchSchema, int], Task]
    from_files: bool
    in_fixed_order: bool  # A rerun is sure to give each partition's rows in the same order.

    def __len__(self) -> int:
        return self.npartitions

    def keys_only(self) -> "JoinInput":
        return replace(self, schema=self.schema.keys_only())

    def batch(self, index: int) -> Task:
        """Return a task to nest in its consumer, since Dask fuses no tasks under ``compute``."""
        return self.reader(self.schema, index)

    def batches(self) -> list[Task]:
        return [self.batch(i) for i in range(len(self))]
