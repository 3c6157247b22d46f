"""Dask's expression system: the base classes of djoin's own expressions, and its attributes.

A Dask DataFrame is a tree of expressions. Before a compute, the optimiser rewrites the tree, often
rebuilding each node several times, and again on the scheduler. Then each node gives its tasks.
"""

from __future__ import annotations

import uuid
import weakref
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property
from typing import Any

import dask.threaded
import pandas as pd
from dask.base import get_scheduler, tokenize

from djoin.compat import private_imports, require_attributes
from djoin.compat.tasks import Task

with private_imports():
    from dask.dataframe.api import new_collection
    from dask.dataframe.dask_expr._collection import FrameBase
    from dask.dataframe.dask_expr._expr import (
        Expr,
        Index,
        PartitionsFiltered,
        Projection,
        determine_column_projection,
    )
    from dask.dataframe.dask_expr.io.io import BlockwiseIO, FromGraph

__all__ = ["Expr"]

require_attributes(
    Expr,
    *("_parameters", "_defaults", "_meta", "_name", "_divisions", "_layer", "_simplify_up"),
    *("deterministic_token", "rewrite", "simplify_once", "_substitute", "substitute_parameters"),
)
require_attributes(PartitionsFiltered, "_filtered", "_partitions", "_filtered_task")
require_attributes(BlockwiseIO, "_absorb_projections")

_CARRIED = "_djoin_carried"


def expr_of(frame: Any) -> Expr:
    """Return the expression of a Dask DataFrame or Series."""
    return frame.expr


def is_frame_collection(value: Any) -> bool:
    """Whether a value is a Dask DataFrame, Series, Index or scalar."""
    return isinstance(value, FrameBase)


def frame_of(expr: Expr) -> Any:
    """Return the Dask DataFrame of an expression."""
    return new_collection(expr)


def meta_of(frame: Any) -> Any:
    """Return an empty pandas object with the labels and dtypes of a Dask frame or expression."""
    return frame._meta


def partition_key(expr: Expr, index: int) -> tuple[str, int]:
    """Return the key of the task that gives one of an expression's partitions."""
    return expr._name, index


def is_same(first: Expr, second: Expr) -> bool:
    """Whether two expressions are equal. Their ``==`` would build a comparison of their rows."""
    return bool(first._name == second._name)


def identity_of(expr: Expr) -> str:
    """Return a text that equal expressions share, and no others."""
    return str(expr._name)


def inputs_of(expr: Expr) -> list[Expr]:
    """Return the expressions that one is made from, each as often as it is used."""
    found: list[Expr] = expr.dependencies()
    return found


def token_for(*values: Any) -> str:
    """Return a hash of some plain values and operands."""
    return str(tokenize(*values))


def input_of(expr: Expr) -> Expr:
    """Return the frame that a step with one input works on."""
    return expr.frame


def substituted(expr: Expr, old: Expr, new: Expr) -> Expr:
    """Return the tree with ``new`` wherever it had ``old``."""
    return expr.substitute(old, new)


def breadth_first(expr: Expr) -> Iterator[Expr]:
    """Give the expression and all below it, the nearest first."""
    level = [expr]
    seen: set[str] = set()
    while level:
        yield from level
        below = {dep._name: dep for node in level for dep in node.dependencies()}
        level = [dep for name, dep in below.items() if name not in seen]
        seen.update(below)


def compute_partitions(expr: Expr) -> Sequence[Any]:
    """Compute an expression, and return what each partition gives, which needn't be a frame."""
    expr, get = expr.optimize(fuse=True), get_scheduler() or dask.threaded.get
    results: Sequence[Any] = get(expr.__dask_graph__(), expr.__dask_keys__())
    return results


def carried_by(expr: Expr) -> Any:
    """For a persisted ``DjoinExpr``, return what its ``carried`` gave. Otherwise return None."""
    if not (isinstance(expr, FromGraph) and expr.ndim):
        return None
    stage, value = vars(expr._meta).get(_CARRIED, (None, None))
    # Steps such as a repartition share their input's meta, so the tasks' name must agree too.
    first = expr.operand("keys")[0]
    return value if isinstance(first, tuple) and _stage_of(first[0]) == stage else None


def _stage_of(name: str) -> str:
    return name.rpartition("-")[0]


class Operand:
    """A base for the values in an expression that Dask should compare by identity, not hash."""

    token: str  # A subclass may set its own. Otherwise each instance gets a random one.

    def __init__(self) -> None:
        self.__post_init__()

    def __post_init__(self) -> None:  # What a subclass that is a dataclass calls.
        self.token = vars(self).get("token") or uuid.uuid4().hex

    def __dask_tokenize__(self) -> str:
        return self.token

    def __repr__(self) -> str:
        return f"<{type(self).__name__}>"


def graph_if_lowered(expr: Expr) -> Any:
    """Return an expression's graph, or an empty one if some step has yet to be lowered.

    Older releases of Dask ask any expression but their own for it, to tell if it is a collection.
    """
    try:
        return Expr.__dask_graph__(expr)
    except NotImplementedError as error:
        if type(error) is not NotImplementedError:  # Arrow's, which is about the data.
            raise
        return {}


def columns_wanted(step: Expr, parent: Expr, dependents: Any) -> list[Any] | None:
    """Return the columns that all of a step's readers want, or None if it can't be narrowed."""
    if not isinstance(parent, Projection | Index) or step.ndim != 2:
        return None
    if step._meta.columns.nlevels > 1:  # Dask takes the name of a group for a column's.
        return None
    wanted = determine_column_projection(step, parent, dependents)
    return wanted if isinstance(wanted, list) else [wanted]


class DjoinExpr(Expr):  # type: ignore[misc]
    """The base of an expression that builds its own tasks.

    A subclass names its operands, as in ``class Join(DjoinExpr, operands=["left", "right"])``. They
    are then its constructor's arguments and its attributes. It has no other state, but for any
    further arguments that are expressions, which ``inputs_of`` gives.
    """

    def __init_subclass__(cls, operands: Sequence[str] | None = None) -> None:
        if operands is not None:
            cls._parameters = list(operands)

    def output_meta(self) -> Any:
        """Return a new, empty pandas object with the labels and dtypes of the partitions."""
        raise NotImplementedError

    def output_name(self, token: str) -> str:
        """Return the name of the tasks that give the partitions. It ends in ``-token``."""
        raise NotImplementedError

    def output_count(self) -> int:
        """Return the number of partitions."""
        raise NotImplementedError

    def output_divisions(self) -> tuple[Any, ...] | None:
        """Return the index values at which the partitions are cut, if those are known."""
        return None

    def build_tasks(self, token: str) -> dict[Any, Task]:
        """Return all of the node's tasks. ``token`` differs between nodes that aren't equal."""
        raise NotImplementedError

    def with_columns(self, wanted: list[Any]) -> DjoinExpr | None:
        """Return a cheaper node that still has the columns that its readers want, if any."""
        return None

    @property
    def has_one_head(self) -> bool:
        """Whether its ``head`` and ``tail`` are of all partitions together, as a sort's are."""
        return False

    def carried(self) -> Any:
        """Return a value for ``carried_by`` to find once the node has been persisted."""
        return None

    @cached_property
    def _name(self) -> str:
        return self.output_name(self.deterministic_token)

    @cached_property
    def _meta(self) -> Any:
        meta = self.output_meta()
        self._carry_in(meta)
        return meta

    def _carry_in(self, meta: Any) -> None:
        # The meta object is all that ``persist`` keeps of an expression. pandas neither copies nor
        # pickles this attribute, so it lives as long as the frames that have that very meta.
        if isinstance(meta, pd.DataFrame | pd.Series):
            vars(meta)[_CARRIED] = _stage_of(self._name), self.carried()

    def _divisions(self) -> tuple[Any, ...]:
        return self.output_divisions() or (None,) * (self.output_count() + 1)

    @property
    def _npartitions(self) -> int:
        """What Dask's own merge, for which a join may stand, calls its number of partitions."""
        return self.output_count()

    __dask_graph__ = graph_if_lowered

    def _layer(self) -> dict[Any, Task]:
        # Dask asks twice in a row for the tasks of what it computes.
        tasks: dict[Any, Task] | None = self.__dict__.pop("_tasks", None)
        if tasks is None:
            tasks = self.__dict__["_tasks"] = self.build_tasks(self.deterministic_token)
        return tasks

    def _simplify_up(self, parent: Expr, dependents: Any) -> Expr | None:
        wanted = columns_wanted(self, parent, dependents)
        if wanted is None or (narrower := self.with_columns(wanted)) is None:
            return None
        if isinstance(parent, Projection) and parent.columns == narrower.columns:
            narrower._carry_in(parent._meta)  # ``dask.persist`` keeps the selection's meta.
        return type(parent)(narrower, *parent.operands[1:])

    def _substitute(self, old: Any, new: Any, _seen: set[str]) -> Expr:
        # Dask substitutes once for each path to a node, and each filter doubles the paths.
        seen, result = vars(self).get("_substituted", (None, None))
        if seen is None or seen() is not _seen or result() is None:
            changed = super()._substitute(old, new, _seen)
            self.__dict__["_substituted"] = weakref.ref(_seen), weakref.ref(changed)
            return changed
        return result()


class SourceExpr(PartitionsFiltered, BlockwiseIO):  # type: ignore[misc]
    """The base of an expression with no input, into which Dask pushes its selections.

    ``source`` has a ``meta``, ``fragments`` that each make one partition, and ``divisions``.
    """

    _parameters = ["source", "columns", "_partitions"]
    _defaults = {"columns": None, "_partitions": None}
    _absorb_projections = True

    def fragment_task(self, key: Any, fragment: Any) -> Task:
        """Return the task that makes a partition from a fragment."""
        raise NotImplementedError

    def locations(self) -> Collection[str]:
        """Return the files that it reads, by their names on their file system."""
        return ()

    def fragment(self, index: int) -> Any:
        """Return the fragment behind one of the node's partitions."""
        return self.source.fragments[self._partitions[index]]

    def with_source(self, source: Any) -> SourceExpr:
        node: SourceExpr = self.substitute_parameters({"source": source})
        return node

    @property
    def has_all_partitions(self) -> bool:
        return not self._filtered

    @property
    def has_all_columns(self) -> bool:
        return self.operand("columns") is None

    @property
    def columns(self) -> list[Any]:
        return list(self._meta.columns.tolist())

    @cached_property
    def _meta(self) -> Any:
        meta = self.source.meta
        return meta if self.has_all_columns else meta[self.operand("columns")]

    @cached_property
    def _name(self) -> str:
        return f"djoin-read-{self.deterministic_token}"

    def _divisions(self) -> tuple[Any, ...]:
        return self.source.divisions or (None,) * (len(self.source.fragments) + 1)

    def _filtered_task(self, name: Any, index: int) -> Task:
        return self.fragment_task(name, self.source.fragments[index])


class Persisted(FromGraph):  # type: ignore[misc]
    """The persisted partitions of an expression that held a node of djoin's."""

    _parameters = [*FromGraph._parameters, "has_one_head"]


class OptimizerBarrier(Expr):  # type: ignore[misc]
    """A wrapper that keeps an input's partitions as the planner saw them. It adds no task.

    After planning, the optimiser would merge the Parquet partitions of a selection, and drop those
    that a filter rules out. The barrier declines any rewrite that changes the divisions.
    """

    _parameters = ["frame"]

    @cached_property
    def _meta(self) -> Any:
        return self.frame._meta

    def _divisions(self) -> tuple[Any, ...]:
        return tuple(self.frame.divisions)

    def _layer(self) -> dict[Any, Any]:
        return {}

    def _if_same_partitions(self, new: OptimizerBarrier) -> OptimizerBarrier:
        return new if is_same(new, self) or new.divisions == self.divisions else self

    def rewrite(self, kind: str, rewritten: Any) -> OptimizerBarrier:
        return self._if_same_partitions(super().rewrite(kind, rewritten))

    def simplify_once(self, dependents: Any, simplified: Any) -> OptimizerBarrier:
        return self._if_same_partitions(super().simplify_once(dependents, simplified))

    def _substitute(self, old: Any, new: Any, _seen: Any) -> OptimizerBarrier:
        return self._if_same_partitions(super()._substitute(old, new, _seen))
