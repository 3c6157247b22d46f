"""Take each record's key, once, and normalise it so that ``==`` and ``hash`` can compare it.

Two keys match if they are equal in Python, on any worker.
"""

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

Chunk: TypeAlias = tuple[list[Any], list[Any]]  # Some records' keys, and those records.
CHUNK_RECORDS = 16_384

_ORDINARY = frozenset({str, int, bytes, bool})  # Such keys are never null, and need no normalising.


@dataclass(frozen=True)
class KeyOf:
    """The way to take a record's key: by calling ``func``, or else by looking up ``items``.

    Equal instances give equal keys, which is how a bag's layout is matched to a join's key.
    """

    func: Callable[[Any], Any] | None
    items: tuple[Any, ...] = ()

    @staticmethod
    def parse(on: Any, argument: str) -> "KeyOf":
        """Read a caller's function, item or list of items. ``argument`` names it in an error."""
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
        """Yield a partition in chunks. It may be a one-shot iterator, and larger than memory."""
        records = iter(partition)
        while chunk := list(islice(records, CHUNK_RECORDS)):
            yield self.keys(chunk), chunk

    def keys(self, records: Sequence[Any]) -> list[Any]:
        """Return each record's normalised key."""
        found = list(map(self.func, records)) if self.func else self._items(records)
        return found if _ORDINARY.issuperset(map(type, found)) else list(map(_normalized, found))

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


def _normalized(key: Any) -> Any:
    """Return the key in the form that is compared, or raise if it can't match reliably.

    Every null becomes NULL, since NaN doesn't even equal itself.
    """
    if type(key) in _ORDINARY:
        return key
    if isinstance(key, tuple) and type(key).__eq__ is tuple.__eq__:
        parts = tuple(map(_normalized, key))
        return key if all(a is b for a, b in zip(parts, key, strict=True)) else parts
    if is_null(key):
        return NULL
    if isinstance(key, np.generic):
        return plain(key)
    if isinstance(key, dt.datetime) and key.fold:
        return key.replace(fold=0)  # ``==`` ignores it, so the partition id must too.
    kind: Any = type(key)
    if kind.__hash__ is None:
        raise KeyTypeError(f"The key {key!r:.200} can't be hashed. Use a tuple or a frozen value.")
    if kind.__eq__ is object.__eq__ and not isinstance(key, enum.Enum | type):
        raise unplaceable(key)  # It equals only itself, so not its copy in another process.
    return key


def null_flags(keys: Sequence[Any]) -> list[bool] | None:
    """Return whether each key is or holds a null, or None if none does."""
    if _ORDINARY.issuperset(map(type, keys)):
        return None
    flags = list(map(holds_null, keys))
    return flags if any(flags) else None


def unorderable(error: object) -> KeyTypeError:
    """Return the error for keys that have no order, given the reason."""
    return KeyTypeError(
        f"The keys can't be ordered: {error}. Give them one type that has an order."
    )
