"""Hooks into each task that a local scheduler runs: synchronous, threaded or multiprocessing.

Dask's callbacks are meant only to watch. To wrap a task, ``LocalHooks`` replaces it in the
scheduler's graph just before it runs, and then replaces its result in the scheduler's state.
"""

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache, partial
from typing import Any, Protocol

from djoin.compat import private_imports, require_attributes, require_parameters, unsupported

with private_imports():
    from dask import local
    from dask.callbacks import Callback, normalize_callback

require_parameters(Callback, "start_state", "pretask", "posttask", "finish")
require_attributes(local, "local_callbacks")

_STATE_KEY = "djoin"  # Holds a compute's wrapper, and the originals of its running tasks.
_registered: dict["_Hooks", Any] = {}  # Each with its callbacks.


class TaskWrapper(Protocol):
    """Wraps the tasks of one compute. Its methods run in the thread that called ``compute``."""

    def wrap(self, key: Any, task: Callable[[Any], Any]) -> Callable[[Any], Any]:
        """Return what to run in the task's stead. Both take the values of its dependencies."""

    def unwrap(self, key: Any, wrapped: Any, result: Any) -> Any:
        """Return the task's true result, given what ``wrap`` returned and what that gave."""

    def stop(self, error: BaseException) -> None:
        """Handle the error or the interrupt that ends the compute early."""


@cache
def _add_registered_hooks() -> None:
    """Have each local compute get the hooks. Dask hides its own list while any compute runs."""
    by_dask = local.local_callbacks

    @contextmanager
    def with_registered(callbacks: Any = None) -> Iterator[list[Any]]:
        with by_dask(callbacks) as own:
            yield [*own, *_registered.values()]

    local.local_callbacks = with_registered


class _Hooks:
    """Callbacks that stay active for every local compute, once they are registered."""

    def __init__(self, **callbacks: Callable[..., None]) -> None:
        self._callbacks = normalize_callback(Callback(**callbacks))

    def register(self) -> None:
        """Apply the hooks to every later compute in this process. A second call adds nothing."""
        _add_registered_hooks()
        _registered[self] = self._callbacks


OnCompute = Callable[[Sequence[Any], Mapping[Any, Any]], TaskWrapper | None]


class LocalHooks(_Hooks):
    """Callbacks that offer each local compute to ``on_compute``, once they are registered.

    ``on_compute`` receives the keys of the tasks that will run, and what each depends on. It
    returns a wrapper for those tasks, or None to leave the compute alone.
    """

    def __init__(self, on_compute: OnCompute) -> None:
        start = partial(_start, on_compute)
        super().__init__(start_state=start, pretask=_wrap, posttask=_unwrap, finish=_stop)


def _start(on_compute: OnCompute, graph: Any, state: dict[str, Any]) -> None:
    for name in ("ready", "waiting", "dependencies"):
        if name not in state:
            raise unsupported(f"the local scheduler's state[{name!r}]")
    wrapper = on_compute([*state["ready"], *state["waiting"]], state["dependencies"])
    if wrapper is not None:
        state[_STATE_KEY] = wrapper, {}


def _stop(_graph: Any, state: dict[str, Any], failed: bool) -> None:
    if failed and _STATE_KEY in state and (error := sys.exception()):
        state[_STATE_KEY][0].stop(error)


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
        self.register()
        try:
            yield
        finally:
            del _registered[self]

    def _show(self, _key: Any, result: Any, _graph: Any, state: Any, _worker: Any) -> None:
        if at_end := self._on_result(result):
            state.setdefault(self, []).append(at_end)

    def _finish(self, _graph: Any, state: Any, _failed: bool) -> None:
        for at_end in state.pop(self, ()):
            at_end()
