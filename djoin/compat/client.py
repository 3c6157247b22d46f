"""The insides of distributed's ``Client``."""

from typing import Any, NamedTuple

from djoin.compat import private_imports, require_attributes

with private_imports():
    from dask.base import get_scheduler
    from distributed import Client

require_attributes(Client, "_send_to_scheduler")


class WorkerSize(NamedTuple):
    """What one worker of a cluster has to work with."""

    threads: int
    memory_limit: int | None  # In bytes. None or 0 if the worker has no limit.


def current_client() -> Any:
    """Return the client that a compute would run on, or None if it would run locally."""
    # With a client, the scheduler function is that client's bound ``get`` method.
    client = getattr(get_scheduler(), "__self__", None)
    if not isinstance(client, Client):
        return None
    require_attributes(client, "id", "status", "scheduler")
    return client


def client_id(client: Any) -> str:
    """Return the name by which the scheduler and its plugins know a client."""
    return str(client.id)


def is_connected(client: Any) -> bool:
    return bool(client.status == "running")


def scheduler_address(client: Any) -> str:
    return str(client.scheduler.address)


def worker_sizes(client: Any) -> list[WorkerSize]:
    workers = client.scheduler_info(n_workers=-1)["workers"].values()
    return [WorkerSize(worker["nthreads"], worker["memory_limit"]) for worker in workers]


def send_in_order(client: Any, operation: str, /, **arguments: Any) -> None:
    """Send the scheduler a message that arrives in order with the client's graphs.

    It doesn't wait. The handler is the one given to ``compat.scheduler.add_message_handler``.
    """
    client._send_to_scheduler({"op": operation, **arguments})
