"""The shortcuts for many rows: compiled ranges, work by dictionary entry, and late columns."""

import datetime as dt
import operator
from itertools import product

import dask
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import djoin
from djoin.frame.operators import filter as filters
from djoin.kernels.aggregate import groups
from djoin.kernels.aggregate.groups import groups_by_values
from djoin.plan.scalar import substrings
from djoin.storage.parquet.decoding import chunks
from tests.storage.parquet_files import decode_small_files
from tests.support import rows

TIMES = ["1677-09-22", "2020-01-01", "2020-01-01 00:00:01", "2262-04-11", None]
MOMENTS = [
    *(pd.Timestamp("2020-01-01"), pd.Timestamp("2020-01-01 00:00:00.5"), dt.datetime(2020, 1, 1)),
    *("2020", "2020-01-01 00:00:01", dt.datetime(1, 1, 1), pd.NaT),
]
NUMBERS = [0, -1, 127, 128, -129, 2**53 + 1, 2**63 - 1, 2**63, -(2**63), 0.5, -0.0, np.inf, np.nan]
COLUMNS = {
    "int8": ([-128, -1, 0, 1, 127], NUMBERS),
    "Int32": ([-(2**31), -1, 0, 127, None], NUMBERS),
    "int64": ([-(2**63), 0, 2**53, 2**53 + 1, 2**63 - 1], NUMBERS),
    "float64": ([-np.inf, -0.0, 5e-324, 0.5, 2.0**53, np.inf, np.nan], NUMBERS),
    "datetime64[ns]": (TIMES, MOMENTS),
    "datetime64[s]": (TIMES, MOMENTS),
}
TESTS = [operator.lt, operator.le, operator.eq, operator.ge, operator.gt]


@pytest.fixture(autouse=True)
def shortcuts(monkeypatch):
    decode_small_files(monkeypatch)
    monkeypatch.setattr("djoin.frame.exec.rows.MANY_ROWS", 0)


@pytest.mark.parametrize("dtype", COLUMNS)
def test_a_compiled_range_keeps_what_pandas_keeps(dtype, monkeypatch):
    values, literals = COLUMNS[dtype]
    frame = pd.DataFrame({"k": 0, "n": range(len(values)), "x": pd.array(values, dtype)})
    joined = djoin.join(frame, pd.DataFrame({"k": [0]}))
    low, high = frame.x.dropna().tolist()[1:3]
    cases = [lambda x, f=f, v=v: f(x, v) for f, v in product(TESTS, literals)]
    cases += [lambda x, v=v: operator.lt(v, x) for v in literals[:2]]
    cases += [lambda x, e=e: x.between(low, high, e) for e in ("both", "left", "neither")]
    cases += [lambda x: (x > low) & (x <= high) & (x >= low), lambda x: (x < low) & (x > high)]
    compiled, within = [], filters.rows_within
    monkeypatch.setattr(filters, "rows_within", lambda *x: compiled.append(x) or within(*x))
    # Python compares its own numbers exactly, where pandas would round an integer to a float.
    exact = frame.x.dropna().astype(object if literals is NUMBERS else dtype)
    for number, case in enumerate(cases):
        found = joined[case(joined.x)].n.compute(scheduler="sync")
        assert found.tolist() == exact[case(exact)].index.tolist(), number
    assert len(compiled) > len(cases) / 3


@pytest.mark.parametrize("how", ["inner", "left", "semi", "anti"])
@pytest.mark.parametrize("words", [["a", "b", "", "é"], ["a", "b", None]])
def test_coded_text_is_filtered_and_probed_as_plain_text_is(tmp_path, monkeypatch, how, words):
    rng = np.random.default_rng(0)
    left = pd.DataFrame({"w": rng.choice(np.array(words, object), 900), "n": range(900)})
    left["other"] = rng.choice(["x", "y", "z"], 900)
    left.to_parquet(tmp_path / "left.parquet", row_group_size=400)
    right = pd.DataFrame({"w": ["a", "a", "", "q", None], "m": range(5)})

    def joined():
        found = djoin.join(tmp_path / "left.parquet", right, how=how, broadcast="right")
        with djoin.track() as run:
            return found[found.other != "y"].compute(), run.counters

    found, counters = joined()
    kept, known = left[left.other != "y"], right.dropna()
    if how in ("semi", "anti"):
        expected = kept[kept.w.isin(known.w) == (how == "semi")]
    else:
        expected = kept.merge(known.astype({"m": "Int64"}), how=how)
    assert rows(found) == rows(expected)
    monkeypatch.setattr("djoin.frame.exec.rows.MANY_ROWS", 10**9)
    assert counters == joined()[1]


def test_other_columns_are_decompressed_only_where_rows_pass(tmp_path, monkeypatch):
    rng = np.random.default_rng(0)
    table = pa.table({"k": rng.permutation(80_000), "x": np.arange(80_000) / 2})
    table = table.append_column("text", pa.array(f"row {i}" for i in range(80_000)))
    options = {"use_dictionary": False, "max_rows_per_page": 2000, "row_group_size": 40_000}
    pq.write_table(table, tmp_path / "a.parquet", **options)
    pages, snappy = [], chunks.CODECS["SNAPPY"]
    monkeypatch.setitem(chunks.CODECS, "SNAPPY", lambda *x: pages.extend(x[-1]) or snappy(*x))
    wanted = table.take([5, 6, 70_001]).to_pandas()
    for use_decoder, expected_pages in ((True, 40 + 2 * 2), (False, 0)):
        pages.clear()
        with dask.config.set({"djoin.parquet-decoder": use_decoder}):
            found = djoin.join(tmp_path / "a.parquet", wanted[["k"]]).compute()
        assert rows(found) == rows(wanted)
        assert len(pages) == expected_pages


@pytest.mark.parametrize("seed", range(20))
def test_groups_by_text_that_may_follow_from_a_number(seed):
    rng = np.random.default_rng(seed)
    ids = rng.integers(0, 40, 100).tolist()
    names = [None if i % 7 == 0 else f"name {i}" for i in ids]
    for row in rng.integers(0, 100, seed % 3):
        names[row] = rng.choice(["", None, "other"])
    groups = groups_by_values([pa.array(names, pa.large_string()), pa.array(ids)], 100)
    numbers = {}
    expected = [numbers.setdefault(key, len(numbers)) for key in zip(names, ids, strict=True)]
    assert groups.ids.tolist() == expected


@pytest.mark.parametrize("dtype", [*COLUMNS, "date32[pyarrow]"])
def test_two_columns_are_ordered_as_by_pandas(dtype, monkeypatch):
    days = [dt.date.min, dt.date(1970, 1, 1), dt.date.max, None]
    pairs = list(product(COLUMNS.get(dtype, [days])[0], repeat=2))
    x, y = (pd.array(list(values), dtype) for values in zip(*pairs, strict=True))
    frame = pd.DataFrame({"k": 0, "n": range(len(pairs)), "x": x, "y": y})
    joined = djoin.join(frame, pd.DataFrame({"k": [0]}))
    compiled, below = [], filters.rows_below
    monkeypatch.setattr(filters, "rows_below", lambda *x: compiled.append(x) or below(*x))
    for test in TESTS:
        found = joined[test(joined.x, joined.y)].n.compute(scheduler="sync")
        assert found.tolist() == frame.n[test(frame.x, frame.y).fillna(False)].tolist(), test
    assert len(compiled) == (0 if dtype == "Int32" else 4)


@pytest.mark.parametrize("dtype", ["str", "string"])
def test_a_search_for_words_leaves_what_pandas_finds(monkeypatch, dtype):
    monkeypatch.setattr(substrings, "_FEWEST_ROWS", 0)
    searched, may_hold = [], substrings.may_hold
    monkeypatch.setattr(substrings, "may_hold", lambda *x: searched.append(x) or may_hold(*x))
    rng, words = np.random.default_rng(0), ["red", "Red", "fox", "a.c", "abc", "é", "\n", " "]
    texts = [None if n == 4 else "".join(rng.choice(words, n)) for n in rng.integers(0, 5, 600)]
    frame = pd.DataFrame({"k": 0, "text": pd.array(texts, dtype)})
    with dask.config.set({"dataframe.convert-string": False}):
        joined = djoin.join(frame, pd.DataFrame({"k": [0]}))
    patterns = ["red", "red.*fox", ".*é.*red.*fox", "a.c", "red|fox", "red.*?x", "", "fox?", "none"]
    options = [{}, {"regex": False}, {"case": False}, {"na": True}]
    for pattern, given in product(patterns, options):
        found = joined.assign(has=joined.text.str.contains(pattern, **given)).compute()
        expected = found.text.str.contains(pattern, **given)
        pd.testing.assert_series_equal(found.has, expected, check_names=False)
    assert len(searched) > 10


def test_a_test_of_coded_text_inside_a_call_on_other_columns(tmp_path):
    frame = pd.DataFrame({"k": 0, "day": ["Mon", "Tue", "Sun"] * 300, "n": np.arange(900.0)})
    frame.to_parquet(tmp_path / "days.parquet")
    joined = djoin.join(djoin.read(tmp_path / "days.parquet"), pd.DataFrame({"k": [0]}))
    found, expected = (x.assign(m=x.n.where(x.day == "Sun", -1.0)) for x in (joined, frame))
    assert rows(found.compute()) == rows(expected)


@pytest.mark.parametrize("hashes_collide", [False, True])
@pytest.mark.parametrize("null", [None, "no null"])
def test_many_texts_are_grouped_and_indexed_as_by_pandas(monkeypatch, hashes_collide, null):
    if hashes_collide:
        monkeypatch.setattr(groups, "hashes_of_bytes", lambda offsets, _: np.diff(offsets))
    rng = np.random.default_rng(0)
    texts = np.array([null, "", *(f"é{i}" for i in range(30_000))], object)
    frame = pd.DataFrame(
        {"k": 0, "a": rng.choice(texts, 40_000), "b": rng.choice(texts[:4], 40_000)}
    )
    frame = frame.astype({"a": "str", "b": "str"}).assign(n=range(40_000))
    joined = djoin.join(frame, pd.DataFrame({"k": [0]}))
    found, expected = (x.groupby(["a", "b"], dropna=False).n.sum() for x in (joined, frame))
    assert rows(found.compute().reset_index()) == rows(expected.reset_index())
    assert found.compute().loc[expected.index[5]] == expected.iloc[5]
