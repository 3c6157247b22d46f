"""A gate that stops a failed write's tasks in this process from making more files.

A local scheduler raises a task's error while others still run. They would write after the clean-up.
"""

import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from djoin.errors import InputError

T = TypeVar("T")


class Gate:
    """A count of the tasks that are writing. Another process gets an open gate of its own."""

    def __init__(self) -> None:
        self._changed, self._inside, self._is_closed = threading.Condition(), 0, False

    def __reduce__(self) -> tuple[Any, ...]:
        return Gate, ()

    @contextmanager
    def entered(self, parts: Iterable[T]) -> Iterator[Iterator[T]]:
        """Count a task during the block, and give it its parts for as long as the gate is open."""
        with self._changed:
            self._inside += 1
        try:
            yield map(self._if_open, self._if_open(parts))
        finally:
            with self._changed:
                self._inside -= 1
                self._changed.notify_all()

    def _if_open(self, value: Any) -> Any:
        if self._is_closed:
            raise InputError("The write has ended.")
        return value

    def close(self) -> None:
        """Let no task write another part, and wait for those that are writing one."""
        with self._changed:
            self._is_closed = True
            self._changed.wait_for(lambda: not self._inside)
