"""The fusion of a pipeline's input into the tasks that read it, where there are many of those.

``compute`` fuses no tasks. A partition that ``from_map`` makes and a function changes is three
tasks before djoin sees it, and at hundreds of partitions the scheduler then sets the pace.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from dask.core import flatten

from djoin.compat import private_imports
from djoin.compat.expr import DjoinExpr, breadth_first
from djoin.compat.tasks import Task

with private_imports():
    from dask._expr import Expr
    from dask._task_spec import convert_legacy_graph
    from dask.dataframe.dask_expr._expr import Blockwise

MANY_PARTITIONS = 100  # Below this, each step keeps its own name and time on Dask's dashboard.

# Runs after each fused task. It gets the names of that one's group and inputs, and its result.
AfterFused = Callable[[str, Sequence[str], Any], Any]


def fused_graph(
    after_fused: AfterFused, by_dask: Callable[[Expr], dict[Any, Any]], outputs: Expr
) -> dict[Any, Any]:
    """Return the graph of a compute, in which djoin's tasks make the inputs that only they read."""
    graph: dict[Any, Any] = by_dask(outputs)
    steps = list(breadth_first(outputs))
    many = {x._name for x in steps if isinstance(x, Blockwise) and x.npartitions >= MANY_PARTITIONS}
    if not many:
        return graph
    graph = dict(convert_legacy_graph(graph))
    readers = Counter(key for task in graph.values() for key in task.dependencies)
    readers.update(flatten(outputs.__dask_keys__()))

    def chain_to(key: Any) -> list[Task]:
        """Return the tasks that make a partition from nothing, if no other needs any of them."""
        chain: list[Task] = []
        while key[0] in many and readers[key] == 1 and type(task := graph[key]) is Task:
            chain.append(task)
            if len(task.dependencies) != 1:
                return [] if task.dependencies else chain
            (key,) = task.dependencies
        return []

    tokens = tuple(x.deterministic_token for x in steps if isinstance(x, DjoinExpr))
    for key, task in list(graph.items()):
        is_ours = type(task) is Task and isinstance(key, tuple) and str(key[0]).endswith(tokens)
        chains = list(filter(None, map(chain_to, task.dependencies))) if is_ours else []
        if 0 < len(chains) <= 2:  # More would take their turns in one task, and not side by side.
            made = [_followed(after_fused, step) for chain in chains for step in chain]
            graph[key] = Task.fuse(task, *made, key=key)
            for step in made:
                del graph[step.key]
    return graph


def _followed(after_fused: AfterFused, task: Task) -> Task:
    inputs = [key[0] for key in task.dependencies]
    after = partial(after_fused, task.key[0], inputs)
    return Task(task.key, after, task, _data_producer=task.data_producer)
