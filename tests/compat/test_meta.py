"""A result has the dtypes of its inputs' partitions, also where Dask's meta says otherwise."""

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import djoin
from tests.support import from_parts, rows

LEFT = pd.DataFrame(
    {
        "k": np.arange(12) % 3,
        "id": 2**60 + np.arange(12),
        "small": np.arange(12, dtype="int8"),
        "flag": np.arange(12) % 2 == 0,
        "whole": np.arange(12.0),
        "day": [f"2026-01-{day:02}" for day in range(1, 13)],
    }
)
RIGHT = pd.DataFrame({"k": range(3), "w": [5, 3, 1]})


def with_times(frame):
    frame = frame.copy()
    frame["day"] = (dd if isinstance(frame, dd.DataFrame) else pd).to_datetime(frame.day)
    return frame


def assert_same(found, expected):
    found = found.compute()
    assert rows(found) == rows(expected)
    assert found.dtypes.to_dict() == expected.dtypes.to_dict()


STEPS = {
    "nothing": lambda f: f,
    "a filter": lambda f: f[f.small >= 0],
    "map_partitions": lambda f: f.map_partitions(pd.DataFrame.copy),
    "a sort": lambda f: f.sort_values("small", ascending=False),
    "persist": lambda f: f.persist(),
    "dask.persist, and more": lambda f: dask.persist(f)[0].dropna(),
}


@pytest.fixture(params=["threads", "workers"])
def scheduler(request):
    return request.getfixturevalue("client") if request.param == "workers" else None


@pytest.mark.parametrize("step", STEPS)
def test_integers_after_to_datetime(scheduler, step):
    result = djoin.join(STEPS[step](with_times(dd.from_pandas(LEFT, 3))), RIGHT, "k")
    expected = with_times(LEFT).merge(RIGHT)
    assert result.dtypes.drop("day").to_dict() == expected.dtypes.drop("day").to_dict()
    assert_same(result, expected)


@pytest.mark.parametrize("step", STEPS)
def test_to_datetime_above_a_join(scheduler, step):
    result = STEPS[step](with_times(djoin.join(dd.from_pandas(LEFT, 3), RIGHT, "k")))
    expected = with_times(LEFT.merge(RIGHT))
    assert_same(result, expected)
    assert_same(djoin.join(result, RIGHT, "k", how="semi"), expected)


def test_a_write_after_to_datetime(tmp_path):
    djoin.write(with_times(dd.from_pandas(LEFT, 3)), tmp_path / "out")
    assert_same(djoin.read(tmp_path / "out"), with_times(LEFT))


def test_persisted_floats_stay_if_any_partition_has_them():
    parts = [with_times(LEFT[:6]), with_times(LEFT[6:]).assign(small=0.5)]
    result = djoin.join(from_parts(parts, parts[1][:0]).persist(), RIGHT, "k")
    assert_same(result, pd.concat(parts).merge(RIGHT))


def test_a_fraction_in_a_column_of_integers_is_refused_until_its_dtype_is_given():
    left = pd.DataFrame({"k": [0, 1], "v": ["1", "2.5"]})
    lazy = dd.from_pandas(left, 2)
    lazy["v"], left["v"] = dd.to_numeric(lazy.v), pd.to_numeric(left.v)
    with pytest.raises(djoin.InputError, match=r"column 'v' .*is [Ii]nt.* disagrees.*\.astype"):
        djoin.join(lazy, RIGHT, "k").compute()
    assert_same(djoin.join(lazy.astype({"v": float}), RIGHT, "k"), left.merge(RIGHT))


@pytest.mark.parametrize(
    ("values", "convert"),
    [
        (["2026-01-01", None], lambda library, x: library.to_datetime(x).dt.year),
        ([1, 2], lambda library, x: x.where(x > 1)),
    ],
)
def test_integers_that_turn_out_to_have_nulls_are_floats_as_in_pandas(values, convert):
    left = pd.DataFrame({"k": [0, 1], "v": values})
    lazy = dd.from_pandas(left, 2)
    lazy["v"], left["v"] = convert(dd, lazy.v), convert(pd, left.v)
    found = djoin.join(lazy, RIGHT, "k").compute().sort_values("k", ignore_index=True)
    pd.testing.assert_frame_equal(found, left.merge(RIGHT))


def test_a_zone_that_the_meta_lacks_is_refused_until_it_is_given():
    left = pd.DataFrame({"k": [0, 1], "v": ["2026-01-01T00:00+01:00"] * 2})
    lazy, times = dd.from_pandas(left, 2), pd.to_datetime(left.v)
    with pytest.raises(djoin.InputError, match="Correct meta="):
        djoin.join(lazy.assign(v=dd.to_datetime(lazy.v)), RIGHT, "k").compute()
    lazy["v"] = dd.to_datetime(lazy.v, meta=times)
    assert_same(djoin.join(lazy, RIGHT, "k"), left.assign(v=times).merge(RIGHT))
