"""A bag joined to a table."""

import datetime as dt
from collections import Counter

import dask
import dask.bag as db
import dask.dataframe as dd
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import djoin

USERS = pd.DataFrame(
    {
        "user": pd.array([1, 2, 2, None, 2**60 + 1], "Int64"),
        "name": ["Ada", None, "Ben", "Cy", "Di"],
        "score": [0.5, 1.5, float("nan"), 2.5, 3.5],
    }
)
ROWS = pa.Table.from_pandas(USERS).to_pylist()
LINES = [{"id": id_} for id_ in (1, 1.0, 2, 3, None, 2**60, 2**60 + 1)]


@pytest.fixture(autouse=True)
def on_threads():
    with dask.config.set(scheduler="threads"):
        yield


def outer_pairs():
    pairs = [(x, y) for x in LINES for y in ROWS if x["id"] == y["user"] is not None]
    pairs += [(x, None) for x in LINES if not any(x is own for own, _ in pairs)]
    return pairs + [(None, y) for y in ROWS if not any(y is own for _, own in pairs)]


def table_of(kind, folder):
    if kind in ("csv", "parquet"):
        getattr(USERS, f"to_{kind}")(path := folder / f"users.{kind}", index=False)
        return str(path) if kind == "csv" else path
    makers = {"dask": lambda x: dd.from_pandas(x, npartitions=2), "polars": pl.from_pandas}
    makers |= {"arrow": pa.Table.from_pandas, "index": lambda x: x.set_index("user")}
    return makers.get(kind, lambda x: x)(USERS)


@pytest.mark.parametrize("kind", ["pandas", "dask", "arrow", "polars", "index", "csv", "parquet"])
@pytest.mark.parametrize("strategy", ["auto", "shuffle"])
def test_each_row_is_a_dict_with_none_for_null(tmp_path, kind, strategy):
    lines, table = db.from_sequence(LINES, npartitions=3), table_of(kind, tmp_path)
    options = {"how": "outer", "strategy": strategy}
    pairs = djoin.join(lines, table, left_on="id", right_on="user", **options)
    assert Counter(map(repr, pairs.compute())) == Counter(map(repr, outer_pairs()))
    assert djoin.explain(pairs).strategy == ("broadcast" if strategy == "auto" else "shuffle")
    swapped = djoin.join(table, lines, left_on="user", right_on="id", **options)
    assert Counter(repr((x, y)) for y, x in swapped.compute()) == Counter(map(repr, outer_pairs()))


@pytest.mark.parametrize("where", ["threads", "cluster"])
def test_a_table_that_is_too_large_is_shuffled(tmp_path, where, request):
    if where == "cluster":
        request.getfixturevalue("client")
    pd.DataFrame({"user": range(30_000), "age": 1}).to_parquet(tmp_path / "users.parquet")
    adults = djoin.join(tmp_path / "users.parquet", pd.DataFrame({"age": [1]}), strategy="shuffle")
    lines = db.range(40_000, npartitions=4).map(lambda i: (i, "view"))
    with dask.config.set({"djoin.broadcast-fraction": 1e-4}):
        pairs = djoin.join(lines, adults, left_on=0, right_on="user")
    assert djoin.explain(pairs).strategy == "shuffle"
    assert pairs.map(lambda pair: pair[1]["age"]).sum().compute() == 30_000


def test_values_are_pythons_own():
    row = {"k": 1, "day": dt.date(2026, 1, 2), "at": dt.datetime(2026, 1, 2, 3), "tags": ["a"]}
    table = pd.DataFrame([row]).assign(kind=pd.Categorical(["x"]))
    ((_, found),) = djoin.join(db.from_sequence([{"k": 1}]), table, "k").compute()
    assert found == {**row, "kind": "x"}
    assert type(found["k"]) is int


def test_a_column_that_the_table_lacks():
    with pytest.raises(
        djoin.InputError, match="right side has no column 'id'. Its columns are 'user'"
    ):
        djoin.join(db.from_sequence(LINES), USERS, "id")
