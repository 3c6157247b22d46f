"""One side's rows, kept to be probed many times."""

import threading
import zlib
from functools import cached_property
from typing import Any

import numpy as np

from djoin.kernels.columns.batch import Batch
from djoin.kernels.hash.table import HashTable
from djoin.kernels.keys.encoding import Encoder


class BuildSide:
    """Only its rows travel: each process builds the table on first use."""

    def __init__(self, batch: Batch, encoder: Encoder) -> None:
        self.batch, self.encoder = batch.contiguous(), encoder
        self._lock = threading.Lock()
        self._table: HashTable | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return BuildSide, (self.batch, self.encoder.blank())

    def __sizeof__(self) -> int:
        return self.batch.nbytes + HashTable.BYTES_PER_ROW * len(self.batch)

    @cached_property
    def numbering(self) -> int:
        """Differs if a rerun of the side gave its keys in another order."""
        keys = self.table().keys
        present = np.ones(len(keys), bool) if keys.valueless is None else ~keys.valueless
        return zlib.crc32((self.table().tags * present).data, self.encoder.fingerprint())

    def table(self) -> HashTable:
        with self._lock:
            if self._table is None:
                self._table = HashTable(self.encoder.learn(self.batch)[0])
            return self._table
