"""Corrections to a frame's *meta*: the empty pandas object from which Dask gives its dtypes.

The meta of ``to_datetime`` has a row. Assigning that to an empty frame fills the other columns with
a null, so Dask then takes every integer for a float, and every boolean for an object.
Its unit is also microseconds, whatever pandas gives.
"""

from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Any

import numpy as np
import pandas as pd

from djoin.compat import private_imports
from djoin.compat.expr import Expr
from djoin.compat.operations import persisted_partitions
from djoin.compat.optimizer import inputs_first, is_fused, with_new_inputs
from djoin.compat.row_operations import row_operation

with private_imports():
    from dask.dataframe.dask_expr._expr import ToDatetime
    from distributed import Future


def with_true_meta(root: Expr) -> Expr:
    """Return the same steps, with the dtypes that they have when no meta holds a row."""
    return _with_each_step(root, _without_example_row)


def input_with_true_meta(frame: Expr) -> Expr:
    """Return ``with_true_meta`` of a frame, in which a false meta may also have been persisted."""
    return _with_each_step(frame, lambda step: _as_persisted(_without_example_row(step)))


def _with_each_step(root: Expr, mended: Callable[[Expr], Expr]) -> Expr:
    new: dict[str, Expr] = {}
    for step in inputs_first(root, lambda x: [] if is_fused(x) else x.dependencies()):
        new[step._name] = step if is_fused(step) else mended(with_new_inputs(step, new))
    return new[root._name]


def _without_example_row(step: Expr) -> Expr:
    if not (isinstance(step, ToDatetime) and len(step._meta)):
        return step
    known = row_operation(step)
    meta = known.func(step.frame._meta) if known else step._meta
    return step.substitute_parameters({"meta": meta[:0]})


def _as_persisted(step: Expr) -> Expr:
    """Return a persisted frame with the integer and boolean dtypes that all its partitions have."""
    partitions = persisted_partitions(step)
    if not partitions or step.ndim != 2 or not step._meta.columns.is_unique:
        return step
    kinds = {label: dtype.kind for label, dtype in step._meta.dtypes.items()}
    doubted = [x for x, dtype in step._meta.dtypes.items() if dtype in (np.float64, np.object_)]
    if not (doubted and "M" in kinds.values()):
        return step
    true: dict[Any, Any] = {}
    for some in partitions[:1], partitions:  # The first alone clears most frames.
        found = pd.DataFrame(_dtypes_of(some)).reindex(columns=doubted)
        true = {x: found[x].iloc[0] for x in doubted if found[x].nunique(dropna=False) == 1}
        true = {x: dtype for x, dtype in true.items() if getattr(dtype, "kind", "O") in "biu"}
        if not true:
            return step
    return step.substitute_parameters({"_meta": step._meta.astype(true)})


def _dtypes_of(partitions: Sequence[Any]) -> list[pd.Series]:
    """Return each partition's dtypes, or none if they can't be waited for."""
    if all(isinstance(part, pd.DataFrame) for part in partitions):
        return [part.dtypes for part in partitions]
    if not all(isinstance(part, Future) and not part.client.asynchronous for part in partitions):
        return []
    client = partitions[0].client
    return list(client.gather(client.map(attrgetter("dtypes"), partitions)))
