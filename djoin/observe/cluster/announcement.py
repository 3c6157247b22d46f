"""The part of a graph that tells whatever runs it about its plan.

It is an argument of the graph's first output, so it adds no task and no message. A scheduler either
builds the graph or unpickles it, and so makes an announcement just before it accepts the tasks.
"""

from collections.abc import Iterable, Sequence
from typing import Any

from djoin.compat.scheduler import call_soon, find_plugin, schedulers_here
from djoin.graph import group_of, token_of
from djoin.observe.metrics import TRACKING_KEY
from djoin.observe.mode import current_mode
from djoin.observe.outline import Outline, OutlineStep, register


class Announcement:
    """An outline in a graph. Making one prepares this process to show that graph's run."""

    def __init__(self, outline: Outline) -> None:
        self.outline = outline
        register(outline)
        for scheduler in schedulers_here() if outline.run_name is not None else ():
            if find_plugin(scheduler, TRACKING_KEY) is None:
                from djoin.observe.cluster.plugin import install  # A worker needs no web pages.

                call_soon(scheduler, install, scheduler)

    def __reduce__(self) -> tuple[Any, ...]:
        return Announcement, (self.outline,)

    def __dask_tokenize__(self) -> str:
        return self.outline.token


def announced(output: Any, steps: Sequence[OutlineStep], keys: Iterable[Any] = ()) -> Announcement:
    """Return the announcement of a graph that is no pipeline. Its first step owns all its tasks."""
    groups = {group_of(key): [steps[0].name] for key in (output, *keys)}
    return Announcement(Outline(token_of(output) or "", steps, groups, current_mode().run_name))
