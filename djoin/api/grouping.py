"""The public ``group`` and ``cogroup``, which collect the records of bags by key."""

from collections.abc import Iterable, Sequence
from typing import Any

from dask.bag import Bag

from djoin.api.arguments import check_partitioner
from djoin.api.hints import BagKey, Compare
from djoin.bag import repartition
from djoin.errors import InputError
from djoin.plan.partitioners import Partitioner


def group(
    bag: Bag,
    on: BagKey,
    *,
    sort_by: BagKey | None = None,
    compare: Compare | None = None,
    partitioner: Partitioner | None = None,
) -> Bag:
    """Group a bag's records by key, and return a lazy bag of ``(key, values)`` pairs.

    The keys of each partition are in order. Records with a null key form one last group, whose
    key is ``None``.

    A task sorts its records in runs. It holds one run at a time, and spills the others to the
    worker's folder. A group that is larger than a run stays on disk too. Its ``values`` can be
    iterated more than once, and become a list when they are sent to another process.

    Parameters
    ----------
    on
        The key: a function of the record, an item such as ``"id"`` or ``0``, or a list of items.
    sort_by
        A second key, which orders the records of each group. By default they keep their order.
    compare
        A function that orders two keys, as for ``functools.cmp_to_key``. It is still ``==`` that
        decides which keys form one group.
    partitioner
        The rule that gives each key its partition. By default it is the one that the bag is
        already partitioned by, or else a hash.

    Examples
    --------
    >>> import dask.bag
    >>> visits = dask.bag.from_sequence([("b", 2), ("a", 9), ("b", 1)], npartitions=1)
    >>> group(visits, 0, sort_by=1).compute(scheduler="sync")
    [('a', [('a', 9)]), ('b', [('b', 1), ('b', 2)])]
    """
    if not isinstance(bag, Bag):
        raise InputError(f"group takes a bag, not a {type(bag).__name__}. A frame has .groupby.")
    return repartition.group([bag], [on], sort_by, compare, _checked(partitioner), single=True)


def cogroup(
    bags: Iterable[Iterable[Any]],
    on: BagKey | Sequence[BagKey],
    *,
    partitioner: Partitioner | None = None,
) -> Bag:
    """Group several bags by key, and return a lazy bag of ``(key, (values, values, ...))``.

    Each key has one ``values`` for each input, which is empty if that input lacks the key. The
    order of keys, null keys and the use of memory are as in ``group``.

    Parameters
    ----------
    bags
        The inputs. At least one is a bag, and the others may be any iterables.
    on
        One key for all inputs, as in ``group``, or a list with a key function for each.
    partitioner
        As in ``group``.

    Examples
    --------
    >>> import dask.bag
    >>> words, initials = (dask.bag.from_sequence(x, npartitions=1) for x in (["ab"], "ac"))
    >>> cogroup([words, initials], 0).compute(scheduler="sync")
    [('a', (['ab'], ['a'])), ('c', ([], ['c']))]
    """
    inputs = list(bags) if isinstance(bags, Iterable) and not isinstance(bags, Bag) else []
    if not any(isinstance(data, Bag) for data in inputs):
        raise InputError("cogroup takes a list of bags.")
    keys: Sequence[BagKey] = [on] * len(inputs)
    if isinstance(on, list) and all(map(callable, on)) and len(on) == len(inputs):
        keys = on
    return repartition.group(inputs, keys, None, None, _checked(partitioner), single=False)


def _checked(partitioner: Any) -> Partitioner | None:
    return None if partitioner is None else check_partitioner(partitioner)
