"""Columns of long text that a worker can spill without first copying them.

pandas copies a column of Arrow text in order to pickle it. Dask pickles a result to spill it, just
when memory is short, so one large partition of text would kill its worker.
"""

import weakref
from collections.abc import Callable
from functools import partial
from typing import Any

import pandas as pd

from djoin.compat.worker import hosts_worker, running_worker

_LARGE_BYTES = 2**25


def spillable(values: Any) -> Any:
    """Return a pandas array, which on a worker is now pickled with no copy if it is large text."""
    is_text = isinstance(values, pd.arrays.ArrowStringArray)
    if is_text and values.nbytes > _LARGE_BYTES and hosts_worker():
        vars(values)["__reduce_ex__"] = partial(_reduced, weakref.ref(values))
    return values


def _reduced(values: Callable[[], Any], protocol: int) -> tuple[Any, ...]:
    # What a user's task pickles must load without djoin. Dask may spill its own once more.
    restore = pd.array if running_worker() else _restored
    return restore, (values().__arrow_array__(), values().dtype, False)


def _restored(*args: Any) -> Any:
    return spillable(pd.array(*args))
