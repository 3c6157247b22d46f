"""``left_anti`` and ``right_anti``, whose sides must stay the user's, and ``broadcast=True``."""

import dask.bag as db
import numpy as np
import pandas as pd
import pytest

import djoin
from tests.support import STRATEGIES, cut, in_turns, join_by, rows

HOWS = ["left_anti", "right_anti"]


def sides(seed):
    """Two frames with a hot key each, null keys, and columns of several types."""
    rng = np.random.default_rng(seed)
    return [
        pd.DataFrame(
            {
                "k": pd.array([*rng.integers(0, 30, 30), *[hot] * 20, *[50] * 20, None], "Int64"),
                "n": range(71),
                "text": "a",
                name: pd.Categorical(["x"] * 71),
            }
        )
        for name, hot in (("l", 40), ("r", 41))
    ]


@pytest.mark.usefixtures("eager_routes")
@pytest.mark.parametrize(("how", "strategy", "nulls_equal"), in_turns(2, HOWS, STRATEGIES, [0, 1]))
def test_rows_and_counters(how, strategy, nulls_equal):
    left, right = sides(0)
    options = {"how": how, "indicator": True}
    result = join_by(strategy, cut(left, 4), cut(right, 3), nulls_equal=nulls_equal, **options)
    with djoin.track() as run:
        found = result.compute()
    kept, other = (left, right) if how == "left_anti" else (right, left)
    other = other if nulls_equal else other.dropna()
    frames = (kept, other) if how == "left_anti" else (other, kept)
    expected = pd.merge(*frames, on="k", **options)
    assert list(found.columns) == list(expected.columns)
    assert rows(found) == rows(expected)
    assert run.counters["join"][f"{how.removesuffix('_anti')}_unmatched"] == len(expected)


@pytest.mark.parametrize("how", HOWS)
def test_filters_selections_and_later_joins_see_the_null_columns(how):
    left, right = sides(1)
    result = djoin.join(cut(left, 2), cut(right, 2), "k", how=how, nulls_equal=True)
    expected = left.merge(right, on="k", how=how)
    assert rows(result[["n_x", "n_y"]]) == rows(expected[["n_x", "n_y"]])
    for label in ("n_x", "n_y"):
        assert rows(result[result[label].isna()]) == rows(expected[expected[label].isna()])
        assert len(result[result[label] > 9]) == (expected[label] > 9).sum()
        numbers = pd.DataFrame({label: range(15)})
        assert rows(djoin.join(result, numbers, label)) == rows(expected.merge(numbers, on=label))


def test_a_right_anti_join_names_the_sides_as_they_were_given():
    left, right = pd.DataFrame({"k": [1, 1]}), pd.DataFrame({"k": [1, 2]})
    result = djoin.join(left, right, how="right_anti", validate="m:1", broadcast="left")
    assert rows(result) == rows(right[1:])
    assert str(djoin.explain(result)).startswith("right_anti join on k")
    with pytest.raises(djoin.ValidationError, match="left"):
        djoin.join(left, right, how="right_anti", validate="1:m").compute()


@pytest.mark.parametrize(("how", "wanted"), [("left_anti", [1]), ("right_anti", [3])])
def test_bags_are_told_to_use_anti(how, wanted):
    bags = db.from_sequence([1, 2]), db.from_sequence([2, 3])
    with pytest.raises(djoin.InputError, match=r"for frames.*how='anti'") as caught:
        djoin.join(*bags, int, how=how)
    bags = bags[::-1] if "Swap the sides" in str(caught.value) else bags
    assert djoin.join(*bags, int, how="anti").compute(scheduler="sync") == wanted


@pytest.mark.parametrize("small", ["left", "right"])
def test_broadcast_true_takes_the_smaller_side(small):
    frames = [pd.DataFrame({"k": range(size)}) for size in (2, 500)]
    result = djoin.join(*frames[:: 1 if small == "left" else -1], broadcast=True)
    plan = djoin.explain(result)
    assert plan.strategy == "broadcast"
    assert f"the {small} side (about" in str(plan)
    assert rows(result) == rows(frames[0])
