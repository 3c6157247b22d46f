import datetime as dt
import enum
from dataclasses import dataclass, field
from decimal import Decimal
from itertools import pairwise
from zoneinfo import ZoneInfo

import dask
import dask.bag as db
import numpy as np
import pandas as pd


@dataclass(frozen=True, order=True)
class Point:
    x: object
    note: str = field(default="", compare=False)


class Colour(enum.Enum):
    RED = 1
    BLUE = 2


NOON = dt.datetime(2024, 1, 1, 12, tzinfo=dt.UTC)
TOKYO = NOON.astimezone(ZoneInfo("Asia/Tokyo"))

# Each inner list holds spellings of one key, and the lists ascend. The last spellings are nulls.
KEYS = {
    "numbers": [
        [-1, -1.0],
        [1, 1.0, np.int64(1), True, Decimal("1.0")],
        [2.5, np.float32(2.5)],
        [2**53, 2.0**53],
        [2**53 + 1, np.int64(2**53 + 1)],
        [2**70],
        [None, float("nan"), pd.NA],
    ],
    "text": [[""], ["A"], ["a", np.str_("a")], ["é"], ["\ud800"], [None]],
    "tuples": [
        [("a", 1), ("a", 1.0)],
        [("a", 2)],
        [("b", 1), ("b", np.int8(1))],
        [("c", None), ("c", np.nan)],
    ],
    "times": [[NOON, TOKYO, pd.Timestamp(NOON)], [NOON + dt.timedelta(1)], [pd.NaT, None]],
    "dataclasses": [[Point(1), Point(1.0, "x")], [Point(2)], [None]],
    "unordered": [
        [1],
        ["1"],
        [b"1"],
        [Colour.RED],
        [Colour.BLUE],
        [frozenset("ab"), frozenset("ba")],
        [None],
    ],
}


def random_records(kind, rng):
    """Records of (key, number), and for each the rank of its key as the oracle takes it."""
    spellings = KEYS[kind]
    ranks = rng.integers(0, len(spellings), int(rng.choice([0, 1, 20, 20, 20]))).tolist()
    records = [(spellings[r][rng.integers(len(spellings[r]))], i) for i, r in enumerate(ranks)]
    return records, [(None if r == len(spellings) - 1 else r,) for r in ranks]


def _one_shot(_, part):
    return iter(part.records)


@dataclass
class _Part:
    records: list


def bag_of(*parts):
    """A bag whose size djoin can't see, and whose partitions may come as iterators."""
    pieces = [dask.delayed(_Part(list(part)), traverse=False) for part in parts]
    return db.from_delayed([dask.delayed(_one_shot)(None, piece) for piece in pieces])


def uneven(records, rng):
    edges = [0, *np.sort(rng.integers(0, len(records) + 1, rng.integers(0, 4))), len(records)]
    return bag_of(*(records[a:b] for a, b in pairwise(edges)))


def partitions(*bags):
    found = dask.compute(*(bag.map_partitions(lambda part: [list(part)]) for bag in bags))
    return found[0] if len(bags) == 1 else found
