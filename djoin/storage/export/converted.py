"""Convert a frame's partitions in tasks, and hand the results to this process in order.

All the tasks run in one compute, so the work that they share is done once.
"""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from typing import Any, Generic, Protocol, TypeVar

import dask
import pandas as pd
from dask.sizeof import sizeof

from djoin.compat.local import ResultHooks
from djoin.settings import size_setting
from djoin.shuffle.exchange.shards import LazyShard
from djoin.shuffle.exchange.spill import SpillFile

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)


class Converted(Protocol[T_co]):
    """The results of a function over a frame's partitions."""

    def survey(self, func: Callable[[T_co], Any]) -> list[Any]:
        """Wait for every result, and return what a function gives for each."""

    def drain(self, consume: Callable[[T_co], object]) -> None:
        """Pass on the results in order, and release each one."""


def converted(frame: Any, convert: Callable[[pd.DataFrame], T], client: Any) -> Converted[T]:
    """Return the results on a client's cluster, or with None on the default local scheduler."""
    return _Local(frame, convert) if client is None else _OnCluster(frame, convert, client)


class _OnCluster(Generic[T]):
    """Results that stay on the workers, which spill them, until they are needed."""

    def __init__(self, frame: Any, convert: Callable[[pd.DataFrame], T], client: Any) -> None:
        self._client = client
        self._pending = deque(client.compute(list(map(dask.delayed(convert), frame.to_delayed()))))

    def survey(self, func: Callable[[T], Any]) -> list[Any]:
        return list(self._client.gather(self._client.map(func, list(self._pending))))

    def drain(self, consume: Callable[[T], object]) -> None:
        while self._pending:
            consume(self._pending.popleft().result())


@dataclass
class _Parcel:
    """A task's result. The scheduler keeps it to the end, so its value is taken out on arrival."""

    owner: int
    number: int
    contents: list[Any]


def _parcel(
    convert: Callable[[pd.DataFrame], Any], owner: int, number: int, partition: pd.DataFrame
) -> _Parcel:
    return _Parcel(owner, number, [convert(partition)])


class _Local(Generic[T]):
    """Results that are taken from a local scheduler as they come.

    They are consumed in the scheduler's own thread, so a slow consumer holds back new tasks. Those
    that come before their turn wait in memory up to ``djoin.partition-size``, and then on disk.
    """

    def __init__(self, frame: Any, convert: Callable[[pd.DataFrame], T]) -> None:
        self._frame, self._convert, self._is_computed = frame, convert, False
        self._waiting: dict[int, Any] = {}
        self._turn, self._room = 0, size_setting("partition-size")

    def survey(self, func: Callable[[T], Any]) -> list[Any]:
        found = {}

        def take(number: int, value: T) -> None:
            found[number] = func(value)
            self._hold(number, value)

        self._compute(take)
        return [found[number] for number in sorted(found)]

    def drain(self, consume: Callable[[T], object]) -> None:
        def take(number: int, value: T) -> None:
            if number != self._turn:
                self._hold(number, value)
                return
            consume(value)
            self._turn += 1
            self._release(consume)

        if not self._is_computed:
            self._compute(take)
        self._release(consume)

    def _hold(self, number: int, value: T) -> None:
        if sizeof(value) > self._room:
            self._waiting[number] = SpillFile().spill(value)
        else:
            self._waiting[number] = value
            self._room -= sizeof(value)

    def _release(self, consume: Callable[[T], object]) -> None:
        while self._turn in self._waiting:
            value = self._waiting.pop(self._turn)
            if isinstance(value, LazyShard):
                value = value.load()
            else:
                self._room += sizeof(value)
            consume(value)
            self._turn += 1

    def _compute(self, take: Callable[[int, T], None]) -> None:
        def open_parcel(result: Any) -> None:
            if isinstance(result, _Parcel) and result.owner == id(self) and result.contents:
                take(result.number, result.contents.pop())

        parcels = [
            dask.delayed(_parcel)(self._convert, id(self), number, partition)
            for number, partition in enumerate(self._frame.to_delayed())
        ]
        chain = reduce(dask.delayed(_nothing), parcels)  # It has Dask run them in about this order.
        with ResultHooks(open_parcel).applied():
            parcels, _ = dask.compute(parcels, chain)
        for parcel in parcels:  # A scheduler that isn't Dask's own may call no hooks.
            open_parcel(parcel)
        self._is_computed = True


def _nothing(*_: Any) -> None:
    return None
