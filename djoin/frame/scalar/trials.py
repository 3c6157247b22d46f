"""The dtypes that a call gives, found by running it on made-up rows.

A query is planned several times, and planning is half of a small query's time. So the answer is
kept for each function, with its operands' dtypes and its literals.
"""

import warnings
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from djoin.compat.row_operations import example_values
from djoin.kernels.columns.arrays import Dtype, nullable
from djoin.plan.scalar.expressions import Expression

_MOST_ITEMS = 100  # A longer list isn't kept.


class TrialDtypes(NamedTuple):
    """A call's dtype for no rows, for some values, and for some and only nulls.

    Each is None if the call raised, or gave no Series.
    """

    empty: Dtype | None
    values: Dtype | None
    some_nulls: Dtype | None
    only_nulls: Dtype | None


def tried(func: Callable[..., Any], args: Sequence[Any]) -> TrialDtypes:
    """Return the dtypes that a function gives for these expressions and literals."""
    examples = [_Operand(x.dtype) if isinstance(x, Expression) else x for x in args]
    try:
        return _cached(_Trial(_key((func, *examples)), func, examples))
    except _NoKeyError:
        return _run(func, examples)


@dataclass(frozen=True)
class _Operand:
    dtype: Dtype


@dataclass(frozen=True)
class _Trial:
    key: Hashable
    func: Callable[..., Any] = field(compare=False)
    args: Sequence[Any] = field(compare=False)


class _NoKeyError(Exception):
    """A value is too large to keep, or can't be told from others."""


def _key(value: Any) -> tuple[Any, ...]:
    """Return a key that only values share which behave alike. ``1 == 1.0``, but they don't."""
    if isinstance(value, _Operand):
        return _Operand, _key(value.dtype)
    if isinstance(value, partial):
        return _key((value.func, value.args, value.keywords))
    if isinstance(value, list | tuple | dict | np.ndarray) and len(value) <= _MOST_ITEMS:
        return type(value), *map(_key, value.items() if isinstance(value, dict) else value)
    if isinstance(value, pd.Timestamp | pd.Timedelta):
        return repr(value), value.unit
    if isinstance(value, slice) or pd.api.types.is_scalar(value):
        return type(value), repr(value)
    is_dtype = isinstance(value, np.dtype | pd.api.extensions.ExtensionDtype)
    if callable(value) or (is_dtype and not isinstance(value, pd.CategoricalDtype)):
        return type(value), value
    raise _NoKeyError


@lru_cache(maxsize=4096)
def _cached(trial: _Trial) -> TrialDtypes:
    return _run(trial.func, trial.args)


def _run(func: Callable[..., Any], args: Sequence[Any]) -> TrialDtypes:
    def dtype_for(rows: Callable[[pd.Series], pd.Series]) -> Dtype | None:
        try:
            found = func(
                *(rows(_examples(x.dtype)) if isinstance(x, _Operand) else x for x in args)
            )
        except Exception:  # Dask then runs it as written, and raises if that does.
            return None
        return found.dtype if isinstance(found, pd.Series) else None

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return TrialDtypes(
            dtype_for(lambda values: values[:0]),
            *(dtype_for(partial(_with_nulls, count)) for count in range(3)),
        )


def _examples(dtype: Dtype) -> pd.Series:
    """Return two values. Dask's two Booleans are equal, so a ``where`` would replace nothing."""
    return pd.Series([True, False], dtype=dtype) if dtype.kind == "b" else example_values(dtype)


def _with_nulls(count: int, values: pd.Series) -> pd.Series:
    return values.shift(count) if nullable(values.dtype) == values.dtype else values
