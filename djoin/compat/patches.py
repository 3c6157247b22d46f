"""The table of every change that djoin makes to Dask and distributed, and its installation.

An entry either mends a *fault* of Dask's, or is a *hook* that djoin needs however Dask behaves.
Each fault has reproducers in tests/compat/reproducers.py, whose test fails once Dask has mended it.
An entry's *guard* says where it applies. Everywhere else, Dask's own code runs.
"""

import datetime as dt
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from decimal import Decimal
from functools import cached_property, partial, wraps
from typing import Any, NamedTuple

import pandas as pd
from dask.dataframe.extensions import make_array_nonempty, make_scalar

from djoin.compat import private_imports, require_attributes
from djoin.compat.fixes import decimals, inputs, partitions, persist, rules, scope, sorts
from djoin.compat.fixes.scope import PartitionCount, Rewrite, holds_djoin, in_djoin_query
from djoin.compat.operations import metas
from djoin.compat.p2p import is_own_barrier

with private_imports():  # The unused ones have rules, and Dask would import them too late.
    from dask._expr import Expr, _ExprSequence
    from dask.bag import core as bag_core
    from dask.dataframe.dask_expr import _groupby, _indexing, _shuffle  # noqa: F401
    from dask.dataframe.dask_expr._collection import FrameBase
    from dask.dataframe.dask_expr._expr import Assign, Fused, Head, Projection, Tail
    from dask.dataframe.dask_expr._groupby import GroupBy, GroupByApplyConcatApply
    from dask.dataframe.dask_expr._merge import Merge
    from dask.dataframe.dask_expr._reductions import Len
    from dask.dataframe.dask_expr._repartition import RepartitionToFewer
    from dask.dataframe.tseries import resample  # noqa: F401


class Wrap(NamedTuple):
    """A replacement for some functions of Dask's, which runs where ``guard(*arguments)`` holds."""

    owners: Iterable[Any]
    names: str  # Separated by spaces.
    replacement: Callable[..., Any]
    guard: Callable[..., bool]

    def install(self) -> None:
        for owner in self.owners:
            for name in self.names.split():
                require_attributes(owner, name)
                old = getattr(owner, name)
                if isinstance(old, cached_property):
                    new = cached_property(self._guarded(old.func))
                    new.__set_name__(owner, name)
                    setattr(owner, name, new)
                else:
                    setattr(owner, name, self._guarded(old))

    def _guarded(self, by_dask: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(by_dask)
        def guarded(*args: Any, **kwargs: Any) -> Any:
            if self.guard(*args):
                return self.replacement(by_dask, *args, **kwargs)
            return by_dask(*args, **kwargs)

        return guarded


class Addition(NamedTuple):
    """A change that replaces no function. Most are made to one object, by the module named."""

    target: str
    guard: str
    install: Callable[[], None] = lambda: None


class Patch(NamedTuple):
    """One entry of the table. It states either the fault that it mends, or its job as a hook."""

    name: str
    change: Wrap | Addition
    fault: str = ""
    hook: str = ""


class Extensions(NamedTuple):
    """The functions of djoin's that the patches call."""

    rewrite: Rewrite  # Its pass over an expression.
    count_of: PartitionCount
    exactly: decimals.Exactly  # Its decimal arithmetic.
    after_fused: inputs.AfterFused


def patches(extensions: Extensions) -> list[Patch]:
    """Return the table."""
    rewrite, count_of, exactly, after_fused = extensions
    fused_graph = partial(inputs.fused_graph, after_fused)
    of_frames = {kind for kind in _subclasses(Expr) if kind.__module__.startswith("dask.dataframe")}
    with_rule = [kind for kind in of_frames if "_simplify_up" in vars(kind)]
    planning = partial(scope.rewritten_first, rewrite)
    counted_kinds = [_shuffle.SortValues, GroupByApplyConcatApply]
    totalling_kinds = [_groupby.GroupbyAggregation, *metas.ONE_TOTAL]
    sort_kinds = [_shuffle.SortValues, _shuffle.SetPartition]
    return [
        Patch(
            "planning",
            Wrap([Expr], "simplify lower_completely", planning, lambda _: True),
            hook="Plans the pipelines of an expression of djoin's, and sets ``in_djoin_query``.",
        ),
        Patch(
            "plain outputs",
            Wrap([Expr], "optimize", scope.optimized_apart, holds_djoin),
            hook="Keeps the patches from a frame that is only computed beside a join.",
        ),
        Patch(
            "partition count",
            Wrap(counted_kinds, "_divisions", partial(scope.divisions, count_of), holds_djoin),
            hook="Says how many partitions a sort or a groupby will have, and samples nothing.",
        ),
        Patch(
            "many inputs",
            Wrap([_ExprSequence], "__dask_graph__", fused_graph, holds_djoin),
            hook="Fuses an input of many partitions into the tasks of djoin's that read it.",
        ),
        Patch(
            "selected meta",
            Wrap([Projection], "_meta", metas.of_selection, holds_djoin),
            hook="Selects a meta's columns by position, which is faster than by label.",
        ),
        Patch(
            "assigned meta",
            Wrap([Assign], "_meta", metas.of_assignment, holds_djoin),
            hook="Spares copying a meta that has no rows.",
        ),
        Patch(
            "grouped meta",
            Wrap(totalling_kinds, "_meta", metas.of_groupby, holds_djoin),
            hook="Gives the dtypes of common totals without running them on made-up rows.",
        ),
        Patch(
            "push-down",
            Wrap(with_rule, "_simplify_up", rules.pushed_down, in_djoin_query),
            fault="Moving a selection, a filter or a head below some steps changes the result.",
        ),
        Patch(
            "length",
            Wrap([Len], "_simplify_down", rules.simplified_length, in_djoin_query),
            fault="The length of a step that aligns unlike inputs is taken for that of the first.",
        ),
        Patch(
            "head push-down",
            Wrap([Head, Tail], "_simplify_down", rules.simplified_end, in_djoin_query),
            fault="A head is taken of every operand, even a total, and forgets its partitions.",
        ),
        Patch(
            "short head",
            Wrap([Head, Tail], "_lower", rules.lowered_end, in_djoin_query),
            fault="The head of a sort or a split groupby is cut short at one partition.",
        ),
        Patch(
            "fused inputs",
            Wrap([Fused], "simplify_once", lambda _, fused, *args, **kw: fused, in_djoin_query),
            fault="Optimising twice, as persist does, renames inputs that fused steps still read.",
        ),
        Patch(
            "variance columns",
            Wrap(
                [GroupBy], "var std", rules.in_selected_order, lambda x, *_: holds_djoin(x.obj.expr)
            ),
            fault="A groupby's var and std give the columns in the frame's order, not as selected.",
        ),
        Patch(
            "sort sample",
            Wrap([_shuffle], "_calculate_divisions", sorts.sampled_without_nulls, holds_djoin),
            fault="Null keys break a sort's sample, or pass for keys that are in order.",
        ),
        Patch(
            "sort routing",
            Wrap(sort_kinds, "_lower", sorts.routed_in_order, holds_djoin),
            fault="A sort sends nulls and categories to the wrong partitions.",
        ),
        Patch(
            "persist",
            Wrap(
                [FrameBase], "__dask_postpersist__", persist.marked, lambda x: holds_djoin(x.expr)
            ),
            fault="Partitions are lost if the optimiser adds some, and so is any sign of djoin.",
        ),
        Patch(
            "large integers",
            Wrap([RepartitionToFewer], "_layer", partitions.with_exact_concat, holds_djoin),
            fault="Integers above 2**53 are rounded beside a partition that has floats.",
        ),
        Patch(
            "overwritten input",
            Wrap([Expr], "find_operations", partitions.with_our_reads, holds_djoin),
            hook="Tells ``to_parquet`` which files djoin reads, lest it delete them first.",
        ),
        Patch(
            "shuffled decimals",
            Wrap([_shuffle.Shuffle, Merge], "_lower", decimals.keeping_decimals, in_djoin_query),
            fault="A peer-to-peer shuffle turns decimals into objects.",
        ),
        Patch(
            "example decimals",
            Addition("make_array_nonempty, make_scalar", "decimals and dates", _register_decimals),
            fault="Dask can't make up the decimals or the date from which to find a step's meta.",
        ),
        Patch(
            "decimal arithmetic",
            Wrap(
                decimals.ARITHMETIC,
                "_meta _task _simplify_down",
                partial(decimals.calculated, exactly),
                decimals.calculates_with_decimals,
            ),
            fault="It raises if the result's type would have over 38 digits, whatever the values.",
        ),
        Patch(
            "decimal means",
            Wrap([_groupby.GroupBy], "mean", decimals.mean_by_agg, decimals.groups_decimals),
            fault="A groupby's mean of decimals raises, as it divides a sum of 38 digits.",
        ),
        Patch(
            "decimal means in agg",
            Wrap(
                [_groupby.GroupbyAggregationBase],
                "agg_args",
                decimals.with_rounded_means,
                decimals.aggregates_decimals,
            ),
            fault="So does a mean of decimals in ``agg``.",
        ),
        Patch(
            "property locks",
            Addition("each cached_property of an expression", "Python 3.11", _remove_locks),
            fault="A sort waits for the cluster with a lock held that its scheduler may need.",
        ),
        Patch(
            "acceleration",
            Addition("the maker of collections, by compat.takeover", "``djoin.accelerate``"),
            hook="Hands djoin each merge and Parquet read, once Dask has checked its arguments.",
        ),
        Patch(
            "local tasks",
            Addition("a local scheduler's callbacks, by compat.local", "a tracked compute"),
            hook="Wraps each task to count its rows.",
        ),
        Patch(
            "clients",
            Addition("a client's start and end, by compat.client", "inside ``track``"),
            hook="Counts the work of a client that is opened or closed in the block.",
        ),
        Patch(
            "bag samples",
            Addition("``Bag.to_dataframe``, by compat.bag", "inside ``track``"),
            hook="Leaves the compute that only infers a meta uncounted.",
        ),
        Patch(
            "bag layers",
            Addition("an attribute on a graph's layer, by compat.bag", "a bag that djoin made"),
            hook="Keeps a bag's layout and plan for as long as its graph lives.",
        ),
        Patch(
            "tracking",
            Addition(
                "a scheduler's handlers and menu, by compat.scheduler", "a cluster with a run"
            ),
            hook="Receives messages in order with a client's graphs, and lists djoin's page.",
        ),
        Patch(
            "bag barrier",
            Wrap([bag_core], "lazify_task", lambda _, task, *args: task, is_own_barrier),
            hook="Keeps a peer-to-peer exchange's barrier as it is while a bag is optimised.",
        ),
        Patch(
            "room to load",
            Addition("a worker's ``execute``, by compat.worker", "one that made a large output"),
            hook="Waits for room before a task's spilled inputs are loaded.",
        ),
        Patch(
            "memos",
            Addition("a task's annotations, by compat.reruns", "a task that noted a checksum"),
            hook="Hands a rerun the checksums of keys that its first run noted.",
        ),
        Patch(
            "reruns",
            Addition("a task's call and inputs, by compat.reruns", "a storage exchange's task"),
            hook="Reruns a task from the result that the scheduler kept, and not from its inputs.",
        ),
    ]


def install(extensions: Extensions) -> None:
    """Apply the table to this process. Call it once."""
    for patch in patches(extensions):
        patch.change.install()


def _subclasses(kind: type[Any]) -> Iterator[type[Any]]:
    yield kind
    for subclass in kind.__subclasses__():
        yield from _subclasses(subclass)


def _register_decimals() -> None:
    by_dask = make_array_nonempty.dispatch(pd.ArrowDtype)
    make_array_nonempty.register(pd.ArrowDtype, partial(decimals.examples, by_dask))
    make_scalar.register((Decimal, dt.date, dt.time), lambda value: value)


def _remove_locks() -> None:
    """Remove the lock that Python 3.11, unlike 3.12, has for each cached property of a class.

    Asking for the ``divisions`` of a step above a sort waits for the cluster, with that lock held.
    A ``LocalCluster`` builds graphs on a thread of the same process, one at a time. If it is still
    building an earlier one, it needs the lock too, and neither thread ever goes on.
    """
    if sys.version_info < (3, 12):
        for base in {base for kind in _subclasses(Expr) for base in kind.__mro__}:
            for attribute in vars(base).values():
                if isinstance(attribute, cached_property):
                    vars(attribute)["lock"] = nullcontext()
