"""Corrections to the partition that Dask's own sort gives each row, in an expression of djoin's.

Dask sends null keys to the last partition whatever ``na_position`` says, and leaves them where they
are if the other keys are in order already. It can't sample text that has nulls, and it routes
categories by their values, not by their order.
"""

from collections.abc import Callable
from functools import wraps
from typing import Any

import numpy as np
import pandas as pd

from djoin.compat import private_imports, require_attributes
from djoin.compat.decimals import DecimalObjects, is_decimal
from djoin.compat.expr import Expr, breadth_first, frame_of, is_same
from djoin.compat.persist import holds_djoin

with private_imports():
    from dask.dataframe.dask_expr import _shuffle as sorts
    from dask.dataframe.utils import has_known_categories

require_attributes(sorts, "_calculate_divisions", "_SetPartitionsPreSetIndex")


def mend_sorts() -> None:
    """Wrap the functions with which Dask samples a sort's keys, and routes its rows."""
    sorts._calculate_divisions = _sampling_without_nulls(sorts._calculate_divisions)
    for kind in (sorts.SortValues, sorts.SetPartition):
        kind._lower = _routing_in_order(kind._lower)


def _sampling_without_nulls(sample: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(sample)
    def mended(frame: Expr, keys: Expr, *options: Any) -> Any:
        if not (_may_hold_nulls(keys._meta) and holds_djoin(keys)):
            return sample(frame, keys, *options)
        present = frame_of(keys).dropna().expr
        # Arrow's quantiles of decimals are floats, which may not fit the type.
        present = DecimalObjects(present) if is_decimal(keys._meta.dtype) else present
        *found, presorted = sample(frame, present, *options)
        return *found, presorted and not frame_of(keys).isna().any().compute()

    return mended


def _routing_in_order(lower: Callable[[Expr], Expr]) -> Callable[[Expr], Expr]:
    @wraps(lower)
    def mended(sort: Expr) -> Expr:
        lowered = lower(sort)
        if is_same(lowered.frame, sort.frame) or not holds_djoin(sort):
            return lowered  # In the first case, no row leaves its partition.
        routes = next(
            x for x in breadth_first(lowered) if isinstance(x, sorts._SetPartitionsPreSetIndex)
        )
        keys, bounds = routes.frame._meta, routes.new_divisions
        if isinstance(keys.dtype, pd.CategoricalDtype) and has_known_categories(keys):
            bounds = bounds.astype(keys.dtype).sort_values()
        nulls = sort.na_position if isinstance(sort, sorts.SortValues) else "last"
        changes = {"new_divisions": bounds, "na_position": nulls}
        return lowered.substitute(routes, routes.substitute_parameters(changes))

    return mended


def _may_hold_nulls(meta: Any) -> bool:
    is_plain = isinstance(meta.dtype, np.dtype) and meta.dtype.kind in "biu"
    return isinstance(meta, pd.Series) and not is_plain
