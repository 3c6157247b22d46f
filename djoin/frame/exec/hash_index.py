"""The index on the build side of a join on equal keys."""

import zlib
from contextlib import suppress
from functools import cached_property

import numpy as np

from djoin.errors import KeyTypeError
from djoin.kernels.columns.batch import Batch
from djoin.kernels.hash.buckets import key_hashes
from djoin.kernels.hash.table import HashTable
from djoin.kernels.keys.encoding import KeyEncoder


class HashIndex:
    """A hash table on a batch's keys, with the encoder that the probing keys must go through."""

    def __init__(self, batch: Batch, encoder: KeyEncoder) -> None:
        self.encoder = encoder
        self.table = HashTable(encoder.learn(batch)[0])

    @cached_property
    def checksum(self) -> int:
        """A checksum of the keys in row order, which shows if a rerun gave them in another."""
        keys = self.table.keys
        present = np.ones(len(keys), bool) if keys.valueless is None else ~keys.valueless
        return zlib.crc32((self.table.tags * present).data, self.encoder.fingerprint())


def checksum_of(batch: Batch) -> int:
    """Return a checksum of a batch's values in row order, without those that can't be hashed."""
    found = 0
    for column in batch.columns:
        with suppress(KeyTypeError):
            found = zlib.crc32(key_hashes([column])[0].data, found)
    return found
