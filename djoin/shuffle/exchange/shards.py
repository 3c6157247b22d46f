"""Pieces on their way, and the tasks that repack them."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

from dask.sizeof import sizeof

from djoin.shuffle.exchange.serialization import SpilledShard

_Group: TypeAlias = list[tuple[int, Any]]  # Each piece, after its source's number


@dataclass(frozen=True)
class ReceivedShards:
    """One destination's pieces in their sources' order. Those on disk load one at a time."""

    group: _Group

    def __iter__(self) -> Iterator[tuple[int, Any]]:
        return ((i, p.load() if isinstance(p, SpilledShard) else p) for i, p in self.group)

    @property
    def nbytes(self) -> int:
        return sum(sizeof(piece) for _, piece in self.group)


@dataclass
class ShardMap:
    """Pieces by destination. A class, since Dask takes plain containers apart on the wire."""

    pieces: dict[int, _Group]

    def __sizeof__(self) -> int:
        return sum(sizeof(piece) for group in self.pieces.values() for _, piece in group)


def wrap(source: int, pieces: Mapping[int, Any]) -> ShardMap:
    return ShardMap({destination: [(source, piece)] for destination, piece in pieces.items()})


def pick(parcel: ShardMap, destinations: range) -> ShardMap:
    return ShardMap({d: parcel.pieces[d] for d in destinations if d in parcel.pieces})


def combine(parcels: Iterable[ShardMap]) -> ShardMap:
    pieces: dict[int, _Group] = {}
    for parcel in parcels:
        for destination, group in parcel.pieces.items():
            pieces.setdefault(destination, []).extend(group)
    return ShardMap(pieces)


def deliver(parcels: Iterable[ShardMap], destination: int) -> ReceivedShards:
    return ReceivedShards(
        [piece for parcel in parcels for piece in parcel.pieces.get(destination, ())]
    )
