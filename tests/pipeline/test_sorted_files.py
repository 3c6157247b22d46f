"""Files that are sorted by a key are read by row group only for a merge join that really runs."""

import numpy as np
import pandas as pd
import pytest

import djoin


@pytest.fixture(scope="module")
def tables(tmp_path_factory):
    folder, keys = tmp_path_factory.mktemp("sorted"), np.arange(1200)
    left = pd.DataFrame({"k": keys // 2, "n": keys, "band": keys // 100 % 3})
    right = pd.DataFrame({"k": keys[:600], "g": keys[:600] % 7})
    for name, frame in ("left", left), ("right", right):
        (folder / name).mkdir()
        for i, part in enumerate([frame[: len(frame) // 2], frame[len(frame) // 2 :]]):
            part.to_parquet(folder / name / f"{i}.parquet", row_group_size=100, index=False)
    groups = pd.DataFrame({"g": [1, 2]})
    return folder, groups, left.merge(right).merge(groups)


@pytest.mark.parametrize("bands", [(0, 1, 2), (0, 2), (1,), (5,)])
def test_row_groups_are_read_together_again_once_the_merge_is_dropped(tables, bands):
    folder, groups, expected = tables
    pair = djoin.join(folder / "left", folder / "right", "k")
    assert djoin.explain(pair).strategy == "merge"
    wide = djoin.join(pair, groups, "g")
    total = wide[wide.band.isin(bands)].groupby("g").n.sum()
    expected = expected[expected.band.isin(bands)].groupby("g").n.sum()
    assert total.compute().to_dict() == expected.to_dict()
    assert bands == (5,) or "read left: 2 partitions" in str(djoin.explain(total))


def test_a_merge_that_is_asked_for_still_reads_each_row_group(tables):
    total = djoin.join(tables[0] / "left", tables[0] / "right", "k", strategy="merge").n.sum()
    assert total.compute() == sum(range(1200))
    assert "read left: 12 partitions" in str(djoin.explain(total))
