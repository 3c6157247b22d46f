"""Random pipelines give the values and dtypes of an oracle, however they are computed."""

from collections import Counter
from contextlib import ExitStack

import dask
import numpy as np
import pandas as pd
import pytest

import djoin
from tests.pipeline.fuzzer import Fuzzer, plain, stored_tables
from tests.storage.parquet_files import decode_small_files

pytestmark = pytest.mark.filterwarnings("ignore:Insufficient elements", "error:Boolean Series")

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


def rows_of(found):
    def rounded(value):
        return round(value, 9) if isinstance(value, float) else value

    return Counter(
        tuple(rounded(plain(x)) for x in row) for row in as_frame(found).itertuples(False)
    )


def assert_same(found, expected):
    assert rows_of(found) == rows_of(expected)
    assert list(as_frame(found).dtypes.items()) == list(as_frame(expected).dtypes.items())


def by_compute(lazy, expected):
    assert_same(lazy.compute(), expected)


def by_len(lazy, expected):
    assert len(lazy) == len(expected)


def by_head(lazy, expected):
    found = lazy.head(len(expected) + 1, npartitions=-1)
    assert_same(found, expected)
    assert rows_of(lazy.head(2)) <= rows_of(lazy.partitions[0].compute())


def by_persist(lazy, expected):
    persisted = lazy.persist()
    assert persisted.npartitions == lazy.npartitions
    assert_same(persisted.compute(), expected)


def by_partitions(lazy, expected):
    parts = dask.compute(*lazy.to_delayed())
    assert len(parts) == lazy.npartitions
    assert_same(pd.concat(parts), expected)
    for i in {0, lazy.npartitions - 1}:
        assert_same(lazy.partitions[i].compute(), parts[i])
    assert len(lazy.partitions[0]) == len(parts[0])


def by_one_column(lazy, expected):
    label = expected.columns[-1]
    found, present = dask.compute(lazy[label], lazy[expected.columns[0]].count())
    assert_same(found, expected[label])
    assert present == expected[expected.columns[0]].count()


ENDINGS = [by_compute, by_compute, by_len, by_head, by_persist, by_partitions, by_one_column]


def check(seed, tables, **more_settings):
    fuzzer = Fuzzer(seed, tables)
    settings = {"dataframe.convert-string": False, **fuzzer.pick(SETTINGS), **more_settings}
    with ExitStack() as stack:
        stack.enter_context(dask.config.set(settings))
        both = fuzzer.pipeline(fuzzer.pick([0, 1, 2, 2, 3, 3, 4, 5]))
        totalled = fuzzer.aggregate(both) if fuzzer.chance(0.4) else both
        ending = fuzzer.pick(ENDINGS if totalled is both else ENDINGS[:-1])
        # Dask's optimiser gives its own groupby by several keys more partitions than it had.
        is_split = totalled.expected.index.nlevels > 1 and totalled.lazy.optimize().npartitions > 1
        ending = by_compute if is_split else ending
        if fuzzer.chance(0.15):
            stack.enter_context(djoin.track(reorder=fuzzer.chance(0.5)))
        try:
            ending(totalled.lazy, totalled.expected)
        except Exception as error:
            error.add_note(f"Seed {seed}, {ending.__name__}, {settings}:\n{totalled.story}")
            raise


def seeds(start, default, total, size=20):
    """Runs of seeds. The first ``default`` seeds always run, and the others are exhaustive."""
    return [
        pytest.param(
            range(start + i, start + i + size),
            marks=[pytest.mark.exhaustive] if i >= default else [],
            id=str(start + i),
        )
        for i in range(0, total, size)
    ]


@pytest.mark.parametrize("run", seeds(0, 200, 800))
def test_random_pipelines_on_threads(run, tables, monkeypatch):
    for seed in run:
        with monkeypatch.context() as patch:
            if seed % 2:  # The shortcuts that only large tables get.
                decode_small_files(patch)
                patch.setattr("djoin.frame.pipeline.rows.MANY_ROWS", 0)
            check(seed, tables)


@pytest.mark.parametrize("run", seeds(100_000, 20, 100))
def test_random_pipelines_on_workers(run, tables, client):
    for seed in run:
        check(seed, tables, **{"djoin.exchange": "p2p" if seed % 2 else "auto"})
