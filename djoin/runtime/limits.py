"""Stop work that would exhaust a worker, before it does."""

from collections.abc import Sequence

from dask.utils import format_bytes

from djoin.errors import LimitError
from djoin.kernels.columns.values import Key, show
from djoin.plan.spec import Side
from djoin.plan.statistics import Resources


def explodes(rows_in: int, rows_out: int, row_bytes: float, resources: Resources) -> bool:
    """A task that doesn't multiply its rows is never stopped: its input already fits."""
    return rows_out > 2 * rows_in and rows_out * row_bytes > resources.output_limit


def explosion(
    rows_out: int, row_bytes: float, resources: Resources, key: Key, sides: Sequence[int]
) -> LimitError:
    """``sides`` holds the heaviest key's rows. With no key, it holds all of the task's."""
    rows = f"{sides[0]:,} left and {sides[1]:,} right rows"
    cause = (
        f"Its heaviest key is {show(key)}, with {rows}. Drop repeats, or join on more columns"
        if key
        else f"It pairs {rows}. Cut the larger side into more partitions"
    )
    return LimitError(
        f"One task of the join would make {rows_out:,} rows, about "
        f"{format_bytes(int(rows_out * row_bytes))}, above the limit of "
        f"{format_bytes(resources.output_limit)}. {cause}. "
        "If that many rows are meant, raise the djoin.output-limit setting."
    )


def require_partition_fits(nbytes: int, resources: Resources) -> None:
    if nbytes > resources.largest_partition:
        raise LimitError(
            f"One partition of the join's result takes more than {format_bytes(nbytes)}, and a "
            f"worker has {format_bytes(resources.worker_memory)}. Ask for more partitions with "
            "npartitions= or partitioner=, or raise the djoin.output-limit setting."
        )


def require_key_fits(nbytes: int, resources: Resources) -> None:
    """For a part that splitting a partition again has left too large."""
    if nbytes > resources.largest_partition:
        raise LimitError(
            f"The rows of one key take about {format_bytes(nbytes)}, and a worker has "
            f"{format_bytes(resources.worker_memory)}. A join that keeps a layout can't spread "
            "them. Drop partitioner=, and pass an npartitions= other than the inputs' own."
        )


def weighed(side: Side, resources: Resources, weights: Sequence[int]) -> int:
    """The memory that these parts of a broadcast side take, if a worker can spare it."""
    if sum(weights) > resources.max_build_bytes:
        raise LimitError(
            f"The {side} side is too large to broadcast: holding it takes at least "
            f"{format_bytes(sum(weights))}, above half of a worker's "
            f"{format_bytes(resources.worker_memory)}. Use strategy='shuffle'."
        )
    return sum(weights)
