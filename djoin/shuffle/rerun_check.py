"""The check that a task which runs again, after a lost worker, gets the keys that it got at first.

Some of a split's shards may already have been joined when the rest are lost. If its input is
random, the second run sends other rows to the remaining partitions, and the result would have some
rows twice and lack others. So a task leaves a checksum of its keys with the scheduler, and a later
run compares its own. The checksum ignores the rows' order, and so does their routing.
"""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from djoin.compat.reruns import note_memo
from djoin.compat.worker import running_worker
from djoin.errors import InputError
from djoin.kernels.columns.arrays import Column, is_arrow
from djoin.kernels.compiled import Array
from djoin.kernels.hash.buckets import key_hashes
from djoin.kernels.keys.domains import kind_of_type
from djoin.kernels.keys.normalized_keys import decoded
from djoin.messages import Message


class KeyChecksum:
    """The checksum of all the keys that one task sees. Only a cluster runs a task again."""

    def __init__(self) -> None:
        self.is_kept = running_worker() is not None
        self._value = 0

    def add(self, columns: Iterable[Column]) -> None:
        """Add some rows' keys. Python objects are too slow to hash, and are only counted."""
        for column in map(decoded, columns) if self.is_kept else ():
            if is_arrow(column) and pa.types.is_decimal(column.type):
                column = column.cast(pa.float64(), safe=False)
            if is_arrow(column) and kind_of_type(column.type) is not None:
                self.add_hashes(key_hashes([column])[0])
            else:
                self.add_hashes(np.zeros(len(column), np.uint32))

    def add_hashes(self, hashes: Array) -> None:
        if self.is_kept:
            self._value = (self._value + checksum_of_hashes(hashes)) % 2**63

    def require_same(self, sampled: int | None = None) -> None:
        """Raise if an earlier run of this task had other keys, or a sample of them had."""
        if self.is_kept and sampled not in (None, self._value):
            raise other_keys_error()
        require_same(self._value)


def checksum_of_hashes(hashes: Array) -> int:
    """Return a checksum of some keys' hashes. Those of two parts add up to that of the whole."""
    return (int(hashes.sum(dtype=np.uint64)) + (len(hashes) << 32)) % 2**63


def require_same(checksum: int) -> None:
    """Raise if an earlier run of this task had another checksum, and was used."""
    if not note_memo(checksum):
        raise other_keys_error()


def require_same_keys(columns: Iterable[Column]) -> None:
    """Raise if an earlier run of this task had other keys than these, and was used."""
    checksum = KeyChecksum()
    checksum.add(columns)
    checksum.require_same()


def other_keys_error() -> InputError:
    """Return the error for an input whose keys changed when it was computed again."""
    cause = (
        "An input was computed again, after a lost worker, and gave other keys than at first. The "
        "result would have had some rows twice and lacked others."
    )
    return InputError(
        Message(
            cause,
            "persist that input by writing it to files, and read those",
            "seed its random numbers for each partition",
        )
    )
