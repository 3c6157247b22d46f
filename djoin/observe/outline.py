"""The outline of a graph: its planned tree in a few words, for the pages that show a run.

A process can look up the outline of any graph that it holds. So whatever runs a graph knows the
plan before any task has ended.
"""

import weakref
from collections import deque
from collections.abc import Mapping, MutableMapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from djoin.observe.metrics import JoinTag


class OutlineStep(NamedTuple):
    """One line of an outline. Each comes before its inputs, which are one level deeper.

    Attributes
    ----------
    name
        What the tasks report the step's rows and time under. For a join it is the tag's id.
    title
        What the step does. Like its ``notes``, it holds no value from the data or from a filter.
    counter
        The name of a join's counter that has the step's rows, if its tasks don't report them.
    kind
        An early filter drops rows by the keys of a later ``join``, and reports those that it drops.
    source
        The task group whose results the step reads, if that is outside the graph.
    """

    name: str
    title: str
    estimate: int | None = None
    depth: int = 0
    counter: str = ""
    kind: Literal["", "join", "filter", "early filter"] = ""
    join: JoinTag | None = None
    partitions: int = 0
    source: str = ""
    notes: Sequence[str] = ()


@dataclass(frozen=True, eq=False)
class Outline:
    """The steps of the graph with this token.

    Attributes
    ----------
    groups
        The steps that each task group works on. The first also gets the time that none reports.
    run_name
        The name of an observed run of the graph, or None if it isn't to be observed.
    is_as_written
        Whether each join sees its rows as the code wrote it, and not as the optimiser likes them.
    is_counted_fully
        Whether the graph has the work that only serves the counters.
    """

    token: str
    steps: Sequence[OutlineStep]
    groups: Mapping[str, Sequence[str]] = field(default_factory=dict)
    run_name: str | None = None
    is_as_written: bool = True
    is_counted_fully: bool = True


_by_token: MutableMapping[str, Outline] = weakref.WeakValueDictionary()
# Dask may have dropped the one task that holds an outline, as for ``partitions[1]``.
_newest: deque[Outline] = deque(maxlen=64)


def register(outline: Outline) -> None:
    _by_token[outline.token] = outline
    _newest.append(outline)


def find_outline(token: str) -> Outline | None:
    return _by_token.get(token)


def newest_outline() -> Outline | None:
    return _newest[-1] if _newest else None


def counter_name(tag: JoinTag, counter: str) -> str:
    return f"{tag.id} {counter}"


def unread_name(step: str) -> str:
    """Return the name under which an early filter reports the parts of files that it skips."""
    return f"{step} unread"


def lone_join_steps(tag: JoinTag, partitions: int = 0) -> list[OutlineStep]:
    """Return the steps of a join that is no part of a pipeline, as a bag's isn't."""
    left, right, _ = tag.expected_rows
    return [
        join_step(tag, partitions),
        OutlineStep("left", "the left side", left, 1, counter=counter_name(tag, "left_rows")),
        OutlineStep("right", "the right side", right, 1, counter=counter_name(tag, "right_rows")),
    ]


def join_step(tag: JoinTag, partitions: int) -> OutlineStep:
    counter, title = counter_name(tag, "output_rows"), tag.plan._heading
    return OutlineStep(tag.id, title, tag.expected_rows[-1], 0, counter, "join", tag, partitions)
