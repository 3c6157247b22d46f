"""Nest the steps that make a partition inside the task that reads it, so that it streams.

Dask streams only along a chain of single inputs, so it would give a join whole lists.
"""

import uuid
from collections.abc import Sequence
from typing import Any

from dask.highlevelgraph import HighLevelGraph

from djoin.bag.inputs import KeyedBag
from djoin.compat.bag import optimize_bag, reify
from djoin.compat.tasks import Alias, Task, TaskRef
from djoin.graph import Graph

Place = tuple[int, int]  # A feed, and one of its partitions


def streamed(feeds: Sequence[KeyedBag], wanted: Sequence[Place]) -> dict[Place, Task]:
    """Tasks that give the partitions' chunks. Steps that feeds share stay apart."""
    if not wanted:
        return {}
    graph = Graph(uuid.uuid4().hex)
    for side, feed in enumerate(feeds):
        for i, stream in enumerate(feed.streams()):
            graph.add(Task(graph.key("stream", side, i), stream.func, *stream.args))
    upstream = HighLevelGraph.merge(*(feed.bag.dask for feed in feeds))
    fused = optimize_bag({**upstream, **graph.tasks}, list(graph.tasks))
    tasks = {place: fused[graph.key("stream", *place)] for place in wanted}
    return {at: _lazy(fused[t.target]) if isinstance(t, Alias) else t for at, t in tasks.items()}


def _lazy(chain: Task) -> Task:
    """Drop the lists that ``read_text`` and ``from_delayed`` make, which Dask's optimiser keeps."""
    steps = dict(chain.args[0])

    def source_of(key: Any, func: Any) -> Any:
        step = steps.get(key)
        if isinstance(step, Task) and step.func is func and len(step.args) == 1:
            return step.args[0].key if isinstance(step.args[0], TaskRef) else None
        return None

    for key in list(steps):
        if (source := source_of(key, reify)) is not None:
            steps[key] = Alias(key, source)
            if (lines := source_of(source, list)) is not None:
                steps[source] = Alias(source, lines)
    return Task(chain.key, chain.func, steps, *chain.args[1:])
