"""The public functions for counters, ``track`` and ``increment``, and Dask's preload hook."""

import operator
from contextlib import AbstractContextManager
from enum import Enum
from typing import Any

from djoin.errors import InputError
from djoin.observe.cluster import plugin
from djoin.observe.metrics import add_to_counter, current_record
from djoin.observe.run import Run, tracked


def track(name: str | None = None, *, reorder: bool = False) -> AbstractContextManager[Run]:
    """Count what is computed in a ``with`` block, exactly.

    Each task of a compute counts once, however often it ran. On a cluster the block covers all
    that the current client submits, or one that is opened in it, and waits for that at its end. On
    a local scheduler it covers this thread's computes. It holds one small row per join task.

    ``name`` is the run's name on the dashboard and in the report. The default is the script's.

    The counters describe the joins as they were written, so in the block no join of a pipeline is
    moved, and no later step makes a row unmatched. ``reorder=True`` counts the plan as it usually
    runs instead.

    Examples
    --------
    >>> import pandas as pd
    >>> from djoin import join
    >>> result = join(pd.DataFrame({"k": [1, 2, 3]}), pd.DataFrame({"k": [3]}), how="left")
    >>> with track() as run:
    ...     _ = result.compute()
    >>> run.counters["join"]["left_unmatched"]
    2
    """
    if not isinstance(name, str | None):
        raise InputError(f"A run's name must be text, but it is {name!r}.")
    return tracked(name, reorder)


def increment(group: Enum | str, name: str | int | None = None, amount: int = 1) -> None:
    """Add to a counter from inside any task. Outside ``track`` it does nothing.

    Name the counter by a group and a name, or by an Enum member, which counts under its
    class's name and its own: ``increment("quality", "late", 2)``, ``increment(Quality.LATE, 2)``.

    Examples
    --------
    >>> import dask
    >>> with track() as run:
    ...     _ = dask.delayed(increment)("quality", "late", 2).compute()
    >>> run.counters
    {'quality': {'late': 2}}
    """
    record = current_record()
    if record is None or record["counts"] is None:
        return
    given: Any = amount
    if isinstance(group, Enum):
        given = amount if name is None else name
        name = group._name_  # Quicker than ``.name``, and this may run for every row.
        group = type(group).__name__
    if not (isinstance(group, str) and isinstance(name, str) and hasattr(given, "__index__")):
        raise InputError(
            "increment takes an Enum member, or a group and a name as text, and then an integer. "
            f"It got {group!r}, {name!r} and {given!r}."
        )
    add_to_counter(record, group, name, operator.index(given))


def dask_setup(scheduler: Any) -> None:
    """Install djoin's dashboard page when a scheduler starts, before its first join would.

    Dask calls this for ``dask scheduler --preload djoin``. Workers need no preload, and on one it
    does nothing.
    """
    if hasattr(scheduler, "add_plugin"):
        plugin.install(scheduler)
