"""Nest the steps that make a partition inside the task that reads it, so that it streams.

Dask streams records only along a chain of tasks that each have one input. A join's task has two,
so Dask would compute each input partition as a whole list first.
"""

import uuid
from collections.abc import Sequence

from djoin.bag.inputs import KeyedBag
from djoin.compat.bag import fuse_upstream
from djoin.compat.tasks import Task
from djoin.graph import Graph

InputPartition = tuple[int, int]  # The position of an input, and one of its partition ids.


def fused_streams(
    inputs: Sequence[KeyedBag], wanted: Sequence[InputPartition]
) -> dict[InputPartition, Task]:
    """Return, for each wanted partition, a task that both makes it and gives its chunks lazily.

    A step that several partitions or inputs depend on stays a task of its own.
    """
    if not wanted:
        return {}
    graph = Graph(uuid.uuid4().hex)
    for position, keyed in enumerate(inputs):
        for i, stream in enumerate(keyed.streams()):
            graph.add(Task(graph.key("stream", position, i), stream.func, *stream.args))
    keys = [graph.key("stream", *partition) for partition in wanted]
    tasks = fuse_upstream([keyed.bag for keyed in inputs], graph.tasks, keys)
    return dict(zip(wanted, tasks, strict=True))
