"""``group`` and ``cogroup``."""

from collections.abc import Callable, Iterable
from typing import Any

from dask.bag import Bag

from djoin.api.arguments import check_partitioner
from djoin.bag import repartition as arrange
from djoin.errors import InputError
from djoin.plan.partitioners import Partitioner


def group(
    bag: Any,
    on: Any,
    *,
    sort_by: Any = None,
    compare: Callable[[Any, Any], int] | None = None,
    partitioner: Partitioner | None = None,
) -> Any:
    """A lazy bag of ``(key, values)``, with each partition's keys in order.

    Null keys form one last group, under ``None``. ``sort_by`` orders each key's records, which
    otherwise keep the input's order. ``compare`` orders the keys, and ``==`` groups them.

    A task holds one sorted run at a time, and spills the rest to the worker's folder. So does
    a large group: its ``values`` can be iterated again, and are sent on as a list.

    Examples
    --------
    >>> import dask.bag
    >>> visits = dask.bag.from_sequence([("b", 2), ("a", 9), ("b", 1)], npartitions=1)
    >>> group(visits, 0, sort_by=1).compute(scheduler="sync")
    [('a', [('a', 9)]), ('b', [('b', 1), ('b', 2)])]
    """
    if not isinstance(bag, Bag):
        raise InputError(f"group takes a bag, not a {type(bag).__name__}. A frame has .groupby.")
    return arrange.group([bag], [on], sort_by, compare, _checked(partitioner), single=True)


def cogroup(bags: Iterable[Any], on: Any, *, partitioner: Partitioner | None = None) -> Any:
    """A lazy bag of ``(key, (values, values, ...))``, with one ``values`` for each bag.

    ``on`` is one key for all bags, or a list with a key function for each. Order, null keys
    and memory are as in ``group``.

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
    per_bag = isinstance(on, list) and all(map(callable, on)) and len(on) == len(inputs)
    keys = on if per_bag else [on] * len(inputs)
    return arrange.group(inputs, keys, None, None, _checked(partitioner), single=False)


def _checked(partitioner: Any) -> Partitioner | None:
    return None if partitioner is None else check_partitioner(partitioner)
