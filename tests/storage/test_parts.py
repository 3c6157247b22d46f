"""The rule for the columns of several files that are read as one frame."""

import pytest

import djoin
from djoin.storage.source import columns_of_parts


def test_the_first_file_with_every_column_gives_their_order():
    parts = {"a": ["k"], "b": ["w", "k", "v"], "c": ["k", "v", "w"], "d": ["v", "k"]}
    assert columns_of_parts(parts, None) == (["w", "k", "v"], {"v": "a", "w": "a"})


def test_a_renamed_column_is_refused_unless_the_columns_are_named():
    parts = {"a": ["k", "old"], "b": ["k", "new"]}
    with pytest.raises(djoin.InputError, match=r"a has a column 'old'.*'new'.*columns="):
        columns_of_parts(parts, None)
    assert columns_of_parts(parts, ["new", "old"]) == (["new", "old"], {"new": "a", "old": "b"})
    with pytest.raises(djoin.InputError, match="no column 'newer'"):
        columns_of_parts(parts, ["newer"])
