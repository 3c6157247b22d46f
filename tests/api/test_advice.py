"""Each error about a join's arguments gives advice that leads to the right rows."""

from collections import Counter

import pandas as pd
import polars as pl
import pytest

import djoin
from tests.support import from_parts, rows

LEFT = pd.DataFrame({"k": [0, 1], "t": [5, 5], "x": [7, 8]})
RIGHT = pd.DataFrame({"k": [1, 2], "t": [5, 5], "y": [3, 4]})
TWO = djoin.HashPartitioner(2)
DROP = object()

PAIR = [(8, 3)]
CROSS = [(7, 3), (7, 4), (8, 3), (8, 4)]
NEAREST = [(7, None), (8, 3)]


def follow(function, frames, options, words, changes, wanted):
    """Check the error's words, and then the rows that each change of the options gives."""
    with pytest.raises(djoin.DJoinError, match=words):
        function(*frames, **options)
    for change in changes:
        followed = {name: x for name, x in (options | change).items() if x is not DROP}
        assert rows(function(*frames, **followed), "x", "y") == Counter(wanted)


@pytest.mark.parametrize(
    ("options", "words", "changes", "wanted"),
    [
        ({"how": "cross", "on": "k"}, "Drop the key", [{"on": DROP}], CROSS),
        ({"how": "cross", "on": "k"}, "another how=", [{"how": "inner"}], PAIR),
        ({"how": "cross", "validate": "1:1"}, "Drop validate=", [{"validate": DROP}], CROSS),
        ({"how": "cross", "partitioner": TWO}, "Drop partitioner=", [{"partitioner": DROP}], CROSS),
        (
            {"how": "cross", "strategy": "merge"},
            "strategy='auto' or strategy='broadcast'",
            [{"strategy": "auto"}, {"strategy": "broadcast"}],
            CROSS,
        ),
        (
            {"broadcast": True, "strategy": "shuffle"},
            "Drop one",
            [{"broadcast": DROP}, {"strategy": DROP}],
            PAIR,
        ),
        (
            {"strategy": "broadcast", "partitioner": TWO},
            "Drop it, or use strategy='shuffle'",
            [{"partitioner": DROP}, {"strategy": "shuffle"}],
            PAIR,
        ),
        (
            {"broadcast": "left", "partitioner": TWO},
            "Drop it, or drop broadcast=",
            [{"partitioner": DROP}, {"broadcast": DROP}],
            PAIR,
        ),
        (
            {"partitioner": TWO, "npartitions": 3},
            "Drop npartitions=",
            [{"npartitions": DROP}],
            PAIR,
        ),
        (
            {"on": "k", "left_on": "k", "right_on": "k"},
            "Pass on=, or a key for each side",
            [{"on": DROP}, {"left_on": DROP, "right_on": DROP}],
            PAIR,
        ),
        (
            {"right_on": "k"},
            "Pass left_on= too, or pass left_index=True too",
            [{"left_on": "k"}, {"left_index": True}],
            PAIR,
        ),
        (
            {"left_on": "k", "left_index": True, "right_on": "k"},
            "only left_on= or only left_index=True",
            [{"left_on": DROP}, {"left_index": DROP}],
            PAIR,
        ),
        ({"on": "k", "suffixes": ("", "")}, "other suffixes=", [{"suffixes": ("", "_r")}], PAIR),
        ({"indicator": "x"}, "another name as indicator=", [{"indicator": "from"}], PAIR),
    ],
)
def test_join(options, words, changes, wanted):
    follow(djoin.join, (LEFT, RIGHT), options, words, changes, wanted)


@pytest.mark.parametrize(
    ("options", "words", "changes"),
    [
        ({"by": "t"}, "Pass on=", [{"on": "k"}]),
        ({"on": ["k", "t"]}, "the others as by=", [{"on": "k", "by": "t"}]),
        ({"left_on": "k"}, "Pass on=, or both", [{"right_on": "k"}, {"on": "k", "left_on": DROP}]),
        ({"on": "k", "left_by": "t"}, "both left_by= and right_by=", [{"right_by": "t"}]),
        ({"on": "k", "strategy": "aligned"}, "Use strategy='auto'", [{"strategy": "auto"}]),
        ({"left_index": True}, "Pass right_on= too", [{"right_on": "k"}]),
    ],
)
def test_join_asof(options, words, changes):
    follow(djoin.join_asof, (LEFT, RIGHT), options, words, changes, NEAREST)


def test_a_time_among_several_levels():
    frames, options = (LEFT.set_index(["t", "k"]), RIGHT), {"left_index": True, "right_on": "k"}
    changes = [{"left_index": DROP, "left_on": "k"}]
    follow(djoin.join_asof, frames, options, "left_on= in place of left_index=", changes, NEAREST)


def test_sides_that_share_no_column():
    frames = LEFT[["k", "x"]], RIGHT[["k", "y"]].rename(columns={"k": "j"})
    changes = [{"left_on": "k", "right_on": "j"}]
    follow(djoin.join, frames, {}, "Pass left_on= and right_on=", changes, PAIR)


def test_a_semi_join_with_an_indicator():
    with pytest.raises(djoin.InputError, match="Drop indicator="):
        djoin.join(LEFT, RIGHT, how="semi", indicator=True)
    assert rows(djoin.join(LEFT, RIGHT, how="semi")) == rows(LEFT[1:])


def test_levels_whose_names_repeat():
    left, right = LEFT.set_index(["k", "t"]), RIGHT.set_index("k")
    options = {"left_index": True, "right_index": True}
    with pytest.raises(djoin.InputError, match=r"\.rename_axis"):
        djoin.join(left.rename_axis(["k", "k"]), right, **options)
    assert rows(djoin.join(left, right, **options), "x", "y") == Counter(PAIR)


def test_a_meta_that_a_partition_contradicts():
    part = LEFT.assign(x=[7.5, 8.5])
    with pytest.raises(djoin.InputError, match=r"Correct meta=, or convert it with \.astype"):
        djoin.join(from_parts([part], meta=LEFT[:0]), RIGHT).compute()
    for mended in (from_parts([part]), from_parts([part], meta=LEFT[:0]).astype({"x": float})):
        assert rows(djoin.join(mended, RIGHT), "x", "y") == Counter([(8.5, 3)])


def test_another_librarys_lazy_frame():
    left = pl.from_pandas(LEFT.assign(name=["a", "b"])).lazy()
    with pytest.raises(djoin.InputError, match=r"side is a polars\.LazyFrame\..*table or stream"):
        djoin.join(left, RIGHT, "k")
    assert rows(djoin.join(left.collect(), RIGHT, "k"), "name", "y") == Counter([("b", 3)])


def test_a_series_with_no_name():
    left, options = pd.Series([7, 8]), {"left_index": True, "right_on": "k"}
    with pytest.raises(djoin.InputError, match=r"Series with no name.*\.rename"):
        djoin.join(left, RIGHT, **options)
    assert rows(djoin.join(left.rename("x"), RIGHT, **options), "x", "y") == Counter(PAIR)
