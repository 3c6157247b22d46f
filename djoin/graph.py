"""The tasks of one operation, under names that read well on the dashboard."""

import gc
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from itertools import count
from typing import Any

from djoin.compat.tasks import List, Task, TaskRef

_FOLD_FAN = 16


class Graph:
    def __init__(self, token: str) -> None:
        self.token, self._suffix = token, ""
        self.tasks: dict[Any, Task] = {}

    def within(self, part: str) -> "Graph":
        """The same graph, with stage names that end in ``part``."""
        view = copy(self)
        view._suffix = f"-{part}"
        return view

    def key(self, stage: str, *index: int) -> tuple[Any, ...]:
        return (task_name(stage + self._suffix, self.token), *index)

    def task(self, stage: str, index: int, func: Callable[..., Any], *args: Any) -> Task:
        """A named task that is not yet in the graph, and may instead be nested in another."""
        return Task(self.key(stage, index), func, *args)

    def add(self, task: Task) -> TaskRef:
        self.tasks[task.key] = task
        return task.ref()

    def fold(
        self, stage: str, func: Callable[[list[Any]], Any], parts: Sequence[TaskRef]
    ) -> TaskRef:
        """Combine parts in a tree, so that no task holds many at once."""
        for depth in count():
            parts = [
                self.add(Task(self.key(stage, depth, i), func, List(*parts[i : i + _FOLD_FAN])))
                for i in range(0, len(parts), _FOLD_FAN)
            ]
            if len(parts) == 1:
                break
        return parts[0]


@contextmanager
def building() -> Iterator[None]:
    """Pause the cycle collector, which would walk a large graph again and again as it grows."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


def after(result: Any, *_gates: object) -> Any:
    """The result, in a task that also waits for the gates."""
    return result


def task_name(stage: str, token: str) -> str:
    return f"djoin-{stage}-{token}"


def token_in(key: Any) -> str | None:
    """The token of the operation that a task belongs to, if it is one of djoin's."""
    name = key[0] if isinstance(key, tuple) and key else None
    return name.rpartition("-")[2] if isinstance(name, str) and name.startswith("djoin-") else None
