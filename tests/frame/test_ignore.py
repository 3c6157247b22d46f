"""``ignore=`` against plain Python, and against the hints that advise it."""

import ast
import re
import unicodedata

import numpy as np
import pandas as pd
import pytest

import djoin
from tests.support import HOWS, cut, expected_pairs, in_turns, join_by, rows

WORDS = ["case", "spaces", "zeros", "unicode"]
KEYS = [
    "ab",
    "AB",
    " ab",
    "Ab\t",
    "007",
    "7",
    " 07",
    "0",
    "000",
    "\xe9",
    "e\u0301",
    "\xc9",
    "0 a",
    " a",
    None,
]


def relaxed(key, ignore):
    if not isinstance(key, str):
        return None
    key = unicodedata.normalize("NFKC", key) if "unicode" in ignore else key
    key = key.lower() if "case" in ignore else key
    key = key.strip() if "spaces" in ignore else key
    return key.lstrip("0") or "0" if "zeros" in ignore and key.isdigit() else key


def sides(rng, size, dtype="str"):
    keys = (
        pd.Series(rng.choice(np.array(KEYS, object), n), dtype=dtype) for n in (size, size // 4)
    )
    return [pd.DataFrame({"k": k, name: range(len(k))}) for k, name in zip(keys, "ij", strict=True)]


@pytest.mark.parametrize(
    ("seed", "how", "strategy"),
    in_turns(6, range(6), HOWS, ["shuffle", "broadcast-left", "broadcast-right"]),
)
def test_against_python(eager_routes, seed, how, strategy):
    rng = np.random.default_rng([seed, HOWS.index(how)])
    left, right = sides(rng, 40, ["str", object, "category"][seed % 3])
    ignore = rng.choice(WORDS, rng.integers(1, 5), replace=False).tolist()
    result = join_by(strategy, cut(left, 3, rng), cut(right, 2, rng), how=how, ignore=ignore)
    pairs = expected_pairs(*([(relaxed(k, ignore),) for k in x.k] for x in (left, right)), how)

    def row(i, j):
        key = right.k[j] if i is None else left.k[i]
        return (key if isinstance(key, str) else None, i, j)[: len(result.columns)]

    assert rows(result) == {row(*pair): count for pair, count in pairs.items()}


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(x, marks=pytest.mark.exhaustive) for x in range(1, 30))]
)
@pytest.mark.parametrize("ignore", [(), ("zeros",)])
def test_a_hints_count_is_what_the_join_gains(seed, ignore):
    left, right = sides(np.random.default_rng(seed), 24)
    found = djoin.diagnose(cut(left, 3), cut(right, 2), "k", ignore=ignore)
    matched = len(djoin.join(left, right, "k", how="semi", ignore=ignore))
    assert found.output_rows["semi"] == matched
    advice = [x for x in found.hints if "ignore=" in x and " left row" in x]
    assert advice or seed
    for hint in advice:
        words = ast.literal_eval(re.search(r"ignore=('\w+'|\[.*\])", hint)[1])
        gain = int(re.findall(r"(\d+) more left", hint)[-1])
        assert len(djoin.join(left, right, "k", how="semi", ignore=words)) == matched + gain


@pytest.mark.parametrize("sort", [False, True])
def test_no_layout_statistic_or_filter_is_trusted(tmp_path, sort):
    keys = [f"key{i:03}" for i in range(200)]
    layout = {"on": "k", "partitioner": djoin.HashPartitioner(4), "sort": sort}
    djoin.write(pd.DataFrame({"k": keys, "n": 1}), tmp_path / "l", **layout)
    djoin.write(pd.DataFrame({"k": map(str.upper, keys), "n": 1}), tmp_path / "r", **layout)
    paths = tmp_path / "l", tmp_path / "r"
    for options in ({}, {"strategy": "shuffle"}, {"broadcast": "left"}, {"how": "right"}):
        result = djoin.join(*paths, ["k", "n"], ignore="case", **options)
        assert result[result.k >= "key150"].k.count().compute() == 50
        assert (
            len(djoin.join(djoin.join(*paths, "k", ignore="case", **options), paths[0], "k")) == 200
        )
    with pytest.raises(djoin.PlanError, match="Use strategy='shuffle'"):
        djoin.join(*paths, "k", ignore="case", strategy="aligned")


def test_validate_goes_by_the_relaxed_keys():
    right = pd.DataFrame({"k": ["a", "A"]})
    with pytest.raises(djoin.ValidationError, match="repeat: 'a'"):
        djoin.join(right[:1], right, ignore="case", validate="m:1").compute()
    with pytest.raises(djoin.InputError, match="ignore must be one of 'case'"):
        djoin.join(right, right, ignore="accents")
