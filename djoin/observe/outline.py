"""The outline of a pipeline: its planned tree in a few words, for the pages that show a run.

A tracked pipeline has its outline in its graph, as a constant. So whatever runs the graph knows the
plan before any task has ended.
"""

from typing import Any, NamedTuple

from djoin.graph import task_name, token_of
from djoin.observe.metrics import JoinTag


class OutlineStep(NamedTuple):
    """One line of an outline. Each comes before its inputs, which are one level deeper.

    Attributes
    ----------
    name
        What the tasks report the step's rows and time under. For a join it is the tag's id.
    title
        What the step does. It holds no value from the data or from a filter.
    counter
        The name of a join's counter that has the step's rows, if its tasks don't report them.
    """

    name: str
    title: str
    estimate: int | None
    depth: int = 0
    counter: str = ""
    join: JoinTag | None = None


def counter_name(tag: JoinTag, counter: str) -> str:
    return f"{tag.id} {counter}"


def outline_key(token: str) -> tuple[str, int]:
    """Return the key under which a graph holds its outline."""
    return task_name("outline", token), 0


def is_outline_key(key: Any) -> bool:
    token = token_of(key)
    return token is not None and key == outline_key(token)


def lone_outline(tag: JoinTag) -> list[OutlineStep]:
    """Return the outline of a join whose graph has none, as a bag's hasn't."""
    left, right, _ = tag.expected_rows
    return [
        join_step(tag),
        OutlineStep("left", "the left side", left, 1, counter=counter_name(tag, "left_rows")),
        OutlineStep("right", "the right side", right, 1, counter=counter_name(tag, "right_rows")),
    ]


def join_step(tag: JoinTag) -> OutlineStep:
    counter = counter_name(tag, "output_rows")
    return OutlineStep(tag.id, tag.plan._heading, tag.expected_rows[-1], counter=counter, join=tag)
