"""Pairs of key types, each with values that tempt a lossy comparison."""

import datetime as dt
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa

BIG = 2**53
INTS = [0, 1, -1, 2, 3, 7, BIG, BIG + 1, BIG + 2, 2**63 - 1, -(2**63)]
UINTS = [0, 1, 2, 7, BIG + 1, BIG + 3, 2**63 - 1]
FLOATS = [0.0, -0.0, 1.0, -1.0, 2.5, 0.1, 7.0, float(BIG), BIG + 2.0, 2.0**63, np.inf, None]
TEXTS = [
    "",
    "a",
    "a\0",
    "a\0b",
    "ab",
    "A",
    "é",
    "\uffff",
    "😀",
    "007",
    "7",
    "x" * 40,
    "x" * 41,
    None,
]
DECIMALS = [Decimal(x) for x in ("0", "1", "-1", "2.5", "0.1", "7")]
INSTANTS = ["1969-12-31 23:59:59", "2021-10-31 00:30", "2021-10-31 01:30", "2024-01-01", None]
DAYS = [dt.date(1969, 1, 1), dt.date(2020, 2, 29), dt.date(2020, 3, 1), None]


def pool(values, dtype):
    return pd.Series(values, dtype=dtype)


def arrow(values, type_):
    return pd.Series(pd.arrays.ArrowExtensionArray(pa.array(values, type_)))


def instants(unit, zone=None):
    fine = ["2024-01-01 00:00:00.000000001"] if unit == "ns" else []
    times = pool(INSTANTS + fine, f"datetime64[{unit}]")
    return times if zone is None else times.dt.tz_localize("UTC").dt.tz_convert(zone)


def durations(unit):
    return pd.Series(pd.to_timedelta([0, 1, -1, 86400, None], unit="s").as_unit(unit))


# Each entry holds, per key column, the left and the right side's pool of values.
KEY_TYPES = {
    "int64": [(pool(INTS, "int64"), pool(INTS, "int64"))],
    "int8-Int64": [(pool([0, 1, -1, 7], "int8"), pool([*INTS, 257, None], "Int64"))],
    "int64-uint64": [(pool(INTS, "int64"), pool(UINTS, "uint64"))],
    "uint64": [(pool([*UINTS, 2**64 - 1], "uint64"), pool([*UINTS, 2**63, None], "UInt64"))],
    "float32-float64": [(pool(FLOATS, "float32"), pool(FLOATS, "float64"))],
    "int64-float64": [(pool([0, 1, -1, 7, BIG, BIG + 2], "int64"), pool(FLOATS, "float64"))],
    "bool-int": [(pool([True, False, None], "boolean"), pool([0, 1, 2], "int64"))],
    "str": [(pool(TEXTS, "str"), pool(TEXTS, "string[python]"))],
    "str-object": [(arrow(TEXTS, pa.string()), pool(TEXTS, object))],
    "category-str": [(pool(TEXTS, "category"), pool(TEXTS, "str"))],
    "categories": [
        (pool(TEXTS, pd.CategoricalDtype(TEXTS[:-1], True)), pool(TEXTS[3:], "category"))
    ],
    "category-int": [
        (pool([7, 1, None, BIG + 1], pd.CategoricalDtype([7, BIG + 1, 1])), pool(INTS, "int64"))
    ],
    "bytes": [
        (arrow([b"", b"\0", b"\xff", None], pa.binary()), pool([b"\0", b"\xff", b"a"], object))
    ],
    "us-ns": [(instants("us"), instants("ns"))],
    "zones": [(instants("s", "Europe/Berlin"), instants("ns", "Asia/Tokyo"))],
    "zoned-object": [(instants("us", "Europe/Berlin").astype(object), instants("us", "UTC"))],
    "durations": [(durations("s"), durations("ns"))],
    "dates": [(arrow(DAYS, pa.date32()), pool(DAYS, object))],
    "date-units": [(arrow(DAYS, pa.date32()), arrow(DAYS, pa.date64()))],
    "decimals": [
        (arrow([*DECIMALS, None], pa.decimal128(5, 1)), arrow(DECIMALS, pa.decimal128(9, 3)))
    ],
    "decimal-int": [(arrow([*DECIMALS, BIG + 1], pa.decimal128(30, 2)), pool(INTS, "int64"))],
    "decimal-float": [(arrow(DECIMALS, pa.decimal128(5, 1)), pool(FLOATS, "float64"))],
    "objects": [
        (pool([*DECIMALS, np.int64(BIG + 1), 2**70, None], object), pool([*FLOATS, 2**70], object))
    ],
    "composite": [
        (pool(["a", "a\0", "", None], "str"), pool(["a", "a\0", "b", None], "category")),
        (pool([0, -1, None], "Int32"), pool([-0.0, -1.0, None], "float64")),
    ],
    "composite-text": [(pool(["a", "ab", ""], "str"),) * 2, (pool(["b", "", "\0"], "str"),) * 2],
    "composite-object": [(pool([1, 2], "int64"),) * 2, (pool([*DECIMALS[:2], None], object),) * 2],
}


def random_sides(name, rng):
    """Two frames of random keys. ``l`` and ``r`` number their rows."""
    sides = []
    for side, label in enumerate("lr"):
        length = int(rng.choice([0, 1, 12, 25, 25, 25]))
        keys = {
            f"k{i}": pools[side]
            .take(rng.integers(0, len(pools[side]), length))
            .reset_index(drop=True)
            for i, pools in enumerate(KEY_TYPES[name])
        }
        sides.append(pd.DataFrame({**keys, label: np.arange(length)}))
    return *sides, list(keys)
