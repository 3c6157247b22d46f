"""The public joins by time: ``join_asof``, ``join_between``, ``join_overlap``, ``join_window``."""

import datetime as dt
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any, SupportsFloat, TypeAlias, get_args

import dask.dataframe as dd
import numpy as np
import pandas as pd
from dask.bag import Bag

from djoin.api.arguments import (
    check_condition,
    check_indicator,
    check_suffixes,
    for_each_side,
    join_spec,
    one_of,
)
from djoin.api.hints import ConditionLike, FrameKey, FrameLike
from djoin.choices import (
    AsOfStrategy,
    BetweenHow,
    BetweenStrategy,
    Closed,
    Direction,
    Validate,
    WindowFunction,
)
from djoin.errors import InputError, PlanError
from djoin.frame import temporal_join, window_join
from djoin.frame.schema.keys import require_one_key_each
from djoin.messages import Message, Option, Phrase
from djoin.plan.spec import AsOf, ByTime, Interval, JoinSpec, Overlap, PerSide, Window

Tolerance: TypeAlias = SupportsFloat | dt.timedelta | np.timedelta64 | pd.offsets.BaseOffset | str
WindowLike: TypeAlias = Tolerance | tuple[Tolerance, Tolerance]


def join_asof(
    left: FrameLike,
    right: FrameLike,
    on: FrameKey | None = None,
    *,
    left_on: FrameKey | None = None,
    right_on: FrameKey | None = None,
    left_index: bool = False,
    right_index: bool = False,
    by: FrameKey | None = None,
    left_by: FrameKey | None = None,
    right_by: FrameKey | None = None,
    direction: Direction = "backward",
    tolerance: Tolerance | None = None,
    allow_exact_matches: bool = True,
    max_unmatched: float | None = None,
    suffixes: Sequence[str | None] = ("_x", "_y"),
    strategy: AsOfStrategy = "auto",
    name: str | None = None,
) -> dd.DataFrame:
    """Join each left row to the right row that is nearest in time, and return a lazy frame.

    The inputs needn't be sorted. The match is the one that ``pandas.merge_asof`` would pick after
    a stable sort of both, and a left row with no match is kept. A task holds one key range of each
    side. In a broadcast it holds one left partition and the whole right side.

    Parameters
    ----------
    left, right
        Dask or pandas DataFrames, Arrow tables, paths or URLs.
    on, left_on, right_on
        The time: one column or index of numbers or times. A null time matches nothing.
    left_index, right_index
        Whether that side's time is its index. The result then has the left side's index.
    by, left_by, right_by
        Columns that must also be equal. They compare as the keys of ``join`` do.
    direction
        ``backward`` takes the last right row at or before the left row's time, ``forward`` the
        first at or after it, and ``nearest`` the nearer of those two.
    tolerance
        How far apart the two times may be: a number, a timedelta, or text such as ``"5min"``.
    allow_exact_matches
        Whether a right row with exactly the same time may match.
    max_unmatched, suffixes, strategy, name
        As in ``join``. There is no ``aligned``, and ``merge`` needs both sides sorted by the time.

    Examples
    --------
    >>> import pandas as pd
    >>> trades = pd.DataFrame({"time": [7, 2]})
    >>> quotes = pd.DataFrame({"time": [5, 1], "price": [9.5, 9.0]})
    >>> join_asof(trades, quotes, on="time").compute()
       time  price
    0     7    9.5
    1     2    9.0
    """
    by_index = PerSide(bool(left_index), bool(right_index))
    times = _times(on, (left_on, right_on), by_index)
    rule = AsOf(one_of("direction", direction, Direction), tolerance, bool(allow_exact_matches))
    return temporal_join.join(
        _frames(left, right),
        [[_one_label(label)] for label in times],
        for_each_side("by", by, left_by, right_by),
        _spec(rule, "left", strategy, AsOfStrategy, name, max_unmatched=max_unmatched),
        check_suffixes(suffixes),
        by_index,
    )


def join_between(
    left: FrameLike,
    right: FrameLike,
    on: FrameKey,
    start: FrameKey,
    end: FrameKey,
    *,
    by: FrameKey | None = None,
    left_by: FrameKey | None = None,
    right_by: FrameKey | None = None,
    closed: Closed = "left",
    how: BetweenHow = "inner",
    condition: ConditionLike | None = None,
    validate: Validate | None = None,
    indicator: bool | str = False,
    max_unmatched: float | None = None,
    suffixes: Sequence[str | None] = ("_x", "_y"),
    strategy: BetweenStrategy = "auto",
    name: str | None = None,
) -> dd.DataFrame:
    """Join each left row to every right row whose interval contains it, and return a lazy frame.

    The inputs needn't be sorted. A task holds one key range of each side. In a broadcast it holds
    one left partition and the whole right side.

    Parameters
    ----------
    left, right
        Dask or pandas DataFrames, Arrow tables, paths or URLs.
    on
        The left column that holds the time, which may also be a number or text.
    start, end
        The right columns that bound each interval. Intervals may overlap, and a null means no
        bound at that end. For times of day, an interval whose start is after its end runs past
        midnight. For other types it raises ``InputError``.
    by, left_by, right_by
        Columns that must also be equal. They compare as the keys of ``join`` do.
    closed
        Which ends belong to an interval: ``left`` (its start), ``right``, ``both`` or ``neither``.
    how
        ``inner``, ``left``, ``semi`` or ``anti``, as in ``join``.
    validate
        ``"m:1"`` says that no left row matches two intervals, ``"1:m"`` that no interval matches
        two left rows, and ``"1:1"`` both. Otherwise computing raises ``ValidationError``.
    condition, indicator, max_unmatched, suffixes, strategy, name
        As in ``join``. There is no ``aligned`` or ``merge``.

    Examples
    --------
    >>> import pandas as pd
    >>> calls = pd.DataFrame({"hour": [9, 17]})
    >>> shifts = pd.DataFrame({"first": [8, 16], "last": [16, 24], "shift": ["day", "late"]})
    >>> join_between(calls, shifts, "hour", "first", "last").compute()["shift"].tolist()
    ['day', 'late']
    """
    how_word = one_of("how", how, BetweenHow)
    checks = {"max_unmatched": max_unmatched, "has_condition": condition is not None}
    return temporal_join.join(
        _frames(left, right),
        [[_one_label(on)] * 2, [_one_label(start), _one_label(end)]],
        for_each_side("by", by, left_by, right_by),
        _spec(
            Interval(one_of("closed", closed, Closed)),
            how_word,
            strategy,
            BetweenStrategy,
            name,
            validate,
            **checks,
        ),
        check_suffixes(suffixes),
        indicator=check_indicator(indicator, how_word),
        condition=check_condition(condition),
    )


def join_overlap(
    left: FrameLike,
    right: FrameLike,
    left_on: Sequence[Hashable],
    right_on: Sequence[Hashable],
    *,
    by: FrameKey | None = None,
    left_by: FrameKey | None = None,
    right_by: FrameKey | None = None,
    closed: Closed = "left",
    how: BetweenHow = "inner",
    condition: ConditionLike | None = None,
    max_unmatched: float | None = None,
    suffixes: Sequence[str | None] = ("_x", "_y"),
    strategy: BetweenStrategy = "auto",
    name: str | None = None,
) -> dd.DataFrame:
    """Join the rows whose intervals share a point, and return a lazy frame.

    The inputs needn't be sorted, and an interval may be of any length. An empty one overlaps
    nothing. Integers are points on the real line, so the open intervals (1, 3) and (2, 4) overlap.

    Parameters
    ----------
    left, right
        Dask or pandas DataFrames, Arrow tables, paths or URLs.
    left_on, right_on
        Each side's ``(start, end)`` columns, which are as those of ``join_between``.
    closed
        Which ends belong to both sides' intervals: ``left``, ``right``, ``both`` or ``neither``.
    by, left_by, right_by, how, condition, max_unmatched, suffixes, strategy, name
        As in ``join_between``.

    Examples
    --------
    >>> import pandas as pd
    >>> calls = pd.DataFrame({"since": [15], "until": [17]})
    >>> shifts = pd.DataFrame({"first": [0, 8, 16], "last": [8, 16, 24], "team": list("ABC")})
    >>> sorted(join_overlap(calls, shifts, ("since", "until"), ("first", "last")).compute().team)
    ['B', 'C']
    """
    how_word = one_of("how", how, BetweenHow)
    checks = {"max_unmatched": max_unmatched, "has_condition": condition is not None}
    return temporal_join.join(
        _frames(left, right),
        [_interval("left_on", left_on), _interval("right_on", right_on)],
        for_each_side("by", by, left_by, right_by),
        _spec(
            Overlap("both" if one_of("closed", closed, Closed) == "both" else "left"),
            how_word,
            strategy,
            BetweenStrategy,
            name,
            **checks,
        ),
        check_suffixes(suffixes),
        condition=check_condition(condition),
    )


def join_window(
    left: FrameLike,
    right: FrameLike,
    on: FrameKey | None = None,
    *,
    left_on: FrameKey | None = None,
    right_on: FrameKey | None = None,
    by: FrameKey | None = None,
    left_by: FrameKey | None = None,
    right_by: FrameKey | None = None,
    window: WindowLike | Mapping[Any, WindowLike],
    agg: Mapping[Any, tuple[Hashable, WindowFunction] | pd.NamedAgg],
    closed: Closed = "left",
    strategy: BetweenStrategy = "auto",
    name: str | None = None,
) -> dd.DataFrame:
    """Give each left row totals over the right rows near it in time, and return a lazy frame.

    No pairs of rows are made, so a long window takes no longer than a short one. The inputs needn't
    be sorted. A task holds one key range of each side. In a broadcast it holds one left partition
    and the whole right side.

    Parameters
    ----------
    left, right
        Dask or pandas DataFrames, Arrow tables, paths or URLs.
    on, left_on, right_on
        The time: one column of numbers or times.
    by, left_by, right_by
        Columns that must also be equal. They compare as the keys of ``join`` do.
    window
        A length, which looks back from the left row's time, or a pair of offsets from that time,
        such as ``("-1h", "1h")``. Those are durations for times and dates, and numbers for numbers.
        A dict names several windows, and each name is added to the columns' after ``_``.
    agg
        Each new column's name, with a column of the right side and a function: ``size``, ``count``,
        ``sum``, ``mean``, ``min``, ``max``, ``first`` or ``last``. The last two go by time. All but
        ``size`` skip nulls. An empty window gives 0 for the first three, and null for the others.
        So does a null time or ``by``.
    closed
        Which ends belong to a window: ``left`` (its start), ``right``, ``both`` or ``neither``. So
        by default, one that looks back leaves out the left row's own instant.
    strategy, name
        As in ``join``. There is no ``aligned`` or ``merge``.

    Examples
    --------
    >>> import pandas as pd
    >>> labels = pd.DataFrame({"day": [3, 9]})
    >>> sales = pd.DataFrame({"day": [1, 2, 3], "amount": [10, 20, 40]})
    >>> agg = {"spent": ("amount", "sum")}
    >>> join_window(labels, sales, "day", window={"day": 1, "week": 7}, agg=agg).compute()
       day  spent_day  spent_week
    0    3         20          30
    1    9          0          60
    """
    times = _times(on, (left_on, right_on), PerSide(left=False, right=False))
    windows = window if isinstance(window, Mapping) else {None: window}
    if not windows:
        raise InputError("window names no window. Pass one, such as window={'week': '7D'}.")
    rule = Window(one_of("closed", closed, Closed))
    return window_join.join(
        _frames(left, right),
        [[_one_label(label)] for label in times],
        for_each_side("by", by, left_by, right_by),
        _spec(rule, "left", strategy, BetweenStrategy, name),
        windows,
        _named_totals(agg),
    )


def _named_totals(agg: Any) -> window_join.NamedTotals:
    example = "such as agg={'spent': ('amount', 'sum')}"
    if not (isinstance(agg, Mapping) and agg):
        raise InputError(f"agg must name one or more totals, {example}. It is {agg!r}.")
    totals = {}
    for name, given in agg.items():
        pair = (given.column, given.aggfunc) if isinstance(given, pd.NamedAgg) else given
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise InputError(f"Each total is a column and a function, {example}, not {given!r}.")
        totals[name] = pair[0], one_of("A function of agg", pair[1], WindowFunction)
    return totals


def _interval(argument: str, labels: Any) -> list[Any]:
    if not isinstance(labels, list | tuple) or len(labels) != 2:
        raise InputError(f"{argument} must be two columns, a start and an end, not {labels!r}.")
    return list(labels)


def _times(on: Any, own_times: Sequence[Any], by_index: PerSide[bool]) -> Sequence[Any]:
    """Return the label of each side's time, or None where that is the index."""
    if any(by_index):
        require_one_key_each(on, own_times, by_index)
        return own_times
    times = for_each_side("on", on, *own_times)
    if times[0] is None:
        raise InputError(
            Message(Phrase("Pass {} with the column that holds the time.", Option("on")))
        )
    return times


def _frames(*inputs: Any) -> Sequence[Any]:
    """Return the inputs, or raise if one is a bag."""
    if any(isinstance(data, Bag) for data in inputs):
        raise InputError("A time join takes frames. Turn the bag into one with .to_dataframe().")
    return inputs


def _one_label(label: Any) -> Any:
    """Return the label of a time column, which may come alone or as a list of one."""
    if not isinstance(label, list):
        return label
    if len(label) != 1:
        remedy = Phrase("pass the others as {}", Option("by"))
        raise InputError(Message(f"A time is one column, not {label!r}.", remedy))
    return label[0]


def _spec(
    match: ByTime,
    how: str,
    strategy: str,
    offered: object,
    name: Any,
    validate: Any = None,
    **more: Any,
) -> JoinSpec:
    """Check the arguments of a join by time. ``offered`` is the ``Literal`` of its strategies."""
    spec = join_spec(how, validate, False, strategy, None, None, None, name, **more)
    if spec.strategy not in get_args(offered):
        kind = f"{'An' if match.name[0] in 'aeiou' else 'A'} {match.name}"
        cause = Phrase("{} join has no {}.", kind, Option("strategy", spec.strategy))
        raise PlanError(Message(cause, Phrase("use {}", Option("strategy", "auto"))))
    return replace(spec, match=match)
