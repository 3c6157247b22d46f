"""The ``djoin.*`` keys of ``dask.config`` and their defaults. docs/settings.md explains each."""

from typing import Any

import dask.config
from dask.utils import parse_bytes, parse_timedelta

DEFAULTS = {
    "partition-size": "128 MiB",
    "broadcast-fraction": 0.15,
    "output-limit": None,  # None derives the limit from the workers' memory.
    "exchange": "auto",
    "exchange-directory": None,
    "max-fan": 32,
    "local-cluster-above": "2 GiB",
    "parquet-decoder": True,
    "keep-replaced": "1h",
    "single-writer": False,
    "observe": True,
}

dask.config.update_defaults({"djoin": DEFAULTS})


def setting(name: str) -> Any:
    """Return the current value of a setting, which is named without its ``djoin.`` prefix."""
    return dask.config.get(f"djoin.{name}", DEFAULTS[name])


def size_setting(name: str) -> int:
    """Return a setting such as ``"128 MiB"`` as a number of bytes."""
    return int(parse_bytes(setting(name)))


def seconds_setting(name: str) -> float:
    """Return a setting such as ``"1h"`` as a number of seconds."""
    return float(parse_timedelta(setting(name)))
