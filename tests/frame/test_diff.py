"""``diff`` against DuckDB's full join."""

from collections import Counter
from decimal import Decimal

import dask
import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import djoin
from tests.support import cut, in_turns, rows


def versions(seed):
    rng = np.random.default_rng(seed)
    size = rng.choice([1, 10, 200])

    def table():
        def holes(values, dtype):
            return pd.Series(values, dtype=dtype).mask(rng.random(size) < 0.2)

        return pd.DataFrame(
            {
                "k": pd.array([None, *range(1, size)], "Int64"),
                "n": holes(rng.integers(0, 4, size), "Int32"),
                "x": holes(rng.integers(0, 4, size) / 2, float),
                "s": holes(rng.choice(["", "a"], size), "str"),
                "t": holes(rng.integers(0, 2, size), "datetime64[s]"),
            }
        )

    old = table()
    new = old.mask(rng.random(old.shape) < 0.2, table()).astype(
        {"n": "Int64", "t": "datetime64[ms]"}
    )
    return rng, *(x.sample(frac=0.9, random_state=rng) for x in (old, new))


def by_duckdb(old, new, tolerance):
    connection = duckdb.connect()
    (
        connection.register("o", pa.table(old.assign(here=1))),
        connection.register("w", pa.table(new.assign(here=1))),
    )
    differs = [
        f"coalesce(abs(o.{x} - w.{x}) > {tolerance}, o.{x} is distinct from w.{x})" for x in "nx"
    ]
    differs += [f"o.{x} is distinct from w.{x}" for x in ("s", "t", "here")]
    query = f"""select coalesce(o.k, w.k),
        case when o.here is null then 'added' when w.here is null then 'removed' else 'changed' end,
        {", ".join(f"o.{x}, w.{x}" for x in "nxst")}
        from o full join w on o.k is not distinct from w.k where {" or ".join(differs)}"""
    return Counter(connection.sql(query).fetchall())


@pytest.mark.parametrize(
    ("seed", "layout"), in_turns(8, range(16), ["none", "shuffle", "buckets", "sorted"])
)
def test_against_duckdb(tmp_path, seed, layout):
    (rng, old, new), tolerance = versions(seed), [0, 0.5, 1][seed % 3]
    inputs = [cut(old, 3, rng), cut(new, 4, rng)]
    for i, count in enumerate((2, 4) if layout in ("buckets", "sorted") else ()):
        options = {"partitioner": djoin.HashPartitioner(count), "sort": layout == "sorted"}
        djoin.write(inputs[i], tmp_path / str(i), on="k", **options)
        inputs[i] = tmp_path / str(i)
    with dask.config.set({"djoin.broadcast-fraction": 0} if layout == "shuffle" else {}):
        result = djoin.diff(*(inputs if layout != "none" else (old, new)), "k", tolerance=tolerance)
    with djoin.track() as run:
        assert rows(result) == by_duckdb(old, new, tolerance)
    assert list(result.columns[:4]) == ["k", "change", "n_old", "n_new"]
    assert layout in ("none", "shuffle") or run.counters["join"]["shuffled_rows"] == 0


def test_on_worker_processes(client):
    _, old, new = versions(0)
    result = djoin.diff(cut(old, 3), cut(new, 2), ["k"])
    expected = Counter(row[1] for row in by_duckdb(old, new, 0))
    assert result.groupby("change", observed=True).size().compute().to_dict() == expected


@pytest.mark.parametrize(
    ("old", "new", "tolerance"),
    [
        ([2**53, 2**53 + 1], [2.0**53, 2.0**53], 0),
        ([-(2**63), -(2**63)], [-(2**63) + 1, 2**63 - 1], 1),
        ([0.0, np.inf], [-0.0, -np.inf], 5),
        ([Decimal("1.10"), Decimal("1.10")], [Decimal("1.2"), Decimal("1.21")], 0.1),
        ([True, True], [True, False], 1),
        (pd.Categorical(["a", "b"]), pd.Categorical(["a", "c"]), 0),
        ([{"a": [np.nan]}, {"a": [1]}], [{"a": [None]}, {"a": [1, 2]}], 0),
        (pd.array([[1], [2]], pd.ArrowDtype(pa.list_(pa.int8()))), [np.array([1]), None], 0),
        ([np.nan, np.nan], [None, "text"], 0),
    ],
)
def test_only_the_second_value_differs(old, new, tolerance):
    old, new = (pd.DataFrame({"v": x}).rename_axis("k") for x in (old, new))
    assert rows(djoin.diff(old, new, "k", tolerance=tolerance), "k", "change") == {
        (1, "changed"): 1
    }


def test_a_text_file_against_parquet(tmp_path):
    old = pd.DataFrame(
        {"id": ["007", "7"], "n": [1, 2], "at": pd.to_datetime(["2026-01-01"] * 2), "more": 0}
    )
    old.to_parquet(tmp_path / "old.parquet")
    (tmp_path / "new.csv").write_text("ID,n,at\n007,1.0,2026-01-01\n7,2.5,2026-01-01\n")
    paths = tmp_path / "old.parquet", tmp_path / "new.csv"
    assert rows(djoin.diff(*paths, "id"), "id", "n_old", "n_new") == {("7", 2, 2.5): 1}
    assert (
        len(djoin.diff(*paths, "id", columns=["at"]))
        == len(djoin.diff(*paths, "id", columns=[]))
        == 0
    )


@pytest.mark.parametrize("key", [1, None])
@pytest.mark.parametrize("parts", [1, 3])
def test_a_repeated_key(key, parts):
    once = pd.DataFrame({"k": pd.array([key, 2, 3], "Int64")})
    twice = cut(pd.concat([once, once[:1]]), parts)
    for age, inputs in (("old", (twice, once)), ("new", (cut(once, 2), twice))):
        with pytest.raises(djoin.ValidationError, match=f"repeat in the {age} rows: (1|null)"):
            djoin.diff(*inputs, "k").compute()


def test_bad_arguments():
    frame = pd.DataFrame({"k": [1], "change": [2]})
    with pytest.raises(djoin.KeyTypeError, match="'change' is number on the old side and text"):
        djoin.diff(frame, frame.astype({"change": str}), "k")
    with pytest.raises(djoin.InputError, match="The new side has no column 'change'"):
        djoin.diff(frame, frame[["k"]], "k", columns="change")
    with pytest.raises(djoin.InputError, match="more than one column 'change'"):
        djoin.diff(frame, frame, "change")
    with pytest.raises(djoin.InputError, match="tolerance must be"):
        djoin.diff(frame, frame, "k", tolerance=-1)


def test_a_header_in_another_case_does_not_pass_for_no_change(tmp_path):
    (tmp_path / "old.csv").write_text("id,price\n1,5\n")
    (tmp_path / "new.csv").write_text("ID,PRICE\n1,6\n")
    files = tmp_path / "old.csv", tmp_path / "new.csv"
    with pytest.raises(djoin.InputError, match="'price' and the new side 'PRICE'.*columns="):
        djoin.diff(*files, on="id")
    found = djoin.diff(*files, on="id", columns=["price"]).compute()
    assert found.to_numpy().tolist() == [[1, "changed", 5, 6]]


def test_a_map_has_no_order():
    def table(*maps):
        type_ = pa.map_(pa.string(), pa.int8())
        nested = pa.array([[{"m": x}] for x in maps], pa.list_(pa.struct({"m": type_})))
        return pa.table({"id": range(len(maps)), "m": pa.array(maps, type_), "nested": nested})

    a, b = ("a", 1), ("b", 2)
    old, new = table([a, b], [a, b], [a, ("b", None)]), table([b, a], [a, ("b", 3)], [a])
    for columns in ("m", "nested"):
        assert sorted(djoin.diff(old, new, "id", columns=columns).id.compute()) == [1, 2]


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ('{"x": 1}', '{"x": 1, "y": 2}'),
        ('[{"x": 1}]', '[{"y": {"z": 2}, "x": 1}]'),
        ('{"x": 1}', '{"x": 1.5}'),
        ('{"x": 1}', '{"x": "one"}'),
        ('{"x": null}', '{"x": [1]}'),
        ("[1]", '["one"]'),
        ("1", '"one"'),
        ("1.50", '"one"'),
        ("true", "7"),
        ('{"x":1,  "y":2}', "7"),
    ],
)
def test_a_json_line_is_unchanged_whatever_another_gains(tmp_path, before, after):
    for name, value in (("old", before), ("new", after)):
        lines = f'{{"id": 1, "v": {before}}}\n{{"id": 2, "v": {value}}}\n'
        (tmp_path / f"{name}.jsonl").write_text(lines)
    for names in (("old", "new"), ("new", "old")):
        changes = djoin.diff(*(tmp_path / f"{name}.jsonl" for name in names), "id")
        assert changes.id.compute().tolist() == [2]


def test_a_column_that_may_have_been_renamed():
    old = pd.DataFrame({"id": [1], "qty": 1, "price": 5})
    new = pd.DataFrame({"id": [1], "qty": 1, "cost": 6})
    with pytest.raises(djoin.InputError, match="'price' and the new side 'cost'.*columns="):
        djoin.diff(old, new, "id")
    assert len(djoin.diff(old, new, "id", columns="qty")) == 0
    assert len(djoin.diff(old, new.rename(columns={"cost": "price"}), "id")) == 1


@pytest.mark.parametrize("step", [lambda frame: frame, lambda frame: frame.persist()])
@pytest.mark.parametrize(
    ("stray", "options"), [("-", {"nulls": ["-"]}), ('"1,000.00"', {"thousands": ","})]
)
def test_a_tolerance_is_never_ignored_for_text(tmp_path, step, stray, options):
    def changes(**options):
        paths = tmp_path / "old.csv", tmp_path / "new.csv"
        for path, price in zip(paths, ("5.02", "5.03"), strict=True):
            path.write_text(f"id,price\n1,{price}\n2,{stray}\n3,7\n")
        sides = (step(djoin.read(path, **options)) for path in paths)
        return djoin.diff(*sides, "id", tolerance=0.01).id.compute().tolist()

    with pytest.raises(djoin.InputError, match=f"'price' is text.*{next(iter(options))}="):
        changes()
    assert changes(**options) == []


def test_a_tolerance_leaves_alone_what_is_said_to_be_text(tmp_path):
    for name, code in (("old", "1.1"), ("new", "1.10")):
        (tmp_path / f"{name}.csv").write_text(f"id,code\n1,{code}\n2,-\n")
    sides = (djoin.read(tmp_path / f"{x}.csv", dtype={"code": "str"}) for x in ("old", "new"))
    assert djoin.diff(*sides, "id", tolerance=1).id.compute().tolist() == [1]
