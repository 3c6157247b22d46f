"""Hooks into each task that a local scheduler runs: synchronous, threaded or multiprocessing.

Dask's callbacks are meant only to watch. To wrap a task, ``LocalHooks`` replaces it in the
scheduler's graph just before it runs, and then replaces its result in the scheduler's state.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import chain
from typing import Any, Protocol

from djoin.compat import private_imports, require_attributes, require_parameters, unsupported

with private_imports():
    from dask.callbacks import Callback

require_parameters(Callback, "start", "start_state", "pretask", "posttask", "finish")
require_attributes(Callback, "register")

_STATE_KEY = "djoin"  # Holds a compute's wrapper, and the originals of its running tasks.


class TaskWrapper(Protocol):
    """Wraps the tasks of one compute. Its methods run in the thread that called ``compute``."""

    def wrap(self, key: Any, task: Callable[[Any], Any]) -> Callable[[Any], Any]:
        """Return what to run in the task's stead. Both take the values of its dependencies."""

    def unwrap(self, key: Any, wrapped: Any, result: Any) -> Any:
        """Return the task's true result, given what ``wrap`` returned and what that gave."""


class _Hooks:
    """Callbacks that stay active for every local compute, once they are registered."""

    def __init__(self, **callbacks: Callable[..., None]) -> None:
        # Dask hides all callbacks while one compute runs, also from other threads' computes.
        self._callback = Callback(start=lambda _graph: self.register(), **callbacks)

    def register(self) -> None:
        """Apply the hooks to every later compute in this process. A second call adds nothing."""
        self._callback.register()


class LocalHooks(_Hooks):
    """Callbacks that offer each local compute to ``on_compute``, once they are registered.

    ``on_compute`` receives the keys of the tasks that will run, and the graph's constants by their
    keys. It returns a wrapper for those tasks, or None to leave the compute alone.
    """

    def __init__(
        self, on_compute: Callable[[Iterable[Any], Mapping[Any, Any]], TaskWrapper | None]
    ) -> None:
        self._on_compute = on_compute
        super().__init__(start_state=self._start, pretask=_wrap, posttask=_unwrap)

    def _start(self, graph: Any, state: dict[str, Any]) -> None:
        for name in ("ready", "waiting", "cache"):
            if name not in state:
                raise unsupported(f"the local scheduler's state[{name!r}]")
        wrapper = self._on_compute(chain(state["ready"], state["waiting"]), state["cache"])
        if wrapper is not None:
            state[_STATE_KEY] = wrapper, {}


def _wrap(key: Any, graph: Any, state: dict[str, Any]) -> None:
    if _STATE_KEY in state:
        wrapper, originals = state[_STATE_KEY]
        originals[key] = graph[key]
        graph[key] = wrapper.wrap(key, graph[key])


def _unwrap(key: Any, result: Any, graph: Any, state: dict[str, Any], _worker: Any) -> None:
    if _STATE_KEY in state:
        wrapper, originals = state[_STATE_KEY]
        wrapped, graph[key] = graph[key], originals.pop(key)
        unwrapped = wrapper.unwrap(key, wrapped, result)
        if unwrapped is not result:
            state["cache"][key] = unwrapped


class ResultHooks(_Hooks):
    """Callbacks that show each local task's result to ``on_result``, once they are registered.

    It runs in the thread that called ``compute``, before any task that takes the result. It may
    return a function, which is called when the compute ends in any way.
    """

    def __init__(self, on_result: Callable[[Any], Callable[[], None] | None]) -> None:
        self._on_result = on_result
        super().__init__(posttask=self._show, finish=self._finish)

    @contextmanager
    def applied(self) -> Iterator[None]:
        """Apply the hooks to the computes that start in the block."""
        with self._callback:
            yield

    def _show(self, _key: Any, result: Any, _graph: Any, state: Any, _worker: Any) -> None:
        if at_end := self._on_result(result):
            state.setdefault(self, []).append(at_end)

    def _finish(self, _graph: Any, state: Any, _failed: bool) -> None:
        for at_end in state.pop(self, ()):
            at_end()
