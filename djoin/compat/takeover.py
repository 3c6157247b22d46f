"""The hook through which djoin takes over Dask's own merges and Parquet reads.

Each of those functions checks its arguments, builds an expression, and makes a collection of that.
Only the last step is replaced. So Dask's signatures, errors and warnings stay its own, and a
function that was imported by name before the hook was set is taken over too.
"""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from djoin.compat import private_imports, require_attributes
from djoin.compat.expr import Expr, frame_of

with private_imports():
    from dask.dataframe.dask_expr import _collection
    from dask.dataframe.dask_expr._merge import JoinRecursive, Merge
    from dask.dataframe.dask_expr._merge_asof import MergeAsof
    from dask.dataframe.dask_expr.io.parquet import ReadParquet

require_attributes(_collection, "new_collection", "merge", "merge_asof", "read_parquet")

# It is given a function's name and the expression that it built, and returns the lazy frame.
Taker = Callable[[str, Expr], Any]

_BUILT_BY = {
    "merge": Merge,
    "join": JoinRecursive,  # Of a list of frames. Any other join calls merge.
    "merge_asof": MergeAsof,
    "read_parquet": ReadParquet,
}
_FALLBACK = "_djoin_fallback"


@dataclass(frozen=True)
class _Hook:
    taker: Taker

    def __call__(self, expr: Expr) -> Any:
        # Other functions, such as ``copy``, make a collection of a merge that exists already.
        caller = sys._getframe(1).f_code.co_name
        is_new = isinstance(expr, _BUILT_BY.get(caller, ()))
        return self.taker(caller, expr) if is_new else _BY_DASK(expr)


_BY_DASK = _collection.new_collection


def hand_calls_to(taker: Taker | None) -> Taker | None:
    """Send Dask's calls to a function from now on, or to none. Return where they went before."""
    before = _collection.new_collection
    _collection.new_collection = _BY_DASK if taker is None else _Hook(taker)
    return before.taker if isinstance(before, _Hook) else None


def left_to_dask(expr: Expr, step: str, reason: str) -> Any:
    """Return Dask's own collection, or raise Dask's error. Keep the reason for ``explain``."""
    frame = frame_of(expr)
    note_fallback(expr, step, reason)
    return frame


def note_fallback(expr: Expr, step: str, reason: str) -> None:
    vars(expr)[_FALLBACK] = step, reason


def noted_fallback(expr: Expr) -> tuple[str, str] | None:
    """Return the name of a call that djoin couldn't take over, and why."""
    found: tuple[str, str] | None = vars(expr).get(_FALLBACK)
    return found
