"""How an input's rows are known to lie. A claim is true or absent."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from djoin.plan.explain import Plan
from djoin.plan.partitioners import Partitioner, RangePartitioner
from djoin.plan.spec import Field
from djoin.plan.statistics import InputStats, range_spans

_REMEMBERED = 1000


class _Dropped:
    """Stands for a key column that the frame no longer has."""


@dataclass(frozen=True)
class Layout:
    keys: tuple[Any, ...]  # A frame's fields, or a bag's one key.
    partitioner: Partitioner
    sorted: bool

    def renamed(self, fields: Mapping[Field, Field]) -> Layout:
        return replace(self, keys=tuple(fields.get(key, _Dropped) for key in self.keys))


def with_layout(
    facts: InputStats, layouts: Iterable[Layout], keys: tuple[Any, ...], width: int
) -> InputStats:
    """Add what the layouts say about these keys. A sort by more columns still orders them."""
    for layout in layouts:
        if layout.keys[: len(keys)] != keys:
            continue
        if isinstance(layout.partitioner, RangePartitioner) and layout.sorted:
            key_ranges = range_spans(layout.partitioner, width, facts.nbytes)
            facts = replace(facts, key_ranges=key_ranges, sorted_within=True)
        if layout.keys == keys:
            return replace(facts, partitioner=layout.partitioner, sorted_within=layout.sorted)
    return facts


class Lineage(NamedTuple):
    layouts: Sequence[Layout] = ()
    plan: Plan | None = None


# A bag, or a persisted frame, keeps nothing of how it was made but the name of its tasks.
_known: OrderedDict[str, Lineage] = OrderedDict()


def remember(name: str, known: Lineage) -> None:
    _known[name] = known
    while len(_known) > _REMEMBERED:
        _known.popitem(last=False)


def recall(name: str) -> Lineage:
    return _known.get(name, Lineage())
