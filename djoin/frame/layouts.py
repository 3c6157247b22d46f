"""How a frame's rows are known to lie. A claim is true or absent."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from djoin.dask_internals import Expr, FromGraph, operations
from djoin.frame.nodes import Keep, Pin
from djoin.frame.shapes import levels_of
from djoin.plan.explain import Plan
from djoin.plan.partitioners import Partitioner
from djoin.plan.spec import Field

_REMEMBERED = 1000


class _Dropped:
    """Stands for a key column that the frame no longer has."""


@dataclass(frozen=True)
class Layout:
    keys: tuple[Field, ...]
    partitioner: Partitioner
    sorted: bool

    def renamed(self, fields: Mapping[Field, Field]) -> Layout:
        return replace(self, keys=tuple(fields.get(key, _Dropped) for key in self.keys))


class Arranged(Expr):  # type: ignore[misc]
    """An expression of djoin's that knows its own layout."""

    def layouts(self) -> Sequence[Layout]:
        raise NotImplementedError

    def explained(self) -> Plan | None:
        return None

    def _lower(self) -> None:
        # ``persist`` keeps nothing of an expression but the name of its tasks.
        _persisted[self._name] = self.layouts(), self.explained()
        while len(_persisted) > _REMEMBERED:
            _persisted.popitem(last=False)


_persisted: OrderedDict[str, tuple[Sequence[Layout], Plan | None]] = OrderedDict()


def _recalled(expr: FromGraph) -> tuple[Sequence[Layout], Plan | None]:
    first = expr.operand("keys")[0]
    return _persisted.get(first[0] if isinstance(first, tuple) else first, ((), None))


def layouts_of(expr: Expr) -> Sequence[Layout]:
    if isinstance(expr, Arranged):
        return expr.layouts()
    if isinstance(expr, FromGraph):
        return _recalled(expr)[0]
    surviving = _surviving_columns(expr)
    if surviving is None:
        return ()
    surviving |= {level: level for level in levels_of(expr._meta)}
    return [layout.renamed(surviving) for layout in layouts_of(expr.frame)]


def _surviving_columns(expr: Expr) -> dict[Any, Any] | None:
    """For a step that keeps rows in place and in order: each untouched column's new label."""
    kind = type(expr)
    if expr.ndim != 2 or "frame" not in kind._parameters or expr.frame.ndim != 2:
        return None
    if kind in (operations.Projection, operations.Drop, operations.Filter, Keep, Pin):
        return {label: label for label in expr.columns}
    if kind is operations.Assign:
        return {label: label for label in expr.columns if label not in expr.keys}
    if kind is operations.RenameFrame:
        return dict(zip(expr.frame.columns, expr.columns, strict=True))
    return None


def nearest_plan(expr: Expr) -> Plan | None:
    """The plan of the last join that leads to the expression."""
    level = [expr]
    while level:
        for node in level:
            if isinstance(node, FromGraph) and (plan := _recalled(node)[1]):
                return plan
            if isinstance(node, Arranged) and (plan := node.explained()):
                return plan
        level = list({dep._name: dep for node in level for dep in node.dependencies()}.values())
    return None
