"""What the planner decides, in the form that graphs are built from."""

from dataclasses import dataclass

from djoin.plan.merge_partitions import MergePartitions
from djoin.plan.partitioners import Partitioner
from djoin.plan.spec import Side


@dataclass(frozen=True)
class Transport:
    """How an exchange moves its pieces."""

    peer_to_peer: bool = False
    max_fan: int = 2
    on_disk: bool = False  # Pieces wait in files, since a local scheduler spills nothing.


@dataclass(frozen=True)
class Shuffle:
    partitioner: Partitioner
    moves: tuple[bool, bool]
    spreads: bool  # Rows may lie elsewhere than the partitioner says.
    surveys: tuple[bool, bool] = (False, False)  # All of the side is seen before the split.
    adapts: tuple[bool, bool] = (False, False)  # The side is broadcast if it turns out tiny.


@dataclass(frozen=True)
class Broadcast:
    side: Side


@dataclass(frozen=True)
class Aligned:
    partitioner: Partitioner


@dataclass(frozen=True)
class AlignedMerge:
    partitioner: Partitioner


@dataclass(frozen=True)
class Merge:
    windows: MergePartitions
    strict: bool  # Unsorted rows are an error. Otherwise their task sorts them.


JoinStrategy = Shuffle | Broadcast | Aligned | AlignedMerge | Merge


def strategy_of(choice: JoinStrategy) -> str:
    return "merge" if isinstance(choice, AlignedMerge) else type(choice).__name__.lower()
