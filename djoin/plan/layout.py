"""Layouts: what is known about which partition each row of a collection is in, and in what order.

A layout is true or absent. Any step that might make it false drops it.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from djoin.plan.explain import Plan
from djoin.plan.partitioners import Partitioner, RangePartitioner
from djoin.plan.spec import Field
from djoin.plan.statistics import InputStats, key_ranges_of


class _Dropped:
    """A stand-in for a key column that the frame no longer has. It equals no field."""


@dataclass(frozen=True)
class Layout:
    """The claim that rows lie where ``partitioner`` puts ``keys``, and maybe sorted by them."""

    keys: tuple[Any, ...]  # A frame's fields, or a bag's one key.
    partitioner: Partitioner
    sorted: bool

    def renamed(self, fields: Mapping[Field, Field]) -> Layout:
        """Return the layout after a step that keeps only these fields, under these new names."""
        return replace(self, keys=tuple(fields.get(key, _Dropped) for key in self.keys))


@dataclass(frozen=True)
class Lineage:
    """What djoin knows about a collection that it made: its layouts, and the plan of its join.

    A bag or a persisted frame has no expression to work these out from, so it carries them.
    """

    layouts: Sequence[Layout] = ()
    plan: Plan | None = None  # As ``explain`` returns it.


def with_layout(
    stats: InputStats, layouts: Iterable[Layout], keys: tuple[Any, ...], width: int
) -> InputStats:
    """Add to the statistics what the layouts say about these keys, of ``width`` columns."""
    for layout in layouts:
        if layout.keys[: len(keys)] != keys:
            continue
        # A sort by more columns than the keys still orders the keys.
        if isinstance(layout.partitioner, RangePartitioner) and layout.sorted:
            key_ranges = key_ranges_of(layout.partitioner, width, stats.nbytes)
            stats = replace(stats, key_ranges=key_ranges, sorted_within=True)
        if layout.keys == keys:
            return replace(stats, partitioner=layout.partitioner, sorted_within=layout.sorted)
    return stats
