"""Join large datasets on Dask. Only the names exported here are public.

- ``join`` joins by equal keys, and ``join_asof``, ``join_between`` and ``join_overlap`` by time.
- ``join_window`` totals the rows that lie in windows of time, without pairing them.
- ``accelerate`` has djoin run Dask's own ``merge`` and ``read_parquet``, in code that is unchanged.
- ``diff`` finds the rows that differ between two tables.
- ``explain`` gives a join's plan, and ``diagnose`` says why rows don't match.
- ``read`` and ``write`` open files and store datasets, which ``upsert`` and ``compact`` change.
- ``partition``, ``sort``, ``group`` and ``cogroup`` arrange rows by key.
- ``track`` and ``increment`` count what a computation does.
"""

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.2.0"

if TYPE_CHECKING:
    from djoin.api.accelerating import accelerate
    from djoin.api.comparing import diff
    from djoin.api.diagnosing import diagnose
    from djoin.api.grouping import cogroup, group
    from djoin.api.joining import explain, join
    from djoin.api.layout import partition, sort
    from djoin.api.observing import increment, track
    from djoin.api.reading import read
    from djoin.api.temporal import join_asof, join_between, join_overlap, join_window
    from djoin.api.writing import compact, upsert, write
    from djoin.errors import (
        DJoinError,
        InputError,
        KeyTypeError,
        LayoutError,
        LimitError,
        PlanError,
        ValidationError,
    )
    from djoin.observe.diagnosis import Diagnosis
    from djoin.observe.run import Run
    from djoin.plan.explain import Plan
    from djoin.plan.partitioners import CustomPartitioner, HashPartitioner, RangePartitioner

__all__ = [
    "CustomPartitioner",
    "DJoinError",
    "Diagnosis",
    "HashPartitioner",
    "InputError",
    "KeyTypeError",
    "LayoutError",
    "LimitError",
    "Plan",
    "PlanError",
    "RangePartitioner",
    "Run",
    "ValidationError",
    "accelerate",
    "cogroup",
    "compact",
    "diagnose",
    "diff",
    "explain",
    "group",
    "increment",
    "join",
    "join_asof",
    "join_between",
    "join_overlap",
    "join_window",
    "partition",
    "read",
    "sort",
    "track",
    "upsert",
    "write",
]

# Dask, pandas and Numba take seconds to import, so each name is imported from its module on first
# use. Some aren't in __all__: only Dask looks up dask_setup, for `dask scheduler --preload djoin`,
# and only IPython the two functions for `%load_ext djoin`.
_HOMES = {
    "api.accelerating": ("accelerate", "load_ipython_extension", "unload_ipython_extension"),
    "api.comparing": ("diff",),
    "api.diagnosing": ("diagnose",),
    "observe.diagnosis": ("Diagnosis",),
    "api.grouping": ("cogroup", "group"),
    "api.joining": ("explain", "join"),
    "api.layout": ("partition", "sort"),
    "api.observing": ("dask_setup", "increment", "track"),
    "observe.run": ("Run",),
    "api.reading": ("read",),
    "api.temporal": ("join_asof", "join_between", "join_overlap", "join_window"),
    "api.writing": ("compact", "upsert", "write"),
    "errors": tuple(name for name in __all__ if name.endswith("Error")),
    "plan.explain": ("Plan",),
    "plan.partitioners": ("CustomPartitioner", "HashPartitioner", "RangePartitioner"),
}

# A type checker that saw __getattr__ would accept any misspelt name.
if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        for module, names in _HOMES.items():
            if name in names:
                value = globals()[name] = getattr(import_module(f"djoin.{module}"), name)
                return value
        raise AttributeError(f"module 'djoin' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
