"""``join`` and ``explain``."""

from collections.abc import Sequence
from typing import Any, Literal

import dask.dataframe as dd
from dask.bag import Bag

from djoin.api.arguments import check_suffixes, join_spec
from djoin.bag import join as bags
from djoin.bag.inputs import plan_behind
from djoin.choices import How, Strategy
from djoin.errors import InputError
from djoin.frame import equi_join as frames
from djoin.frame.expr.lineage import nearest_plan
from djoin.plan.explain import Plan
from djoin.plan.partitioners import Partitioner
from djoin.plan.spec import JoinSpec


def join(
    left: Any,
    right: Any,
    on: Any = None,
    *,
    how: How | Literal["full", "leftsemi"] = "inner",
    left_on: Any = None,
    right_on: Any = None,
    left_index: bool = False,
    right_index: bool = False,
    suffixes: Sequence[str | None] = ("_x", "_y"),
    indicator: bool | str = False,
    validate: str | None = None,
    nulls_equal: bool = False,
    strategy: Strategy = "auto",
    partitioner: Partitioner | None = None,
    broadcast: Literal["left", "right"] | None = None,
    npartitions: int | None = None,
    name: str | None = None,
) -> Any:
    """Join two inputs by key, lazily. The call reads only metadata.

    A task holds one partition of each side, or for a broadcast one partition and the whole
    broadcast side.

    Parameters
    ----------
    left, right
        Dask or pandas DataFrames, Arrow tables, paths or URLs, which give a Dask DataFrame.
        Or a bag and another bag or iterable, which give a bag of ``(left, right)`` records,
        with ``None`` for a missing side.
    on, left_on, right_on, left_index, right_index, suffixes, indicator
        As in ``pandas.merge``. With no key given, the shared columns are the key. A bag's key
        is a function, an item such as ``"id"`` or ``0``, or a list of items.
    how
        ``semi`` and ``anti`` give the left rows that have a partner, or have none.
    validate
        ``"1:1"``, ``"1:m"``, ``"m:1"`` or ``"m:m"``, checked over the whole input.
    nulls_equal
        Whether null keys match each other, as in pandas. By default they don't, as in SQL.
    strategy
        A forced strategy is used, or raises ``PlanError``. A forced ``merge`` on input
        whose bounds nothing records reads the keys once, at the call.
    partitioner
        With ``aligned`` or ``merge``, how both inputs lie, which is checked. With ``shuffle``
        or ``auto``, how the result shall lie.
    broadcast
        Broadcast this side, and keep the other side's row order.
    npartitions
        How many partitions the result has.
    name
        What the join's counters are called.

    Examples
    --------
    >>> import pandas as pd
    >>> visits = pd.DataFrame({"user": [1, 2, 1], "page": ["a", "b", "c"]})
    >>> users = pd.DataFrame({"user": [1], "age": [34]})
    >>> join(visits, users, on="user", how="left", validate="m:1").compute()
       user page   age
    0     1    a    34
    1     2    b  <NA>
    2     1    c    34
    """
    spec = join_spec(
        how, validate, nulls_equal, strategy, partitioner, broadcast, npartitions, name
    )
    keyed = any(key is not None for key in (on, left_on, right_on)) or left_index or right_index
    if spec.how == "cross" and keyed:
        raise InputError("A cross join takes no key. Drop the key, or choose another how=.")
    options = _frame_options(spec, (bool(left_index), bool(right_index)), suffixes, indicator)
    if isinstance(left, Bag) or isinstance(right, Bag):
        if options != frames.FrameOptions((False, False), ("_x", "_y"), None):
            raise InputError("left_index, right_index, suffixes and indicator are for frames.")
        return bags.join((left, right), on, (left_on, right_on), spec)
    return frames.join((left, right), on, (left_on, right_on), spec, options)


def _frame_options(
    spec: JoinSpec, by_index: tuple[bool, bool], suffixes: Any, indicator: Any
) -> frames.FrameOptions:
    if not isinstance(indicator, bool | str):
        raise InputError(f"indicator must be True, False or a column name, not {indicator!r}.")
    if indicator and spec.is_semi_or_anti:
        raise InputError(f"how={spec.how!r} gives left rows alone, so it has no indicator.")
    label = "_merge" if indicator is True else indicator or None
    return frames.FrameOptions(by_index, check_suffixes(suffixes), label)


def explain(result: Any) -> Plan:
    """The plan of the last join that leads to ``result``. Computes nothing.

    It says which strategy runs, what moves, why each other strategy lost, and what would
    remove a shuffle.

    Examples
    --------
    >>> import pandas as pd
    >>> explain(join(pd.DataFrame({"k": [1, 2]}), pd.DataFrame({"k": [2]}))).strategy
    'broadcast'
    """
    plan = nearest_plan(result.expr) if isinstance(result, dd.DataFrame | dd.Series) else None
    if isinstance(result, Bag):
        plan = plan_behind(result)
    if plan is None:
        raise InputError(
            f"explain takes the lazy result of djoin.join, but this {type(result).__name__} "
            "has no join in it. Call it before .compute()."
        )
    return plan
