"""Dask's peer-to-peer shuffle service."""

from distributed.shuffle._core import (
    P2PBarrierTask,
    ShuffleRun,
    ShuffleSpec,
    barrier_key,
    get_worker_plugin,
    p2p_barrier,
)
from distributed.shuffle._exceptions import ShuffleClosedError
from distributed.shuffle._limiter import ResourceLimiter

__all__ = [
    "P2PBarrierTask",
    "ResourceLimiter",
    "ShuffleClosedError",
    "ShuffleRun",
    "ShuffleSpec",
    "barrier_key",
    "get_worker_plugin",
    "p2p_barrier",
]
