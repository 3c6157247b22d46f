"""A join's arguments after they have been checked, and the terms in which they are stated."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from enum import IntEnum
from fractions import Fraction
from typing import Any, ClassVar, Generic, NamedTuple, TypeAlias, TypeVar

import numpy as np
import pandas as pd

from djoin.choices import Closed, Direction, How, Ignore, Strategy, WindowFunction
from djoin.errors import InputError
from djoin.plan.partitioners import Partitioner

T = TypeVar("T")


class Side(IntEnum):
    """One of a join's two inputs. It indexes any left and right pair, and prints as its name."""

    LEFT = 0
    RIGHT = 1

    @property
    def other(self) -> "Side":
        return SIDES[1 - self]

    def __str__(self) -> str:
        return "right" if self else "left"


LEFT, RIGHT = SIDES = Side.LEFT, Side.RIGHT


class PerSide(NamedTuple, Generic[T]):
    """A value for each input of a join."""

    left: T
    right: T


BOTH = PerSide(left=True, right=True)
NEITHER = PerSide(left=False, right=False)


def per_side(value_of: Callable[[Side], T]) -> PerSide[T]:
    """Return a function's value for each side."""
    return PerSide(value_of(LEFT), value_of(RIGHT))


def by_side(side: Side, ours: Any, theirs: Any) -> tuple[Any, Any]:
    """Return a left and right pair that has ``ours`` on the given side."""
    return (theirs, ours) if side else (ours, theirs)


@dataclass(frozen=True)
class Level:
    """A level of a frame's index, by its position. It stands wherever a column label can."""

    position: int


# A column label or a Level: anything of a frame that holds one value per row.
Field: TypeAlias = Hashable


@dataclass(frozen=True)
class ByValues:
    """The base of the matches that a hash table finds, and that no order of the rows affects."""


@dataclass(frozen=True)
class Equi(ByValues):
    """The match of two rows whose keys are equal."""


@dataclass(frozen=True)
class NestedLoop(ByValues):
    """The match of every left row with every right row, in a join that has no key."""


@dataclass(frozen=True)
class Diff(ByValues):
    """The match of two rows whose keys are equal, which come out only if their values differ."""


@dataclass(frozen=True)
class ByTime:
    """The base of the matches by time. Their first keys are times, and the rest name a group."""

    name: ClassVar[str]


@dataclass(frozen=True)
class AsOf(ByTime):
    """The match of a left row with the nearest right row. ``exact`` admits one of the same time."""

    name = "as-of"

    direction: Direction
    tolerance: Any
    exact: bool

    @property
    def looks_back(self) -> bool:
        return self.direction != "forward"

    @property
    def looks_ahead(self) -> bool:
        return self.direction != "backward"


@dataclass(frozen=True)
class Interval(ByTime):
    """The match of a left row with the right rows whose interval holds its time."""

    name = "interval"

    closed: Closed  # Which ends belong to an interval.


@dataclass(frozen=True)
class Overlap(Interval):
    """The match of two rows whose intervals share a point."""

    name = "overlap"


Offset: TypeAlias = pd.Timedelta | Fraction


@dataclass(frozen=True)
class Window(ByTime):
    """The match of a left row with the right rows in windows around its time, which are totalled.

    ``offsets`` say where each window starts and ends, from that time.
    """

    name = "window"

    closed: Closed
    offsets: tuple[tuple[Offset, Offset], ...] = ()


class WindowTotal(NamedTuple):
    """A column that a window join adds: a function of the rows in the window of this number."""

    function: WindowFunction
    window: int


Match: TypeAlias = ByValues | ByTime


@dataclass(frozen=True)
class JoinSpec:
    """What the user asked of a join, apart from its inputs and keys.

    ``unique`` says which sides' keys ``validate`` requires to be unique. ``broadcast`` is the side
    that the user told djoin to broadcast. ``match`` is the rule by which two rows match. A join
    that ``is_merge`` stands for a call of Dask's, and marks a missing row as pandas does. Its
    ``divisions`` are those that Dask would give the result, if it knows them. The other fields
    are the arguments of those names.
    """

    how: How
    unique: PerSide[bool] = NEITHER
    nulls_equal: bool = False
    strategy: Strategy = "auto"
    partitioner: Partitioner | None = None
    broadcast: Side | None = None
    npartitions: int | None = None
    name: str | None = None
    match: Match = field(default_factory=Equi)
    has_condition: bool = False
    ignore: tuple[Ignore, ...] = ()
    max_unmatched: int | float | None = None
    is_merge: bool = False
    divisions: tuple[Any, ...] | None = None

    @property
    def is_gated(self) -> bool:
        """Whether the join must count its unmatched left rows, for ``max_unmatched``."""
        return self.max_unmatched is not None

    @property
    def is_pinned(self) -> bool:
        """Whether an argument fixes how the join runs, so that a pipeline can't move it."""
        given = self.partitioner, self.broadcast, self.npartitions, self.max_unmatched
        return self.strategy != "auto" or any(self.unique) or any(x is not None for x in given)

    @property
    def is_semi_or_anti(self) -> bool:
        """Whether the result holds one side's rows alone, each at most once.

        ``emits_alone`` says which side: the right for ``right_anti``, and otherwise the left.
        """
        return self.how in ("semi", "anti", "left_anti", "right_anti")

    def preserves(self, side: Side) -> bool:
        """Whether the side's unmatched rows reach the result."""
        hows = ("left", "outer", "anti", "left_anti"), ("right", "outer", "right_anti")
        return self.how in hows[side]

    def may_lack(self, side: Side) -> bool:
        """Whether a result row may have nulls in place of a row of this side."""
        return self.how != "anti" and self.preserves(side.other)

    def emits_alone(self, side: Side) -> bool:
        """Whether rows of the side come out with no partner beside them.

        These are an outer join's unmatched rows, and a semi or anti join's rows. Such a row
        can be emitted only by a task that knows whether *any* row of the other side matched it.
        """
        return self.preserves(side) or (side == LEFT and self.how == "semi")

    def adds_partition_for(self, side: Side) -> bool:
        """Whether a broadcast side's rows that come out alone get a partition of their own.

        A merge puts them in the last one, since code may count on the number that Dask gives.
        """
        return self.emits_alone(side) and (self.is_semi_or_anti or not self.is_merge)

    def checks(self, side: Side) -> bool:
        """Whether ``validate`` or ``max_unmatched`` goes by the side's unmatched rows too."""
        return self.unique[side] or (self.is_gated and side == LEFT)

    def needs_matches_of(self, side: Side) -> bool:
        """Whether the result, or ``max_unmatched``, goes by which of the side's rows matched."""
        return self.emits_alone(side) or (self.is_gated and side == LEFT)

    @property
    def may_spill_broadcast(self) -> bool:
        """Whether a frame's build side goes to disk if it proves too large, and doesn't raise."""
        return isinstance(self.match, Equi | Diff) and self.strategy == "auto"

    def may_prune(self, side: Side) -> bool:
        """Whether the side's rows whose key the other side lacks may go unread."""
        return isinstance(self.match, Equi) and not (self.preserves(side) or self.checks(side))

    def may_filter(self, side: Side) -> bool:
        """Whether a predicate on the side's columns may be pushed down through the join.

        It may not where ``validate`` or ``max_unmatched`` needs every input row. In a join by time,
        ``validate`` goes by the pairs, and so needs both sides whole.
        """
        validated = self.unique[side] if isinstance(self.match, ByValues) else any(self.unique)
        return not (self.may_lack(side) or validated or self.is_gated)


def descending_flags(ascending: Any, width: int) -> list[bool]:
    """Check a sort's ``ascending`` argument, and return whether each key column descends."""
    flags = list(ascending) if isinstance(ascending, list | tuple) else [ascending] * width
    if len(flags) != width or not all(isinstance(flag, bool | np.bool_) for flag in flags):
        raise InputError(f"ascending must be True, False or a list of {width} of those.")
    return [not flag for flag in flags]
