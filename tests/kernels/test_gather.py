"""Gathering rows by number, from whole, sliced and empty columns."""

import numpy as np
import pyarrow as pa
import pytest

from djoin.kernels.columns.gather import RowSelection, gather

COLUMNS = {
    "int64": pa.array(range(50)),
    "float32": pa.array(np.arange(50, dtype="float32")),
    "times": pa.array(range(50), pa.timestamp("us", "UTC")),
    "text": pa.array(["é" * (3 * i) for i in range(50)], pa.large_string()),
    "nulls": pa.array([i or None for i in range(5)] * 10),
}


@pytest.mark.parametrize("name", COLUMNS)
@pytest.mark.parametrize("start", [0, 7, 50])
def test_minus_one_picks_a_missing_value(name, start):
    column = COLUMNS[name][start:]
    numbers = np.random.default_rng(0).integers(-1, len(column), 301)
    found = gather(column, RowSelection(numbers))
    found.validate(full=True)
    values = [*column.to_pylist(), None]
    assert found.to_pylist() == [values[i] for i in numbers]
