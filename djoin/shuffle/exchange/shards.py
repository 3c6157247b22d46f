"""The containers that shards move in, and the functions that an exchange's tasks apply to them."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

from dask.sizeof import sizeof

from djoin.shuffle.exchange.serialization import SpilledShard

_LabelledShards: TypeAlias = list[tuple[Any, Any]]  # Pairs of a source's number and its shard.


@dataclass(frozen=True)
class ReceivedShards:
    """All the shards that one destination received, in the order of their sources.

    Iterating gives pairs of a source's number and its shard. Spilled shards load one at a time.
    """

    shards: _LabelledShards

    def __iter__(self) -> Iterator[tuple[Any, Any]]:
        return (
            (source, shard.load() if isinstance(shard, SpilledShard) else shard)
            for source, shard in self.shards
        )

    @property
    def nbytes(self) -> int:
        """The size of all the shards, found without loading any."""
        return sum(sizeof(shard) for _, shard in self.shards)


@dataclass
class ShardMap:
    """Shards on their way through an exchange, listed by destination.

    It is a class because Dask would take a plain dict apart, item by item, to send it.
    """

    by_destination: dict[int, _LabelledShards]

    def __sizeof__(self) -> int:
        return sum(sizeof(shard) for shards in self.by_destination.values() for _, shard in shards)


def label(source: int, shards: Mapping[int, Any]) -> ShardMap:
    """Return a source's shards as a map, each labelled with that source's number."""
    return ShardMap({destination: [(source, shard)] for destination, shard in shards.items()})


def pick(shard_map: ShardMap, destinations: range) -> ShardMap:
    """Return the part of a map that is for these destinations."""
    shards = shard_map.by_destination
    return ShardMap({d: shards[d] for d in destinations if d in shards})


def combine(shard_maps: Iterable[ShardMap]) -> ShardMap:
    """Return one map of all the shards. Each destination's keep the order of the maps."""
    combined: dict[int, _LabelledShards] = {}
    for shard_map in shard_maps:
        for destination, shards in shard_map.by_destination.items():
            combined.setdefault(destination, []).extend(shards)
    return ShardMap(combined)


def receive(shard_maps: Iterable[ShardMap], destination: int) -> ReceivedShards:
    """Return one destination's shards from maps that are in the order of their sources."""
    return ReceivedShards(
        [pair for each in shard_maps for pair in each.by_destination.get(destination, ())]
    )
