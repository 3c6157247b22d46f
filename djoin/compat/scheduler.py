"""The insides of distributed's scheduler: its tasks' states, its messages and its web server.

All of this runs in the scheduler's process, on its event loop.
"""

import re
import sys
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any, NamedTuple

from djoin.compat import private_imports, require_attributes

with private_imports():
    from distributed import Scheduler, SchedulerPlugin
    from distributed.scheduler import TaskState, WorkerState

require_attributes(SchedulerPlugin, "update_graph", "transition", "remove_client", "log_event")
require_attributes(TaskState, "state", "annotations", "metadata", "dependencies")
require_attributes(Scheduler, "_instances")
require_attributes(WorkerState, "executing", "last_seen")

_DASHBOARD = "distributed.dashboard.scheduler"
_UNSTARTED = ("released", "waiting", "queued")
_UNFINISHED = ("waiting", "queued", "processing", "no-worker")


class SubmittedGraph(NamedTuple):
    """A client's graph: all of its keys, those that were asked for, and its annotations' names."""

    client: str
    keys: list[Any]
    outputs: Collection[Any]
    annotation_names: Collection[str]


class TaskPlugin(SchedulerPlugin):  # type: ignore[misc]
    """A scheduler plugin that follows tasks from their submission to their end.

    A subclass sets ``name`` and overrides the ``on_`` methods, which do nothing here.
    """

    def __init__(self, scheduler: Any) -> None:
        require_attributes(scheduler, "tasks", "workers")
        self._scheduler = scheduler

    def on_graph(self, graph: SubmittedGraph) -> None:
        """Handle a client's new graph, before the scheduler starts any of its new tasks."""

    def on_task_finished(
        self, key: Any, worker: str, start: float, seconds: float, metadata: dict[str, Any]
    ) -> None:
        """Handle a result that the scheduler accepted, with the metadata that its task wrote."""

    def on_task_failed(self, key: Any, error: str) -> None:
        """Handle a task that has no retry left, given the name of its error's type."""

    def on_task_event(self, key: Any, message: Any) -> None:
        """Handle what a task sent with ``send_event``, under the plugin's name as its topic."""

    def on_task_forgotten(self, key: Any) -> None:
        """Handle a task that the scheduler drops, whether or not it ran."""

    def on_client_left(self, client: str) -> None:
        """Handle a client that closed or was lost."""

    def due(self, outputs: Iterable[Any]) -> list[Any]:
        """Return the tasks that must yet be sent to a worker, in order to make these results."""
        tasks = map(self._scheduler.tasks.__getitem__, outputs)
        found = [task for task in tasks if task.state in _UNSTARTED]
        seen = set(found)
        for task in found:
            new = [x for x in task.dependencies if x.state in _UNSTARTED and x not in seen]
            found.extend(new)
            seen.update(new)
        return [task.key for task in found]

    def is_unfinished(self, key: Any) -> bool:
        """Return whether a task is running or is due to run."""
        task = self._scheduler.tasks.get(key)
        return task is not None and task.state in _UNFINISHED

    def inputs_of(self, key: Any) -> list[Any]:
        return [task.key for task in self._scheduler.tasks[key].dependencies]

    def running(self) -> Iterator[tuple[Any, str, float]]:
        """Give each task that a worker last said it was running, that worker, and its seconds."""
        for address, worker in self._scheduler.workers.items():
            for task, seconds in worker.executing.items():
                yield task.key, address, seconds + max(0.0, time.time() - worker.last_seen)

    def annotate(self, keys: Iterable[Any], name: str, flag: bool) -> None:
        """Give unstarted tasks an annotation that their workers will see. A true one stays so."""
        for task in map(self._scheduler.tasks.get, keys):
            own = task.annotations or {}
            task.annotations = {**own, name: own.get(name) or flag}

    def erase(self, key: Any, name: str) -> None:
        """Remove a task's annotation and its metadata of this name, if it has them."""
        task = self._scheduler.tasks.get(key)
        for entries in (task.annotations, task.metadata) if task else ():
            if entries:
                entries.pop(name, None)

    # Dask's hooks.

    def update_graph(self, scheduler: Any, *, client: str, **graph: Any) -> None:
        self.on_graph(SubmittedGraph(client, graph["tasks"], graph["keys"], graph["annotations"]))

    def transition(self, key: Any, start: str, finish: str, *args: Any, **details: Any) -> None:
        if finish == "memory":
            spans = [x for x in details.get("startstops") or () if x["action"] == "compute"]
            began, ended = (spans[-1]["start"], spans[-1]["stop"]) if spans else [time.time()] * 2
            worker, metadata = details.get("worker", ""), details.get("metadata") or {}
            self.on_task_finished(key, worker, began, ended - began, metadata)
        elif finish == "erred" and details.get("cause") == key:
            # The text is the error's repr. There is none if the scheduler gave up on the task.
            found = re.match(r"\w+(?=\()", details.get("exception_text") or "")
            lost = "exception_text" not in details and "worker" in details
            self.on_task_failed(key, found[0] if found else "KilledWorker" if lost else "An error")
        elif finish == "forgotten":
            self.on_task_forgotten(key)

    def log_event(self, topic: str, msg: Any) -> None:
        if topic == self.name:
            self.on_task_event(*msg)

    def remove_client(self, scheduler: Any, client: str) -> None:
        self.on_client_left(client)


def schedulers_here() -> list[Any]:
    """Return the schedulers that run in this process. Any thread may call it."""
    return [x for x in list(Scheduler._instances) if x.status.name == "running"]


def call_soon(scheduler: Any, func: Callable[..., None], *args: Any) -> None:
    """From any thread, have a scheduler call a function before it accepts a graph under way."""
    scheduler.loop.add_callback(func, *args)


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
    if dashboard := sys.modules.get(_DASHBOARD):  # Without Dask's dashboard there is no menu.
        require_attributes(dashboard, "template_variables")
        # Dask caches this dict, and draws the menu from it for each request.
        dashboard.template_variables(scheduler)["plots"].append({"url": url, "name": title})
