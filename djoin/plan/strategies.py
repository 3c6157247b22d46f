"""The join strategies as the planner decides them, each with what its graph is built from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

from djoin.choices import Strategy
from djoin.plan.merge_partitions import MergePartitions
from djoin.plan.partitioners import Partitioner
from djoin.plan.resources import Resources
from djoin.plan.spec import NEITHER, JoinSpec, PerSide, Side
from djoin.plan.statistics import InputStats


@dataclass(frozen=True)
class Transport:
    """How a shuffle's shards get from the tasks that split rows to the tasks that join them."""

    peer_to_peer: bool = False  # Otherwise they pass through the task graph.
    max_fan: int = 2  # The most inputs that one task of that graph takes.
    on_disk: bool = False  # Shards wait in files, since a local scheduler spills nothing.
    most_held: int | None = None  # If not on disk, a source with more bytes than this spills.
    directory: str | None = None  # The shared path or URL of a storage exchange, if this is one.
    merge_bytes: int = 2**25  # Blocks of small shards are merged into runs of about this size.
    threads: int = 1
    is_local: bool = False  # It was chosen for a local scheduler.

    def spills(self, nbytes: int) -> bool:
        """Whether a source with this many bytes of shards puts them on disk."""
        return self.on_disk or (self.most_held is not None and nbytes > self.most_held)

    @property
    def moves_all(self) -> bool:
        """Whether a shard is moved even if it needn't leave its worker."""
        return self.peer_to_peer or self.directory is not None


@dataclass(frozen=True)
class Shuffle:
    """Repartition the sides by the key, and join the partitions that then belong together.

    Attributes
    ----------
    moves
        The sides to repartition. The other kind already lies as ``partitioner`` says.
    spreads
        Whether hot and null keys may be spread over tasks. The result then has no known layout.
    samples_all
        The sides of which every partition is sampled, not just some.
    may_broadcast
        The sides to broadcast instead, should the sample show that they are tiny.
    """

    name: ClassVar[Strategy] = "shuffle"

    partitioner: Partitioner
    moves: PerSide[bool]
    spreads: bool
    samples_all: PerSide[bool] = NEITHER
    may_broadcast: PerSide[bool] = NEITHER


@dataclass(frozen=True)
class Broadcast:
    """Copy all of one side, the build side, to each worker, and probe it with the other.

    Each of the other side's partitions is first cut into ``pieces``, if its output is too wide.
    """

    name: ClassVar[Strategy] = "broadcast"

    side: Side
    pieces: int = 1


@dataclass(frozen=True)
class Aligned:
    """Hash join the partitions of equal number, since both sides follow one partitioner."""

    name: ClassVar[Strategy] = "aligned"

    partitioner: Partitioner


@dataclass(frozen=True)
class AlignedMerge:
    """Merge the partitions of equal number: both sides follow one partitioner, and are sorted."""

    name: ClassVar[Strategy] = "merge"

    partitioner: Partitioner


@dataclass(frozen=True)
class Merge:
    """Cut two sorted sides at the same keys, and merge the slices."""

    name: ClassVar[Strategy] = "merge"

    partitions: MergePartitions
    strict: bool  # Unsorted rows are an error. Otherwise their task sorts them.


JoinStrategy = Shuffle | Broadcast | Aligned | AlignedMerge | Merge


def output_count(spec: JoinSpec, strategy: JoinStrategy, npartitions: Sequence[int]) -> int:
    """Return how many partitions a join's result has, given how many its inputs have."""
    match strategy:
        case Broadcast(side, pieces) if not spec.adds_partition_for(side):
            return npartitions[side.other] * pieces
        case Broadcast(side, pieces):  # The build rows that come out alone make a last partition.
            return 1 if spec.is_semi_or_anti else npartitions[side.other] * pieces + 1
        case Merge(partitions):
            return len(partitions) + len(partitions.hot)
        case Shuffle(partitioner) | Aligned(partitioner) | AlignedMerge(partitioner):
            return partitioner.n


def probe_side(strategy: JoinStrategy) -> Side | None:
    """For a broadcast, return the side whose partitions and order the result has."""
    return strategy.side.other if isinstance(strategy, Broadcast) else None


def spreads(strategy: JoinStrategy) -> bool:
    """Whether this is a shuffle whose result has no layout and no order."""
    return isinstance(strategy, Shuffle) and strategy.spreads


def relies_on_partitions(strategy: JoinStrategy, side: Side) -> bool:
    """Whether a strategy relies on which partition each row of a side is in."""
    if isinstance(strategy, Shuffle):
        return not strategy.moves[side]
    return not isinstance(strategy, Broadcast)


@dataclass(frozen=True)
class Rejection:
    """The planner's answer for a strategy that it can't or won't use. ``why`` is for display."""

    why: str


@dataclass(frozen=True)
class JoinChoice:
    """The strategy that the planner chose for a join, and what it went by.

    ``candidates`` has every strategy as ``auto`` saw it, best first.
    """

    strategy: JoinStrategy
    transport: Transport
    candidates: Mapping[Strategy, JoinStrategy | Rejection]
    stats: Sequence[InputStats]
    resources: Resources
