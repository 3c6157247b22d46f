"""The memory guards, which stop work that would exhaust a worker before it does.

Each goes by the worker that runs the task, whatever the plan took that to be.
"""

from collections.abc import Sequence

from dask.utils import format_bytes

from djoin.errors import LimitError
from djoin.kernels.columns.values import Key, format_key
from djoin.messages import Message, Option, Phrase, Python, Setting
from djoin.plan.resources import Resources
from djoin.plan.spec import LEFT, RIGHT, ByTime, JoinSpec, NestedLoop, Side
from djoin.plan.strategies import Shuffle
from djoin.runtime.memory import budget

_MOST_SPILLED = 4
_RAISE_THE_LIMIT = Phrase("raise {} if that many rows are meant", Setting("output-limit"))


def explodes(rows_in: int, rows_out: int, row_bytes: float, resources: Resources) -> bool:
    """Return whether a task would multiply its rows into more output than it may make.

    A task that at most doubles its rows is never stopped, since its input already fits.
    """
    return rows_out > 2 * rows_in and rows_out * row_bytes > budget(resources).output_limit


def explosion(
    rows_out: int, row_bytes: float, resources: Resources, key: Key, rows_in: Sequence[int]
) -> LimitError:
    """Return the error for a task that ``explodes``.

    ``key`` is the one that makes the most pairs, and ``rows_in`` is its rows on each side. For a
    join with no key, ``key`` is empty and ``rows_in`` is all of the task's rows.
    """
    rows = f"{rows_in[LEFT]:,} left and {rows_in[RIGHT]:,} right rows"
    cause = (
        f"One task of the join would make {rows_out:,} rows, about "
        f"{format_bytes(int(rows_out * row_bytes))}, above the limit of "
        f"{format_bytes(budget(resources).output_limit)}."
    )
    if key:
        cause += f" Its heaviest key is {format_key(key)}, with {rows}."
        return LimitError(Message(cause, "drop repeats", "join on more columns", _RAISE_THE_LIMIT))
    cause += f" It pairs {rows}."
    return LimitError(Message(cause, "cut the larger side into more partitions", _RAISE_THE_LIMIT))


def too_many_pairs(rows_out: int, resources: Resources) -> LimitError:
    """Return the error for a task that ``explodes`` before it has tested all of its pairs."""
    cause = (
        f"One task of the join would make more than {rows_out:,} rows, above the limit of "
        f"{format_bytes(budget(resources).output_limit)}."
    )
    remedies = "let fewer pairs match", "cut the larger side into more partitions"
    return LimitError(Message(cause, *remedies, _RAISE_THE_LIMIT))


def require_output_fits(
    spec: JoinSpec, nbytes: int, resources: Resources, multiplied: bool = False
) -> None:
    """Raise if one partition of a join's result would be too large."""
    resources = budget(resources)
    if nbytes <= (resources.output_limit if multiplied else resources.largest_partition):
        return
    cause = (
        f"One partition of the join's result takes more than {format_bytes(nbytes)}, and a "
        f"worker has {format_bytes(resources.worker_memory)}."
    )
    more_partitions = (
        "cut the inputs into more partitions"
        if isinstance(spec.match, ByTime | NestedLoop) or spec.strategy in ("broadcast", "merge")
        else "lay both sides out in more partitions"
        if spec.partitioner or spec.strategy == "aligned"
        else Phrase("use {} with a larger {}", Option("strategy", "shuffle"), Option("npartitions"))
    )
    raise LimitError(Message(cause, more_partitions, "select fewer columns", _RAISE_THE_LIMIT))


def require_partition_fits(nbytes: int, resources: Resources) -> None:
    """Raise if the rows that a partitioner puts in one partition are too many to hold."""
    resources = budget(resources)
    if nbytes <= resources.largest_partition:
        return
    cause = (
        f"One partition would take about {format_bytes(nbytes)}, and a worker has "
        f"{format_bytes(resources.worker_memory)}."
    )
    remedies = "ask for more partitions", "filter out null or very common keys first"
    raise LimitError(Message(cause, *remedies, _RAISE_THE_LIMIT))


def require_groups_fit(nbytes: int, resources: Resources) -> None:
    """Raise if so much of an aggregate's result is too much to make one pandas frame of."""
    resources = budget(resources)
    # A worker holds the parts, their concatenation and the frame.
    if nbytes <= (resources.output_bytes or resources.worker_memory // 3):
        return
    cause = (
        f"The groups for one partition take at least {format_bytes(nbytes)}, and a worker has "
        f"{format_bytes(resources.worker_memory)}."
    )
    remedy = Phrase("spread them over more partitions with {}", Python("split_out="))
    raise LimitError(Message(cause, remedy, _RAISE_THE_LIMIT))


def require_subpartition_fits(
    spec: JoinSpec, strategy: Shuffle, nbytes: int, resources: Resources
) -> None:
    """Raise if splitting a partition again has left a part too large, as one hot key does."""
    resources = budget(resources)
    if nbytes <= resources.largest_partition:
        return
    size = f"about {format_bytes(nbytes)}, and a worker has {format_bytes(resources.worker_memory)}"
    if isinstance(spec.match, ByTime):
        cause = f"The rows that meet at one time of one group take {size}."
        raise LimitError(Message(cause, "drop repeats", _RAISE_THE_LIMIT))
    cause = f"The rows of one key take {size}."
    if strategy.spreads:
        cause += " It wasn't spread over enough tasks."
        remedies = [
            Phrase(
                "call {} on each side first, so that all of it is sampled", Python(".persist()")
            ),
            Phrase("pass a larger {}", Option("npartitions")),
        ]
    else:
        cause += " A join that keeps a layout can't spread them."
        other_count = Phrase("pass an {} other than the inputs' own", Option("npartitions"))
        without = Phrase("drop {} and {}", Option("partitioner"), other_count)
        remedies = [without if spec.partitioner else other_count]
    raise LimitError(Message(cause, *remedies, _RAISE_THE_LIMIT))


def require_broadcast_fits(
    spec: JoinSpec, side: Side, resources: Resources, weights: Sequence[int]
) -> int:
    """Return the weight of these parts of a build side together. Raise if it is too much."""
    total, resources = sum(weights), budget(resources)
    if total <= resources.max_build_bytes:
        return total
    cause = (
        f"The {side} side is too large to broadcast: holding it takes at least "
        f"{format_bytes(total)}, above half of a worker's {format_bytes(resources.worker_memory)}."
    )
    if isinstance(spec.match, NestedLoop):  # It has no other strategy.
        raise LimitError(Message(cause, "make that side smaller", "give the workers more memory"))
    raise LimitError(Message(cause, Phrase("use {}", Option("strategy", "shuffle"))))


def require_spilled_side_moves(side: Side, nbytes: int, resources: Resources) -> None:
    """Raise if a spilled build side is so large that even its pieces can't go between workers."""
    memory = budget(resources).worker_memory
    if resources.workers > 1 and nbytes > _MOST_SPILLED * memory:
        cause = (
            f"The {side} side is too large to broadcast: it takes {format_bytes(nbytes)}, "
            f"above {_MOST_SPILLED} times a worker's {format_bytes(memory)}."
        )
        raise LimitError(Message(cause, Phrase("use {}", Option("strategy", "shuffle"))))
