"""What is derived from a predicate of ANDs and ORs, against pandas' own logic with nulls."""

import operator
import random
from functools import partial
from itertools import product

import numpy as np
import pandas as pd
import pytest

from djoin.plan.scalar.expressions import ColumnRef, FunctionCall, all_of, any_of, evaluate
from djoin.plan.scalar.implications import factored, implied_on

DTYPES = {"a": "boolean", "b": "bool[pyarrow]", "c": "bool", "d": "boolean"}
TRUTHS = pd.DataFrame(
    product([True, False, None], [True, False, None], [True, False], [True, False, None]),
    columns=list(DTYPES),
).astype(DTYPES)


def ref(name):
    return ColumnRef(name, TRUTHS[name].dtype)


def drawn(rng, depth):
    """Return a predicate, and its values by pandas' masked Booleans."""
    if depth == 0 or rng.random() < 0.15:
        name = rng.choice("abcd")
        return ref(name), TRUTHS[name].astype("boolean")
    (first, ours), (second, theirs) = drawn(rng, depth - 1), drawn(rng, depth - 1)
    if rng.random() < 0.1:
        return FunctionCall("~", operator.invert, (first,), first.dtype), ~ours
    if rng.random() < 0.5:
        return any_of([first, second]), ours | theirs
    return all_of([first, second]), ours & theirs


def passing(predicate):
    found = evaluate(predicate, lambda x: TRUTHS[x.column], len(TRUTHS))
    assert found.dtype == predicate.dtype
    return found.to_numpy(bool, na_value=False)


def test_factors_keep_the_same_rows_and_what_is_implied_keeps_at_least_those():
    for seed in range(150):
        rng = random.Random(seed)
        predicate, values = drawn(rng, 3)
        expected = values.to_numpy(bool, na_value=False)
        assert (passing(all_of(factored(predicate))) == expected).all(), seed
        allowed = frozenset(rng.sample("abcd", 2))
        if found := implied_on(predicate, allowed.issuperset):
            assert found.columns <= allowed
            assert passing(found)[expected].all(), seed


def either(*branches):
    return any_of(all_of(map(ref, branch)) for branch in branches)


@pytest.mark.parametrize(
    ("branches", "expected"),
    [("ab ac", ["a", "b | c"]), ("a ab", ["a"]), ("ab cd", ["(a & b) | (c & d)"])],
)
def test_common_factors_leave_an_or(branches, expected):
    assert list(map(str, factored(either(*branches.split())))) == expected


def test_an_or_implies_something_only_if_each_branch_does():
    assert str(implied_on(either("ab", "cd"), frozenset("ac").issuperset)) == "a | c"
    assert implied_on(either("ab", "cd"), frozenset("ab").issuperset) is None


def test_calls_that_differ_only_in_an_option_are_no_common_factor():
    def contains(case):
        func = partial(pd.Series.str.contains, case=case)
        return FunctionCall("str.contains", func, (ref("a"), "x"), np.dtype(bool))

    def factors(*cases):
        return factored(
            any_of(all_of([contains(x), ref(y)]) for x, y in zip(cases, "bc", strict=True))
        )

    assert (len(factors(True, True)), len(factors(True, False))) == (2, 1)
