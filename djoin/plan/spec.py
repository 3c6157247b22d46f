"""A join's arguments, once checked."""

from collections.abc import Hashable
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, TypeAlias

import numpy as np

from djoin.choices import How, Strategy
from djoin.errors import InputError
from djoin.plan.partitioners import Partitioner


class Side(IntEnum):
    """One of a join's two inputs. It indexes any left and right pair, and prints as its name."""

    LEFT = 0
    RIGHT = 1

    @property
    def other(self) -> "Side":
        return SIDES[1 - self]

    def __str__(self) -> str:
        return SIDE_NAMES[self]


LEFT, RIGHT = Side.LEFT, Side.RIGHT
SIDES = (LEFT, RIGHT)
SIDE_NAMES = ("left", "right")


@dataclass(frozen=True)
class Level:
    """A level of a frame's index, where a column label could stand."""

    position: int


Field: TypeAlias = Hashable  # A column label or a Level


@dataclass(frozen=True)
class JoinSpec:
    how: How
    unique: tuple[bool, bool] = (False, False)
    nulls_equal: bool = False
    strategy: Strategy = "auto"
    partitioner: Partitioner | None = None
    broadcast: Side | None = None
    npartitions: int | None = None
    name: str | None = None
    by_time: str | None = None  # What a time join is called.

    @property
    def is_semi_or_anti(self) -> bool:
        """Whether the result holds left rows alone."""
        return self.how in ("semi", "anti")

    def preserves(self, side: Side) -> bool:
        """Whether the side's rows that have no partner reach the result."""
        return self.how in (("left", "outer", "anti"), ("right", "outer"))[side]

    def may_lack(self, side: Side) -> bool:
        """Whether a result row may have no row of this side."""
        return not self.is_semi_or_anti and self.preserves(side.other)

    def needs_matched_bitmap(self, side: Side) -> bool:
        """Whether the side's output is known only once every partner has been seen."""
        return self.preserves(side) or (side == LEFT and self.is_semi_or_anti)

    def may_prune(self, side: Side) -> bool:
        """Whether rows that can't match may go unread."""
        return not (self.preserves(side) or self.unique[side] or self.by_time)


def by_side(side: Side, ours: Any, theirs: Any) -> tuple[Any, Any]:
    """A left and right pair, with ``ours`` on the given side."""
    return (ours, theirs) if side == LEFT else (theirs, ours)


def directions(ascending: Any, width: int) -> list[bool]:
    """Whether each key column of a sort descends."""
    flags = list(ascending) if isinstance(ascending, list | tuple) else [ascending] * width
    if len(flags) != width or not all(isinstance(flag, bool | np.bool_) for flag in flags):
        raise InputError(f"ascending must be True, False or a list of {width} of those.")
    return [not flag for flag in flags]
