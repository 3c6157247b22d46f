"""Turn a caller's data into the input of a bag operation, and its tasks into a new bag."""

import os
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import dask.dataframe as dd
import pandas as pd
import pyarrow as pa
from dask.bag import Bag

from djoin.bag.exec.keys import Chunk, KeyOf
from djoin.bag.exec.spill_buffer import MEMORY_PER_PICKLED_BYTE
from djoin.bag.lineage import layouts_of, with_lineage
from djoin.compat.bag import (
    bag_from_records,
    bag_from_tasks,
    names_through_filters,
    partition_ref,
    partitions_in_memory,
)
from djoin.compat.tasks import GraphNode, Task, TaskRef
from djoin.compat.worker import dumps
from djoin.errors import InputError
from djoin.graph import Graph, after, task_name
from djoin.observe.cluster.announcement import announced
from djoin.observe.metrics import JoinTag, stage
from djoin.observe.outline import OutlineStep, lone_join_steps
from djoin.plan.layout import Lineage, with_layout
from djoin.plan.partitioners import RangePartitioner
from djoin.plan.spec import Side
from djoin.plan.statistics import InputStats

_NOT_RECORDS = (
    str,
    bytes,
    os.PathLike,
    pd.DataFrame,
    dd.DataFrame,
    dd.Series,
    pa.Table,
    pa.RecordBatch,
)
_SAMPLED_RECORDS = 100


class _ChunkList(list[Any]):
    """A list of chunks that Dask sends as one pickle.

    Dask sends a plain list record by record, which is many times slower.
    """


@dataclass(frozen=True)
class TableRecords:
    """A table's rows as a bag of dicts with these ``labels``, and what is known of its size."""

    bag: Bag
    labels: Sequence[Any]
    stats: InputStats

    def keyed(self, key: KeyOf, owner: str) -> "KeyedBag":
        for item in key.items or ():
            if item not in self.labels:
                columns = ", ".join(map(repr, self.labels))
                raise InputError(f"{owner} has no column {item!r}. Its columns are {columns}.")
        return KeyedBag(self.bag, key, self.stats)


@dataclass(frozen=True)
class KeyedBag:
    """One input of a join, sort or grouping: a bag, and the way to take each record's key.

    Its length is its number of partitions.
    """

    bag: Bag
    key: KeyOf
    known: InputStats | None = None  # If it is a table's.

    def __len__(self) -> int:
        return int(self.bag.npartitions)

    def chunks(self, index: int) -> Task:
        """Return a task that gives one partition's chunks lazily, to nest in its consumer."""
        return Task(None, self.key.chunks, partition_ref(self.bag, index))

    def streams(self) -> list[Task]:
        """Return the ``chunks`` task of every partition."""
        return [self.chunks(i) for i in range(len(self))]

    def materialized(self, graph: Graph, tag: JoinTag, side: Side, index: int) -> TaskRef:
        """Add a task that lists one partition's chunks, for a consumer on any worker."""
        listed = in_stage(tag, f"keys-{side}", index, _ChunkList)
        return graph.add(graph.task("keys", index, listed, self.chunks(index)))

    def stats(self) -> InputStats:
        """Return what the planner can know about this input without computing it."""
        if self.known:
            return self.known
        layouts = layouts_of(self.bag)
        ranges = [x.partitioner for x in layouts if isinstance(x.partitioner, RangePartitioner)]
        # A key function doesn't say how many parts its keys have, but the boundaries show it.
        key_width = max((len(cut) for r in ranges for cut in r._boundary_keys()), default=1)
        *filters, unfiltered = names_through_filters(self.bag)
        partitions = partitions_in_memory(self.bag, unfiltered)
        nbytes = None if partitions is None else estimate_bytes(partitions)
        stats = InputStats(len(self), nbytes, filtered=bool(filters))
        return with_layout(stats, layouts, (self.key,), key_width)


def in_stage(
    tag: JoinTag, name: str, index: int, consume: Callable[[Iterable[Chunk]], Any]
) -> Callable[[Iterable[Chunk]], Any]:
    """Return a function of chunks as a stage of a join, whose time includes the key function's."""
    return partial(_run_stage, tag, name, index, consume)


def _run_stage(
    tag: JoinTag,
    name: str,
    index: int,
    consume: Callable[[Iterable[Chunk]], Any],
    chunks: Iterable[Chunk],
) -> Any:
    def counted() -> Iterator[Chunk]:
        for chunk in chunks:
            metrics.rows_in = metrics.rows_out = metrics.rows_in + len(chunk[0])
            yield chunk

    with stage(tag, name, index) as metrics:
        return consume(counted())


def as_bag(data: Any, label: str) -> Bag:
    """Return a bag as it is, and other records as a bag of one partition.

    A mapping gives its items. ``label`` names the input in an error.
    """
    if isinstance(data, Bag):
        return data
    if isinstance(data, _NOT_RECORDS) or not isinstance(data, Iterable):
        raise InputError(
            f"{label} is a {type(data).__name__}, but the other input is a bag. Pass records: "
            "dask.bag.read_text reads a file, and a Dask frame has .to_bag()."
        )
    records = list(data.items() if isinstance(data, Mapping) else data)
    return bag_from_records(task_name("records", uuid.uuid4().hex), records)


def new_bag(
    graph: Graph,
    stage: str,
    outputs: Sequence[GraphNode],
    inputs: Sequence[KeyedBag],
    lineage: Lineage,
    join: JoinTag | None = None,
) -> Bag:
    """Return an operation's lazy result. Each output gives the iterator of one partition."""
    name = task_name(stage, graph.token)
    steps = lone_join_steps(join, len(outputs)) if join else [OutlineStep(stage, stage)]
    outputs = [
        Task(None, after, outputs[0], announced((name, 0), steps, graph.tasks)),
        *outputs[1:],
    ]
    bag = bag_from_tasks(name, outputs, graph.tasks, [keyed.bag for keyed in inputs])
    return with_lineage(bag, lineage)


def estimate_bytes(partitions: Sequence[list[Any]]) -> int | None:
    """Estimate the memory that records take, from a pickled sample. None if that won't pickle."""
    total = sum(map(len, partitions))
    step = max(1, total // _SAMPLED_RECORDS)
    sample = [record for partition in partitions for record in partition[::step]]
    try:
        return MEMORY_PER_PICKLED_BYTE * len(dumps(sample)) * total // max(1, len(sample))
    except Exception:  # The task that has to move such a record reports it.
        return None
