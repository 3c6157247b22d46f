"""The clients that a ``track`` block covers, and what their schedulers have collected.

Those are the client that is current at its start, and each that its thread opens. A client may
close inside the block, and its cluster with it, so its counts are fetched just before.
"""

import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from djoin.compat.client import is_connected, is_reconnecting, scheduler_address, watch_clients
from djoin.errors import DJoinError
from djoin.observe.cluster.remote import RemoteRun
from djoin.observe.state import CLIENT_LEFT, Status, outcome_of
from djoin.observe.store import MetricsStore

Ending = tuple[Status, str | None]

_open_blocks: list["FollowedClients"] = []


class FollowedClients:
    """The parts of one run that are on clusters. ``told`` adds what local tasks have shown."""

    def __init__(self, name: str, told: Callable[[Ending], Ending]) -> None:
        self._name, self._told, self._thread = name, told, threading.current_thread()
        self._remotes: list[RemoteRun] = []
        self._first: RemoteRun | None = None
        self._ended: list[MetricsStore] = []
        self._seen: list[Any] = []

    @contextmanager
    def following(self, client: Any) -> Iterator[None]:
        """Cover a client, if it isn't None, and those that this thread opens in the block."""
        watch_clients(_opened, _closing)
        if client is not None:
            self._first = self.add(client)
        _open_blocks.append(self)
        try:
            yield
        finally:
            _open_blocks.remove(self)

    def add(self, client: Any) -> RemoteRun:
        address = scheduler_address(client)
        if remote := next((x for x in self._remotes if x.address == address), None):
            remote.add(client)
        else:
            self._remotes.append(remote := RemoteRun(client, self._name))
        self._seen.append(client)
        return remote

    def has_covered(self, client: Any) -> bool:
        return client in self._seen

    def stores(self) -> list[MetricsStore]:
        """Return what each scheduler has collected so far."""
        return [*self._ended, *(remote.snapshot() for remote in list(self._remotes))]

    def progress(self) -> list[tuple[int, int]]:
        """Return how many tasks are done, and how many are planned, on each scheduler."""
        ended = [(store.done, store.planned) for store in self._ended]
        return [*ended, *(remote.progress() for remote in list(self._remotes))]

    def let_go(self, client: Any) -> None:
        """Stop covering a client that is about to close. Work that it leaves is cancelled."""
        outcome = outcome_of(sys.exception())  # As when an error leaves ``with Client():``.
        for remote in [x for x in self._remotes if client in x.clients and is_connected(client)]:
            if len(remote.clients) > 1:
                remote.remove(client, *outcome)
                continue
            with suppress(DJoinError):  # The block's end reports it.
                self._ended.append(remote.finish(*self._told(outcome), wait=False)[0])
                self._remotes.remove(remote)

    def finish(self, outcome: Ending, *, wait: bool) -> float | None:
        """Close the run everywhere, and return its seconds if its first scheduler has timed it."""
        remotes, self._remotes, seconds = self._remotes, [], None
        for remote in reversed(remotes):
            is_there = any(is_connected(x) or is_reconnecting(x) for x in remote.clients)
            try:
                store, own = remote.finish(*self._told(outcome), wait=wait)
            except DJoinError as error:
                if remote is self._first and is_there:
                    raise
                warnings.warn(f"A run lacks some counts. {error}", stacklevel=4)
                store, own = MetricsStore(), None
                store.cancellation = CLIENT_LEFT[1] if remote is self._first else None
            self._ended.append(store)
            seconds = own if remote is self._first else None
        return seconds


def _opened(client: Any) -> None:
    for block in list(_open_blocks):
        if block._thread is threading.current_thread():
            try:
                block.add(client)
            except DJoinError as error:  # The client may be for work that has no need of djoin.
                warnings.warn(f"This client's work isn't counted. {error}", stacklevel=3)


def _closing(client: Any) -> None:
    for block in list(_open_blocks):
        block.let_go(client)
