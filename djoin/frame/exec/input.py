"""An input of an operator, as the tasks that give its partitions as batches."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

from djoin.compat.tasks import Task
from djoin.frame.schema.batch import BatchSchema
from djoin.graph import Graph
from djoin.kernels.columns.batch import Batch
from djoin.plan.strategies import Transport
from djoin.shuffle.exchange.shards import LazyShard
from djoin.shuffle.exchange.spill import SpillFile


@dataclass(frozen=True)
class BatchInput:
    """The partitions of one input, and the fields to read from them."""

    schema: BatchSchema
    npartitions: int
    reader: Callable[[BatchSchema, int], Task]
    is_repeatable: bool  # A rerun is sure to give each partition's rows in the same order.
    is_stored: bool = False  # A partition can be read twice, since no step has worked on it.

    def __len__(self) -> int:
        return self.npartitions

    def keys_only(self) -> "BatchInput":
        return replace(self, schema=self.schema.keys_only())

    def batch(self, index: int) -> Task:
        """Return a task to nest in its consumer, since Dask fuses no tasks under ``compute``."""
        return self.reader(self.schema, index)

    def batches(self) -> list[Task]:
        return [self.batch(i) for i in range(len(self))]

    def holding(
        self, graph: Graph, stage: str, numbers: Iterable[int], transport: Transport
    ) -> "BatchInput":
        """Return the input with these partitions made once, and held until they are last read."""
        held = {
            i: graph.add(graph.task(stage, i, _hold, self.batch(i), transport)) for i in numbers
        }

        def reader(wanted: BatchSchema, index: int) -> Task:
            if index in held:
                return Task(None, _first_columns, held[index], len(wanted.fields))
            return self.reader(wanted, index)

        return replace(self, reader=reader)


def _hold(batch: Batch, transport: Transport) -> Batch | LazyShard:
    return SpillFile().spill(batch) if transport.spills(batch.nbytes) else batch


def _first_columns(held: Batch | LazyShard, width: int) -> Batch:
    batch: Batch = held.load() if isinstance(held, LazyShard) else held
    return batch.first_columns(width)
