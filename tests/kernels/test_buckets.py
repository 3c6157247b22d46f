"""The partitioning hash. The expected values are from Apache Iceberg's table spec, appendix B."""

import datetime as dt
import uuid
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from djoin.kernels.columns.arrays import objects, physical_type
from djoin.kernels.hash.buckets import buckets, hash_column, partition_ids

MOMENT = dt.datetime(2017, 11, 16, 22, 31, 8)


def hashed(value, type_=None):
    column = (
        objects([value]) if type_ is None else pa.array([value], type_).cast(physical_type(type_))
    )
    return int(hash_column(column)[0].view(np.int32)[0])


@pytest.mark.parametrize(
    ("value", "types", "expected"),
    [
        (34, [pa.int8(), pa.uint64(), pa.float32(), pa.decimal128(9, 2)], 2017239379),
        ("iceberg", [pa.string()], 1210000089),
        (MOMENT.date(), [pa.date32(), pa.date64()], -653330422),
        (MOMENT, [pa.timestamp(unit) for unit in ("s", "ms", "us", "ns")], -2047944441),
        (MOMENT.replace(tzinfo=dt.UTC), [pa.timestamp("ns", "Asia/Tokyo")], -2047944441),
        (bytes(range(4)), [pa.binary()], -188683207),
    ],
)
def test_icebergs_examples(value, types, expected):
    assert {hashed(value, type_) for type_ in [None, *types]} == {expected}


@pytest.mark.parametrize(
    "equal",
    [
        [(2.5, pa.float32()), (Decimal("2.50"), pa.decimal128(5, 2)), (Fraction(5, 2), None)],
        [(2**63, pa.uint64()), (2.0**63, pa.float64()), (Decimal(2**63), None)],
        [(2**70, None), (2.0**70, pa.float64()), (Decimal(2**70), pa.decimal128(30, 0))],
        [(-0.0, pa.float64()), (False, pa.bool_()), (np.int8(0), None)],
        [(pd.Timestamp(-1), None), (-1, pa.timestamp("ns"))],
        [(pd.Timedelta(-1), None), (-1, pa.duration("ns"))],
        [(dt.time(1, 2), None), (dt.time(1, 2), pa.time32("s"))],
        [(uuid.UUID(int=5), None), (uuid.UUID(int=5).bytes, pa.uuid())],
    ],
)
def test_equal_values_hash_alike(equal):
    assert len({hashed(*pair) for pair in equal}) == 1


def test_buckets():
    ids = buckets([pa.array([34, None])], 16)
    assert ids.tolist() == [(2017239379 & 0x7FFFFFFF) % 16, 0]


def test_a_partition_id_is_the_exact_remainder():
    rng = np.random.default_rng(0)
    for count in (1, 2, 3, 7, 64, 2**31 - 1, *rng.integers(1, 2 ** rng.integers(2, 32, 200))):
        edges = [0, count - 1, count, (2**31 - 1) // count * count, 2**31 - 1, 2**31, 2**32 - 1]
        hashes = np.append(rng.integers(0, 2**32, 1000), edges)
        ids = partition_ids(hashes.astype(np.uint32), int(count))
        assert ids.tolist() == (hashes % 2**31 % count).tolist()
