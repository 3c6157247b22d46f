"""What a time join asks for, and how its strategy is chosen."""

from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

from djoin.plan.partitioners import HashPartitioner
from djoin.plan.planner import Planner, partition_count
from djoin.plan.spec import RIGHT
from djoin.plan.strategies import Choice, Shuffle

Direction: TypeAlias = Literal["backward", "forward", "nearest"]
Closed: TypeAlias = Literal["left", "right", "both", "neither"]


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

    def options(self) -> dict[str, Choice | str]:
        merge = {"merge": self._merge()} if self.spec.by_time == "as-of" else {}
        return {"broadcast": self._broadcast(), **merge, "shuffle": self._shuffle()}

    def _broadcast_side(self) -> int:
        return RIGHT

    def _shuffle(self) -> Shuffle:
        count = partition_count(self.facts, self.resources)
        return Shuffle(HashPartitioner(count), (True, True), spreads=True)
