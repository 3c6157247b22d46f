"""``join_asof`` and ``join_between``."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal, get_args

from dask.bag import Bag

from djoin.api.arguments import check_suffixes, join_spec, one_of, per_side
from djoin.choices import Closed, Direction
from djoin.errors import InputError, PlanError
from djoin.frame.temporal import join as build
from djoin.plan.spec import JoinSpec
from djoin.plan.temporal import AsOf, Between


def join_asof(
    left: Any,
    right: Any,
    on: Any = None,
    *,
    left_on: Any = None,
    right_on: Any = None,
    by: Any = None,
    left_by: Any = None,
    right_by: Any = None,
    direction: Direction = "backward",
    tolerance: Any = None,
    allow_exact_matches: bool = True,
    suffixes: Sequence[str | None] = ("_x", "_y"),
    strategy: Literal["auto", "shuffle", "broadcast", "merge"] = "auto",
    name: str | None = None,
) -> Any:
    """Give each left row the right row that is nearest in time, lazily.

    It picks what ``pandas.merge_asof`` picks on the stably sorted inputs, and needs no sorted
    input. A task holds one range of each side, or one left partition and the whole right side.

    Parameters
    ----------
    left, right
        Dask or pandas DataFrames, Arrow tables, paths or URLs.
    on, left_on, right_on
        One column or index of numbers or times. A left row with a null time stays unmatched.
    by, left_by, right_by
        Columns that must be equal, as ``join``'s keys are.
    direction
        The last row at or before the time, the first at or after it, or the nearer of the two.
    tolerance
        The furthest that a match may lie: a number, a timedelta, or text such as ``"5min"``.
    allow_exact_matches
        Whether a row of the very same time counts.
    suffixes, strategy, name
        As in ``join``. ``merge`` needs both sides sorted by the time.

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
    times = per_side("on", on, left_on, right_on)
    if times[0] is None:
        raise InputError("Pass on= with the column that holds the time.")
    directions: dict[str, Direction] = {word: word for word in get_args(Direction)}
    rule = AsOf(one_of("direction", direction, directions), tolerance, bool(allow_exact_matches))
    return build.join(
        _frames(left, right),
        [[_one_label(label)] for label in times],
        per_side("by", by, left_by, right_by),
        _spec("as-of", "left", strategy, ("aligned",), name),
        rule,
        check_suffixes(suffixes),
    )


def join_between(
    left: Any,
    right: Any,
    on: Any,
    start: Any,
    end: Any,
    *,
    by: Any = None,
    left_by: Any = None,
    right_by: Any = None,
    closed: Closed = "left",
    how: Literal["inner", "left", "semi", "anti"] = "inner",
    suffixes: Sequence[str | None] = ("_x", "_y"),
    strategy: Literal["auto", "shuffle", "broadcast"] = "auto",
    name: str | None = None,
) -> Any:
    """Pair each left row with every right row whose ``start`` to ``end`` holds its ``on``, lazily.

    A task holds one range of each side, or one left partition and the whole right side.

    Parameters
    ----------
    left, right
        Dask or pandas DataFrames, Arrow tables, paths or URLs.
    on, start, end
        A left column and two right ones. Intervals may overlap, and a null bound is open. A start
        after its end wraps midnight for times of day, and otherwise raises ``InputError``.
    by, left_by, right_by
        Columns that must be equal, as ``join``'s keys are.
    closed
        Which ends belong to an interval.
    how, suffixes, strategy, name
        As in ``join``.

    Examples
    --------
    >>> import pandas as pd
    >>> calls = pd.DataFrame({"hour": [9, 17]})
    >>> shifts = pd.DataFrame({"first": [8, 16], "last": [16, 24], "shift": ["day", "late"]})
    >>> join_between(calls, shifts, "hour", "first", "last").compute()["shift"].tolist()
    ['day', 'late']
    """
    ends: dict[str, Closed] = {word: word for word in get_args(Closed)}
    how_word = one_of("how", how, {word: word for word in ("inner", "left", "semi", "anti")})
    return build.join(
        _frames(left, right),
        [[_one_label(on)] * 2, [_one_label(start), _one_label(end)]],
        per_side("by", by, left_by, right_by),
        _spec("interval", how_word, strategy, ("aligned", "merge"), name),
        Between(one_of("closed", closed, ends)),
        check_suffixes(suffixes),
    )


def _frames(*inputs: Any) -> Sequence[Any]:
    if any(isinstance(data, Bag) for data in inputs):
        raise InputError("A time join takes frames. Turn the bag into one with .to_dataframe().")
    return inputs


def _one_label(label: Any) -> Any:
    if not isinstance(label, list):
        return label
    if len(label) != 1:
        raise InputError(f"A time is one column, not {label!r}. Pass the others as by=.")
    return label[0]


def _spec(kind: str, how: str, strategy: str, lacking: Sequence[str], name: Any) -> JoinSpec:
    spec = join_spec(how, None, False, strategy, None, None, None, name)
    if spec.strategy in lacking:
        raise PlanError(f"An {kind} join has no strategy={strategy!r}. Use strategy='auto'.")
    return replace(spec, by_time=kind)
