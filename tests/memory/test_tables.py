"""Changes to a table whose one bucket is larger than the worker."""

import numpy as np
import pandas as pd
import pytest

import djoin

pytestmark = pytest.mark.exhaustive

ROWS = 1_000_000


def day(number, step=1, value=1.0):
    keys = np.arange(number * ROWS, (number + 1) * ROWS, step)
    return pd.DataFrame({"k": keys, **dict.fromkeys("abcdefg", value)})


@pytest.mark.parametrize("layout", [{"on": "k", "partitioner": djoin.HashPartitioner(1)}, {}])
def test_upsert_and_compact(tmp_path, small_worker, layout):
    table, changes = tmp_path / "table", tmp_path / "changes"
    changes.mkdir()
    for number in range(16):
        day(number).to_parquet(tmp_path / "day.parquet")
        djoin.write(tmp_path / "day.parquet", table, append=True, **layout)
        day(number + 1, step=2, value=3.0).to_parquet(changes / f"{number}.parquet")
    with small_worker():
        counts = djoin.upsert(table, changes, "k")
        djoin.compact(table)
    assert counts == {"inserted": ROWS // 2, "updated": 15 * ROWS // 2, "deleted": 0}
    assert djoin.read(table).g.sum().compute() == (1 + 15 * 2 + 1.5) * ROWS
