"""The classes of Dask's task graph nodes.

A ``Task`` whose key is None is not in the graph. It is nested: it runs inside the task that has
it as an argument.
"""

from collections.abc import Callable
from typing import Any

from djoin.compat import private_imports, require_parameters

with private_imports():
    from dask._task_spec import Alias, DataNode, GraphNode, List, Task, TaskRef
    from dask.utils import key_split

__all__ = ["Alias", "DataNode", "GraphNode", "List", "Task", "TaskRef", "key_split"]

# Without the parameter, Dask would pass the hint on to the task's function.
require_parameters(Task, "_data_producer")


def producer_task(key: Any, func: Callable[..., Any], *args: Any) -> Task:
    """Return a task that reads or makes data, which a cluster holds back until it has room."""
    return Task(key, func, *args, _data_producer=True)
