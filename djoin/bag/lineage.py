"""Keep a bag's lineage: the layouts of its records, and the plan of the join that made it.

The lineage is stored on the bag's own graph layer. Every bag derived from it shares that layer, so
the lineage lives for as long as any of them does, and no longer. A layout is looked up only through
filters, since any other step may change keys or move records. A plan is looked up through any step.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import dask.bag

from djoin.compat.bag import (
    attach,
    attachment,
    copy_as,
    name_of,
    names_through_filters,
    names_upstream,
)
from djoin.plan.explain import Plan
from djoin.plan.layout import Layout, Lineage
from djoin.plan.partitioners import HashPartitioner, RangePartitioner


def with_lineage(bag: dask.bag.Bag, lineage: Lineage) -> dask.bag.Bag:
    """Store the lineage on a new bag, and return that bag in a form that ``persist`` preserves."""
    attach(bag, _Stored(lineage))
    return copy_as(Bag, bag)


def layouts_of(bag: dask.bag.Bag) -> Sequence[Layout]:
    """Return the layouts that the bag's records are known to have."""
    found = (_lineage_at(bag, name).layouts for name in names_through_filters(bag))
    return next(filter(None, found), ())


def plan_behind(bag: dask.bag.Bag) -> Plan | None:
    """Return the plan of the last join that leads to the bag, or None if there is no such join."""
    return next(filter(None, (_lineage_at(bag, name).plan for name in names_upstream(bag))), None)


def _lineage_at(bag: dask.bag.Bag, name: str) -> Lineage:
    stored: _Stored | None = attachment(bag, name)
    return Lineage() if stored is None else stored.lineage


class Bag(dask.bag.Bag):  # type: ignore[misc]
    """A Dask bag that keeps its lineage when ``persist`` or ``dask.optimize`` replaces its graph.

    It differs in nothing else, and has the same name so that messages call it a Bag.
    """

    def __dask_postpersist__(self) -> tuple[Callable[..., Any], tuple[Any, ...]]:
        rebuild, args = super().__dask_postpersist__()
        name, lineage = name_of(self), Lineage(layouts_of(self), plan_behind(self))

        def rebuild_with_lineage(graph: Any, *args: Any, **options: Any) -> Any:
            bag = rebuild(graph, *args, **options)
            # Under another name, nothing says that it has the same records.
            return with_lineage(bag, lineage) if name_of(bag) == name else bag

        return rebuild_with_lineage, args


@dataclass(frozen=True)
class _Stored:
    """A lineage on a graph layer. Its pickle leaves out any layout that has a user's function.

    A layout holds for one function object. A pickle gives back a copy, or whatever has that name
    when it is loaded, and a persisted bag must pickle even if its key function can't.
    """

    lineage: Lineage

    def __reduce__(self) -> tuple[Any, ...]:
        layouts = [
            layout
            for layout in self.lineage.layouts
            if isinstance(layout.partitioner, HashPartitioner | RangePartitioner)
            and all(key.func is None for key in layout.keys)
        ]
        return _Stored, (Lineage(layouts, self.lineage.plan),)
