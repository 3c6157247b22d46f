"""The shards that have arrived in one process, where they wait for their destinations."""

import threading
import weakref
from collections.abc import Iterable
from typing import Any

from djoin.plan.strategies import Transport
from djoin.shuffle.exchange.blocks import Block
from djoin.shuffle.exchange.runs import Merger, RunOfBlocks, Runs, are_small, spilled
from djoin.shuffle.exchange.spill import SpillFile

_stores: "weakref.WeakSet[RunStore]" = weakref.WeakSet()
_counting = threading.Lock()


class RunStore:
    """The runs of one exchange, which several threads add blocks to.

    Blocks of small shards are gathered, and merged whenever they fill the transport's
    ``merge_bytes``. A run is spilled if the process's stores would else hold over ``most_held``.
    """

    def __init__(self, transport: Transport, most_held: int) -> None:
        self._merger, self._most_held, self._held = Merger(transport.merge_bytes), most_held, 0
        self._transport, self._runs = transport, list[RunOfBlocks]()
        self._file: SpillFile | None = None
        self._gathering, self._writing = threading.Lock(), threading.Lock()

    def add(self, blocks: Iterable[Block]) -> None:
        for block in blocks:
            with self._gathering:
                full = self._merger.add(block) if are_small(block) else [block]
            if full:
                self._keep(Block.merged(full))

    def finished(self) -> Runs:
        """Return all runs. No block may be added afterwards."""
        with self._gathering:
            # These were in memory anyway.
            self._runs += [[block] for block in self._merger.merged(())]
        return Runs(self._runs)

    def _keep(self, block: Block) -> None:
        with _counting:
            _stores.add(self)
            if sum(store._held for store in _stores) + block.nbytes <= self._most_held:
                self._held += block.nbytes
                self._runs.append([block])
                return
        with self._writing:
            self._file = self._file or SpillFile()
            self._runs.append(spilled(block, self._file, self._transport))

    def __reduce__(self) -> tuple[Any, ...]:
        """A task in another process can't add to it, and gets None."""
        return type(None), ()
