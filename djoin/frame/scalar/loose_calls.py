"""Calls on loose integers, and on NumPy's Booleans that may be missing.

pandas evaluates each on floats or objects where a value is missing. A call is planned only if its
values don't depend on that, since a filter may have dropped the missing ones first.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from djoin.kernels.columns.loose import fit_floats, may_be_loose
from djoin.plan.scalar.expressions import Expression, FunctionCall
from djoin.plan.scalar.functions import COMPARISONS, value_kind

_FILLING = ("fillna", "where", "mask")
_ONLY_FOR_INTEGERS = ("&", "|", "^", "~", "to_datetime")


def stays_loose(call: FunctionCall) -> bool:
    """Whether a call's result is loose if an operand is."""
    return call.function in _FILLING if call.dtype.kind == "b" else call.function != "astype"


def with_loose_operands(call: FunctionCall, loose: Sequence[Expression]) -> FunctionCall | None:
    """Return a call as it runs on some loose operands, or None if it must be left to Dask."""
    name, dtype = call.function, call.dtype
    has_integers = any(x.dtype.kind != "b" for x in loose)
    if name == "astype":  # The text of 1 isn't that of 1.0, and no integer is missing.
        is_number = value_kind(dtype) in ("number", "bool")
        return replace(call, may_fail=call.may_fail or dtype.kind != "f") if is_number else None
    if name in COMPARISONS and has_integers and dtype == np.bool_:
        return replace(call, implementation=partial(_tested, call.implementation))
    if name in _FILLING and dtype.kind == "b":
        is_flag = isinstance(call.args[-1], bool | np.bool_) or call.args[-1] in call.children
        return call if is_flag else None
    if name in ("where", "mask") and may_be_loose(dtype):
        return replace(call, implementation=partial(_replaced, call.implementation), may_fail=False)
    if name in _ONLY_FOR_INTEGERS and has_integers:
        return None
    holds_floats = isinstance(dtype, np.dtype) and (dtype.kind in "biu" or dtype == np.float64)
    return call if holds_floats or name in (*COMPARISONS, "map") or dtype.kind == "b" else None


def _tested(test: Callable[..., pd.Series], *args: Any) -> pd.Series:
    """Apply a test. Integers that floats can't hold come nullable, but a null must act as NaN."""
    found = test(*args)
    if not (isinstance(found.dtype, pd.BooleanDtype) and found.hasnans):
        return found
    floats = (x.astype(np.float64) if isinstance(x, pd.Series) else x for x in args)
    return found.fillna(test(*floats))


def _replaced(replace_some: Callable[..., pd.Series], values: pd.Series, *args: Any) -> pd.Series:
    """Apply ``where`` or ``mask``. The nulls that they put in must not round a large integer."""
    found = replace_some(values, *args)
    if values.dtype == np.int64 != found.dtype and not fit_floats(pa.array(values)):
        return replace_some(values.astype("Int64"), *args)
    return found
