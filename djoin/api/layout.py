"""``partition`` and ``sort``, for frames and bags."""

from collections.abc import Callable, Sequence
from typing import Any

from dask.bag import Bag

from djoin.api.arguments import check_partitioner
from djoin.bag import repartition as bags
from djoin.errors import InputError
from djoin.frame import equi_join as frames
from djoin.plan.partitioners import Partitioner, check_count


def partition(data: Any, on: Any, partitioner: Partitioner, *, sort: bool = False) -> Any:
    """Move each row to its key's partition, lazily, so that later joins on the key needn't.

    A task holds one partition. With ``sort``, each partition is in key order, and two inputs
    laid out alike are joined by a merge. Persist the result to move the rows only once.

    Examples
    --------
    >>> import pandas as pd
    >>> from djoin import RangePartitioner
    >>> parts = partition(pd.DataFrame({"k": [5, 1, 9]}), "k", RangePartitioner([5]))
    >>> [part.compute().k.tolist() for part in parts.partitions]
    [[1], [5, 9]]
    """
    build = bags if isinstance(data, Bag) else frames
    return build.partition(data, on, check_partitioner(partitioner), bool(sort))


def sort(
    data: Any,
    by: Any,
    *,
    ascending: bool | Sequence[bool] = True,
    compare: Callable[[Any, Any], int] | None = None,
    npartitions: int | None = None,
) -> Any:
    """Sort across all partitions: stable, by value, text by code point, nulls last.

    The call reads the keys once to sample the boundaries, and the rest is lazy. A task holds
    one partition. Equal keys share a partition, so few distinct keys give fewer than
    ``npartitions``, which defaults to the input's number.

    A bag's partition is sorted in runs that spill to the worker's folder. ``compare`` orders
    its keys, as ``functools.cmp_to_key`` would, and never sees a null.

    Examples
    --------
    >>> import pandas as pd
    >>> sort(pd.DataFrame({"k": [2.0, None, 1.0]}), "k").compute().k.tolist()
    [1.0, 2.0, nan]
    """
    count = None if npartitions is None else check_count(npartitions, "npartitions")
    if isinstance(data, Bag):
        return bags.sort(data, by, ascending, compare, count)
    if compare is not None:
        raise InputError("compare= orders bag keys. For a frame, assign a column to sort by.")
    return frames.sort(data, by, ascending, count)
