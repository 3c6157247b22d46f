"""Random pipelines of Dask's own calls give pandas' values under ``accelerate``."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import djoin
from tests.pipeline import test_fuzz
from tests.pipeline.fuzzer import MOST_ROWS, Both, Fuzzer, random_table
from tests.pipeline.test_fuzz import check_on_threads, check_on_workers, seeds
from tests.support import cut


def plain_tables(folder, rng):
    """Tables in files with no word from pandas, whose integers with nulls are read as floats."""
    tables = []
    for i, length in enumerate([0, 1, 5, 12, 12, 40, 40, 150]):
        table = pa.Table.from_pandas(random_table(rng, length)).replace_schema_metadata()
        (files := folder / f"files{i}").mkdir()
        for part, start in enumerate(range(0, max(1, length), 35)):
            pq.write_table(table[start : start + 35], files / f"{part}.parquet", row_group_size=9)
        tables.append((table.to_pandas(), files))
    return tables


class MergeFuzzer(Fuzzer):
    def columns(self, both, kinds):
        """The labels of some kinds, where integers that pandas has made floats count as both."""
        loose = [x for x, dtype in both.lazy.dtypes.items() if dtype.kind == "i" and "i" in kinds]
        return list(dict.fromkeys([*super().columns(both, kinds), *loose]))

    def table(self):
        frame, files = self.tables[number := self.rng.integers(len(self.tables))]
        form = self.pick(["files"] * 5 + ["filtered", "pandas", "uneven", "persisted"])
        if form == "files":
            lazy = dd.read_parquet(files)
        elif form == "filtered":
            lazy = dd.read_parquet(
                files, filters=[[("n", "!=", 2), ("id", ">", 1)], [("k", "=", 0)]]
            )
            frame = frame[(frame.n != 2) & (frame.id > 1) | (frame.k == 0)]
        else:
            lazy = dd.from_pandas(frame, 2) if form == "pandas" else cut(frame, 3, self.rng)
            lazy = lazy.persist() if form == "persisted" else lazy
        return self.renamed(Both(lazy, frame, f"{form}{number}"))

    def joined_on(self, left, right, left_on, right_on):
        how = self.pick(["inner"] * 4 + ["left"] * 3 + ["right", "outer", "leftsemi"])
        options = {"left_on": left_on, "right_on": right_on, "how": how}
        if how == "leftsemi":
            keys = right.expected[right_on].drop_duplicates().set_axis(left_on, axis=1)
            expected = left.expected.merge(keys, on=left_on)
            expected = expected.astype(dict(left.expected.dtypes[left_on]))
        else:
            options |= {"indicator": f"from_{next(self.names)}"} if self.chance(0.05) else {}
            expected = left.expected.merge(right.expected, **options)
        if len(expected) > MOST_ROWS:
            return left
        options |= self.pick(
            [{}] * 8 + [{"broadcast": True}, {"broadcast": False}, {"npartitions": 3}]
        )
        story = f"merge(\n{left.story},\n{right.story},\n{options})"
        both = Both(left.lazy.merge(right.lazy, **options), expected, story)
        # pandas can do little with Booleans that have become objects.
        flags = [x for x, dtype in expected.dtypes.items() if pd.api.types.is_object_dtype(dtype)]
        if flags:
            filled = dict.fromkeys(flags, False)
            both = both.then(
                "fillna", lambda f: f.fillna(filled).astype(dict.fromkeys(flags, bool))
            )
        return both

    def assign(self, both):
        if not (self.chance(0.15) and (integers := self.columns(both, "i"))):
            return super().assign(both)
        a, label = self.pick(integers), f"v{next(self.names)}"
        if not isinstance(both.lazy[a].dtype, np.dtype):
            return both
        if self.chance(0.5):
            return both.then(
                f"assign({label}={a}.where)", lambda f: f.assign(**{label: f[a].where(f[a] > 1)})
            )
        return both.then(
            f"assign({label}={a}.fillna(0.5) * 2)",
            lambda f: f.assign(**{label: f[a].fillna(0.5) * 2}),
        )


def assert_alike_dtypes(found, expected):
    """Integers stay integers once their nulls are gone, where pandas has left them floats."""
    assert list(found.columns) == list(expected.columns)
    for label, ours in found.dtypes.items():
        theirs = expected[label].dtype
        assert ours == theirs or (ours.kind == "i" and theirs.kind == "f"), (label, ours, theirs)


@pytest.fixture(scope="module")
def tables(tmp_path_factory):
    return plain_tables(tmp_path_factory.mktemp("tables"), np.random.default_rng(0))


@pytest.fixture(autouse=True)
def accelerated(monkeypatch):
    monkeypatch.setattr(test_fuzz, "assert_same_dtypes", assert_alike_dtypes)
    with djoin.accelerate(strict=True):
        yield


@pytest.mark.parametrize("run", seeds(0, 100, 600, quick=20))
def test_random_merges_on_threads(run, tables):
    for seed in run:
        check_on_threads(seed, tables, MergeFuzzer)


@pytest.mark.parametrize("run", seeds(100_000, 20, 100))
def test_random_merges_on_workers(run, tables, client):
    for seed in run:
        check_on_workers(seed, tables, MergeFuzzer)
