"""More groups than a worker of 800 MiB holds are totalled, sorted and written on it."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import djoin

FILES, ROWS = 24, 1_000_000
GROUPS = FILES * ROWS
RATES = pd.DataFrame({"kind": range(4), "rate": [1, 2, 3, 4]})


@pytest.fixture(scope="module")
def events(tmp_path_factory):
    """Each ``id`` has one row. ``hot`` is -1 in 14M rows, and the id in the other 10M."""
    folder = tmp_path_factory.mktemp("events")
    for i in range(FILES):
        numbers = np.arange(ROWS) * FILES + i
        ids = numbers * 1_000_003 % 2**40
        hot = np.where(np.arange(ROWS) % 12 < 7, -1, ids)
        table = pa.table({"id": ids, "hot": hot, "kind": numbers % 4})
        pq.write_table(table, folder / f"{i:02}.parquet")
    return folder


def totals(events, key, **options):
    return djoin.join(events, RATES, "kind").groupby(key).rate.sum(**options)


def test_24_million_groups(small_worker, events):
    with small_worker():
        found = totals(events, "id").to_frame().groupby("rate").size().compute()
    assert found.to_dict() == dict.fromkeys(RATES.rate, GROUPS // 4)


def test_10_million_groups_and_a_hot_key(small_worker, events):
    hot_rows = FILES * int((np.arange(ROWS) % 12 < 7).sum())
    with small_worker():
        found = totals(events, "hot").reset_index()
        assert len(found) == GROUPS - hot_rows + 1
        assert found.nlargest(1, "rate").compute().to_numpy().tolist() == [[-1, hot_rows * 2.5]]


@pytest.mark.exhaustive
def test_the_groups_come_in_partitions_that_fit(small_worker, events):
    with small_worker():
        found = totals(events, "id")
        lengths = found.map_partitions(len).compute()
    assert len(lengths) == found.npartitions > 1
    assert lengths.sum() == GROUPS


@pytest.mark.exhaustive
def test_groups_that_no_estimate_foresaw(small_worker, events, monkeypatch):
    monkeypatch.setattr("djoin.plan.estimates.ColumnStats.distinct", 10)
    with small_worker():
        assert totals(events, "id").max().compute() == 4
        with pytest.raises(djoin.LimitError, match="split_out="):
            totals(events, "id").map_partitions(len).compute()
        assert totals(events, "id", split_out=16).map_partitions(len).sum().compute() == GROUPS


@pytest.mark.exhaustive
def test_distinct_rows_sorted_and_written(small_worker, events, tmp_path):
    with small_worker():
        ids = djoin.join(events, RATES, "kind")[["id", "rate"]].drop_duplicates()
        djoin.write(ids.sort_values("id"), tmp_path / "out")
    written = djoin.read(tmp_path / "out").id.compute()
    assert len(written) == GROUPS
    assert written.is_monotonic_increasing
