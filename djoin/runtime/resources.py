"""Find out what the planner has to work with: workers, threads, memory and the settings."""

import os

from djoin.compat.client import WorkerSize, planning_client, worker_sizes
from djoin.compat.system import CPU_COUNT, MEMORY_LIMIT
from djoin.errors import InputError
from djoin.messages import Message, Phrase, Setting
from djoin.plan.resources import Resources
from djoin.settings import setting, size_setting

_SMALL_WORKER = WorkerSize(threads=1, memory_limit=2**30)


def current_resources() -> Resources:
    """Return the resources of the scheduler that a compute would use if it started here.

    This machine stands in for the workers of a local scheduler, and its memory for that of a worker
    with no limit. A cluster that has no workers yet is taken to get small ones.
    """
    client = planning_client()
    workers = (worker_sizes(client) or [_SMALL_WORKER] * CPU_COUNT) if client else []
    return Resources(
        distributed=client is not None,
        workers=len(workers) or 1,
        threads=sum(worker.threads for worker in workers) or CPU_COUNT,
        worker_memory=min(
            (worker.memory_limit or MEMORY_LIMIT for worker in workers), default=MEMORY_LIMIT
        ),
        partition_bytes=size_setting("partition-size"),
        broadcast_fraction=float(setting("broadcast-fraction")),
        exchange=_exchange_setting(),
        max_fan=max(2, int(setting("max-fan"))),
        output_bytes=setting("output-limit") and size_setting("output-limit"),
        exchange_directory=_exchange_directory(),
    )


def _exchange_setting() -> str:
    exchange: str = setting("exchange")
    if exchange not in ("auto", "tasks", "p2p", "storage"):
        template = "The value of {} must be 'auto', 'tasks', 'p2p' or 'storage', not {}."
        raise InputError(Message(Phrase(template, Setting("exchange"), repr(exchange))))
    return exchange


def _exchange_directory() -> str | None:
    """Return the setting as a URL or an absolute path, since workers start in other folders."""
    given, name = setting("exchange-directory"), Setting("exchange-directory")
    if not given:
        if setting("exchange") == "storage":
            remedy = Phrase("set {} to a folder or URL that all machines share", name)
            raise InputError(Message("The storage exchange has nowhere to write.", remedy))
        return None
    directory = str(given)
    if "://" not in directory:
        directory = os.path.abspath(os.path.expanduser(directory))
    if set(directory) & set("*?["):  # fsspec would take it for a pattern of what to remove.
        raise InputError(Message(Phrase("The value of {} can't have *, ? or [ in it.", name)))
    return directory.rstrip("/")
