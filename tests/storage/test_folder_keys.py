"""A ``key=value`` folder's column takes the other side's type, in every format."""

import datetime as dt
from collections import Counter

import pandas as pd
import pytest

import djoin
from tests.storage.test_text_rules import advice
from tests.support import keyed, parquet_reads, rows

WRITERS = {
    "parquet": lambda frame, path: frame.to_parquet(path),
    "feather": lambda frame, path: frame.to_feather(path),
    "orc": lambda frame, path: frame.to_orc(path),
    "csv": lambda frame, path: frame.to_csv(path, index=False),
    "jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True),
}
DAYS = [dt.date(2026, 12, day) for day in (1, 2, 10)]
DATE = "date32[pyarrow]"


@pytest.fixture(params=WRITERS)
def folders(request, tmp_path):
    def folders(values):
        for v, value in enumerate(values):
            (folder := tmp_path / "t" / f"k={value}").mkdir(parents=True)
            WRITERS[request.param](pd.DataFrame({"v": [v]}), folder / f"0.{request.param}")
        return tmp_path / "t"

    return folders


@pytest.mark.parametrize("dtype", [DATE, "datetime64[ns]"])
def test_days_against_a_typed_key(folders, dtype):
    path, other = folders([*DAYS, "__HIVE_DEFAULT_PARTITION__"]), keyed(DAYS[1:], dtype=dtype)
    for strategy in ("auto", "shuffle"):
        found = djoin.join(path, other, "k", strategy=strategy)
        assert found.k.dtype == other.k.dtype
        assert rows(found, "v") == Counter([(1,), (2,)])
    found = djoin.join(path, other, "k", how="left")
    assert rows(found[found.k > other.k.compute()[0]], "v") == Counter([(2,)])


def test_the_joins_by_time_and_a_diff(folders, client):
    path = folders(DAYS)
    points = keyed([dt.date(2026, 12, 9)], dtype=DATE)
    assert rows(djoin.join_asof(points, path, "k"), "v") == Counter([(1,)])
    spans = pd.DataFrame({"a": [DAYS[1]], "b": [DAYS[2]]}, dtype=DATE)
    assert rows(djoin.join_between(path, spans, "k", start="a", end="b"), "v") == Counter([(1,)])
    found = djoin.diff(path, keyed(DAYS, dtype=DATE, v=[0, 1, 5]), "k")
    assert rows(found, "k", "change") == Counter([(DAYS[2], "changed")])


@pytest.mark.parametrize(
    ("values", "other"),
    [
        (["01", "10"], keyed([1])),
        (["31.12.2026", "30.12.2026"], keyed([dt.date(2026, 12, 31)], dtype=DATE)),
    ],
    ids=["a leading zero", "another spelling"],
)
def test_a_value_that_needs_an_option(folders, values, other):
    path = folders(values)
    options, _ = advice(lambda: djoin.join(path, other, "k").compute())
    assert rows(djoin.join(djoin.read(path, **options[0]), other, "k"), "v") == Counter([(0,)])


def test_integers_against_text_and_against_narrower_integers(folders):
    path = folders([9, 10])
    assert rows(djoin.join(path, keyed(["10"]), "k")) == Counter([(1, "10")])
    assert rows(djoin.join(path, keyed([10], dtype="int8"), "k")) == Counter([(1, 10)])


@pytest.mark.parametrize("folders", ["parquet"], indirect=True)
def test_folders_of_other_days_are_not_read(folders, monkeypatch):
    found = djoin.join(folders(DAYS), keyed(DAYS, dtype=DATE), "k")
    reads = parquet_reads(monkeypatch)
    assert rows(found[found.k == DAYS[2]], "v") == Counter([(2,)])
    assert len(reads) == 1


@pytest.mark.parametrize("folders", ["parquet"], indirect=True)
def test_a_merge_join_goes_by_the_values_order(folders):
    found = djoin.join(folders([9, 10]), keyed(["10", "9"]), "k", strategy="merge")
    assert rows(found) == Counter([(0, "9"), (1, "10")])
