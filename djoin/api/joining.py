"""The public ``join``, which joins frames or bags by equal keys, and ``explain``."""

from collections.abc import Collection, Iterable, Sequence
from typing import Any, Literal, overload

import dask.dataframe as dd
from dask.bag import Bag

from djoin.api.arguments import check_condition, check_indicator, check_suffixes, join_spec
from djoin.api.hints import (
    BagKey,
    BagT,
    ConditionLike,
    FrameKey,
    FrameLike,
    FrameT,
    OtherFrameT,
    RecordsT,
)
from djoin.api.table_records import is_table, records_of
from djoin.bag import join as bags
from djoin.bag.lineage import plan_behind
from djoin.choices import BroadcastSide, How, HowAlias, Ignore, Strategy, Validate
from djoin.compat.expr import expr_of, is_frame_collection
from djoin.errors import InputError
from djoin.frame import equi_join as frames
from djoin.frame.bridge.explain import explain as explain_frame
from djoin.messages import Message, Option, Phrase
from djoin.plan.explain import Plan
from djoin.plan.partitioners import Partitioner
from djoin.plan.spec import SIDES, PerSide


@overload
def join(
    left: FrameT,
    right: OtherFrameT,
    on: FrameKey | None = None,
    *,
    how: How | HowAlias = "inner",
    left_on: FrameKey | None = None,
    right_on: FrameKey | None = None,
    left_index: bool = False,
    right_index: bool = False,
    suffixes: Sequence[str | None] = ("_x", "_y"),
    indicator: bool | str = False,
    condition: ConditionLike | None = None,
    ignore: Ignore | Collection[Ignore] = (),
    max_unmatched: float | None = None,
    validate: Validate | None = None,
    nulls_equal: bool = False,
    strategy: Strategy = "auto",
    partitioner: Partitioner | None = None,
    broadcast: BroadcastSide | Literal[True] | None = None,
    npartitions: int | None = None,
    name: str | None = None,
) -> dd.DataFrame: ...


@overload
def join(
    left: BagT,
    right: RecordsT,
    on: BagKey | None = None,
    *,
    how: How | HowAlias = "inner",
    left_on: BagKey | None = None,
    right_on: BagKey | None = None,
    validate: Validate | None = None,
    nulls_equal: bool = False,
    strategy: Strategy = "auto",
    partitioner: Partitioner | None = None,
    broadcast: BroadcastSide | Literal[True] | None = None,
    npartitions: int | None = None,
    name: str | None = None,
) -> Bag: ...


@overload
def join(
    left: RecordsT,
    right: BagT,
    on: BagKey | None = None,
    *,
    how: How | HowAlias = "inner",
    left_on: BagKey | None = None,
    right_on: BagKey | None = None,
    validate: Validate | None = None,
    nulls_equal: bool = False,
    strategy: Strategy = "auto",
    partitioner: Partitioner | None = None,
    broadcast: BroadcastSide | Literal[True] | None = None,
    npartitions: int | None = None,
    name: str | None = None,
) -> Bag: ...


def join(
    left: FrameLike | Iterable[Any],
    right: FrameLike | Iterable[Any],
    on: FrameKey | BagKey | None = None,
    *,
    how: How | HowAlias = "inner",
    left_on: FrameKey | BagKey | None = None,
    right_on: FrameKey | BagKey | None = None,
    left_index: bool = False,
    right_index: bool = False,
    suffixes: Sequence[str | None] = ("_x", "_y"),
    indicator: bool | str = False,
    condition: ConditionLike | None = None,
    ignore: Ignore | Collection[Ignore] = (),
    max_unmatched: float | None = None,
    validate: Validate | None = None,
    nulls_equal: bool = False,
    strategy: Strategy = "auto",
    partitioner: Partitioner | None = None,
    broadcast: BroadcastSide | Literal[True] | None = None,
    npartitions: int | None = None,
    name: str | None = None,
) -> dd.DataFrame | Bag:
    """Join two frames, files or bags on equal keys, and return a lazy Dask collection.

    The call reads only metadata, from which it chooses a strategy that ``explain`` shows. When
    the result is computed, a task holds one partition of each side. In a broadcast it holds one
    partition of one side, and the whole of the other.

    Parameters
    ----------
    left, right
        Dask or pandas DataFrames, Arrow tables, paths or URLs, which give a Dask DataFrame.
        Or a bag and another bag, an iterable or a table, which give a bag of ``(left, right)``
        pairs of records, with ``None`` for a missing side. Each row of a table is a dict.
    on, left_on, right_on
        The key. For frames it is as in ``pandas.merge``, and by default the columns that both
        sides have. A bag's key is a function of the record, an item such as ``"id"`` or ``0``,
        or a list of items.
    how
        ``inner``, ``left``, ``right``, ``outer`` (or ``full``) and ``cross`` are as in SQL.
        ``semi`` (or ``leftsemi``) gives the left rows that have a match, and ``anti`` those that
        have none. ``left_anti`` and ``right_anti``, for frames, give that side's rows that have
        none, with the other side's columns as nulls, as pandas does.
    left_index, right_index, suffixes, indicator
        As in ``pandas.merge``. Only frames take them.
    condition
        What two rows must also meet to match, as in SQL's ``ON``. It is text in the syntax of
        ``DataFrame.query``, such as ``"price_x < price_y"``, or a function of a pandas frame that
        goes row by row. Both see the columns of the inner join, and null counts as false. With no
        key, every pair of rows is tried, unless the condition has a band.
    ignore
        The differences between text keys that don't count: ``case``, ``spaces`` around the key,
        leading ``zeros``, or the ``unicode`` form. The values come out unchanged.
    max_unmatched
        How many left rows may find no match, or as a float their share. Computing the whole result
        raises ``ValidationError`` if there are more.
    validate
        Which sides' keys are unique: ``"1:1"``, ``"1:m"``, ``"m:1"`` or ``"m:m"``, or pandas'
        long forms such as ``"many_to_one"``. Computing the result checks the whole input, and
        raises ``ValidationError`` if such a key repeats.
    nulls_equal
        Whether null keys match each other, as in pandas. By default they don't, as in SQL.
    strategy
        ``shuffle`` moves the rows of each key to one task. ``broadcast`` sends one whole side to
        every worker. ``aligned`` joins inputs that are already partitioned alike, and ``merge``
        inputs that are sorted by the key. ``auto`` chooses. Any other is used as given, or raises
        ``PlanError``. If nothing records the key range of each partition, ``merge`` reads the
        keys once, during the call.
    partitioner
        With ``aligned`` or ``merge``, a claim that both inputs are already partitioned this way,
        which the tasks check. With ``shuffle`` or ``auto``, how to partition the result.
    broadcast
        The side to broadcast, or True for the smaller. The result keeps the other side's row order.
    npartitions
        How many partitions the result has.
    name
        The name of this join's group of counters in ``track``.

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
    has_key = any(key is not None for key in (on, left_on, right_on)) or left_index or right_index
    spec = join_spec(
        *(how, validate, nulls_equal, strategy, partitioner, broadcast, npartitions, name),
        max_unmatched=max_unmatched,
        ignore=ignore,
        has_condition=condition is not None,
        has_key=bool(has_key),
    )
    options = frames.FrameOptions(
        PerSide(bool(left_index), bool(right_index)),
        check_suffixes(suffixes),
        check_indicator(indicator, spec.how),
        check_condition(condition),
    )
    if isinstance(left, Bag) or isinstance(right, Bag):
        if spec.has_condition or spec.ignore or spec.is_gated:
            raise InputError("condition, ignore and max_unmatched are for frames.")
        if options != frames.FrameOptions():
            raise InputError("left_index, right_index, suffixes and indicator are for frames.")
        if spec.how in ("left_anti", "right_anti"):
            cause = Phrase(
                "{} is for frames, since it gives null columns.", Option("how", spec.how)
            )
            remedy = "use {}" if spec.how == "left_anti" else "swap the sides and use {}"
            raise InputError(Message(cause, Phrase(remedy, Option("how", "anti"))))
        pairs = zip((left, right), SIDES, strict=True)
        inputs = [records_of(x, f"The {side} side") if is_table(x) else x for x, side in pairs]
        return bags.join(inputs, on, (left_on, right_on), spec)
    return frames.join((left, right), on, (left_on, right_on), spec, options)


def explain(result: Any) -> Plan:
    """Return the plan of the last join that leads to a lazy ``result``, without computing it.

    The plan says which strategy will run, what data it moves, why each other strategy wasn't
    chosen, and what would avoid a shuffle. For a pipeline it also shows the whole tree as it will
    run, its ``joins`` lists every join's plan, and its ``fallbacks`` the steps left to Dask.

    Examples
    --------
    >>> import pandas as pd
    >>> explain(join(pd.DataFrame({"k": [1, 2]}), pd.DataFrame({"k": [2]}))).strategy
    'broadcast'
    """
    plan = explain_frame(expr_of(result)) if is_frame_collection(result) else None
    if isinstance(result, Bag):
        plan = plan_behind(result)
    if plan is None:
        raise InputError(
            f"explain takes the lazy result of djoin.join, but this {type(result).__name__} "
            "has no join in it. Call it before .compute()."
        )
    return plan
