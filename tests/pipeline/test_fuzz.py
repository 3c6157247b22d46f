"""Random pipelines give the values and dtypes of an oracle, however they are computed."""

from collections import Counter
from contextlib import ExitStack

import dask
import numpy as np
import pandas as pd
import pytest

import djoin
from djoin.compat.fixes.scope import holds_djoin
from tests.pipeline.fuzzer import Fuzzer, plain, stored_tables
from tests.storage.parquet_files import decode_small_files

pytestmark = pytest.mark.filterwarnings("error:Insufficient elements", "error:Boolean Series")

SETTINGS = [
    {},
    {},
    {"djoin.partition-size": "2kB"},
    {"djoin.broadcast-fraction": 0},
    {"djoin.broadcast-fraction": 0, "djoin.partition-size": "2kB"},
]


@pytest.fixture(scope="module")
def tables(tmp_path_factory):
    return stored_tables(tmp_path_factory.mktemp("tables"), np.random.default_rng(0))


def as_frame(found):
    frame = found.to_frame("value") if found.ndim == 1 else found
    return frame.reset_index() if any(frame.index.names) else frame


def rounded(value):
    """A fraction without its last digits, which follow the order of a sum.

    It is first moved off the powers of two, where those digits would decide the rounding.
    """
    if not isinstance(value, float):
        return value
    return near if (near := round(value, 7)).is_integer() else float(f"{value * 1.0137:.9g}")


def rows_of(found):
    return Counter(
        tuple(rounded(plain(x)) for x in row) for row in as_frame(found).itertuples(False)
    )


def assert_same_dtypes(found, expected):
    assert list(found.dtypes.items()) == list(expected.dtypes.items())


def assert_same(found, expected):
    assert rows_of(found) == rows_of(expected)
    assert_same_dtypes(as_frame(found), as_frame(expected))


def by_compute(lazy, expected, fuzzer):
    assert_same(lazy.compute(), expected)


def by_len(lazy, expected, fuzzer):
    assert len(lazy) == len(expected)


def by_head(lazy, expected, fuzzer):
    assert_same(lazy.head(len(expected) + 1, npartitions=-1), expected)
    first = lazy.partitions[0].compute()
    count = min(2, len(first))
    assert len(found := lazy.head(count)) == count
    assert rows_of(found) <= rows_of(first)


def check_top(found, best, keys, everything):
    """The keys are pandas' and in its order. Of rows that tie, any may be taken."""
    for label in keys:
        ours, theirs = ([rounded(plain(x)) for x in f[label]] for f in (found, best))
        assert ours == theirs
    assert rows_of(found) <= rows_of(everything)
    assert_same_dtypes(found, best)


def as_rows(lazy, expected):
    """A result with its groups' keys as columns."""
    frames = [x.to_frame("value") if x.ndim == 1 else x for x in (lazy, expected)]
    return [x.reset_index() for x in frames] if any(expected.index.names) else frames


def by_sort_and_head(lazy, expected, fuzzer):
    lazy, expected = as_rows(lazy, expected)
    keys = list(dict.fromkeys(fuzzer.pick(list(expected)) for _ in range(fuzzer.pick([1, 2, 3]))))
    options = {
        "ascending": fuzzer.pick([True, False, [bool(fuzzer.chance(0.5)) for _ in keys]]),
        "na_position": fuzzer.pick(["first", "last"]),
        "ignore_index": bool(fuzzer.chance(0.2)),
    }
    count = fuzzer.pick([1, 5, len(expected) * 2 // 3, len(expected) + 1])
    end, label = fuzzer.pick(["head", "head", "tail"]), fuzzer.pick(list(expected))
    between = fuzzer.pick(
        [
            lambda f: f,
            lambda f: f,
            lambda f: f[list(dict.fromkeys([label, *keys]))],
            lambda f: f.assign(known=f[label].notnull()).reset_index(drop=True),
            lambda f: f.dropna(subset=[label]),
        ]
    )
    found, ordered = (between(x.sort_values(keys, **options)) for x in (lazy, expected))
    check_top(getattr(found, end)(count), getattr(ordered, end)(count), keys, ordered)


def by_nlargest(lazy, expected, fuzzer):
    lazy, expected = as_rows(lazy, expected)
    if not (numbers := list(expected.select_dtypes("number"))):
        return by_compute(lazy, expected, fuzzer)
    label, count = fuzzer.pick(numbers), fuzzer.pick([1, 5, len(expected) * 2 // 3 + 1])
    method = fuzzer.pick(["nlargest", "nsmallest"])
    found, best = (getattr(x, method)(count, label) for x in (lazy, expected))
    return check_top(found.compute(), best, [label], expected)


def promised_partitions(lazy):
    """Dask alone may spread a groupby's result over more partitions than it reports."""
    return lazy.npartitions if holds_djoin(lazy.expr) else lazy.optimize().npartitions


def by_sort(lazy, expected, fuzzer):
    lazy, expected = as_rows(lazy, expected)
    keys = fuzzer.some(list(expected), 3)
    options = {"ascending": fuzzer.chance(0.5), "na_position": fuzzer.pick(["first", "last"])}
    found, ordered = (x.sort_values(keys, **options) for x in (lazy, expected))
    check_top(found.compute(), ordered, keys, ordered)


def by_totals(lazy, expected, fuzzer):
    lazy, expected = as_rows(lazy, expected)
    label = fuzzer.pick(list(expected))
    functions = {
        **dict.fromkeys("if", ("sum", "mean", "min", "max", "var", "std")),
        **{"b": ("any", "all", "sum"), "M": ("min", "max")},
    }
    function = fuzzer.pick(["count", "nunique", *functions.get(expected[label].dtype.kind, ())])
    found, value = getattr(lazy[label], function)().compute(), getattr(expected[label], function)()
    assert plain(found) == (
        None if pd.isna(value) else pytest.approx(value) if isinstance(value, float) else value
    )


def by_persist(lazy, expected, fuzzer):
    persisted = lazy.persist() if fuzzer.chance(0.5) else dask.persist(lazy)[0]
    assert persisted.npartitions == promised_partitions(lazy)
    assert_same(persisted.compute(), expected)


def by_partitions(lazy, expected, fuzzer):
    parts = dask.compute(*lazy.to_delayed())
    assert len(parts) == promised_partitions(lazy)
    assert_same(pd.concat(parts), expected)
    parts = [pd.concat(parts)] if lazy.npartitions == 1 else parts
    for i in {0, lazy.npartitions - 1}:
        assert_same(lazy.partitions[i].compute(), parts[i])
    assert len(lazy.partitions[0]) == len(parts[0])


def by_one_column(lazy, expected, fuzzer):
    lazy, expected = as_rows(lazy, expected)
    label = expected.columns[-1]
    found, present = dask.compute(lazy[label], lazy[expected.columns[0]].count())
    assert_same(found, expected[label])
    assert present == expected[expected.columns[0]].count()


ENDINGS = [by_compute, by_compute, by_len, by_head, by_persist, by_partitions, by_one_column]
ENDINGS += [by_persist, by_sort_and_head, by_sort_and_head, by_nlargest, by_sort, by_totals]


def check(seed, tables, kind=Fuzzer, **more_settings):
    fuzzer = kind(seed, tables)
    settings = {"dataframe.convert-string": False, **fuzzer.pick(SETTINGS), **more_settings}
    with ExitStack() as stack:
        stack.enter_context(dask.config.set(settings))
        both = fuzzer.pipeline(fuzzer.pick([0, 1, 2, 2, 3, 3, 4, 5]))
        while not fuzzer.is_djoins(both):  # It would test only Dask, which has its own faults.
            both = fuzzer.pipeline(1)
        totalled = fuzzer.aggregate(both) if fuzzer.chance(0.4) else both
        ending = fuzzer.pick(ENDINGS)
        if fuzzer.chance(0.15):
            stack.enter_context(djoin.track(reorder=fuzzer.chance(0.5)))
        try:
            ending(totalled.lazy, totalled.expected, fuzzer)
        except Exception as error:
            error.add_note(f"Seed {seed}, {ending.__name__}, {settings}:\n{totalled.story}")
            raise


def spread_few_rows(patch):
    """Have small totals and sorts planned as large ones are."""
    patch.setattr("djoin.plan.spreading._FEW_ROWS", 1)
    patch.setattr("djoin.frame.operators.sorting.sort._FEW_ROWS", 1)
    patch.setattr("djoin.plan.rules.aggregate_pushdown._pays", lambda *_: True)


def seeds(start, default, total, size=20, quick=40):
    """Runs of seeds. Those after the first ``quick`` are slow, and after ``default`` exhaustive."""
    tiers = [(quick, pytest.mark.slow), (default, pytest.mark.exhaustive)]
    return [
        pytest.param(
            range(start + i, start + i + size),
            marks=[mark for first, mark in tiers if i >= first],
            id=str(start + i),
        )
        for i in range(0, total, size)
    ]


def check_on_threads(seed, tables, kind=Fuzzer):
    with pytest.MonkeyPatch.context() as patch:
        if seed % 2:  # The shortcuts that only large tables get.
            decode_small_files(patch)
            patch.setattr("djoin.frame.exec.rows.MANY_ROWS", 0)
            patch.setattr("djoin.kernels.sort.ranges.MANY_ROWS", 1)
            spread_few_rows(patch)
        check(seed, tables, kind)


def check_on_workers(seed, tables, kind=Fuzzer):
    with pytest.MonkeyPatch.context() as patch:
        spread_few_rows(patch)
        check(seed, tables, kind, **{"djoin.exchange": "p2p" if seed % 2 else "auto"})


@pytest.mark.parametrize("run", seeds(0, 200, 800))
def test_random_pipelines_on_threads(run, tables):
    for seed in run:
        check_on_threads(seed, tables)


@pytest.mark.parametrize("run", seeds(100_000, 20, 100))
def test_random_pipelines_on_workers(run, tables, client):
    for seed in run:
        check_on_workers(seed, tables)
