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


@pytest.mark.exhaustive
@pytest.mark.parametrize("moments", [20_000_000, 1])
def test_windows_over_one_group_of_20_million_events(small_worker, tmp_path, moments):
    """Each event has a time of its own, or all have the same, which no partition can cut."""
    (tmp_path / "events").mkdir()
    for i in range(20):
        numbers = np.arange(i, 20_000_000, 20)
        events = pd.DataFrame({"t": numbers % moments, "user": 7, "v": numbers})
        events.to_parquet(tmp_path / f"events/{i:02}.parquet")
    labels = pd.DataFrame({"t": np.arange(1, 20_000_000, 6667), "user": 7})
    agg = {name: ("v", name) for name in ("count", "sum", "max")}
    with small_worker(workers=2):
        window = {"short": 1000, "all": 10**9}
        found = djoin.join_window(
            labels, tmp_path / "events", "t", by="user", window=window, agg=agg
        )
        found = found.compute().sort_values("t")
    before = labels.t if moments > 1 else pd.Series(20_000_000, labels.index)
    assert found.count_all.tolist() == before.tolist()
    assert found.sum_all.tolist() == (before * (before - 1) // 2).tolist()
    assert found.max_all.tolist() == (before - 1).tolist()
    recent = before.clip(upper=1000) if moments > 1 else before * (labels.t <= 1000)
    assert found.count_short.tolist() == recent.tolist()
