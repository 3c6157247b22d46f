"""What a forked writer would otherwise spend a second or two importing."""

import numba.cpython.builtins  # noqa: F401
import pyiceberg.catalog.sql  # noqa: F401
import s3fs  # noqa: F401

import djoin.api.writing
import djoin.storage.tables.iceberg_transaction
import tests.tables.support  # noqa: F401
from djoin.kernels.columns.arrays import objects

djoin.HashPartitioner(2)._partition_ids(djoin.kernels.columns.batch.Batch([objects([1])], 1))
