"""The exact cast takes every value that its target holds, and refuses every other."""

from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from djoin.kernels.columns.casts import cast_exactly
from tests.typed_values import (
    FAMILIES,
    UnfitError,
    comparable,
    expected,
    random_array,
    random_type,
    similar_type,
)


def is_cast(array, target):
    """Whether the values fit, once the cast and plain Python agree on that and on the result."""
    try:
        wanted = [expected(x, array.type, target) for x in array.to_pylist()]
    except UnfitError:
        with pytest.raises(ValueError, match="^it"):
            cast_exactly(array, target)
        return False
    found = cast_exactly(array, target)
    found.validate(full=True)
    assert (found.type, comparable(found.to_pylist())) == (target, wanted), array
    return True


@pytest.mark.parametrize("count", [600, pytest.param(20_000, marks=pytest.mark.exhaustive)])
def test_random_nested_values(count):
    accepted = 0
    for rng in map(np.random.default_rng, range(count)):
        target = random_type(rng, depth=3)
        accepted += is_cast(random_array(rng, similar_type(rng, target), 3), target)
    assert count / 3 < accepted < count * 0.9


def test_each_value_between_any_two_types_of_its_kind():
    rng = np.random.default_rng(0)
    for types, _ in FAMILIES:
        for source in types:
            values = pa.concat_arrays([random_array(rng, source, 30) for _ in range(12)])
            firsts = {repr(x): i for i, x in enumerate(values.to_pylist())}
            for target in types:
                for i in firsts.values():
                    is_cast(values[i : i + 1], target)


@pytest.mark.parametrize("float_type", [pa.float32(), pa.float64()])
def test_floats_of_any_bits_are_the_decimals_that_they_print_as(float_type):
    rng = np.random.default_rng(1)
    values = rng.standard_normal(3000) * 10.0 ** rng.integers(-4, 33, 3000)
    floats, decimal = pa.array(values).cast(float_type), pa.decimal256(60, 25)
    assert is_cast(floats, decimal)
    assert cast_exactly(cast_exactly(floats, decimal), float_type) == floats


def test_a_column_of_the_same_type_is_left_as_it_is():
    column = pa.chunked_array([[{"a": [1.5]}]])
    assert cast_exactly(column, column.type) is column


def test_the_error_names_the_field_and_the_first_value_that_changes():
    column = pa.array([{"lines": [{"price": x}]} for x in [19.99] * 50 + [7.005, 0.001]])
    target = pa.struct({"lines": pa.list_(pa.struct({"price": pa.decimal128(9, 2)}))})
    with pytest.raises(ValueError, match=r"field 'lines.element.price' holds 7.005 \(double\)"):
        cast_exactly(column, target)


def test_categories_keep_their_order_and_unused_ones_need_not_fit():
    column = pa.array(pd.Categorical([1, None], [2**40, 2, 1], ordered=True))
    wide = cast_exactly(column, pa.dictionary(pa.int32(), pa.decimal128(20, 0), True))
    assert wide.dictionary.to_pylist() == [Decimal(2**40), 2, 1]
    assert is_cast(column, pa.dictionary(pa.int32(), pa.int8()))
    with pytest.raises(ValueError, match="200 values, too many"):
        cast_exactly(pa.array(range(200)), pa.dictionary(pa.int8(), pa.int64()))


def test_a_period_is_neither_its_number_nor_another_period():
    months, days = (pa.array(pd.array(["2026-01-01"], f"period[{x}]")) for x in "MD")
    for column, target in (months, pa.int64()), (pa.array([1]), days.type), (months, days.type):
        with pytest.raises(ValueError, match="no exact"):
            cast_exactly(column, target)


@pytest.mark.parametrize("view", [pa.list_view, pa.large_list_view])
def test_list_views_and_lists_of_nulls(view):
    assert is_cast(pa.array([[1], None, [2, 3]], view(pa.int8()))[1:], pa.list_(pa.int64()))
    assert is_cast(pa.array([[1], None, [2, 3]]), view(pa.int8()))
    assert is_cast(pa.array([[None] * 3, None]), pa.large_list(pa.null()))
