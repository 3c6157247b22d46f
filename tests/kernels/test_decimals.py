"""Arithmetic and totals of decimals, against Python's fractions and against pandas."""

import math
import operator
import random
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from djoin.kernels.aggregate.decimals import decimal_extremes, decimal_means, decimal_sums
from djoin.kernels.aggregate.reductions import group_counts
from djoin.kernels.exact import decimals
from djoin.kernels.exact.decimals import with_exact_decimals

OPERATORS = [operator.add, operator.sub, operator.mul, operator.truediv]
EDGES = [2**31, 3_037_000_500, 2**62, 2**63, 2**64, 2**126, 10**18, 10**19, 10**37, 10**38]


@pytest.fixture(autouse=True)
def compiled_for_few_rows(monkeypatch):
    monkeypatch.setattr(decimals, "_FEWEST_ROWS", 2)


def decimal(units, scale):
    return Decimal(f"{units}e-{scale}")


def random_decimals(rng, length):
    """A sliced column of any type, whose values are small, large or close to a word's end."""
    precision = rng.choice([1, 9, 15, 18, 19, 38, rng.randint(1, 38)])
    scale, size = min(precision, rng.choice([0, 2, 2, 4, 18, 38])), rng.choice([9, 10**6, *EDGES])
    nulls, values = rng.choice([0, 0, 0.3]), []
    for _ in range(length + 3):
        units = rng.choice([size + rng.randint(-2, 1), rng.randint(1, size)])
        units = min(units, 10**precision - 1) * rng.choice([1, -1])
        values.append(None if rng.random() < nulls else decimal(units, scale))
    return pa.array(values, pa.decimal128(precision, scale))[3:]


def series(column):
    return pd.Series(pd.arrays.ArrowExtensionArray(column))


def random_operand(rng, length):
    dtype = rng.choice(["int8", "int32", "Int64", "uint64", "int64[pyarrow]"])
    limits = np.iinfo(getattr(pd.api.types.pandas_dtype(dtype), "numpy_dtype", dtype))
    integers = [1, 7, *rng.choice([[], [limits.max, limits.min or 1]])]
    return rng.choice(
        [
            *(series(random_decimals(rng, length)) for _ in range(3)),
            pd.Series(rng.choices(integers, k=length), dtype=dtype),
            rng.choice([1, -100, np.int32(3), 2**63, Decimal("0.125"), Decimal("-1E+3")]),
        ]
    )


def fractions(operand, length):
    values = operand.tolist() if isinstance(operand, pd.Series) else [operand] * length
    return [None if pd.isna(x) else Fraction(x if type(x) is Decimal else int(x)) for x in values]


def check_arithmetic(seed):
    rng = random.Random(seed)
    length, func = rng.choice([0, 1, 2, 9]), rng.choice(OPERATORS)
    pair = [series(random_decimals(rng, length)), random_operand(rng, length)]
    rng.shuffle(pair)
    try:
        empty = (x[:0] if isinstance(x, pd.Series) else x for x in pair)
        dtype = with_exact_decimals(func, *empty).dtype
    except OverflowError:
        assert func is operator.mul
        assert sum(x.dtype.pyarrow_dtype.scale if hasattr(x, "iloc") else 3 for x in pair) > 38
        return "too many places"
    unit = Fraction(1, 10**dtype.pyarrow_dtype.scale)
    rows = list(zip(*(fractions(x, length) for x in pair), strict=True))
    expected = [None if None in row else func(*row) for row in rows]
    if func is operator.truediv:
        expected = [x and math.trunc(x / unit) * unit for x in expected]
    if any(x and abs(x) >= 10**38 * unit for x in expected):
        with pytest.raises(OverflowError, match="over 38 digits"):
            with_exact_decimals(func, *pair)
        return "too large"
    found = with_exact_decimals(func, *pair)
    assert (type(found.array), found.dtype) == (pd.arrays.ArrowExtensionArray, dtype)
    assert fractions(found, length) == expected
    found.array.__arrow_array__().validate(full=True)
    try:
        by_pandas = func(*pair)
    except (pa.ArrowInvalid, OverflowError):
        return "refused by pandas"
    if any(type(x) is int and x == 2**63 for x in pair):  # pandas' type for it isn't int64.
        return "a large literal"
    assert found.dtype == by_pandas.dtype
    return "as pandas"


@pytest.mark.parametrize("count", [800, pytest.param(20_000, marks=pytest.mark.exhaustive)])
def test_arithmetic_is_exact_or_raises(count):
    outcomes = {check_arithmetic(seed) for seed in range(count)}
    assert outcomes >= {"too large", "refused by pandas", "as pandas"}


def test_a_quotient_that_arrow_gets_wrong():
    divisors = series(pa.array([Decimal("10000000000000000.01")], pa.decimal128(19, 2)))
    found = with_exact_decimals(operator.truediv, pd.Series([-(2**31)], dtype="int32"), divisors)
    assert found.tolist() == [Decimal("-0.000000214748364799")]


def test_money_is_calculated_in_one_word(monkeypatch):
    monkeypatch.setattr(decimals, "_in_four_words", None)
    price = series(pa.array([Decimal("19.99"), None, Decimal("-0.01")], pa.decimal128(38, 2)))
    found = with_exact_decimals(lambda x: x * (1 - x), price)
    assert found.isna().tolist() == [False, True, False]
    assert found.dropna().tolist() == [Decimal("-379.6101"), Decimal("-0.0101")]


@pytest.mark.parametrize("seed", range(4))
def test_totals_are_exact_or_raise(seed):
    rng = random.Random(seed)
    for _ in range(100):
        column, count = random_decimals(rng, rng.choice([0, 1, 5, 40])), rng.choice([1, 4])
        ids = np.array(rng.choices(range(count), k=len(column)), np.int64)
        groups = [column.filter(ids == i).drop_null().to_pylist() for i in range(count)]
        for highest, pick in (True, max), (False, min):
            found = decimal_extremes(column, ids, count, highest)
            assert found.to_pylist() == [pick(x, default=None) for x in groups]
        totals, scale = [sum(map(Fraction, x)) for x in groups], column.type.scale
        if any(abs(total) * 10**scale >= 10**38 for total in totals):
            with pytest.raises(OverflowError, match="sum of decimals needs over 38 digits"):
                decimal_sums(column, ids, count)
            continue
        sums = decimal_sums(column, ids, count)
        assert sums.type == pa.decimal128(38, scale)
        assert list(map(Fraction, sums.to_pylist())) == totals
        assert decimal_sums(sums, np.arange(count), count) == sums
        means = decimal_means(sums, group_counts(column, ids, count), column.type)
        expected = series(column).groupby(ids).mean().reindex(range(count))
        assert series(means).equals(expected)


def test_a_sum_may_pass_38_digits_on_its_way():
    largest = 10**38 - 1
    column = pa.array([largest] * 9 + [-largest] * 10, pa.decimal128(38))
    assert decimal_sums(column, np.zeros(19, np.int64), 1).to_pylist() == [-largest]
