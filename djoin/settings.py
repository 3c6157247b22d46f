"""Defaults for the ``djoin.*`` keys of ``dask.config``."""

from typing import Any

import dask.config
from dask.utils import parse_bytes

DEFAULTS = {
    "partition-size": "128 MiB",
    "broadcast-fraction": 0.15,
    "output-limit": None,
    "exchange": "auto",
    "max-fan": 32,
    "local-cluster-above": "2 GiB",
}

dask.config.update_defaults({"djoin": DEFAULTS})


def setting(name: str) -> Any:
    return dask.config.get(f"djoin.{name}", DEFAULTS[name])


def size_setting(name: str) -> int:
    return int(parse_bytes(setting(name)))
