"""Find out what the planner has to work with: workers, threads, memory and the settings."""

from djoin.compat.client import planning_client, worker_sizes
from djoin.compat.system import CPU_COUNT, MEMORY_LIMIT
from djoin.errors import InputError
from djoin.messages import Message, Phrase, Setting
from djoin.plan.resources import Resources
from djoin.settings import setting, size_setting


def current_resources() -> Resources:
    """Return the resources of the scheduler that a compute would use if it started here.

    This machine stands in for the workers of a local scheduler, and of a cluster that has none
    yet. Its memory also stands in for that of a worker with no limit.
    """
    client = planning_client()
    workers = worker_sizes(client) if client else []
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
    )


def _exchange_setting() -> str:
    exchange: str = setting("exchange")
    if exchange not in ("auto", "tasks", "p2p"):
        template = "The value of {} must be 'auto', 'tasks' or 'p2p', not {}."
        raise InputError(Message(Phrase(template, Setting("exchange"), repr(exchange))))
    return exchange
