"""Persisted frames that djoin still knows as its own, whichever function persisted them.

Dask keeps only a persisted frame's partitions, meta and divisions. So nothing else would say that
a join came before, and that the steps after it need the checks of ``rewrite_rules``.
"""

from collections.abc import Callable, Mapping
from functools import wraps
from typing import Any

from djoin.compat import private_imports, require_attributes
from djoin.compat.expr import DjoinExpr, Expr, SourceExpr, breadth_first, frame_of

with private_imports():
    from dask.dataframe.dask_expr._collection import FrameBase
    from dask.dataframe.dask_expr._expr import Fused
    from dask.dataframe.dask_expr.io.io import FromGraph

require_attributes(FrameBase, "__dask_postpersist__")


class Persisted(FromGraph):  # type: ignore[misc]
    """The persisted partitions of an expression that held a node of djoin's."""

    _parameters = [*FromGraph._parameters, "is_sorted"]


def holds_djoin(expr: Expr) -> bool:
    """Whether an expression has a node of djoin's, or the persisted result of one."""
    return any(map(_is_ours, breadth_first(expr)))


def _is_ours(step: Expr) -> bool:
    if isinstance(step, Fused):
        return any(map(_is_ours, step.exprs))
    return isinstance(step, DjoinExpr | SourceExpr | Persisted)


def mark_persisted(is_sorted: Callable[[Expr], bool]) -> None:
    """Have Dask make a ``Persisted`` of each expression of djoin's that it persists."""
    by_dask = FrameBase.__dask_postpersist__

    @wraps(by_dask)
    def postpersist(frame: Any) -> Any:
        rebuild, arguments = by_dask(frame)
        if not holds_djoin(frame.expr):
            return rebuild, arguments
        return _rebuilt, (*arguments, frame.expr._name, is_sorted(frame.expr))

    FrameBase.__dask_postpersist__ = postpersist


def _rebuilt(
    layer: Mapping[Any, Any], meta: Any, divisions: Any, prefix: str, name: str, is_sorted: bool
) -> Any:
    # ``dask.optimize`` passes a whole graph, where ``persist`` passes only the partitions.
    keys = sorted([key for key in layer if key[0] == name] or layer)
    # The divisions are those as written. The optimiser may have split a groupby, or merged files.
    if len(keys) != len(divisions) - 1:
        divisions = (None,) * (len(keys) + 1)
    return frame_of(Persisted(layer, meta, divisions, keys, prefix, is_sorted))
