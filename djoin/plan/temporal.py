"""What a time join asks for, and how its strategy is chosen."""

from dataclasses import dataclass
from typing import Any

from djoin.choices import Closed, Direction
from djoin.plan.partitioners import HashPartitioner
from djoin.plan.planner import Planner, partition_count
from djoin.plan.spec import RIGHT, Side
from djoin.plan.strategies import JoinStrategy, Shuffle


@dataclass(frozen=True)
class AsOf:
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
    closed: Closed


class TimePlanner(Planner):
    """Only the right side can be held, and a layout by hash says nothing about time."""

    def options(self) -> dict[str, JoinStrategy | str]:
        merge = {"merge": self._merge()} if self.spec.by_time == "as-of" else {}
        return {"broadcast": self._broadcast(), **merge, "shuffle": self._shuffle()}

    def _broadcast_side(self) -> Side:
        return RIGHT

    def _shuffle(self) -> Shuffle:
        count = partition_count(self.facts, self.resources)
        return Shuffle(HashPartitioner(count), (True, True), spreads=True)
