"""A wrong estimate costs time, and never a worker of 800 MiB."""

import gzip

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import djoin

KEYS, LENGTH = 90_000, 5000


def totals(joined):
    """Return the rows and the length of the text, found after each partition is made whole."""

    def of(part):
        return pd.DataFrame({"rows": [len(part)], "length": [part.text.str.len().sum()]})

    found = joined.map_partitions(of, meta={"rows": "i8", "length": "i8"})
    return found.compute().sum().tolist()


@pytest.fixture(scope="module")
def packed(tmp_path_factory):
    """450 MB of text in gzip members, of which only the first is hard to compress."""
    path, rng = tmp_path_factory.mktemp("packed") / "texts.csv.gz", np.random.default_rng(0)
    with path.open("wb") as file:
        file.write(gzip.compress(b"k,text\n"))
        for start in range(0, KEYS, 1000):
            lines = (
                f"{k},x{'a' * (LENGTH - 1) if start else rng.bytes(LENGTH).hex()[: LENGTH - 1]}\n"
                for k in range(start, start + 1000)
            )
            file.write(gzip.compress("".join(lines).encode(), 1))
    return path


@pytest.mark.parametrize("workers", [1, pytest.param(2, marks=pytest.mark.exhaustive)])
def test_a_gzip_csv_that_is_far_larger_than_its_estimate(small_worker, packed, workers):
    keys = pd.DataFrame({"k": np.arange(200_000) * 100, **dict.fromkeys("abcdefgh", 0)})
    with small_worker(workers=workers), djoin.track() as run:
        joined = djoin.join(dd.from_pandas(keys, npartitions=4), packed)
        assert "the right side fits" in str(djoin.explain(joined))
        assert totals(joined) == [KEYS // 100, KEYS // 100 * LENGTH]
    assert run.counters["join"]["spilled_bytes"] > 450e6


@pytest.mark.exhaustive
@pytest.mark.parametrize("workers", [1, 2])
def test_a_function_that_gives_far_more_than_it_gets(small_worker, workers):
    """800 MB that doesn't compress, from eight rows. Each worker gets it in pieces."""

    def many(part):
        first, rng = part.k.iloc[0] * 1_250_000, np.random.default_rng(0)
        values = {f"v{i}": rng.random(1_250_000) for i in range(9)}
        return pd.DataFrame({"k": np.arange(first, first + 1_250_000), **values})

    seeds = dd.from_pandas(pd.DataFrame({"k": range(8)}), npartitions=8)
    meta = {"k": "i8"} | {f"v{i}": "f8" for i in range(9)}
    keys = dd.from_pandas(pd.DataFrame({"k": np.arange(400_000) * 40}), npartitions=8)
    with small_worker(workers=workers), djoin.track() as run:
        joined = djoin.join(keys, seeds.map_partitions(many, meta=meta))
        sums = joined.map_partitions(lambda part: int(part.k.sum())).compute()
    assert sum(sums) == sum(range(0, 10_000_000, 40))
    assert run.counters["join"]["spilled_bytes"] > 800e6


@pytest.fixture(scope="module")
def long_texts(tmp_path_factory):
    """400 MB of text in 8 files, with keys that are text, so that no range limits their number."""
    folder, rng = tmp_path_factory.mktemp("texts"), np.random.default_rng(0)
    texts = [rng.bytes(LENGTH // 2).hex() for _ in range(10_000)]
    frame = pd.DataFrame({"k": [f"k{i % 200}" for i in range(10_000)], "text": texts})
    for i in range(8):
        frame.to_parquet(folder / f"{i}.parquet", index=False)
    return folder


@pytest.mark.exhaustive
@pytest.mark.parametrize("strategy", ["auto", "shuffle"])
def test_a_fivefold_fan_out_of_long_text(small_worker, long_texts, tmp_path, strategy):
    five = pd.DataFrame({"k": [f"k{i % 200}" for i in range(1000)], "w": range(1000)})
    five.to_parquet(tmp_path / "five.parquet")
    with small_worker():
        joined = djoin.join(long_texts, tmp_path / "five.parquet", strategy=strategy)
        assert totals(joined) == [400_000, 400_000 * LENGTH]
        assert joined.text.str.len().sum().compute() == 400_000 * LENGTH
