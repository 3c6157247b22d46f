"""The public ``partition`` and ``sort``, which arrange the rows of a frame or bag by key."""

from collections.abc import Sequence
from typing import overload

import dask.dataframe as dd
from dask.bag import Bag

from djoin.api.arguments import check_partitioner
from djoin.api.hints import BagKey, BagT, Compare, FrameKey, FrameLike, FrameT
from djoin.bag import repartition as bags
from djoin.errors import InputError
from djoin.frame import repartition as frames
from djoin.messages import Message, Option, Phrase
from djoin.plan.partitioners import Partitioner, check_count


@overload
def partition(
    data: FrameT, on: FrameKey, partitioner: Partitioner, *, sort: bool = False
) -> dd.DataFrame: ...


@overload
def partition(data: BagT, on: BagKey, partitioner: Partitioner, *, sort: bool = False) -> Bag: ...


def partition(
    data: FrameLike | Bag, on: FrameKey | BagKey, partitioner: Partitioner, *, sort: bool = False
) -> dd.DataFrame | Bag:
    """Shuffle a frame or bag by key, lazily, so that later joins on that key need no shuffle.

    A task holds one partition. Persist the result, or each compute moves the rows again.

    Parameters
    ----------
    data, on
        A frame, path or bag, and its key, as in ``join``.
    partitioner
        The rule that gives each key its partition. Two inputs with equal partitioners are
        joined partition by partition.
    sort
        Also sort each partition by the key. Two such inputs are joined by a merge.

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


@overload
def sort(
    data: FrameT,
    by: FrameKey,
    *,
    ascending: bool | Sequence[bool] = True,
    npartitions: int | None = None,
) -> dd.DataFrame: ...


@overload
def sort(
    data: BagT,
    by: BagKey,
    *,
    ascending: bool | Sequence[bool] = True,
    compare: Compare | None = None,
    npartitions: int | None = None,
) -> Bag: ...


def sort(
    data: FrameLike | Bag,
    by: FrameKey | BagKey,
    *,
    ascending: bool | Sequence[bool] = True,
    compare: Compare | None = None,
    npartitions: int | None = None,
) -> dd.DataFrame | Bag:
    """Sort a frame or bag by key, across all of its partitions.

    The sort is stable. It orders keys by value and text by code point, and puts nulls last.

    The call reads the keys once, to choose the boundaries between partitions from a sample. The
    rest is lazy. A task holds one partition of a frame. It sorts a bag's partition in runs, which
    it spills to the worker's folder.

    Parameters
    ----------
    data, by
        A frame, path or bag, and its key, as in ``join``.
    ascending
        One direction for the whole key, or a list with one for each of its columns or items.
    compare
        For bags, a function that orders two keys, as for ``functools.cmp_to_key``. It is never
        given a null.
    npartitions
        How many partitions to make, by default as many as the input has. Equal keys share a
        partition, so there are fewer if there are few distinct keys.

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
        cause = Phrase("{} orders bag keys.", Option("compare"))
        raise InputError(Message(cause, "for a frame, assign a column to sort by"))
    return frames.sort(data, by, ascending, count)
