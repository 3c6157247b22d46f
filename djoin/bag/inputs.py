"""Bags going in and coming out, and what is known about them."""

import itertools
import os
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import dask.dataframe as dd
import pandas as pd
import pyarrow as pa
from dask.bag import Bag
from dask.highlevelgraph import HighLevelGraph
from distributed.protocol.pickle import dumps

from djoin.bag.exec.keys import KeyOf
from djoin.bag.exec.spill_buffer import MEMORY_PER_PICKLED_BYTE
from djoin.compat.bag import reify
from djoin.compat.tasks import DataNode, GraphNode, Task, TaskRef
from djoin.errors import InputError
from djoin.graph import Graph, task_name
from djoin.plan.explain import Plan
from djoin.plan.layout import Layout, Lineage, recall, remember, with_layout
from djoin.plan.partitioners import RangePartitioner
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


class _Chunks(list[Any]):
    """Dask sends a plain list record by record, which is many times slower than one pickle."""


@dataclass(frozen=True)
class KeyedBag:
    bag: Any
    key: KeyOf

    def __len__(self) -> int:
        return int(self.bag.npartitions)

    def chunks(self, index: int) -> Task:
        """A task to nest in its consumer, which gives the partition's chunks lazily."""
        return Task(None, self.key.chunks, TaskRef((self.bag.name, index)))

    def streams(self) -> list[Task]:
        return [self.chunks(i) for i in range(len(self))]

    def kept(self, graph: Graph, index: int) -> TaskRef:
        """The chunks as a task of their own, for a consumer that may run on another worker."""
        return graph.add(graph.task("keys", index, _Chunks, self.chunks(index)))

    def facts(self) -> InputStats:
        layouts = _layouts_of(self.bag)
        ranges = [x.partitioner for x in layouts if isinstance(x.partitioner, RangePartitioner)]
        width = max((len(cut) for r in ranges for cut in r._cuts()), default=1)
        filtered = len(list(_under_filters(self.bag))) > 1
        facts = InputStats(len(self), _estimate_bytes(self.bag), filtered=filtered)
        return with_layout(facts, layouts, (self.key,), width)


def as_bag(data: Any, owner: str) -> Any:
    if isinstance(data, Bag):
        return data
    if isinstance(data, _NOT_RECORDS) or not isinstance(data, Iterable):
        raise InputError(
            f"{owner} is a {type(data).__name__}, but the other input is a bag. Pass records: "
            "dask.bag.read_text reads a file, and a Dask frame has .to_bag()."
        )
    records = list(data.items() if isinstance(data, Mapping) else data)
    name = task_name("records", uuid.uuid4().hex)
    # A node, since Dask would take a tuple in a plain list for a task or a key.
    return Bag({(name, 0): DataNode((name, 0), records)}, name, 1)


def new_bag(
    graph: Graph,
    stage: str,
    outputs: Sequence[GraphNode],
    inputs: Sequence[KeyedBag],
    known: Lineage,
) -> Any:
    """Each output gives an iterator. Dask drops ``reify`` where the next step can stream."""
    name = task_name(stage, graph.token)
    for i, output in enumerate(outputs):
        graph.add(Task((name, i), reify, output))
    remember(name, known)
    layers = HighLevelGraph.from_collections(name, graph.tasks, [feed.bag for feed in inputs])
    return Bag(layers, name, len(outputs))


def _under_filters(bag: Any) -> Iterator[str]:
    """The bag's name, then that of each bag of which it is a filtered copy."""
    name = bag.name
    while True:
        yield name
        match bag.dask.layers.get(name, {}).get((name, 0)):
            case (outer, (inner, _, (str(source), 0))) if outer is reify and inner in (
                filter,
                itertools.filterfalse,
            ):
                name = source
            case _:
                return


def _layouts_of(bag: Any) -> Sequence[Layout]:
    return next((found for name in _under_filters(bag) if (found := recall(name).layouts)), ())


def _estimate_bytes(bag: Any) -> int | None:
    """Known only for records that are in this process's memory."""
    *_, name = _under_filters(bag)
    layer = bag.dask.layers.get(name, {})
    parts = [layer.get((name, i)) for i in range(bag.npartitions)]
    parts = [part.value if isinstance(part, DataNode) else part for part in parts]
    return estimate_records(parts) if all(isinstance(part, list) for part in parts) else None


def estimate_records(parts: Sequence[list[Any]]) -> int | None:
    total = sum(map(len, parts))
    sample = [record for part in parts for record in part[:: max(1, total // _SAMPLED_RECORDS)]]
    try:
        return MEMORY_PER_PICKLED_BYTE * len(dumps(sample)) * total // max(1, len(sample))
    except Exception:  # The task that has to move such a record says so.
        return None


def plan_behind(bag: Any) -> Plan | None:
    """The plan of the last join that leads to the bag."""
    level = {bag.name}
    while level:
        for name in sorted(level):
            if plan := recall(name).plan:
                return plan
        level = {below for name in level for below in bag.dask.dependencies.get(name, ())}
    return None
