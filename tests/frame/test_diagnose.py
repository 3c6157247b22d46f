import zlib
from collections import Counter

import dask
import numpy as np
import pandas as pd
import pytest

import djoin
from tests.frame.key_types import KEY_TYPES, random_sides
from tests.support import HOWS, cut, expected_pairs, keyed, keys_of


def check(key_type):
    rng = np.random.default_rng(zlib.crc32(key_type.encode()))
    left, right, on = random_sides(key_type, rng)
    found = djoin.diagnose(cut(left, 4, rng), cut(right, 3, rng), on)
    keys = keys_of(left, on), keys_of(right, on)
    for how in HOWS:
        assert found.output_rows[how] == expected_pairs(*keys, how).total(), how
    counts = [Counter(key for key in own if None not in key) for own in keys]
    for side, own, ours, theirs in zip(
        (found.left, found.right), keys, counts, counts[::-1], strict=True
    ):
        assert (side.rows, side.null_keys) == (len(own), len(own) - ours.total())
        assert (side.distinct_keys, side.unmatched_keys) == (len(ours), len(ours.keys() - theirs))
        repeats = sorted((rows for rows in ours.values() if rows > 1), reverse=True)
        assert (side.repeated_keys, list(side.repeated_sample.values())) == (
            len(repeats),
            repeats[:5],
        )
    pairs = sorted((rows * counts[1][key] for key, rows in counts[0].items()), reverse=True)
    assert [a * b for _, a, b in found.heaviest] == list(filter(None, pairs))[:5]


@pytest.mark.parametrize("key_type", KEY_TYPES)
def test_counts_against_plain_python(key_type):
    check(key_type)


def test_on_worker_processes(client):
    with dask.config.set({"djoin.exchange": "p2p"}):
        check("composite")


def gains(found):
    return {hint.partition(" if ")[2].partition(",")[0]: hint.split()[0] for hint in found.hints}


@pytest.mark.parametrize("dtype", ["str", "object", "category"])
def test_each_near_miss_is_counted(dtype):
    left = ["ANN"] * 4 + [" bob\xa0"] * 3 + ["007"] * 2 + ["e\u0301"] * 5 + ["8.0", " Cy"]
    right = keyed(["ann", "bob", "7", "\xe9", "8", "cy", "dee"], 3, dtype)
    found = djoin.diagnose(keyed([*left, "dee", "eve", None], 5, dtype), right)
    assert gains(found) == {
        "case were ignored": "4",
        "surrounding spaces were ignored": "3",
        "leading zeros were ignored": "2",
        "both sides had one Unicode form": "5",
        "numbers and text were compared alike": "1",
        "differences of several kinds were ignored at once": "1",
    }
    assert (found.output_rows["inner"], found.cardinality) == (1, "m:1")
    assert next(iter(found.left.unmatched_sample.items())) == ("e\u0301", 5)


def test_clean_keys_give_no_hint_and_a_composite_key_does():
    left = pd.DataFrame({"id": [1, 2], "site": ["a", "B"]})
    assert djoin.diagnose(left, left.iloc[:1]).hints == []
    (hint,) = djoin.diagnose(left, pd.DataFrame({"id": [2.0, 3.0], "site": "b"})).hints
    assert hint.endswith("such as (2, 'B') with (2.0, 'b'). Pass ignore='case'.")


def test_a_near_miss_of_the_right_side_alone():
    (hint,) = djoin.diagnose(keyed(["a"]), keyed(["a", "A", "A"])).hints
    assert hint.startswith("2 more right rows")


@pytest.mark.parametrize("numbers", [[7, 7, 10, 0, 3], [7.0, 7.0, 2.5, 0.0, np.nan]])
def test_numbers_against_text(numbers):
    found = djoin.diagnose(keyed(numbers, 2), keyed(["007", " 10", "2.50", "0", "x"], 3))
    assert found.output_rows["inner"] == 0
    assert "number never equals text" in found.hints[0]
    assert found.hints[1].startswith("4 more left rows would match if numbers and text")


def test_other_clashes():
    naive = pd.to_datetime(["2024-01-01"])
    (hint,) = djoin.diagnose(keyed(naive), keyed(naive.tz_localize("UTC"))).hints
    assert "tz_localize" in hint
    mixed = djoin.diagnose(keyed([1, "2"], dtype=object), keyed([1, 2]))
    assert (mixed.output_rows["inner"], len(mixed.hints)) == (1, 2)


def test_a_text_file_that_a_join_would_refuse(tmp_path):
    (tmp_path / "ids.csv").write_text("k\n007\n8\n")
    found = djoin.diagnose(tmp_path / "ids.csv", pd.DataFrame({"k": [7, 8]}))
    assert "would fail" in found.hints[0]
    assert found.hints[-1].startswith("2 more left rows")


def test_an_explosion_is_counted_and_never_built():
    ones = keyed([1] * 300_000, 3)
    assert djoin.diagnose(ones, ones).output_rows["inner"] == 90_000_000_000


def test_keys_stay_text_in_a_terminal_and_in_a_notebook():
    left = pd.DataFrame({"<i>\x1b": ["<script>\x1b", "<B>", "x", "x"]})
    found = djoin.diagnose(left, pd.DataFrame({"<i>\x1b": ["<b>", "x"]}))
    assert "\x1b" not in str(found)
    assert "'x' (2 x 1)" in str(found)
    page = found._repr_html_()
    assert "&lt;script&gt;" in page
    assert not any(tag in page for tag in ("<script>", "<B>", "<i>"))
