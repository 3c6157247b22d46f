"""A join's arguments after they have been checked, and the terms in which they are stated."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from enum import Enum, IntEnum, auto
from typing import Any, Generic, NamedTuple, TypeAlias, TypeVar

import numpy as np

from djoin.choices import How, Ignore, Strategy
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


class JoinKind(Enum):
    """The rule by which two rows match."""

    EQUI = auto()  # Their keys are equal.
    AS_OF = auto()  # The right row is the nearest in time.
    INTERVAL = auto()  # The right row's interval holds the left row's time.
    OVERLAP = auto()  # Their intervals share a point.


@dataclass(frozen=True)
class JoinSpec:
    """What the user asked of a join, apart from its inputs and keys.

    ``unique`` says which sides' keys ``validate`` requires to be unique. ``broadcast`` is the side
    that the user told djoin to broadcast. A ``keyless`` join has only its condition. One that
    ``is_diff`` leaves out the pairs whose values are equal. The other fields are the arguments of
    those names.
    """

    how: How
    unique: PerSide[bool] = NEITHER
    nulls_equal: bool = False
    strategy: Strategy = "auto"
    partitioner: Partitioner | None = None
    broadcast: Side | None = None
    npartitions: int | None = None
    name: str | None = None
    kind: JoinKind = JoinKind.EQUI
    has_condition: bool = False
    keyless: bool = False
    ignore: tuple[Ignore, ...] = ()
    max_unmatched: int | float | None = None
    is_diff: bool = False

    @property
    def is_nested_loop(self) -> bool:
        """Whether every left row meets every right row."""
        return self.how == "cross" or self.keyless

    @property
    def is_gated(self) -> bool:
        """Whether the join must count its unmatched left rows, for ``max_unmatched``."""
        return self.max_unmatched is not None

    @property
    def is_temporal(self) -> bool:
        """Whether this is one of the joins by time."""
        return self.kind is not JoinKind.EQUI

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

    def may_prune(self, side: Side) -> bool:
        """Whether the side's rows that can't match may go unread, as nothing needs them."""
        return not (self.preserves(side) or self.checks(side) or self.is_temporal)

    def checks(self, side: Side) -> bool:
        """Whether ``validate`` or ``max_unmatched`` goes by the side's unmatched rows too."""
        return self.unique[side] or (self.is_gated and side == LEFT)

    @property
    def checks_matches(self) -> bool:
        """Whether a check goes by which rows match, so that neither side may lose any."""
        return self.is_gated or (self.is_temporal and any(self.unique))


def descending_flags(ascending: Any, width: int) -> list[bool]:
    """Check a sort's ``ascending`` argument, and return whether each key column descends."""
    flags = list(ascending) if isinstance(ascending, list | tuple) else [ascending] * width
    if len(flags) != width or not all(isinstance(flag, bool | np.bool_) for flag in flags):
        raise InputError(f"ascending must be True, False or a list of {width} of those.")
    return [not flag for flag in flags]
