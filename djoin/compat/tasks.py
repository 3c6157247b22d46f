"""The classes of Dask's task graph nodes.

A ``Task`` whose key is None is not in the graph. It is nested: it runs inside the task that has
it as an argument.
"""

from djoin.compat import private_imports

with private_imports():
    from dask._task_spec import Alias, DataNode, GraphNode, List, Task, TaskRef

__all__ = ["Alias", "DataNode", "GraphNode", "List", "Task", "TaskRef"]
