"""The public ``accelerate``, which has djoin run existing Dask code, and IPython's extension."""

from contextlib import AbstractContextManager, ExitStack
from functools import partial
from typing import Any

from djoin.compat.takeover import hand_calls_to
from djoin.errors import InputError
from djoin.frame.accelerate.calls import accelerated


def accelerate(*, strict: bool = False) -> AbstractContextManager[object]:
    """Have djoin run Dask's own merges and Parquet reads, from now on or for a ``with`` block.

    It takes over ``dask.dataframe``'s ``merge``, ``merge_asof`` and ``read_parquet``, and a
    DataFrame's ``merge`` and ``join``, in every thread of this process. The code keeps Dask's
    meaning: null keys match each other, and missing integers become floats. Rows may come in
    another order, and in other partitions. A frame that was made in a block stays djoin's.

    A call that djoin can't match runs as Dask's own, and ``explain`` lists it with the reason.

    Parameters
    ----------
    strict
        Whether such a call raises ``PlanError`` instead.

    Examples
    --------
    >>> import dask.dataframe as dd, pandas as pd, djoin
    >>> visits = dd.from_pandas(pd.DataFrame({"user": [1, 2]}))
    >>> with accelerate():
    ...     ages = visits.merge(pd.DataFrame({"user": [1], "age": [34]}), how="left")
    >>> djoin.explain(ages).strategy
    'broadcast'
    >>> ages.compute()
       user   age
    0     1  34.0
    1     2   NaN
    """
    if not isinstance(strict, bool):
        raise InputError(f"strict must be True or False, not {strict!r}.")
    block = ExitStack()
    block.callback(hand_calls_to, hand_calls_to(partial(accelerated, strict=strict)))
    return block


def load_ipython_extension(shell: Any) -> None:
    """Turn ``accelerate`` on, for ``%load_ext djoin``."""
    accelerate()


def unload_ipython_extension(shell: Any) -> None:
    """Turn it off, for ``%unload_ext djoin``."""
    hand_calls_to(None)
