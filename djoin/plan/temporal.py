"""The arguments that only the joins by time have, and the planner for those joins."""

from dataclasses import dataclass
from typing import Any

from djoin.choices import Closed, Direction, Strategy
from djoin.plan.partitioners import HashPartitioner
from djoin.plan.planner import Planner
from djoin.plan.spec import BOTH, RIGHT, JoinKind, Side
from djoin.plan.strategies import JoinStrategy, Rejection, Shuffle


@dataclass(frozen=True)
class AsOf:
    """The rule by which ``join_asof`` picks a right row. ``exact`` admits one of the same time."""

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
class Between:
    """The rule of ``join_between`` and ``join_overlap``: which ends belong to an interval."""

    closed: Closed


class TemporalPlanner(Planner):
    """The planner for the joins by time.

    Only the right side can be the build side. A layout by hash says nothing about time, so there
    is no aligned join, and a shuffle always moves both sides.
    """

    def candidates(self) -> dict[Strategy, JoinStrategy | Rejection]:
        ranked: dict[Strategy, JoinStrategy | Rejection] = {"broadcast": self._broadcast()}
        if self.spec.kind is JoinKind.AS_OF:
            ranked["merge"] = self._merge()
        return ranked | {"shuffle": self._shuffle()}

    def _broadcast_side(self) -> Side:
        return RIGHT

    def _shuffle(self) -> Shuffle:
        # Only the partitioner's count is used: a sample sets the boundaries as the join runs.
        return Shuffle(HashPartitioner(self._shuffle_count()), moves=BOTH, spreads=True)
