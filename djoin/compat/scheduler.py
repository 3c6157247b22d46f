"""The insides of distributed's scheduler: its tasks' states, its messages and its web server.

All of this runs in the scheduler's process, on its event loop.
"""

from collections.abc import Callable, Iterable
from typing import Any

from djoin.compat import private_imports, require_attributes

with private_imports():
    from distributed import SchedulerPlugin
    from distributed.scheduler import TaskState

require_attributes(SchedulerPlugin, "update_graph", "transition", "remove_client")
require_attributes(TaskState, "state", "annotations", "metadata")

_UNSTARTED = ("released", "waiting", "queued")
_UNFINISHED = ("waiting", "queued", "processing", "no-worker")


class TaskPlugin(SchedulerPlugin):  # type: ignore[misc]
    """A scheduler plugin that follows tasks from their submission to their end.

    A subclass sets ``name`` and overrides the ``on_`` methods, which do nothing here.
    """

    def __init__(self, scheduler: Any) -> None:
        require_attributes(scheduler, "tasks")
        self._scheduler = scheduler

    def on_graph(self, client: str, keys: list[Any]) -> None:
        """Handle a client's new graph, before the scheduler starts any of its new tasks."""

    def on_task_finished(self, key: Any, worker: str, metadata: dict[str, Any]) -> None:
        """Handle a result that the scheduler accepted, with the metadata that its task wrote."""

    def on_task_forgotten(self, key: Any) -> None:
        """Handle a task that the scheduler drops, whether or not it ran."""

    def on_client_left(self, client: str) -> None:
        """Handle a client that closed or was lost."""

    def unstarted(self, keys: Iterable[Any]) -> list[Any]:
        """Return the tasks that have no result and haven't been sent to a worker."""
        tasks = self._scheduler.tasks
        return [key for key in keys if tasks[key].state in _UNSTARTED]

    def is_unfinished(self, key: Any) -> bool:
        """Return whether a task is running or is due to run."""
        task = self._scheduler.tasks.get(key)
        return task is not None and task.state in _UNFINISHED

    def annotate(self, keys: Iterable[Any], name: str) -> None:
        """Give unstarted tasks an annotation, which the workers that run them will see."""
        for task in map(self._scheduler.tasks.get, keys):
            task.annotations = {**(task.annotations or {}), name: True}

    def erase(self, key: Any, name: str) -> None:
        """Remove a task's annotation and its metadata of this name, if it has them."""
        task = self._scheduler.tasks.get(key)
        for entries in (task.annotations, task.metadata) if task else ():
            if entries:
                entries.pop(name, None)

    # Dask's hooks.

    def update_graph(self, scheduler: Any, *, client: str, tasks: list[Any], **_: Any) -> None:
        self.on_graph(client, tasks)

    def transition(self, key: Any, start: str, finish: str, *args: Any, **details: Any) -> None:
        if finish == "memory":
            self.on_task_finished(key, details.get("worker", ""), details.get("metadata") or {})
        elif finish == "forgotten":
            self.on_task_forgotten(key)

    def remove_client(self, scheduler: Any, client: str) -> None:
        self.on_client_left(client)


def find_plugin(scheduler: Any, name: str) -> Any:
    """Return the scheduler's plugin of this name, or None."""
    require_attributes(scheduler, "plugins")
    return scheduler.plugins.get(name)


def add_message_handler(scheduler: Any, operation: str, handler: Callable[..., None]) -> None:
    """Have the scheduler call ``handler`` for each such message from ``send_in_order``.

    The handler must accept unknown keyword arguments, since Dask adds some of its own.
    """
    require_attributes(scheduler, "stream_handlers")
    scheduler.stream_handlers[operation] = handler


def add_dashboard_page(
    scheduler: Any, url: str, title: str, handler: type, **handler_arguments: Any
) -> None:
    """Serve a Tornado handler on the scheduler's web server, and list it in the More menu."""
    require_attributes(scheduler, "http_application")
    # The pattern admits any prefix, since the dashboard may have one.
    scheduler.http_application.add_handlers(".*", [(rf".*/{url}", handler, handler_arguments)])
    with private_imports():
        from distributed.dashboard.scheduler import template_variables  # Slow: it imports Bokeh.

    # Dask caches this dict, and draws the menu from it for each request.
    template_variables(scheduler)["plots"].append({"url": url, "name": title})
