"""Corrections to the partition that Dask's own sort gives each row, in an expression of djoin's.

Dask sends null keys to the last partition whatever ``na_position`` says, and leaves them where they
are if the other keys are in order already. It can't sample text that has nulls, and it routes
categories by their values, not by their order.
"""

from collections.abc import Callable
from typing import Any

import pandas as pd

from djoin.compat import private_imports, require_attributes
from djoin.compat.expr import Expr, breadth_first, frame_of, is_same
from djoin.compat.fixes.decimals import DecimalObjects, is_decimal

with private_imports():
    from dask.dataframe.dask_expr import _shuffle as sorts
    from dask.dataframe.utils import has_known_categories

require_attributes(sorts, "_SetPartitionsPreSetIndex")


def sampled_without_nulls(sample: Callable[..., Any], frame: Expr, keys: Expr, *rest: Any) -> Any:
    """Return the bounds between a sort's partitions, and whether the keys are in order already."""
    dtype = keys._meta.dtype  # Even NumPy's integers may turn out to have nulls.
    if not isinstance(keys._meta, pd.Series):
        return sample(frame, keys, *rest)
    present = frame_of(keys).dropna().expr
    # Arrow's quantiles of decimals are floats, which may not fit the type.
    present = DecimalObjects(present) if is_decimal(dtype) else present
    *found, presorted = sample(frame, present, *rest)
    return *found, presorted and not frame_of(keys).isna().any().compute()


def routed_in_order(lower: Callable[[Expr], Expr], sort: Expr) -> Expr:
    """Lower a sort so that nulls and categories go to the partitions where they belong."""
    lowered = lower(sort)
    if is_same(lowered.frame, sort.frame):  # No row leaves its partition.
        return lowered
    routes = next(
        x for x in breadth_first(lowered) if isinstance(x, sorts._SetPartitionsPreSetIndex)
    )
    keys, bounds = routes.frame._meta, routes.new_divisions
    if isinstance(keys.dtype, pd.CategoricalDtype) and has_known_categories(keys):
        bounds = bounds.astype(keys.dtype).sort_values()
    nulls = sort.na_position if isinstance(sort, sorts.SortValues) else "last"
    changes = {"new_divisions": bounds, "na_position": nulls}
    return lowered.substitute(routes, routes.substitute_parameters(changes))
