"""Take each record's key, once, in the form in which keys are compared."""

import datetime as dt
import enum
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from operator import itemgetter
from typing import Any, TypeAlias

import numpy as np

from djoin.errors import InputError, KeyTypeError
from djoin.kernels.columns.values import NULL, holds_null, is_null, plain
from djoin.kernels.keys.stable_bytes import unplaceable

Chunk: TypeAlias = tuple[list[Any], list[Any]]  # Keys, and their records
CHUNK_RECORDS = 16_384

_ORDINARY = frozenset({str, int, bytes, bool})


@dataclass(frozen=True)
class KeyOf:
    """A function of the record, or the record's items. Equal ones give equal keys."""

    func: Callable[[Any], Any] | None
    items: tuple[Any, ...] = ()

    @staticmethod
    def parse(on: Any, argument: str) -> "KeyOf":
        if callable(on):
            return KeyOf(on)
        items = tuple(on) if isinstance(on, list) else (on,)
        if on is None or not items or any(map(callable, items)):
            raise InputError(
                f"A bag needs {argument}=: a function of the record, an item such as 'id' or 0, "
                f"or a list of items. It got {on!r}."
            )
        return KeyOf(None, items)

    def __str__(self) -> str:
        return (
            getattr(self.func, "__name__", "a function")
            if self.func
            else ", ".join(map(repr, self.items))
        )

    def chunks(self, partition: Iterable[Any]) -> Iterator[Chunk]:
        """A partition may be a one-shot iterator, and larger than memory."""
        records = iter(partition)
        while chunk := list(islice(records, CHUNK_RECORDS)):
            yield self.keys(chunk), chunk

    def keys(self, records: Sequence[Any]) -> list[Any]:
        found = list(map(self.func, records)) if self.func else self._items(records)
        return found if _ORDINARY.issuperset(map(type, found)) else list(map(_comparable, found))

    def _items(self, records: Sequence[Any]) -> list[Any]:
        found: list[Any] = []
        try:
            found.extend(map(itemgetter(*self.items), records))
        except (LookupError, TypeError) as error:
            raise InputError(
                f"The record {records[len(found)]!r:.200} has no item {self}. "
                "Filter such records out, or pass a key function that gives None for them."
            ) from error
        return found


def _comparable(key: Any) -> Any:
    """The key with every null as NULL, since NaN equals not even itself."""
    if type(key) in _ORDINARY:
        return key
    if isinstance(key, tuple) and type(key).__eq__ is tuple.__eq__:
        parts = tuple(map(_comparable, key))
        return key if all(a is b for a, b in zip(parts, key, strict=True)) else parts
    if is_null(key):
        return NULL
    if isinstance(key, np.generic):
        return plain(key)
    if isinstance(key, dt.datetime) and key.fold:
        return key.replace(fold=0)  # ``==`` ignores it, so placing must too.
    kind: Any = type(key)
    if kind.__hash__ is None:
        raise KeyTypeError(f"The key {key!r:.200} can't be hashed. Use a tuple or a frozen value.")
    if kind.__eq__ is object.__eq__ and not isinstance(key, enum.Enum | type):
        raise unplaceable(key)  # It equals only itself, and so no copy in another process.
    return key


def null_flags(keys: Sequence[Any]) -> list[bool] | None:
    """Which keys are or hold a null, or None if none does."""
    if _ORDINARY.issuperset(map(type, keys)):
        return None
    flags = list(map(holds_null, keys))
    return flags if any(flags) else None


def unorderable(error: object) -> KeyTypeError:
    return KeyTypeError(
        f"The keys can't be ordered: {error}. Give them one type that has an order."
    )
