"""Look at the scheduler that a compute would use now."""

from typing import Any

from dask.base import get_scheduler
from dask.system import CPU_COUNT
from distributed import Client
from distributed.system import MEMORY_LIMIT

from djoin.errors import InputError
from djoin.plan.statistics import Resources
from djoin.settings import setting, size_setting


def current_client() -> Any:
    """The client that would run a compute, or None for a local scheduler."""
    owner = getattr(get_scheduler(), "__self__", None)
    return owner if isinstance(owner, Client) else None


def current_resources() -> Resources:
    client = current_client()
    workers = list(client.scheduler_info(n_workers=-1)["workers"].values()) if client else []
    exchange = setting("exchange")
    if exchange not in ("auto", "tasks", "p2p"):
        raise InputError(f"djoin.exchange must be 'auto', 'tasks' or 'p2p', not {exchange!r}.")
    return Resources(
        distributed=client is not None,
        workers=len(workers) or 1,
        threads=sum(worker["nthreads"] for worker in workers) or CPU_COUNT,
        worker_memory=min(
            (w["memory_limit"] or MEMORY_LIMIT for w in workers), default=MEMORY_LIMIT
        ),
        partition_bytes=size_setting("partition-size"),
        broadcast_fraction=float(setting("broadcast-fraction")),
        exchange=exchange,
        max_fan=max(2, int(setting("max-fan"))),
        output_bytes=setting("output-limit") and size_setting("output-limit"),
    )
