"""What the open ``track`` blocks and the settings ask of the planner of a pipeline."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

from djoin.observe.state import script_name
from djoin.settings import setting


class Mode(NamedTuple):
    """How to plan. A ``tracked`` pipeline has a few more tasks, which only count."""

    tracked: bool
    reorder: bool  # Joins may be moved, and filtered by later steps.
    observed: bool  # A cluster shows it, also outside a block.

    @property
    def run_name(self) -> str | None:
        """The name of its run if a cluster observes it, and otherwise None."""
        return script_name() if self.observed else None


# Each open block's ``reorder``. A block on a cluster covers all threads, and a local one its own.
_local: ContextVar[tuple[bool, ...]] = ContextVar("djoin_reorder", default=())
_on_cluster: list[bool] = []


def current_mode() -> Mode:
    """Return the mode for a pipeline that this thread plans now."""
    blocks = [*_local.get(), *_on_cluster]
    return Mode(tracked=bool(blocks), reorder=all(blocks), observed=bool(setting("observe")))


@contextmanager
def tracked_mode(reorder: bool, on_cluster: bool) -> Iterator[None]:
    """Plan the pipelines that are computed in the block so that they can be counted."""
    token, shared = _local.set((*_local.get(), reorder)), [reorder] if on_cluster else []
    _on_cluster.extend(shared)
    try:
        yield
    finally:
        _local.reset(token)
        for entry in shared:
            _on_cluster.remove(entry)
