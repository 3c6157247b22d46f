"""Pieces on their way, and the tasks that repack them."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

from dask.sizeof import sizeof

from djoin.shuffle.exchange.serialization import Parked

_Group: TypeAlias = list[tuple[int, Any]]  # Each piece, after its source's number


@dataclass(frozen=True)
class Delivery:
    """One destination's pieces in their sources' order. Those on disk load one at a time."""

    group: _Group

    def __iter__(self) -> Iterator[tuple[int, Any]]:
        return ((i, p.load() if isinstance(p, Parked) else p) for i, p in self.group)

    @property
    def nbytes(self) -> int:
        return sum(sizeof(piece) for _, piece in self.group)


@dataclass
class Parcel:
    """Pieces by destination. A class, since Dask takes plain containers apart on the wire."""

    pieces: dict[int, _Group]

    def __sizeof__(self) -> int:
        return sum(sizeof(piece) for group in self.pieces.values() for _, piece in group)


def wrap(source: int, pieces: Mapping[int, Any]) -> Parcel:
    return Parcel({destination: [(source, piece)] for destination, piece in pieces.items()})


def pick(parcel: Parcel, destinations: range) -> Parcel:
    return Parcel({d: parcel.pieces[d] for d in destinations if d in parcel.pieces})


def combine(parcels: Iterable[Parcel]) -> Parcel:
    pieces: dict[int, _Group] = {}
    for parcel in parcels:
        for destination, group in parcel.pieces.items():
            pieces.setdefault(destination, []).extend(group)
    return Parcel(pieces)


def deliver(parcels: Iterable[Parcel], destination: int) -> Delivery:
    return Delivery([piece for parcel in parcels for piece in parcel.pieces.get(destination, ())])
