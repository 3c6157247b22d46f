"""The public joins by time: ``join_asof`` and ``join_between``."""

import datetime as dt
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, SupportsFloat, TypeAlias, get_args

import dask.dataframe as dd
import numpy as np
import pandas as pd
from dask.bag import Bag

from djoin.api.arguments import check_suffixes, for_each_side, join_spec, one_of
from djoin.api.hints import FrameKey, FrameLike
from djoin.choices import AsOfStrategy, BetweenHow, BetweenStrategy, Closed, Direction
from djoin.errors import InputError, PlanError
from djoin.frame import temporal_join
from djoin.frame.schema.keys import require_one_key_each
from djoin.messages import Message, Option, Phrase
from djoin.plan.spec import JoinKind, JoinSpec, PerSide
from djoin.plan.temporal import AsOf, Between

Tolerance: TypeAlias = SupportsFloat | dt.timedelta | np.timedelta64 | pd.offsets.BaseOffset | str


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
    suffixes, strategy, name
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
    times = _asof_times(on, (left_on, right_on), by_index)
    rule = AsOf(one_of("direction", direction, Direction), tolerance, bool(allow_exact_matches))
    return temporal_join.join(
        _frames(left, right),
        [[_one_label(label)] for label in times],
        for_each_side("by", by, left_by, right_by),
        _spec(JoinKind.AS_OF, "left", strategy, AsOfStrategy, name),
        rule,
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
    suffixes, strategy, name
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
    return temporal_join.join(
        _frames(left, right),
        [[_one_label(on)] * 2, [_one_label(start), _one_label(end)]],
        for_each_side("by", by, left_by, right_by),
        _spec(JoinKind.INTERVAL, how_word, strategy, BetweenStrategy, name),
        Between(one_of("closed", closed, Closed)),
        check_suffixes(suffixes),
    )


def _asof_times(on: Any, own_times: Sequence[Any], by_index: PerSide[bool]) -> Sequence[Any]:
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


def _spec(kind: JoinKind, how: str, strategy: str, offered: object, name: Any) -> JoinSpec:
    """Check the arguments of a join by time. ``offered`` is the ``Literal`` of its strategies."""
    spec = join_spec(how, None, False, strategy, None, None, None, name)
    if spec.strategy not in get_args(offered):
        word = "as-of" if kind is JoinKind.AS_OF else "interval"
        cause = Phrase("An {} join has no {}.", word, Option("strategy", spec.strategy))
        raise PlanError(Message(cause, Phrase("use {}", Option("strategy", "auto"))))
    return replace(spec, kind=kind)
