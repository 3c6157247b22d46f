"""Joins of indexes, levels and two-level headers against pandas, and where the two differ."""

from collections import Counter
from dataclasses import dataclass, field
from functools import partial

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import djoin
from tests.support import STRATEGIES, cut, exact, in_turns, partitions

# pandas warns of its own steps when it merges two-level headers.
pytestmark = pytest.mark.filterwarnings("ignore:.*(non-lexsorted|full-length tuple)")

HOWS = ["inner", "left", "right", "outer", "left_anti", "right_anti"]
INDEXES = {"left_index": True, "right_index": True}


@dataclass
class Side:
    """An input's columns and index levels, each as names with spaces between. ``_`` is no name."""

    columns: str
    index: str = ""

    def frame(self, rng, two_level=False):
        size = rng.integers(5, 12)
        frame = pd.DataFrame({x: rng.integers(0, 4, size) for x in self.columns.split()})
        if two_level:
            frame.columns = pd.MultiIndex.from_tuples(
                [x.partition(".")[::2] for x in frame.columns], names=["what", "how"]
            )
        names = [None if name == "_" else name for name in self.index.split()]
        levels = [pd.Index(rng.integers(0, 4, size), name=name) for name in names]
        return frame.set_index(levels) if levels else frame


@dataclass
class Shape:
    left: Side
    right: Side
    options: dict = field(default_factory=dict)
    two_level: bool = False
    keys: tuple | None = None  # The names to lay each side out by, if options don't have them.


def by_index(left, right, keys):
    return Shape(Side("v x", left), Side("v y", right), INDEXES, keys=(keys.split(),) * 2)


def to_index(left, right, on, **options):
    options |= {"left_on": on, "right_index": True}
    return Shape(left, right, options, keys=(on, right.index.split()))


def from_index(left, right, on, **options):
    options |= {"left_index": True, "right_on": on}
    return Shape(left, right, options, keys=(left.index.split(), on))


SHAPES = {
    "columns": Shape(Side("v k"), Side("k v"), {"on": "k", "indicator": True}),
    "two names": Shape(Side("a b"), Side("b a"), {"left_on": "a", "right_on": "b"}),
    "one suffix": Shape(Side("v k"), Side("k v"), {"on": "k", "suffixes": (None, "_r")}),
    "index": by_index("k", "k", "k"),
    "index of two names": Shape(Side("x", "a"), Side("y", "b"), INDEXES, keys=("a", "b")),
    "same levels": by_index("a b", "a b", "a b"),
    "swapped levels": by_index("src dst", "dst src", "src dst"),
    "one shared level": by_index("shop day", "clerk shop", "shop"),
    "two shared levels": by_index("a x1 b", "b y1 a", "a b"),
    "fewer levels": by_index("a b c", "c a", "a c"),
    "to an index": to_index(Side("x k", "i"), Side("y", "j"), "k"),
    "to an index, unnamed": to_index(Side("x k"), Side("y", "k"), "k", indicator=True),
    "to an index, key on both": to_index(Side("x boss"), Side("boss x", "id"), "boss"),
    "to an index, one suffix": to_index(
        Side("x boss"), Side("boss x", "id"), "boss", suffixes=("", "_r")
    ),
    "level to an index": to_index(Side("x", "k"), Side("y", "j"), "k"),
    "from an index": from_index(Side("x w", "k"), Side("y k", "i"), "k"),
    "from an index, key on both": from_index(Side("x k", "i"), Side("y k"), "k"),
    "from an index, one suffix": from_index(Side("x", "i"), Side("x k"), "k", suffixes=("", "_r")),
    "index to a level": from_index(Side("x", "i"), Side("y", "k"), "k"),
    "named levels": Shape(Side("x", "a b c"), Side("y", "b a"), {"on": ["a", "b"]}),
    "level and column": Shape(Side("x", "k"), Side("y k"), {"on": "k"}),
    "column and level": Shape(Side("x k"), Side("y", "k"), {"on": "k"}),
    "some levels": Shape(Side("x", "a b"), Side("y b", "a"), {"on": ["a", "b"]}),
    "some levels, last": Shape(Side("x c", "a b"), Side("y b c", "a"), {"on": ["c", "b", "a"]}),
    "level of another name": Shape(Side("x", "a"), Side("y b"), {"left_on": "a", "right_on": "b"}),
    "header": Shape(Side("k v.sum v.max"), Side("k v.sum w.min"), {"on": "k"}, True),
    "header, indicator": Shape(
        Side("k v.sum"), Side("k v.max"), {"on": "k", "indicator": True}, True
    ),
    "header, level": Shape(Side("v.sum", "k"), Side("k v.sum"), {"on": "k"}, True),
    "header, index": Shape(Side("v.sum", "k"), Side("v.sum", "k"), INDEXES, True, ("k", "k")),
}


def table(frame, indexed):
    """The rows as a multiset, with their index if that means something."""
    levels = range(frame.index.nlevels if indexed else 0)
    columns = [frame.index.get_level_values(i) for i in levels] + [x for _, x in frame.items()]
    return Counter(map(exact, zip(*columns, strict=True)))


def assert_same(result, expected, indexed):
    parts = partitions(result)
    for part in parts:
        pd.testing.assert_index_equal(part.columns, expected.columns, exact=False)
        assert list(part.dtypes) == list(result.dtypes)
        assert not indexed or part.index.names == expected.index.names
    assert sum((table(part, indexed) for part in parts), Counter()) == table(expected, indexed)


def join_under(strategy, frames, keys, rng, **options):
    """Join under a strategy, with each side laid out by its own keys as that needs."""
    frames = [cut(frame, 3, rng) for frame in frames]
    if strategy.startswith("broadcast-"):
        return djoin.join(*frames, broadcast=strategy.partition("-")[2], **options)
    if strategy == "aligned":
        frames = map(partial(djoin.partition, partitioner=djoin.HashPartitioner(3)), frames, keys)
    if strategy == "merge":
        frames = map(djoin.sort, frames, keys)
    return djoin.join(*frames, strategy=strategy, **options)


@pytest.mark.parametrize(("name", "how", "strategy"), in_turns(11, SHAPES, HOWS, STRATEGIES))
def test_random_frames_join_as_in_pandas(name, how, strategy):
    shape = SHAPES[name]
    options = shape.options | {"how": how}
    rng = np.random.default_rng(list(f"{name} {how} {strategy}".encode()))
    frames = [side.frame(rng, shape.two_level) for side in (shape.left, shape.right)]
    expected = pd.merge(*frames, **options)
    keys = shape.keys or [options.get(f"{x}_on", options.get("on")) for x in ("left", "right")]
    indexed = bool(options.keys() & INDEXES.keys()) or any(expected.index.names)
    assert_same(join_under(strategy, frames, keys, rng, **options), expected, indexed)


SALES = pd.DataFrame({"shop": [1, 1, 2], "day": [5, 6, 5], "n": [10, 20, 30]})


@pytest.mark.parametrize("how", ["inner", "left", "right", "outer"])
@pytest.mark.parametrize("flip", [False, True])
def test_a_plain_index_pairs_with_the_level_of_its_name(how, flip):
    shops = pd.DataFrame({"city": ["a", "b"]}, pd.Index([2, 1], name="shop"))
    frames = [SALES.set_index(["day", "shop"]), shops][:: -1 if flip else 1]
    expected = pd.merge(*frames, how=how, **INDEXES)
    assert_same(djoin.join(*frames, how=how, **INDEXES), expected, indexed=True)


def test_semi_and_anti_joins_pair_levels_by_name_and_keep_the_left_index():
    left = SALES.set_index(["day", "shop"])
    right = pd.DataFrame({"shop": [2], "clerk": [5]}).set_index(["shop", "clerk"])
    assert_same(djoin.join(left, right, how="semi", **INDEXES), left[2:], indexed=True)
    assert_same(djoin.join(left, right, how="anti", **INDEXES), left[:2], indexed=True)


def test_the_results_of_groupby_agg_join_and_can_be_selected_from():
    frames = [SALES.groupby("shop").agg({"n": x}).reset_index() for x in (["sum", "max"], ["sum"])]
    expected = pd.merge(*frames, on="shop")
    result = djoin.join(*(dd.from_pandas(x, npartitions=2) for x in frames), on="shop")
    assert_same(result, expected, indexed=False)
    assert_same(result[[("n_y", "sum")]], expected[[("n_y", "sum")]], indexed=False)
    assert len(result) == 2
    assert sorted(result["n_x", "max"].compute()) == [20, 30]


@pytest.mark.parametrize("how", ["inner", "left", "left_anti"])
@pytest.mark.parametrize("suffixes", [("", "_r"), ("_l", "")])
def test_a_right_key_that_is_also_a_left_column_takes_a_suffix(how, suffixes):
    left, right = pd.DataFrame({"k": [7, 8]}, [1, 2]), pd.DataFrame({"k": [1, 3]})
    options = {"left_index": True, "right_on": "k", "suffixes": suffixes, "how": how}
    assert_same(djoin.join(left, right, **options), left.merge(right, **options), indexed=True)


@pytest.mark.parametrize("how", ["inner", "outer", "right_anti"])
@pytest.mark.parametrize(
    "index",
    [
        pd.CategoricalIndex(["b", "a"]),
        pd.period_range("2024", periods=2, freq="M"),
        pd.Index([(1, 2), "a"], tupleize_cols=False),
        pd.Index([True, False]),
        pd.MultiIndex.from_tuples([("a", 1), ("b", 2)], names=["p", None]),
    ],
)
def test_any_kind_of_index_is_kept(how, index):
    left, right = pd.DataFrame({"k": [0, 5]}, index), pd.DataFrame({"y": [7, 8]})
    options = {"left_on": "k", "right_index": True, "how": how}
    found = djoin.join(cut(left, 2), right, strategy="shuffle", **options)
    both, left_only = table(left.assign(y=[7, None]), True)
    right_only = (*[None] * index.nlevels, 1, 8)
    wanted = {"inner": [both], "outer": [both, left_only, right_only], "right_anti": [right_only]}
    assert table(found.compute(), True) == Counter(wanted[how])


def test_suffixes_turn_numbers_into_text_as_in_pandas():
    left, right = pd.DataFrame([[1, 2]]), pd.DataFrame([[1, 3]])
    for suffixes in [("", "_r"), (None, "_r"), ("_l", "_r")]:
        expected = left.merge(right, on=0, suffixes=suffixes)
        assert_same(djoin.join(left, right, on=0, suffixes=suffixes), expected, indexed=False)


AS_OF = {
    "indexes": Shape(Side("x g", "t"), Side("y g", "u"), INDEXES),
    "indexes, by": Shape(Side("x g", "t"), Side("y g", "t"), INDEXES | {"by": "g"}),
    "to an index": Shape(Side("t x", "i"), Side("y", "u"), {"left_on": "t", "right_index": True}),
    "to an index, by": Shape(
        Side("t g", "i"), Side("y g", "t"), {"left_on": "t", "right_index": True, "by": "g"}
    ),
    "levels, by": Shape(Side("x g", "t"), Side("y g", "t"), {"on": "t", "by": "g"}),
}


@pytest.mark.parametrize("strategy", ["broadcast", "shuffle", "merge"])
@pytest.mark.parametrize("name", AS_OF)
def test_as_of_joins_on_an_index_are_those_of_pandas(name, strategy):
    shape, rng = AS_OF[name], np.random.default_rng(list(f"{name} {strategy}".encode()))
    frames = [side.frame(rng) for side in (shape.left, shape.right)]
    frames = [x.sort_values("t") if "t" in x else x.sort_index() for x in frames]
    result = djoin.join_asof(*(cut(x, 3) for x in frames), strategy=strategy, **shape.options)
    assert_same(result, pd.merge_asof(*frames, **shape.options), "on" not in shape.options)


@pytest.mark.parametrize(("name", "times"), [("t", [1, 5]), ("u", [None, 3])])
def test_an_as_of_join_from_an_index_shares_the_time_only_under_one_name(name, times):
    left, right = pd.DataFrame({"x": [7, 8]}, pd.Index([1, 5], name="t")), pd.DataFrame({name: [3]})
    result = djoin.join_asof(left, right, left_index=True, right_on=name)
    assert_same(result, left.assign(**{name: times}), indexed=True)


# The differences that docs/keys.md lists.


def test_a_row_with_no_left_row_has_a_null_index():
    left = pd.DataFrame({"a": [1], "b": [1]}, [9])
    right = pd.DataFrame({"a": [1, 2], "b": [1, 2]}).set_index(["a", "b"])
    options = {"left_on": ["a", "b"], "right_index": True, "how": "right"}
    found = djoin.join(left, right, **options).compute()
    assert table(found, True) == Counter([(9, 1, 1), (None, 2, 2)])
    found = djoin.join(left[:0], right, **options).compute()
    assert table(found, True) == Counter([(None, 1, 1), (None, 2, 2)])


def test_an_outer_join_keeps_the_unmatched_rows_of_a_plain_index():
    shops = pd.DataFrame({"city": ["c"]}, pd.Index([3], name="shop"))
    found = djoin.join(SALES[2:].set_index(["shop", "day"]), shops, how="outer", **INDEXES)
    assert table(found.compute(), True) == Counter([(2, 5, 30, None), (3, None, None, "c")])


def test_a_column_that_is_no_key_never_gets_the_key():
    left, right = pd.DataFrame({"k": ["own"]}, [1]), pd.DataFrame({"k": [1, 2]})
    options = {"left_index": True, "right_on": "k", "suffixes": ("", "_r")}
    found = djoin.join(left, right, how="right", **options).compute()
    assert table(found[["k", "k_r"]], False) == Counter([("own", 1), (None, 2)])


def test_keys_of_two_names_keep_their_own_values_whatever_the_labels():
    left, right = pd.DataFrame({0: [1]}), pd.DataFrame({1: [2]})
    found = djoin.join(left, right, left_on=0, right_on=1, how="outer").compute()
    assert table(found, False) == Counter([(1, None), (None, 2)])


def test_levels_that_are_the_whole_key_stay_the_index():
    left, right = (pd.DataFrame({x: [7]}, pd.Index([1], name="t")) for x in "xy")
    renamed = djoin.join(left, right.rename_axis("u"), left_on="t", right_on="u")
    for result in (renamed, djoin.join_asof(left, right, on="t")):
        assert_same(result, left.assign(y=7), indexed=True)


def test_levels_with_no_name_in_common_pair_by_position():
    left = SALES.set_index(["shop", "day"])
    result = djoin.join(left, left.rename_axis(["a", "b"])[[]], **INDEXES)
    assert_same(result, left, indexed=True)
