"""The shards that one destination has received, which it loads one at a time."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from dask.sizeof import sizeof


@dataclass(frozen=True)
class LazyShard:
    """A shard of about ``nbytes`` that is still to be read. ``load`` may find that there is none.

    Pickling it loads it, so another process receives the shard itself.
    """

    load: Callable[[], Any]
    nbytes: int

    def __reduce__(self) -> tuple[Any, ...]:
        return _itself, (self.load(),)

    def __sizeof__(self) -> int:
        return self.nbytes


def _itself(shard: Any) -> Any:
    return shard


@dataclass(frozen=True)
class ReceivedShards:
    """All the shards of one destination, in order. Iterating gives each one after its label.

    The label is the shard's channel, or in a sparse exchange its source.
    """

    shards: list[tuple[Any, Any]]

    def __iter__(self) -> Iterator[tuple[Any, Any]]:
        for label, shard in self.shards:
            if (loaded := shard.load() if isinstance(shard, LazyShard) else shard) is not None:
                yield label, loaded

    def of(self, label: Any) -> "ReceivedShards":
        """Return the shards that have this label."""
        return ReceivedShards([pair for pair in self.shards if pair[0] == label])

    @property
    def nbytes(self) -> int:
        """The size of all the shards, found without loading any."""
        return sum(sizeof(shard) for _, shard in self.shards)
