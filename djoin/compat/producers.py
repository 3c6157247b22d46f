"""The hint that tells Dask's scheduler which tasks bring new data into memory."""

from collections.abc import Callable
from typing import Any

from djoin.compat.signatures import require_parameters
from djoin.compat.tasks import Task

# Without the parameter, Dask would pass the hint on to the task's function.
require_parameters(Task, "_data_producer")


def producer_task(key: Any, func: Callable[..., Any], *args: Any) -> Task:
    """Return a task that reads or makes data, which a cluster holds back until it has room."""
    return Task(key, func, *args, _data_producer=True)
