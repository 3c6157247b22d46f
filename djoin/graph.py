"""The builder of an operation's task graph, which gives tasks names that read well on a dashboard.

A task's key is ``("djoin-<stage>-<token>", *index)``. The *stage* says what the task does, such
as ``split-left`` or ``join``. The *token* is a hash that identifies the operation.
"""

import gc
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from itertools import count
from typing import Any

from djoin.compat.tasks import GraphNode, List, Task, TaskRef, key_split, producer_task

_FOLD_FAN_IN = 16


class Graph:
    """The tasks of one operation, such as a join. ``tasks`` is the mapping to hand to Dask.

    ``owners`` has, for each task group that a step of a plan has added, the name of that step.
    """

    def __init__(self, token: str) -> None:
        self.token, self._suffix, self._step = token, "", ""
        self.owners: dict[str, str] = {}
        self.tasks: dict[Any, Task] = {}
        self._broadcast: set[Any] = set()

    def within(self, part: str) -> "Graph":
        """Return a view that adds to this graph, with stage names that end in ``-<part>``.

        It lets the same code add its stages twice, as for each side, without a clash of keys.
        """
        view = copy(self)
        view._suffix = f"{self._suffix}-{part}"
        return view

    def owned_by(self, step: str) -> "Graph":
        """Return a view that adds to this graph, and whose stages belong to a step."""
        view = copy(self)
        view._step = step
        return view

    @property
    def id(self) -> str:
        """A text that differs between the views of a graph, and between graphs."""
        return f"{self._suffix}-{self.token}".lstrip("-")

    def key(self, stage: str, *index: int) -> tuple[Any, ...]:
        self.owners[name := task_name(stage + self._suffix, self.token)] = self._step
        return (name, *index)

    def task(self, stage: str, index: int, func: Callable[..., Any], *args: Any) -> Task:
        """Return a named task that isn't in the graph. Add it, or nest it in another task."""
        return Task(self.key(stage, index), func, *args)

    def add(self, task: Task) -> TaskRef:
        """Put a task in the graph, and return a reference that other tasks can take as input."""
        # Dask holds a task back until a worker has room, but only if it has very few inputs.
        if len(task.dependencies) > 1 and task.dependencies <= self._broadcast:
            task = producer_task(task.key, after, task)
        self.tasks[task.key] = task
        return task.ref()

    def add_broadcast(self, task: Task) -> TaskRef:
        """Add a task whose result goes to every worker, so that it is no reason to run anywhere."""
        self._broadcast.add(task.key)
        return self.add(task)

    def fold(
        self, stage: str, func: Callable[[list[Any]], Any], parts: Sequence[TaskRef]
    ) -> TaskRef:
        """Reduce one or more results to one, in a tree, so that no task holds many at once.

        ``func`` takes a list of neighbouring results, or of its own earlier results.
        """
        return self.add(self.nested_fold(stage, func, parts))

    def nested_fold(
        self, stage: str, func: Callable[[list[Any]], Any], parts: Sequence[GraphNode]
    ) -> Task:
        """Do as ``fold`` does, but return the last task, to nest in the one that uses it."""
        for depth in count():
            tasks = [
                Task(self.key(stage, depth, i), func, List(*parts[i : i + _FOLD_FAN_IN]))
                for i in range(0, len(parts), _FOLD_FAN_IN)
            ]
            if len(tasks) == 1:
                break
            parts = list(map(self.add, tasks))
        return tasks[0]

    def side_by_side(self, tasks: Sequence[Task]) -> list[GraphNode]:
        """Add some tasks whose results all go to one other, and return nodes for that one.

        A lone task is nested instead, since a cluster takes milliseconds to start the next.
        """
        return list(tasks) if len(tasks) == 1 else list(map(self.add, tasks))


@contextmanager
def gc_paused() -> Iterator[None]:
    """Pause the cycle collector, which would walk a large graph again and again as it grows."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def after(result: Any, *_prerequisites: object) -> Any:
    """Return ``result``. As a task, it holds that back until other tasks have succeeded."""
    return result


def task_name(stage: str, token: str) -> str:
    """Return the first item of the keys of a stage's tasks."""
    return f"djoin-{stage}-{token}"


def name_of(key: Any) -> str:
    """Return the name of a task and its like: the stage for djoin's, and Dask's name for others."""
    if token := token_of(key):
        return str(key[0]).removeprefix("djoin-").removesuffix(f"-{token}")
    return str(key_split(key[0] if isinstance(key, tuple) and key else key))


def group_of(key: Any) -> str:
    """Return the name of a task's group: the same step's tasks for all partitions."""
    return str(key[0] if isinstance(key, tuple) and key else key_split(key))


def partition_of(key: Any) -> int | None:
    """Return the number of the partition that a task works on, if its key has one."""
    return key[-1] if isinstance(key, tuple) and key and isinstance(key[-1], int) else None


def token_of(key: Any) -> str | None:
    """Return the token of the operation that a task belongs to, or None if it isn't djoin's."""
    name = key[0] if isinstance(key, tuple) and key else None
    return name.rpartition("-")[2] if isinstance(name, str) and name.startswith("djoin-") else None
