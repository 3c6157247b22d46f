"""A float beside a decimal means the number that it prints as, wherever the two meet."""

import json
import shutil
from collections import Counter
from decimal import Decimal
from pathlib import Path

import dask
import dask.bag as db
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import djoin
from tests.support import HOWS, STRATEGIES, cut, expected_pairs, in_turns, join_by, partitions, rows

MONEY = pd.ArrowDtype(pa.decimal128(15, 2))
PRICES = [Decimal(cents).scaleb(-2) for cents in range(1, 2001)]
RELEASED = Path(__file__).parent / "float-boundaries"


def ledger(dtype=MONEY, prices=PRICES):
    return pd.DataFrame({"k": pd.Series(prices, dtype=dtype), "r": range(len(prices))})


def bank(dtype="float64", prices=PRICES):
    return pd.DataFrame({"k": pd.Series(map(float, prices), dtype=dtype), "l": range(len(prices))})


def all_match(result):
    return rows(result, "l", "r") == Counter((i, i) for i in range(len(PRICES)))


@pytest.mark.parametrize(
    ("types", "strategy", "how"),
    in_turns(
        6,
        [("float64", MONEY), ("float32", MONEY), ("Float64", object), (object, MONEY)],
        STRATEGIES,
        HOWS,
    ),
)
def test_keys(eager_routes, types, strategy, how):
    ours, theirs = [*PRICES[400:440], Decimal("4.351")], [*PRICES[420:460], PRICES[434]]
    left, right = cut(bank(types[0], ours), 3), cut(ledger(types[1], theirs), 2)
    if (types[0], strategy) == ("float32", "aligned"):
        with pytest.raises(djoin.PlanError, match="aligned"):
            join_by(strategy, left, right, how=how)
        return
    result = join_by(strategy, left, right, how=how)
    expected = expected_pairs([(x,) for x in ours], [(x,) for x in theirs], how)
    if how in ("semi", "anti"):
        assert rows(result, "l") == Counter((i,) for i, _ in expected)
    else:
        assert rows(result, "l", "r") == expected


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_a_shuffle_on_worker_processes(client, dtype):
    assert all_match(djoin.join(cut(bank(dtype), 3), cut(ledger(), 4), "k", strategy="shuffle"))


def test_whole_floats_stay_exact():
    wide = pd.ArrowDtype(pa.decimal128(38, 0))
    decimals = ledger(wide, [Decimal(2**63), Decimal(repr(2.0**63))])
    assert rows(djoin.join(bank(prices=[2**63]), decimals, "k"), "r") == {(0,): 1}


def test_float32_against_decimal_objects_names_a_cast_that_works():
    with pytest.raises(djoin.KeyTypeError, match=r"float32 meets Decimal.*decimal128\(38, scale\)"):
        djoin.join(bank("float32"), ledger(object), "k").compute()
    cast = ledger(object).astype({"k": pd.ArrowDtype(pa.decimal128(38, 2))})
    assert all_match(djoin.join(bank("float32"), cast, "k"))


@pytest.mark.parametrize(
    "step",
    [
        lambda f: f,
        lambda f: f.assign(note="x"),
        lambda f: f.rename(columns={"l": "m"}).rename(columns={"m": "l"}),
        lambda f: f.dropna(),
        lambda f: f.persist(),
    ],
)
def test_a_csv_files_amounts_after_any_step(tmp_path, step):
    (tmp_path / "bank.csv").write_text(
        "k,l\n" + "".join(f"{x},{i}\n" for i, x in enumerate(PRICES))
    )
    assert all_match(djoin.join(step(djoin.read(tmp_path / "bank.csv")), ledger(), "k"))


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_diagnose_finds_the_same_matches(dtype):
    found = djoin.diagnose(cut(bank(dtype), 3), cut(ledger(), 3), "k")
    assert (found.left.unmatched_rows, found.right.unmatched_rows) == (0, 0)


def test_bags_keep_pythons_equality():

    sides = (db.from_sequence([x, y], 1) for x, y in ((0.1, 0.5), (Decimal("0.1"), Decimal("0.5"))))
    pairs = djoin.join(*sides, on=lambda x: x).compute(scheduler="sync")
    assert pairs == [(0.5, Decimal("0.5"))]


CUTS = [Decimal(x) for x in ("0.1", "4.35", "7.7", "19.99")]
LAYOUTS = {
    "hash": djoin.HashPartitioner(4),
    "floats": djoin.RangePartitioner(map(float, CUTS)),
    "decimals": djoin.RangePartitioner(CUTS),
}


@pytest.mark.parametrize(
    ("ours", "theirs", "sort", "dtype"),
    in_turns(2, LAYOUTS, LAYOUTS, [False, True], ["float64", "float32"]),
)
@pytest.mark.slow
def test_stored_layouts_stay_true(tmp_path, ours, theirs, sort, dtype):
    for name, frame, layout in (("l", bank(dtype), ours), ("r", ledger(), theirs)):
        djoin.write(frame[::2], tmp_path / name, on="k", partitioner=LAYOUTS[layout], sort=sort)
        djoin.write(frame[1::2], tmp_path / name, append=True, partitioner=LAYOUTS[layout])
    result = djoin.join(tmp_path / "l", tmp_path / "r", "k")
    if dtype == "float64" and (ours == "hash") == (theirs == "hash"):
        assert djoin.explain(result).strategy in ("aligned", "merge")
    assert all_match(result)
    # The result's own layout must hold for the next join.
    assert len(djoin.join(result, tmp_path / "l", "k", how="semi")) == len(PRICES)
    assert len(djoin.join(result, tmp_path / "r", "k", how="semi")) == len(PRICES)


@pytest.mark.parametrize("name", ["decimal-keys", "float-keys"])
def test_a_dataset_whose_ranges_were_cut_by_the_bits_of_a_float(tmp_path, name):
    """Release 0.1 put Decimal('0.1') before the boundary 0.1, and 4.35 before Decimal('4.35')."""
    path = shutil.copytree(RELEASED / name, tmp_path / name)
    kinds = {
        x[0][0] for x in json.loads((path / "_djoin.json").read_text())["partitioner"]["boundaries"]
    }
    assert kinds == {"float" if name == "decimal-keys" else "decimal"}
    stored = djoin.read(path).compute()
    for _ in range(2):  # The first commit restates the boundaries.
        assert djoin.upsert(path, stored.assign(v=stored.v + 1), on="k")["updated"] == len(CUTS)
        assert len(djoin.join(path, path, "k", strategy="aligned")) == len(CUTS)
        assert len(djoin.join(path, bank(prices=CUTS), "k", strategy="merge")) == len(CUTS)


def test_a_merge_of_sorted_parquet_files(tmp_path):
    for name, frame, size in (("l", bank(), 70), ("r", ledger(), 110)):
        pq.write_table(pa.table(frame), tmp_path / f"{name}.parquet", row_group_size=size)
    with dask.config.set({"djoin.partition-size": "2 kB"}):
        result = djoin.join(tmp_path / "l.parquet", tmp_path / "r.parquet", "k", strategy="merge")
        assert len(partitions(result)) > 1
        assert all_match(result)


def test_a_custom_partitioner_never_parts_equal_keys():
    by_cents = djoin.CustomPartitioner(lambda k: int(k * 100) % 3, 3)
    left, right = (djoin.partition(x, "k", by_cents) for x in (bank(), ledger()))
    assert all_match(djoin.join(left, right, "k"))
    with pytest.raises(djoin.PlanError, match="HashPartitioner or a RangePartitioner"):
        djoin.join(left, right, "k", partitioner=by_cents)
    for partitioner in LAYOUTS.values():
        assert all_match(djoin.join(left, right, "k", partitioner=partitioner))


@pytest.mark.parametrize("dtype", [MONEY, object])
def test_a_condition(dtype):
    left, right = ledger(dtype).rename(columns={"k": "p"}), bank().rename(columns={"k": "x"})
    for condition in ("p == x", "p <= x <= p", "p - x == 0", "p * 3 == x + p + p"):
        assert all_match(djoin.join(left, right, left_on="r", right_on="l", condition=condition))
    for price in PRICES[430:440]:
        limit = float(price)  # noqa: F841
        for condition in (f"p <= {price}", "p <= @limit"):
            found = djoin.join(left, right, left_on="r", right_on="l", condition=condition)
            assert len(found) == price * 100


@pytest.mark.parametrize("source", ["read", "read_parquet", "pandas", "objects", "persisted"])
def test_a_filter(tmp_path, source):
    prices = PRICES[::7]
    pq.write_table(
        pa.table(ledger(prices=prices)), path := tmp_path / "p.parquet", row_group_size=1
    )
    left = {
        "read": lambda: djoin.read(path),
        "read_parquet": lambda: dd.read_parquet(path, dtype_backend="pyarrow"),
        "pandas": lambda: ledger(prices=prices),
        "objects": lambda: ledger(object, prices),
        "persisted": lambda: djoin.read(path).persist(),
    }[source]()
    joined = djoin.join(
        left, bank(prices=prices).rename(columns={"k": "x"}), left_on="r", right_on="l"
    )
    assert len(joined[joined.k == joined.x]) == len(prices)
    assert len(joined[joined.k.isin(list(map(float, prices)))]) == len(prices)
    assert joined.assign(same=joined.x.ge(joined.k)).same.sum().compute() == len(prices)
    for at in range(3, len(prices), 23):
        price = float(prices[at])
        assert len(joined[joined.k <= price]) == at + 1
        assert len(joined[joined.x >= prices[at]]) == len(prices) - at
        assert len(joined[joined.k.between(price, price)]) == 1


def test_a_filter_below_a_join(tmp_path):
    pq.write_table(pa.table(ledger()), path := tmp_path / "p.parquet", row_group_size=5)
    for read in (djoin.read(path), dd.read_parquet(path, dtype_backend="pyarrow")):
        for price in PRICES[430:440]:
            found = djoin.join(read[read.k == float(price)], bank(), "k")
            assert rows(found, "k") == {(price,): 1}


@pytest.mark.parametrize(
    ("ours", "theirs", "tolerance", "strategy"),
    [
        (MONEY, MONEY, 0.7, "broadcast"),
        (MONEY, "float64", 0.7, "shuffle"),
        ("float32", MONEY, 0.7, "merge"),
        ("float64", object, 0.7, "merge"),
        ("float64", "float64", Decimal("0.7"), "broadcast"),
    ],
)
def test_an_as_of_tolerance(ours, theirs, tolerance, strategy):
    def side(dtype, prices):
        is_decimal = dtype in (MONEY, object)
        frame = (ledger if is_decimal else bank)(dtype, prices)
        return cut(frame.set_axis(["k", "g"], axis=1), 3)

    for gap, matched in (("0.7", len(PRICES)), ("0.71", 0), ("0", len(PRICES))):
        left = side(ours, [price + Decimal(gap) for price in PRICES])
        right = side(theirs, PRICES).assign(found=1)
        result = djoin.join_asof(left, right, "k", by="g", tolerance=tolerance, strategy=strategy)
        assert result.found.count().compute() == matched


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_the_ends_of_intervals(dtype):
    bands = ledger().assign(top=lambda f: f.k.shift(-1)).rename(columns={"k": "bottom"})
    assert all_match(djoin.join_between(bank(dtype), bands, "k", start="bottom", end="top"))


@pytest.mark.parametrize("old", ["float64", "float32", MONEY, object])
@pytest.mark.parametrize("new", ["float64", MONEY])
def test_a_diff(old, new):
    def side(dtype, gap):
        prices = [price + Decimal(gap) for price in PRICES]
        return (ledger if dtype in (MONEY, object) else bank)(dtype, prices).set_axis(
            ["p", "id"], axis=1
        )

    if (old, new) != ("float32", "float64"):  # With no decimal, those are two different numbers.
        assert len(djoin.diff(side(old, 0), side(new, 0), "id")) == 0
    assert len(djoin.diff(side(old, 0), side(new, "0.01"), "id", tolerance=0.01)) == 0
    assert len(djoin.diff(side(old, 0), side(new, "0.01"), "id", tolerance=np.float32(0.01))) == 0
    assert len(djoin.diff(side(old, 0), side(new, "0.01"), "id", tolerance=0.0099)) == len(PRICES)
