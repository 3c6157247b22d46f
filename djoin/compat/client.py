"""The insides of distributed's ``Client``."""

from collections.abc import Callable, Sequence
from functools import cache, wraps
from typing import Any, NamedTuple

import dask

from djoin.compat import private_imports, require_attributes
from djoin.errors import InputError
from djoin.messages import Message, Phrase, Python

with private_imports():
    from dask.base import get_scheduler
    from distributed import Client, Future, Scheduler, get_client

require_attributes(Client, "_send_to_scheduler", "asynchronous")
require_attributes(Scheduler, "identity", "get_nbytes")


class WorkerSize(NamedTuple):
    """What one worker of a cluster has to work with."""

    threads: int
    memory_limit: int | None  # In bytes. None or 0 if the worker has no limit.


def planning_client() -> Any:
    """Return the client to plan for, which may be asynchronous, or None for a local scheduler."""
    try:
        # With a client, the scheduler function is that client's bound ``get`` method.
        client = getattr(get_scheduler(), "__self__", None)
    except RuntimeError:  # Dask has no such function on an asynchronous client's event loop.
        configured = dask.config.get("scheduler", None)
        try:
            client = configured if isinstance(configured, Client) else get_client()
        except ValueError:
            client = None
        if client is None or not client.asynchronous:
            raise
    if not isinstance(client, Client):
        return None
    require_attributes(client, "id", "status", "scheduler", "cluster")
    return client


def current_client() -> Any:
    """Return the client that a compute would run on, or None if it would run locally."""
    require_blocking_allowed()
    return planning_client()


def require_blocking_allowed() -> None:
    """Raise if this thread runs the client's event loop, which waiting for a result would stop."""
    if (client := planning_client()) is not None and client.asynchronous:
        raise InputError(
            Message(
                "This call waits for the cluster, which it can't do on the event loop of an "
                "asynchronous Client.",
                Phrase("make it in a function that you run with {}", Python("asyncio.to_thread")),
                "use a Client that isn't asynchronous",
            )
        )


def client_id(client: Any) -> str:
    """Return the name by which the scheduler and its plugins know a client."""
    return str(client.id)


@cache
def watch_clients(on_open: Callable[[Any], None], on_close: Callable[[Any], None]) -> None:
    """Call these with each blocking client once it is ready, and before it closes."""
    start = Client.__init__

    @wraps(start)
    def started(client: Any, *args: Any, **kwargs: Any) -> None:
        start(client, *args, **kwargs)
        if not client.asynchronous:
            on_open(client)

    def announced(end: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(end)
        def ended(client: Any, *args: Any, **kwargs: Any) -> Any:
            on_close(client)
            return end(client, *args, **kwargs)

        return ended

    Client.__init__ = started
    Client.close, Client.shutdown = announced(Client.close), announced(Client.shutdown)


def is_connected(client: Any) -> bool:
    return bool(client.status == "running")


def is_reconnecting(client: Any) -> bool:
    """Return whether a client has lost its scheduler, and is trying to reach it again."""
    return bool(client.status == "connecting")


def scheduler_address(client: Any) -> str:
    return str(client.scheduler.address)


def worker_sizes(client: Any) -> list[WorkerSize]:
    """Return the size of each worker, without waiting if the client is asynchronous."""
    scheduler = _scheduler_on_this_loop(client)
    info = (scheduler.identity if scheduler else client.scheduler_info)(n_workers=-1)
    sizes = [WorkerSize(w["nthreads"], w["memory_limit"]) for w in info.get("workers", {}).values()]
    count = info.get("n_workers", 0)
    if len(sizes) >= count:
        return sizes
    # An asynchronous client keeps only the cluster's totals, so each worker counts as the mean.
    return [WorkerSize(info["total_threads"] // count, info["total_memory"] // count)] * count


def futures_bytes(futures: Sequence[Any]) -> int | None:
    """Return the memory that the futures' results take, or None if that isn't known yet.

    An asynchronous client can't wait for the answer of a scheduler in another process.
    """
    if not all(isinstance(future, Future) and future.status == "finished" for future in futures):
        return None
    client = futures[0].client
    keys = [future.key for future in futures]
    if not client.asynchronous:
        return sum(client.nbytes(keys, summary=False).values())
    scheduler = _scheduler_on_this_loop(client)
    return sum(scheduler.get_nbytes(keys, summary=False).values()) if scheduler else None


def _scheduler_on_this_loop(client: Any) -> Any:
    """Return the scheduler if it runs in this thread, as an asynchronous LocalCluster's does."""
    scheduler: Any = getattr(client.cluster, "scheduler", None)
    shared = isinstance(scheduler, Scheduler) and scheduler.loop is client.loop
    return scheduler if shared and client.asynchronous else None


def send_in_order(client: Any, operation: str, /, **arguments: Any) -> None:
    """Send the scheduler a message that arrives in order with the client's graphs.

    It doesn't wait. The handler is the one given to ``compat.scheduler.add_message_handler``.
    """
    client._send_to_scheduler({"op": operation, **arguments})
